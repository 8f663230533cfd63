"""Complex functions in real arithmetic, with NumPy's branch cuts and signs of zero.

Where a formula has cases, each is analytic on its own side, so derivatives hold on the borders.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.ufuncs import choose


class Parts(NamedTuple):
    """Real numbers or arrays of one dtype, which broadcast together."""

    x: Any
    y: Any


def _constant(like: Parts, real: float) -> Parts:
    return Parts(like.x.dtype.type(real), like.x.dtype.type(0))


def where(condition: Any, a: Parts, b: Parts) -> Parts:
    return Parts(choose(condition, a.x, b.x), choose(condition, a.y, b.y))


def add(a: Parts, b: Parts) -> Parts:
    return Parts(a.x + b.x, a.y + b.y)


def subtract(a: Parts, b: Parts) -> Parts:
    return Parts(a.x - b.x, a.y - b.y)


def negative(z: Parts) -> Parts:
    return Parts(-z.x, -z.y)


def conjugate(z: Parts) -> Parts:
    return Parts(z.x, -z.y)


def scaled(z: Parts, factor: Any) -> Parts:
    return Parts(z.x * factor, z.y * factor)


def multiply(a: Parts, b: Parts) -> Parts:
    return Parts(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)


def divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, which squares nothing and so does not overflow."""
    is_steep, one = abs(b.x) < abs(b.y), b.x.dtype.type(1)
    large, small = where(is_steep, Parts(b.y, b.x), b)
    ratio = small / choose(large == 0, one, large)  # so that 1 / 0 is infinite, as in NumPy
    u, v = where(is_steep, Parts(ratio, one), Parts(one, ratio))
    size = large + small * ratio
    return Parts((a.x * u + a.y * v) / size, (a.y * u - a.x * v) / size)


def reciprocal(z: Parts) -> Parts:
    return divide(_constant(z, 1), z)


def absolute(z: Parts) -> Any:
    return np.hypot(z.x, z.y)


def is_zero(z: Parts) -> Any:
    return (z.x == 0) & (z.y == 0)


def sign(z: Parts) -> Parts:
    size = absolute(z)
    return where(size == 0, _constant(z, 0), Parts(z.x / size, z.y / size))


def _product(size: Any, unit: Any, rest: Any) -> Any:
    """The size comes in two factors. A sine of zero beats an infinity, as it does in C."""
    product = size * unit * rest
    return with_value(product, choose(without_gradient(unit) == 0, unit, product))


def _halved(x: Any) -> tuple[Any, Any]:
    """Where `exp(x)` may overflow though a part of the result does not, half of `x`."""
    is_large = abs(without_gradient(x)) > math.log(np.finfo(x.dtype).max) - 1
    return is_large, choose(is_large, x / 2, x)


def exp(z: Parts) -> Parts:
    is_large, x = _halved(z.x)
    size = np.exp(x)
    rest = choose(is_large, size, 1)
    return Parts(size * np.cos(z.y) * rest, _product(size, np.sin(z.y), rest))


def expm1(z: Parts) -> Parts:
    return Parts(np.expm1(z.x) * np.cos(z.y) - 2 * np.sin(z.y / 2) ** 2, np.exp(z.x) * np.sin(z.y))


def log(z: Parts) -> Parts:
    return Parts(np.log(absolute(z)), np.arctan2(z.y, z.x))


def log1p(z: Parts) -> Parts:
    far = log(Parts(1 + z.x, z.y))
    near = np.log1p(z.x * (2 + z.x) + z.y * z.y) / 2
    return Parts(choose(abs(z.x) + abs(z.y) < 0.5, near, far.x), far.y)


def sqrt(z: Parts) -> Parts:
    is_right = z.x >= 0
    larger = np.sqrt(absolute(z) / 2 + choose(is_right, z.x, -z.x) / 2)
    smaller = choose(larger == 0, z.y, z.y / (2 * larger))
    side = np.copysign(z.y.dtype.type(1), z.y)
    return where(is_right, Parts(larger, smaller), Parts(side * smaller, side * larger))


def power(z: Parts, w: Parts) -> Parts:
    at_zero = _constant(z, 0)  # where the logarithm fails, products give two derivatives
    for n, product in enumerate([_constant(z, 1), z, multiply(z, z)]):
        at_zero = where((w.x == n) & (w.y == 0), product, at_zero)
    is_defined_at_zero = (w.x > 0) | is_zero(w)
    return where(is_zero(z) & is_defined_at_zero, at_zero, exp(multiply(w, log(z))))


def _turned(z: Parts) -> Parts:
    """i z"""
    return Parts(-z.y, z.x)


def _turned_back(z: Parts) -> Parts:
    return Parts(z.y, -z.x)


def _hyperbolic(x: Any) -> tuple[Any, Any, Any]:
    """The sine and cosine, and a factor that both lack."""
    is_large, x = _halved(x)
    cosine = np.cosh(x)
    return np.sinh(x), cosine, choose(is_large, 2 * cosine, 1)


