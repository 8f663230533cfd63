"""Subscripts, operators and iteration, with the methods that CPython would call hooked."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.guards.views import Namespace
from undertow.capture.interpreter import attributes, overrides, pointers
from undertow.capture.recording.input_memory import InputMemory
from undertow.capture.recording.marks import Marks
from undertow.capture.staging.control import for_each_option
from undertow.tracing.ir_lists import IRList
from undertow.tracing.journal import UNBOUND, forwarded
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import holds_tracer, is_stand_in, see, writable
from undertow.tracing.subclasses import class_of, is_subclassed
from undertow.tracing.text import OneOf
from undertow.tracing.trace import Trace, call, state
from undertow.tracing.tracers import NUMBER_TYPES, ArrayTracer, ScalarTracer, dispatch, is_traced
from undertow.trees.nodes import is_object_array
from undertow.trees.packings import has_fields, is_packed_type

_TRACERS = frozenset([ScalarTracer, ArrayTracer])
_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# The hook for each function of `operator`, for operands that have methods in Python.
ON_OBJECTS: dict[Any, Any] = {}


def _method(x: Any, name: str, by_protocol: bool = False) -> Any:
    """One that is written in Python, or else `ndarray`'s where other classes have a say in it."""
    found = attributes.special_method(x, name)
    if (
        found is UNBOUND
        and name == "__ne__"
        and not isinstance(x, np.ndarray | dict | list | tuple)
    ):
        equal = attributes.special_method(x, "__eq__")
        return equal if equal is UNBOUND else MethodType(_unequal, equal)
    if found is UNBOUND and isinstance(x, np.ndarray) and (by_protocol or is_subclassed(x)):
        return MethodType(getattr(np.ndarray, name), x)
    return found


def _unequal(equal: Any, other: Any) -> Any:
    """As `object.__ne__` does."""
    found = call(equal, other)
    return found if found is NotImplemented else call(operator.not_, found)


def item(x: Any, key: Any) -> Any:
    trace, cls = state.trace, type(x)
    if trace is None:
        return x[key]
    if cls is ArrayTracer and (tape := trace.tape):
        if (element := tape.call(operator.getitem, (x, key))) is not NotImplemented:
            return element
    if cls is ArrayTracer or (cls is np.ndarray and holds_tracer(key)):
        return dispatch(operator.getitem, x, key)
    if type(key) is OneOf:
        return for_each_option(key, functools.partial(item, x))
    if (method := _method(x, "__getitem__")) is not UNBOUND:
        return call(method, key)
    cls = type(x := forwarded(x))
    if cls is IRList and type(key) is slice:
        return call(list.__getitem__, x, key)
    return see(x[key]) if cls is IRList else trace.python.item(x, key)


def _must_trace_write(trace: Trace, array: Any, *operands: Any) -> bool:
    if not (isinstance(array, np.ndarray) or has_fields(array)) or is_traced(array):
        return is_traced(array)
    if is_object_array(array):
        return True
    if trace.stages:  # its changes could not be undone
        raise CannotStage(f"an array of {array.dtype} is changed")
    return holds_tracer(operands) or InputMemory.of(trace).holds(array)


def set_item(x: Any, key: Any, value: Any) -> None:
    """Deletes the item if `value` is UNBOUND."""
    trace = state.trace
    if type(x) is ArrayTracer and trace and (tape := trace.tape):
        if tape.call(operator.setitem, (x, key, value)) is not NotImplemented:
            return
    name, args = ("delitem", (key,)) if value is UNBOUND else ("setitem", (key, value))
    if type(x) is ScalarTracer:
        getattr(operator, name)(x.__class__(), *[0] * len(args))  # for its TypeError
    elif type(key) is OneOf:
        for_each_option(key, lambda option: set_item(x, option, value))
    elif trace is None or type(x) in (IRList, Namespace):
        getattr(operator, name)(x, *args)
    elif (method := _method(x, f"__{name}__")) is not UNBOUND:
        call(method, *args)
    elif (items := forwarded(x)) is not x:
        set_item(items, key, value)
    elif value is not UNBOUND and _must_trace_write(trace, x, key, value):
        dispatch(operator.setitem, writable(trace, x), key, value)
    else:
        trace.python.will_store(x, key, value)
        if not isinstance(x, np.ndarray):
            if not trace.is_outside(x):
                trace.journal.touch(x)
            trace.holds_tracers(x)
        else:
            trace.will_read(value)
            trace.will_change(x)
        trace.python.operate(getattr(operator, name), x, *args)


