"""`minimize` and `minimize_scalar`. A minimum is a root of the gradient."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize as optimize
from scipy.optimize import elementwise

from undertow.capture.interpreter.attributes import attribute
from undertow.ir.nodes import Value
from undertow.library.arrays import to_array, to_operand
from undertow.library.samples import Expression
from undertow.operators.differentiate import grad
from undertow.operators.matrices import value_and_jacobian
from undertow.runtime.nesting import like
from undertow.solvers import constraints
from undertow.solvers.callbacks.closures import (
    Closed,
    bind_arguments,
    constant,
    example_of,
    shaped_like,
    tied,
)
from undertow.solvers.callbacks.running import Settings, Solved, solve, solver_overlay
from undertow.solvers.correction import Equation, slack_for
from undertow.solvers.others import register_refusals, run_without_rule
from undertow.solvers.results import COUNTERS, refuse_by_products
from undertow.tracing.trace import current
from undertow.tracing.tracers import is_traced, lift

SLACK = 1e-2  # a minimum is known to fewer digits than a root
_IGNORING_BOUNDS = ("bfgs", "cg", "newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact")
_WITH_CONSTRAINTS = ("none", "slsqp", "trust-constr", "cobyla", "cobyqa")
_DROP = "drop the constraints, or use SLSQP"


def _limits(bounds: Any) -> tuple[Any, Any]:
    if isinstance(bounds, optimize.Bounds):
        return attribute(bounds, "lb"), attribute(bounds, "ub")
    lower = [-np.inf if low is None else low for low, _ in bounds]
    upper = [np.inf if high is None else high for _, high in bounds]
    return to_array(lower), to_array(upper)


def _pressed(slope: Any, x: Any, limits: tuple[Any, Any]) -> list[Any]:
    """For each limit, the unknowns that Newton's step would take past it, whatever their units."""
    with current().without_compiled_parts(), np.errstate(all="ignore"):
        x = to_operand(x)
        gradient, hessian = map(constant, value_and_jacobian(slope)(x))
        curvature = np.maximum(np.diagonal(hessian) if np.ndim(x) else hessian, 0.0)
        lower, upper = map(constant, limits)
        # An infinite limit is never pressed on, even if its product with the curvature is NaN.
        return [
            (gradient > (x - lower) * curvature) | (lower == upper),
            gradient < (x - upper) * curvature,
        ]


def minimiser(
    target: Any, objective: Any, found: Any, limits: Any, sources: list[Value], settings: Settings
) -> Any:
    """The `x` that the solver has found, with its derivatives."""
    slope = grad(objective)
    pressed = _pressed(slope, found["x"], limits) if limits else ()

    def residual(x: Any) -> Any:
        gradient = slope(x)
        for limit, is_pressed in zip(limits or (), pressed):  # such an unknown follows its limit
            gradient = np.where(is_pressed, x - limit, gradient)
        return gradient

    equation = Equation(target.__name__, residual, sources, slack_for(settings, SLACK))
    return equation.solution(found["x"], found["success"])


def _attach(target: Any, solved: Solved, settings: Settings, limits: Any) -> Any:
    found, model = solved.found, solved.model
    if model is None:
        return found
    if given := settings.get("constraints"):
        slack = slack_for(settings, SLACK)
        found["x"], sources = constraints.solution(model, given, limits, found, slack)
    else:
        sources = [*model.operands, *(lift(x) for x in limits or () if is_traced(x))]
        found["x"] = minimiser(
            target, lambda x: shaped_like(model(x), 0.0), found, limits, sources, settings
        )
    found["fun"] = _value_at(model, found["x"], found["fun"])
    refuse_by_products(found, sources)
    return found


def _value_at(model: Closed, x: Any, value: Any) -> Any:
    with current().without_compiled_parts():
        return like(value, lift(tied(value, shaped_like(model(x), value))))


def _fields(x: Any) -> dict[str, Any]:
    return {"x": x if np.ndim(x) else np.float64, "fun": np.float64, "success": bool, **COUNTERS}


def _valley(x: Any, c: Any) -> Any:
    return np.sum((x - c) ** 2 * (1 + c**2))


@solver_overlay(
    optimize.minimize, cases=[Expression("target(f, [0], c, jac='3-point').x", f=_valley, c=0.5)]
)
def _minimize(target: Any, settings: Settings) -> Any:
    if settings.get("constraints"):
        current().cannot_stage("it calls minimize with constraints")
        if str(settings.get("method")).lower() not in _WITH_CONSTRAINTS:
            return run_without_rule(target, "a method that ignores constraints", _DROP, **settings)
    bounds = settings.get("bounds")
    is_bounded = bounds is not None and str(settings.get("method")).lower() not in _IGNORING_BOUNDS
    solved = solve(
        target,
        bind_arguments(settings, "fun"),
        settings,
        lambda: example_of(settings["x0"], is_flat=True),
        _fields,
        extra_orders=1,
    )
    return _attach(target, solved, settings, _limits(bounds) if is_bounded else None)


@solver_overlay(
    optimize.minimize_scalar, cases=[Expression("target(f, args=c).x", f=_valley, c=0.5)]
)
def _minimize_scalar(target: Any, settings: Settings) -> Any:
    function = bind_arguments(settings, "fun")
    solved = solve(target, function, settings, lambda: np.float64(0), _fields, extra_orders=1)
    bounds = settings.get("bounds")
    return _attach(target, solved, settings, None if bounds is None else tuple(bounds))


register_refusals(optimize)
register_refusals(elementwise)