def sinh(z: Parts) -> Parts:
    sine, cosine, rest = _hyperbolic(z.x)
    return Parts(sine * np.cos(z.y) * rest, _product(cosine, np.sin(z.y), rest))


def cosh(z: Parts) -> Parts:
    sine, cosine, rest = _hyperbolic(z.x)
    side = np.copysign(z.x.dtype.type(1), without_gradient(z.x))
    return Parts(cosine * np.cos(z.y) * rest, side * _product(side * sine, np.sin(z.y), rest))


def tanh(z: Parts) -> Parts:
    t, slope = np.tanh(z.x), np.tan(z.y)
    size = 1 + (t * slope) ** 2
    return Parts(t * (1 + slope**2) / size, slope / np.cosh(z.x) ** 2 / size)


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions".


def _roots_about_one(z: Parts) -> tuple[Parts, Parts]:
    return sqrt(Parts(1 - z.x, -z.y)), sqrt(Parts(1 + z.x, z.y))


def arcsin(z: Parts) -> Parts:
    a, b = _roots_about_one(z)
    return Parts(np.arctan2(z.x, a.x * b.x - a.y * b.y), np.arcsinh(a.x * b.y - a.y * b.x))


def arccos(z: Parts) -> Parts:
    a, b = _roots_about_one(z)
    return Parts(2 * np.arctan2(a.x, b.x), np.arcsinh(b.x * a.y - b.y * a.x))


def arccosh(z: Parts) -> Parts:
    a, b = sqrt(Parts(z.x - 1, z.y)), sqrt(Parts(z.x + 1, z.y))
    return Parts(np.arcsinh(a.x * b.x + a.y * b.y), 2 * np.arctan2(a.y, b.x))


def arctanh(z: Parts) -> Parts:
    return scaled(subtract(log1p(z), log1p(negative(z))), 0.5)


def equal(a: Parts, b: Parts) -> Any:
    return (a.x == b.x) & (a.y == b.y)


def less(a: Parts, b: Parts) -> Any:
    """NumPy orders by the real part, then the imaginary one."""
    return ((a.x < b.x) & ~np.isnan(a.y) & ~np.isnan(b.y)) | ((a.x == b.x) & (a.y < b.y))


def isnan(z: Parts) -> Any:
    return np.isnan(z.x) | np.isnan(z.y)


def isfinite(z: Parts) -> Any:
    return np.isfinite(z.x) & np.isfinite(z.y)


# At an infinity or an overflow these can give a NaN where NumPy has a limit.
HAVE_LIMITS = frozenset(
    getattr(np, name)
    for name in "sign sqrt power float_power exp exp2 expm1 sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh".split()
)
FORMULAS: dict[np.ufunc, Any] = {
    np.add: add, np.subtract: subtract, np.multiply: multiply, np.divide: divide,
    np.negative: negative, np.conjugate: conjugate, np.reciprocal: reciprocal,
    np.absolute: absolute, np.sign: sign, np.sqrt: sqrt, np.power: power, np.float_power: power,
    np.exp: exp, np.expm1: expm1, np.log: log, np.log1p: log1p,
    np.sinh: sinh, np.cosh: cosh, np.tanh: tanh,
    np.arcsin: arcsin, np.arccos: arccos, np.arccosh: arccosh, np.arctanh: arctanh,
    np.equal: equal, np.less: less, np.isnan: isnan, np.isfinite: isfinite,
    np.positive: lambda z: z,
    np.square: lambda z: multiply(z, z),
    np.rint: lambda z: Parts(np.rint(z.x), np.rint(z.y)),
    np.exp2: lambda z: exp(scaled(z, math.log(2))),
    np.log2: lambda z: scaled(log(z), 1 / math.log(2)),
    np.log10: lambda z: scaled(log(z), 1 / math.log(10)),
    np.sin: lambda z: _turned_back(sinh(_turned(z))),
    np.cos: lambda z: cosh(_turned(z)),
    np.tan: lambda z: _turned_back(tanh(_turned(z))),
    np.arcsinh: lambda z: _turned_back(arcsin(_turned(z))),
    np.arctan: lambda z: _turned_back(arctanh(_turned(z))),
    np.not_equal: lambda a, b: ~equal(a, b),
    np.greater: lambda a, b: less(b, a),
    np.less_equal: lambda a, b: less(a, b) | equal(a, b),
    np.greater_equal: lambda a, b: less(b, a) | equal(a, b),
    np.maximum: lambda a, b: where(less(a, b) | (isnan(b) & ~isnan(a)), b, a),
    np.minimum: lambda a, b: where(less(b, a) | (isnan(b) & ~isnan(a)), b, a),
    np.isinf: lambda z: np.isinf(z.x) | np.isinf(z.y),
    np.logical_not: is_zero,
}  # fmt: skip
