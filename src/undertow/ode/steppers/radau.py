"""The three-stage Radau IIA method, of order 5, for stiff problems.

The unknowns of a step are the mean slopes K from its start to each node: K = A f(t + ch, y + hK).
Step sizes and the reuse of Jacobians follow Hairer and Wanner's RADAU5, as SciPy's do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from undertow.ode.steppers.marching import (
    EPSILON,
    MOST_GROWTH,
    MOST_SHRINKING,
    SAFETY,
    Control,
    Field,
    Solver,
)
from undertow.ode.steppers.steps import Step, Trajectory, width
from undertow.operators.internal.linear import constant_slopes
from undertow.operators.stopping import constant_copy

Jacobian = Callable[[Any, Any], Any]  # (t, y) -> the matrix of the field's derivatives by y
ERROR_ORDER = 4
MOST_ITERATIONS = 6

_NODES = np.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0])
_POWERS = _NODES[:, None] ** np.arange(1, 4)
_BASIS = np.linalg.inv(_POWERS)
_WEIGHTS = _POWERS / np.arange(1, 4) @ np.linalg.inv(_POWERS / _NODES[:, None])
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3


def _block_diagonal_form(matrix: Any) -> tuple[Any, Any, Any]:
    """T, its inverse, and T⁻¹ matrix T: one real eigenvalue, then a pair as a 2 by 2 block."""
    values, vectors = np.linalg.eig(matrix)
    _, real, pair = (vectors / vectors[-1]).T[np.argsort(values.imag)]
    basis = np.column_stack([real.real, pair.real, pair.imag])
    inverse = np.linalg.inv(basis)
    return basis, inverse, inverse @ matrix @ basis


# In this basis Newton's system of 3n equations falls apart into one of n and one of 2n.
_FROM_BLOCKS, _TO_BLOCKS, _BLOCKS = _block_diagonal_form(np.linalg.inv(_WEIGHTS))


def _factor(matrix: Any) -> Any:
    return scipy.linalg.lu_factor(matrix, check_finite=False)  # which SciPy imports on first use


def _solve(factors: Any, b: Any) -> Any:
    return scipy.linalg.lu_solve(factors, b.ravel(), check_finite=False).reshape(b.shape)


def _slopes_at_nodes(field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
    slopes, nodes = np.empty(stages.shape), _NODES
    for i in range(3):
        slopes[i] = field(t + nodes[i] * h, y + h * stages[i])
    return slopes


def _step(start: Any, end: Any, y: Any, stages: Any) -> Step:
    return Step(start, end, y, y + (end - start) * stages[-1], _BASIS, stages)


class Radau(Solver):
    def __init__(
        self, jacobian: Jacobian, field: Field, control: Control, t: Any, y: Any, size: Any
    ) -> None:
        Solver.__init__(self, field, control, t, y, size)
        n, rtol = len(y), np.min(control.rtol)
        self.tolerance = np.maximum(10 * EPSILON / rtol, np.minimum(0.03, np.sqrt(rtol)))
        self.jacobian, self.matrix, self.basis = jacobian, np.zeros((n, n)), _BASIS
        self.needs_matrix, self.is_matrix_current = True, False
        self.real = np.zeros((n, n)), np.zeros(n, np.int32)
        self.pair = np.zeros((2 * n, 2 * n)), np.zeros(2 * n, np.int32)
        self.factored_for = np.float64(np.nan)  # the step that those factors are for
        self.has_previous, self.previous = False, _step(t, t, y, np.zeros((3, n)))
        self.previous_error = np.float64(0.0)

    def jump(self, y: Any) -> None:
        Solver.jump(self, y)
        self.has_previous = False

    def accept(self, step: Step) -> None:
        Solver.accept(self, step)
        self.has_previous, self.previous, self.previous_error = True, step, self.error
        self.knows_slope = self.is_matrix_current = False

    def attempt(self, end: Any) -> Step:
        h = end - self.t
        if not self.knows_slope:
            self.slope, self.knows_slope = self.field(self.t, self.y), True
            self.evaluations += 1
        self.factorise(h)
        guess = self.extrapolated(self.previous, self.y, h)
        scale = self.tolerance * self.control.scale(self.y, self.y)
        step, iterations, rate, has_converged = self.iterate(self.field, end, self.y, guess, scale)
        self.evaluations += 3 * iterations
        if not has_converged:  # try a new Jacobian, and then a shorter step
            self.error = np.float64(2.0 if np.all(np.isfinite(step.stages)) else np.nan)
            self.size = np.abs(h) * (0.5 if self.is_matrix_current else 1.0)
            self.needs_matrix = not self.is_matrix_current
            return step
        self.error = self.estimate_error(step)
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

    def factorise(self, h: Any) -> None:
        if self.needs_matrix:
            matrix = self.jacobian(self.t, self.y)
            self.matrix = np.where(np.isfinite(matrix), matrix, 0.0)  # as at the root of zero
            self.needs_matrix, self.is_matrix_current = False, True
            self.factored_for = np.float64(np.nan)
            self.jacobians += 1
        if not np.abs(h - self.factored_for) <= 1e-6 * np.abs(h):
            n, blocks = len(self.y), _BLOCKS
            real, pair = -h * self.matrix, np.zeros((2 * n, 2 * n))
            pair[:n, :n] = pair[n:, n:] = real
            for i in range(n):
                real[i, i] += blocks[0, 0]
                pair[i, i] += blocks[1, 1]
                pair[n + i, n + i] += blocks[2, 2]
                pair[i, n + i], pair[n + i, i] = blocks[1, 2], blocks[2, 1]
            self.real = _factor(real)
            self.pair = _factor(pair)
            self.factored_for = h
            self.factorisations += 2

    def extrapolated(self, previous: Step, y: Any, h: Any) -> Any:
        """A guess at the stages."""
        stages, nodes = np.zeros((3, len(y))), _NODES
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
            residual = _TO_BLOCKS @ _slopes_at_nodes(field, t, h, y, stages)
            residual -= _BLOCKS @ (_TO_BLOCKS @ stages)
            change = np.empty(stages.shape)
            change[0] = _solve(self.real, residual[0])
            change[1:] = _solve(self.pair, residual[1:])
            stages = stages + _FROM_BLOCKS @ change
            size = np.abs(h) * control.norm(change / scale)
            rate, last, count = size / last, size, count + 1
            remaining = rate / (1 - rate) * size if rate < 1 else np.float64(np.inf)
            is_negligible = size < 1e-4  # then the rate is rounding noise
            has_converged = bool(is_negligible or (count > 1 and remaining < 1))
            is_hopeless = not remaining * rate ** (MOST_ITERATIONS - count) < 1
        return _step(t, end, y, stages), count, rate, has_converged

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
                error = self.errors(step, slope)
                size = control.norm(error / scale)
        return size

    def errors(self, step: Step, slope: Any) -> Any:
        """Of each component, given the slope at the step's start."""
        return _solve(self.real, (step.end - step.start) * (slope + _ERROR @ step.stages))

    def damped(self, errors: Any) -> Any:
        """Without the transients that are over within the step."""
        return _BLOCKS[0, 0] * _solve(self.real, errors)


