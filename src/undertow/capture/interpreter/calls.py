"""Decides what a call does: run an overlay, enter Python code, or call compiled code."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import threading
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    EllipsisType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    NoneType,
)
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.guards.scopes import SCOPE, key_of
from undertow.capture.interpreter import (
    attributes,
    compiled,
    float_errors,
    operations,
    overrides,
    sourceless,
)
from undertow.capture.interpreter.callables import (
    is_new_function,
    is_pure,
    name_of,
    without_own_name,
)
from undertow.capture.python_calls.opaque import site_of
from undertow.capture.recording.handovers import Handovers
from undertow.capture.recording.marks import Marks
from undertow.capture.staging.recursion import Recursions
from undertow.capture.staging.speculation import Speculation
from undertow.capture.syntax.source import find_definition
from undertow.capture.syntax.statements import rewrite
from undertow.capture.syntax.templates import HOOKS
from undertow.dialects import Dialect, dialect_of, speaks
from undertow.errors import CheckFailed, is_ours
from undertow.ir import memory
from undertow.ir.nodes import Primitive, Value
from undertow.tracing.locations import LocatingBuilder, as_outermost
from undertow.tracing.registry import REGISTRY, Applies, Entry
from undertow.tracing.semantics import Args, Keywords
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import STAND_INS, holds_tracer, items_of, see, untraced
from undertow.tracing.subclasses import class_of, is_subclassed
from undertow.tracing.trace import (
    NOT_COMPILED,
    UNKNOWN,
    Extension,
    SelfTracing,
    Trace,
    call,
    current,
    state,
)
from undertow.tracing.tracers import NUMBER_TYPES, ArrayTracer, Method, ScalarTracer, Tracer
from undertow.trees import is_python_class
from undertow.trees.nodes import is_object_array
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk

_TRACERS = frozenset([ScalarTracer, ArrayTracer])
_NOT_GIVEN = np._NoValue  # library code passes it on
_REPLACE = vars(collections.namedtuple("Example", ""))["_replace"].__code__
_UNDER_ERRSTATE = np.errstate()(len).__code__
_OF_A_PARTIAL = ("func", "args", "keywords")
_NUMBERS = (*STAND_INS, np.ndarray, np.generic, int, float, complex)
_DATA = (
    *_NUMBERS,
    tuple,
    list,
    slice,
    range,
    str,
    NoneType,
    EllipsisType,
    np.dtype,
    np.ufunc,
    type,
)


def interpret(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace = state.trace
    if trace is None or function is call or function is interpret:
        return function(*args, **kwargs)
    if (tape := trace.tape) and not kwargs and not _TRACERS.isdisjoint(map(type, args)):
        if (result := tape.call(function, args)) is not NotImplemented:
            return result
    entry = REGISTRY.get(function)
    if (ruled := _ruled(trace, function, entry, args, kwargs)) is not NotImplemented:
        return ruled
    if type(function) is overrides.DISPATCHER or overrides.is_ufunc(function):
        if (result := overrides.overridden(function, args, kwargs)) is not NotImplemented:
            return result
    if entry is not None:
        if function in operations.ON_OBJECTS and any(map(_has_own_operators, args)):
            return operations.ON_OBJECTS[function](*args)
        if (
            trace.python.left_by_boxes
            and function not in (id, setattr)
            and not hasattr(function, "__objclass__")
        ):
            args = tuple(map(trace.python.with_items_taken, args))
        if entry.applies is Applies.ALWAYS or holds_tracer((*args, *kwargs.values())):
            return _call_overlay(trace, function, entry, args, kwargs)
        if trace.stages and (
            entry.applies is Applies.WHEN_STAGING or any(map(_is_array_like, args))
        ):
            return _call_overlay(trace, function, entry, args, kwargs)
        return compiled.call_compiled(trace, function, args, kwargs)
    cls = type(function)
    if cls is FunctionType:
        return _call_python(trace, function, args, kwargs)
    if cls is MethodType:
        return interpret(function.__func__, function.__self__, *args, **kwargs)
    if cls is Method:
        return interpret(function.function, function.owner, *args, **kwargs)
    if cls is Primitive or issubclass(cls, compiled.Hooked | SelfTracing):
        return function(*args, **kwargs)
    if cls is functools.partial:
        inner, bound, named = (attributes.attribute(function, x) for x in _OF_A_PARTIAL)
        return interpret(inner, *map(see, bound), *args, **{**named, **kwargs})
    if cls is BuiltinMethodType or cls is MethodWrapperType:
        if (unbound := _unbound(function)) is not None:
            return interpret(unbound, see(function.__self__), *args, **kwargs)
    elif cls.__module__.startswith("numba.") and hasattr(function, "py_func"):
        return interpret(attributes.attribute(function, "py_func"), *args, **kwargs)
    elif (
        is_python_class(class_of(function))
        and type(method := attributes.special_method(function, "__call__")) is MethodType
    ):
        return interpret(method, *args, **kwargs)
    elif (
        isinstance(function, type)
        and is_python_class(function)
        and not issubclass(function, BaseException)
    ):
        return _instantiate(trace, function, args, kwargs)
    return compiled.call_compiled(trace, function, args, kwargs)


def _has_own_operators(x: Any) -> bool:
    return attributes.has_python_methods(type(x)) and not is_packed_type(type(x))


def _is_array_like(x: Any) -> bool:
    """Compiled code would call its `__array__`, or move its items, without hooks."""
    return overrides.defines(class_of(x), "__array__") or is_object_array(x)


def _unbound(method: Any) -> Any:
    """What a compiled method was bound from, which is not the first of its name after `super()`."""
    owner = method.__self__
    for base in () if isinstance(owner, type) and method.__name__ != "mro" else type(owner).__mro__:
        found = vars(base).get(method.__name__)
        if inspect.ismethoddescriptor(found) and found.__get__(owner, base) == method:
            return found
    return None


def call_on_tracers(function: Any, args: Args, kwargs: Keywords) -> Any:
    """The way in for NumPy's protocols and the tracers' operators."""
    if state.trace is None:  # a tracer outlived its call, where no hook could replace it
        for x in Walk(args, tuple(kwargs.values()), parts=items_of).of_type(Tracer):
            if not x.trace_of.is_finished:
                x.trace_of.require_own_thread()
                current()
        return function(*untraced(args), **untraced(kwargs))
    if (tape := state.trace.tape) and args and not kwargs:
        if (result := tape.call(function, tuple(args))) is not NotImplemented:
            return result
    args, kwargs = compiled.unhooked(args), compiled.unhooked(kwargs)
    entry = REGISTRY.get(function)
    if (ruled := _ruled(state.trace, function, entry, args, kwargs)) is not NotImplemented:
        return ruled
    if entry is None:
        return (
            interpret(function, *args, **kwargs)
            if any(map(is_subclassed, args))
            else compiled.call_compiled(state.trace, function, args, kwargs)
        )
    return _call_overlay(state.trace, function, entry, args, kwargs)


def _ruled(trace: Trace, function: Any, own: Entry | None, args: Args, kwargs: Keywords) -> Any:
    """The result by the first of the user's entries that takes the call, or NotImplemented."""
    if outside := outside_of(trace):
        outside.rules.note(key_of(function)[0])
    entries = SCOPE.get().entries(function)
    if not entries and (copies := trace.extensions.get(Copies)):
        copies.require_no_rule_on_original(trace, function)
    if not entries or (own is not None and Dialect.FORMULA in _dialect_of_caller()):
        return NotImplemented
    for entry in entries:
        if entry.when is None or interpret(bool, interpret(guarded(entry.when), *args, **kwargs)):
            if (result := entry.function(*args, **kwargs)) is not NotImplemented:
                return result
    return NotImplemented


