"""`least_squares`, `curve_fit` and `nnls`. Each minimises a sum of squares."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.optimize as optimize
from scipy import linalg

from undertow.capture import outlining
from undertow.capture.interpreter.attributes import attribute
from undertow.library.arrays import to_array
from undertow.library.samples import MATRIX, SHORT, Expression, UnstagedExpression
from undertow.operators.internal.refusing import floats_without_derivative
from undertow.solvers.callbacks.closures import bind_arguments, example_of, tied
from undertow.solvers.callbacks.effects import silently
from undertow.solvers.callbacks.running import (
    Settings,
    active_inputs,
    run_now,
    solve,
    solver_overlay,
    stage_solver,
)
from undertow.solvers.minima import minimiser
from undertow.solvers.results import COUNTERS, refuse_by_products
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_traced, lift

_LOSSES: dict[str, Any] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(residuals: Any, settings: Settings) -> Any:
    loss, width = settings.get("loss", "linear"), settings.get("f_scale", 1.0)
    z = (to_array(residuals).reshape(-1) / width) ** 2
    return width * width * np.sum(silently(loss, z)[0] if callable(loss) else _LOSSES[loss](z)) / 2


def _limits(settings: Settings) -> Any:
    bounds = settings.get("bounds")
    if isinstance(bounds, optimize.Bounds):
        bounds = attribute(bounds, "lb"), attribute(bounds, "ub")
    return bounds and tuple(map(to_array, bounds))


def _decay(t: Any, size: Any, rate: Any) -> Any:
    return size * np.exp(-rate * t)


def _misfit(x: Any, y: Any) -> Any:
    return _decay(np.arange(3), x[0], x[1]) - y


_READINGS, _TIGHT = np.array([2.1, 1.1, 0.5]), "xtol=1e-15, ftol=1e-15, gtol=1e-15"


@solver_overlay(
    optimize.least_squares,
    cases=[
        Expression(f"target(f, [1, 1], '3-point', args=(y,), {_TIGHT}).x", f=_misfit, y=_READINGS)
    ],
)
def _least_squares(target: Any, settings: Settings) -> Any:
    for name in ("fun", "jac") if (named := settings.pop("kwargs", None)) else ():
        if callable(settings.get(name)):
            settings[name] = functools.partial(settings[name], **named)
    if callable(settings.get("loss")):
        current().cannot_stage("it gives least_squares a loss of its own")
    solved = solve(
        target,
        bind_arguments(settings, "fun", True),
        settings,
        lambda: example_of(settings["x0"], is_flat=True),
        lambda x: {"x": x, "cost": np.float64, "success": bool, **COUNTERS},
        extra_orders=1,
    )
    found, model = solved.found, solved.model
    if model is None:
        return found
    others = (*(_limits(settings) or ()), settings.get("f_scale"))
    sources = [*model.operands, *(lift(x) for x in others if is_traced(x))]
    found["x"] = minimiser(
        target, lambda x: _cost(model(x), settings), found, _limits(settings), sources, settings
    )
    with current().without_compiled_parts():
        residuals = to_array(model(found["x"])).reshape(-1)
    found["fun"] = residuals if current().stages else tied(found["fun"], residuals)
    found["cost"] = tied(found["cost"], _cost(residuals, settings))
    refuse_by_products(found, sources)
    return found


@solver_overlay(
    optimize.curve_fit,
    cases=[
        UnstagedExpression(
            f"target(f, [0, 1, 2], y, method='trf', jac='3-point', {_TIGHT})[0]",
            f=_decay,
            y=_READINGS,
        )
    ],
)
def _curve_fit(target: Any, settings: Settings) -> Any:
    trace = current()
    trace.cannot_stage("it calls scipy.optimize.curve_fit")
    settings, excerpt = {**settings.pop("kwargs", {}), **settings}, outlining.Excerpt()
    function = settings.pop("f")
    x, *rest = run_now(target, function, settings)
    points, sigma = settings["xdata"], settings.get("sigma")
    points = to_array(points) if isinstance(points, list | tuple) else points

    def cost(p: Any) -> Any:
        misfit: Any = to_array(silently(function, points, *p) - to_array(settings["ydata"]))
        if sigma is not None and np.ndim(sigma) == 2:
            root = call(linalg.cholesky, sigma, lower=True)
            return _cost(call(linalg.solve_triangular, root, misfit, lower=True), settings)
        return _cost(misfit if sigma is None else misfit / to_array(sigma), settings)

    if not trace.modes:
        return x, *rest
    cost(to_array(x))  # to learn what it reads
    limits = _limits(settings)
    sources = [*active_inputs(excerpt), *(lift(y) for y in limits or () if y.data() is None)]
    if not sources:
        return x, *rest
    x = minimiser(target, cost, {"x": x, "success": True}, limits, sources, settings)
    cause = "the covariance and the details that curve_fit returns have no derivative"
    return x, *floats_without_derivative(rest, sources, cause, "compute them from the parameters")


def _run_nnls(_: None, **settings: Any) -> Any:
    return dict(zip(("x", "norm"), optimize.nnls(**settings)))


@overlay(optimize.nnls, cases=[Case(MATRIX.T, SHORT), Case(MATRIX.T, -SHORT)])
def _nnls(A: Any, b: Any, **options: Any) -> Any:
    """The unknowns that are not zero solve a plain problem of least squares."""
    A, b = (to_array(x).astype(float) for x in (A, b))
    settings = {"A": A, "b": b, **options}
    if current().stages:
        found: Any = stage_solver(_run_nnls, None, settings, None, {"x": A[0], "norm": float})
    else:
        found = run_now(_run_nnls, None, settings)
    is_free = found["x"] > 0
    columns = np.where(is_free, A, 0)
    solution = np.linalg.solve(
        columns.T @ columns + np.diag(1.0 * ~is_free), b.reshape(-1) @ columns
    )
    x = tied(found["x"], solution)
    return x, call(float, tied(found["norm"], np.linalg.norm(A @ x - b.reshape(-1))))
