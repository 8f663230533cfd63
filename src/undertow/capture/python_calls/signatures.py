"""The types that a call returns. Staging cannot know them, so they are declared or learned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from undertow.ir.nodes import Type, Value, array_type
from undertow.tracing.tracers import DTYPES, NUMBER_TYPES, kind_dtype, wrap
from undertow.trees.structure import Structure

ONE_LEAF = Structure.of_leaf(0)
Axis = tuple[int, int]  # a leaf of the arguments, and one of its axes


class Constant(NamedTuple):
    value: Any


# A number's class, or an array's type. A length in that may be the `Axis` that it follows, or a
# run-time value, which whoever declares it vouches for.
Leaf = type | Type | Constant


@dataclass(frozen=True)
class Signature:
    structure: Structure
    leaves: tuple[Leaf, ...]

    def fits(self, structure: Structure, leaves: Sequence[Any], inputs: Sequence[Any] = ()) -> bool:
        if structure is not self.structure and structure != self.structure:
            return False
        for leaf, x in zip(self.leaves, leaves):
            if type(leaf) is Type:
                if type(x) is not np.ndarray or (x.dtype, x.ndim) != (leaf.dtype, len(leaf.shape)):
                    return False
                for n, own in zip(leaf.shape, x.shape):
                    wanted = inputs[n[0]].shape[n[1]] if type(n) is tuple else n
                    if type(wanted) is int and wanted != own:
                        return False
            elif type(leaf) is Constant:
                if type(x) is not type(leaf.value) or x != leaf.value:
                    return False
            elif type(x) is not leaf:
                return False
        return True

    def types(self, inputs: Sequence[Any] = ()) -> dict[int, Type]:
        """Of the leaves that are not constant. `inputs` are tracers."""
        leaves = {j: x for j, x in enumerate(self.leaves) if not isinstance(x, Constant)}
        return {j: type_of(leaf, inputs) for j, leaf in leaves.items()}

    def traced(self, values: Mapping[int, Value]) -> list[Any]:
        """Its leaves, from a value for each of its `types`."""
        return [
            leaf.value if isinstance(leaf, Constant) else as_tracer(values[j], leaf)
            for j, leaf in enumerate(self.leaves)
        ]


def leaf_of(x: Any, lengths: Mapping[int, Axis] = {}) -> type | Type | None:
    """None unless it is a number or an array that a program can hold."""
    if type(x) is np.ndarray and x.dtype in DTYPES:
        return array_type(x.dtype, [lengths.get(n, n) for n in x.shape])  # type: ignore[misc]
    return type(x) if type(x) in NUMBER_TYPES else None


def type_of(leaf: type | Type, inputs: Sequence[Any] = ()) -> Type:
    if not isinstance(leaf, Type):
        return Type(kind_dtype(leaf))
    shape = (inputs[n[0]].ir.shape[n[1]] if type(n) is tuple else n for n in leaf.shape)
    return replace(leaf, shape=tuple(shape))


def as_tracer(value: Value, leaf: type | Type | None) -> Any:
    return wrap(value, frozenset([leaf]) if isinstance(leaf, type) else None)


def as_result(x: Any) -> Any:
    """As a primitive returns it."""
    return x.copy() if type(x) is np.ndarray else kind_dtype(type(x)).type(x)