class Copies(Extension):
    """The objects that stand in for parts of differentiated arguments."""

    def __init__(self, trace: Trace) -> None:
        self._by_id: dict[int, tuple[Any, Any]] = {}  # each with its original

    def add(self, real: Any, copy: Any) -> None:
        self._by_id[id(copy)] = copy, self._by_id.get(id(real), (real, real))[1]

    def require_no_rule_on_original(self, trace: Trace, function: Any) -> None:
        is_method = type(function) is MethodType
        if found := self._by_id.get(id(function.__self__ if is_method else function)):
            real = found[1]
            if SCOPE.get().entries(MethodType(function.__func__, real) if is_method else real):
                trace.refuse(
                    f"a rule is attached to this {type(real).__name__}, which is itself "
                    "differentiated",
                    "keep the object out of the differentiated arguments, or attach the rule to a "
                    "function that takes its numbers as arguments",
                )


def _dialect_of_caller() -> Dialect:
    """Of the code whose call is being captured. NumPy's protocols do not say which that is."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code is not as_outermost.__code__:
        if Dialect.TRANSPARENT not in (dialect := dialect_of(frame.f_globals.get("__name__"))):
            return dialect
        frame = frame.f_back
    return Dialect.PLAIN


def guarded(function: Any) -> Any:
    """What to call for a function that came from a registry, so that its state is read anew."""
    return function if is_new_function(function) else current().guarded(function)


def _call_overlay(trace: Trace, function: Any, entry: Entry, args: Args, kwargs: Keywords) -> Any:
    values = (*args, *kwargs.values())
    entry = REGISTRY.choose(function, entry, values)
    run = functools.partial(_run_overlay, trace, function, entry, args, kwargs)
    if entry.runs_user_code or not (float_errors.trapped() and _is_arithmetic(function, values)):
        return run()
    if Dialect.QUIET in _dialect_of_caller():
        with np.errstate(all="ignore"):
            return run()
    return trace.python.call_with_traps(function, args, kwargs, run)


def _is_arithmetic(function: Any, values: Args) -> bool:
    """Whether a call only computes with numbers, so that it may be made twice."""
    found = list(Walk(values, parts=items_of))
    return (
        all(issubclass(type(x), _DATA) or x is _NOT_GIVEN or is_packed_type(type(x)) for x in found)
        and any(issubclass(type(x), (*STAND_INS, np.ndarray)) for x in found)
        and callable(function)
        and is_pure(function)
    )


def _run_overlay(trace: Trace, function: Any, entry: Entry, args: Args, kwargs: Keywords) -> Any:
    if entry.applies is Applies.WITHOUT_VALUES and not holds_tracer(kwargs.get("out")):
        if (result := trace.on_values(function, *args, **kwargs)) is not UNKNOWN:
            if type(result) is str and Marks.of(trace).are_shown_by(args, kwargs):
                Marks.of(trace).add(result)
            _record_decision(trace, function, entry, args, kwargs, result)
            return result
    overlay = entry.function
    if trace.speculates and not (entry.applies is Applies.ALWAYS or entry.runs_user_code):
        if (result := trace.folded(function, args, kwargs)) is not UNKNOWN:
            return result
    kwargs = {name: x for name, x in kwargs.items() if x is not _NOT_GIVEN}
    if entry.applies is Applies.ALWAYS or entry.runs_user_code:
        return overlay(*args, **kwargs)
    mark = trace.hazards.mark()
    try:
        result = overlay(*args, **kwargs)
    except (RecursionError, MemoryError):
        raise
    except Exception as error:
        failure = error
    else:
        if trace.hazards.mark() != mark:
            trace.hazards.spend_since(mark, functools.partial(_is_apart, result))
        return (
            compiled.call_compiled(trace, function, args, kwargs)
            if result is NotImplemented
            else result
        )
    result = trace.on_values(function, *args, **kwargs)  # so the user gets its very exception
    if result is UNKNOWN and not isinstance(failure, TypeError | AttributeError):
        raise failure
    if result is not UNKNOWN and _has_no_numbers((*args, *kwargs.values()), result):
        return result
    reason = (
        failure.reason
        if isinstance(failure, CheckFailed)
        else f"{type(failure).__name__}: {without_own_name(failure)}"
    )
    trace.refuse(
        f"this use of {name_of(function)} is not supported ({reason})",
        "call it with simpler arguments, or write it with other NumPy functions",
    )


def _has_no_numbers(values: Args, result: Any) -> bool:
    """Whether a call was on empty arrays, so that its result can have no derivative."""
    arrays = [x for x in values if type(x) is ArrayTracer]
    if not arrays or any(x.size for x in arrays):
        return False
    is_from_nothing = not holds_tracer([x for x in values if type(x) is not ArrayTracer])
    is_numeric = isinstance(result, np.ndarray | float) and np.result_type(result).kind in "biufc"
    is_undefined = is_numeric and bool(np.isnan(result).all())
    return is_from_nothing or is_undefined


def _record_decision(
    trace: Trace, function: Any, entry: Entry, args: Args, kwargs: Keywords, result: Any
) -> None:
    """The overlay's operations show whether a truth value or an index came from a tie."""
    answer = result[0] if type(result) is tuple and result else result
    is_number = type(answer) is np.ndarray or type(answer) in NUMBER_TYPES
    if trace.modes and is_number and np.asarray(answer).dtype.kind in "biu":
        with contextlib.suppress(Exception):  # for a form that only the original covers
            entry.function(*args, **kwargs)


