"""The three-stage Radau IIA method, of order 5, for stiff problems.

The unknowns of a step are the mean slopes K from its start to each node: M K = A f(t + ch, y + hK).
Step sizes and the reuse of Jacobians follow Hairer and Wanner's RADAU5, as SciPy's do.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.linear.pencils import Pencil
from undertow.ode.steppers.implicit import Implicit
from undertow.ode.steppers.marching import (
    MOST_GROWTH,
    MOST_SHRINKING,
    SAFETY,
    Field,
)
from undertow.ode.steppers.steps import Step, width

MOST_ITERATIONS = 6

NODES = np.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0])
POWERS = NODES[:, None] ** np.arange(1, 4)
_BASIS = np.linalg.inv(POWERS)
WEIGHTS = POWERS / np.arange(1, 4) @ np.linalg.inv(POWERS / NODES[:, None])
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3


def _block_diagonal_form(matrix: Any) -> tuple[Any, Any, Any]:
    """T, its inverse, and T⁻¹ matrix T: one real eigenvalue, then a pair as a 2 by 2 block."""
    values, vectors = np.linalg.eig(matrix)
    _, real, pair = (vectors / vectors[-1]).T[np.argsort(values.imag)]
    basis = np.column_stack([real.real, pair.real, pair.imag])
    inverse = np.linalg.inv(basis)
    return basis, inverse, inverse @ matrix @ basis


# In this basis Newton's system of 3n equations falls apart into a real one and a complex one of n.
INVERSE_WEIGHTS = np.linalg.inv(WEIGHTS)
_FROM_BLOCKS, TO_BLOCKS, _BLOCKS = _block_diagonal_form(INVERSE_WEIGHTS)


def factor_blocks(pencil: Pencil, jacobian: Any, h: Any) -> tuple[Any, Any]:
    pair = pencil.factor(jacobian, h, _BLOCKS[1, 1], _BLOCKS[2, 1])
    return pencil.factor(jacobian, h, _BLOCKS[0, 0]), pair


def solve_blocks(pencil: Pencil, factors: tuple[Any, Any], residual: Any) -> Any:
    """The change in the stages, for a residual in the basis of the blocks."""
    change = np.empty(residual.shape)
    change[0] = pencil.solve(factors[0], residual[0])
    change[1:] = pencil.solve(factors[1], residual[1:])
    return _FROM_BLOCKS @ change


def slopes_at_nodes(field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
    slopes, nodes = np.empty(stages.shape), NODES
    for i in range(3):
        slopes[i] = field(t + nodes[i] * h, y + h * stages[i])
    return slopes


def step_of(start: Any, end: Any, y: Any, stages: Any) -> Step:
    return Step(start, end, y, y + (end - start) * stages[-1], _BASIS, stages)


class Radau(Implicit):
    basis, error_order = _BASIS, 4

    def set_up(self) -> None:
        n, t = len(self.y), self.t
        self.factors = self.pencil.blank_factors(n, 1), self.pencil.blank_factors(n, 2)
        self.has_previous, self.previous = False, step_of(t, t, self.y, np.zeros((3, n)))
        self.previous_error = np.float64(0.0)

    def jump(self, y: Any) -> None:
        Implicit.jump(self, y)
        self.has_previous = False

    def accept(self, step: Step) -> None:
        Implicit.accept(self, step)
        self.has_previous, self.previous, self.previous_error = True, step, self.error

    def attempt(self, end: Any) -> Step:
        h = end - self.t
        self.know_slope()
        self.refresh_jacobian(self.t, self.y)
        if not np.abs(h - self.factored_for) <= 1e-6 * np.abs(h):
            self.factors, self.factored_for = factor_blocks(self.pencil, self.matrix, h), h
            self.factorisations += 2
        guess = self.extrapolated(self.previous, self.y, h)
        scale = self.tolerance * self.control.scale(self.y, self.y)
        step, iterations, rate, has_converged = self.iterate(self.field, end, self.y, guess, scale)
        self.evaluations += 3 * iterations
        if not has_converged:
            self.give_up(h, step.stages)
            return step
        self.error = self.estimate_error(step)
        if self.has_mass and not self.is_instant(h):
            self.error = np.maximum(self.error, self.error_between_nodes(step))
        factor = SAFETY * (2 * MOST_ITERATIONS + 1) / (2 * MOST_ITERATIONS + iterations)
        factor *= np.maximum(self.error, 1e-10) ** -0.25
        if self.has_previous and self.error > 0 and self.previous_error > 0:  # Gustafsson's trend
            ratio = h / width(self.previous.start, self.previous.end)
            factor *= np.minimum(1.0, ratio * (self.previous_error / self.error) ** 0.25)
        if self.error < 1:
            self.needs_matrix = bool(iterations > 2 and rate > 1e-3)
            is_worth_factorising = self.needs_matrix or factor >= 1.2
            factor = np.minimum(factor, MOST_GROWTH) if is_worth_factorising else np.float64(1.0)
        self.size = np.abs(h) * np.fmax(factor, MOST_SHRINKING)
        return step

    def extrapolated(self, previous: Step, y: Any, h: Any) -> Any:
        """A guess at the stages."""
        stages, nodes = np.zeros((3, len(y))), NODES
        if self.has_previous:
            for i in range(3):
                stages[i] = (previous.at(self.t + nodes[i] * h) - y) / width(0.0, h)
        return stages

    def iterate(
        self, field: Field, end: Any, y: Any, stages: Any, scale: Any
    ) -> tuple[Step, int, Any, bool]:
        """Newton, to within `scale`: the step, the iterations, their rate, and if they sufficed."""
        t, h, control = self.t, end - self.t, self.control
        count, rate, last = 0, np.float64(0.0), np.float64(np.inf)
        has_converged = is_hopeless = False
        while not (has_converged or is_hopeless):
            residual = TO_BLOCKS @ slopes_at_nodes(field, t, h, y, stages)
            residual -= _BLOCKS @ (TO_BLOCKS @ self.pencil.times_mass(stages))
            change = solve_blocks(self.pencil, self.factors, residual)
            stages, count = stages + change, count + 1
            size = np.abs(h) * control.norm(TO_BLOCKS @ change / scale)
            has_converged, is_hopeless = self.verdict(size, last, count, MOST_ITERATIONS)
            rate, last = size / last, size
        return step_of(t, end, y, stages), count, rate, has_converged

    def estimate_error(self, step: Step) -> Any:
        control, slope = self.control, self.slope
        scale = control.scale(step.y, step.y_end)
        # A second estimate lets the step pass over a transient, which an adjoint must resolve.
        tries = 2 if self.was_rejected and not control.resolves_transients else 1
        size, error = np.float64(np.inf), np.zeros(len(slope))
        for k in range(tries):
            if size >= 1:
                if k:
                    slope = self.field(step.start, step.y + error)
                    self.evaluations += 1
                error = self.errors(step, slope + self.pencil.times_mass(_ERROR @ step.stages))
                size = control.norm(error / scale)
        return size

    def error_between_nodes(self, step: Step) -> Any:
        """The nodes meet the constraints however long the step is, but the dense output may not."""
        t = step.start + 0.85 * (step.end - step.start)
        defect = self.field(t, step.at(t)) - self.pencil.times_mass(step.rate(t))
        self.evaluations += 1
        return self.control.norm(self.errors(step, defect) / self.control.scale(step.y, step.y_end))

    def errors(self, step: Step, defect: Any) -> Any:
        return self.pencil.solve(self.factors[0], (step.end - step.start) * defect)
