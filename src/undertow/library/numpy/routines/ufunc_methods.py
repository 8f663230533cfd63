"""`reduce`, `accumulate`, `reduceat` and `at`. A ufunc with no quicker way gets a loop."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.ir.nodes import BOOL
from undertow.library.arrays import (
    assign,
    broadcast,
    empty,
    into,
    to_array,
    to_axes,
    to_operand,
    with_unknown_layout,
)
from undertow.library.numpy import creation
from undertow.library.numpy.indexing import add_at, arange
from undertow.library.numpy.reductions import along_axis, as_rows, finished
from undertow.library.numpy.shapes import moveaxis
from undertow.library.numpy.ufuncs import choose
from undertow.library.samples import INDICES, MASK, MATRIX, OTHER, SHORT, VECTOR
from undertow.primitives import searching
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import ArrayTracer, is_traced, require

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_or: np.any,
    np.logical_and: np.all,
}
_SUMS_AND_PRODUCTS: dict[np.ufunc, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


def _in_loop_dtype(ufunc: np.ufunc, array: Any, dtype: Any) -> ArrayTracer:
    array = to_array(array)
    chosen = ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype
    return to_array(array.astype(chosen, copy=False))


@with_hooks
def _fold(ufunc: Any, total: Any, items: Any, included: Any) -> Any:
    for i in range(len(items)):
        combined = ufunc(total, items[i])
        total = combined if included is True else choose(included[i], combined, total)
    return total


def _log_of_summed_exponentials(rows: Any) -> Any:
    peak = rows.max(1, initial=-np.inf)
    shift = choose(np.isfinite(peak), peak, 0)
    return np.log(np.exp(rows - shift[:, None]).sum(1)) + shift


@overlay(
    np.ufunc.reduce,
    cases=[
        Case(np.add, MATRIX),
        Case(np.maximum, MATRIX, axis=None, keepdims=True),
        Case(np.logaddexp, MATRIX, 1),
        Case(np.subtract, VECTOR),
        Case(np.hypot, VECTOR, initial=0.4, where=MASK),
    ],
)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _in_loop_dtype(ufunc, array, dtype)
    axes = to_axes(axis, a.ndim) if a.ndim else ()
    if ufunc in _REDUCTIONS:
        start = {} if initial is None else {"initial": initial}
        result = _REDUCTIONS[ufunc](a, axes, keepdims=keepdims, where=where, **start)
        return into(out, result.astype(a.dtype, copy=False))
    rows, shape = as_rows(a, axes)
    if ufunc is np.logaddexp and initial is None and where is True:
        return finished(_log_of_summed_exponentials(rows).reshape(shape), a, axes, keepdims, out)
    if len(axes) > 1:
        ufunc.reduce(np.ones((1, 1), a.dtype), None)  # raises if the order would matter
    items, initial = rows.T, ufunc.identity if initial is None else initial
    if where is not True:
        require(initial is not None, ValueError, "a reduction with `where` needs `initial`")
        where = as_rows(broadcast(to_array(where), a.ir.shape), axes)[0].T
    if initial is None:
        require(items.shape[0] > 0, ValueError, "zero-size array to a reduction with no identity")
        total, items = items[0].copy(), items[1:]
    else:
        total = creation.full(rows.shape[0], initial, a.dtype)
    return finished(_fold(ufunc, total, items, where).reshape(shape), a, axes, keepdims, out)


@with_hooks
def _scan(ufunc: Any, rows: Any) -> Any:
    out = rows.copy()
    for i in range(1, rows.shape[1]):
        out[:, i] = ufunc(out[:, i - 1], rows[:, i])
    return out


def _running_extremum(ufunc: np.ufunc, rows: Any) -> Any:
    return np.take_along_axis(rows, searching.leaders(rows, largest=ufunc is np.maximum), 1)


@overlay(
    np.ufunc.accumulate,
    cases=[
        Case(np.multiply, MATRIX),
        Case(np.maximum, VECTOR),
        Case(np.minimum, MATRIX, 1),
        Case(np.logaddexp, VECTOR),
    ],
)
def accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    a = _in_loop_dtype(ufunc, array, dtype)
    if ufunc in _SUMS_AND_PRODUCTS:
        return into(out, _SUMS_AND_PRODUCTS[ufunc](a, axis, a.dtype))
    scan = _running_extremum if ufunc in (np.maximum, np.minimum) else _scan
    return into(out, along_axis(functools.partial(scan, ufunc), a, axis))


@with_hooks
def _reduce_segments(ufunc: Any, items: Any, starts: Any, ends: Any, out: Any) -> None:
    for k in range(len(starts)):
        out[k] = ufunc.reduce(items[starts[k] : ends[k]])


@overlay(
    np.ufunc.reduceat, cases=[Case(np.add, VECTOR, INDICES), Case(np.maximum, MATRIX, [0, 2], 1)]
)
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Any:
    items, starts = moveaxis(_in_loop_dtype(ufunc, array, dtype), axis, 0), to_operand(indices)
    require(
        np.all((starts >= 0) & (starts < items.shape[0])), IndexError, "an index is out of bounds"
    )
    ends = np.maximum(np.append(starts[1:], items.shape[0]), starts + 1)
    result = empty((starts.shape[0], *items.shape[1:]), items.dtype)
    _reduce_segments(ufunc, items, starts, ends, result)
    return into(out, with_unknown_layout(moveaxis(result, 0, axis)))


@with_hooks
def _update_one_by_one(ufunc: Any, flat: Any, places: Any, values: Any) -> None:
    for k in range(len(places)):
        old = flat[places[k]]
        flat[places[k]] = ufunc(old) if values is None else ufunc(old, values[k])


@overlay(
    np.ufunc.at,
    cases=[
        Case(np.add, VECTOR, INDICES, OTHER[:4]),
        Case(np.multiply, MATRIX, ([0, 1, 0], [2, 0, 2]), SHORT),
        Case(np.sin, VECTOR, INDICES),
    ],
)
def at(ufunc: np.ufunc, array: Any, key: Any, value: Any = None) -> Any:
    if not (current().stages or is_traced(see(array))) and array.dtype.kind in "biu":
        return NotImplemented
    value = None if value is None else to_operand(value)
    if ufunc in (np.add, np.subtract) and array.dtype != BOOL:
        if np.can_cast(np.result_type(value, array.dtype), array.dtype, "same_kind"):
            addend = value if ufunc is np.add else np.subtract(array.dtype.type(0), value)
            return add_at(array, key, addend)
    places = to_array(to_array(arange(array.size)).reshape(array.shape)[key])
    values = None if value is None else broadcast(to_array(value), places.ir.shape).flatten()
    flat = to_array(array).flatten()
    _update_one_by_one(ufunc, flat, places.flatten(), values)
    assign(array, flat.reshape(array.shape))
    return None
