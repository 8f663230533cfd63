"""SciPy's `solve_ivp` and `odeint`, which undertow's solvers stand in for during a capture."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from undertow.errors import UnsupportedError
from undertow.library.samples import Expression
from undertow.ode import ivp
from undertow.ode.callbacks import (
    Silent,
    call_as_scipy_does,
    effects,
    is_left_by_a_call_at_the_end,
    wrapped,
)
from undertow.ode.classes import CLASSES
from undertow.operators.internal.intrinsics import compiled
from undertow.solvers import reports
from undertow.solvers.callbacks.effects import Effects
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import leave_to_python

_OPTIONS = "atol first_step jac jac_sparsity lband max_step min_step rtol uband".split()
_ODEINT_TOLERANCE, _ODEINT_STEPS = 1.49012e-8, 500
_MOST_STEPS_FOR_ONE = 4  # of SciPy's LSODA, for each of ours


def _replaces(original: Any, case: Expression) -> Callable[[Any], Any]:
    """Whatever the arguments, as the right-hand side may close over what is differentiated."""

    def run(replacement: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        if not (trace.stages or trace.modes):  # nothing to compile or to differentiate
            return trace.on_values(original, *args, **kwargs)
        return call(replacement, *args, **kwargs)

    def decorate(replacement: Any) -> Any:
        overlay(original, applies=Applies.ALWAYS, cases=[case])(functools.partial(run, replacement))
        return replacement

    return decorate


def _decay(t: Any, y: Any, rate: Any) -> Any:
    return -rate * y


def _example(call: str) -> Expression:
    return Expression(call.replace("...", "args=(k,), rtol=1e-12, atol=1e-12"), f=_decay, k=0.7)


@_replaces(integrate.solve_ivp, _example("target(f, (0, 1), [k], t_eval=[0.5, 1], ...).y"))
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    **options: Any,
) -> Any:
    if isinstance(method, type) and method not in CLASSES:
        raise UnsupportedError(
            f"the solver {method.__name__} is not one of SciPy's own, so it has no derivative",
            f"use one of the methods {', '.join(CLASSES.values())}",
        )
    if t_eval is not None and np.ndim(t_eval) == 1:
        times = np.asarray(t_eval)
        if np.any(times[1:] == times[:-1]):
            raise ValueError("Values in `t_eval` are not properly sorted.")
    known = {name: value for name, value in options.items() if name in _OPTIONS}
    if len(known) < len(options):  # as SciPy does, even for the options that only ours has
        names = ", ".join([f"`{name}`" for name in options if name not in known])
        warnings.warn(f"The following arguments have no effect: {names}.", stacklevel=2)
    callbacks, method = (fun, known.pop("jac", None), events), CLASSES.get(method, method)
    known |= {"t_span": t_span, "y0": y0, "method": method, "t_eval": t_eval}
    known |= {"dense_output": dense_output, "vectorized": vectorized}

    def ours(fun: Any, jac: Any, events: Any) -> Any:
        return ivp.solve_ivp(fun, jac=jac, events=events, args=args, **known)

    extra, example = ivp.read_args(args), ivp.example(t_span, y0)
    found = effects(callbacks, extra, *example, vectorized)
    if is_left_by_a_call_at_the_end(found, method not in ("DOP853", "LSODA"), events):
        return ours(*callbacks)
    callbacks = (*callbacks[:2], [events] if callable(events) else events)
    silent = wrapped(callbacks, Silent)
    result, settings = ours(*silent), known | {"marks": reports.marks_of(silent[2])}
    counts = _call_for_real(reports.solve_ivp, settings, callbacks, extra, example, result, found)
    result.update(nfev=counts[0], njev=counts[1], nlu=counts[2])
    return result


@_replaces(integrate.odeint, _example("target(f, [k], [0, 0.5, 1], tfirst=True, ...)"))
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    mxhnil: Any = 0,
    mxordn: Any = 12,
    mxords: Any = 5,
    printmessg: Any = 0,
    tfirst: Any = False,
) -> Any:
    times = np.asarray(t, dtype=float)
    gaps = times[1:] - times[:-1]
    if not (np.all(gaps >= 0) or np.all(gaps <= 0)):
        raise ValueError(
            "The values in t must be monotonically increasing or monotonically decreasing; "
            "repeated values are allowed."
        )
    if np.iscomplexobj(np.asarray(y0)):
        raise TypeError("odeint needs a real `y0`: use solve_ivp for a complex one.")
    if np.ndim(y0) > 1:
        raise ValueError("Initial condition y0 must be one-dimensional.")
    if not isinstance(args, tuple):
        raise TypeError("odeint's extra arguments must be in a tuple.")
    start, callbacks = np.atleast_1d(y0).astype(float), (func, Dfun)
    settings = {"y0": start, "t": times, "tfirst": tfirst, "tcrit": tcrit, "rtol": rtol}
    settings |= {"atol": atol, "col_deriv": col_deriv, "ml": ml, "mu": mu, "h0": h0, "hmax": hmax}
    settings |= {"hmin": hmin, "mxstep": mxstep, "mxordn": mxordn, "mxords": mxords}
    example = (times[0], start) if tfirst else (start, times[0])
    found = effects(callbacks, args, *example)
    has_effects = not is_left_by_a_call_at_the_end(found, False, None)
    slope = functools.partial(_slope, func, tfirst)
    result = ivp.solve_ivp(
        Silent(slope) if has_effects else slope,
        (times[0], times[-1]),
        start,
        "LSODA",
        times,
        step_times=True,
        args=args,
        rtol=_ODEINT_TOLERANCE if rtol is None else rtol,
        atol=_ODEINT_TOLERANCE if atol is None else atol,
        max_step=hmax or np.inf,
        tcrit=tcrit,
        lband=ml,
        uband=mu,
    )
    if has_effects:
        _call_for_real(reports.odeint, settings, callbacks, args, example, result, found)
    if _may_fail(result, times, mxstep, hmin):
        succeeds = compiled(reports.odeint_succeeds, func, settings, args, func, Dfun)
        if leave_to_python(not succeeds, "SciPy's odeint fails"):
            return reports.failed_odeint(settings, args, func, Dfun, full_output)
    states = result.y.T
    states[0] = y0  # even if `func` writes to it
    if not (full_output or printmessg):
        return states
    message = reports.NOTHING_DONE if times[0] == times[-1] else reports.SUCCESS
    if printmessg:
        warnings.warn(message, integrate.ODEintWarning, stacklevel=2)
    if not full_output:
        return states
    details = compiled(reports.odeint_details, func, settings, args, func, Dfun)
    return states, {name: details[name] for name in reports.DETAILS} | {"message": message}


def _call_for_real(
    solver: Any, settings: Any, callbacks: Any, args: Any, example: Any, result: Any, found: Effects
) -> Any:
    sources, only_last = [result.y] if result.success else [], found is Effects.OVERWRITES
    rest = settings, callbacks, args, example, sources, only_last
    return compiled(call_as_scipy_does, callbacks[0], solver, *rest)


def _may_fail(result: Any, times: Any, mxstep: Any, hmin: Any) -> Any:
    """Whether SciPy has to be asked. It gives up after `mxstep` steps between two output times."""
    if not result.success or hmin > 0:
        return True
    reached = np.searchsorted(np.abs(result.t_steps - times[0]), np.abs(times - times[0]))
    most = np.max(reached[1:] - reached[:-1], initial=0)
    return _MOST_STEPS_FOR_ONE * (most + 10) > (mxstep or _ODEINT_STEPS)


def _slope(func: Any, tfirst: Any, t: Any, y: Any, *args: Any) -> Any:
    slope = np.asarray(func(t, y, *args) if tfirst else func(y, t, *args))
    if slope.ndim > 1:
        raise RuntimeError(f"odeint's `func` must return a vector, not {slope.ndim} dimensions.")
    if slope.size != len(y):
        raise RuntimeError(f"odeint's `func` returned {slope.size} numbers, but `y0` has {len(y)}.")
    return slope
