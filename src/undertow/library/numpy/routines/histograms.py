"""Histograms. Their derivatives come from the weights, and from the edges in a density."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.ir.nodes import INT
from undertow.library.arrays import empty, require_same_length, to_array, to_operand
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.numpy import ranges
from undertow.library.numpy.ufuncs import choose, common_dtype
from undertow.library.registering import without_values
from undertow.library.samples import MATRIX, OTHER, RISING, SHORT, VECTOR
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import see
from undertow.tracing.tracers import ArrayTracer, dispatch, is_array, is_scalar, is_traced, require


def _edges(a: Any, bins: Any, limits: Any, is_alone: bool) -> ArrayTracer:
    """The edges of a histogram of one variable have the precision of its data."""
    if isinstance(bins, str):
        raise TypeError("the number of bins is estimated from the data")
    bins = to_operand(bins)
    if np.ndim(bins):
        edges = to_array(bins)
        require(edges.ndim == 1, ValueError, "`bins` must be 1d, when an array")
        require(np.all(edges[:-1] <= edges[1:]), ValueError, "`bins` must increase monotonically")
        return edges
    require(bins > 0, ValueError, "`bins` must be positive, when an integer")
    if limits is None and is_certain(a.size == 0):
        limits = 0, 1
    low, high = (a.min(), a.max()) if limits is None else map(to_operand, limits)
    require(is_finite(low, high) & (low <= high), ValueError, "the range is invalid")
    margin = choose(low == high, 0.5, 0.0)
    margin = dispatch(float, margin) if is_traced(margin) else float(margin)  # it sets no dtype
    low, high = low - margin, high + margin
    if not is_alone:
        return to_array(ranges.linspace(low, high, bins + 1))
    edges = to_array(ranges.linspace(low, high, bins + 1, dtype=common_dtype(low, high, a)))
    require(np.all(edges[:-1] < edges[1:]), ValueError, "Too many bins for data range.")
    return edges


def _totals(columns: Sequence[Any], edges: Sequence[Any], weights: Any, density: bool) -> Any:
    """Samples outside the edges fall in an extra bin at each end, which is then dropped."""
    places = tuple(
        np.searchsorted(bounds, x, "right") - (x == bounds[-1]) for x, bounds in zip(columns, edges)
    )
    totals = empty([x.shape[0] + 1 for x in edges], INT if weights is None else weights.dtype)
    if weights is not None:
        require_same_length(weights.shape[0], columns[0].shape[0], "the weights and the samples")
    np.add.at(totals, places, 1 if weights is None else weights)
    totals = totals[(slice(1, -1),) * len(edges)].copy()
    if not density:
        return totals
    densities = totals
    for axis, bounds in enumerate(edges):
        widths = np.diff(bounds).astype(float)
        densities = densities / widths[(..., *[None] * (len(edges) - 1 - axis))]
    return densities / totals.sum()


@overlay(np.histogram_bin_edges, cases=[Case(VECTOR, 3)])
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _edges(to_array(to_array(a).ravel()), bins, range, True)


@overlay(
    np.histogram,
    cases=[
        Case(VECTOR, 3, weights=OTHER, density=True),
        Case(MATRIX, RISING),
        Case(VECTOR, 2, (0, 3), weights=OTHER),
    ],
)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = histogram_bin_edges(a, bins, range)
    samples, weights = to_array(a).ravel(), None if weights is None else to_array(weights).ravel()
    result = _totals([samples], [edges], weights, density), edges
    if weights is None or weights.dtype.kind != "f" or not np.ndim(to_operand(bins)):
        return result
    # Between given edges NumPy takes differences of a running sum, which a NaN spoils for good.
    given = samples, edges, None, density, weights
    return unless_at_edge(is_finite(weights), result, np.histogram, *given)


@overlay(np.histogramdd, cases=[Case(MATRIX.T, (2, 3), weights=SHORT)])
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = list(np.atleast_2d(to_array(sample).T if is_array(see(sample)) else to_array(sample)))
    bins = [bins] * len(columns) if is_scalar(bins) else bins
    limits = [None] * len(columns) if range is None else range
    edges = [_edges(x, n, ends, False) for x, n, ends in zip(columns, bins, limits, strict=True)]
    weights = None if weights is None else to_array(weights).astype(float)
    return _totals(columns, edges, weights, density).astype(float, copy=False), edges


@overlay(np.histogram2d, cases=[Case(VECTOR, OTHER, RISING - 1, density=True, weights=RISING)])
def histogram2d(x: Any, y: Any, bins: Any = 10, *args: Any, **options: Any) -> Any:
    is_pair = not is_scalar(bins) and len(bins) == 2
    totals, edges = histogramdd([x, y], bins if is_pair else [bins, bins], *args, **options)
    return totals, *edges


@without_values(
    np.digitize,
    cases=[Case(VECTOR, RISING), Case(0.7, RISING[::-1], True)],
)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = to_array(bins)
    rises, falls = np.all(bins[1:] >= bins[:-1]), np.all(bins[1:] <= bins[:-1])
    require(rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    found = np.searchsorted(choose(rises, bins, bins[::-1]), x, "left" if right else "right")
    return choose(rises, found, bins.shape[0] - found)
