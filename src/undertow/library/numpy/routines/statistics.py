"""Weighted means, covariances, and the reductions that skip NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.library.arrays import (
    into,
    permuted,
    require_same_length,
    require_same_shape,
    to_array,
    to_axes,
    to_inexact,
    unwrapped,
)
from undertow.library.edges import expect
from undertow.library.numpy import creation
from undertow.library.numpy.creation import with_value
from undertow.library.numpy.reductions import NO_FREEDOM, count_of
from undertow.library.numpy.ufuncs import choose
from undertow.library.registering import without_values
from undertow.library.samples import GAPPY, MATRIX, OTHER, RISING, SHORT, SQUARE, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import require


@overlay(
    np.average,
    cases=[
        Case(MATRIX),
        Case(VECTOR, weights=RISING),
        Case(MATRIX.T, 0, SHORT, True, keepdims=True),
    ],
)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = to_inexact(a)
    axes = to_axes(axis, a.ndim)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = count_of(a, axes)
        require(np.size(mean) > 0, ZeroDivisionError, "division by zero")
    else:
        weights = to_array(weights)
        if weights.ndim == a.ndim:
            require_same_shape(weights.shape, a.shape, "the shapes of a and weights")
        else:
            if axis is None:
                raise TypeError("axis must be specified when the shapes of a and weights differ")
            require(weights.ndim == len(axes), ValueError, "the weights do not match the axes")
            weights = permuted(
                weights, [axes.index(k) if k in axes else None for k in range(a.ndim)]
            )
        for k in axes:
            require_same_length(weights.shape[k], a.shape[k], "the shapes of a and weights")
        total = weights.sum(axis, np.result_type(a.dtype, weights.dtype), keepdims=keepdims)
        require(np.all(total != 0), ZeroDivisionError, "weights sum to zero, can't be normalized")
        mean = (a * weights).sum(axis, keepdims=keepdims) / total
    if not returned:
        return mean
    return mean, unwrapped(creation.full(np.shape(mean), total, mean.dtype))


def _variables_in_rows(m: Any, rowvar: bool, dtype: Any) -> Any:
    require(m.ndim <= 2, ValueError, "the data have more than 2 dimensions")
    return np.atleast_2d(m if rowvar else m.T).astype(dtype, copy=False)


def _observation_weights(weights: Any, count: Any) -> Any:
    weights = to_inexact(weights)
    require(weights.ndim == 1, RuntimeError, "cannot handle multidimensional weights")
    require(weights.shape[0] == count, RuntimeError, "incompatible numbers of samples and weights")
    require(np.all(weights >= 0), ValueError, "weights cannot be negative")
    return weights


@overlay(
    np.cov,
    cases=[
        Case(VECTOR, OTHER, bias=True),
        Case(VECTOR),
        Case(MATRIX.T, rowvar=False, fweights=[1, 3, 2], aweights=RISING[:3]),
    ],
)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    arrays = [to_array(x) for x in (m, y) if x is not None]
    if y is not None and not rowvar and arrays[1].ndim == 2 and arrays[1].shape[0] == 1:
        arrays[1] = arrays[1][0]  # NumPy takes a single row of `y` for one variable
    parts = [_variables_in_rows(x, rowvar, dtype or float) for x in arrays]
    rows = to_array(parts[0] if y is None else np.concatenate(parts))
    count, lost = rows.shape[1], int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = rows - rows.mean(1, keepdims=True)
        freedom = count - lost
    else:
        frequency, reliability = (
            1 if w is None else _observation_weights(w, count) for w in (fweights, aweights)
        )
        require(np.all(frequency % 1 == 0), TypeError, "fweights must be integer")
        weights: Any = frequency * reliability
        centred = (rows - average(rows, 1, weights, keepdims=True)).astype(rows.dtype)
        weighted = centred * weights
        freedom = weights.sum() - lost * np.sum(weights * reliability) / weights.sum()
    expect(freedom > 0, NO_FREEDOM)
    return np.squeeze(centred @ weighted.T / np.maximum(freedom, 0).astype(weighted.dtype))


@overlay(np.corrcoef, cases=[Case(VECTOR, OTHER), Case(SQUARE, rowvar=False)])
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance))
    ratios = covariance / deviations[:, None] / deviations
    return with_value(ratios, np.clip(ratios, -1, 1))  # only rounding takes one out of range


def _nan_as(neutral: int, function: Any, a: Any, *args: Any, **options: Any) -> Any:
    a = to_array(a)
    return function(to_array(choose(a != a, a.dtype.type(neutral), a)), *args, **options)


_GAPS = [Case(GAPPY), Case(GAPPY, axis=1)]
overlay(np.nansum, cases=_GAPS)(functools.partial(_nan_as, 0, np.sum))
overlay(np.nanprod, cases=_GAPS)(functools.partial(_nan_as, 1, np.prod))
overlay(np.nancumsum, cases=_GAPS)(functools.partial(_nan_as, 0, np.cumsum))
overlay(np.nancumprod, cases=_GAPS)(functools.partial(_nan_as, 1, np.cumprod))


@overlay(np.nanmean, cases=_GAPS)
def nanmean(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
    a = to_array(a)
    return np.mean(a, *args, where=(a == a) & where, **options)


def _nan_variance(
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
    """With no degrees of freedom this is NaN, where `var` is infinite."""
    a = to_array(a)
    known, ddof = (a == a) & where, ddof if correction is None else correction
    variance = np.var(a, axis, dtype, None, ddof, keepdims, where=known, mean=mean)
    if a.dtype.kind == "f":
        variance = choose(np.sum(known, axis, keepdims=keepdims) > ddof, variance, np.nan)
    return into(out, variance)


def _nan_deviation(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return into(out, np.sqrt(_nan_variance(a, axis, dtype, None, *args, **options)))


_SPREADS = [Case(GAPPY, ddof=1), Case(GAPPY, 1, keepdims=True)]
overlay(np.nanvar, cases=_SPREADS)(_nan_variance)
overlay(np.nanstd, cases=_SPREADS)(_nan_deviation)


def _nan_extremum(
    function: Any,
    worst: float,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = to_array(a)
    if a.dtype.kind != "f":
        return function(a, axis, out, keepdims, initial, where)
    result = function(to_array(choose(a != a, worst, a)), axis, None, keepdims, initial, where)
    if initial is None:
        has_number = np.any(a == a, axis, keepdims=keepdims)
        expect(has_number, "All-NaN slice encountered")
        result = choose(has_number, result, np.nan)
    return into(out, result)


def _nan_position(
    function: Any, worst: float, a: Any, axis: Any = None, *args: Any, **options: Any
) -> Any:
    a = to_array(a)
    require(np.all(np.any(a == a, axis)), ValueError, "All-NaN slice encountered")
    return function(choose(a != a, worst, a) if a.dtype.kind == "f" else a, axis, *args, **options)


_EXTREMA = [Case(GAPPY), Case(GAPPY[:1], axis=0)]
overlay(np.nanmax, cases=_EXTREMA)(functools.partial(_nan_extremum, np.max, -np.inf))
overlay(np.nanmin, cases=_EXTREMA)(functools.partial(_nan_extremum, np.min, np.inf))
without_values(np.nanargmax, cases=_GAPS)(functools.partial(_nan_position, np.argmax, -np.inf))
without_values(np.nanargmin, cases=_GAPS)(functools.partial(_nan_position, np.argmin, np.inf))
