"""Functions that inspect objects and types. A tracer answers as what it stands for."""

from __future__ import annotations

import collections
import copyreg
import functools
import inspect
import os
import sys
from types import GetSetDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter import attributes, hooks
from undertow.capture.interpreter.compiled import call_compiled, guarded_call
from undertow.capture.python_calls import opaque
from undertow.capture.staging.control import Variables, stage_branch
from undertow.errors import is_ours
from undertow.library.registering import always
from undertow.tracing.composites import Composite
from undertow.tracing.ir_lists import IRList
from undertow.tracing.joins import Partial
from undertow.tracing.journal import UNBOUND
from undertow.tracing.registry import overlay
from undertow.tracing.sequences import Range
from undertow.tracing.signals import CannotStage
from undertow.tracing.subclasses import Subclassed, class_of
from undertow.tracing.text import Text
from undertow.tracing.trace import call, current, tracing
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, is_traced
from undertow.trees import is_object


def _examples(x: Any) -> list[Any]:
    """A plain object of each type that `x` may have."""
    if type(x) is ScalarTracer:
        return [kind(0) for kind in x.kinds]
    if isinstance(x, Composite):
        return [x.example()]
    if isinstance(x, Text | opaque.Handle):
        kind: Any = x.__class__
        return [kind.__new__(kind)]
    if type(x) is ArrayTracer:
        return [np.empty((1,) * x.ndim, x.dtype)]
    return [x.kind() if type(x) is IRList else range(0) if type(x) is Range else x]


def _by_type(function: Any, x: Any, *args: Any) -> Any:
    first, *others = (function(example, *args) for example in _examples(x))
    if any(other != first for other in others):
        raise CannotStage("the type of this number depends on the path taken")
    return first


_function: Any
always(callable)(functools.partial(_by_type, callable))
for _function in (np.isscalar, np.iterable):
    overlay(_function)(functools.partial(_by_type, _function))


@always(isinstance)
def isinstance_(x: Any, classes: Any) -> Any:
    attributes.pin_bases(class_of(x))
    return _by_type(isinstance, x, classes)


@always(issubclass)
def issubclass_(cls: Any, classes: Any) -> bool:
    attributes.pin_bases(cls)
    return issubclass(cls, classes)


def _by_dtype(function: Any, x: Any) -> Any:
    return _by_type(function, call(np.array, x) if type(x) in (list, tuple) else x)


for _function in (np.iscomplexobj, np.isrealobj):
    overlay(_function)(functools.partial(_by_dtype, _function))


@always(type)
def type_(*args: Any) -> Any:
    if len(args) == 1:
        return _by_type(type, *args)
    current().cannot_stage("it makes a class")
    return type(*args)


@always(collections.namedtuple)
def namedtuple(typename: Any, field_names: Any, *, module: Any = None, **options: Any) -> type:
    """While staging, one class serves all calls, so it may not be changed."""
    frame = sys._getframe()
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "__main__") if module is None else module
    names = field_names if isinstance(field_names, str) else call(list, field_names)
    make: Any = collections.namedtuple
    with tracing(None):
        made: type = make(typename, names, module=module, **options)
    if current().stages:
        current().journal.seal(made)
    return made


@overlay(np.result_type)
def result_type(*operands: Any) -> Any:
    others = [_examples(x)[0] for x in operands]
    return {_by_type(np.result_type, x, *others) for x in operands}.pop()


always(id)(lambda x: current().python.identity(x))
always(os.fspath)(
    lambda x: x if isinstance(x, str | bytes) else call(call(getattr, x, "__fspath__"))
)
always(super)(super)
always(slice)(slice)
always(setattr)(attributes.set_attribute)
always(delattr)(lambda x, name: attributes.set_attribute(x, name, UNBOUND))
always(object.__setattr__)(attributes.set_attribute_directly)
always(GetSetDescriptorType.__set__)(attributes.set_member)
always(object.__init__)(object.__init__)


def _partly_set(x: Any, name: str) -> Partial | None:
    """An attribute that is there on some paths, and that the class does not supply on others."""
    partial = attributes.partly_set(x, name) if current().stages else None
    names = (name, "__getattr__") if partial else ()
    is_supplied = any(attributes.class_attribute(type(x), y) is not UNBOUND for y in names)
    return None if is_supplied else partial


