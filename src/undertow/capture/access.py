"""Reads and writes of globals, attributes and items, and Python's implicit method calls."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Iterator, Mapping
from types import (
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from undertow.capture import calls, foreign
from undertow.capture.composites import Composite
from undertow.capture.journal import UNBOUND, Place
from undertow.capture.outside import Imported
from undertow.capture.sequences import IRList, python_item
from undertow.capture.trace import CannotStage, Trace, state
from undertow.capture.tracers import NUMBER_TYPES, ArrayTracer, Tracer, dispatch, is_traced
from undertow.ir import memory
from undertow.trees import is_object, is_python_class

_PLAIN = NUMBER_TYPES | {str, type(None), complex, bytes, range, slice, np.dtypes.Float64DType}
_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_DESCRIPTIVE = ("__name__", "__qualname__", "__module__", "__doc__", "__class__")


def _is_stable(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return package in foreign.STABLE_PACKAGES or package == "undertow"


def has_python_methods(cls: type) -> bool:
    return is_python_class(cls) and not cls.__module__.startswith(
        (
            "undertow.capture",
            "undertow.ir",
            "undertow.library",
            "undertow.operators",
            "numpy.dtypes",
            "enum",
        )
    )


def _content(cell: CellType) -> Any:
    content = Place(cell).get()
    return content.resolve() if isinstance(content, Imported) else content


def _entry(owner: Any, namespace: Mapping[str, Any], name: str, module_name: str) -> Any:
    outside = state.trace and state.trace.outside
    value = namespace.get(name, UNBOUND)
    has_state = isinstance(value, list | dict | set) or (is_object(value) and not callable(value))
    if outside and (
        not _is_stable(module_name) or (has_state and not module_name.startswith("undertow"))
    ):
        return _content(outside.entry(owner, namespace, name))
    return value


def _overwrite(trace: Trace, cell: CellType, value: Any) -> None:
    trace.journal.touch(cell)
    Place(cell).set(value)


def read_global(namespace: dict[str, Any], name: str) -> Any:
    value = _entry(namespace, namespace, name, namespace.get("__name__", ""))
    if value is UNBOUND and (value := vars(builtins).get(name, UNBOUND)) is UNBOUND:
        raise NameError(f"name '{name}' is not defined", name=name)
    return calls.see(value)


def write_global(namespace: dict[str, Any], name: str, value: Any) -> None:
    trace = state.trace
    if trace and trace.outside:
        _overwrite(trace, trace.outside.entry(namespace, namespace, name), value)
    elif value is UNBOUND:
        del namespace[name]
    else:
        namespace[name] = value
        if trace:
            trace.holds_tracers(Place(namespace, name))


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    for base in bases:
        module_name = base.__module__ if is_python_class(base) else "builtins"
        found = _entry(base, vars(base), name, module_name)
        if found is not UNBOUND:
            return found
    return UNBOUND


def _bind(found: Any, instance: Any, cls: type) -> Any:
    """The descriptor protocol, with any Python code in it hooked."""
    kind = type(found)
    if kind is FunctionType:
        return found if instance is None else MethodType(found, instance)
    if kind is staticmethod:
        return _inner_function(found.__func__)
    if kind is classmethod:
        return MethodType(_inner_function(found.__func__), cls)
    if kind is property and instance is not None:
        return calls.call(_inner_function(found.fget), instance)
    if has_python_methods(kind) and (getter := special_method(found, "__get__")) is not UNBOUND:
        return calls.call(getter, instance, cls)
    return found.__get__(instance, cls) if hasattr(kind, "__get__") else found


def _inner_function(function: Any) -> Any:
    """The function inside a descriptor, whose own identity the guard has established."""
    outside = state.trace and state.trace.outside
    return outside.adopt_constant(function) if outside else function


def special_method(x: Any, name: str) -> Any:
    """The method that CPython would call implicitly, if Python code defines it."""
    if not has_python_methods(type(x)):
        return UNBOUND
    found = class_attribute(type(x), name)
    return MethodType(found, x) if type(found) is FunctionType else UNBOUND


def attribute(x: Any, name: str) -> Any:
    trace, cls = state.trace, type(x)
    if issubclass(cls, Composite):
        return x.attribute(name)
    if trace is None or cls in _PLAIN or issubclass(cls, Tracer):
        return getattr(x, name)
    if cls is ModuleType:
        value = _entry(vars(x), vars(x), name, x.__name__)
        return calls.see(getattr(x, name) if value is UNBOUND else value)
    if cls is super and has_python_methods(x.__self_class__):
        found = class_attribute(x.__self_class__, name, after=x.__thisclass__)
        instance = None if x.__self__ is x.__self_class__ else x.__self__
        return getattr(x, name) if found is UNBOUND else _bind(found, instance, x.__self_class__)
    if issubclass(cls, type):
        found = (
            class_attribute(x, name)
            if name not in _DESCRIPTIVE and not hasattr(type(vars(cls).get(name)), "__set__")
            else UNBOUND
        )
        return getattr(x, name) if found is UNBOUND else calls.see(_bind(found, None, x))
    is_outside = bool(trace.outside and trace.outside.owns(x))
    if not (has_python_methods(cls) or is_outside):
        return calls.see(getattr(x, name))
    if (custom := special_method(x, "__getattribute__")) is not UNBOUND:
        trace.cannot_stage(f"{cls.__name__} defines __getattribute__")
        return calls.call(custom, name)
    try:
        return calls.see(_instance_attribute(trace, x, name, is_outside))
    except AttributeError:
        if (fallback := special_method(x, "__getattr__")) is UNBOUND:
            raise
    return calls.call(fallback, name)


def _instance_attribute(trace: Trace, x: Any, name: str, is_outside: bool) -> Any:
    cls, found = type(x), class_attribute(type(x), name)
    if is_outside and type(found) in (MemberDescriptorType, GetSetDescriptorType):
        assert trace.outside
        if is_python_class(found.__objclass__) and type(found) is MemberDescriptorType:
            value = _content(trace.outside.member(x, found))
        elif name in _DESCRIPTIVE:
            value = getattr(x, name)
        elif name == "__dict__":
            raise CannotStage(f"the `__dict__` of an outside {cls.__name__} is used")
        else:
            value = foreign.guarded_call(trace, getattr, x, name)
    elif hasattr(type(found), "__set__"):
        return _bind(found, x, cls)
    else:
        namespace = getattr(x, "__dict__", {})
        if is_outside and hasattr(x, "__dict__"):
            assert trace.outside
            value = _content(trace.outside.entry(x, namespace, name))
        else:
            value = namespace.get(name, UNBOUND)
        if value is UNBOUND and found is not UNBOUND:
            return _bind(found, x, cls)
    if value is UNBOUND:
        raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'", name=name, obj=x)
    return value


def set_attribute(x: Any, name: str, value: Any) -> None:
    """Deletes the attribute if `value` is UNBOUND."""
    custom = special_method(x, "__delattr__" if value is UNBOUND else "__setattr__")
    if state.trace is None:
        delattr(x, name) if value is UNBOUND else setattr(x, name, value)
    elif custom is not UNBOUND:
        calls.call(custom, *((name,) if value is UNBOUND else (name, value)))
    else:
        set_attribute_directly(x, name, value)


def set_attribute_directly(x: Any, name: str, value: Any) -> None:
    trace, cls = state.trace, type(x)
    assert trace is not None
    if is_traced(x) or (cls is np.ndarray and calls.holds_tracer(value)):
        _set_array_attribute(trace, _writable(trace, x), name, value)
        return
    if cls is ModuleType:
        write_global(vars(x), name, value)
        return
    found = UNBOUND if issubclass(cls, type) else class_attribute(cls, name)
    setter = special_method(found, "__set__")
    if value is not UNBOUND and type(found) is property and found.fset:
        calls.call(_inner_function(found.fset), x, value)
    elif value is not UNBOUND and setter is not UNBOUND:
        calls.call(setter, x, value)
    elif trace.outside and (trace.outside.owns(x) or issubclass(cls, type)):
        if type(found) is MemberDescriptorType and is_python_class(found.__objclass__):
            _overwrite(trace, trace.outside.member(x, found), value)
        elif hasattr(type(found), "__set__") or not hasattr(x, "__dict__"):
            raise CannotStage(f"`{name}` of an outside {cls.__name__} is assigned")
        else:
            _overwrite(trace, trace.outside.entry(x, vars(x), name), value)
    else:
        trace.journal.touch(x)
        trace.holds_tracers(x)
        # Skip a Python `__setattr__`, which has run already, and nothing else.
        if not is_python_class(cls):
            delattr(x, name) if value is UNBOUND else setattr(x, name, value)
            return
        base: Any = next(
            b for b in cls.__mro__ if "__setattr__" in vars(b) and not is_python_class(b)
        )
        base.__delattr__(x, name) if value is UNBOUND else base.__setattr__(x, name, value)


def _set_array_attribute(trace: Trace, array: Any, name: str, value: Any) -> None:
    if array.__class__ is not np.ndarray or not hasattr(np.ndarray, name):
        raise AttributeError(f"'{array.__class__.__name__}' object has no attribute '{name}'")
    if name in ("flat", "real", "imag"):
        set_item(attribute(array, name), slice(None) if name == "flat" else ..., value)
        return
    # A tracer can change its shape, but the real array behind an input cannot follow it.
    is_own = type(array) is ArrayTracer and memory.root(array.ir).op is not None
    if name != "shape" or not is_own:
        trace.refuse(
            f"assigning to this array's `{name}` is not supported", "make a new array instead"
        )
    if trace.journal.regions and array.ir.block is not trace.builder.blocks[-1]:
        raise CannotStage("an array's shape is assigned in a branch or loop")
    reshaped = array.reshape(value, copy=False)
    array.ir, array.layout = reshaped.ir, reshaped.layout


def item(x: Any, key: Any) -> Any:
    trace, cls = state.trace, type(x)
    if trace is None:
        return x[key]
    if cls is ArrayTracer or (cls is np.ndarray and calls.holds_tracer(key)):
        return dispatch(operator.getitem, x, key)
    if (method := special_method(x, "__getitem__")) is not UNBOUND:
        return calls.call(method, key)
    if trace.is_concrete or cls is IRList:
        return calls.see(x[key])
    if isinstance(x, list | tuple):
        result = python_item(x, key)
        if type(key) is slice:
            trace.journal.born(result)
        return calls.see(result)
    if foreign.is_lookup(trace, operator.getitem, (x, key)):
        return foreign.guarded_call(trace, operator.getitem, x, key)
    if hasattr(cls, "__missing__") and key not in x:
        trace.journal.touch(x)
    return calls.see(_implicitly(trace, operator.getitem, x, key))


def _writable(trace: Any, array: Any) -> Any:
    """The tracer through which to write traced values into a plain array."""
    if type(array) is np.ndarray and trace.is_concrete and array.dtype.kind in "fc":
        return trace.adopt_buffer(array)
    return array


def _must_trace_write(trace: Any, array: Any, *operands: Any) -> bool:
    if not isinstance(array, np.ndarray) or is_traced(array):
        return is_traced(array)
    return calls.holds_tracer(operands) or (trace.is_concrete and trace.shares_with_input(array))


def set_item(x: Any, key: Any, value: Any) -> None:
    """Deletes the item if `value` is UNBOUND."""
    trace = state.trace
    name, args = ("delitem", (key,)) if value is UNBOUND else ("setitem", (key, value))
    if trace is None or type(x) is IRList:
        getattr(operator, name)(x, *args)
    elif value is not UNBOUND and _must_trace_write(trace, x, key, value):
        dispatch(operator.setitem, _writable(trace, x), key, value)
    elif (method := special_method(x, f"__{name}__")) is not UNBOUND:
        calls.call(method, *args)
    elif type(x) is list and is_traced(key) and not trace.is_concrete and key.data() is None:
        python_item(x, key)  # makes it an IR list, if a region is there to start again
        raise CannotStage("a list is assigned to at a run-time index")
    else:
        if not isinstance(x, np.ndarray):
            trace.journal.touch(x)
            trace.holds_tracers(x)
        _implicitly(trace, getattr(operator, name), x, *args)


def _implicitly(trace: Trace, function: Any, *operands: Any) -> Any:
    """Apply an operator to objects that are neither traced nor defined in Python."""
    if trace.is_concrete:
        return function(*operands)
    foreign.assert_visible(trace, function, operands[: 2 if function is operator.setitem else None])
    with foreign.only_hooked_code("an operator"):
        return function(*operands)


@functools.cache
def _operator(name: str) -> Any:
    return getattr(operator, f"__{name}__")


def unary(name: str, x: Any) -> Any:
    method = special_method(x, f"__{name}__")
    return _operator(name)(x) if method is UNBOUND else calls.call(method)


def binary(name: str, a: Any, b: Any) -> Any:
    trace, function = state.trace, _operator(name)
    if trace is None or (type(a) in _PLAIN and type(b) in _PLAIN):
        return function(a, b)
    if name == "mod" and type(a) is str:
        return calls.call(str.__mod__, a, b)
    if has_python_methods(type(a)) or has_python_methods(type(b)):
        for method, other in _python_methods(name, a, b):
            if (result := calls.call(method, other)) is not NotImplemented:
                return result
    if (
        calls.holds_tracer(a, 0)
        or calls.holds_tracer(b, 0)
        or (np.ndarray in (type(a), type(b)) and calls.holds_tracer((a, b)))
    ):
        is_repetition = name == "mul" and any(
            isinstance(x, list | tuple | str) and not isinstance(y, np.ndarray | np.floating)
            for x, y in ((a, b), (b, a))
        )
        if is_repetition:
            a, b = (operator.index(x) if is_traced(x) else x for x in (a, b))
        elif isinstance(a, str) or b is None or isinstance(b, str) or a is None:
            return function(*(0 if is_traced(x) else x for x in (a, b)))
        else:
            return dispatch(function, a, b)
    if name in ("eq", "ne") and trace.outside:
        if any(trace.outside.owns(x) and not _compares_by_value(x) for x in (a, b)):
            return identical(a, b) == (name == "eq")
        if type(a) is type(b) and type(a) in (tuple, list) and calls.holds_tracer((a, b)):
            is_equal = functools.reduce(
                operator.and_, map(functools.partial(binary, "eq"), a, b), len(a) == len(b)
            )
            return is_equal if name == "eq" else is_equal ^ True
    result = _implicitly(trace, function, a, b)
    trace.journal.born(result)
    return result


def _compares_by_value(x: Any) -> bool:
    return any("__eq__" in vars(cls) for cls in type(x).__mro__[:-1])


def _python_methods(name: str, a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    reflected = _REFLECTED.get(name, f"r{name}")
    attempts = [(special_method(a, f"__{name}__"), b), (special_method(b, f"__{reflected}__"), a)]
    if isinstance(a, np.ndarray) and not has_python_methods(type(a)):
        # An array takes the other operand as an element, unless that one opts out.
        opts_out = getattr(type(b), "__array_ufunc__", 0) is None or hasattr(
            type(b), "__array_priority__"
        )
        attempts = attempts if opts_out else []
    elif (
        type(b) is not type(a)
        and issubclass(type(b), type(a))
        and f"__{reflected}__" in vars(type(b))
    ):
        attempts.reverse()
    return ((method, other) for method, other in attempts if method is not UNBOUND)


def in_place(name: str, a: Any, b: Any) -> Any:
    trace, function = state.trace, _operator(f"i{name}")
    if trace is None or (type(a) in _PLAIN and type(b) in _PLAIN):
        return function(a, b)
    if (method := special_method(a, f"__i{name}__")) is not UNBOUND:
        result = calls.call(method, b)
        return binary(name, a, b) if result is NotImplemented else result
    if isinstance(a, np.ndarray):
        return (
            dispatch(function, _writable(trace, a), b)
            if _must_trace_write(trace, a, b)
            else function(a, b)
        )
    if isinstance(a, list) and name == "add":
        calls.call(list.extend, a, b)
        return a
    if hasattr(type(a), f"__i{name}__"):
        trace.journal.touch(a)
        trace.holds_tracers(a)
        return _implicitly(trace, function, a, b)
    return binary(name, a, b)


def identical(a: Any, b: Any) -> Any:
    trace: Any = state.trace
    if trace is None or a is b:
        return a is b
    if trace.is_concrete:
        a, b = calls.untraced((a, b)) if is_traced(a) or is_traced(b) else (a, b)
    elif isinstance(a, Composite) and type(a) is type(b):
        raise CannotStage(f"which {a.__class__.__name__} this is may be decided at run time")
    elif type(a) is ArrayTracer and type(b) is ArrayTracer:
        return _identical_arrays(trace, a, b)
    elif is_traced(a) or is_traced(b):
        number, other = (a, b) if is_traced(a) else (b, a)
        if type(other) is bool and bool in getattr(number, "kinds", ()):
            return number == other
    elif trace.outside:
        if trace.outside.owns(a) and trace.outside.owns(b):
            trace.outside.guard.require(
                f"{trace.outside.source_of(a)} is not {trace.outside.source_of(b)}"
            )
        elif type(a) is type(b):
            trace.outside.pin(a), trace.outside.pin(b)
    return a is b


def _identical_arrays(trace: Any, a: ArrayTracer, b: ArrayTracer) -> bool:
    inputs = [trace.outside.examples.get(x.ir) for x in (a, b)]
    if all(inputs):
        (first, first_source), (second, second_source) = inputs
        trace.outside.guard.require(f"({first_source} is {second_source}) is {first is second}")
        return first is second
    for x, known in zip((a, b), inputs):
        op = x.ir.op
        if not known and (op is None or op.blocks or any(y.type.is_list for y in op.operands)):
            raise CannotStage("which array this is will be decided at run time")
    return False


def iterate(x: Any) -> Any:
    """An iterable that can be handed to CPython."""
    trace = state.trace
    if trace is None:
        return x
    if (method := special_method(x, "__iter__")) is not UNBOUND:
        x = calls.call(method)
    elif special_method(x, "__getitem__") is not UNBOUND and not hasattr(type(x), "__iter__"):
        return _by_index(x)
    if (method := special_method(x, "__next__")) is not UNBOUND:
        return _by_next(method)
    if not trace.is_concrete:
        foreign.assert_visible(trace, iter, [x])
    return x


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
            yield calls.call(method)
        except StopIteration:
            return
