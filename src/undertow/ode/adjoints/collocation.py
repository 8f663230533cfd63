"""Radau's steps at given times, in differentiable code.

Newton's method finds the stages as constants. Then each further iteration, with the exact
derivative of their equations, makes one more order of their own derivatives right.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ode.linear.krylov import Map, gmres, solve_linearly
from undertow.ode.linear.pencils import Dense, Sparse, lu_factor, lu_solve
from undertow.ode.problems import Problem
from undertow.ode.steppers import radau
from undertow.ode.steppers.marching import Field
from undertow.ode.steppers.steps import Step, Trajectory, width
from undertow.operators.internal.intrinsics import modes
from undertow.operators.internal.linear import tangent
from undertow.operators.stopping import constant_copy
from undertow.tracing.modes import may_be_reversed

MOST_ITERATIONS = 12
FRESH = 3  # the products of a solve with new factors
MISMATCH = 2.5  # the ratio of a step to the one that the factors are for, at most


def guessed_stages(guide: Trajectory, start: Any, end: Any) -> Any:
    """From a solution that passes close by."""
    t, h = constant_copy((start, end - start))
    stages, base, nodes = np.zeros((3, guide.states.shape[1])), guide.at(t), radau.NODES
    for i in range(3):
        stages[i] = (guide.at(t + nodes[i] * h) - base) / width(0.0, h)
    return stages


def _constant(function: Map) -> Map:
    return lambda x: constant_copy(function(x))


class Direct:
    """Factorises all three stages' equations together, with the exact Jacobian at each."""

    def __init__(self, problem: Problem, pencil: Dense, order: int) -> None:
        self.control, self.pencil, self.order = problem.control, pencil, order

    def factors(self, field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
        n, nodes, weights, mass = len(y), radau.NODES, radau.WEIGHTS, self.pencil.constant().mass
        system = np.eye(3 * n) if mass is None else np.kron(np.eye(3), mass)
        for j in range(3):
            matrix = h * self.pencil.jacobian(field, t + nodes[j] * h, y + h * stages[j])
            for i in range(3):
                system[i * n : (i + 1) * n, j * n : (j + 1) * n] -= weights[i, j] * matrix
        return lu_factor(system)

    def correction(self, factors: Any, field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
        slopes = radau.WEIGHTS @ radau.slopes_at_nodes(field, t, h, y, stages)
        return lu_solve(factors, slopes - self.pencil.times_mass(stages))

    def is_close(self, y: Any, h: Any, stages: Any, change: Any) -> bool:
        sizes = np.abs(y) + np.abs(h * stages) + self.control.atol
        return not np.any(np.abs(h * change) > np.sqrt(np.min(self.control.rtol)) / 30 * sizes)

    def retaken(self, field: Field, start: Any, end: Any, y: Any, stages: Any) -> Step:
        """The step that has these very stages."""
        t, h, origin = constant_copy((start, end - start, y))
        factors = self.factors(field, t, h, origin, stages)
        for _ in range(self.order):
            change = self.correction(factors, field, start, end - start, y, stages)
            stages = stages + (change - constant_copy(change))
        return radau.step_of(start, end, y, stages)

    def solved(self, field: Field, start: Any, end: Any, y: Any, stages: Any) -> Step:
        """From a guess at them."""
        t, h, origin = constant_copy((start, end - start, y))
        factors, count, is_close = self.pencil.blank_factors(len(y), 3), 0, False
        while count < MOST_ITERATIONS and not is_close:
            factors = self.factors(field, t, h, origin, stages)
            change = constant_copy(self.correction(factors, field, t, h, origin, stages))
            stages, count = stages + change, count + 1
            is_close = self.is_close(origin, h, stages, change)
        stages = constant_copy(
            stages
        )  # in memory of its own, so that the loop above stays constant
        for _ in range(self.order + 1):
            stages = stages + self.correction(factors, field, start, end - start, y, stages)
        return radau.step_of(start, end, y, stages)


class Iterative(Direct):
    """Solves those equations by GMRES, on exact products with their derivative.

    Radau's own two factorisations only speed that up. So they serve for many steps, and the reverse
    pass uses them again. Each solve is to `tolerance`, in units of the components' `sizes`.
    """

    def __init__(self, problem: Problem, order: int, sizes: Any, tolerance: Any) -> None:
        sparse: Any = problem.pencil
        Direct.__init__(self, problem, sparse, order)
        self.fixed: Sparse = sparse.constant()._replace(is_kept=may_be_reversed(modes()))
        self.sizes, self.tolerance, n = sizes, tolerance, len(sizes)
        self.blocks = self.fixed.blank_factors(n, 1), self.fixed.blank_factors(n, 2)
        self.factored_for = np.float64(np.nan)
        self.wasted = 0  # products that new factors would have spared

    def refresh(self, field: Field, t: Any, h: Any, y: Any, stages: Any) -> None:
        is_due = (1 + self.fixed.is_kept) * self.wasted > self.fixed.structure.price
        if is_due or not 1 / MISMATCH < h / self.factored_for < MISMATCH:
            matrix = self.fixed.jacobian(field, t + radau.NODES[1] * h, y + h * stages[1])
            self.blocks = constant_copy(radau.factor_blocks(self.fixed, matrix, h))
            self.factored_for = width(0.0, h)
            self.wasted = 0

    def preconditioned(self, residual: Any) -> Any:
        blocks = radau.TO_BLOCKS @ residual
        return (radau.solve_blocks(self.fixed, self.blocks, blocks) / self.sizes).ravel()

    def residual(self, field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
        slopes = radau.slopes_at_nodes(field, t, h, y, stages)
        return slopes - radau.INVERSE_WEIGHTS @ self.pencil.times_mass(stages)

    def product(self, field: Field, t: Any, h: Any, y: Any, stages: Any) -> Any:
        def apply(x: Any) -> Any:
            direction = -x.reshape(stages.shape) * self.sizes
            residual = tangent(lambda k: self.residual(field, t, h, y, k), stages, direction)
            return self.preconditioned(residual)

        return apply

    def retaken(self, field: Field, start: Any, end: Any, y: Any, stages: Any) -> Step:
        t, h, origin = constant_copy((start, end - start, y))
        self.wasted += FRESH  # which no solve here can tell
        self.refresh(field, t, h, origin, stages)
        return self.differentiable(field, start, end, y, stages)

    def differentiable(self, field: Field, start: Any, end: Any, y: Any, stages: Any) -> Step:
        t, h, origin = constant_copy((start, end - start, y))
        product = self.product(field, t, h, origin, stages)
        for _ in range(self.order):
            residual = self.residual(field, start, end - start, y, stages)
            b = self.preconditioned(residual - constant_copy(residual))
            change = solve_linearly(product, b, self.tolerance)
            stages = stages + change.reshape(stages.shape) * self.sizes
        return radau.step_of(start, end, y, stages)

    def solved(self, field: Field, start: Any, end: Any, y: Any, stages: Any) -> Step:
        t, h, origin = constant_copy((start, end - start, y))
        count, is_close = 0, False
        while count < MOST_ITERATIONS and not is_close:
            self.refresh(field, t, h, origin, stages)
            b = constant_copy(self.preconditioned(self.residual(field, t, h, origin, stages)))
            # The guess is near, so its correction needs fewer digits than the result has.
            tolerance = self.tolerance / np.maximum(np.max(np.abs(h * b)), 1e-300)
            tolerance = np.minimum(tolerance, 0.1)
            found, products = gmres(
                _constant(self.product(field, t, h, origin, stages)), b, tolerance
            )
            change = np.where(np.isfinite(found), found, 0.0).reshape(stages.shape) * self.sizes
            stages, count = stages + change, count + 1
            is_close = self.is_close(origin, h, stages, change) and bool(np.isfinite(found[0]))
            self.wasted += max(products - FRESH, 0)
        return self.differentiable(field, start, end, y, constant_copy(stages))


def collocation(problem: Problem, order: int, guide: Trajectory, tolerance: Any) -> Direct:
    if problem.solves_iteratively:
        sizes = np.max(np.abs(guide.states), axis=0) + problem.control.atol
        largest = np.max(sizes)
        sizes = np.maximum(sizes, 1e-6 * largest) if largest > 0 else sizes + 1.0
        return Iterative(problem, order, sizes, np.maximum(tolerance, 1e-14))
    return Direct(problem, problem.dense_pencil(), order)
