"""The linear systems of `scipy.signal`. Its source serves, once it is kept from skipping zeros."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import signal

from undertow.capture.interpreter.attributes import attribute
from undertow.errors import CheckFailed
from undertow.library.arrays import to_array
from undertow.library.complex.tracers import holds_complex
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.registering import always
from undertow.library.sources import by_source
from undertow.tracing.registry import Case
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_traced, leave_to_python, require

# Compiling a simulation is slow, so these cases are constants. test_shortcuts.py has the slopes.
_SYSTEM, _STEPS = ([2, 1], [3, 1, 2]), [0, 1, 2]


def _rank(x: Any) -> Any:
    return call(np.ndim, x)


def _is_differentiated(x: Any) -> bool:
    if not (holds_tracer(x) and current().modes):
        return False
    parts = (call(part, call(np.atleast_1d, x)) for part in (np.real, np.imag))
    return any(is_traced(part) and current().may_be_active(part.value) for part in parts)


def _ratio(system: Any) -> tuple[Any, Any] | None:
    """The vectors of `(num, den)`, if that is one traced real ratio, and is proper as written."""
    is_pair = type(system) in (tuple, list) and len(system) == 2
    if not is_pair or not holds_tracer(system) or holds_complex(system):
        return None
    num, den = system
    if type(num) in (tuple, list) and len(num) > 1 and any(map(_rank, num)):
        return None  # several outputs, whose lengths may differ
    num, den = (call(np.atleast_1d, x) for x in system)
    num = num[0] if num.ndim == 2 and len(num) == 1 else num
    is_proper = num.ndim == den.ndim == 1 and len(num) <= len(den) and len(den) > 1
    return (to_array(num), to_array(den)) if is_proper else None


@always(signal.tf2ss, cases=[Case(np.array([0.2, 1.0]), np.array([1.3, 1.0, 2.0]))])
def tf2ss(num: Any, den: Any) -> Any:
    """SciPy trims the numerator's leading zeros, only to put them back."""
    ratio = _ratio((num, den))
    leading = ratio and (ratio[1] if (known := ratio[1].data()) is None else known)[0]
    if ratio is None or leave_to_python(leading == 0, "the denominator starts with a zero"):
        return by_source(signal.tf2ss, num, den)
    num, den = ratio
    require(is_finite(den[0]), CheckFailed, "a denominator begins with an infinity or a NaN")
    order = len(den) - 1
    num, rest = np.pad(num, (order + 1 - len(num), 0)) / den[0], den[1:] / den[0]
    a = np.vstack([-rest, call(np.eye, order - 1, order)])
    return a, call(np.eye, order, 1), (num[1:] - num[0] * rest)[None], num[None, :1]


def _respond(function: Any, system: Any, *args: Any, **kwargs: Any) -> Any:
    ratio = _ratio(system)
    return by_source(function, tf2ss(*ratio) if ratio else system, *args, **kwargs)


def _respond_in_steps(function: Any, system: Any, *args: Any, **kwargs: Any) -> Any:
    if type(system) not in (tuple, list) or len(system) != 3:
        return by_source(function, system, *args, **kwargs)
    ratio = _ratio(system[:2])
    system = (*tf2ss(*ratio), system[2]) if ratio else system
    return by_source(function, system, *args, **kwargs)[:2]  # no states


for _function, _overlay, _case in (
    (signal.step, _respond, Case(_SYSTEM, T=_STEPS)),
    (signal.impulse, _respond, Case(_SYSTEM, T=_STEPS)),
    (signal.dlsim, _respond_in_steps, Case((*_SYSTEM, 1), _STEPS)),
    (signal.dstep, _respond_in_steps, Case((*_SYSTEM, 1), n=3)),
    (signal.dimpulse, _respond_in_steps, Case((*_SYSTEM, 1), n=3)),
):
    always(_function, cases=[_case])(functools.partial(_overlay, _function))


def _response(system: Any, w: Any) -> Any:
    return signal.freqresp(system, w)[1]


@always(signal.freqresp, cases=[Case(_SYSTEM, _STEPS)])
def freqresp(system: Any, w: Any = None, n: Any = 10000) -> Any:
    """SciPy goes by way of zeros and poles, for which it trims the coefficients."""
    given = system
    if isinstance(system, signal.StateSpace) and isinstance(system, signal.lti):
        given = tuple(attribute(system, name) for name in "ABCD")
    if w is not None and type(given) in (tuple, list) and holds_tracer(given):
        if len(given) == 4 and _rank(given[1]) == 2 and call(np.shape, given[1])[1] == 1:
            given = call(signal.ss2tf, *given)
        if ratio := _ratio(given):
            points, response = call(signal.freqs, *(x.astype(float) for x in ratio), w)
            return points, unless_at_edge(
                is_finite(*ratio, response), response, _response, ratio, w
            )
    return by_source(signal.freqresp, system, w, n)


@always(signal.lsim, cases=[Case(_SYSTEM, _STEPS, _STEPS)])
def lsim(system: Any, U: Any, T: Any, *args: Any, **kwargs: Any) -> Any:
    """SciPy ignores inputs that are all zero. So add one that is not, and connect it to nothing."""
    system = tf2ss(*ratio) if (ratio := _ratio(system)) else system
    if _is_differentiated(U) and _rank(U) and not isinstance(system, signal.dlti):
        model = system if isinstance(system, signal.lti) else call(signal.lti, *system)
        model = call(attribute(model, "to_ss"))
        a, b, c, d = (attribute(model, name) for name in "ABCD")
        b, d = (call(np.pad, x, ((0, 0), (0, 1))) for x in (b, d))
        rows = call(np.atleast_2d, U) if call(np.size, T) == 1 else U
        system, U = (a, b, c, d), call(np.column_stack, [rows, call(np.ones, len(rows))])
    return by_source(signal.lsim, system, U, T, *args, **kwargs)
