"""Ufuncs and operators with a complex operand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.ir.nodes import DType
from undertow.library.arrays import to_operand
from undertow.library.complex import formulas
from undertow.library.complex.formulas import FORMULAS, Parts
from undertow.library.complex.samples import NUMBER, OTHER, REALS, VECTOR
from undertow.library.complex.tracers import (
    COMPLEX,
    ComplexScalar,
    combined,
    holds_complex,
    into,
    number,
    real_dtype,
    to_complex,
    unboxed,
)
from undertow.library.edges import unless_at_edge
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.ufuncs import converted, integer_power
from undertow.library.python.operators import BINARY, COMPARISONS, UNARY
from undertow.tracing.registry import REGISTRY, Case
from undertow.tracing.stand_ins import see
from undertow.tracing.tracers import dispatch, is_scalar, is_traced, lift, require, wrap
from undertow.trees.packings import COMPLEX_KINDS

MOST_MULTIPLIED = 100  # as in NumPy and Python, integer powers up to this one are products
_PYTHON_NUMBERS = (bool, int, float, complex)


def _operand(x: Any) -> Any:
    if type(x) is ComplexScalar or type(x) in COMPLEX_KINDS:
        return x
    return unboxed(to_complex(x)) if holds_complex(x) else to_operand(x)


def split(x: Any, dtype: DType) -> Parts:
    """An operand's parts in this real dtype."""
    if not holds_complex(x):
        return Parts(converted(x, dtype), dtype.type(0))
    return Parts(converted(x.real, dtype), converted(x.imag, dtype))


def _power(base: Parts, exponent: Parts) -> Parts:
    p, q = exponent
    if not is_traced(p) and not is_traced(q) and q == 0:
        if p == 0.5:
            return formulas.sqrt(base)
        if 0 < abs(p) <= MOST_MULTIPLIED and p % 1 == 0:
            product: Parts = integer_power(base, int(abs(p)), formulas.multiply)
            return product if p > 0 else formulas.reciprocal(product)
    return formulas.power(base, exponent)


def compute(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None) -> Any:
    operands = [_operand(x) for x in operands]
    descriptors = [
        x.__class__ if x.__class__ in (int, float, complex) else np.result_type(x) for x in operands
    ]
    fixed: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),)}
    loop = ufunc.resolve_dtypes((*descriptors, None), **fixed)[0]
    loop = loop if loop.kind == "c" else np.result_type(*operands, np.complex64)
    with np.errstate(all="ignore"):  # of the cases that a formula discards
        formula = _power if ufunc is np.power else FORMULAS[ufunc]
        given = [split(x, real_dtype(loop)) for x in operands]
        result = formula(*given)
    if type(result) is not Parts:
        return result
    if ufunc not in formulas.HAVE_LIMITS:
        return combined(*result, loop)
    first, *rest, last = (Parts(*map(without_gradient, z)) for z in (*given, result))
    # The powers of zero that are NaN here are so in NumPy too.
    excuses = [*map(formulas.isnan, (first, *rest)), *([formulas.is_zero(first)] if rest else [])]
    is_ordinary = np.all(functools.reduce(np.logical_or, excuses, ~formulas.isnan(last)))
    return unless_at_edge(is_ordinary, combined(*result, loop), ufunc, *operands, dtype=loop)


def call_ufunc(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, dtype: Any = None
) -> Any:
    inputs, (out,) = args[: ufunc.nin], args[ufunc.nin :] or (out,)
    out = out[0] if type(out) is tuple else out
    if holds_complex(inputs, dtype):
        result = compute(ufunc, inputs, dtype)
    else:  # only `out` is complex
        result = dispatch(ufunc, *inputs, dtype=dtype)
    return into(out, result if where is True or out is None else np.where(where, result, out))


for _ufunc in FORMULAS:
    _cases = [Case(VECTOR)] if _ufunc.nin == 1 else [Case(VECTOR, OTHER), Case(REALS, NUMBER)]
    COMPLEX.overlay(_ufunc, cases=_cases)(functools.partial(call_ufunc, _ufunc))


def as_python(x: Any) -> Any:
    """A NumPy scalar as the Python number of its kind."""
    if x.dtype.kind == "c":
        return number(x.real, x.imag, complex)
    return wrap(lift(x), frozenset([bool if x.dtype.kind == "b" else float]))


def require_regular(result: Any, *operands: Any) -> None:
    """Python raises where NumPy would make a NaN or an infinity out of ordinary numbers."""
    is_ordinary = functools.reduce(np.logical_and, map(np.isfinite, operands))
    reason = "a complex result is not finite"
    require(np.isfinite(result) | ~is_ordinary, ArithmeticError, reason, deferred=True)


def _operate(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    if not all(x.__class__ in _PYTHON_NUMBERS for x in operands):
        return compute(ufunc, operands)
    if name in ("lt", "le", "gt", "ge"):
        raise TypeError("Python's complex numbers have no order")
    if name == "truediv":
        require(operands[1] != 0, ZeroDivisionError, "complex division by zero", deferred=True)
    result = compute(ufunc, operands)
    if name == "pow":
        require_regular(result, *operands)
    return as_python(result)


def _in_place(name: str, ufunc: np.ufunc, target: Any, value: Any) -> Any:
    if isinstance(target, np.ndarray):
        return dispatch(ufunc, target, value, out=target)
    return dispatch(getattr(operator, f"__{name}__"), target, value)


def _register(name: str, on_numbers: Any) -> None:
    function = getattr(operator, f"__{name}__")

    def overlaid(*operands: Any) -> Any:
        seen = [see(x) for x in operands]
        has_array = any(isinstance(x, np.ndarray | np.generic) for x in seen)
        is_numeric = all(
            is_scalar(x) or isinstance(x, complex | np.generic | np.ndarray) for x in seen
        )
        if is_numeric or (has_array and any(isinstance(x, list | tuple | range) for x in seen)):
            return on_numbers(*seen)
        return REGISTRY.entries[function].function(*operands)

    COMPLEX.overlay(function)(overlaid)


for _name, _ufunc in {**BINARY, **COMPARISONS, **UNARY}.items():
    if _ufunc in FORMULAS:
        _register(_name, functools.partial(_operate, _name, _ufunc))
for _name, _ufunc in {**BINARY, "matmul": np.matmul}.items():
    _register(f"i{_name}", functools.partial(_in_place, _name, _ufunc))
_register("matmul", functools.partial(dispatch, np.matmul))


@COMPLEX.overlay(np.angle, cases=[Case(VECTOR), Case(NUMBER, deg=True)])
def angle(z: Any, deg: bool = False) -> Any:
    z = _operand(z)
    radians = np.arctan2(z.imag, z.real)
    return np.degrees(radians) if deg else radians


@COMPLEX.overlay(np.isclose, cases=[Case(VECTOR, OTHER), Case(NUMBER, NUMBER)])
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = _operand(a), _operand(b)
    close = (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


COMPLEX.overlay(np.allclose)(lambda *args, **options: as_python(np.all(isclose(*args, **options))))
COMPLEX.overlay(np.iscomplex)(lambda x: _operand(x).imag != 0)
COMPLEX.overlay(np.isreal)(lambda x: _operand(x).imag == 0)
COMPLEX.overlay(np.ndarray.conj, np.ndarray.conjugate)(
    lambda z: as_python(np.conjugate(z)) if z.__class__ is complex else np.conjugate(z)
)


@COMPLEX.overlay(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    return ufunc(dispatch(np.asarray, a)[(..., *[None] * dispatch(np.ndim, b))], b, **options)
