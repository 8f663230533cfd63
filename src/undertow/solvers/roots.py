"""The root finders of `scipy.optimize`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.optimize as optimize

from undertow.library.arrays import to_array
from undertow.library.samples import Expression
from undertow.operators.differentiate import grad
from undertow.solvers.callbacks.closures import bind_arguments, example_of, tied
from undertow.solvers.callbacks.running import Settings, Solved, solve, solver_overlay
from undertow.solvers.correction import Equation, slack_for
from undertow.solvers.results import COUNTERS, refuse_by_products
from undertow.tracing.registry import Case
from undertow.tracing.trace import current

SLACK = 1e-3
_BRACKETING = optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748


def _attach(
    target: Any, solved: Solved, settings: Settings, names: Sequence[str], **how: Any
) -> Any:
    """`names` are those of the solution, and of any flag that says it converged."""
    found, model = solved.found, solved.model
    if model is not None:
        residual = how.pop("residual", model)
        equation = Equation(
            target.__name__, residual, model.operands, slack_for(settings, SLACK), **how
        )
        has_converged = found[names[1]] if names[1:] else True
        found[names[0]] = equation.solution(found[names[0]], has_converged)
        refuse_by_products(found, model.operands)
    return found


def _report(example: Any) -> dict[str, Any]:
    return {"root": _field(example), "converged": bool, "iterations": int, "function_calls": int}


def _field(example: Any) -> Any:
    return example if np.ndim(example) else type(example)


def _cubic(x: Any, c: Any) -> Any:
    return x**3 + x - c


_VECTOR = np.array([1.0, 3.0])


@solver_overlay(*_BRACKETING, cases=[Case(_cubic, 0, 2, args=(3.0,))])
def _in_bracket(target: Any, settings: Settings) -> Any:
    function, is_full = bind_arguments(settings, "f"), settings.pop("full_output", False)
    is_reported = bool(is_full) or "disp" in settings

    def solver(f: Any, **given: Any) -> Any:
        if is_reported:
            return target(f, **given, full_output=True)[1]
        return {"root": target(f, **given)}  # or else it raises

    example = np.float64(0) if target is optimize.toms748 else 0.0
    fields = _report if is_reported else lambda x: {"root": type(x)}
    solved = solve(solver, function, settings, lambda: example, fields, kind=optimize.RootResults)
    found = _attach(target, solved, settings, ("root", "converged") if is_reported else ("root",))
    return (found["root"], found) if is_full else found["root"]


@solver_overlay(
    optimize.root_scalar,
    cases=[Expression("target(f, (c,), bracket=(0, 2)).root", f=_cubic, c=3.0)],
)
def _root_scalar(target: Any, settings: Settings) -> Any:
    method = str(settings.get("method") or ("newton" if settings.get("bracket") is None else ""))
    example = np.float64(0) if method.lower() in ("newton", "secant", "halley", "toms748") else 0.0
    solved = solve(
        target,
        bind_arguments(settings, "f"),
        settings,
        lambda: example,
        _report,
        kind=optimize.RootResults,
    )
    return _attach(target, solved, settings, ("root", "converged"))


def _run_newton(f: Any, **settings: Any) -> Any:
    result = optimize.newton(f, **settings, full_output=True)
    if len(result) == 2:
        return result[1]
    return {"root": result.root, "converged": bool(result.converged.all()), "whole": result}


@solver_overlay(optimize.newton, cases=[Case(_cubic, 1, args=(3.0,))])
def _newton(target: Any, settings: Settings) -> Any:
    function, is_full = bind_arguments(settings, "func", True), settings.pop("full_output", False)
    solved = solve(
        _run_newton,
        function,
        settings,
        lambda: example_of(settings["x0"]),
        _report,
        kind=optimize.RootResults,
    )
    found = _attach(target, solved, settings, ("root", "converged"), is_elementwise=True)
    root = found["root"]
    if not is_full:
        return root
    return found["whole"]._replace(root=root) if np.size(root) > 1 else (root, found)


@solver_overlay(optimize.fixed_point, cases=[Case(lambda x, c: c * np.cos(x), 1, (0.5,))])
def _fixed_point(target: Any, settings: Settings) -> Any:
    def solver(f: Any, **given: Any) -> Any:
        return {"x": target(f, **given)}  # or else it raises

    is_plain = settings.get("method") == "iteration"  # the other always returns an array
    solved = solve(
        solver,
        bind_arguments(settings, "func", True),
        settings,
        lambda: example_of(settings["x0"]),
        lambda x: {"x": _field(x) if is_plain else to_array(x)},
    )
    model: Any = solved.model
    return _attach(target, solved, settings, ("x",), residual=lambda x: x - model(x))["x"]


@solver_overlay(
    optimize.root, cases=[Expression("target(f, c, (c,), tol=1e-12).x", f=_cubic, c=_VECTOR)]
)
def _root(target: Any, settings: Settings) -> Any:
    method = str(settings.get("method", "hybr")).lower()
    is_flat = method in ("hybr", "lm")
    solved = solve(
        target,
        bind_arguments(settings, "fun"),
        settings,
        lambda: example_of(settings["x0"], is_flat),
        lambda x: {"x": _field(x), "success": bool, **COUNTERS} | ({"fun": x} if is_flat else {}),
        extra_orders=int(method == "lm"),
    )
    found, model = solved.found, solved.model
    if model is None or current().stages or np.size(found.fun) <= np.size(found.x):
        return _attach(target, solved, settings, ("x", "success"))
    # With more equations than unknowns, this method minimises the sum of squares.
    slope = grad(lambda x: np.sum(model(x) ** 2))
    found = _attach(target, solved, settings, ("x", "success"), residual=slope)
    found["fun"] = tied(found["fun"], model(found["x"]).reshape(-1))
    return found


_LARGE_SCALE = "newton_krylov anderson broyden1 broyden2 diagbroyden excitingmixing linearmixing"


@solver_overlay(
    *(getattr(optimize, name) for name in _LARGE_SCALE.split()),
    cases=[Expression("target(lambda x: c - x - x**3 / 9, 0 * c, f_tol=1e-13)", c=_VECTOR / 4)],
)
def _large_scale(target: Any, settings: Settings) -> Any:
    def solver(f: Any, **given: Any) -> Any:
        return {"x": target(f, **given)}  # or else it raises

    solved = solve(
        solver,
        bind_arguments(settings, "F"),
        settings,
        lambda: to_array(example_of(settings["xin"])),
        lambda x: {"x": x},
    )
    return _attach(target, solved, settings, ("x",))["x"]


def _run_fsolve(f: Any, full_output: Any = False, **settings: Any) -> Any:
    x, details, status, message = optimize.fsolve(f, **settings, full_output=True)
    if status != 1 and not full_output:  # as fsolve itself would
        if status not in (2, 3, 4, 5):
            raise TypeError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return {
        "x": x,
        "success": status == 1,
        "status": status,
        "message": message,
        "details": details,
        **details,
    }


@solver_overlay(
    optimize.fsolve, cases=[Expression("target(f, c, (c,), xtol=1e-12)", f=_cubic, c=_VECTOR)]
)
def _fsolve(target: Any, settings: Settings) -> Any:
    is_full = settings.get("full_output")
    solved = solve(
        _run_fsolve,
        bind_arguments(settings, "func"),
        settings,
        lambda: example_of(settings["x0"], is_flat=True),
        lambda x: {"x": x, "success": bool} | ({"fvec": x, **COUNTERS} if is_full else {}),
        kind=dict,
    )
    found = _attach(target, solved, settings, ("x", "success"))
    if not is_full:
        return found["x"]
    details = found if current().stages else {name: found[name] for name in found["details"]}
    return found["x"], details, found["status"], found["message"]
