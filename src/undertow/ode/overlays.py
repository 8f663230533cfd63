"""SciPy's `solve_ivp` and `odeint`, which undertow's solvers stand in for during a capture."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from undertow.capture.calls import call, untraced
from undertow.capture.registry import Applies, overlay
from undertow.capture.trace import current, tracing
from undertow.errors import UnsupportedError
from undertow.library.samples import Expression
from undertow.ode import ivp

_BY_CLASS = {getattr(integrate, name): name for name in ivp.METHODS if hasattr(integrate, name)}
_OPTIONS = """
args atol dense_output events first_step jac jac_sparsity lband max_step min_step rtol uband
vectorized
""".split()
_ODEINT_TOLERANCE = 1.49012e-8


def _replaces(original: Any, case: Expression) -> Callable[[Any], Any]:
    """Whatever the arguments, as the right-hand side may close over what is differentiated."""

    def run(replacement: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace = current()
        if trace.is_concrete and not trace.modes:  # nothing to compile or to differentiate
            with tracing(None):
                return original(*untraced(args), **untraced(kwargs))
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
    *rest: Any,
    **options: Any,
) -> Any:
    if isinstance(method, type) and method not in _BY_CLASS:
        raise UnsupportedError(
            f"the solver {method.__name__} is not one of SciPy's own, so it has no derivative",
            f"use one of the methods {', '.join(_BY_CLASS.values())}",
        )
    if t_eval is not None and np.ndim(t_eval) == 1:
        times = np.asarray(t_eval)
        if np.any(times[1:] == times[:-1]):
            raise ValueError("Values in `t_eval` are not properly sorted.")
    known = {name: value for name, value in options.items() if name in _OPTIONS}
    if len(known) < len(options):  # as SciPy does, even for the options that only ours has
        names = ", ".join([f"`{name}`" for name in options if name not in known])
        warnings.warn(f"The following arguments have no effect: {names}.", stacklevel=2)
    return ivp.solve_ivp(fun, t_span, y0, _BY_CLASS.get(method, method), t_eval, *rest, **known)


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
    result = ivp.solve_ivp(
        func if tfirst else functools.partial(_time_last, func),
        (times[0], times[-1]),
        np.atleast_1d(y0),
        "LSODA",
        times,
        args=args,
        rtol=_ODEINT_TOLERANCE if rtol is None else rtol,
        atol=_ODEINT_TOLERANCE if atol is None else atol,
        max_step=hmax or np.inf,
        tcrit=tcrit,
    )
    states = result.y.T
    states[0] = y0  # even if `func` writes to it
    return (states, {"message": "Integration successful."}) if full_output else states


def _time_last(func: Any, t: Any, y: Any, *args: Any) -> Any:
    return func(y, t, *args)
