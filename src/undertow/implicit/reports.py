"""SciPy's own runs of its ODE solvers, for their effects and for what they report."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from undertow.capture.attributes import attribute
from undertow.capture.calls import call
from undertow.capture.trace import CannotStage, current
from undertow.capture.tracers import require
from undertow.implicit.closures import close
from undertow.implicit.effects import silently
from undertow.implicit.others import run_without_rule
from undertow.implicit.running import Settings, run_now, stage_solver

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


def run_solve_ivp(settings: Settings, args: Any, fun: Any, jac: Any, events: Any) -> Any:
    """During concrete capture."""
    events = [events] if callable(events) else events
    marks = [{x: attribute(event, x) for x in ("terminal", "direction")} for event in events or ()]

    def solver(fun: Any, events: Any, marks: Any, **given: Any) -> Any:
        for event, own in zip(events or (), marks):
            vars(event).update(own)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of unused options
            return integrate.solve_ivp(fun, events=events, **given)

    given = {"jac": _bound(jac, args), "events": events and [_bound(x, args) for x in events]}
    return run_now(solver, _bound(fun, args), {**settings, **given, "marks": marks})


def _odeint(func: Any, **settings: Any) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        states, details = integrate.odeint(func, **settings, full_output=True)
    return {**details, "states": states, "success": details["message"] in (SUCCESS, NOTHING_DONE)}


def run_odeint(settings: Settings, args: Any, func: Any, Dfun: Any) -> Any:
    """During concrete capture. It does not warn."""
    return run_now(_odeint, _bound(func, args), {**settings, "Dfun": _bound(Dfun, args)})


def odeint_details(settings: Settings, args: Any, func: Any, Dfun: Any) -> dict[str, Any]:
    """With `success`, and with no effects. A staged program runs it only if it reads one."""
    func, Dfun = (x and functools.partial(silently, _bound(x, args)) for x in (func, Dfun))
    if current().is_concrete:
        found = run_odeint(settings, (), func, Dfun)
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
        if current().is_concrete:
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
