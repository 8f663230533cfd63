"""Reads and writes of globals and attributes, and the lookup of special methods."""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import operator
from collections.abc import Mapping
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

from undertow.capture.guards.outside import Outside, outside_of
from undertow.capture.guards.slots import Imported
from undertow.capture.guards.views import Namespace
from undertow.capture.interpreter import compiled
from undertow.capture.interpreter.callables import STABLE_PACKAGES
from undertow.capture.recording.marks import Marks
from undertow.capture.staging.control import Variables, for_each_option, stage_branch
from undertow.dialects import Dialect, speaks
from undertow.tracing.composites import Composite
from undertow.tracing.joins import Partial
from undertow.tracing.journal import UNBOUND, Deferred, Place
from undertow.tracing.registry import REGISTRY
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import holds_tracer, see, writable
from undertow.tracing.subclasses import Subclassed, class_of
from undertow.tracing.text import OneOf
from undertow.tracing.trace import Trace, call, current, state
from undertow.tracing.tracers import NUMBER_TYPES, ArrayTracer, Method, Tracer, dispatch, is_traced
from undertow.trees import is_object, is_python_class
from undertow.trees.packings import has_fields
from undertow.trees.subclasses import is_subclass_type, plain_array

PLAIN_TYPES = NUMBER_TYPES | {str, type(None), complex, bytes, range, slice, np.dtypes.Float64DType}
_OF_ANY_ARRAY = ("dtype", "shape", "ndim", "size", "__class__")
_DESCRIPTIVE = ("__name__", "__qualname__", "__module__", "__doc__", "__class__")


def _is_stable(module_name: str) -> bool:
    return module_name.partition(".")[0] in STABLE_PACKAGES or _is_ours(module_name)


def _is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "undertow"


def has_python_methods(cls: type) -> bool:
    if not is_python_class(cls) or speaks(cls.__module__, Dialect.OPAQUE):
        return False
    is_record = cls is np.recarray or cls is np.record  # which have overlays
    return not (is_record or cls.__module__.startswith(("numpy.dtypes", "enum")))


def _content(cell: CellType) -> Any:
    content = Place(cell).get()
    return content.resolve() if isinstance(content, Imported) else content


def _entry(owner: Any, namespace: Mapping[str, Any], name: str, module_name: str) -> Any:
    outside = outside_of(state.trace)
    value = namespace.get(name, UNBOUND)
    if not outside:
        return value
    if not _is_stable(module_name) or (id(owner), name) in outside.slots.known:
        return _content(outside.slots.entry(owner, namespace, name))
    if _is_ours(module_name):
        return value
    is_container = type(value) is np.ndarray or isinstance(value, list | dict | set)
    if is_container or (is_object(value) and not callable(value)):
        return _content(outside.slots.entry(owner, namespace, name))
    outside.slots.pin(owner, namespace, name)
    return value


def _overwrite(trace: Trace, cell: CellType, value: Any) -> None:
    trace.journal.touch(cell)
    Place(cell).set(value)


def read_global(namespace: dict[str, Any], name: str) -> Any:
    value = _entry(namespace, namespace, name, namespace.get("__name__", ""))
    if value is UNBOUND:
        home = "undertow" if _is_ours(namespace.get("__name__", "")) else "builtins"
        value = _entry(vars(builtins), vars(builtins), name, home)
    if value is UNBOUND:
        raise NameError(f"name '{name}' is not defined", name=name)
    return see(value)


def write_global(namespace: dict[str, Any], name: str, value: Any) -> None:
    trace = state.trace
    if trace and (outside := outside_of(trace)):
        _overwrite(trace, outside.slots.entry(namespace, namespace, name), value)
        return
    if trace:
        trace.holds_tracers(Place(namespace, name))
    if value is UNBOUND:
        del namespace[name]
    else:
        namespace[name] = value


