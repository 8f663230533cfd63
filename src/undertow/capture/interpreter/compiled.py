"""Calls of code that capture cannot see into, and the rules that keep them honest."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import sys
from collections.abc import Collection, Iterator
from types import (
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.capturing import Capture, current, is_new_function
from undertow.capture.guards.outside import Outside
from undertow.capture.guards.scopes import SCOPE
from undertow.capture.interpreter import float_errors, pointers
from undertow.capture.interpreter.callables import (
    STABLE_PACKAGES,
    is_foldable,
    is_pure,
    name_of,
    package_of,
)
from undertow.capture.python_calls import opaque
from undertow.capture.syntax.templates import HOOKS
from undertow.errors import MissingRuleError, is_installed, is_ours
from undertow.tracing.composites import as_constant
from undertow.tracing.locations import user_location
from undertow.tracing.registry import REGISTRY
from undertow.tracing.sequences import IRList, Range, use_iterator
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import STAND_INS, holds_tracer, is_stand_in, see, untraced
from undertow.tracing.trace import call, tracing
from undertow.tracing.tracers import DTYPES, Tracer, is_traced, lift, wrap
from undertow.trees.reach import Walk, mentions

# These only move references about, so tracers may pass through them.
_STRUCTURAL_PACKAGES = STABLE_PACKAGES - {"math", "cmath", "numpy", "scipy"}
_READ_ONLY_METHODS = frozenset(
    "get keys values items copy index count fromkeys __getitem__ __len__ __iter__ __contains__ "
    "union intersection difference issubset issuperset".split()
)
_COMPARE_ITEMS = frozenset("contains count index remove eq ne lt le gt ge".split())
_TAKE_CALLBACKS = frozenset(
    "map filter reduce sorted sort min max starmap accumulate takewhile dropwhile groupby "
    "filterfalse nsmallest nlargest".split()
)
_READ_BUFFERS = frozenset("pickle _pickle marshal math _struct array mmap _io".split())
_HOLD_WITHOUT_READING = sys.stdlib_module_names - _READ_BUFFERS
_READS_SETTINGS = (sys.getrecursionlimit,)
_CACHED = type(functools.cache(len))
_LEAVES = (type, ModuleType, str, int, float, np.generic, np.dtype, np.ufunc)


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


def needs_no_entering(trace: Capture, function: FunctionType, args: Any, kwargs: Any) -> bool:
    """Library code runs as it is when nothing traced can reach it."""
    if not is_installed(function.__code__.co_filename) or is_ours(function.__code__.co_filename):
        return False
    if trace.is_concrete:
        trace.readers.before_call(function, args)
        if trace.readers.needs_hooks(function, args, kwargs):
            return False
        if trace.has_marks and trace.handovers.needs_hooks(args, kwargs):
            return False
    if known_signature(trace, function) is not None:
        return True
    if not trace.is_concrete and package_of(function) not in ("numpy", "scipy"):
        return False
    walk, outside = Walk(function, args, kwargs), trace.outside
    if outside and walk.finds(lambda x: x is not function and outside.owns(x)):
        return False
    return not any(
        is_stand_in(x) or _is_user_function(x) or type(x) is GeneratorType
        for x in walk.of_type(*STAND_INS, np.ndarray, FunctionType, GeneratorType)
    )


def call_compiled(trace: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    result = _call_compiled(trace, function, args, kwargs)
    trace.note_result(result, args)
    return result


def _call_compiled(trace: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    if trace.outside and function in _READS_SETTINGS:
        return guarded_call(trace, function, *args)
    if type(function) is _CACHED:
        return _call_cached(trace, function, args, kwargs)
    name = getattr(function, "__name__", "")
    is_structural = package_of(function) in _STRUCTURAL_PACKAGES and is_pure(function)
    if name in _TAKE_CALLBACKS or not (is_structural or package_of(function) == "inspect"):
        args = tuple(_hook_callback(x, is_structural) for x in args)
        kwargs = {key: _hook_callback(x, is_structural) for key, x in kwargs.items()}
    if isinstance(function, type) and issubclass(function, BaseException):
        error = function(*(args if trace.is_concrete else untraced(args)), **kwargs)
        trace.holds_tracers(error)  # it may carry a result to a handler
        return error
    if not is_structural and (signature := known_signature(trace, function)) is not None:
        with contextlib.suppress(_NotConstant):
            if is_foldable(function, args) and not holds_tracer((*args, *kwargs.values())):
                return _call_on_constants(trace, function, args, kwargs)
        trace.follows_pointers |= pointers.may_follow_pointers(function, args)
        return opaque.stage_call(trace, name_of(function), function, args, kwargs, signature)
    if trace.call_unknown and not is_structural and _is_numerical(function, args):
        return trace.call_unknown(function, args, kwargs)
    if not trace.is_concrete and not is_foldable(function, args):
        raise CannotStage(
            f"{name_of(function)} may have effects, or read state that cannot be guarded"
        )
    if is_structural:
        return _call_structural(trace, function, args, kwargs)
    try:
        return _call_on_constants(trace, function, args, kwargs)
    except _NotConstant:
        source = getattr(function, "_implementation", function)  # under NumPy's dispatcher
        if type(source) is FunctionType and not REGISTRY.get(function):
            return trace.enter(source, unhooked(args), unhooked(kwargs))
        trace.refuse(
            f"{name_of(function)} has no derivative rule for these arguments, and one of them "
            + (
                "depends on what you are differentiating"
                if trace.is_concrete
                else "is known only at run time"
            ),
            "give it a rule (see undertow.rules), estimate this one call with "
            'undertow.differentiate_with(function, "finite"), or pass '
            "undertow.stop_gradient(value) if the argument should count as a constant",
            MissingRuleError,
        )


def _call_on_constants(trace: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    """Raises `_NotConstant` before it has any effect."""
    name, copies = name_of(function), list[Any]()
    plain_args, plain_kwargs = _constant_data(trace, (args, kwargs), copies)
    before = [trees.children(x) or {} for x in copies]
    if not trace.is_concrete:
        result = _call_while_staging(trace, function, plain_args, plain_kwargs)
    else:
        if name.startswith(("thread.start_", "queue.SimpleQueue.put")):
            trace.readers.hand_to_threads(plain_args, plain_kwargs)
        elif package_of(function) not in _HOLD_WITHOUT_READING:
            trace.will_read(plain_args, plain_kwargs)
        if type(function) is not FunctionType:
            trace.readers.before_call(function, plain_args)
        invocation = functools.partial(function, *plain_args, **plain_kwargs)
        invocation = functools.partial(opaque.call_for_real, name, invocation)
        result = trace.handovers.call(function, plain_args, plain_kwargs, invocation)
        trace.readers.note_call(function, (*plain_args, *plain_kwargs.values()), result)
    if any(map(trees.has_changed, copies, before)):
        trace.refuse(
            f"{name} changes a container that holds traced values",
            "give it undertow.stop_gradient(value), which is a plain copy",
        )
    return result


def _is_numerical(function: Any, args: Any) -> bool:
    """A ufunc or a function of a shared library, on run-time values."""
    is_compiled = isinstance(function, np.ufunc) or hasattr(type(function), "argtypes")
    return is_compiled and holds_tracer(args)


def guarded_call(trace: Capture, function: Any, *args: Any, **kwargs: Any) -> Any:
    """For a call that is harmless to repeat: the guard makes it, and adopts its result."""
    outside = trace.outside
    assert outside is not None
    guard = outside.guard

    def text(x: Any) -> str:
        return str(outside.source_of(x)) if outside.owns(x) else guard.constant(x)

    with tracing(None):
        result = function(*args, **kwargs)
    invocation = f"{text(function)}({', '.join([*map(text, args), f'**{guard.constant(kwargs)}'])})"
    return outside.adopt(result, guard.read(invocation, (name_of(function), user_location())))


def _call_cached(trace: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    """A cache promises that the arguments decide the result, so it may be looked through."""
    is_new = not (trace.outside and trace.outside.owns(function))
    if is_new and is_new_function(function.__wrapped__) and not holds_tracer(args):
        if trace.journal.regions:  # what it would remember may be undone
            raise CannotStage("a cache that was made in this call is used in a branch or a loop")
        return function(*args, **kwargs)  # its function may close over traced values
    try:
        plain_args, plain_kwargs = _constant_data(trace, (args, kwargs), [])
    except _NotConstant:
        return call(call(getattr, function, "__wrapped__"), *args, **kwargs)
    if trace.outside:
        return guarded_call(trace, function, *plain_args, **plain_kwargs)
    invocation = functools.partial(function, *plain_args, **plain_kwargs)
    with tracing(None):
        if trace.is_concrete:
            return trace.handovers.call(function.__wrapped__, plain_args, plain_kwargs, invocation)
        return invocation()


def known_signature(trace: Capture, function: Any) -> Any:
    """What this call returned when Python last ran it, if it may be left to Python."""
    known = trace.calls_opaque_code and trace.result_types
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


def _constant_data(trace: Capture, x: Any, copies: list[Any]) -> Any:
    """Adds to `copies` each container that stands in for the caller's own."""
    if type(x) is np.ndarray or type(x) is list:
        x = see(x)
    if isinstance(x, Tracer):
        if (data := x.data()) is None:
            raise _NotConstant
        return data
    if type(x) in (IRList, Range) or (trace.outside and trace.outside.owns(x)):
        raise _NotConstant
    if type(x) is tuple:
        return tuple([_constant_data(trace, item, copies) for item in x])
    if type(x) is dict:
        items = {key: _constant_data(trace, item, copies) for key, item in x.items()}
        if trace.is_concrete and not trees.has_changed(x, items):
            return x
        copies.append(items)
    elif type(x) is list and (not trace.is_concrete or holds_tracer(x)):
        copies.append([_constant_data(trace, item, copies) for item in x])
    else:
        return x
    return copies[-1]


