"""The compiled functions that only `scipy.stats` calls, by way of the public ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from undertow.ir.nodes import FLOAT
from undertow.library.arrays import to_operand
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.ufuncs import apply_primitive, choose, converted
from undertow.primitives.special import beta_density
from undertow.primitives.special_parts import special_part, ufunc_named
from undertow.tracing.registry import Case, overlay

_COUNTS, _LEVELS = np.array([0, 2, 5]), np.array([0.1, 0.55, 0.9])


def _kernel(name: str, *case: Any) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        def run(*args: Any) -> Any:
            with np.errstate(all="ignore"):
                return function(*(converted(to_operand(x), FLOAT) for x in args))

        overlay(ufunc_named(name), cases=[Case(*case)])(run)
        return function

    return decorate


def _by_scipy(name: str, *operands: Any) -> Any:
    options = {"function": name, "is_complex": False, "result": 0, "is_real": True}
    return apply_primitive(special_part, FLOAT, *operands, **options)


def _in_steps(name: str, *operands: Any) -> Any:
    return _by_scipy(name, *map(without_gradient, operands))


@_kernel("_binom_pmf", _COUNTS, 7, 0.3)
def _binomial(k: Any, n: Any, p: Any) -> Any:
    ways = -special.betaln(k + 1, n - k + 1) - np.log1p(n)
    return np.exp(ways + special.xlogy(k, p) + special.xlog1py(n - k, -p))


@_kernel("_nbinom_pmf", _COUNTS, 2.5, 0.3)
def _negative_binomial(k: Any, n: Any, p: Any) -> Any:
    ways = -special.betaln(k + 1, n) - np.log(n + k)
    return np.exp(ways + special.xlogy(n, p) + special.xlog1py(k, -p))


@_kernel("_binom_sf", _COUNTS, 5, 0.3)
def _binomial_tail(k: Any, n: Any, p: Any) -> Any:
    return choose(k < n, special.betainc(k + 1, choose(k < n, n - k, 1.0), p), 0.0)


def _complement(name: str, other: Any, *operands: Any) -> Any:
    """The public `betaincc` takes ten times as long."""
    return with_value(-other(*operands), _in_steps(name, *operands))


_kernel("_binom_cdf", _COUNTS, 5, 0.3)(functools.partial(_complement, "_binom_cdf", _binomial_tail))
_below = _kernel("_nbinom_cdf", _COUNTS, 2.5, 0.3)(lambda k, n, p: special.betainc(n, k + 1, p))
_kernel("_nbinom_sf", _COUNTS, 2.5, 0.3)(functools.partial(_complement, "_nbinom_sf", _below))
_kernel("_beta_pdf", _LEVELS, 2.5, 1.4)(lambda x, a, b: beta_density(a, b, x))
_kernel("_beta_ppf", _LEVELS, 2.5, 1.4)(lambda q, a, b: special.betaincinv(a, b, q))


@_kernel("_skewnorm_cdf", _LEVELS, 0.2, 1.3, 0.7)
def _skew_normal(x: Any, loc: Any, scale: Any, a: Any) -> Any:
    z = (x - loc) / scale
    return special.ndtr(z) - 2 * special.owens_t(z, a)


@_kernel("_cauchy_ppf", _LEVELS, 0.2, 1.3)
def _cauchy_quantile(q: Any, loc: Any, scale: Any) -> Any:
    """Each tail is measured from its own end."""
    is_central, nearer = abs(q - 0.5) < 0.21, choose(q < 0.5, q, q - 1)
    return loc + scale * choose(is_central, np.tan(np.pi * (q - 0.5)), -1 / np.tan(np.pi * nearer))


_kernel("_cauchy_isf", _LEVELS, 0.2, 1.3)(lambda q, loc, scale: _cauchy_quantile(q, loc, -scale))

for _side in ("ppf", "isf"):
    _kernel(f"_skewnorm_{_side}", _LEVELS, 0.2, 1.3, 0.7)(
        functools.partial(_by_scipy, f"_skewnorm_{_side}")
    )
    _kernel(f"_invgauss_{_side}", _LEVELS, 0.7, 1.3)(
        functools.partial(_by_scipy, f"_invgauss_{_side}")
    )
    for _name in (f"_binom_{_side}", f"_nbinom_{_side}"):
        _kernel(_name, _LEVELS, 7, 0.3)(functools.partial(_in_steps, _name))
