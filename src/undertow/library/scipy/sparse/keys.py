"""The positions that a subscript of a sparse matrix names, and how to find them among entries."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ir.nodes import INT
from undertow.library.arrays import require_same_shape
from undertow.library.complex.tracers import to_any_array
from undertow.tracing.ir_lists import checked_index
from undertow.tracing.stand_ins import holds_tracer, see
from undertow.tracing.tracers import dispatch, is_scalar, is_traced, require, wrap_length
from undertow.trees.packings import is_sparse_type

_ALL = slice(None)


def known(x: Any) -> Any:
    """Plain data, if the program always has this very number or array."""
    data = x.data() if is_traced(x) else None
    return x if data is None else data


def plain_or_traced(x: Any) -> Any:
    x = see(x)
    return known(to_any_array(x)) if holds_tracer(x) else np.asarray(x)


def apply(function: Any, *args: Any) -> Any:
    """Plain arguments give a plain result."""
    return dispatch(function, *args) if holds_tracer(args) else function(*args)


def picked(array: Any, chosen: Any) -> Any:
    return to_any_array(array)[chosen] if is_traced(chosen) else array[chosen]


def matches(wanted: Any, offered: Any) -> tuple[Any, Any]:
    """Each pair of positions at which two vectors of integers are equal."""
    if is_traced(wanted) or is_traced(offered):
        wanted, offered = to_any_array(wanted), to_any_array(offered)
    order = np.argsort(offered, kind="stable")
    first, last = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
    counts = last - first
    left = np.repeat(np.cumsum(np.ones_like(counts)) - 1, counts)
    return left, order[(last - np.cumsum(counts))[left] + np.cumsum(np.ones_like(left)) - 1]


class Key(NamedTuple):
    """`rows` and `columns` are in range: two numbers, or two arrays that broadcast together."""

    rows: Any
    columns: Any
    is_block: bool  # then they are a column and a row, and it names every pair of theirs
    given: tuple[Any, Any]  # slices, numbers and arrays

    @staticmethod
    def of(key: Any, shape: tuple[Any, ...]) -> Key | None:
        """None for the rarer forms."""
        parts = [see(x) for x in (key if type(key) is tuple else (key,))]
        if any(x is None or is_sparse_type(x.__class__) for x in parts):
            return None
        parts = [_ALL if x is ... else x for x in parts]
        parts = [x if type(x) is slice or is_scalar(x) else plain_or_traced(x) for x in parts]
        if len(parts) == 1 and type(parts[0]) is not slice and _is_mask(parts[0], 2):
            require_same_shape(parts[0].shape, shape, "the shapes of a matrix and its mask")
            parts = [*np.nonzero(parts[0])]
        if len(parts) not in (1, 2):
            return None
        given = tuple(map(_checked, [*parts, _ALL][:2], shape))
        rows, columns = map(_positions, given, shape)
        ranks = np.ndim(rows), np.ndim(columns)
        if max(ranks) > 2 or (max(ranks) == 2 and slice in map(type, given)):
            return None
        is_block = slice in map(type, given) or sorted(ranks) == [0, 1]
        if ranks[0] == 2 and ranks[1] and _is_one(rows.shape[1]):
            is_block = ranks[1] == 1 or _is_one(columns.shape[0])
        if is_block:
            rows, columns = apply(np.reshape, rows, (-1, 1)), apply(np.reshape, columns, (1, -1))
        return Key(rows, columns, is_block, given)

    @property
    def is_one_item(self) -> bool:
        return not (np.ndim(self.rows) or np.ndim(self.columns))

    @property
    def shape(self) -> tuple[Any, ...]:
        if self.is_block:
            return self.rows.shape[0], self.columns.shape[1]
        return tuple(np.shape(self.spread()[0]))

    def spread(self) -> Any:
        try:
            return apply(np.broadcast_arrays, self.rows, self.columns)
        except ValueError:
            raise IndexError("the numbers of row and column indices differ") from None

    def listed(self) -> tuple[Any, Any]:
        """A row and a column for each position."""
        rows, columns = self.spread()
        return rows.flatten(), columns.flatten()

    def model(self) -> tuple[Any, ...]:
        """A plain subscript of the same form, for a matrix of 2 by 2."""
        return tuple(
            _ALL if type(x) is slice else np.zeros([2 - _is_one(n) for n in np.shape(x)], int)[()]
            for x in self.given
        )


def _is_one(length: Any) -> bool:
    return not is_traced(length) and bool(length == 1)


def _is_mask(index: Any, rank: int) -> bool:
    return not is_scalar(index) and index.dtype.kind == "b" and index.ndim == rank


def _checked(index: Any, length: Any) -> Any:
    if type(index) is slice:
        return slice(*map(known, (index.start, index.stop, index.step)))
    if _is_mask(index, 1):
        require(index.shape[0] == length, IndexError, "a mask has the wrong length")
        return np.flatnonzero(index)
    if not is_traced(index) and np.ndim(index) and not index.size:
        return index.astype(INT)
    if np.result_type(index).kind not in "iu":
        raise IndexError("the indices of a sparse matrix must be integers")
    if not np.ndim(index):
        return wrap_length(checked_index(known(index if is_scalar(index) else index[()]), length))
    index = (to_any_array(index) if is_traced(length) else index).astype(INT)
    require(np.all((-length <= index) & (index < length)), IndexError, "an index is out of range")
    return np.where(index < 0, index + length, index)


def _positions(index: Any, length: Any) -> Any:
    if type(index) is not slice:
        return index
    if holds_tracer((index, length)):
        return dispatch(np.arange, length)[index]
    return np.arange(*index.indices(length))
