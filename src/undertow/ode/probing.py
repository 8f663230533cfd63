"""Solvers that measure how well their steps suit the solution's derivatives.

Where a term is switched off or a mode is at rest, the solution allows steps that are far too long
for its sensitivities. So one sensitivity, in a direction that mixes them all, is carried along as a
probe, and its error is estimated as the state's is. It has no say in the steps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.explicit import Explicit, embedded_error, explicit_step
from undertow.ode.marching import Control, Field
from undertow.ode.radau import Radau
from undertow.ode.steps import Step
from undertow.ode.tangents import WithTangent, direction

_MEMORY = 0.9  # the share of a component's size that outlasts a step, to bridge its zeros
_ROUNDING = 1e-12  # of the largest component: one that is only noise has no error to judge


class Probe:
    def __init__(self, field: Field, control: Control, y: Any, moves: bool) -> None:
        """`moves` says whether the initial state has a derivative."""
        self.slopes, self.control = WithTangent(field), control
        self.tangent = direction(y, -1) if moves else np.zeros(len(y))
        self.sizes = np.abs(self.tangent)
        self.worst = np.float64(0.0)  # the error of any step, over what it may have

    def advance(self, tangent: Any) -> Any:
        """To the end of a step. Returns the error that each component may have there.

        Sensitivities are always somewhat rougher than the state, so they may lose half the digits.
        """
        self.tangent = np.where(np.isfinite(tangent), tangent, 0.0)  # as at the root of zero
        self.sizes = np.maximum(_MEMORY * self.sizes, np.abs(self.tangent))
        noise = _ROUNDING * np.max(self.sizes, initial=0.0)
        tolerance = self.control.scale(self.sizes, self.sizes) + noise
        return np.sqrt(tolerance * np.maximum(self.sizes, 100 * tolerance))


class ProbedExplicit(Explicit):
    """Takes each step for the state and the probe as one system."""

    def __init__(self, probe: Probe, *args: Any) -> None:
        Explicit.__init__(self, *args)
        self.probe, self.slopes, self.knows_slopes = probe, np.zeros(2 * len(self.y)), False

    def attempt(self, end: Any) -> Step:
        tableau, probe, n = self.tableau, self.probe, len(self.y)

        def field(t: Any, z: Any) -> Any:
            return np.concatenate(probe.slopes(t, z[:n], z[n:]))

        z = np.concatenate([self.y, probe.tangent])
        both = explicit_step(tableau, field, self.t, end, z, self.slopes, self.knows_slopes)
        self.slopes, self.knows_slopes = both.stages[0].copy(), True
        step = both._replace(y=self.y, y_end=both.y_end[:n].copy(), stages=both.stages[:, :n])
        self.judge(step)
        if self.error < 1:
            scale = probe.advance(both.y_end[n:])
            error = embedded_error(tableau, self.control, both.stages[:, n:], scale)
            probe.worst = np.fmax(probe.worst, np.abs(end - self.t) * error)
            self.slopes = both.stages[tableau.last].copy()
            self.knows_slopes = bool(np.isfinite(error))
        return step


class ProbedRadau(Radau):
    """Takes the probe's step after the state's, with the same factors."""

    def __init__(self, probe: Probe, *args: Any) -> None:
        Radau.__init__(self, *args)
        self.probe, self.previous_of_probe = probe, self.previous._replace(y=probe.tangent)

    def accept(self, step: Step) -> None:
        probe, h = self.probe, step.end - step.start

        def field(t: Any, s: Any) -> Any:
            return probe.slopes(t, step.at(t), s)[1]

        start = probe.tangent
        guess, slope = self.extrapolated(self.previous_of_probe, start, h), field(self.t, start)
        scale = self.control.scale(probe.sizes, start + h * guess[-1])
        own = self.iterate(field, step.end, start, guess, scale)[0]
        error = self.control.norm(self.damped(self.errors(own, slope)) / probe.advance(own.y_end))
        probe.worst = np.fmax(probe.worst, error)
        self.previous_of_probe = own._replace(stages=np.where(np.isfinite(error), own.stages, 0.0))
        Radau.accept(self, step)
