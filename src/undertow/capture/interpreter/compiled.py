"""Calls of code that capture cannot see into, and the rules that keep them honest."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from types import (
    FunctionType,
    GeneratorType,
    MethodType,
)
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.guards.outside import outside_of
from undertow.capture.guards.scopes import SCOPE
from undertow.capture.interpreter.callables import (
    STABLE_PACKAGES,
    is_foldable,
    is_new_function,
    is_pure,
    name_of,
    package_of,
)
from undertow.capture.python_calls import opaque
from undertow.capture.python_calls.callouts import Callouts
from undertow.errors import MissingRuleError, is_installed, is_ours
from undertow.tracing.ir_lists import IRList
from undertow.tracing.locations import user_location
from undertow.tracing.registry import REGISTRY
from undertow.tracing.sequences import Range
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import STAND_INS, holds_tracer, is_stand_in, see
from undertow.tracing.trace import Trace, call, current, tracing
from undertow.tracing.tracers import Tracer
from undertow.trees.reach import Walk

# These only move references about, so tracers may pass through them.
_STRUCTURAL_PACKAGES = STABLE_PACKAGES - {"math", "cmath", "numpy", "scipy"}
_READ_ONLY_METHODS = frozenset(
    "get keys values items copy index count fromkeys __getitem__ __len__ __iter__ __contains__ "
    "union intersection difference issubset issuperset".split()
)
_TAKE_CALLBACKS = frozenset(
    "map filter reduce sorted sort min max starmap accumulate takewhile dropwhile groupby "
    "filterfalse nsmallest nlargest".split()
)
_MAKE_ARRAYS = np.array, np.asarray, np.asanyarray, np.atleast_1d, np.atleast_2d
_READS_SETTINGS = (sys.getrecursionlimit,)
_CACHED = type(functools.cache(len))


class Hooked:
    """A callable that goes through the call hook, whoever calls it."""

    function: Any

    def __init__(self, function: Any) -> None:
        object.__setattr__(self, "function", function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(self.function, *unhooked(args), **unhooked(kwargs))

    def __getattr__(self, name: str) -> Any:
        """Library code may look at a callback before it calls it."""
        if name == "__signature__":
            return inspect.signature(self.function)
        if name in ("function", "__wrapped__"):  # one is not set yet, the other skips the hook
            raise AttributeError(name)
        return getattr(self.function, name)


def unhooked(x: Any) -> Any:
    if issubclass(type(x), Hooked):
        return x.function
    if type(x) is tuple and any([isinstance(item, Hooked | tuple) for item in x]):
        return tuple(map(unhooked, x))
    if type(x) is list and any([isinstance(item, Hooked) for item in x]):
        x[:] = map(unhooked, x)
    if type(x) is dict and any([isinstance(item, Hooked) for item in x.values()]):
        return {key: unhooked(item) for key, item in x.items()}
    return x


def _is_user_function(x: Any) -> bool:
    return type(x) is FunctionType and not is_installed(x.__code__.co_filename)


def needs_no_entering(trace: Trace, function: FunctionType, args: Any, kwargs: Any) -> bool:
    """Library code runs as it is when nothing traced can reach it."""
    if not is_installed(function.__code__.co_filename) or is_ours(function.__code__.co_filename):
        return False
    return trace.python.needs_no_entering(function, args, kwargs)


def needs_no_hooks(walk: Walk) -> bool:
    """Whether it finds nothing traced, and no code of the user's."""
    return not any(
        is_stand_in(x) or _is_user_function(x) or type(x) is GeneratorType
        for x in walk.of_type(*STAND_INS, np.ndarray, FunctionType, GeneratorType)
    )