def _newton_factors(jacobian: Jacobian, t: Any, h: Any, y: Any, stages: Any) -> Any:
    """Of the whole system for the stages, with the exact Jacobian at each."""
    n, nodes, weights = len(y), _NODES, _WEIGHTS
    system = np.eye(3 * n)
    for j in range(3):
        matrix = h * jacobian(t + nodes[j] * h, y + h * stages[j])
        for i in range(3):
            system[i * n : (i + 1) * n, j * n : (j + 1) * n] -= weights[i, j] * matrix
    return _factor(system)


def _correction(factors: Any, field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
    return _solve(factors, _WEIGHTS @ _slopes_at_nodes(field, t, h, y, stages) - stages)


def implicit_step(
    field: Field, jacobian: Jacobian, start: Any, end: Any, y: Any, slopes: Any, order: int
) -> Step:
    """The step whose dense output is `slopes`, with derivatives of up to this order.

    Each Newton iteration from the solution, with the exact Jacobian, makes one more order right.
    """
    h, stages = end - start, _POWERS @ slopes
    t, length, origin = constant_copy((start, h, y))
    factors = _newton_factors(jacobian, t, length, origin, stages)
    for _ in range(order):
        change = _correction(factors, field, start, h, y, stages)
        stages = stages + (change - constant_copy(change))
    return _step(start, end, y, stages)


def jacobian_of(field: Field) -> Jacobian:
    """For a field with no effects."""

    def jacobian(t: Any, y: Any) -> Any:
        matrix = constant_slopes(lambda y: field(t, y), y)
        return np.where(np.isfinite(matrix), matrix, 0.0)  # as at the root of zero

    return jacobian


def solved_step(
    field: Field, control: Control, start: Any, end: Any, y: Any, guide: Trajectory, order: int
) -> Step:
    """The same for a step that no solve has taken. `guide` is a solution that passes close by."""
    n, nodes, jacobian = len(y), _NODES, jacobian_of(field)
    t, h, origin = constant_copy((start, end - start, y))
    stages, base = np.zeros((3, n)), guide.at(t)
    for i in range(3):
        stages[i] = (guide.at(t + nodes[i] * h) - base) / width(0.0, h)
    factors, count, is_close = (np.zeros((3 * n, 3 * n)), np.zeros(3 * n, np.int32)), 0, False
    while count < 2 * MOST_ITERATIONS and not is_close:
        factors = _newton_factors(jacobian, t, h, origin, stages)
        change = constant_copy(_correction(factors, field, t, h, origin, stages))
        stages, count = stages + change, count + 1
        sizes = np.abs(origin) + np.abs(h * stages) + control.atol
        is_close = not np.any(np.abs(h * change) > np.sqrt(np.min(control.rtol)) / 30 * sizes)
    stages = constant_copy(stages)  # in memory of its own, so that the loop above stays constant
    for _ in range(order + 1):
        stages = stages + _correction(factors, field, start, end - start, y, stages)
    return _step(start, end, y, stages)