def pin_bases(cls: Any) -> None:
    outside = outside_of(state.trace)
    if outside and isinstance(cls, type) and has_python_methods(cls):
        outside.slots.pin_bases(cls)


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    pin_bases(cls)
    for base in bases:
        if is_python_class(base):
            found = _entry(base, vars(base), name, base.__module__)
        else:
            found = vars(base).get(name, UNBOUND)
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
        return call(_inner_function(found.fget), instance)
    if kind is functools.cached_property and instance is not None and current().stages:
        if outside := outside_of(current()):
            outside.pin(found)
        value = call(_inner_function(found.func), instance)  # without the lock of Python 3.11
        set_attribute_directly(instance, found.attrname, value)
        return value
    if has_python_methods(kind) and (getter := special_method(found, "__get__")) is not UNBOUND:
        return call(getter, instance, cls)
    if type(instance) is Subclassed and hasattr(found, "__objclass__"):  # compiled, for real arrays
        if found.__name__ == "__dict__" or found.__name__ in _OF_ANY_ARRAY:
            return getattr(instance, found.__name__)
        return Method(found, instance) if callable(found) else _member(found, instance)
    return found.__get__(instance, cls) if hasattr(kind, "__get__") else found


def _member(descriptor: Any, array: Subclassed) -> Any:
    if REGISTRY.get(descriptor):
        return dispatch(descriptor, array)
    name = descriptor.__name__
    return 0.0 if name == "__array_priority__" else attribute(array.parts[0], name)


def _inner_function(function: Any) -> Any:
    """The function inside a descriptor, whose own identity the guard has established."""
    return state.trace.guarded(function) if state.trace else function


def special_method(x: Any, name: str) -> Any:
    """The method that CPython would call implicitly, if Python code defines it."""
    if not has_python_methods(cls := class_of(x)):
        return UNBOUND
    found = class_attribute(cls, name)
    if type(found) is property:  # as a wrapper of an array may forward its methods
        return _bind(found, x, cls)
    # As in `__getattr__ = dict.__getitem__`.
    is_borrowed = inspect.ismethoddescriptor(found) and getattr(found, "__name__", name) != name
    return MethodType(found, x) if type(found) is FunctionType or is_borrowed else UNBOUND


def attribute(x: Any, name: str) -> Any:
    value, trace = _attribute(x, name), state.trace
    if trace and trace.has_marks and id(x) in Marks.of(trace).marked:
        Marks.of(trace).read(x, value)
    return value


def _attribute(x: Any, name: str) -> Any:
    trace, cls = state.trace, class_of(x)
    if name == "__array_priority__" and issubclass(cls, Tracer):  # its own is for NumPy alone
        x, cls = x.example() if isinstance(x, Composite) else x.__class__(0), float
    if name.startswith("__") and issubclass(cls, Tracer) and x.__class__ is np.ndarray:
        if callable(member := vars(np.ndarray).get(name)) and REGISTRY.get(member):
            return Method(member, x)
    if issubclass(cls, Composite):
        return x.attribute(name)
    if cls is OneOf and not name.startswith("_"):
        return functools.partial(_call_for_each_option, x, getattr(str, name))
    if trace is None or cls in PLAIN_TYPES or issubclass(cls, Tracer):
        return getattr(x, name)
    if cls is np.ndarray and name == "flat":  # which could be given traced values later
        return writable(trace, x).flat
    trace.python.will_read_attribute(x, name)
    if cls is ModuleType:
        if name not in vars(x) and _is_stable(x.__name__):
            getattr(x, name, None)  # it may be loaded now, which should not count as a change
        value = _entry(vars(x), vars(x), name, x.__name__)
        return see(_unlisted(trace, x, name, x.__name__) if value is UNBOUND else value)
    if cls is super and has_python_methods(x.__self_class__):
        found = class_attribute(x.__self_class__, name, after=x.__thisclass__)
        instance = None if x.__self__ is x.__self_class__ else x.__self__
        return getattr(x, name) if found is UNBOUND else _bind(found, instance, x.__self_class__)
    if issubclass(cls, type):
        pin_bases(x)
        is_property = any(hasattr(type(vars(base).get(name)), "__set__") for base in cls.__mro__)
        found = UNBOUND if is_property or name in _DESCRIPTIVE else class_attribute(x, name)
        if found is UNBOUND:
            return see(_unlisted(trace, x, name, x.__module__))
        return see(_bind(found, None, x))
    outside = _owner_of_attributes(trace, x)
    if not (has_python_methods(cls) or outside):
        return see(getattr(x, name))
    try:
        if (custom := special_method(x, "__getattribute__")) is not UNBOUND:
            return call(custom, name)
        return see(_instance_attribute(trace, x, name, outside))
    except AttributeError:
        if (fallback := special_method(x, "__getattr__")) is UNBOUND:
            raise
    return call(fallback, name)


