"""The `math` module. Its functions work on Python floats, and raise outside their domain."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir.arithmetic import scale
from undertow.library.arrays import to_array
from undertow.library.numpy.creation import without_gradient
from undertow.library.python.numbers import as_python, to_float, to_int
from undertow.library.registering import always, without_values
from undertow.library.samples import VECTOR
from undertow.primitives import elementary
from undertow.primitives.reductions import exact_sum
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import UNKNOWN, call, current, with_hooks
from undertow.tracing.tracers import is_array, require

_LARGEST_EXPONENT = math.log(np.finfo(float).max)


def _is_regular(result: Any, *args: Any) -> Any:
    """Python raises where NumPy would make a NaN or an infinity out of ordinary numbers."""
    has_nan = functools.reduce(np.logical_or, map(np.isnan, args))
    all_finite = functools.reduce(np.logical_and, map(np.isfinite, args))
    return np.isfinite(result) | has_nan | (np.isinf(result) & ~all_finite)


def _checked(function: Callable[..., Any], is_valid: Callable[..., Any] | None) -> Any:
    def overlaid(*args: Any) -> Any:
        numbers = [as_python(to_float(x), np.float64) for x in args]
        result = function(*numbers)
        if is_valid is not None:
            require(
                is_valid(result, *numbers),
                ValueError,
                "a math function is out of its domain or range",
                deferred=True,
            )
        return as_python(result, float)

    return overlaid


def _is_positive(result: Any, x: Any) -> Any:
    return ~(x <= 0)


def _is_not_infinite(result: Any, x: Any) -> Any:
    return ~np.isinf(x)


def _nearest_remainder(x: Any, y: Any) -> Any:
    """`fmod` is exact. After it the quotient is 0, 1 or 2, and rounds to even at a tie."""
    rest = np.fmod(x, 2 * y)
    return rest - scale(np.rint(rest / y), y)


def _lgamma(x: Any) -> Any:
    return np.where(without_gradient(x) == -math.inf, math.inf, elementary.gammaln(x))[()]


def _ulp(x: Any) -> Any:
    return np.where(np.isinf(x), math.inf, np.spacing(abs(x)))[()]


_BINARY = "pow fmod atan2 copysign hypot remainder nextafter".split()
_FUNCTIONS: dict[str, tuple[Any, Any]] = {
    "sqrt": (np.sqrt, lambda result, x: ~(x < 0)),
    "exp": (np.exp, lambda result, x: ~(x > _LARGEST_EXPONENT) | np.isinf(x)),
    "sin": (np.sin, _is_not_infinite), "cos": (np.cos, _is_not_infinite),
    "tan": (np.tan, _is_not_infinite),
    "log2": (np.log2, _is_positive), "log10": (np.log10, _is_positive),
    "log1p": (np.log1p, _is_regular), "expm1": (np.expm1, _is_regular),
    "exp2": (np.exp2, _is_regular), "remainder": (_nearest_remainder, _is_regular),
    "asin": (np.arcsin, _is_regular), "acos": (np.arccos, _is_regular),
    "sinh": (np.sinh, _is_regular), "cosh": (np.cosh, _is_regular),
    "acosh": (np.arccosh, _is_regular), "atanh": (np.arctanh, _is_regular),
    "pow": (np.power, _is_regular), "fmod": (np.fmod, _is_regular),
    "gamma": (elementary.gamma, _is_regular), "lgamma": (_lgamma, _is_regular),
    "atan": (np.arctan, None), "atan2": (np.arctan2, None), "tanh": (np.tanh, None),
    "asinh": (np.arcsinh, None), "cbrt": (np.cbrt, None), "fabs": (np.absolute, None),
    "copysign": (np.copysign, None), "radians": (np.radians, None), "degrees": (np.degrees, None),
    "nextafter": (np.nextafter, None), "ulp": (_ulp, None),
    "erf": (elementary.erf, None), "erfc": (elementary.erfc, None),
    "hypot": (lambda first, *rest: functools.reduce(np.hypot, rest, abs(first)), None),
}  # fmt: skip
for _name, _definition in _FUNCTIONS.items():
    _case = Case(2.3, 0.6) if _name in _BINARY else Case(2.3 if _name == "acosh" else 0.6)
    overlay(getattr(math, _name), cases=[_case])(_checked(*_definition))

_natural_log = _checked(np.log, _is_positive)


@overlay(math.log, cases=[Case(0.7), Case(0.7, 2.3)])
def log(x: Any, *base: Any) -> Any:
    return _natural_log(x) / _natural_log(*base) if base else _natural_log(x)


def _rounding(function: np.ufunc) -> Any:
    def rounded(x: Any) -> Any:
        if function is np.trunc and not hasattr(x.__class__, "__trunc__"):
            raise TypeError(f"type {x.__class__.__name__} doesn't define __trunc__ method")
        return to_int(x if isinstance(x, int | np.integer) else function(x))

    return rounded


def _test(function: np.ufunc) -> Any:
    return lambda x: as_python(function(to_float(x)), bool)


for _name in ("floor", "ceil", "trunc"):
    without_values(getattr(math, _name), cases=[Case(-2.3)])(_rounding(getattr(np, _name)))
for _name in ("isnan", "isinf", "isfinite"):
    without_values(getattr(math, _name), cases=[Case(-2.3)])(_test(getattr(np, _name)))


@without_values(math.isclose, cases=[Case(0.7, 0.75, rel_tol=0.1)])
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = to_float(a), to_float(b)
    require(~np.less(np.fmin(rel_tol, abs_tol), 0), ValueError, "tolerances must be non-negative")
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return as_python((a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= allowed)), bool)


@always(math.fsum, cases=[Case(VECTOR), Case([0.7, 2, -1.3])])
def fsum(numbers: Any) -> Any:
    if not (is_array(numbers) and numbers.ndim == 1):
        numbers = _as_floats(numbers)
    if not holds_tracer(numbers):
        return math.fsum(numbers)
    terms = to_array(to_array(numbers).astype(float, copy=False))
    result = exact_sum(terms)
    if current().on_values(math.fsum, terms) is UNKNOWN:  # a call would raise its exceptions
        total, terms = without_gradient(result), without_gradient(terms)
        is_regular = (total == total) | (np.any(terms != terms) & ~np.any(abs(terms) > 1e290))
        require(is_regular, OverflowError, "math.fsum may overflow", deferred=True)
    return as_python(result, float)


@with_hooks
def _as_floats(numbers: Any) -> Any:
    return [float(+x) for x in numbers]  # the sign rejects text


@always(math.prod, cases=[Case([0.7, 2, -1.3], start=0.4)])
@with_hooks
def prod(numbers: Any, *, start: Any = 1) -> Any:
    for x in numbers:
        start = start * x
    return start


@overlay(math.dist, cases=[Case((0.7, 2), (-1.3, 0.4))])
def dist(p: Any, q: Any) -> Any:
    return call(math.hypot, *(to_float(a) - to_float(b) for a, b in zip(p, q, strict=True)))


@overlay(math.modf, cases=[Case(-2.3)])
def modf(x: Any) -> Any:
    return tuple(as_python(part, float) for part in np.modf(to_float(x)))


@overlay(math.frexp, cases=[Case(-2.3)])
def frexp(x: Any) -> Any:
    mantissa, exponent = np.frexp(to_float(x))
    return as_python(mantissa, float), as_python(exponent, int)


@overlay(math.ldexp, cases=[Case(-2.3, 4)])
def ldexp(x: Any, i: Any) -> Any:
    return _checked(lambda number: np.ldexp(number, i), _is_regular)(x)
