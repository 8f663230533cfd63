"""log and log1p. Each writes its argument as 2^k (1 + f), with 1 + f between √½ and √2."""

from __future__ import annotations

import math

from undertow.engines.llvm.vector_math.coefficients import LN2, LOG
from undertow.engines.llvm.vector_math.reals import Bits, Real, multiply_add, polynomial


def split(x: Real) -> tuple[Bits, Real]:
    """k, in the place of an exponent, and f. `x` is positive and normal."""
    bits = x.bits()
    k = (bits - x.coerce(math.sqrt(0.5)).bits()) & -(1 << x.format.fraction_bits)
    return k, (bits - k).real() - 1


def log_of_parts(k: Real, f: Real) -> Real:
    """log(1 + f) = 2 atanh s for s = f / (2 + f), and 2 s = f - f²/2 + s f²/2."""
    high, low = f.row(LN2)
    s = f / (f + 2)
    square, half_f_squared = s * s, f * 0.5 * f
    series = multiply_add(square, polynomial(square, LOG), half_f_squared)
    return multiply_add(k, high, f - (half_f_squared - multiply_add(s, series, k * low)))


def _with_limits(x: Real, result: Real) -> Real:
    """`result` is log x wherever that is finite."""
    result = (x < math.inf).choose(result, x)
    return x.compare("ole", 0).choose(x.equals(0).choose(-math.inf, math.nan), result)


def log(x: Real) -> Real:
    shift, is_subnormal = x.format.fraction_bits, x < x.format.smallest_normal
    k, f = split(x * is_subnormal.choose(2.0**shift, 1))
    return _with_limits(x, log_of_parts(k.exponent() - is_subnormal.choose(shift, 0), f))


def log1p(x: Real) -> Real:
    total = x + 1
    k, f = split(total)
    lost = x - (total - 1)
    # For the largest k, 2^-k wraps round to -inf. What was lost no longer matters there.
    scale = (x.coerce(1).bits() - k).real().at_least(0)
    result = _with_limits(total, log_of_parts(k.exponent(), multiply_add(lost, scale, f)))
    return result.intrinsic("copysign", x)
