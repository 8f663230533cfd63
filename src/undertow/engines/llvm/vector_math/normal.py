"""The tails of the normal distribution, each from the scaled one, in double precision."""

from __future__ import annotations

import math

from undertow.engines.llvm.vector_math.coefficients import ERF, ERFCX
from undertow.engines.llvm.vector_math.exponential import exp
from undertow.engines.llvm.vector_math.logarithm import log, log1p
from undertow.engines.llvm.vector_math.reals import Real, in_double, multiply_add, polynomial

_ROOT_HALF = math.sqrt(0.5)


def _half_scaled(size: Real) -> Real:
    """erfcx / 2, from zero on."""
    return polynomial(1 - size.coerce(7.5) / (size + 3.75), ERFCX) / (size + 0.5)


def _bell(x: Real, factor: float) -> Real:
    """exp(factor x²), which would magnify the rounding of the square. `factor` rounds nothing."""
    size = abs(x).at_most(40.0)
    square = size * size
    return exp(square * factor) * multiply_add(multiply_add(size, size, -square), factor, 1)


def _half_erfc(z: Real, bell: Real) -> Real:
    near = multiply_add(z * -0.5, polynomial(z * z, ERF), multiply_add(z, -0.5, 0.5))
    tail = _half_scaled(abs(z)) * bell
    return (abs(z) < 0.5).choose(near, (z < 0).choose(1 - tail, tail))


@in_double
def erfc(x: Real) -> Real:
    return _half_erfc(x, _bell(x, -1)) * 2


@in_double
def erfcx(x: Real) -> Real:
    half = x.equals(0).choose(0.5, _half_scaled(abs(x)))
    return (x < 0).choose(_bell(x, 1) - half, half) * 2


@in_double
def ndtr(x: Real) -> Real:
    return _half_erfc(x * -_ROOT_HALF, _bell(x, -0.5))


@in_double
def log_ndtr(x: Real) -> Real:
    half = _half_scaled(abs(x) * _ROOT_HALF)
    return (x < 0).choose(multiply_add(x * -0.5, x, log(half)), log1p(-half * _bell(x, -0.5)))
