"""A minimum under constraints is a root of the optimality conditions of those that bind."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.optimize as optimize

from undertow.capture import outlining
from undertow.capture.interpreter import operations
from undertow.capture.interpreter.attributes import attribute
from undertow.library.arrays import to_array
from undertow.operators.differentiate import grad
from undertow.operators.matrices import value_and_jacobian
from undertow.solvers.callbacks.closures import Closed, constant, shaped_like
from undertow.solvers.callbacks.effects import silently
from undertow.solvers.callbacks.running import active_inputs
from undertow.solvers.correction import Equation
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import dispatch

NEAR = 1e-3  # of the solution's size: a constraint further off than this does not bind


def _sides(constraint: Any, x: Any) -> tuple[Any, Any, Any]:
    """Its values, and their lower and upper limits."""
    if isinstance(constraint, dict):
        value = silently(constraint["fun"], x, *see(constraint.get("args", ())))
        return value, 0.0, 0.0 if constraint["type"].lower() == "eq" else np.inf
    if isinstance(constraint, tuple):  # the bounds
        return x, *constraint
    limits = attribute(constraint, "lb"), attribute(constraint, "ub")
    if isinstance(constraint, optimize.LinearConstraint):
        return operations.binary("matmul", attribute(constraint, "A"), x), *limits
    return silently(attribute(constraint, "fun"), x), *limits


def _margins(constraints: list[Any], x: Any) -> Any:
    """Each value less its lower limit, and then each upper limit less its value."""
    sides = [
        dispatch(
            np.broadcast_arrays, *(to_array(y).astype(float).reshape(-1) for y in _sides(each, x))
        )
        for each in constraints
    ]
    values, lower, upper = (dispatch(np.concatenate, list(column)) for column in zip(*sides))
    return np.concatenate([values - lower, upper - values])


def _binding(size: float, margins: Any, normals: Any, gradient: Any, hessian: Any) -> Any:
    """Which constraints bind, and their multipliers. All of this is plain."""
    count, lengths = len(margins) // 2, np.linalg.norm(normals, axis=1)
    is_equation = np.tile(margins[:count] + margins[count:] == 0, 2)
    distances = margins / lengths
    binds = np.where(is_equation, np.arange(2 * count) < count, distances <= NEAR * (1 + size))
    curvatures = np.maximum(np.einsum("ki,ij,kj->k", normals, hessian, normals), 0) / lengths**2
    while True:
        multipliers = np.zeros(2 * count)
        multipliers[binds] = np.linalg.lstsq(normals[binds].T, gradient)[0]
        # One is let go if Newton's step would not reach it.
        pressure = multipliers * lengths - np.maximum(distances, 0) * curvatures
        pressure = np.where(binds & ~is_equation, pressure, np.inf)
        if pressure.min() > 0:
            return np.flatnonzero(binds), multipliers[binds]
        binds[pressure.argmin()] = False


def solution(
    model: Closed, given: Any, limits: Any, found: Any, slack: Any
) -> tuple[Any, list[Any]]:
    """During concrete capture: the minimiser with its derivatives, and what it depends on."""
    constraints = [
        *(given if isinstance(given, list | tuple) else [given]),
        *[limits] * bool(limits),
    ]
    x, margins = found["x"], functools.partial(_margins, constraints)

    def objective(x: Any) -> Any:
        return shaped_like(model(x), 0.0)

    with current().without_compiled_parts(), np.errstate(all="ignore"):
        excerpt = outlining.Excerpt()
        slopes = (*value_and_jacobian(margins)(x), *value_and_jacobian(grad(objective))(x))
        sources = [*model.operands, *active_inputs(excerpt)]
        chosen, multipliers = _binding(np.abs(x).max(), *map(constant, slopes))

    def lagrangian(z: Any) -> Any:
        point = z[: len(x)]
        return objective(point) - np.sum(z[len(x) :] * margins(point)[chosen])

    equation = Equation("minimize", grad(lagrangian), sources, slack)
    both = equation.solution(np.concatenate([x, multipliers]), found["success"])
    return call(np.copy, both[: len(x)]), sources
