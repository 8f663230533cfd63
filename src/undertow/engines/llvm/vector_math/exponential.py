"""exp, expm1, tanh and erf. Each writes an exponent as k ln 2 + r, with |r| <= ln 2 / 2."""

from __future__ import annotations

import math

from undertow.engines.llvm.vector_math.coefficients import ERF, ERFC, EXP, LN2, TANH
from undertow.engines.llvm.vector_math.fallback import or_c_library
from undertow.engines.llvm.vector_math.reals import Real, multiply_add, nearest_integer, polynomial

_LN2 = math.log(2)


def reduced_expm1(x: Real, k: Real, extra: Real | None = None) -> tuple[Real, Real]:
    """expm1(x + extra - k ln 2), as an exact leading part and a smaller rest."""
    high, low = x.row(LN2)
    head = multiply_add(k, -high, x)
    tail = k * -low if extra is None else multiply_add(k, -low, extra)
    r = head + tail
    return head, multiply_add(r * r, polynomial(r, EXP), tail)


def exp(x: Real) -> Real:
    bias = x.format.bias
    x = x.at_least(-(bias + x.format.fraction_bits + 2) * _LN2).at_most((bias + 2) * _LN2)
    k, exponent = nearest_integer(x, 1 / _LN2, 2 * bias)
    head, rest = reduced_expm1(x, k)
    half = exponent.do("lshr", 1)  # 2^k itself may be out of range, so it comes in two factors
    factor = half.power_of_two()
    return multiply_add(head + rest, factor, factor) * (exponent - half).power_of_two()


def expm1(x: Real) -> Real:
    bias, digits = x.format.bias, x.format.fraction_bits + 1
    bounded = x.at_least(-(digits + 3) * _LN2).at_most((bias + 1.25) * _LN2)
    k, exponent = nearest_integer(bounded, 1 / _LN2, bias - 1)
    head, rest = reduced_expm1(bounded, k)
    scale = exponent.power_of_two()  # half of 2^k, which may overflow when the result does not
    half = multiply_add(scale, rest, multiply_add(scale, head, scale - 0.5))
    return (abs(x) < 2.0 ** -(digits + 1)).choose(x, half + half)


def sinh(x: Real) -> Real:
    grown = expm1(abs(x))
    size = (grown + grown / (grown + 1)) * 0.5  # NaN once that overflows
    return or_c_library(size.intrinsic("copysign", x), "sinh", x)


def cosh(x: Real) -> Real:
    grown = expm1(abs(x))
    return or_c_library(multiply_add(grown * 0.5, grown / (grown + 1), 1), "cosh", x)


def _tanh_parts(x: Real) -> tuple[Real, Real, Real, Real]:
    """With |x| = k ln 2 / 2 + r: u = 2^-k, t = tanh r in two parts, and 1 / ((1 + u) + (1 - u) t).

    LLVM computes these once where a function and its slope are wanted together.
    """
    size = abs(x).at_most(x.format.bias * _LN2 / 2)  # where u becomes zero
    minus_k, exponent = nearest_integer(size, -2 / _LN2, x.format.bias)
    high, low = x.row(LN2)
    head, tail = multiply_add(minus_k, high / 2, size), minus_k * (low / 2)
    r = head + tail
    square = r * r
    rest = multiply_add(r * square, polynomial(square, TANH), tail)
    u = exponent.power_of_two()
    return u, head, rest, u.coerce(1.0) / multiply_add(1 - u, head + rest, u + 1)


def tanh(x: Real) -> Real:
    """The addition formula gives

        tanh |x| = ((1 - u) + (1 + u) t) / ((1 + u) + (1 - u) t).

    That is near (1 - u)^2. Only the difference is divided, which shrinks the rounding errors.
    """
    u, head, rest, inverse = _tanh_parts(x)
    below, above = 1 - u, u + 1
    guess = below * below
    slope = multiply_add(-guess, below, above)
    tiny = u.at_least(2.0 ** -(x.format.fraction_bits + 5))  # subnormal products are slow
    excess = multiply_add(slope, rest, multiply_add(slope, head, below * (tiny * tiny)))
    return multiply_add(excess, inverse, guess).intrinsic("copysign", x)


def tanh_slope(x: Real) -> Real:
    """4 u (1 - t^2) / ((1 + u) + (1 - u) t)^2"""
    u, head, rest, inverse = _tanh_parts(x)
    t = head + rest
    return (u * 4) * (multiply_add(-t, t, 1.0) * (inverse * inverse))


def erf(x: Real) -> Real:
    """Beyond 1 the complement is small, which shrinks its rounding errors. Beyond 6 it is lost."""
    size = abs(x).at_most(6.0)
    square = size * size
    near = multiply_add(size, polynomial(square, ERF), size)
    far = multiply_add(-exp(-square), polynomial((size - 2) / (size + 2), ERFC), 1.0)
    return (size < 1).choose(near, far).intrinsic("copysign", x)
