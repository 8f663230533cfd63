"""What another tool has traced, as steps of NumPy."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.protocol import Flat
from undertow.tracing.trace import call
from undertow.tracing.tracers import is_traced


class Untranslatable(Exception):
    """An operation has no NumPy form here, or a derivative of its own."""


class Name(NamedTuple):
    """Of an input, or of a step's result."""

    key: Hashable


class Step(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[tuple[Name, Any]]  # each with its dtype
    has_many: bool = False


@dataclass
class Graph:
    function: Flat  # the tool's own form of it, which reads no state
    inputs: list[Name]
    steps: list[Step] | None  # None if they could not be translated
    outputs: list[Any]
    compile: Callable[[Flat], Flat] = lambda function: function

    def __call__(self, *arrays: Any) -> list[Any]:
        """On NumPy's arrays, or on tracers."""
        known = dict(zip(self.inputs, arrays, strict=True))

        def read(x: Any) -> Any:
            if type(x) is Name:
                return known[x]
            if isinstance(x, list | tuple):
                return [*map(read, x)]
            return call(np.array, x) if isinstance(x, np.ndarray) else x

        for function, args, kwargs, results, has_many in self.steps or ():
            found = function(*map(read, args), **{key: read(x) for key, x in kwargs.items()})
            for (name, dtype), x in zip(results, found if has_many else [found]):
                known[name] = call(np.asarray if is_traced(x) else np.array, x, dtype)
        return [call(np.asarray, read(x)) for x in self.outputs]


def numpy_names(names: str) -> dict[str, Callable[..., Any]]:
    """From words such as `neg:negative`, or `sin` where the name is NumPy's too."""
    pairs = (word.partition(":") for word in names.split())
    return {own: getattr(np, ours or own) for own, _, ours in pairs}


def special(name: str) -> Callable[[Any], Any]:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def along(axis: int, index: Any, rank: int) -> tuple[Any, ...]:
    return *[slice(None)] * (axis % rank), index


def with_part(whole: Any, key: Any, part: Any) -> Any:
    found = call(np.array, whole)
    found[key] = part
    return found


SHARED = numpy_names(
    "abs sign floor ceil exp expm1 log log1p sqrt square sin cos tan sinh cosh tanh "
    "neg:negative asin:arcsin acos:arccos atan:arctan atan2:arctan2 asinh:arcsinh pow:power "
    "eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal mul:multiply"
) | {"rsqrt": lambda x: 1 / np.sqrt(x), "erf": special("erf"), "erfc": special("erfc")}
