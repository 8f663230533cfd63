"""Sorting and searching."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.capture.registry import Applies, overlay
from undertow.capture.tracers import is_scalar, require
from undertow.library.arrays import assign, to_array, to_axes
from undertow.library.reductions import along_axis, as_rows, count_of, finished
from undertow.primitives import searching


def _position_of(
    primitive: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False
) -> Any:
    a = to_array(a)
    axes = to_axes(axis, a.ndim)
    require(count_of(a, axes) > 0, ValueError, f"attempt to get {primitive} of an empty sequence")
    rows, shape = as_rows(a, axes)
    return finished(primitive(rows).reshape(shape), a, axes, keepdims, out)


without_values = functools.partial(overlay, applies=Applies.WITHOUT_VALUES)
without_values(np.argmax, np.ndarray.argmax)(functools.partial(_position_of, searching.argmax))
without_values(np.argmin, np.ndarray.argmin)(functools.partial(_position_of, searching.argmin))


@without_values(np.argsort, np.ndarray.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return along_axis(searching.argsort, a, axis)


@overlay(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(to_array(a), argsort(a, axis), axis)


@overlay(np.ndarray.sort)
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    assign(a, sort(a, axis))


@without_values(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    ordered, wanted = to_array(a), to_array(v)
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
