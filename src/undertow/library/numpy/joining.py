"""Joining, splitting and repeating arrays."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from undertow.library.arrays import (
    along,
    as_tuple,
    empty,
    into,
    require_same_length,
    to_array,
    to_axis,
    with_unknown_layout,
)
from undertow.library.numpy import creation
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.overlaps import require_read_first
from undertow.library.numpy.shapes import atleast_1d, atleast_2d, atleast_3d, expand_dims, ravel
from undertow.library.python.numbers import to_int
from undertow.library.samples import CUBE, INDICES, MATRIX, OTHER, SHORT, SQUARE, VECTOR
from undertow.primitives.shifts import rolled
from undertow.tracing.ir_lists import IRList
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import holds_tracer, see
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import is_array, is_scalar, require


def _join(arrays: Any, prepare: Any, axis: int, dtype: Any) -> Any:
    """Runs as it stands on a Python list, and hooked on an IR list."""
    first = prepare(arrays[0])
    axis = to_axis(axis, first.ndim)
    total = 0
    for array in arrays:
        total += prepare(array).shape[axis]
    out = empty((*first.shape[:axis], total, *first.shape[axis + 1 :]), dtype or first.dtype)
    start = 0
    for array in arrays:
        part = prepare(array)
        _require_other_lengths(part, first, axis)
        out[along(axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return out


_join_run_time_list = with_hooks(_join)


def _require_other_lengths(part: Any, first: Any, axis: int) -> None:
    require(
        part.ndim == first.ndim, ValueError, "the arrays must have the same number of dimensions"
    )
    for k, (m, n) in enumerate(zip(part.shape, first.shape)):
        if k != axis:
            require_same_length(m, n, "the lengths of the other axes")


def _joined(
    arrays: Any,
    prepare: Any,
    axis: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    arrays, axis = see(arrays), operator.index(axis)
    if type(arrays) is IRList:
        result = _join_run_time_list(arrays, prepare, axis, dtype)
        require_read_first(out, [arrays[0]] if out is not None else [], np.copyto)  # or any item
        return into(out, result)
    parts = [prepare(array) for array in arrays]
    require(len(parts) > 0, ValueError, "need at least one array to concatenate")
    require_read_first(out, parts, lambda out, *parts: np.concatenate(parts, axis, out=out))
    wanted = dtype if out is None else out.dtype
    if wanted is not None and not all(np.can_cast(x.dtype, wanted, casting) for x in parts):
        raise TypeError(f"cannot cast to {np.dtype(wanted)} according to the rule {casting!r}")
    result = _join(parts, to_array, axis, dtype or np.result_type(*(part.dtype for part in parts)))
    return into(out, with_unknown_layout(result, *parts))


@overlay(
    np.concatenate,
    cases=[
        Case([MATRIX, SQUARE]),
        Case((MATRIX, INDICES), axis=None),
        Case([SHORT[:2], SHORT], out=VECTOR),
    ],
)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    return _joined(arrays, to_array if axis is not None else ravel, axis or 0, out, **options)


@overlay(np.stack, cases=[Case([VECTOR, OTHER], axis=-1)])
def stack(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    return _joined(arrays, lambda array: expand_dims(array, axis), axis, out, **options)


@overlay(np.hstack, cases=[Case([0.3, SHORT]), Case([SQUARE, MATRIX.T])])
def hstack(tup: Any, **options: Any) -> Any:
    return _joined(tup, atleast_1d, int(to_array(see(tup)[0]).ndim > 1), **options)


overlay(np.vstack, cases=[Case([MATRIX, SHORT])])(
    lambda tup, **options: _joined(tup, atleast_2d, 0, **options)
)
overlay(np.dstack, cases=[Case([VECTOR, OTHER])])(lambda tup: _joined(tup, atleast_3d, 2))
overlay(np.append, cases=[Case(MATRIX, 0.3)])(
    lambda arr, values, axis=None: concatenate((arr, values), axis)
)


@overlay(np.column_stack, cases=[Case([SHORT, SQUARE])])
def column_stack(tup: Any) -> Any:
    return _joined(tup, lambda x: atleast_2d(a).T if (a := to_array(x)).ndim < 2 else a, 1)


@overlay(np.array_split, cases=[Case(VECTOR, 3)])
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = to_array(ary)
    axis = to_axis(axis, ary.ndim)
    if is_scalar(indices_or_sections):
        count = operator.index(indices_or_sections)
        require(count > 0, ValueError, "number sections must be larger than 0.")
        each, extra = divmod(ary.shape[axis], count)
        indices_or_sections = [k * each + np.minimum(k, extra) for k in range(1, count)]
    ends = itertools.pairwise([0, *indices_or_sections, None])
    return [ary[along(axis, slice(*pair))] for pair in ends]


@overlay(np.split, cases=[Case(CUBE, 2, axis=2), Case(VECTOR, [1, 3])])
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if is_scalar(indices_or_sections):
        is_even = np.shape(ary)[axis] % indices_or_sections == 0
        require(is_even, ValueError, "array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@overlay(np.roll, cases=[Case(MATRIX, 2), Case(MATRIX, (1, -1), (0, 1))])
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = to_array(a)
    if axis is None:
        return roll(ravel(a), sum(map(to_int, as_tuple(shift))), 0).reshape(a.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = max(len(shifts), len(axes))
    pairs = zip(*(x * count if len(x) == 1 else x for x in (shifts, axes)), strict=True)
    moves = [(to_int(by), to_axis(k, a.ndim)) for by, k in pairs]
    if is_array(a) and a.is_contiguous and a.ir.type.size and not holds_tracer(moves) and moves:
        totals = (sum(int(by) for by, k in moves if k == axis) for axis in range(a.ndim))
        return rolled(
            a, before=tuple((k + n // 2) % n - n // 2 for k, n in zip(totals, a.ir.shape))
        )
    for by, k in moves:
        cut = -by % np.maximum(a.shape[k], 1)
        out, rest = to_array(np.zeros_like(a)), a.shape[k] - cut
        out[along(k, slice(None, rest))] = a[along(k, slice(cut, None))]
        out[along(k, slice(rest, None))] = a[along(k, slice(None, cut))]
        a = out
    return a


@overlay(np.tile, cases=[Case(SHORT, (2, 2))])
def tile(A: Any, reps: Any) -> Any:
    reps = as_tuple(reps)
    a = creation.array(A, copy=None, ndmin=len(reps))
    reps = (1,) * (a.ndim - len(reps)) + reps
    spread = np.broadcast_to(
        a[(None, slice(None)) * a.ndim], [n for pair in zip(reps, a.shape) for n in pair]
    )
    return spread.copy().reshape([r * n for r, n in zip(reps, a.shape)])


@overlay(np.repeat, np.ndarray.repeat, cases=[Case(MATRIX, 2), Case(MATRIX, [2, 0, 1], axis=1)])
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a = to_array(a) if axis is not None else ravel(a)
    axis = to_axis(axis or 0, a.ndim)
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if is_scalar(repeats):
        spread = np.broadcast_to(expand_dims(a, axis + 1), (*before, n, repeats, *after))
        return spread.copy().reshape(*before, n * repeats, *after)
    counts = np.broadcast_to(to_array(repeats), (n,))
    require(np.all(counts >= 0), ValueError, "negative dimensions are not allowed")
    return a[along(axis, np.searchsorted(np.cumsum(counts), arange(counts.sum()), "right"))].copy()


@overlay(np.diff, cases=[Case(VECTOR, 2), Case(MATRIX, axis=0, prepend=0.3)])
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = to_array(a)
    axis = to_axis(axis, a.ndim)
    require(n >= 0, ValueError, "order must be non-negative")
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [to_array(x) for x in (prepend, a, append) if x is not None]
        a = concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a
