"""Elementwise functions that are made of ufuncs."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import numpy as np

from undertow.ir.nodes import INT
from undertow.library.arrays import to_array, to_dtype, to_inexact, to_operand
from undertow.library.numpy.ufuncs import choose
from undertow.library.samples import INDICES, VECTOR
from undertow.primitives import elementary
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import dispatch

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(13))]


@overlay(np.sinc, cases=[Case(np.array([0.0, 0.03, -0.6, 2.3])), Case(0.7)])
def sinc(x: Any) -> Any:
    angle = np.multiply(math.pi, to_operand(x))
    # Near zero the derivatives of the quotient would cancel, each more than the last.
    is_small = abs(angle) < 1.5
    square = choose(is_small, angle * angle, 0)
    series = functools.reduce(lambda total, term: total * square + term, _SINC_SERIES)
    return choose(is_small, series, np.sin(angle) / angle)


@overlay(np.i0, cases=[Case(VECTOR * 5)])
def i0(x: Any) -> Any:
    return to_array(dispatch(importlib.import_module("scipy.special").i0, to_inexact(x)))


overlay(np.fix, cases=[Case(VECTOR)])(lambda x, out=None: np.trunc(to_operand(x), out=out))


@overlay(np.divmod, cases=[Case(VECTOR, 0.7)])
def divmod_(a: Any, b: Any) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@overlay(np.modf, cases=[Case(VECTOR)])
def modf(x: Any) -> Any:
    x = to_inexact(x)
    return choose(np.isinf(x), 0, x - np.trunc(x)), np.trunc(x)


@overlay(np.ldexp, cases=[Case(VECTOR, -3), Case(0.7, INDICES)])
def ldexp(x1: Any, x2: Any) -> Any:
    x, exponent = to_inexact(x1), to_array(x2)
    if to_array(x1).dtype.kind != "f":  # the smallest float that holds it, which may be too small
        example = 0 if x1.__class__ is int else to_array(x1).dtype.type(0)
        x = to_array(x.astype(to_dtype(np.ldexp(example, np.int64(0)).dtype)))
    if exponent.dtype.kind == "f":
        raise TypeError("the exponent of ldexp must be an integer")
    # In three steps, as the whole power of two may overflow where the result does not.
    limit = 3 * (np.finfo(x.dtype).maxexp - 2)
    exponent = np.clip(exponent.astype(INT), -limit, limit)
    for k in range(3):
        x = x * np.exp2(((exponent + k) // 3).astype(x.dtype))
    return x


@overlay(np.frexp, cases=[Case(VECTOR), Case(0.7)])
def frexp(x: Any) -> Any:
    x = to_operand(to_inexact(x))
    exponent = elementary.binary_exponent(x)
    return ldexp(x, -exponent), exponent