ON_OBJECTS.update({operator.getitem: item, operator.setitem: set_item})


def _marked(trace: Trace | None, result: Any, *operands: Any) -> Any:
    return Marks.of(trace).pass_on(result, *operands) if trace and trace.has_marks else result


@functools.cache
def _operator(name: str) -> Any:
    return getattr(operator, f"__{name}__")


def unary(name: str, x: Any) -> Any:
    if type(x) in _TRACERS:
        return dispatch(_operator(name), x)
    method = _method(x, f"__{name}__")
    if state.trace and pointers.is_view_type(type(x)):
        state.trace.will_read(x)
    return _operator(name)(x) if method is UNBOUND else call(method)


def binary(name: str, a: Any, b: Any) -> Any:
    trace, function = state.trace, _operator(name)
    if (type(a) in _TRACERS or type(b) in _TRACERS) and trace and (tape := trace.tape):
        if (result := tape.call(function, (a, b))) is not NotImplemented:
            return result
    if trace is None or (type(a) in attributes.PLAIN_TYPES and type(b) in attributes.PLAIN_TYPES):
        if trace and trace.has_marks and name in ("eq", "ne"):
            Marks.of(trace).compared(a, b)
        return _marked(trace, function(a, b), a, b)
    if name == "mod" and type(a) is str:
        return call(str.__mod__, a, b)
    if any(getattr(type(x), "MEETS_ANY_VALUE", False) for x in (a, b) if is_traced(x)):
        return dispatch(function, a, b)  # a column of text is compared with a str item by item
    if attributes.has_python_methods(class_of(a)) or attributes.has_python_methods(class_of(b)):
        for method, other in _python_methods(name, a, b):
            if (result := call(method, other)) is not NotImplemented:
                return result
        if (is_subclassed(a) or is_subclassed(b)) and not _is_container(a) and not _is_container(b):
            if name in ("eq", "ne"):
                return name == "ne"
            raise TypeError(f"`{name}` of {a.__class__.__name__} and {b.__class__.__name__}")
    if (
        is_stand_in(a)
        or is_stand_in(b)
        or (np.ndarray in (type(a), type(b)) and holds_tracer((a, b)))
    ):
        is_repetition = name == "mul" and any(
            isinstance(x, list | tuple | str) and not isinstance(y, np.ndarray | np.floating)
            for x, y in ((a, b), (b, a))
        )
        if is_repetition:
            a, b = (operator.index(x) if is_traced(x) else x for x in (a, b))
        elif isinstance(a, str) or b is None or isinstance(b, str) or a is None:
            return function(*(0 if is_traced(x) else x for x in (a, b)))
        elif any(type(x) in (ScalarTracer, ArrayTracer, np.ndarray) for x in (a, b)) and any(
            attributes.has_python_methods(type(x)) for x in (a, b)
        ):
            return _with_object(trace, function, a, b)
        else:
            return dispatch(function, a, b)
    if name in ("eq", "ne") and outside_of(trace):
        if any(trace.is_outside(x) and not _compares_by_value(x) for x in (a, b)):
            return identical(a, b) == (name == "eq")
        if _are_traced_sequences(a, b):
            is_equal = functools.reduce(
                operator.and_, map(functools.partial(binary, "eq"), a, b), len(a) == len(b)
            )
            return is_equal if name == "eq" else is_equal ^ True
    if name in ("lt", "le", "gt", "ge") and trace.stages and _are_traced_sequences(a, b):
        ordered = function(len(a), len(b))
        for x, y in reversed([*zip(a, b)]):
            ordered = binary(name[0] + "t", x, y) | (binary("eq", x, y) & ordered)
        return ordered
    result = trace.python.operate(function, a, b)
    trace.journal.born(result)
    return result


def _are_traced_sequences(a: Any, b: Any) -> bool:
    return type(a) is type(b) and type(a) in (tuple, list) and holds_tracer((a, b))


