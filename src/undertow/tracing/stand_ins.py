"""Tells what stands for a number, an array or a list during capture from a plain object."""

from __future__ import annotations

from collections.abc import Collection
from types import NoneType
from typing import Any

import numpy as np

from undertow.tracing.ir_lists import IRList, promoted_form
from undertow.tracing.journal import UNBOUND, Deferred, forwarded
from undertow.tracing.sequences import Range
from undertow.tracing.trace import Trace, state
from undertow.tracing.tracers import NUMBER_TYPES, Tracer
from undertow.trees.nodes import is_object_array, rebuild
from undertow.trees.reach import Walk

STAND_INS = (Tracer, IRList, Range)
_VIEWS = (np.ndarray, np.void)
_FLAT = NUMBER_TYPES | {np.ndarray, str, NoneType}


def see(x: Any) -> Any:
    """What hooked code gets for an object that it reads."""
    cls = type(x)
    if cls is list:
        return promoted_form(x)
    if issubclass(cls, _VIEWS):
        return state.trace.see_array(x) if state.trace else x
    if issubclass(cls, Deferred):
        x = x.resolve()
        if x is UNBOUND:
            raise NameError("a variable is read before it is set")
        return see(x)
    return x


def is_stand_in(x: Any) -> bool:
    """Whether this very object is traced, or is a plain array whose memory is."""
    return see(x) is not x if issubclass(type(x), _VIEWS) else issubclass(type(x), STAND_INS)


def holds_tracer(x: Any) -> bool:
    """Whether NumPy would meet a stand-in if it made an array or an index of `x`."""
    items = items_of(x)
    if is_stand_in(x) or any(map(is_stand_in, items)):
        return True
    is_flat = _FLAT.issuperset(map(type, items))  # as most are, which saves a walk
    is_flat = is_flat and not any(map(is_object_array, items))
    return not is_flat and bool(Walk(x, parts=items_of).finds(is_stand_in))


def items_of(x: Any) -> Collection[Any]:
    cls = type(x)
    if cls is tuple or cls is list:
        return x if (seen := see(x)) is x else [seen]
    if (items := forwarded(x)) is not x:
        return [items]
    if cls is slice:
        return x.start, x.stop, x.step
    if is_object_array(x):
        return x.ravel().tolist()  # type: ignore[no-any-return]
    if cls in _FLAT or issubclass(cls, Tracer) or state.trace is None:
        return ()
    return state.trace.items_inside(x)


def untraced(x: Any) -> Any:
    """Plain values in place of a concrete trace's tracers."""
    if isinstance(x, Tracer):
        data = x.peek("this call")
        if (
            isinstance(data, np.ndarray)
            and data.flags.writeable
            and not getattr(x, "writeable", True)
        ):
            data = data.view()
            data.flags.writeable = False
        return data
    if is_object_array(x) and holds_tracer(x):
        return rebuild(x, {index: untraced(item) for index, item in np.ndenumerate(x)})
    if type(x) in (tuple, list) and holds_tracer(x):
        return type(x)(map(untraced, x))
    return {key: untraced(item) for key, item in x.items()} if type(x) is dict else x


def writable(trace: Trace, array: Any) -> Any:
    """The tracer through which to write traced values into a plain array."""
    if type(array) is np.ndarray and array.dtype.kind in "fc":
        return trace.adopt_buffer(array)
    return array
