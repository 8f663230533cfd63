"""Functions that inspect objects and types. A tracer answers as what it stands for."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter import attributes, hooks
from undertow.capture.python_calls import opaque
from undertow.errors import is_ours
from undertow.library.registering import always
from undertow.tracing import subclasses
from undertow.tracing.composites import Composite
from undertow.tracing.journal import UNBOUND
from undertow.tracing.registry import overlay
from undertow.tracing.sequences import IRList, Range
from undertow.tracing.signals import CannotStage
from undertow.tracing.text import Text
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, is_traced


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
        return subclasses.examples(x)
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
    attributes.pin_bases(type(x))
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


@overlay(np.result_type)
def result_type(*operands: Any) -> Any:
    others = [_examples(x)[0] for x in operands]
    return {_by_type(np.result_type, x, *others) for x in operands}.pop()


always(id)(lambda x: current().python.identity(x))
always(super)(super)
always(slice)(slice)
always(setattr)(attributes.set_attribute)
always(delattr)(lambda x, name: attributes.set_attribute(x, name, UNBOUND))
always(object.__setattr__)(attributes.set_attribute_directly)
always(object.__init__)(object.__init__)


@always(getattr)
def getattr_(x: Any, name: str, *default: Any) -> Any:
    if is_traced(x) and not hasattr_(x, name):
        x = _examples(x)[0]  # which lacks the attribute too, and has no others
    try:
        return attributes.attribute(x, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@always(hasattr)
def hasattr_(x: Any, name: str) -> bool:
    if is_traced(x) or type(x) in (IRList, Range):
        return bool(_by_type(hasattr, x, name))
    return getattr_(x, name, UNBOUND) is not UNBOUND


@always(np.errstate)
def errstate(**modes: Any) -> Any:
    return current().python.errstate(**modes)


@always(np.geterr)
def geterr() -> Any:
    trace = current()
    if outside := outside_of(trace):
        constant = outside.guard.constant
        outside.guard.require(f"{constant(np.geterr)}() == {constant(outside.error_modes)}")
    trace.journal.born(modes := np.geterr())
    return modes


@always(warnings.catch_warnings)
def catch_warnings(**options: Any) -> Any:
    current().cannot_stage("it changes the filters of warnings")
    catching = warnings.catch_warnings(**options)
    return _Listening(catching) if options.get("record") else catching


class _Listening:
    """Compiled code issues no warnings, so none runs while the function collects them."""

    def __init__(self, catching: Any) -> None:
        self.catching, self.trace, self.stack = catching, current(), contextlib.ExitStack()

    def __enter__(self) -> Any:
        self.stack.enter_context(self.trace.without_compiled_parts())
        return self.stack.enter_context(self.catching)

    def __exit__(self, *details: object) -> None:
        self.stack.close()


def _changes_filters(function: Any, *args: Any, **options: Any) -> None:
    current().cannot_stage("it changes the filters of warnings")
    function(*args, **options)


for _function in (warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings):
    always(_function)(functools.partial(_changes_filters, _function))


@always(warnings.warn)
def warn(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
    """A path that warns is left to Python, as one that raises is."""
    hooks.about_to_raise()
    current().cannot_stage("it issues a warning")
    frame, level = sys._getframe(), 1
    while frame.f_back and (stacklevel := stacklevel - (not is_ours(frame.f_code.co_filename))) > 0:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level, **options)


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
