"""`scipy.special` where an argument or a result is complex, or there are several results."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from undertow.library.arrays import to_operand
from undertow.library.complex.samples import NUMBER, REALS, VECTOR
from undertow.library.complex.tracers import (
    COMPLEX,
    combined,
    holds_complex,
    real_dtype,
    to_any_array,
    unboxed,
)
from undertow.library.complex.ufuncs import split
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.numpy.ufuncs import apply_primitive, choose
from undertow.library.samples import Fixed
from undertow.library.scipy.special import reporting
from undertow.primitives.special_parts import SLOPES, joined, special_part
from undertow.tracing.registry import REGISTRY, Case, overlay

_POSITIVE = np.array([0.4, 1.7, 6.5])

overlay(joined)(combined)


def _results(function: str, count: int, arguments: Any, dtype: Any, gives: Any) -> Any:
    """`dtype` is that of the last argument, and `gives` that of the results."""
    precision, (*rest, last) = real_dtype(gives), arguments
    if holds_complex(*rest):
        raise TypeError("only the last argument may be complex")
    is_complex = dtype.kind == "c"
    operands = [*map(to_operand, rest), *(split(last, precision) if is_complex else [last])]

    def part(result: int, is_real: bool) -> Any:
        options = {"function": function, "is_complex": is_complex, "result": result}
        return apply_primitive(special_part, precision, *operands, is_real=is_real, **options)

    found = [
        combined(part(k, True), part(k, False), gives) if gives.kind == "c" else part(k, True)
        for k in range(count)
    ]
    return found[0] if count == 1 else tuple(found)


def _number_or_array(x: Any) -> Any:
    return unboxed(to_any_array(x)) if holds_complex(x) else to_operand(x)


def _call(ufunc: np.ufunc, *args: Any) -> Any:
    if len(args) != ufunc.nin:
        raise TypeError("its results cannot be written to given arrays")
    arguments = [_number_or_array(x) for x in args]
    examples = [x.__class__(1) if not np.ndim(x) else np.ones(1, x.dtype) for x in arguments]
    found = ufunc(*(type(x)(1) if type(x) in (int, float) else y for x, y in zip(args, examples)))
    gives = np.result_type(found[0] if ufunc.nout > 1 else found)
    dtype = gives if holds_complex(arguments[-1]) else real_dtype(gives)
    return _results(ufunc.__name__, ufunc.nout, arguments, dtype, gives)


for _name in sorted(SLOPES.keys() - {"lambertw"}):
    _ufunc = getattr(special, _name)
    _run = functools.partial(_call, _ufunc)
    if _name != "ellipj":
        COMPLEX.overlay(_ufunc, cases=[Case(*(1.3, VECTOR)[-_ufunc.nin :])])(_run)
    if _ufunc not in REGISTRY.entries:
        _arguments = (_POSITIVE, 0.3) if _name == "ellipj" else (1.3, _POSITIVE)[-_ufunc.nin :]
        reporting(_ufunc, [Case(*_arguments)])(_run)


@COMPLEX.overlay(special.lambertw, cases=[Case(VECTOR), Case(NUMBER, -1)])
@reporting(special.lambertw, [Case(_POSITIVE), Case(-0.2, k=-1)])
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    if tol > 1e-8:
        raise TypeError("a looser `tol` would give another value")
    z = _number_or_array(z)
    dtype = np.dtype(complex if holds_complex(z) else float)
    return _results("lambertw", 1, [k, z], dtype, np.dtype(complex))


@reporting(special.voigt_profile, [Case(REALS, 0.7, 0.4), Case(_POSITIVE, Fixed(0.0), 0.4)])
def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    x, sigma, gamma = map(to_operand, (x, sigma, gamma))
    width = choose(sigma == 0, 1, sigma) * math.sqrt(2)
    blurred = special.wofz(x / width + 1j * (gamma / width)).real / (width * math.sqrt(math.pi))
    profile = choose(sigma == 0, np.divide(gamma / math.pi, x * x + gamma * gamma), blurred)
    return unless_at_edge(is_finite(profile), profile, special.voigt_profile, x, sigma, gamma)