def _pin_constants(outside: Outside, function: FunctionType, args: Any) -> None:
    """A call that is made once for all runs may read a number of its module, or a table."""
    source = inspect.unwrap(function)
    for name in sorted(mentions(source.__code__).variables) if type(source) is FunctionType else ():
        value = source.__globals__.get(name)
        if isinstance(value, int | float | dict):
            outside.slots.pin(source.__globals__, source.__globals__, name)
        for key in args if type(value) is dict else ():
            if type(key) is str and key in value:
                outside.slots.pin(value, value, key)


def _call_while_staging(trace: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    arrays = list(Walk(args, kwargs).of_type(np.ndarray))
    known: dict[int, Any] = {}
    if trace.outside and type(function) is FunctionType:
        _pin_constants(trace.outside, function, args)
    if any(isinstance(x, Hooked) for x in (*args, *kwargs.values())):
        raise CannotStage(f"{name_of(function)} calls back into Python")
    try:
        with tracing(None), float_errors.stopping_at_traps():
            result = function(*args, **kwargs)
    except Exception as error:
        if arrays:  # it may have tried to write to one of the read-only copies
            raise CannotStage(f"{name_of(function)} raised {error!r}") from error
        raise

    def lifted(x: Any) -> Any:
        if id(x) not in known:  # a result may hold one array twice
            known[id(x)] = newly_lifted(x)
        return known[id(x)]

    def newly_lifted(x: Any) -> Any:
        is_view = type(x) is np.ndarray and any(np.may_share_memory(x, y) for y in arrays)
        if not is_view and (composite := as_constant(x)) is not None:
            return composite
        if type(x) is np.ndarray:
            if x.dtype not in DTYPES or is_view:
                raise CannotStage(f"{name_of(function)} returns a view, or an array of {x.dtype}")
            array = wrap(lift(x))
            array.layout = array.layout if x.flags.c_contiguous else None
            return array
        if isinstance(x, tuple | list):
            trace.journal.born(items := getattr(x, "_make", type(x))(map(lifted, x)))
            return items
        if not (x is None or isinstance(x, (*_LEAVES, complex, np.finfo, np.iinfo, slice))):
            raise CannotStage(f"{name_of(function)} returns a {type(x).__name__}")
        return x

    return lifted(result)


def is_lookup(trace: Capture, function: Any, args: Any) -> bool:
    """Of a constant key, in an outside set or mapping that has no stand-in."""
    if not (trace.outside and args and trace.outside.owns(args[0])):
        return False
    is_table = isinstance(args[0], dict | set | frozenset | MappingProxyType)
    has_constant_key = all(
        isinstance(x, (*_LEAVES, NoneType)) and not is_traced(x) for x in args[1:]
    )
    is_reading = getattr(function, "__name__", "") in ("get", "getitem", "contains", "len")
    return is_table and has_constant_key and is_reading


def _call_structural(trace: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    if is_lookup(trace, function, args):
        return guarded_call(trace, function, *args)
    name, is_method = getattr(function, "__name__", ""), hasattr(function, "__objclass__")
    may_change = is_method and name not in _READ_ONLY_METHODS
    may_change |= package_of(function) in ("_heapq", "_bisect")
    if args and may_change and not isinstance(args[0], str | tuple | int | float | frozenset):
        trace.journal.touch(args[0])
        trace.holds_tracers(args[0])
    if trace.is_concrete:
        if not (may_change or is_method or name == "len"):
            args = tuple(_with_items_seen(trace, x) for x in args)
        for x in args if name != "len" else ():
            if pointers.is_second_view(x):
                trace.will_read_array(x)
        if function is memoryview:
            trace.readers.expose(*args)
        try:
            return see(trace.marks.builtin(function, args, kwargs))
        except TypeError as error:
            if not any(type(x).__name__ in str(error) for x in args if is_traced(x)):
                raise
        result = function(*untraced(args), **kwargs)  # may raise what a plain call does
        for x in filter(is_traced, args):
            x.require_data(name_of(function))
        return result
    assert_visible(trace, function, (*args, *kwargs.values()))
    with only_hooked_code(name_of(function)):
        result = function(*args, **kwargs)
    if isinstance(function, type) or name in ("copy", "sorted", "iter", "split"):
        trace.journal.born(result)
    return see(result)


def _with_items_seen(trace: Capture, x: Any) -> Any:
    """Compiled code takes the items of a sequence without a hook."""
    if type(x) not in (list, tuple) or np.ndarray not in map(type, x):
        return x
    items = [see(item) if type(item) is np.ndarray else item for item in x]
    if type(x) is tuple:
        return tuple(items)
    trace.holds_tracers(x)
    x[:] = items
    return x


def assert_visible(trace: Capture, function: Any, args: Any) -> None:
    """Compiled code may hold outside objects, but what it does with them must be guarded."""
    stores_only = getattr(function, "__name__", "") in ("append", "insert", "partial")
    if trace.outside and getattr(function, "__name__", "").strip("_") in _COMPARE_ITEMS:
        for item in (item for x in args if type(x) in (list, tuple) for item in x):
            if trace.outside.owns(item) and isinstance(item, Collection):
                raise CannotStage(f"{name_of(function)} looks into a {type(item).__name__}")
    for position, x in enumerate(args):
        if hasattr(type(x), "__next__"):
            use_iterator(x)
        if (
            trace.outside
            and trace.outside.owns(x)
            and not (stores_only and (position or callable(x)))
        ):
            is_key = isinstance(args[0], dict | set) and not trace.outside.owns(args[0])
            if type(x) is not FunctionType and not is_key:
                raise CannotStage(f"{name_of(function)} looks into a {type(x).__name__}")
            trace.outside.pin(x)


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


def _is_run_by_the_collector(code: CodeType) -> bool:
    """It may start at any moment, and an exception in it would only end the watch."""
    callbacks = (getattr(callback, "__code__", None) for callback in gc.callbacks)
    return code.co_name == "__del__" or code in callbacks


def _is_stable(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in STABLE_PACKAGES | {
        "contextlib",
        "enum",
    }


def from_source(target: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function with no overlay for these values: capture its Python code, if it has any."""
    source = getattr(target, "_implementation", target)  # under NumPy's dispatcher
    if type(source) is not FunctionType or not holds_tracer((*args, *kwargs.values())):
        return call_compiled(current(), target, args, kwargs)
    return current().enter(source, args, kwargs)