def _is_apart(result: Any, array: Value) -> bool:
    if type(result) is not ArrayTracer:
        return type(result) is ScalarTracer
    base = memory.root(result.ir)
    return base is not array and not (base.op and base.op.blocks)


# In Python 3.11 `ast.parse` raises SystemError if another thread starts one meanwhile.
_parsing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release
    )


@functools.lru_cache(maxsize=4096)
def _rewritten(code: CodeType, filename: str, module: _Identity) -> CodeType | None:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    with _parsing:
        definition = find_definition(code, module.value)
        return definition and rewrite(code, definition)


@dataclasses.dataclass(frozen=True)
class _Identity:
    """Carries a dict into a cached function without being part of the key."""

    value: dict[str, Any] = dataclasses.field(compare=False)


class _Rewritten(Extension):
    def __init__(self, trace: Trace) -> None:
        self.by_id: dict[int, tuple[Any, FunctionType]] = {}  # each function, and its new form


def hooked(trace: Trace, function: Any, always: bool = False) -> FunctionType | None:
    """The rewritten form of a Python function, or None if it has no source."""
    known = _Rewritten.of(trace).by_id
    if id(function) in known:
        return known[id(function)][1]
    original = function.__code__
    is_rewritten = always or HOOKS in original.co_freevars
    code = (
        original
        if is_rewritten
        else _rewritten(original, original.co_filename, _Identity(function.__globals__))
    )
    if code is None:
        return None
    if is_rewritten and not trace.is_outside(function):
        return function  # type: ignore[no-any-return]
    cells, defaults, keyword_defaults = trace.python.closure_of(function)
    named = {
        **dict(zip(original.co_freevars, cells)),
        HOOKS: CellType(trace.hooks),
    }
    closure = tuple(named[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, function.__name__, defaults, closure)
    result.__kwdefaults__ = keyword_defaults
    known[id(function)] = function, result
    return result


def _call_python(trace: Trace, function: FunctionType, args: Args, kwargs: Keywords) -> Any:
    if speaks(function.__globals__.get("__name__"), Dialect.DIRECT) and not hasattr(
        function, "is_hooked"
    ):
        return function(*args, **kwargs)
    if function.__code__ is _UNDER_ERRSTATE and trace.stages:
        return _call_under_errstate(trace, function, args, kwargs)
    if function.__code__ is _REPLACE and not trace.is_outside(args[0]):
        return function(*args, **kwargs)  # it only moves references, and its source is slow to find
    if compiled.needs_no_entering(trace, function, args, kwargs):
        try:
            return compiled.call_compiled(trace, function, args, kwargs)
        except CannotStage:  # then its source may do better
            if not trace.stages:
                raise
    try:
        result = enter(trace, function, args, kwargs)
    except CannotStage:
        if trace.speculates and compiled.known_signature(trace, function):
            trace.extensions[Speculation].left_to_python.add(site_of(name_of(function)))
        raise
    if trace.has_marks and not is_ours(function.__code__.co_filename):
        Handovers.of(trace).entered(function, args, kwargs, result)
    return result


def _call_under_errstate(trace: Trace, function: Any, args: Args, kwargs: Keywords) -> Any:
    """As a decorator it changes the settings by means that are NumPy's own."""
    if outside := outside_of(trace):
        outside.pin(function)
    known = inspect.getclosurevars(function).nonlocals
    modes = {name: getattr(known["self"], f"_{name}") for name in ("all", *np.geterr())}
    with trace.python.errstate(**modes):
        return interpret(guarded(known["func"]), *args, **kwargs)


def enter(trace: Trace, function: FunctionType, args: Args, kwargs: Keywords) -> Any:
    rewritten = hooked(trace, function)
    if rewritten is None:
        return sourceless.call_without_source(trace, function, args, kwargs)
    code = function.__code__
    # The outermost function has already failed to stage.
    is_part = trace.compiler and len(_Rewritten.of(trace).by_id) > 1
    if is_part and not (is_ours(code.co_filename) or code.co_flags & inspect.CO_GENERATOR):
        what = f"the call of {function.__name__}"
        result = trace.run_compiled(code, what, function, args, kwargs)
        if result is not NOT_COMPILED:
            return result
    if code.co_flags & inspect.CO_GENERATOR:
        trace.journal.born(generator := rewritten(*args, **kwargs))
        return generator
    if (
        is_ours(code.co_filename)
        or not isinstance(trace.builder, LocatingBuilder)
        or not trace.stages
    ):
        return rewritten(*args, **kwargs)
    with trace.builder.activation(code):
        return Recursions.of(trace).call(function, rewritten, args, kwargs)


def _instantiate(trace: Trace, cls: Any, args: Args, kwargs: Keywords) -> Any:
    new = attributes.attribute(cls, "__new__")
    if new is object.__new__:
        instance = new(cls)
    elif (
        issubclass(cls, tuple)
        and hasattr(cls, "_fields")
        and "_fields" in vars(_definer(cls, "__new__"))
    ):
        instance = cls.__new__(cls, *args, **kwargs)
    else:
        instance = interpret(new, cls, *args, **kwargs)
    if isinstance(instance, cls):
        trace.journal.born(instance)
        initialise = attributes.attribute(instance.__class__, "__init__")  # perhaps a subclass
        if initialise is not object.__init__:
            interpret(initialise, instance, *args, **kwargs)
    return instance


def _definer(cls: type, name: str) -> type:
    return next(base for base in cls.__mro__ if name in vars(base))