@always(getattr)
def getattr_(x: Any, name: str, *default: Any) -> Any:
    if is_traced(x) and type(x) is not Subclassed and not hasattr_(x, name):
        x = _examples(x)[0]  # which lacks the attribute too, and has no others
    if default and (partial := _partly_set(x, name)):
        return stage_branch(partial.is_set, lambda: partial.value, lambda: default[0], Variables())
    try:
        return attributes.attribute(x, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@always(hasattr)
def hasattr_(x: Any, name: str) -> Any:
    if partial := _partly_set(x, name):
        return partial.is_set
    if (is_traced(x) and type(x) is not Subclassed) or type(x) in (IRList, Range):
        return bool(_by_type(hasattr, x, name))
    return getattr_(x, name, UNBOUND) is not UNBOUND


@always(hash)
def hash_(x: Any) -> Any:
    if (method := attributes.special_method(x, "__hash__")) is not UNBOUND:
        return call(method)
    return current().python.call_structural(hash, (x,), {})


@always(dir)
def dir_(x: Any) -> Any:
    trace = current()
    if (method := attributes.special_method(x, "__dir__")) is not UNBOUND:
        return call(sorted, call(method))
    if not outside_of(trace):
        return dir(_examples(x)[0])
    if isinstance(x, type | ModuleType):
        names = guarded_call(trace, dir, x)
    else:
        names = guarded_call(trace, dir, type_(x))
        names = {*names, *(vars_(x) if hasattr_(x, "__dict__") else ())}
    trace.journal.born(found := sorted(names))
    return found


@always(type.mro)
def mro(cls: type) -> list[type]:
    attributes.pin_bases(cls)
    current().journal.born(found := list(cls.__mro__))
    return found


@always(vars)
def vars_(x: Any) -> Any:
    return attributes.attribute(x, "__dict__")


@always(object.__getattribute__)
def getattribute(x: Any, name: str) -> Any:
    return attributes.attribute_directly(x, name)


@always(object.__reduce_ex__)
def reduce_ex(x: Any, protocol: int) -> Any:
    """How `copy` takes an object apart. While staging, its methods and its state need hooks."""
    if not (current().stages and is_object(x) and protocol >= 2):
        return call_compiled(current(), object.__reduce_ex__, (x, protocol), {})
    if (method := attributes.special_method(x, "__reduce__")) is not UNBOUND:
        return call(method)
    if attributes.special_method(x, "__getnewargs_ex__") is not UNBOUND:
        current().cannot_stage(f"a {type(x).__name__} is copied")
    arguments = attributes.special_method(x, "__getnewargs__")
    given = (type(x), *(() if arguments is UNBOUND else call(arguments)))
    return _new_object, given, call(call(getattr, x, "__getstate__")), None, None


def _new_object(cls: Any, *args: Any) -> Any:
    current().journal.born(made := call(attributes.attribute(cls, "__new__"), cls, *args))
    return made


@always(object.__getstate__)
def getstate(x: Any) -> Any:
    if not (current().stages and is_object(x)):
        return call_compiled(current(), object.__getstate__, (x,), {})
    own = vars_(x).copy() if hasattr(x, "__dict__") else {}
    names = copyreg._slotnames(type(x))  # type: ignore[attr-defined]
    slots = {name: getattr_(x, name) for name in names if hasattr_(x, name)}
    current().journal.born(own, slots)
    return (own or None, slots) if slots else own or None


@always(inspect.signature)
def signature(function: Any, **options: Any) -> Any:
    trace = current()
    if not outside_of(trace):
        return inspect.signature(function, **options)
    if type(function) is MethodType:  # whose object makes no difference
        return guarded_call(trace, _bound_signature, function.__func__, **options)
    return guarded_call(trace, inspect.signature, function, **options)


def _bound_signature(function: Any, **options: Any) -> inspect.Signature:
    return inspect.signature(MethodType(function, object), **options)


@always(print)
def print_(*args: Any, **options: Any) -> None:
    current().python.display("print", print, args, options)


def _makes_text(function: Any) -> None:
    def overlaid(*args: Any, **named: Any) -> Any:
        for name in {str: ("__str__", "__repr__"), repr: ("__repr__",)}.get(function, ()):
            if args and (method := attributes.special_method(args[0], name)) is not UNBOUND:
                return current().python.made_text(functools.partial(call, method))
        return hooks.formatted(lambda args, named: function(*args, **named), args, named)

    always(function)(overlaid)


for _function in (str, repr, format, str.format, str.__mod__):
    _makes_text(_function)
