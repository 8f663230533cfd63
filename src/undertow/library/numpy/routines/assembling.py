"""Building arrays from pieces, and taking pieces out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.ir.nodes import BOOL, INT
from undertow.library.arrays import (
    along,
    as_length,
    as_tuple,
    empty,
    require_same_length,
    to_array,
    to_axis,
    to_operand,
    with_unknown_layout,
)
from undertow.library.numpy import creation
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.shapes import moveaxis
from undertow.library.samples import CUBE, INDICES, MASK, MATRIX, OTHER, SHORT, SQUARE, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import see
from undertow.tracing.tracers import is_scalar, leave_to_python, require


def _depth(blocks: Any) -> int:
    blocks = see(blocks)
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if not isinstance(blocks, list):
        return 0
    depths = {_depth(item) for item in blocks}
    require(len(depths) == 1, ValueError, "the lists are empty, or their depths are mismatched")
    return depths.pop() + 1


def _highest_rank(blocks: Any, depth: int) -> int:
    return max(_highest_rank(x, depth - 1) for x in see(blocks)) if depth else np.ndim(blocks)


@overlay(np.block, cases=[Case([[SQUARE, MATRIX.T], [VECTOR]]), Case([0.4, SHORT, 2])])
def block(arrays: Any) -> Any:
    def joined(blocks: Any, depth: int) -> Any:
        if not depth:
            return creation.array(blocks, copy=None, ndmin=rank)
        return np.concatenate([joined(item, depth - 1) for item in see(blocks)], -depth)

    depth = _depth(arrays)
    rank = max(depth, _highest_rank(arrays, depth))
    return joined(arrays, depth) if depth else creation.array(arrays)


def _positions(obj: Any, n: Any) -> Any:
    """What `insert` and `delete` accept, as a number or an array of integers."""
    if isinstance(obj, slice):
        return to_array(arange(n))[obj]
    positions = to_operand(obj)
    if is_scalar(positions):
        return positions
    if positions.dtype == BOOL:
        require_same_length(positions.shape[0], n, "the lengths of the mask and the axis")
        return to_array(np.flatnonzero(positions))
    return to_array(positions.astype(INT)) if isinstance(obj, list) and not obj else positions


@overlay(
    np.delete,
    cases=[
        Case(VECTOR, -2),
        Case(CUBE, INDICES, 2),
        Case(MATRIX, slice(1, 5, 2)),
        Case(VECTOR, MASK),
    ],
)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr = to_array(arr) if axis is not None else to_array(arr).ravel()
    axis = to_axis(axis or 0, arr.ndim)
    n = arr.shape[axis]
    positions = _positions(obj, n)
    if is_scalar(positions):
        require((positions >= -n) & (positions < n), IndexError, "an index is out of bounds")
        rest = arange(n - 1)
        return np.take(arr, rest + (rest >= positions % n), axis)
    removed: Any = empty(n, INT)
    removed[positions] = 1
    return np.take(arr, np.flatnonzero(removed == 0), axis)


@overlay(
    np.insert,
    cases=[
        Case(VECTOR, 0, 0.4),
        Case(MATRIX, -1, SHORT[:2], axis=1),
        Case(VECTOR, INDICES, OTHER[:4]),
    ],
)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr = to_array(arr) if axis is not None else to_array(arr).ravel()
    axis = to_axis(axis or 0, arr.ndim)
    n = arr.shape[axis]
    positions: Any = to_array(_positions(obj, n))
    require(np.all((positions >= -n) & (positions <= n)), IndexError, "an index is out of bounds")
    positions = to_array(np.where(positions < 0, positions + n, positions))
    if positions.ndim == 0 or positions.shape[0] == 1:
        values = creation.array(values, copy=None, ndmin=arr.ndim)
        values = values if positions.ndim else moveaxis(values, 0, axis)
        start, count = positions.ravel()[0], values.shape[axis]
        new: Any = slice(start, start + count)
        old = arange(n) + count * (arange(n) >= start)
    else:
        count, order = positions.shape[0], np.argsort(positions, kind="stable")
        new = positions + np.argsort(order)
        old = arange(n) + np.searchsorted(positions[order], arange(n), "right")
    out = empty((*arr.shape[:axis], n + count, *arr.shape[axis + 1 :]), arr.dtype)
    out[along(axis, old)] = arr
    out[along(axis, new)] = values
    return with_unknown_layout(out, arr)


@overlay(np.resize, cases=[Case(MATRIX, (4, 2)), Case(VECTOR, 3)])
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = to_array(a).ravel(), as_tuple(new_shape)
    require(flat.size > 0, CheckFailed, "the array is empty")
    return flat[arange(as_length(math.prod(shape))) % flat.size].reshape(shape)


@overlay(np.unstack, cases=[Case(MATRIX, axis=1)])
def unstack(x: Any, /, *, axis: int = 0) -> Any:
    return tuple(moveaxis(to_array(x), axis, 0))


@overlay(np.trim_zeros, cases=[Case(VECTOR)])
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    vector = to_array(filt)
    if vector.ndim != 1 or vector.dtype.kind != "f":
        return NotImplemented
    ends = [vector[:1] if side == "f" else vector[-1:] for side in trim.lower()]
    if not any(leave_to_python(np.any(end == 0), "there are zeros to trim") for end in ends):
        return filt[:]
    kept = np.flatnonzero(np.not_equal(vector, 0))
    if not len(kept):
        return filt[:0]
    return filt[
        kept[0] if "f" in trim.lower() else 0 : kept[-1] + 1 if "b" in trim.lower() else None
    ]
