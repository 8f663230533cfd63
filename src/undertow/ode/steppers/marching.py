"""What all solvers share: tolerances, the first step, and the loop that steps to a given time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undertow.ode.steppers.steps import Step

Field = Callable[[Any, Any], Any]  # (t, y) -> dy/dt

FINISHED, INTERRUPTED, TOO_SMALL, TOO_MANY, NOT_FINITE = 0, 1, -1, -2, -3
INCONSISTENT, HIGH_INDEX = -7, -8  # why a problem with constraints has no start
SLIDING, UNSETTLED, UNSEEN_SWITCH = -4, -5, -6  # why there is no derivative
SAFETY, MOST_SHRINKING, MOST_GROWTH = 0.9, 0.2, 10.0
EPSILON = float(np.finfo(float).eps)
_TINY = float(np.finfo(float).tiny)


class Control(NamedTuple):
    rtol: Any
    atol: Any
    max_step: Any
    max_steps: Any
    splits: tuple[Any, ...] = ()  # where further blocks of the state start
    resolves_transients: bool = False  # even where a stiff solver could step over them
    is_complex: bool = False  # the state is real parts and then imaginary parts

    def scale(self, y: Any, y_end: Any) -> Any:
        """The error that each component may have."""
        if not self.is_complex:
            return self.atol + _TINY + self.rtol * np.maximum(np.abs(y), np.abs(y_end))
        moduli = np.maximum(np.hypot(*y.reshape(2, -1)), np.hypot(*y_end.reshape(2, -1)))
        return (self.atol + _TINY + self.rtol * np.tile(moduli, 2)) / 2**0.5

    def norm(self, errors: Any) -> Any:
        """The worst block's root mean square, so that a long block cannot dilute a short one."""
        start, worst = 0, np.float64(0.0)
        for stop in self.splits:
            start, worst = stop, np.maximum(worst, _rms(errors[..., start:stop]))
        return np.maximum(worst, _rms(errors[..., start:])) if self.splits else _rms(errors)


def _rms(x: Any) -> Any:
    return np.sqrt(np.sum(x * x) / max(x.size, 1))


class Solver:
    """Holds the time and state reached. A subclass says how to attempt one step."""

    basis: Any  # of its steps' dense output
    error_order: int

    def __init__(self, field: Field, control: Control, t: Any, y: Any, size: Any) -> None:
        self.field, self.control, self.t, self.y = field, control, t, y
        self.size = size  # of the next step
        self.slope, self.knows_slope = np.zeros(len(y)), False
        self.error = np.float64(0.0)  # of the latest attempt, in tolerances
        self.was_rejected = False
        self.status, self.steps = FINISHED, 0
        self.evaluations = self.jacobians = self.factorisations = 0

    def attempt(self, end: Any) -> Step:
        """Also sets `error`, by which the step is accepted if it is below 1, and `size`."""
        raise NotImplementedError

    def accept(self, step: Step) -> None:
        self.t, self.y = step.end, step.y_end

    def jump(self, y: Any) -> None:
        self.y, self.knows_slope = y, False

    def choose_first_step(self, end: Any) -> None:
        """Hairer, Nørsett and Wanner's guess, from the slope and how fast it changes."""
        control, t, y = self.control, self.t, self.y
        scale, probe = control.scale(y, y), np.float64(0.0)
        slopes = np.zeros((2, len(y)))
        for k in range(2):  # as a loop, so that the field is compiled once
            h = np.copysign(probe, end - t)
            slopes[k] = self.field(t + h, y + h * slopes[0])
            extent, speed = control.norm(y / scale), control.norm(slopes[0] / scale)
            probe = 0.01 * extent / speed if min(extent, speed) >= 1e-5 else np.float64(1e-6)
            probe = np.minimum(probe, np.abs(end - t))
        change = control.norm((slopes[1] - slopes[0]) / scale) / np.maximum(probe, _TINY)
        rate = np.fmax(speed, change)
        size = (
            (0.01 / rate) ** (1 / self.error_order)
            if rate > 1e-15
            else np.maximum(1e-6, 1e-3 * probe)
        )
        self.size = np.fmax(np.minimum(100 * probe, size), smallest_step(t))
        self.slope, self.knows_slope = slopes[0].copy(), True
        self.evaluations += 2

    def march(self, end: Any, visit: Callable[[Step], Any]) -> None:
        """Step to `end` exactly. `visit` sees each accepted step, and may return True to stop."""
        control, is_running = self.control, True
        while is_running:
            wanted, left = np.minimum(self.size, control.max_step), end - self.t
            is_last = np.abs(left) <= wanted * (1 + 1e-9)  # never leave a sliver
            step = self.attempt(end if is_last else self.t + np.copysign(wanted, left))
            is_accepted = self.error < 1
            if is_accepted:
                self.accept(step)
                self.steps += 1
                if is_last:  # cutting this step short is no reason to shorten the next
                    self.size = np.maximum(self.size, wanted)
                if visit(step):
                    self.status = INTERRUPTED
                elif not is_last and self.steps >= control.max_steps:
                    self.status = TOO_MANY
            is_done = is_accepted and is_last
            if self.status == FINISHED and not is_done and not self.size >= smallest_step(self.t):
                self.status = TOO_SMALL if np.isfinite(self.error) else NOT_FINITE
            self.was_rejected = not is_accepted
            is_running = self.status == FINISHED and not is_done


def smallest_step(t: Any) -> Any:
    return np.maximum(10 * EPSILON * np.abs(t), 1e-300)
