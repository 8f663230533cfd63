"""Polynomials. Most of their algebra needs no overlay, and is captured from NumPy's source."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.polynomial import hermite, hermite_e, laguerre, legendre, polyutils

from undertow.capture.calls import call, with_hooks
from undertow.capture.registry import Case, overlay
from undertow.capture.tracers import (
    require,
    wrap_length,
)
from undertow.library.arrays import (
    empty,
    to_array,
    to_length,
    to_operand,
    unwrapped,
)
from undertow.library.indexing import arange
from undertow.library.samples import (
    INDICES,
    MATRIX,
    SHORT,
    VECTOR,
)
from undertow.library.ufuncs import choose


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
    start = empty(x.shape, np.result_type(coefficients.dtype, x.dtype))
    return _horner(coefficients, unwrapped(x), unwrapped(start))


@overlay(np.polymul, cases=[Case(VECTOR, SHORT)])
def polymul(a1: Any, a2: Any) -> Any:
    product = np.convolve(*(_without_leading_zeros(np.atleast_1d(to_array(a))) for a in (a1, a2)))
    is_object = isinstance(a1, np.poly1d) or isinstance(a2, np.poly1d)
    return call(np.poly1d, product) if is_object else product


def _without_leading_zeros(coefficients: Any) -> Any:
    known = coefficients.data()
    return np.trim_zeros(coefficients, "f") if known is None else to_array(np.poly1d(known).coeffs)


@overlay(np.vander, cases=[Case(SHORT), Case(VECTOR, 3, increasing=True)])
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = to_array(x)
    require(x.ndim == 1, ValueError, "x must be a one-dimensional array or sequence")
    count = wrap_length(to_length(x.shape[0] if N is None else N))
    factors = choose(arange(count) == 0, 1, x[:, None])
    powers = factors.cumprod(1, np.promote_types(x.dtype, int))
    return powers if increasing else powers[:, ::-1].copy()


def _multiples(times_x: Any, series: Any, count: int) -> list[Any]:
    """The series times each of the first basis polynomials, by their three-term recurrence."""
    multiples = [series]
    for k in range(count - 1):
        *lower, same, higher = times_x([0] * k + [1])
        following = call(times_x, multiples[k]) - same * np.pad(multiples[k], (0, 1))
        following = following - lower[-1] * np.pad(multiples[k - 1], (0, 2)) if k else following
        multiples.append(following / higher)
    return multiples


def _divide_series(times_x: Any, c1: Any, c2: Any) -> Any:
    """NumPy's own long division trims zeros that only look as if they had a derivative."""
    rest, divisor = map(to_operand, call(polyutils.as_series, [c1, c2]))
    require(divisor[-1] != 0, ZeroDivisionError, "division by a zero series")
    if len(rest) < len(divisor):
        return rest[:1] * 0, rest
    if len(divisor) == 1:
        return rest / divisor[0], rest[:1] * 0
    quotient = []
    for multiple in reversed(_multiples(times_x, divisor, len(rest) - len(divisor) + 1)):
        quotient.append(rest[-1] / multiple[-1])
        rest = rest[:-1] - quotient[-1] * multiple[:-1]
    return to_array(quotient[::-1]), call(polyutils.trimseq, rest)


for _divide, _times_x in (
    (legendre.legdiv, legendre.legmulx),
    (hermite.hermdiv, hermite.hermmulx),
    (hermite_e.hermediv, hermite_e.hermemulx),
    (laguerre.lagdiv, laguerre.lagmulx),
):
    overlay(_divide, cases=[Case(VECTOR, SHORT)])(functools.partial(_divide_series, _times_x))
