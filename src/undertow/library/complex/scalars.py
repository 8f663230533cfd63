"""`complex`, NumPy's complex scalar types, and the `cmath` module."""

from __future__ import annotations

import cmath
import functools
from typing import Any

import numpy as np

from undertow.library.complex.samples import NUMBER
from undertow.library.complex.tracers import (
    COMPLEX,
    for_any_numbers,
    holds_complex,
    number,
    to_complex,
    unboxed,
)
from undertow.library.complex.ufuncs import as_python
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.python.numbers import to_float
from undertow.tracing.registry import Case
from undertow.tracing.tracers import require

_CASES = [Case(NUMBER), Case(0.4)]


def _scalar(x: Any, kind: type = np.complex128) -> Any:
    if not holds_complex(x):
        return number(to_float(x), 0.0, kind)
    require(np.ndim(x) == 0, TypeError, "only 0-dimensional arrays can be converted to scalars")
    z = unboxed(to_complex(x)) if isinstance(x, np.ndarray) else x
    return number(z.real, z.imag, kind)


@for_any_numbers(complex, cases=[*_CASES, Case(0.4, -1.3), Case(NUMBER, NUMBER)])
def complex_(real: Any = 0.0, imag: Any = None) -> Any:
    first = _scalar(real, complex)
    if imag is None:
        return first
    if not holds_complex(real, imag):
        return number(first.real, to_float(imag), complex)
    second = _scalar(imag, complex)
    return number(first.real - second.imag, first.imag + second.real, complex)


def _numpy_scalar(kind: type, x: Any, *imaginary: Any) -> Any:
    if imaginary:
        return _scalar(complex_(x, *imaginary), kind)
    return to_complex(x).astype(kind, copy=False) if np.ndim(x) else _scalar(x, kind)


for _kind in (np.complex128, np.complex64):
    for_any_numbers(_kind, cases=_CASES)(functools.partial(_numpy_scalar, _kind))
COMPLEX.overlay(np.ndarray.item)(
    lambda z, *index: number(*(to_complex(z).pairs[..., k].item(*index) for k in (0, 1)), complex)  # type: ignore[call-arg]
)


def _checked(function: Any, ufunc: np.ufunc, x: Any) -> Any:
    """At an infinity, Python may raise or return another limit than NumPy."""
    z = _scalar(x)
    result = ufunc(z)
    if result.dtype.kind == "c":
        is_ordinary = is_finite(z, result) | ~(is_finite(z) | np.isinf(z))
        result = unless_at_edge(is_ordinary, result, function, z)
    return as_python(result)


for _name in (
    "sqrt exp log10 sin cos tan sinh cosh tanh isnan isinf isfinite "
    "asin acos atan asinh acosh atanh"
).split():
    _function, _ufunc = getattr(cmath, _name), getattr(np, _name)
    for_any_numbers(_function, cases=_CASES)(functools.partial(_checked, _function, _ufunc))


@for_any_numbers(cmath.log, cases=[*_CASES, Case(NUMBER, 2.5)])
def log(z: Any, *base: Any) -> Any:
    logarithm, *of_base = (_checked(cmath.log, np.log, x) for x in (z, *base))
    return logarithm / of_base[0] if base else logarithm


@for_any_numbers(cmath.phase, cases=_CASES)
def phase(x: Any) -> Any:
    z = _scalar(x)
    return as_python(np.arctan2(z.imag, z.real))


for_any_numbers(cmath.polar, cases=_CASES)(lambda z: (abs(_scalar(z, complex)), phase(z)))


@for_any_numbers(cmath.rect, cases=[Case(1.3, 0.4)])
def rect(r: Any, phi: Any) -> Any:
    r, phi = to_float(r), to_float(phi)
    require(~np.isinf(phi), ValueError, "math domain error", deferred=True)
    return number(r * np.cos(phi), r * np.sin(phi), complex)


@for_any_numbers(cmath.isclose, cases=[Case(NUMBER, NUMBER), Case(NUMBER, 0.4)])
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _scalar(a), _scalar(b)
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return as_python((a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= allowed)))
