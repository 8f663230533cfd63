"""Sums, products, extrema and moments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir.nodes import BOOL, FLOAT, DType
from undertow.library.arrays import (
    broadcast,
    dense_order,
    into,
    permuted,
    to_array,
    to_axes,
    to_dtype,
    to_operand,
    unwrapped,
    with_unknown_layout,
)
from undertow.library.edges import expect
from undertow.library.numpy.ufuncs import choose
from undertow.library.registering import without_values
from undertow.library.samples import CUBE, MASK, MATRIX, SHORT, VECTOR
from undertow.primitives.reductions import cumsum, largest, recurrence, smallest, total
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import ArrayTracer, dispatch, is_scalar, is_traced, require

Axes = tuple[int, ...]
NO_FREEDOM = "Degrees of freedom <= 0 for slice"


def as_rows(a: ArrayTracer, axes: Axes) -> tuple[Any, tuple[Any, ...]]:
    """A matrix whose rows run along these axes, and the shape of the other axes."""
    others = [k for k in range(a.ndim) if k not in axes]
    shape = tuple(a.shape[k] for k in others)
    moved = permuted(a, [*others, *axes])
    if a.ndim > 2 or len(axes) != 1:
        moved = moved if moved.is_contiguous else to_array(moved.copy())
    return moved.reshape(math.prod(shape), math.prod(a.shape[k] for k in axes)), shape


def along_axis(function: Callable[[Any], Any], a: Any, axis: Any) -> Any:
    """Apply a function that maps each row of a matrix to a row of the same length."""
    a = to_array(a) if axis is not None else to_array(to_array(a).ravel())
    (axis,) = to_axes(axis or 0, a.ndim)
    rows, shape = as_rows(a, (axis,))
    result = np.moveaxis(function(rows).reshape(*shape, a.shape[axis]), -1, axis)
    return with_unknown_layout(result) if axis != a.ndim - 1 else with_unknown_layout(result, a)


def _delivered(result: Any, axes: Axes, keepdims: bool, out: Any) -> Any:
    return into(out, np.expand_dims(result, axes) if keepdims else unwrapped(result))


def finished(result: Any, a: ArrayTracer, axes: Axes, keepdims: bool, out: Any) -> Any:
    return _delivered(with_unknown_layout(result, a), axes, keepdims, out)


def _reduced_axes(axis: Any, ndim: int) -> Axes:
    """A ufunc also reduces a single number along its first or last axis."""
    return () if not ndim and axis in (0, -1) else to_axes(axis, ndim)


def _accumulator(a: ArrayTracer, dtype: Any) -> DType:
    return to_dtype(dtype) if dtype is not None else np.zeros(0, a.dtype).sum().dtype


def _masked(a: Any, where: Any, neutral: Any) -> ArrayTracer:
    if where is True:
        return to_array(a)
    mask = where if is_scalar(where) else broadcast(to_array(where), to_array(a).ir.shape)
    return to_array(choose(mask, a, neutral if is_traced(neutral) else a.dtype.type(neutral)))


def _reduced(primitive: Any, a: ArrayTracer, axes: Axes) -> Any:
    """Runs in the order of memory, as NumPy does. Then it can fuse with what made the array."""
    order = dense_order(a)
    if order is None or not axes:
        return with_unknown_layout(primitive(a, axes=tuple(sorted(axes))) if axes else a.copy(), a)
    result = primitive(permuted(a, order), axes=tuple(sorted(map(order.index, axes))))
    kept = [axis for axis in order if axis not in axes]
    return result if kept == sorted(kept) else result.transpose(list(map(kept.index, sorted(kept))))


@overlay(
    np.sum,
    np.ndarray.sum,
    cases=[
        Case(CUBE, (0, 2), keepdims=True),
        Case(VECTOR, initial=0.3, where=MASK),
        Case(MATRIX, 0, out=SHORT),
        Case(MASK, dtype=bool),
    ],
)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = to_array(a)
    axes, dtype = _reduced_axes(axis, a.ndim), _accumulator(a, dtype)
    if dtype == BOOL:
        return any_(a, axis, out, keepdims, where=where) if not initial else NotImplemented
    result = _reduced(total, _masked(a.astype(dtype, copy=False), where, 0), axes)
    return _delivered(
        result if initial is None else np.add(result, initial, dtype=dtype), axes, keepdims, out
    )


def _running_products(rows: Any) -> Any:
    first = to_array(np.zeros_like(rows))
    first[:, :1] = rows[:, :1]
    return recurrence(rows, first, strong=False)


@overlay(
    np.prod, np.ndarray.prod, cases=[Case(MATRIX, 1), Case(np.array([1.3, 0.0, -0.4]), initial=0.3)]
)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = 1,
    where: Any = True,
) -> Any:
    a = to_array(a)
    axes, dtype = _reduced_axes(axis, a.ndim), _accumulator(a, dtype)
    rows, shape = as_rows(_masked(a.astype(dtype, copy=False), where, 1), axes)
    start = dispatch(np.full, (rows.shape[0], 1), initial, dtype)
    products = _running_products(to_array(np.concatenate([start, rows], axis=1)))
    return finished(products[:, -1].copy().reshape(shape), a, axes, keepdims, out)


@overlay(np.cumsum, np.ndarray.cumsum, cases=[Case(MATRIX), Case(MATRIX, 0)])
def cumsum_(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a = to_array(a)
    return into(out, along_axis(cumsum, a.astype(_accumulator(a, dtype), copy=False), axis))


@overlay(np.cumprod, np.ndarray.cumprod, cases=[Case(MATRIX, 1)])
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a = to_array(a)
    return into(
        out, along_axis(_running_products, a.astype(_accumulator(a, dtype), copy=False), axis)
    )


def _extremum(
    primitive: Any,
    combine: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = to_array(a)
    axes = _reduced_axes(axis, a.ndim)
    if initial is None:
        require(where is True, ValueError, "a reduction with `where` needs `initial`")
        require(
            count_of(a, axes) > 0,
            ValueError,
            "zero-size array to a reduction which has no identity",
        )
        return _delivered(_reduced(primitive, a, axes), axes, keepdims, out)
    start = to_operand(initial) + a.dtype.type(0)
    result = _reduced(primitive, _masked(a, where, start), axes)
    return finished(combine(result, start).astype(a.dtype), a, axes, keepdims, out)


max_ = overlay(
    np.max, np.amax, np.ndarray.max, cases=[Case(MATRIX, 0), Case(VECTOR, initial=0.3, where=~MASK)]
)(functools.partial(_extremum, largest, np.maximum))
min_ = overlay(np.min, np.amin, np.ndarray.min, cases=[Case(CUBE, (1, 2), keepdims=True)])(
    functools.partial(_extremum, smallest, np.minimum)
)


def _logical(
    primitive: Any,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = to_array(a)
    axes, truths = (
        _reduced_axes(axis, a.ndim),
        _masked(a.astype(BOOL, copy=False), where, primitive is smallest),
    )
    return _delivered(_reduced(primitive, truths, axes), axes, keepdims, out)


any_ = without_values(np.any, np.ndarray.any, cases=[Case(MATRIX > 2, 1)])(
    functools.partial(_logical, largest)
)
all_ = without_values(np.all, np.ndarray.all, cases=[Case(VECTOR, where=MASK)])(
    functools.partial(_logical, smallest)
)


@without_values(np.count_nonzero, cases=[Case(MATRIX > 0, 0)])
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(to_array(a).astype(BOOL, copy=False), axis, keepdims=keepdims)


@overlay(np.ptp, cases=[Case(MATRIX, 1)])
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return into(out, max_(a, axis, None, keepdims) - min_(a, axis, None, keepdims))


def count_of(a: ArrayTracer, axes: Axes) -> Any:
    return math.prod(a.shape[k] for k in axes)


def _average(
    a: ArrayTracer,
    axis: Any,
    dtype: Any,
    keepdims: bool,
    where: Any,
    lost: Any = 0,
    warning: str = "",
) -> Any:
    dtype = dtype or (a.dtype if a.dtype.kind == "f" else FLOAT)
    count = count_of(a, to_axes(axis, a.ndim))
    if where is not True:
        count = np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    if warning:
        expect(count > lost, warning)
    summed = sum_(a, axis, dtype, keepdims=keepdims, where=where)
    return (summed / np.maximum(count - lost, 0).astype(dtype)).astype(dtype, copy=False)


@overlay(np.mean, np.ndarray.mean, cases=[Case(MATRIX, 0), Case(VECTOR, where=MASK)])
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    return into(out, _average(to_array(a), axis, dtype, keepdims, where, 0, "Mean of empty slice"))


@overlay(np.var, np.ndarray.var, cases=[Case(MATRIX, 1, ddof=1), Case(MATRIX, 0, mean=SHORT[None])])
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None:
        require(ddof == 0, ValueError, "ddof and correction can't be provided simultaneously")
    a, ddof = to_array(a), ddof if correction is None else correction
    centre = _average(a, axis, dtype, axis is not None, where) if mean is None else mean
    squares = to_array((a - centre) ** 2)
    return into(out, _average(squares, axis, dtype, keepdims, where, ddof, NO_FREEDOM))


@overlay(np.std, np.ndarray.std, cases=[Case(VECTOR), Case(MATRIX, 0, keepdims=True)])
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return into(out, np.sqrt(var(a, axis, dtype, None, *args, **options)))
