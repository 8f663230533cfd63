"""The exact remainder of a division, which the C library finds with a slow loop."""

from __future__ import annotations

import math

from undertow.engines.llvm.vector_math.fallback import or_c_library
from undertow.engines.llvm.vector_math.reals import Real, multiply_add


def fmod(a: Real, b: Real) -> Real:
    """A small quotient, truncated, is right or one too large. Either leaves an exact rest."""
    if not a.assembler.mathematics.has_fused_multiply_add:
        return a.do("frem", b)
    dividend, divisor = abs(a), abs(b)
    quotient = (dividend / divisor).intrinsic("trunc")
    quotient = (quotient < 2.0**a.format.fraction_bits).choose(quotient, math.nan)
    rest = multiply_add(-quotient, divisor, dividend)
    rest = (rest < 0).choose(rest + divisor, rest)
    return or_c_library(rest.intrinsic("copysign", a), "fmod", a, b)