def call_compiled(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    result = _call_compiled(trace, function, args, kwargs)
    trace.python.note_result(result, args)
    return result


def _call_compiled(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    if outside_of(trace) and function in _READS_SETTINGS:
        return guarded_call(trace, function, *args)
    if type(function) is _CACHED:
        return _call_cached(trace, function, args, kwargs)
    name = getattr(function, "__name__", "")
    is_structural = package_of(function) in _STRUCTURAL_PACKAGES and is_pure(function)
    if function in _MAKE_ARRAYS and args and type(args[0]) in (FunctionType, MethodType):
        trace.journal.born(held := trace.python.call_structural(function, args, kwargs))
        return held
    if name in _TAKE_CALLBACKS or not (is_structural or package_of(function) == "inspect"):
        args = tuple(_hook_callback(x, is_structural) for x in args)
        kwargs = {key: _hook_callback(x, is_structural) for key, x in kwargs.items()}
    if isinstance(function, type) and issubclass(function, BaseException):
        error = trace.python.exception(function, args, kwargs)
        trace.holds_tracers(error)  # it may carry a result to a handler
        return error
    if not is_structural and (signature := known_signature(trace, function)) is not None:
        with contextlib.suppress(_NotConstant):
            if is_foldable(function, args) and not holds_tracer((*args, *kwargs.values())):
                return call_on_constants(trace, function, args, kwargs)
        Callouts.of(trace).note_opaque_call(function, args)
        return opaque.stage_call(trace, name_of(function), function, args, kwargs, signature)
    call_unknown = None if is_structural else Callouts.of(trace).call_unknown
    if call_unknown and _is_numerical(function, args):
        return call_unknown(function, args, kwargs)
    trace.python.will_call(function, args)
    if is_structural:
        return trace.python.call_structural(function, args, kwargs)
    try:
        return call_on_constants(trace, function, args, kwargs)
    except _NotConstant:
        source = getattr(function, "_implementation", function)  # under NumPy's dispatcher
        if type(source) is FunctionType and not REGISTRY.get(function):
            return trace.enter(source, unhooked(args), unhooked(kwargs))
        trace.refuse(
            f"{name_of(function)} has no derivative rule for these arguments, and one of them "
            + trace.why_unknown,
            "give it a rule (see undertow.rules), estimate this one call with "
            'undertow.differentiate_with(function, "finite"), or pass '
            "undertow.stop_gradient(value) if the argument should count as a constant",
            MissingRuleError,
        )


def call_on_constants(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    """Raises `_NotConstant` before it has any effect."""
    copies: list[Any] = []
    plain_args, plain_kwargs = _constant_data(trace, (args, kwargs), copies)
    before = [trees.children(x) or {} for x in copies]
    result = trace.python.call_on_constants(function, plain_args, plain_kwargs)
    if any(map(trees.has_changed, copies, before)):
        trace.refuse(
            f"{name_of(function)} changes a container that holds traced values",
            "give it undertow.stop_gradient(value), which is a plain copy",
        )
    return result


def _is_numerical(function: Any, args: Any) -> bool:
    """A ufunc or a function of a shared library, on run-time values."""
    is_compiled = isinstance(function, np.ufunc) or hasattr(type(function), "argtypes")
    return is_compiled and holds_tracer(args)


def guarded_call(trace: Trace, function: Any, *args: Any, **kwargs: Any) -> Any:
    """For a call that is harmless to repeat: the guard makes it, and adopts its result."""
    outside = outside_of(trace)
    assert outside is not None
    guard = outside.guard

    def text(x: Any) -> str:
        if outside.owns(x):
            return str(outside.source_of(x))
        outside.pin_all(x)
        return guard.constant(x)

    with tracing(None):
        result = function(*args, **kwargs)
    invocation = f"{text(function)}({', '.join([*map(text, args), f'**{guard.constant(kwargs)}'])})"
    return outside.adopt(result, guard.read(invocation, (name_of(function), user_location())))


def _call_cached(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    """A cache promises that the arguments decide the result, so it may be looked through."""
    if (
        not trace.is_outside(function)
        and is_new_function(function.__wrapped__)
        and not holds_tracer(args)
    ):
        if trace.journal.regions:  # what it would remember may be undone
            raise CannotStage("a cache that was made in this call is used in a branch or a loop")
        return function(*args, **kwargs)  # its function may close over traced values
    try:
        plain_args, plain_kwargs = _constant_data(trace, (args, kwargs), [])
    except _NotConstant:
        return call(call(getattr, function, "__wrapped__"), *args, **kwargs)
    return trace.python.call_cached(function, plain_args, plain_kwargs)


def known_signature(trace: Trace, function: Any) -> Any:
    """What this call returned when Python last ran it, if it may be left to Python."""
    callouts = Callouts.of(trace)
    known = callouts.calls_opaque_code and callouts.result_types
    return known.get(opaque.site_of(name_of(function))) if known else None


def _hook_callback(x: Any, is_structural: bool) -> Any:
    """Only structural code hands tracers on, to a callback that may be an overlaid function."""
    has_entry = is_structural and callable(x) and (REGISTRY.get(x) or SCOPE.get().entries(x))
    is_overlaid = has_entry and not isinstance(x, type)
    return (
        Hooked(x) if is_overlaid or type(x) in (FunctionType, MethodType, functools.partial) else x
    )


class _NotConstant(Exception):
    pass


def _constant_data(trace: Trace, x: Any, copies: list[Any]) -> Any:
    """Adds to `copies` each container that stands in for the caller's own."""
    if type(x) is np.ndarray or type(x) is list:
        x = see(x)
    if isinstance(x, Tracer):
        if (data := x.data()) is None:
            raise _NotConstant
        return data
    if type(x) in (IRList, Range) or trace.is_outside(x):
        raise _NotConstant
    if type(x) is tuple:
        return tuple([_constant_data(trace, item, copies) for item in x])
    if type(x) is dict:
        items = {key: _constant_data(trace, item, copies) for key, item in x.items()}
        if not trace.stages and not trees.has_changed(x, items):
            return x
        copies.append(items)
    elif type(x) is list and (trace.stages or holds_tracer(x)):
        copies.append([_constant_data(trace, item, copies) for item in x])
    else:
        return x
    return copies[-1]


def note_if_changed(trace: Trace, function: Any, args: Any) -> bool:
    """Whether a structural function may change its first argument."""
    is_method = hasattr(function, "__objclass__")
    may_change = is_method and getattr(function, "__name__", "") not in _READ_ONLY_METHODS
    may_change |= package_of(function) in ("_heapq", "_bisect")
    if args and may_change and not isinstance(args[0], str | tuple | int | float | frozenset):
        trace.journal.touch(args[0])
        trace.holds_tracers(args[0])
    return may_change


def from_source(target: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function with no overlay for these values: capture its Python code, if it has any."""
    source = getattr(target, "_implementation", target)  # under NumPy's dispatcher
    if type(source) is not FunctionType or not holds_tracer((*args, *kwargs.values())):
        return call_compiled(current(), target, args, kwargs)
    return current().enter(source, args, kwargs)
