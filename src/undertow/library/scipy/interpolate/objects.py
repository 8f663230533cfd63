"""Reading, filling and calling SciPy's interpolators, wherever they were built."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
from scipy.interpolate import BSpline, PPoly

from undertow.capture.interpreter import compiled
from undertow.capture.interpreter.calls import enter
from undertow.ir.nodes import FLOAT
from undertow.library.arrays import require_same_length, to_array, to_axes
from undertow.library.numpy.matrices import TALL
from undertow.library.samples import RISING, SHORT, VECTOR, Expression
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import dispatch, require


def case(source: str, **more: Any) -> Expression:
    """A case for the tests. `source` begins with the name of something in `scipy.interpolate`."""
    known = {"x": RISING, "y": VECTOR, "rows": TALL, "t": SHORT, **more}
    used = {name: x for name, x in known.items() if re.search(rf"\b{name}\b", source)}
    return Expression(f"scipy.interpolate.{source}", scipy=scipy, **used)


def method(original: Any, cases: Sequence[Any]) -> Callable[[Any], Any]:
    """An overlay for a method, whose object may be traced although no argument is.

    NotImplemented passes the call on to SciPy's source.
    """

    def decorate(function: Any) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            trace = current()
            if compiled.needs_no_entering(trace, original, args, kwargs):
                return compiled.call_compiled(trace, original, args, kwargs)
            try:
                result = function(*args, **kwargs)
            except ValueError:
                if not trace.stages and compiled.needs_no_entering(trace, original, args[:1], {}):
                    trace.on_values(original, *args, **kwargs)  # for SciPy's very exception
                raise
            return enter(trace, original, args, kwargs) if result is NotImplemented else result

        overlay(original, applies=Applies.ALWAYS, cases=cases)(run)
        return function

    return decorate


# From SciPy 1.18 these classes only wrap an object that holds the data. Here is what they hold.
_WRAPPERS = {
    type(spline): vars(spline)
    for spline in (PPoly([[0.0]], [0, 1]), BSpline([0, 1], [0.0], 0))
    if hasattr(spline, "_delegate_to")
}


def _stored_name(instance: Any, name: str) -> str:
    """Some arrays are kept behind a property, which converts them."""
    return f"_{name}" if isinstance(getattr(type(instance), name, None), property) else name


def read(instance: Any, *names: str) -> list[Any]:
    if isinstance(instance, tuple(_WRAPPERS)):
        instance = call(getattr, instance, "_delegate_to")
    return [call(getattr, instance, _stored_name(instance, name)) for name in names]


def fill(instance: Any, **attributes: Any) -> Any:
    for cls, held in _WRAPPERS.items():
        if isinstance(instance, cls):
            inner = _assign(blank(type(held["_delegate_to"])), attributes)
            return _assign(instance, {**held, "_delegate_to": inner})
    return _assign(instance, {**attributes, "_asarray": np.asarray})


def _assign(instance: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        call(setattr, instance, _stored_name(instance, name), value)
    return instance


def blank(cls: type) -> Any:
    instance: Any = object.__new__(cls)
    current().journal.born(instance)
    return instance


def floats(x: Any) -> Any:
    return to_array(to_array(x).astype(FLOAT, copy=False))


def kept(x: Any) -> Any:
    """The array that an interpolator stores. It is the caller's own if that is contiguous."""
    return dispatch(np.ascontiguousarray, x)


def samples(x: Any, y: Any, axis: int) -> tuple[Any, Any, int]:
    """Checked data, with the axis of interpolation first."""
    x, y = floats(x), floats(y)
    (axis,) = to_axes(axis, y.ndim)
    require(x.ndim == 1, ValueError, "`x` must be 1-dimensional.")
    require_same_length(x.shape[0], y.shape[axis], "the lengths of `x` and `y`")
    require(np.isfinite(x).all(), ValueError, "`x` must contain only finite values.")
    require(np.all(x[1:] > x[:-1]), ValueError, "`x` must be a strictly increasing sequence.")
    return x, to_array(np.moveaxis(y, axis, 0)), axis


def spread(x: Any, rank: int) -> Any:
    """With new axes at the end, to broadcast against the values at each point."""
    return to_array(x)[(..., *[None] * rank)] if rank else x


def interval_of(breaks: Any, points: Any, first: Any, last: Any, side: Any = "right") -> Any:
    return np.clip(np.searchsorted(breaks, points, side) - 1, first, last)


def arranged(values: Any, rank: int, axis: int) -> Any:
    """Moves the leading axes, which are the points', to where the data's axis was."""
    values = to_array(values)
    return np.moveaxis(values, range(rank), range(axis, axis + rank)) if axis and rank else values


def within(values: Any, points: Any, low: Any, high: Any) -> Any:
    inside = (points >= low) & (points <= high)
    return np.where(spread(inside, np.ndim(values) - np.ndim(points)), values, np.nan)
