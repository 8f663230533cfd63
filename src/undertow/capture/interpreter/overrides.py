"""NumPy's protocols, by which a class takes over a ufunc or a function that it is given to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from types import FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from undertow.capture.interpreter import attributes
from undertow.tracing.journal import UNBOUND
from undertow.tracing.semantics import Args, Keywords
from undertow.tracing.subclasses import class_of
from undertow.tracing.trace import call, tracing
from undertow.trees.packings import is_packed_type

DISPATCHER = type(np.sum)
_REDUCING = ("array", "axis", "dtype", "out", "keepdims", "initial", "where")
# The names of the parameters of each method, and how many of them are inputs.
_METHODS = {
    np.ufunc.reduce: (_REDUCING, 1),
    np.ufunc.accumulate: (_REDUCING, 1),
    np.ufunc.reduceat: (("array", "indices", "axis", "dtype", "out"), 2),
    np.ufunc.outer: ((), 2),
    np.ufunc.at: ((), 3),
}


@functools.lru_cache(maxsize=1024)
def defines(cls: type, protocol: str) -> bool:
    """In Python. The classes of pandas have overlays instead."""
    is_ours = not attributes.has_python_methods(cls) or is_packed_type(cls)
    return not is_ours and type(getattr(cls, protocol, None)) is FunctionType


def is_ufunc(function: Any) -> bool:
    """Or one of their methods, unbound."""
    cls = type(function)
    return cls is np.ufunc or (cls is MethodDescriptorType and function in _METHODS)


def ufunc_call(function: Any, args: Args, kwargs: Keywords) -> tuple[Any, str, Args, Keywords]:
    """The ufunc, the method, the inputs and the options, as `__array_ufunc__` gets them."""
    if type(function) is np.ufunc:
        ufunc, method, count = function, "__call__", function.nin
        options = {"out": args[count:], **kwargs}
    else:
        (ufunc, *args), method, (names, count) = args, function.__name__, _METHODS[function]  # type: ignore[assignment]
        options = {**dict(zip(names[count:], args[count:])), **kwargs}
    options = {name: x for name, x in options.items() if x is not np._NoValue}
    out = options.pop("out", ())
    out = out if type(out) is tuple else (out,)
    if any(x is not None and x is not ... for x in out):
        options["out"] = out
    return ufunc, method, tuple(args[:count]), options


def overridden(function: Any, args: Args, kwargs: Keywords) -> Any:
    """What the classes of the arguments make of a call. NotImplemented if none has a say."""
    if type(function) is DISPATCHER:
        given = _with_items((*args, *kwargs.values()))
        if not any(defines(class_of(x), "__array_function__") for x in given):
            return NotImplemented
        relevant = _dispatched_on(function, args, kwargs)
        types = tuple(dict.fromkeys(x.__class__ for x in relevant))
        return _first_answer("__array_function__", relevant, (function, types, args, kwargs), {})
    given = _with_items((*args, *kwargs.values()))
    if not any(defines(class_of(x), "__array_ufunc__") for x in given):
        return NotImplemented
    ufunc, method, inputs, options = ufunc_call(function, args, kwargs)
    operands = (*inputs, *options.get("out", ()), options.get("where"))
    return _first_answer("__array_ufunc__", operands, (ufunc, method, *inputs), options)


def _with_items(values: Iterable[Any]) -> list[Any]:
    return [y for x in values for y in (_with_items(x) if type(x) in (list, tuple) else (x,))]


def _first_answer(protocol: str, values: Iterable[Any], args: Args, kwargs: Keywords) -> Any:
    """Each class is asked once, and before the classes that it derives from."""
    asked: list[Any] = []
    for x in (x for x in values if defines(class_of(x), protocol)):
        if class_of(x) not in map(class_of, asked):
            bases = (k for k, y in enumerate(asked) if issubclass(class_of(x), class_of(y)))
            asked.insert(next(bases, len(asked)), x)
    for x in asked:
        method = attributes.special_method(x, protocol)
        if (
            method is not UNBOUND
            and (result := call(method, *args, **kwargs)) is not NotImplemented
        ):
            return result
    if asked:
        names = ", ".join(class_of(x).__name__ for x in asked)
        raise TypeError(f"no `{protocol}` implements {args[0].__name__} for {names}")
    return NotImplemented


def _dispatched_on(function: Any, args: Args, kwargs: Keywords) -> list[Any]:
    """Only NumPy knows which arguments count, so it is shown a probe in place of each array."""
    found = []

    def note(probe: Any, *details: Any) -> Any:
        found.append(probe.original)
        return NotImplemented

    def probed(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(probed, x))
        if not hasattr(x.__class__, "__array_function__") or isinstance(x, type):
            return x
        return type("Probe", (), {"original": x, "__array_function__": note})()

    given, named = probed(args), {name: probed(x) for name, x in kwargs.items()}
    with tracing(None), contextlib.suppress(Exception):
        function(*given, **named)
    return found
