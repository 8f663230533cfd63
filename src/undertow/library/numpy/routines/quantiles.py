"""Medians, quantiles and partitions, all read from a sorted copy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.ir.nodes import INT
from undertow.library.arrays import assign, to_array, to_axes, to_inexact, to_operand
from undertow.library.edges import expect
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.reductions import along_axis, as_rows, count_of, finished
from undertow.library.numpy.ufuncs import choose, common_dtype
from undertow.library.registering import without_values
from undertow.library.samples import CUBE, GAPPY, MATRIX, SHORT, VECTOR
from undertow.primitives import searching
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import ArrayTracer, require

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# For the methods that pick one element: its position, from the count and the quantile.
_PICKS: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}


def _position(method: str, n: Any, q: Any) -> Any:
    if method in _PICKS:
        return _PICKS[method](n, q)
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "averaged_inverted_cdf":
        return (np.ceil(n * q - 1) + np.floor(n * q)) / 2
    if method == "midpoint":
        return (_PICKS["lower"](n, q) + _PICKS["higher"](n, q)) / 2
    require(method == "linear", ValueError, f"{method!r} is not a valid method")
    return (n - 1) * q


class _SortedRows:
    """The elements to reduce, in order along each row. NaN sorts last."""

    def __init__(self, a: ArrayTracer, axes: tuple[int, ...], skips_nan: bool) -> None:
        require(count_of(a, axes) > 0, CheckFailed, "this is the quantile of an empty array")
        rows, self.shape = as_rows(a, axes)
        self.rows, self.order = rows, to_array(searching.argsort(rows))
        self.count = np.sum(rows == rows, 1) if skips_nan else rows.shape[1]
        expect(self.count > 0, "All-NaN slice encountered")
        self.last = self.at(self.count - 1)

    def at(self, position: Any) -> Any:
        """One element from each row, for each leading index of `position`."""
        row = arange(self.rows.shape[0])
        clipped = np.maximum(np.minimum(position, self.count - 1), 0).astype(INT)
        return self.rows[row, self.order[row, clipped]]

    def unless_nan(self, values: Any) -> Any:
        marked = choose(self.last != self.last, self.last, values)
        return marked.reshape((*marked.shape[:-1], *self.shape))


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    a = to_inexact(a)
    axes = to_axes(axis, a.ndim)
    rows = _SortedRows(a, axes, skips_nan)
    low, high = rows.at((rows.count - 1) // 2), rows.at(rows.count // 2)
    middle = choose(rows.count % 2 == 1, low, (low + high) / 2)
    return finished(rows.unless_nan(middle), a, axes, keepdims, out)


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    if weights is not None:
        return NotImplemented
    a, q = to_array(a), to_operand(q)
    axes, dtype = to_axes(axis, a.ndim), common_dtype(a, q * 1.0)
    q = to_array(q / whole)
    require(np.all((q >= 0) & (q <= 1)), ValueError, "a quantile is out of range")
    rows = _SortedRows(a, axes, skips_nan)
    position = _position(method, rows.count, q[..., None])
    values = rows.at(np.floor(position))
    if method not in _PICKS:
        # The last interval is closed, so that the slope in `q` at 1 is the one from below.
        below = np.minimum(np.floor(position), rows.count - 2)
        fraction = np.minimum(position - below, 1).astype(dtype)
        low, high = rows.at(below).astype(dtype), rows.at(below + 1).astype(dtype)
        gap = high - low
        values = choose(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    return finished(rows.unless_nan(values), a, tuple(k + q.ndim for k in axes), keepdims, out)


_MEDIANS = [Case(VECTOR), Case(GAPPY, axis=0, keepdims=True), Case(CUBE, (0, 2))]
overlay(np.median, cases=_MEDIANS)(functools.partial(_median, False))
overlay(np.nanmedian, cases=[Case(GAPPY), Case(GAPPY, 1)])(functools.partial(_median, True))
overlay(
    np.quantile,
    cases=[
        Case(VECTOR, 0.31),
        Case(MATRIX, [0.2, 0.9], axis=1, keepdims=True, method="hazen"),
        Case(VECTOR, 0.31, method="higher"),
    ],
)(functools.partial(_quantile, False, 1))
overlay(np.percentile, cases=[Case(MATRIX, [0, 35, 100])])(functools.partial(_quantile, False, 100))
overlay(np.nanquantile, cases=[Case(GAPPY, 0.31, 1)])(functools.partial(_quantile, True, 1))
overlay(np.nanpercentile, cases=[Case(GAPPY, 70)])(functools.partial(_quantile, True, 100))


def _partitioning(a: Any, kth: Any, axis: Any, kind: str | None) -> Any:
    n, kth = np.size(a, axis), to_operand(kth)
    require(np.all((kth >= -n) & (kth < n)), ValueError, "kth is out of bounds")
    return along_axis(lambda rows: searching.numpy_order(rows, kth, kind=kind), a, axis)


@overlay(np.partition, cases=[Case(MATRIX, 1), Case(MATRIX, [0, 4], None)])
def partition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect") -> Any:
    return np.take_along_axis(to_array(a), _partitioning(a, kth, axis, "partition"), axis)


@overlay(np.ndarray.partition, cases=[Case(SHORT, 1)])
def partition_in_place(a: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
    assign(a, partition(a, kth, axis))


@without_values(np.argpartition, np.ndarray.argpartition, cases=[Case(SHORT, 1)])
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect") -> Any:
    return _partitioning(a, kth, axis, None)