def _call_for_each_option(text: OneOf, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return for_each_option(text, lambda option: call(method, option, *args, **kwargs))


def partly_set(x: Any, name: str) -> Partial | None:
    """An object's own attribute, if it is there on some paths only."""
    if not (is_object(x) and type(x).__dictoffset__):
        return None
    outside = _owner_of_attributes(current(), x)
    found = _content(outside.slots.entry(x, vars(x), name)) if outside else vars(x).get(name)
    return found if type(found) is Partial and found.otherwise is UNBOUND else None


def attribute_directly(x: Any, name: str) -> Any:
    """Without the `__getattribute__` and the `__getattr__` of its class."""
    return see(_instance_attribute(current(), x, name, _owner_of_attributes(current(), x)))


def _owner_of_attributes(trace: Trace, x: Any) -> Outside | None:
    outside = outside_of(trace)
    return outside if outside and outside.owns_attributes(x) else None


def _unlisted(trace: Trace, x: Any, name: str, module_name: str) -> Any:
    """An attribute of a class or a module that is not in its own namespace."""
    if _is_stable(module_name) or name in _DESCRIPTIVE:
        return getattr(x, name)
    if name == "__dict__":
        trace.cannot_stage(f"the `__dict__` of {x.__name__} is used")
    found = class_attribute(type(x), name) if has_python_methods(type(x)) else UNBOUND
    if found is not UNBOUND:
        return _bind(found, x, type(x))
    if type(x) is ModuleType:
        fallback = _entry(vars(x), vars(x), "__getattr__", module_name)
    else:
        fallback = special_method(x, "__getattr__")
    is_computed = fallback is not UNBOUND and not hasattr(type(x), name)
    return call(fallback, name) if is_computed else getattr(x, name)


def _instance_attribute(trace: Trace, x: Any, name: str, outside: Outside | None) -> Any:
    cls = class_of(x)
    found = class_attribute(cls, name)
    if found is vars(enum.Enum)["value"]:
        name, found = "_value_", UNBOUND
    if outside and type(found) in (MemberDescriptorType, GetSetDescriptorType):
        if is_python_class(found.__objclass__) and type(found) is MemberDescriptorType:
            value = _content(outside.slots.member(x, found))
        elif name in _DESCRIPTIVE:
            value = getattr(x, name)
        elif name == "__dict__":
            if not outside.owns(x):
                raise CannotStage(f"the `__dict__` of a {cls.__name__} is used")
            return Namespace(outside, x)
        else:
            value = compiled.guarded_call(trace, getattr, x, name)
    elif hasattr(type(found), "__set__") and hasattr(type(found), "__get__"):
        value = _bind(found, x, cls)
        if name == "__dict__" and any(isinstance(y, Deferred) for y in value.values()):
            raise CannotStage(f"a {cls.__name__} has an attribute on some paths only")
        return value
    else:
        namespace = object.__getattribute__(x, "__dict__") if cls.__dictoffset__ else {}
        if outside and cls.__dictoffset__:
            value = _content(outside.slots.entry(x, namespace, name))
        else:
            value = namespace.get(name, UNBOUND)
        if type(value) is Partial and value.otherwise is UNBOUND and found is not UNBOUND:
            own = value.value
            return stage_branch(
                value.is_set, lambda: own, lambda: _bind(found, x, cls), Variables()
            )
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
        call(custom, *((name,) if value is UNBOUND else (name, value)))
    else:
        set_attribute_directly(x, name, value)


def set_attribute_directly(x: Any, name: str, value: Any) -> None:
    trace, cls = state.trace, type(x)
    assert trace is not None
    if cls is Subclassed:
        _set_on_subclass(trace, x, name, value)
        return
    if has_fields(x) and name in x.dtype.names and cls in (np.recarray, np.record):
        call(operator.setitem, x, name, value)
        return
    if is_traced(x) or (cls is np.ndarray and holds_tracer(value)):
        _set_array_attribute(trace, writable(trace, x), name, value)
        return
    if cls is ModuleType:
        write_global(vars(x), name, value)
        return
    if issubclass(cls, type) and trace.journal.is_sealed(x):
        raise CannotStage("a class that is made in this call is changed")
    found = UNBOUND if issubclass(cls, type) else class_attribute(cls, name)
    setter = special_method(found, "__set__")
    if value is not UNBOUND and type(found) is property and found.fset:
        call(_inner_function(found.fset), x, value)
    elif value is not UNBOUND and setter is not UNBOUND:
        call(setter, x, value)
    elif (outside := outside_of(trace)) and (outside.owns_attributes(x) or issubclass(cls, type)):
        if type(found) is MemberDescriptorType and is_python_class(found.__objclass__):
            _overwrite(trace, outside.slots.member(x, found), value)
        elif hasattr(type(found), "__set__") or not hasattr(x, "__dict__"):
            raise CannotStage(f"`{name}` of an outside {cls.__name__} is assigned")
        else:
            _overwrite(trace, outside.slots.entry(x, vars(x), name), value)
    else:
        owner = vars(x) if isinstance(x, list | dict | tuple) and cls.__dictoffset__ else x
        trace.journal.touch(owner)
        trace.holds_tracers(owner)
        # Skip a Python `__setattr__`, which has run already, and nothing else.
        if not is_python_class(cls):
            delattr(x, name) if value is UNBOUND else setattr(x, name, value)
            return
        base: Any = next(
            b for b in cls.__mro__ if "__setattr__" in vars(b) and not is_python_class(b)
        )
        base.__delattr__(x, name) if value is UNBOUND else base.__setattr__(x, name, value)


def _set_on_subclass(trace: Trace, x: Subclassed, name: str, value: Any) -> None:
    found, own = class_attribute(x.cls, name), x.parts[1]
    if type(found) is property and found.fset and value is not UNBOUND:
        call(_inner_function(found.fset), x, value)
    elif (setter := special_method(found, "__set__")) is not UNBOUND and value is not UNBOUND:
        call(setter, x, value)
    elif hasattr(type(found), "__set__"):
        set_member(found, x, value)
    elif value is UNBOUND and name not in own:
        raise AttributeError(f"'{x.cls.__name__}' object has no attribute '{name}'")
    else:
        trace.journal.touch(own)
        trace.holds_tracers(own)
        Place(own, name).set(value)


def set_member(descriptor: Any, x: Any, value: Any) -> None:
    """Through a descriptor that is compiled, such as `ndarray.shape`."""
    name = getattr(descriptor, "__name__", "")
    if not is_traced(x):
        descriptor.__set__(x, value)
    elif getattr(descriptor, "__objclass__", None) is np.ndarray:
        _set_array_attribute(current(), x, name, value)
    elif name == "__class__" and is_subclass_type(value):
        x.cls, x.original = value, None
    else:
        raise AttributeError(f"`{name}` of '{x.__class__.__name__}' object cannot be assigned")


def _set_array_attribute(trace: Trace, array: Any, name: str, value: Any) -> None:
    if hasattr(type(array), "set_attribute"):
        array.set_attribute(name, value)
        return
    if not (isinstance(array, np.ndarray) and hasattr(np.ndarray, name)):
        raise AttributeError(f"'{array.__class__.__name__}' object has no attribute '{name}'")
    if name == "flat":
        attribute(plain_array(array), name)[:] = value
        return
    if name in ("real", "imag"):
        call(operator.setitem, attribute(array, name), ..., value)
        return
    if name == "dtype" and np.dtype(value) == array.dtype:
        return
    if name != "shape":
        trace.refuse(
            f"assigning to this array's `{name}` is not supported", "make a new array instead"
        )
    _set_shape(trace, array, value)


def _set_shape(trace: Trace, array: Any, shape: Any) -> None:
    reshaped = call(np.reshape, plain_array(array), shape, copy=False)
    if [*map(id, reshaped.shape)] == [*map(id, array.shape)]:
        return
    inner = array
    while isinstance(inner, Composite):
        inner = inner.parts[0]
    is_older = trace.journal.regions and inner.ir.block is not trace.builder.blocks[-1]
    if is_older and trace.journal.is_shared_with_earlier_code(array):
        raise CannotStage("an array's shape is assigned in a branch or loop")
    trace.reshape_original(array, reshaped.shape)
    if type(array) is ArrayTracer:
        array.ir, array.layout = reshaped.ir, reshaped.layout
    else:
        array.parts = (reshaped, array.parts[1]) if type(array) is Subclassed else reshaped.parts
