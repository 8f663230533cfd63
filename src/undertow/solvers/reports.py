"""SciPy's own runs of its ODE solvers, for their effects and for what they report."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from undertow.capture.interpreter.attributes import attribute
from undertow.ir.nodes import FLOAT, INT, array_type
from undertow.operators.internal.apart import call_of_unknown_lengths
from undertow.solvers.callbacks.closures import close, constants, plain_operands
from undertow.solvers.callbacks.effects import silently
from undertow.solvers.callbacks.running import (
    Settings,
    Solver,
    leaving_errors_to_python,
    marshal,
    run_now,
    stage_solver,
)
from undertow.solvers.others import run_without_rule
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import call, current, differentiating
from undertow.tracing.tracers import lift, require, wrap

SUCCESS, NOTHING_DONE = "Integration successful.", "Nothing was done; the integration time was 0."
_FOR_EACH_TIME = {
    **dict.fromkeys(("hu", "tcur", "tolsf", "tsw"), np.float64),
    **dict.fromkeys(("nst", "nfe", "nje", "nqu", "mused"), np.int32),
}
_COUNTS = dict.fromkeys(("imxer", "lenrw", "leniw"), int)
DETAILS = (*_FOR_EACH_TIME, *_COUNTS)


def _bound(function: Any, args: Any) -> Any:
    """SciPy would pass the arguments on without their derivatives."""
    return (lambda *given: call(function, *given, *args)) if callable(function) else function


def _map_callbacks(function: Callable[[Any], Any], x: Any) -> Any:
    if isinstance(x, list | tuple):
        return type(x)([_map_callbacks(function, part) for part in x])
    return function(x) if callable(x) else x


def solve_ivp(callbacks: Any, marks: Any, **settings: Any) -> dict[str, Any]:
    fun, jac, events = callbacks
    for event, own in zip(events or (), marks):
        vars(event).update(own)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unused options
        found = integrate.solve_ivp(fun, jac=jac, events=events, **settings)
    return {"states": found.y, "counts": np.array([found.nfev, found.njev, found.nlu], np.int64)}


def marks_of(events: Any) -> list[dict[str, Any]]:
    """What SciPy reads from each event, and a wrapper does not have."""
    return [{x: attribute(event, x) for x in ("terminal", "direction")} for event in events or ()]


def odeint(callbacks: Any, **settings: Any) -> dict[str, Any]:
    found = _odeint(callbacks[0], Dfun=callbacks[1], **settings)
    states = found["states"].T if found["success"] else None
    return {"states": states, "counts": np.zeros(3, np.int64)}


def _odeint(func: Any, **settings: Any) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        states, details = integrate.odeint(func, **settings, full_output=True)
    return {**details, "states": states, "success": details["message"] in (SUCCESS, NOTHING_DONE)}


def run(solver: Solver, settings: Settings, args: Any, callbacks: Any) -> Any:
    """During concrete capture. It does not warn."""
    return run_now(solver, _map_callbacks(lambda x: _bound(x, args), callbacks), settings)


def digest(result: Any) -> tuple[Any, Any]:
    """A sum by which to compare two results, and the size of its terms."""
    numbers = call(np.ravel, call(result.toarray) if hasattr(result, "toarray") else result)
    terms = numbers * (2 + np.sin(call(np.arange, numbers.size)))
    return np.sum(terms), np.sum(np.abs(terms))


def calls_made(
    solver: Solver, settings: Settings, args: Any, callbacks: Any, example: Any, only_last: bool
) -> Any:
    """While staging: a table of the calls that SciPy makes, and its counts.

    A row has the number of the callback, the `digest` of its result, the time and the state.
    With `only_last` there is one for each callback.
    """
    if any(map(np.iscomplexobj, example)) or settings.get("vectorized"):
        raise CannotStage("a complex or vectorized right-hand side has effects")

    def closed(function: Any) -> Any:
        return close(
            functools.partial(silently, _bound(function, args)), *example, writes_back=True
        )

    with differentiating(()):
        fill, operands = marshal(_map_callbacks(closed, callbacks), settings)

    def logged(*given: Any) -> list[Any]:
        (functions, own), numbers = fill(iter(plain_operands(given))), itertools.count()
        calls: dict[int, tuple[Any, ...]] = {}

        def logging(function: Any) -> Any:
            def log(first: Any, second: Any, number: int = next(numbers)) -> Any:
                t, y = (second, first.copy()) if np.ndim(first) else (first, second.copy())
                result, key = function(first, second), number if only_last else len(calls)
                calls.pop(key, None)
                calls[key] = number, t, y, np.array(result)
                return result

            return log

        counts = leaving_errors_to_python(solver, _map_callbacks(logging, functions), own)["counts"]
        table = np.empty((len(calls), 4 + len(own["y0"])))
        for row, (number, t, y, result) in zip(table, calls.values()):
            row[:4], row[4:] = (number, *digest(result), t), y
        return [table, counts]

    width = lift(call(np.zeros, 4 + max(example, key=np.ndim).size)).shape[0]
    types = [array_type(FLOAT, [None, width]), array_type(INT, [3])]
    return [*map(wrap, call_of_unknown_lengths(logged, constants(operands), types))]


def odeint_details(settings: Settings, args: Any, func: Any, Dfun: Any) -> dict[str, Any]:
    """With `success`, and with no effects. A staged program runs it only if it reads one."""
    func, Dfun = (x and functools.partial(silently, _bound(x, args)) for x in (func, Dfun))
    if not current().stages:
        found = run_now(_odeint, func, {**settings, "Dfun": Dfun})
    else:
        examples = (settings["y0"], 0.0)[:: -1 if settings["tfirst"] else 1]
        func, Dfun = (x and close(x, *examples, writes_back=True) for x in (func, Dfun))
        count = settings["t"].shape[0] - 1
        fields = {name: call(np.zeros, count, dtype) for name, dtype in _FOR_EACH_TIME.items()}
        fields = {**fields, **_COUNTS, "success": bool}
        found = stage_solver(_odeint, func, {**settings, "Dfun": Dfun}, None, fields)
    return {name: found[name] for name in (*DETAILS, "success")}


def odeint_succeeds(settings: Settings, args: Any, func: Any, Dfun: Any) -> Any:
    """For a rare branch, which is left to Python if it cannot be staged."""
    try:
        return odeint_details(settings, args, func, Dfun)["success"]
    except CannotStage:
        if not current().stages:
            raise
    return require(False, RuntimeError, "SciPy's odeint has to say whether it fails")


def failed_odeint(settings: Settings, args: Any, func: Any, Dfun: Any, full_output: Any) -> Any:
    """What SciPy returns, with its warning."""
    func, Dfun = (x and functools.partial(silently, _bound(x, args)) for x in (func, Dfun))
    return run_without_rule(
        integrate.odeint,
        "a call of odeint that fails",
        "test the `message` of its full output. Raise `mxstep`, or look for a blow-up",
        func,
        **{**settings, "Dfun": Dfun, "full_output": full_output},
    )
