"""Routines whose source does not serve for complex numbers, and `numpy.lib.scimath`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib import scimath

from undertow.library.arrays import to_array
from undertow.library.complex.samples import MATRIX, NUMBER, OTHER, REALS, SQUARE, VECTOR
from undertow.library.complex.tracers import (
    COMPLEX,
    ComplexArray,
    combined,
    complex_dtype,
    component,
    for_any_numbers,
    holds_complex,
    into,
    to_any_array,
    to_complex,
)
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.gathering import Flat
from undertow.library.samples import Expression
from undertow.tracing.registry import REGISTRY, Case
from undertow.tracing.stand_ins import holds_tracer
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch


@COMPLEX.overlay(len)
def length(x: Any) -> Any:
    return REGISTRY.entries[len].function(x.real if type(x) is ComplexArray else x)


class _Flags:
    """Those of the pairs, in which the two parts come last in either order of the axes."""

    def __init__(self, z: Any) -> None:
        self._z = to_complex(z)

    def __getattr__(self, name: str) -> Any:
        if name in ("c_contiguous", "contiguous", "f_contiguous", "fortran"):
            z = self._z.T if name.startswith("f") else self._z
            is_contiguous = z.pairs.flags.c_contiguous
            if not is_contiguous and holds_tracer(z.shape):  # equal lengths may have two names
                current().cannot_stage("the layout of this complex array is not known")
            return is_contiguous
        if name in ("forc", "fnc"):
            is_c, is_fortran = self.c_contiguous, self.f_contiguous
            return is_fortran or is_c if name == "forc" else is_fortran and not is_c
        if name == "owndata":
            current().refuse("`owndata` of a complex array is not supported", "do without the test")
        return getattr(self._z.pairs.flags, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_z":
            vars(self)[name] = value
        else:
            setattr(self._z.pairs.flags, name, value)

    def __getitem__(self, key: str) -> Any:
        names = {x[0]: x for x in "c_contiguous f_contiguous writeable owndata aligned".split()}
        return getattr(self, names.get(key.lower(), key.lower()))


_FLAGS = "a.flags.c_contiguous, a.T.flags['F'], a.T.flags.fnc, a.flags.writeable"
COMPLEX.overlay(np.ndarray.flags, cases=[Expression(_FLAGS, a=MATRIX)])(_Flags)
COMPLEX.overlay(np.ndarray.strides)(lambda z: to_complex(z).pairs.strides[:-1])


def _position_of(extreme: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """By the real part and then the imaginary one. The first NaN wins."""
    z, sign = to_complex(a), 1 if extreme is np.max else -1
    real, imaginary = (sign * without_gradient(x) for x in (z.real, z.imag))
    is_best = real == np.max(real, axis, keepdims=True)
    imaginary = np.where(is_best | np.isnan(imaginary), imaginary, -np.inf)
    is_best &= imaginary == np.max(imaginary, axis, keepdims=True)
    rank = np.where(np.isnan(real) | np.isnan(imaginary), 2, is_best)
    return np.argmax(rank, axis, keepdims=keepdims)


def _extreme(which: Any, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    z = to_complex(a)
    if axis is None:
        found = z.ravel()[_position_of(which, z)]
        return into(out, np.reshape(found, (1,) * z.ndim) if keepdims else found)
    positions = _position_of(which, z, axis, keepdims=True)
    found = np.take_along_axis(z, positions, axis)
    return into(out, found if keepdims else np.squeeze(found, axis)[()])


_targets: Any
_ALONG = [Case(VECTOR), Case(MATRIX, 1), Case(MATRIX, 0, keepdims=True)]
for _name, _which in (("max", np.max), ("min", np.min)):
    _targets = _which, getattr(np, f"a{_name}"), getattr(np.ndarray, _name)
    COMPLEX.overlay(*_targets, cases=_ALONG)(functools.partial(_extreme, _which))
    _targets = getattr(np, f"arg{_name}"), getattr(np.ndarray, f"arg{_name}")
    COMPLEX.overlay(*_targets, cases=_ALONG)(functools.partial(_position_of, _which))

_REDUCERS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
}
_ACCUMULATORS: dict[Any, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


def _along_an_axis(
    table: Any,
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    **more: Any,
) -> Any:
    if ufunc not in table or (dtype is not None and not holds_complex(dtype)):
        return NotImplemented
    array = array if dtype is None else dispatch(np.asarray, array, dtype)
    return into(out, dispatch(table[ufunc], array, axis, **more))


COMPLEX.overlay(np.ufunc.reduce, cases=[Case(np.maximum, MATRIX, 1, None)])(
    functools.partial(_along_an_axis, _REDUCERS)
)
COMPLEX.overlay(np.ufunc.accumulate, cases=[Case(np.add, MATRIX), Case(np.multiply, MATRIX, 1)])(
    functools.partial(_along_an_axis, _ACCUMULATORS)
)


@COMPLEX.overlay(
    np.clip, np.ndarray.clip, cases=[Case(VECTOR, -0.3, 0.9), Case(REALS, NUMBER, None)]
)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    a = np.maximum(a, a if a_min is None else a_min)
    return into(out, a if a_max is None else np.minimum(a, a_max))


class _Flat(Flat):
    def __setitem__(self, key: Any, value: Any) -> None:
        for name in ("real", "imag"):
            Flat(getattr(self.array, name))[key] = component(value, name)


COMPLEX.overlay(np.ndarray.flat, cases=[Expression("a.flat[4], a.T.flat[1::2]", a=MATRIX)])(
    lambda z: _Flat(to_complex(z))
)


@COMPLEX.overlay(np.meshgrid, cases=[Case(VECTOR, REALS[:2]), Case(VECTOR, OTHER, sparse=True)])
def meshgrid(*xi: Any, **options: Any) -> Any:
    if not options.get("copy", True):
        return NotImplemented
    arrays = [to_any_array(x) for x in xi]
    parts = (np.meshgrid(*(getattr(x, y) for x in arrays), **options) for y in ("real", "imag"))
    return tuple(
        combined(real, imaginary) if holds_complex(x) else real
        for x, real, imaginary in zip(arrays, *parts)
    )


@COMPLEX.overlay(np.linalg.slogdet, cases=[Case(SQUARE)])
def slogdet(a: Any) -> Any:
    """Scaled so that the determinant has modulus one, which keeps it from overflowing."""
    z = to_complex(a)
    doubled = np.block([[z.real, -z.imag], [z.imag, z.real]])
    logarithm = np.linalg.slogdet(doubled)[1] / 2
    is_regular = np.isfinite(logarithm)
    scale = np.exp(-np.where(is_regular, without_gradient(logarithm), 0) / max(z.shape[-1], 1))
    sign = np.sign(np.linalg.det(z * to_array(scale)[..., None, None]))
    return type(np.linalg.slogdet(np.eye(1)))(sign * is_regular, logarithm)


def _widened(x: Any, is_outside: Any) -> Any:
    """Made complex if some element calls for it. Compiled code expects that none does."""
    x = to_any_array(x)
    if holds_complex(x) or current().assume(~np.any(is_outside(x)), "a result becomes complex"):
        return x
    is_single = x.dtype.itemsize <= 2 or x.dtype == np.float32
    return x.astype(complex_dtype(np.float32 if is_single else float))


def _is_negative(x: Any) -> Any:
    return x < 0


def _on_widened(ufunc: np.ufunc, is_outside: Any, x: Any) -> Any:
    return ufunc(_widened(x, is_outside))


for _name in "sqrt log log2 log10 arccos arcsin arctanh".split():
    _test = (lambda x: abs(x) > 1) if _name.startswith("arc") else _is_negative
    for_any_numbers(getattr(scimath, _name), cases=[Case(0.4), Case(NUMBER)])(
        functools.partial(_on_widened, getattr(np, _name), _test)
    )


@for_any_numbers(scimath.logn, cases=[Case(2.5, 0.4)])
def logn(n: Any, x: Any) -> Any:
    return np.log(_widened(x, _is_negative)) / np.log(_widened(n, _is_negative))


@for_any_numbers(scimath.power, cases=[Case(0.4, 2.5), Case(NUMBER, -2)])
def power(x: Any, p: Any) -> Any:
    x = _widened(x, _is_negative)
    p = np.int64(p) if type(p) is int else to_any_array(p)  # a whole power stays a product
    is_whole = {x.dtype.kind, p.dtype.kind} <= set("biu")
    if is_whole and not current().assume(np.all(p >= 0), "a power of an integer is negative"):
        p = p * 1.0
    return np.power(x, p)
