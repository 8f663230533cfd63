"""Polynomials. Most of their algebra needs no overlay, and is captured from NumPy's source."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from undertow.library.arrays import as_length, empty, to_array, unwrapped
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.ufuncs import choose
from undertow.library.samples import INDICES, MATRIX, SHORT, VECTOR
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import call, with_hooks
from undertow.tracing.tracers import is_traced, require

MOST_COLUMNS = 32


@with_hooks
def _horner(coefficients: Any, x: Any, y: Any) -> Any:
    for coefficient in coefficients:
        y = y * x + coefficient
    return y


@overlay(np.polyval, cases=[Case(SHORT, MATRIX), Case([0.4, 2, -1.3], 0.7), Case(SHORT, INDICES)])
def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        return NotImplemented
    coefficients, x = to_array(p), to_array(x)
    is_empty = is_certain(coefficients.size == 0)
    start = empty(x.shape, x.dtype if is_empty else np.result_type(coefficients.dtype, x.dtype))
    return _horner(coefficients, unwrapped(x), unwrapped(start))


@overlay(np.polymul, cases=[Case(VECTOR, SHORT)])
def polymul(a1: Any, a2: Any) -> Any:
    product = np.convolve(*(_without_leading_zeros(np.atleast_1d(to_array(a))) for a in (a1, a2)))
    is_object = isinstance(a1, np.poly1d) or isinstance(a2, np.poly1d)
    return call(np.poly1d, product) if is_object else product


def _without_leading_zeros(coefficients: Any) -> Any:
    known = coefficients.data()
    if known is not None:
        return to_array(np.poly1d(known).coeffs)
    trimmed = np.trim_zeros(coefficients, "f")
    return coefficients[-1:] if is_certain(trimmed.size == 0) else trimmed


@overlay(np.vander, cases=[Case(SHORT), Case(VECTOR, 3, increasing=True), Case(SHORT, 40)])
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = to_array(x)
    require(x.ndim == 1, ValueError, "x must be a one-dimensional array or sequence")
    count = as_length(x.shape[0] if N is None else N)
    dtype = np.promote_types(x.dtype, int)
    if not is_traced(count) and 1 < count <= MOST_COLUMNS:  # one pass then makes them all
        columns = [*itertools.accumulate([x.astype(dtype)] * (count - 1), operator.mul)]
        return np.stack([np.ones_like(columns[0]), *columns][:: 1 if increasing else -1], 1)
    powers = choose(arange(count) == 0, 1, x[:, None]).cumprod(1, dtype)
    return powers if increasing else powers[:, ::-1].copy()
