"""Sorting and searching."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.library.arrays import assign, to_array, to_axes
from undertow.library.numpy.reductions import along_axis, as_rows, count_of, finished
from undertow.library.registering import without_values
from undertow.library.samples import GAPPY, MATRIX, RISING, SHORT
from undertow.primitives import searching
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import is_scalar, require


def _position_of(
    primitive: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False
) -> Any:
    a = to_array(a)
    axes = to_axes(axis, a.ndim)
    require(count_of(a, axes) > 0, ValueError, f"attempt to get {primitive} of an empty sequence")
    rows, shape = as_rows(a, axes)
    return finished(primitive(rows).reshape(shape), a, axes, keepdims, out)


without_values(np.argmax, np.ndarray.argmax, cases=[Case(MATRIX), Case(GAPPY, 1, keepdims=True)])(
    functools.partial(_position_of, searching.argmax)
)
without_values(np.argmin, np.ndarray.argmin, cases=[Case(MATRIX, 0)])(
    functools.partial(_position_of, searching.argmin)
)


@without_values(np.argsort, np.ndarray.argsort, cases=[Case(MATRIX, 0)])
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Any:
    require(order is None, ValueError, "Cannot specify order when the array has no fields.")
    if stable or kind in ("stable", "mergesort"):
        return along_axis(searching.argsort, a, axis)
    return along_axis(functools.partial(searching.unstable_argsort, kind=kind), a, axis)


@overlay(np.sort, cases=[Case(MATRIX), Case(MATRIX, None)])
def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Any:
    return np.take_along_axis(to_array(a), argsort(a, axis, "stable", order), axis)


@overlay(np.ndarray.sort, cases=[Case(MATRIX, 0)])
def sort_in_place(a: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    assign(a, sort(a, axis, *args, **options))


@without_values(
    np.searchsorted,
    np.ndarray.searchsorted,
    cases=[Case(RISING, MATRIX), Case(SHORT, 0.7, "right", sorter=[1, 0, 2])],
)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    ordered, wanted = to_array(a if sorter is None else to_array(a)[sorter]), to_array(v)
    require(
        side in ("left", "right") and ordered.ndim == 1,
        ValueError,
        "searchsorted needs a vector and a side",
    )
    dtype = np.result_type(ordered.dtype, wanted.dtype)
    found = searching.searchsorted(
        to_array(ordered.astype(dtype, copy=False)),
        wanted.astype(dtype).ravel(),
        right=side == "right",
    )
    return found[0] if is_scalar(v) or not wanted.ndim else found.reshape(wanted.shape)
