"""Elementwise functions of real numbers."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir.arithmetic import elementwise, scale
from undertow.ir.doubts import choice, kink, pole
from undertow.ir.nodes import BOOL, Bounds, Primitive, Trait

_ANY = [-1.3, 0.0, 2.5]
_POSITIVE = [0.2, 7.0]
_WITHIN_ONE = [-0.6, 0.0, 0.3]
_PAIRS = [(0.7, -2.0), (-3.4, 1.5), (5.0, 1.3)]
_INTEGERS = [(6, 3), (-7, 2)]

POLE_AT_ZERO = [pole(lambda x, *_: x == 0)]
POLES_AT_ONE = [pole(lambda x: abs(x) == 1)]
_POLE_AT_ORIGIN = [pole(lambda a, b: (a == 0) & (b == 0))]
_KINK_AT_ZERO = [kink(lambda x: x == 0)]
_KINKS_AT_INTEGERS = [kink(lambda x: x == np.rint(x))]
_KINKS_AT_MULTIPLES = [kink(lambda a, b: a == b * np.rint(a / b))]

divide = elementwise(
    np.divide,
    lambda a, b, out: (1 / b, -out * (1 / b)),
    special=[pole(lambda a, b: b == 0)],
    traits=Trait.MAY_UNDERFLOW | Trait.SHOWS_FIRST_INFINITY,
    cases=_PAIRS,
)
power = elementwise(
    np.power,
    lambda x, p, out: (scale(p, x ** (p - 1)), scale(out, np.log(x))),
    special=POLE_AT_ZERO,
    traits=Trait.MAY_UNDERFLOW,
    cases=[(0.7, -2.0), (2.0, 0.5)],
)
# `x ** exponent`, given as a product too. That carries the derivatives, and an engine may take it
# for the value wherever the last bits do not matter.
multiplied_power = elementwise(
    lambda product, x, exponent: np.power(x, x.dtype.type(exponent)),
    lambda product, x, exponent: (1, None),
    name="multiplied_power",
    cheap=True,
    traits=Trait.MAY_UNDERFLOW | Trait.SHOWS_FIRST_INFINITY,
)
elementwise(
    np.absolute,
    lambda x: np.sign(x),
    cheap=True,
    special=_KINK_AT_ZERO,
    traits=Trait.EXACT | Trait.SHOWS_INFINITY,
    cases=[-1.3, 2.5],
)
elementwise(
    np.sqrt,
    lambda x, out: 0.5 / out,
    special=POLE_AT_ZERO,
    traits=Trait.SHOWS_INFINITY,
    cases=_POSITIVE,
)
elementwise(np.cbrt, lambda x, out: 1 / (3 * out * out), special=POLE_AT_ZERO, cases=[-8.0, 0.3])
elementwise(np.exp, lambda x, out: out, traits=Trait.MAY_UNDERFLOW, cases=_ANY)
elementwise(np.exp2, lambda x, out: out * math.log(2), traits=Trait.MAY_UNDERFLOW, cases=_ANY)
elementwise(np.expm1, lambda x: np.exp(x), cases=[*_ANY, -30.0])
elementwise(
    np.log, lambda x: 1 / x, special=POLE_AT_ZERO, traits=Trait.SHOWS_INFINITY, cases=_POSITIVE
)
elementwise(np.log2, lambda x: 1 / (x * math.log(2)), special=POLE_AT_ZERO, cases=_POSITIVE)
elementwise(np.log10, lambda x: 1 / (x * math.log(10)), special=POLE_AT_ZERO, cases=_POSITIVE)
elementwise(np.log1p, lambda x: 1 / (1 + x), special=POLES_AT_ONE, cases=[-0.5, 0.0, 9.0])
elementwise(np.sin, lambda x: np.cos(x), traits=Trait.SHOWS_INFINITY, cases=_ANY)
elementwise(np.cos, lambda x: -np.sin(x), traits=Trait.SHOWS_INFINITY, cases=_ANY)
elementwise(np.tan, lambda x, out: 1 + out * out, cases=_ANY)
elementwise(
    np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x)), special=POLES_AT_ONE, cases=_WITHIN_ONE
)
elementwise(
    np.arccos, lambda x: -1 / np.sqrt((1 - x) * (1 + x)), special=POLES_AT_ONE, cases=_WITHIN_ONE
)
elementwise(np.arctan, lambda x: 1 / (1 + x * x), cases=_ANY)
elementwise(np.sinh, lambda x: np.cosh(x), cases=_ANY)
elementwise(np.cosh, lambda x: np.sinh(x), cases=_ANY)
elementwise(np.tanh, lambda x: tanh_slope(x), cases=_ANY)
# 1 - tanh(x) ** 2 would lose all its digits in the tails.
tanh_slope: Primitive = elementwise(
    lambda x: np.square(1 / np.cosh(x)),
    lambda x, out: -2 * out * np.tanh(x),
    name="tanh_slope",
    cases=[*_ANY, 30.0],
)
elementwise(np.arcsinh, lambda x: 1 / np.hypot(x, 1), cases=_ANY)
elementwise(
    np.arccosh,
    lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    special=POLES_AT_ONE,
    cases=[1.2, 7.0],
)
elementwise(np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)), special=POLES_AT_ONE, cases=_WITHIN_ONE)
elementwise(
    np.hypot,
    lambda a, b, out: (scale(a, 1 / out), scale(b, 1 / out)),
    special=_POLE_AT_ORIGIN,
    cases=_PAIRS,
)
elementwise(
    np.arctan2,
    lambda y, x: (x / (r := np.hypot(x, y)) / r, -y / r / r),
    special=_POLE_AT_ORIGIN,
    cases=_PAIRS,
)
elementwise(
    np.copysign,
    lambda a, b, out: (np.sign(a) * np.sign(out), None),
    cheap=True,
    special=[kink(lambda a, b: (a == 0) | (b == 0))],
    traits=Trait.EXACT | Trait.HIDES_NAN,
    cases=_PAIRS,
)
elementwise(
    np.fmod,
    lambda a, b, out: (1, np.rint((out - a) / b)),
    special=_KINKS_AT_MULTIPLES,
    cases=_PAIRS + _INTEGERS,
)
elementwise(np.nextafter, lambda a, b: (1, None), cases=_PAIRS)
elementwise(np.spacing, cases=[-1.3, 2.5])
binary_exponent = elementwise(
    lambda x: np.frexp(x)[1], name="binary_exponent", returns=np.dtype(np.intc), cases=[-1.3, 9.0]
)


def _revalued(x: Any, value: Any) -> Any:
    return np.where(np.True_, value, x)[()]


# The derivatives of `x`, around another value.
revalued = elementwise(
    _revalued, lambda x, value: (1, None), name="revalued", expand=_revalued, cheap=True
)


def _logaddexp(a: Any, b: Any) -> Any:
    gap = np.where(a == b, 0, -abs(a - b))  # equal infinities have no difference
    return np.maximum(a, b) + np.log1p(np.exp(gap))


elementwise(
    np.logaddexp,
    lambda a, b: (1 / (1 + np.exp(b - a)), 1 / (1 + np.exp(a - b))),
    expand=_logaddexp,
    cases=[*_PAIRS, (0.0, 0.0), (0.0, 800.0)],
)


def _remainder_bounds(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, b[1] - 1) if b[0] > 0 else None


def _quotient_bounds(a: Bounds, b: Bounds) -> Bounds | None:
    corners = [x // y for x in a for y in b] if b[0] > 0 else None
    return (min(corners), max(corners)) if corners else None


elementwise(
    np.remainder,
    lambda a, b: (1, -(a // b)),
    bounds=_remainder_bounds,
    special=_KINKS_AT_MULTIPLES,
    cases=_PAIRS + _INTEGERS[1:],
)
floor_divide = elementwise(
    np.floor_divide, bounds=_quotient_bounds, special=_KINKS_AT_MULTIPLES, cases=_PAIRS + _INTEGERS
)

for _step, _steps in (
    (np.sign, _KINK_AT_ZERO),
    *((_rounding, _KINKS_AT_INTEGERS) for _rounding in (np.floor, np.ceil, np.trunc)),
    (np.rint, [kink(lambda x: abs(x - np.rint(x)) == 0.5)]),
):
    elementwise(_step, cheap=True, special=_steps, traits=Trait.EXACT, cases=[-1.3, 0.4, 2.7])
# A test for NaN or infinity is how a program mends 0 / 0 and the like afterwards.
for _test, _holds in (
    (np.isnan, lambda x: np.isnan(x)),
    (np.isinf, lambda x: np.isinf(x)),
    (np.isfinite, lambda x: ~np.isfinite(x)),
    (np.signbit, lambda x: x == 0),
):
    elementwise(
        _test, returns=BOOL, cheap=True, special=[choice(_holds)], cases=[-1.3, np.inf, np.nan]
    )
for _bitwise in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
    elementwise(_bitwise, cheap=True, cases=_INTEGERS)
for _shift in (np.left_shift, np.right_shift):
    elementwise(_shift, cheap=True, cases=[*_INTEGERS, (-5, 70)])
elementwise(np.invert, cheap=True, cases=[5, -1])


def special(name: str, partials: Callable[..., Any], **fields: Any) -> Primitive:
    """A function of `scipy.special`, which is imported when it is first evaluated."""

    def evaluate(*operands: Any) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)(*operands)

    return elementwise(evaluate, partials, name=name, **fields)


_POLES = [pole(lambda x: (x <= 0) & (x == np.rint(x)))]
_ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = special("erf", lambda x: _ERF_SLOPE * np.exp(-x * x), cases=_ANY)
erfc = special("erfc", lambda x: -_ERF_SLOPE * np.exp(-x * x), cases=_ANY)
gamma = special("gamma", lambda x, out: out * digamma(x), special=_POLES, cases=[-1.5, *_POSITIVE])
gammaln = special("gammaln", lambda x: digamma(x), special=_POLES, cases=[-1.5, *_POSITIVE])
digamma: Primitive = special(
    "digamma", lambda x: polygamma(x, order=1), special=_POLES, cases=[-1.5, *_POSITIVE]
)


def _polygamma(x: Any, order: int) -> Any:
    return importlib.import_module("scipy.special").polygamma(order, x).astype(x.dtype)[()]


_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)  # B14 down to B2
_SHIFT = 10  # beyond which the asymptotic series is exact to double precision


def _trigamma(x: Any, order: int) -> Any:
    if order != 1:
        return NotImplemented
    z = np.where(x < 0, 1 - x, x)[()]
    r = 1 / (z + _SHIFT)
    total = r * (1 + r / 2 + _even_series(r * r, _BERNOULLI)) + _inverse_squares(z, _SHIFT)
    reflected = (math.pi / np.sin(math.pi * (x - np.rint(x)))) ** 2 - total
    return np.where(x < 0, reflected, total)[()]


# Recursion unrolls, where a staged loop would make an array on every trip.
def _even_series(square: Any, numbers: tuple[float, ...]) -> Any:
    return (_even_series(square, numbers[:-1]) + numbers[-1]) * square if numbers else 0


def _inverse_squares(z: Any, count: int) -> Any:
    return 1 / (z * z) + _inverse_squares(z + 1, count - 1) if count else 0


polygamma: Primitive = elementwise(
    _polygamma,
    lambda x, order: polygamma(x, order=order + 1),
    name="polygamma",
    expand=_trigamma,
    cases=[(0.7, {"order": 1}), (np.array([-2.4, 30.0]), {"order": 1}), (3.0, {"order": 2})],
)
