"""sin, cos, tan and its inverse. The first two write |x| as k π/2 + r, and differ only at the end.

LLVM therefore computes the pair, which every derivative needs, for little more than one.
"""

from __future__ import annotations

import math

from undertow.engines.llvm.vector_math.coefficients import ARCTAN, COS, HALF_PI, SIN
from undertow.engines.llvm.vector_math.fallback import or_c_library
from undertow.engines.llvm.vector_math.reals import (
    DOUBLE,
    WIDENED,
    Bits,
    Real,
    multiply_add,
    nearest_integer,
    polynomial,
)

_LIMIT = 2.0**20 * math.pi / 2  # below it, k times a short piece of π/2 is exact


def _reduce(size: Real, k: Real) -> tuple[Real, Real | None]:
    """r, and in double precision what its rounding lost."""
    first, *middle, last = size.row(HALF_PI)
    r = multiply_add(k, -first, size)
    if not middle:
        return multiply_add(k, -last, r), None
    lost = k * -last
    for piece in middle:
        before, r = r, multiply_add(k, -piece, r)
        lost = lost + multiply_add(k, -piece, before - r)
    return r, lost


def _sine_of_size(x: Real, quarter_turns: int) -> Real:
    """sin(|x| + quarter_turns π/2), or NaN beyond the limit."""
    size = abs(x).to(DOUBLE if x.format is DOUBLE else WIDENED)
    size = (size < _LIMIT).choose(size, math.nan)
    k, quadrant = nearest_integer(size, 2 / math.pi)
    r, lost = _reduce(size, k)
    square = r * r
    odd = polynomial(square, SIN)
    even = multiply_add(square, polynomial(square, COS), -0.5)
    if lost is None:
        sine, cosine = multiply_add(r * square, odd, r), multiply_add(square, even, 1)
    else:
        sine = r + multiply_add(r * square, odd, lost)
        cosine = multiply_add(square, even, -r * lost) + 1
    quadrant = quadrant + quarter_turns
    return _flipped(quadrant.is_odd().choose(cosine, sine), quadrant << 62).to(x.format)


def _flipped(x: Real, bits: Bits) -> Real:
    return (x.bits() ^ bits.sign()).real()


def sin(x: Real) -> Real:
    return or_c_library(_flipped(_sine_of_size(x, 0), x.bits()), "sin", x)


def cos(x: Real) -> Real:
    return or_c_library(_sine_of_size(x, 1), "cos", x)


def tan(x: Real) -> Real:
    return or_c_library(_flipped(_sine_of_size(x, 0), x.bits()) / _sine_of_size(x, 1), "tan", x)


def _angle(up: Real, along: Real) -> Real:
    """In the first quadrant, measured from the nearer axis."""
    is_steep = up > along
    t = is_steep.choose(along, up) / is_steep.choose(up, along)
    square = t.at_least(2.0 ** -(t.format.fraction_bits // 2 + 2))  # subnormal powers are slow
    square = square * square
    angle = multiply_add(t * square, polynomial(square, ARCTAN), t)
    return is_steep.choose(math.pi / 2 - angle, angle)


def arctan(x: Real) -> Real:
    return _angle(abs(x), x.coerce(1)).intrinsic("copysign", x)


def arctan2(y: Real, x: Real) -> Real:
    angle = _angle(abs(y), abs(x))
    angle = (x < 0).choose(math.pi - angle, angle)
    return or_c_library(angle.intrinsic("copysign", y), "atan2", y, x)
