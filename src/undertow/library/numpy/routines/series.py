"""The parts of `numpy.polynomial` that cannot be captured from its source."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.polynomial import hermite, hermite_e, laguerre, legendre, polyutils

from undertow.library.arrays import to_array, to_operand
from undertow.library.samples import SHORT, VECTOR
from undertow.library.sources import by_source
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import call
from undertow.tracing.tracers import leave_to_python, require


@overlay(polyutils.trimseq, cases=[Case(VECTOR)])
def trimseq(seq: Any) -> Any:
    """Compiled code keeps to the usual case, in which the length stays the same."""
    vector = to_array(seq)
    ends_in_zero = (vector.shape[0] > 1) & np.any(vector[-1:] == 0)
    if leave_to_python(ends_in_zero, "there are zeros to trim"):
        return by_source(polyutils.trimseq, seq)
    return seq


def _multiples(times_x: Any, series: Any, count: int) -> list[Any]:
    """The series times each of the first basis polynomials, by their three-term recurrence."""
    multiples = [series]
    for k in range(count - 1):
        *lower, same, higher = times_x([0] * k + [1]).tolist()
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
    quotient, dtype = [], rest.dtype
    rest, divisor = (x.astype(np.result_type(dtype, float)) for x in (rest, divisor))
    for multiple in reversed(_multiples(times_x, divisor, len(rest) - len(divisor) + 1)):
        quotient.append(rest[-1] / multiple[-1])
        rest = rest[:-1] - quotient[-1] * multiple[:-1]
    return to_array(quotient[::-1]).astype(dtype), call(polyutils.trimseq, rest)


for _divide, _times_x in (
    (legendre.legdiv, legendre.legmulx),
    (hermite.hermdiv, hermite.hermmulx),
    (hermite_e.hermediv, hermite_e.hermemulx),
    (laguerre.lagdiv, laguerre.lagmulx),
):
    overlay(_divide, cases=[Case(VECTOR, SHORT)])(functools.partial(_divide_series, _times_x))
