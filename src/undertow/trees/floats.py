"""The floats of a tree: mapping them, and reading the tangents that users give for them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import numpy as np

from undertow.trees.leaves import differentiable_parts, is_float
from undertow.trees.nodes import Cycles, children, is_constant_field, rebuild, refill
from undertow.trees.structure import Entries, Structure, is_plain, unlike_primal
from undertow.trees.subclasses import like, plain_array

MOVES_AN_INTEGER = (
    "{} is not zero, but its primal is an integer, which has no derivative: write 3.0 for 3 in the "
    "primal, or use .astype(float). To hold it fixed, give None or zero as its tangent"
)


def require_zeros(strays: Entries) -> None:
    for path, x in strays:
        if (array := np.asarray(x)).dtype.kind in "biufc" and array.any():
            raise TypeError(MOVES_AN_INTEGER.format(path))


class TangentReader:
    """Checks users' tangents against a primal as it is now, and turns them into inputs.

    `structure` is the program's own account of a result. The cotangent of an integer in a result
    may be anything, as it weighs a derivative of zero.
    """

    def __init__(self, primal: Any, structure: Structure | None = None) -> None:
        leaves: list[Any] = []
        self.is_result = structure is not None
        self.structure = structure or Structure.of(primal, leaves)
        if structure is not None and structure.index is not None:
            leaves = [primal]
        elif structure is not None:
            leaves = [leaf for _, leaf in structure.read(primal, "the value")]
        self.types = [
            (x.dtype, x.shape) if isinstance(x, np.ndarray) else (np.result_type(x), None)
            for x in leaves
        ]

    def __call__(self, tangent: Any, name: str) -> list[Any]:
        if self.structure.index is not None and type(tangent) is np.ndarray:
            if (tangent.dtype, tangent.shape) == self.types[0] and tangent.flags.carray:
                return [tangent]  # a pullback writes to nothing that its caller can reach
        inputs = []
        strays: Entries | None = None if self.is_result else []
        for (path, leaf), (dtype, shape) in zip(
            self.structure.read(tangent, name, strays), self.types, strict=True
        ):
            array = np.asarray(leaf) if children(leaf) is None or shape else np.asarray(None)
            if array.dtype.kind not in "fiu" or array.shape != (shape or ()):
                wanted = "a real number" if shape is None else f"a real array of shape {shape}"
                unlike_primal(path, wanted, leaf)
            inputs.append(dtype.type(leaf) if shape is None else np.array(array, dtype, order="C"))
        if strays:
            require_zeros(strays)
        return inputs


def map_floats(
    function: Callable[[Any], Any],
    tree: Any,
    copied: Callable[[Any, Any], None] | None = None,
) -> Any:
    """A copy of a tree with `function` applied to each leaf that has a tangent.

    `copied` is told of each container, object, packed value and array of a subclass.
    """
    if copied is None and is_plain(tree):
        return _map_plain(function, tree)
    cycles, copied = Cycles(), copied or (lambda original, copy: None)

    def visit(x: Any) -> Any:
        if (leaf := plain_array(x)) is not x:
            if (copy := visit(leaf)) is leaf:
                return x
            copied(x, copy := like(x, copy))
            return copy
        if is_float(x):
            return function(x)
        if type(x) is MethodType and (owner := cycles.image(x.__self__)) is not None:
            return MethodType(x.__func__, owner)
        if (copy := cycles.image(x)) is not None:
            return copy
        if (found := differentiable_parts(x)) is not None:
            copy = found[0].build([visit(part) for part in found[1]])
        elif (parts := children(x)) is not None and Structure.of(x, []).has_leaves:
            copy = rebuild(x, {})
            with cycles.visiting(x, copy):
                parts = {k: y if is_constant_field(x, k) else visit(y) for k, y in parts.items()}
            copy = rebuild(x, parts) if isinstance(x, tuple) else refill(copy, parts)
        else:
            return x
        copied(x, copy)
        return copy

    return visit(tree)


def _map_plain(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) is dict:
        return {key: _map_plain(function, part) for key, part in x.items()}
    if not issubclass(type(x), list | tuple):
        return function(x)
    parts = [_map_plain(function, part) for part in x]
    return parts if type(x) is list else tuple.__new__(type(x), parts)


def spans(sizes: Iterable[Any]) -> list[slice]:
    """Where leaves of these sizes are, laid end to end. A size may be traced."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def size_of(x: Any) -> Any:
    return math.prod(np.shape(x))


def floats_of(tree: Any) -> list[Any]:
    """The leaves that have tangents."""
    leaves: list[Any] = []
    Structure.of(tree, leaves)
    return leaves


def with_floats(tree: Any, leaves: Iterable[Any]) -> Any:
    """A copy with these in the places of its `floats_of`."""
    given = iter(leaves)
    return map_floats(lambda _: next(given), tree)
