"""The ufuncs of `scipy.special` that SciPy itself has to evaluate, on whole arrays.

They take or give complex numbers, give several results, or are private. One primitive gives
one real part of one result. Its rule calls those ufuncs again.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from undertow.errors import MissingRuleError
from undertow.ir.arithmetic import elementwise, scale
from undertow.primitives.parameter_slopes import by_differences, choose, rate_by_order
from undertow.primitives.special import AT_AN_EDGE, asymptotic_tail, elliptic_slope

Slope = Callable[..., Any] | None  # by one argument, from all of them. It may give several.
_ROOT_PI = math.sqrt(math.pi)


def ufunc_named(name: str) -> Any:
    return getattr(special._ufuncs, name)


def _bessel(name: str, below: int, above: int, scaling: Any = None) -> tuple[Slope, Slope]:
    """The slope by the argument is a signed mean of the neighbouring orders."""
    function = getattr(special, name)

    def by_argument(v: Any, z: Any) -> Any:
        slope = (below * function(v - 1, z) + above * function(v + 1, z)) / 2
        return slope if scaling is None else slope + scaling * function(v, z)

    def by_order(v: Any, z: Any) -> Any:
        return by_differences(lambda order: function(order, z), v, rate_by_order(v, abs(z)))

    return by_order, by_argument


def _faddeeva_slope(z: Any) -> Any:
    """Far out the two terms of the closed form cancel."""
    is_far = (abs(z) > 50) & (z.imag >= 0)
    far = choose(is_far, z, 50.0)
    series = asymptotic_tail(0.5 / (far * far)) * (-2j / _ROOT_PI)
    return choose(is_far, series, 2j / _ROOT_PI - 2 * z * special.wofz(z))


def _lambert_slope(k: Any, z: Any) -> Any:
    is_complex = np.iscomplexobj(z)
    operands = (k, z.real, z.imag) if is_complex else (k, z)
    part = functools.partial(
        special_part, *operands, function="lambertw", is_complex=is_complex, result=0
    )
    w = part(is_real=True) + 1j * part(is_real=False)
    return np.exp(-w) / (1 + w)


def _airy_slopes(z: Any) -> Any:
    ai, ai_slope, bi, bi_slope = special.airy(z)
    return ai_slope, z * ai, bi_slope, z * bi


def _jacobi_slopes(by_parameter: bool, u: Any, m: Any) -> Any:
    """The amplitude inverts the elliptic integral, and the others follow from it."""
    sn, cn, dn, amplitude = special.ellipj(u, m)
    turn = -dn * elliptic_slope(special.ellipkinc, amplitude, m) if by_parameter else dn
    of_dn = -(m * sn * cn * turn + by_parameter * sn * sn / 2) / dn
    return cn * turn, -sn * turn, of_dn, turn


def _fresnel_slopes(z: Any) -> Any:
    return np.sin(math.pi / 2 * z * z), np.cos(math.pi / 2 * z * z)


def _sine_integral_slopes(z: Any) -> Any:
    """Both level off along the real axis."""
    z, is_far = choose(np.isinf(z.real), 1.0, z), np.isinf(z.real)
    return choose(is_far, 0.0, np.sinc(z / math.pi)), choose(is_far, 0.0, np.cos(z) / z)


def _skew_normal_slopes(name: str, sign: int) -> tuple[Slope, ...]:
    """Of a quantile, by the level, the location, the scale and the shape."""

    def slope(position: int, q: Any, loc: Any, width: Any, a: Any) -> Any:
        z = (ufunc_named(name)(q, loc, width, a) - loc) / width
        if position in (1, 2):
            return z if position == 2 else 0 * z + 1
        logarithm = math.log(2 / math.pi) / 2 - z * z / 2 + special.log_ndtr(a * z)
        if position == 0:
            return sign * width * np.exp(-logarithm)
        return width * np.exp(-z * z * (1 + a * a) / 2 - logarithm) / (math.pi * (1 + a * a))

    return tuple(functools.partial(slope, k) for k in range(4))


def _inverse_gaussian_slopes(name: str, sign: int) -> tuple[Slope, ...]:
    """Of a quantile, by the level, the mean and the shape."""

    def slope(position: int, q: Any, mean: Any, shape: Any) -> Any:
        x = ufunc_named(name)(q, mean, shape)
        logarithm = np.log(shape / (2 * math.pi * x**3)) / 2 - shape * (x / mean - 1) ** 2 / (2 * x)
        if position == 0:
            return sign * np.exp(-logarithm)
        mirrored = 2 * shape / mean + special.log_ndtr(-np.sqrt(shape / x) * (x / mean + 1))
        by_mean = 2 * shape / mean**2 * np.exp(mirrored - logarithm)
        return by_mean if position == 1 else (x - mean * by_mean) / shape  # all three scale alike

    return tuple(functools.partial(slope, k) for k in range(3))


PRIVATE = {
    f"_{family}_{side}": slopes(f"_{family}_{side}", sign)
    for family, slopes in (
        ("skewnorm", _skew_normal_slopes),
        ("invgauss", _inverse_gaussian_slopes),
    )
    for side, sign in (("ppf", 1), ("isf", -1))
}
SLOPES: dict[str, tuple[Slope, ...]] = {
    "jv": _bessel("jv", 1, -1),
    "yv": _bessel("yv", 1, -1),
    "iv": _bessel("iv", 1, 1),
    "kv": _bessel("kv", -1, -1),
    "kve": _bessel("kve", -1, -1, 1),
    "hankel1": _bessel("hankel1", 1, -1),
    "hankel2": _bessel("hankel2", 1, -1),
    "hankel1e": _bessel("hankel1e", 1, -1, -1j),
    "hankel2e": _bessel("hankel2e", 1, -1, 1j),
    "wofz": (_faddeeva_slope,),
    "erf": (lambda z: np.exp(-z * z) * (2 / _ROOT_PI),),
    "erfc": (lambda z: np.exp(-z * z) * (-2 / _ROOT_PI),),
    "erfi": (lambda z: np.exp(z * z) * (2 / _ROOT_PI),),
    "erfcx": (lambda z: 1j * _faddeeva_slope(1j * z),),
    "exp1": (lambda z: -np.exp(-z) / z,),
    "expi": (lambda z: np.exp(z) / z,),
    "lambertw": (None, _lambert_slope),
    "airy": (_airy_slopes,),
    "ellipj": tuple(functools.partial(_jacobi_slopes, x) for x in (False, True)),
    "fresnel": (_fresnel_slopes,),
    "sici": (_sine_integral_slopes,),
}


def joined(x: Any, y: Any) -> Any:
    """A sum with 1j would lose a zero's sign, and hide from Taylor mode that it has met them."""
    z = np.empty(np.broadcast(x, y).shape, np.result_type(x, 1j))
    z.real, z.imag = x, y
    return z


