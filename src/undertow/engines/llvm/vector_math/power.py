"""x^y = exp(y log x). The exponential magnifies errors, so the logarithm needs extra digits.

The result is rounded from well within half an ulp, so powers such as 10^3 are exact.
"""

from __future__ import annotations

import math
from fractions import Fraction

from undertow.engines.llvm.vector_math.coefficients import LN2, LONG_LOG
from undertow.engines.llvm.vector_math.exponential import reduced_expm1
from undertow.engines.llvm.vector_math.fallback import or_c_library
from undertow.engines.llvm.vector_math.logarithm import log_of_parts, split
from undertow.engines.llvm.vector_math.reals import (
    DOUBLE,
    WIDENED,
    Condition,
    Real,
    multiply_add,
    nearest_integer,
    ordered_sum,
    polynomial,
)

_LARGEST_EXPONENT = 700.0  # its exponential and the reciprocal are normal numbers
_TWO_THIRDS_LOST = float(Fraction(2, 3) - Fraction(2 / 3))


def _exact_product(a: Real, b: Real | float) -> tuple[Real, Real]:
    product = a * b
    return product, a.intrinsic("fma", b, -product)


def _long_log(k: Real, f: Real) -> tuple[Real, Real]:
    """k ln 2 + 2 s + 2 s³/3 + ... for s = f / (2 + f), as two numbers that hold 64 bits."""
    divisor, divisor_lost = ordered_sum(f.coerce(2), f)
    reciprocal = f.coerce(1) / divisor
    s = f * reciprocal
    s_lost = multiply_add(-s, divisor_lost, multiply_add(-s, divisor, f)) * reciprocal

    square, square_lost = _exact_product(s, s)
    cube, cube_lost = _exact_product(square, s)
    cube_lost = multiply_add(square_lost, s, cube_lost)
    third, rest = _exact_product(cube, 2 / 3)
    rest = multiply_add(cube_lost, 2 / 3, rest)
    series = multiply_add(square, polynomial(square, LONG_LOG), _TWO_THIRDS_LOST)
    slope = multiply_add(multiply_add(square, square, square), 2, 2)  # of 2 atanh, at s
    rest = multiply_add(cube, series, multiply_add(s_lost, slope, rest))

    high, low = f.row(LN2)
    total, first_lost = ordered_sum(k * high, s + s)
    total, second_lost = ordered_sum(total, third)
    return ordered_sum(total, multiply_add(k, low, first_lost + second_lost) + rest)


def _positive_power(x: Real, y: Real) -> Real:
    """NaN unless `x` and the result are well within the positive normal numbers."""
    exponent, f = split(x)
    if x.format is DOUBLE:
        log, log_lost = _long_log(exponent.exponent(), f)
        product, lost = _exact_product(y, log)
        extra = multiply_add(y, log_lost, lost)
    else:
        product, extra = y * log_of_parts(exponent.exponent(), f), None
    k, scale = nearest_integer(product, 1 / math.log(2), x.format.bias)
    head, rest = reduced_expm1(product, k, extra)
    total, lost = ordered_sum(x.coerce(1), head)
    is_ordinary = (x > x.format.smallest_normal) & (x < math.inf)
    is_ordinary &= abs(product) < _LARGEST_EXPONENT
    return is_ordinary.choose((total + (lost + rest)) * scale.power_of_two(), math.nan)


def _long_power(x: Real, exponent: int) -> tuple[Real, Real]:
    """A product of `exponent` factors, and what its roundings lost."""
    if exponent == 2:
        return _exact_product(x, x)
    half, half_lost = _long_power(x, exponent - 1 if exponent % 2 else exponent // 2)
    product, lost = _exact_product(half, x if exponent % 2 else half)
    return product, multiply_add(half_lost, x if exponent % 2 else half + half, lost)


def rounded_once(product: Real, x: Real, exponent: int) -> Real:
    """A whole power. Near the ends of the range, `product`, the plain one, has to do."""
    result, lost = _long_power(x.to(DOUBLE), abs(exponent))
    is_ordinary = (abs(result) > 1e-280) & (abs(result) < 1e280)
    if exponent < 0:
        inverse = result.coerce(1) / result
        residue = (-inverse).intrinsic("fma", result, 1) - inverse * lost
        result, lost = inverse, inverse * residue
    return is_ordinary.choose(result + lost, product.to(DOUBLE)).to(x.format)


def by_a_root(x: Real, exponent: float) -> Real:
    """For a small odd number of halves."""
    x = x.equals(-math.inf).choose(math.inf, x + 0)
    result = x.intrinsic("sqrt")
    if exponent < 0:  # first, so that no product on the way leaves the range before the result does
        result = x.coerce(1) / result
        x = result * result
    for _ in range(int(abs(exponent))):
        result *= x
    return result


def _is_whole(x: Real) -> Condition:
    return x.intrinsic("trunc").equals(x)


def power(x: Real, y: Real) -> Real:
    if x.format is DOUBLE and not x.assembler.mathematics.has_fused_multiply_add:
        return x.intrinsic("pow", y)  # exact products would cost more than vectors save
    format = DOUBLE if x.format is DOUBLE else WIDENED
    size = _positive_power(abs(x).to(format), y.to(format)).to(x.format)
    size = (x.equals(0) & (y > 0)).choose(0, size)
    power_of_minus_one = _is_whole(y * 0.5).choose(1, -1)
    power_of_minus_one = _is_whole(y).choose(power_of_minus_one, math.nan)
    is_negative = x.coerce(1).intrinsic("copysign", x) < 0
    return or_c_library(size * is_negative.choose(power_of_minus_one, 1), "pow", x, y)


def hypot(x: Real, y: Real) -> Real:
    """The C library has the squares that leave the range."""
    squares = multiply_add(x, x, y * y)
    is_ordinary = (squares > x.format.smallest_normal**0.7) & (squares < math.inf)
    is_ordinary |= x.equals(0) & y.equals(0)
    return or_c_library(is_ordinary.choose(squares.intrinsic("sqrt"), math.nan), "hypot", x, y)
