"""Explicit Runge-Kutta steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.steppers.marching import (
    MOST_GROWTH,
    MOST_SHRINKING,
    SAFETY,
    Control,
    Field,
    Solver,
)
from undertow.ode.steppers.steps import Step
from undertow.ode.steppers.tableaus import Tableau
from undertow.tracing.trace import is_staging


def explicit_step(
    tableau: Tableau, field: Field, start: Any, end: Any, y: Any, slope: Any, knows_slope: Any
) -> Step:
    h, stages = end - start, np.empty((len(tableau.nodes), len(y)))
    stages[0] = slope
    nodes, weights = tableau.nodes, tableau.weights
    for i in range(int(knows_slope), len(nodes)):  # the field is compiled once for all stages
        state = y.copy()
        for j in range(i):
            state += h * weights[i, j] * stages[j]
        stages[i] = field(start + nodes[i] * h, state)
    y_end = y + h * _combined(tableau, weights[tableau.last], stages)
    return Step(start, end, y, y_end, tableau.basis, stages)


def unjudged_step(
    tableau: Tableau, slope: Any, start: Any, end: Any, y: Any, is_dense: Any
) -> Step:
    """Without the stages that only an error estimate needs, or the dense output if not asked.

    `slope(i, y)` is the right-hand side at the time of stage `i`.
    """
    h, stages = end - start, np.zeros((len(tableau.nodes), len(y)))
    weights, y_end = tableau.weights, y.copy()
    for i in range(len(stages) if is_dense else tableau.last + 1):
        state = y + h * _mean_slope(weights, stages, i)
        if i == tableau.last:
            y_end[:] = state
        if is_dense or i < tableau.last:
            stages[i] = slope(i, state)
    return Step(start, end, y, y_end, tableau.basis, stages)


def _mean_slope(weights: Any, stages: Any, i: Any) -> Any:
    """A loop is quicker compiled, and one product is quicker traced."""
    if not is_staging():
        return weights[i, :i] @ stages[:i]
    mean = np.zeros(stages.shape[1])
    for j in range(i):
        mean += weights[i, j] * stages[j]
    return mean


def _combined(tableau: Tableau, weights: Any, stages: Any) -> Any:
    """Without the stages for the dense output, which can overflow in a step far too long."""
    return weights[: tableau.last + 1] @ stages[: tableau.last + 1]


def embedded_error(tableau: Tableau, control: Control, stages: Any, scale: Any) -> Any:
    """For each unit of the step's length, in units of `scale`."""
    error = control.norm(_combined(tableau, tableau.error, stages) / scale)
    if tableau.rough_error is not None and error > 0:
        rough = control.norm(_combined(tableau, tableau.rough_error, stages) / scale)
        error *= error / np.hypot(error, rough)
    return error


class Explicit(Solver):
    def __init__(
        self, tableau: Tableau, field: Field, control: Control, t: Any, y: Any, size: Any
    ) -> None:
        Solver.__init__(self, field, control, t, y, size)
        self.tableau, self.basis, self.error_order = tableau, tableau.basis, tableau.order

    def attempt(self, end: Any) -> Step:
        step = explicit_step(
            self.tableau, self.field, self.t, end, self.y, self.slope, self.knows_slope
        )
        self.judge(step)
        return step

    def judge(self, step: Step) -> None:
        tableau, control, h = self.tableau, self.control, np.abs(step.end - step.start)
        self.evaluations += len(tableau.nodes) - self.knows_slope
        self.slope, self.knows_slope = step.stages[0].copy(), True
        is_finite = np.all(np.isfinite(step.y_end))
        if tableau.error is None:
            self.error = np.float64(0.0 if is_finite else np.nan)
            self.size = control.max_step + self.error
            return
        error = embedded_error(tableau, control, step.stages, control.scale(step.y, step.y_end))
        self.error = h * error if is_finite else np.float64(np.nan)
        factor = SAFETY * np.maximum(self.error, 1e-10) ** (-1 / tableau.order)
        most = 1.0 if self.was_rejected else MOST_GROWTH
        self.size = h * np.minimum(np.fmax(factor, MOST_SHRINKING), most)

    def accept(self, step: Step) -> None:
        Solver.accept(self, step)
        self.slope = step.stages[self.tableau.last].copy()


def is_near_instability(tableau: Tableau, step: Step) -> Any:
    """Hairer's estimate of the step times the largest eigenvalue, from two stages at one time."""
    gap = (tableau.weights[-1] - tableau.weights[-2]) @ step.stages
    return np.sum((step.stages[-1] - step.stages[-2]) ** 2) > 1.5**2 * np.sum(gap**2)
