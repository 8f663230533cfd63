"""Code without hooks that runs during a staging: what it may read, call and return."""

from __future__ import annotations

import contextlib
import gc
import inspect
import io
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from undertow.capture.guards.outside import TEXT_AND_TIMES, Outside, outside_of
from undertow.capture.interpreter.callables import (
    STABLE_PACKAGES,
    TEXT_PACKAGES,
    name_of,
    package_of,
)
from undertow.capture.syntax.templates import HOOKS
from undertow.errors import is_ours
from undertow.tracing.composites import as_constant
from undertow.tracing.signals import CannotStage
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.trace import current
from undertow.tracing.tracers import DTYPES, lift, wrap
from undertow.trees.nodes import is_object_array, own_attributes, refill
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk, mentions
from undertow.trees.subclasses import is_subclass_type

LEAVES = (type, ModuleType, str, bytes, int, float, np.generic, np.dtype, np.ufunc)


def pin_constants(outside: Outside, function: FunctionType, args: Any) -> None:
    """A call that is made once for all runs may read a number of its module, or a table."""
    source = inspect.unwrap(function)
    for name in sorted(mentions(source.__code__).variables) if type(source) is FunctionType else ():
        value = source.__globals__.get(name)
        if isinstance(value, int | float | dict):
            outside.slots.pin(source.__globals__, source.__globals__, name)
        for key in args if type(value) is dict else ():
            if type(key) is str and key in value:
                outside.slots.pin(value, value, key)


def is_built(x: Any) -> bool:
    """Whether this is one of SciPy's structures, such as a tree or a factorisation."""
    return type(x).__module__.partition(".")[0] == "scipy" and not is_packed_type(type(x))


def lifted_result(function: Any, arrays: list[Any], result: Any) -> Any:
    """What a call that was given these arrays has returned, with tracers for its own."""
    known: dict[int, Any] = {}

    def lifted(x: Any) -> Any:
        if id(x) not in known:  # a result may hold one array twice
            known[id(x)] = x, newly_lifted(x)
        return known[id(x)][1]

    def newly_lifted(x: Any) -> Any:
        is_view = type(x) is np.ndarray and any(np.may_share_memory(x, y) for y in arrays)
        if not is_view and (composite := as_constant(x)) is not None:
            return composite
        if is_subclass_type(type(x)):
            own = {name: lifted(y) for name, y in own_attributes(x).items()}
            current().journal.born(own)
            return Subclassed(type(x), lifted(np.asarray(x)), own)
        if is_object_array(x) and not is_view:
            current().journal.born(x)
            return refill(x, {index: lifted(y) for index, y in np.ndenumerate(x)})
        if type(x) is np.ndarray and x.dtype.kind in TEXT_AND_TIMES:
            return x
        if type(x) is np.ndarray:
            if x.dtype not in DTYPES or is_view:
                raise CannotStage(f"{name_of(function)} returns a view, or an array of {x.dtype}")
            if x.flags.f_contiguous and not x.flags.c_contiguous:
                return wrap(lift(x.T)).T
            array = wrap(lift(x))
            array.layout = array.layout if x.flags.c_contiguous else None
            return array
        if package_of(function) in TEXT_PACKAGES or isinstance(x, io.BytesIO | io.StringIO):
            current().journal.born(x)
            return x
        if type(x) is dict:
            current().journal.born(entries := {key: lifted(y) for key, y in x.items()})
            return entries
        if isinstance(x, tuple | list):
            current().journal.born(items := getattr(x, "_make", type(x))(map(lifted, x)))
            return items
        if is_built(x) and current().speculates:
            held = Walk(x).of_type(np.ndarray)
            if not any(np.may_share_memory(a, b) for a in held for b in arrays):
                current().journal.born(x)
                return x
        if not (x is None or isinstance(x, (*LEAVES, complex, np.finfo, np.iinfo, slice))):
            raise CannotStage(f"{name_of(function)} returns a {type(x).__name__}")
        return x

    return lifted(result)


@contextlib.contextmanager
def only_reading(function: Any, arrays: list[Any]) -> Iterator[None]:
    """Compiled code may write to an array that is marked as read-only."""
    before = [array.copy() for array in arrays]
    try:
        yield
    finally:
        changed = [(x, old) for x, old in zip(arrays, before) if x.tobytes() != old.tobytes()]
        for array, old in changed:
            array.flags.writeable = True
            array[...] = old
        if changed:
            raise CannotStage(f"{name_of(function)} writes to an array")


@contextlib.contextmanager
def only_hooked_code(caller: str, allowed: Any = ()) -> Iterator[None]:
    """Stop staging if CPython itself starts a function whose reads and writes nobody guards."""

    def watch(frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if (
            event != "call"
            or HOOKS in code.co_freevars
            or code in allowed
            or is_ours(code.co_filename)
            or _is_run_by_the_collector(code)
        ):
            return
        outer = frame.f_back
        if outer and (outer is boundary or outer.f_code in allowed) and not _is_stable(frame):
            if _is_about_a_key(frame):
                return
            raise CannotStage(f"{caller} calls {code.co_qualname} where undertow cannot follow")

    boundary, previous = sys._getframe(2), sys.getprofile()
    if previous is not None and not isinstance(previous, FunctionType):
        yield  # a profiler written in C could not be put back
        return
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(previous)


def _is_about_a_key(frame: FrameType) -> bool:
    """What Python hashes by its contents may not change, so it is enough to fix which it is."""
    code, outside = frame.f_code, outside_of(current())
    if code.co_name not in ("__hash__", "__eq__") or not outside:
        return False
    given = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
    if type(getattr(type(given[0]), "__hash__", None)) is not FunctionType:
        return False
    outside.pin_all(given)
    return True


def _is_run_by_the_collector(code: CodeType) -> bool:
    """It may start at any moment, and an exception in it would only end the watch."""
    callbacks = (getattr(callback, "__code__", None) for callback in gc.callbacks)
    return code.co_name == "__del__" or code in callbacks


def _is_stable(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in STABLE_PACKAGES | {
        "contextlib",
        "enum",
    }