def _part(*operands: Any, function: str, is_complex: bool, result: int, is_real: bool) -> Any:
    given = [*operands[:-2], joined(*operands[-2:])] if is_complex else operands
    if function == "lambertw":
        found = special.lambertw(given[1], np.asarray(given[0]).astype(np.long))
    else:
        found = ufunc_named(function)(*given)
    found = found[result] if type(found) is tuple else found
    return np.array(found.real if is_real else found.imag, operands[-1].dtype)[()]


def _rule(
    out: Any,
    operands: Any,
    tangents: Any,
    function: str,
    is_complex: bool,
    result: int,
    is_real: bool,
) -> Any:
    given, terms = [x.astype(float, copy=False) for x in operands], []
    if is_complex:
        given[-2:] = [out.trace_of.interpret(joined, *given[-2:])]
    for position, tangent in enumerate(tangents):
        if tangent is None:
            continue
        if (rule := (SLOPES | PRIVATE)[function][min(position, len(given) - 1)]) is None:
            raise MissingRuleError(
                f"argument {position + 1} of scipy.special.{function} has to be an integer",
                "convert it with int",
                out.trace_of.builder.location,
            )
        slope = rule(*given)
        slope = slope[result] if type(slope) is tuple else slope
        real, imaginary = np.real(slope), np.imag(slope)
        if position == len(given):  # an imaginary step
            real, imaginary = -imaginary, real
        terms.append(scale(tangent, (real if is_real else imaginary).astype(out.dtype)))
    return functools.reduce(operator.add, terms)


_CASES = [
    (*operands, {"function": name, "is_complex": len(operands) > 1, "result": k, "is_real": not k})
    for name, operands, k in (("erf", (0.4, -0.7), 0), ("airy", (0.6, 0.3), 2))
]
special_part = elementwise(_part, jvp=_rule, name="special_part", special=AT_AN_EDGE, cases=_CASES)
