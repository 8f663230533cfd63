"""Runs a backend along many directions, several in each pass if it can."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.flattening import FlatCall
from undertow.backends.leaves import LeafType
from undertow.backends.protocol import Arrays, Backend, Flat, Linear
from undertow.trees.floats import spans

MOST_DIRECTIONS = 256  # in one pass
Rows = Callable[[Any], Any]  # from the numbers of some directions to a matrix with a row for each


def widths(types: Sequence[LeafType]) -> list[int]:
    """How many real numbers each of these leaves holds."""
    return [math.prod(kind.shape) * (1 + (kind.dtype.kind == "c")) for kind in types]


def width(types: Sequence[LeafType]) -> int:
    return sum(widths(types))


def unit_rows(size: int) -> Rows:
    return lambda lanes: lanes[:, None] == np.arange(size)


def along_each(
    backend: Backend, function: Flat, types: Sequence[LeafType], count: int, *rows: Rows
) -> Arrays:
    """`function` of the leaves of one direction from each of `rows`, stacked along a first axis."""

    def leaves(matrix: Any) -> Arrays:
        found = []
        for kind, span in zip(types, spans(widths(types))):
            part = np.array(matrix[:, span], np.finfo(kind.dtype).dtype, order="C")
            found.append(backend.asarray(part.view(kind.dtype).reshape(len(part), *kind.shape)))
        return found

    def one_pass(lanes: Any) -> Arrays:
        return backend.map(function, [x for make in rows for x in leaves(make(lanes))])

    if not count:  # a direction of zeros shows the shapes
        zeros = leaves(np.zeros((1, width(types))))
        return [table[:0] for table in backend.map(function, [*zeros] * len(rows))]
    groups = np.split(np.arange(count), range(MOST_DIRECTIONS, count, MOST_DIRECTIONS))
    return [backend.namespace.concatenate(parts) for parts in zip(*map(one_pass, groups))]


class Linearised(NamedTuple):
    """A call's derivative, or its adjoint, as a function of the leaves that are `seeded`."""

    flat: FlatCall
    values: Arrays
    linear: Linear
    is_forward: bool

    @property
    def seeded(self) -> list[LeafType]:
        return (self.flat.inputs if self.is_forward else self.flat.outputs).types

    def along(self, count: int, rows: Rows) -> Arrays:
        return along_each(self.flat.backend, lambda *x: self.linear(x), self.seeded, count, rows)


def has_complex(types: Sequence[LeafType]) -> bool:
    return any(kind.dtype.kind == "c" for kind in types)