def _with_object(trace: Trace, function: Any, a: Any, b: Any) -> Any:
    """A number or an array, and an object whose own methods have passed it on."""
    traced, other = (a, b) if is_traced(a) or type(a) is np.ndarray else (b, a)
    is_array_like = isinstance(other, tuple | list) or hasattr(type(other), "__array__")
    if not is_array_like and type(traced) is ScalarTracer:
        result = function(*(x.__class__(1) if x is traced else x for x in (a, b)))  # or a TypeError
        if function in (operator.eq, operator.ne) and not _compares_by_value(other):
            return result
    if not is_array_like or hasattr(type(other), "__array_priority__"):
        trace.refuse(
            f"a differentiated value meets a {type(other).__name__}, whose operators refuse it",
            "convert that with np.asarray or float, if it is a constant. If another tool is "
            "differentiating it, pass it to a function from undertow.differentiate_with",
        )
    return dispatch(function, *(x if x is traced else call(np.asarray, x) for x in (a, b)))


def _compares_by_value(x: Any) -> bool:
    return any("__eq__" in vars(cls) for cls in type(x).__mro__[:-1])


def _is_container(x: Any) -> bool:
    """A sparse matrix or a pandas object, whose operators have overlays."""
    return is_packed_type(x.__class__)


def _has_a_say(x: Any) -> bool:
    return is_subclassed(x) or overrides.defines(class_of(x), "__array_ufunc__")


def _python_methods(name: str, a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    reflected = _REFLECTED.get(name, f"r{name}")
    if is_subclassed(b) and _is_container(a) and is_traced(a):
        return iter(())
    by_protocol = _has_a_say(a) or _has_a_say(b)
    attempts = [
        (_method(a, f"__{name}__", by_protocol), b),
        (_method(b, f"__{reflected}__", by_protocol), a),
    ]
    first, second = a.__class__, b.__class__
    if first is np.ndarray and not by_protocol:
        # An array takes the other operand as an element, unless that one opts out.
        opts_out = getattr(second, "__array_ufunc__", 0) is None or hasattr(
            second, "__array_priority__"
        )
        attempts = attempts if opts_out else []
    elif isinstance(first, type) and second is not first and issubclass(second, first):
        if getattr(second, f"__{reflected}__", None) is not getattr(
            first, f"__{reflected}__", None
        ):
            attempts.reverse()
    return ((method, other) for method, other in attempts if method is not UNBOUND)


def in_place(name: str, a: Any, b: Any) -> Any:
    if type(a) is ScalarTracer or (type(a) in NUMBER_TYPES and type(b) is ScalarTracer):
        return binary(name, a, b)
    trace, function = state.trace, _operator(f"i{name}")
    if trace is None or (type(a) in attributes.PLAIN_TYPES and type(b) in attributes.PLAIN_TYPES):
        return _marked(trace, function(a, b), a, b)
    if (method := _method(a, f"__i{name}__", _has_a_say(b))) is not UNBOUND:
        result = call(method, b)
        return binary(name, a, b) if result is NotImplemented else result
    if isinstance(a, np.ndarray):
        if _must_trace_write(trace, a, b):
            return dispatch(function, writable(trace, a), b)
        trace.will_read(b)
        trace.will_change(a)
        return function(a, b)
    if isinstance(a, list | deque | bytearray):  # the other operand's arithmetic comes first
        is_number = name == "add" and isinstance(b, np.generic)
        if is_number or isinstance(b, np.ndarray) or _is_container(b):
            return binary(name, a, b)
        method = _method(b, f"__r{name}__")
        if method is not UNBOUND and (result := call(method, a)) is not NotImplemented:
            return result
    if isinstance(a, list) and name == "add":
        call(list.extend, a, b)
        return a
    if hasattr(type(a), f"__i{name}__"):
        trace.journal.touch(a)
        trace.holds_tracers(a)
        return trace.python.operate(function, a, b)
    return binary(name, a, b)


def identical(a: Any, b: Any) -> Any:
    trace = state.trace
    if trace is None or a is b:
        return a is b
    return trace.python.identical(a, b)


def iterate(x: Any) -> Any:
    """An iterable that can be handed to CPython."""
    trace = state.trace
    if trace is None:
        return x
    if (method := attributes.special_method(x, "__iter__")) is not UNBOUND:
        x = call(method)
    elif attributes.special_method(x, "__getitem__") is not UNBOUND and not hasattr(
        type(x), "__iter__"
    ):
        return _by_index(x)
    if (method := attributes.special_method(x, "__next__")) is not UNBOUND:
        return _by_next(method)
    return trace.python.iterable(x)


def _by_index(x: Any) -> Iterator[Any]:
    index = 0
    while True:
        try:
            yield item(x, index)
        except IndexError:
            return
        index += 1


def _by_next(method: Any) -> Iterator[Any]:
    while True:
        try:
            yield call(method)
        except StopIteration:
            return
