"""Making, converting and reshaping complex arrays, and writing to them."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.capture.interpreter import operations
from undertow.library.arrays import as_tuple, empty, to_order
from undertow.library.complex.samples import CUBE, MATRIX, NUMBER, REALS, VECTOR
from undertow.library.complex.tracers import (
    COMPLEX,
    ComplexArray,
    combined,
    complex_dtype,
    component,
    holds_complex,
    is_complex,
    real_dtype,
    target_array,
    to_any_array,
    to_complex,
)
from undertow.library.edges import is_heeded, warn_unless
from undertow.library.samples import Expression
from undertow.tracing.registry import REGISTRY, Case
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import dispatch, require


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray)


def _is_fortran(z: Any, order: Any) -> bool:
    return order == "F" or (order == "A" and z.T.pairs.is_contiguous and not z.pairs.is_contiguous)


def _copied(z: ComplexArray, dtype: Any, order: Any) -> Any:
    if _is_fortran(z, order):
        return _copied(z.T, dtype, "C").T
    if order == "K" and not z.pairs.is_contiguous:
        return combined(z.real, z.imag, dtype)
    return ComplexArray(z.pairs.astype(real_dtype(dtype), order="C"))


@COMPLEX.overlay(
    np.array,
    cases=[
        Expression("target([[z, 2], [x, 1j]])", z=NUMBER, x=0.4),
        Case(REALS, complex, ndmin=2),
        Case(MATRIX, order="F"),
    ],
)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    source, copy = see(object), None if getattr(copy, "name", None) == "IF_NEEDED" else copy
    z, order = to_complex(source), to_order(order, "K")
    if dtype is not None and np.dtype(dtype).kind != "c":
        if not isinstance(source, np.ndarray | np.generic):
            return NotImplemented
        return _as_real(z, dtype, order, ndmin)
    dtype = z.dtype if dtype is None else complex_dtype(dtype)
    fits = order in ("K", "A") or (z.T if order == "F" else z).pairs.is_contiguous
    if (copy and z is source) or not fits or dtype != z.dtype:
        require(copy is not False, ValueError, "unable to avoid a copy while creating an array")
        z = _copied(z, dtype, order)
    return z[(*[None] * (ndmin - z.ndim), ...)] if z.ndim < ndmin else z


def _real_part(z: Any) -> Any:
    if is_heeded(np.exceptions.ComplexWarning):
        message = "Casting complex values to real discards the imaginary part"
        warn_unless(False, warnings.warn, message, np.exceptions.ComplexWarning)
    return z.real


def _as_real(z: Any, dtype: Any, order: Any, ndmin: int) -> Any:
    kept = z != 0 if np.dtype(dtype).kind == "b" else _real_part(z)
    return dispatch(np.array, kept, dtype, order=order, ndmin=ndmin)


@COMPLEX.overlay(np.asarray, np.asanyarray, cases=[Case(VECTOR), Case(REALS, complex)])
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


COMPLEX.overlay(np.ascontiguousarray)(
    lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1)
)
COMPLEX.overlay(np.asfortranarray)(
    lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1)
)
COMPLEX.overlay(np.copy)(lambda a, order="K", subok=False: array(a, order=order))
COMPLEX.overlay(np.ndarray.copy)(lambda a, order="C": array(a, order=order) if _is_array(a) else a)
COMPLEX.overlay(np.real)(lambda val: val.real if hasattr(val, "real") else to_complex(val).real)
COMPLEX.overlay(np.imag)(lambda val: val.imag if hasattr(val, "imag") else to_complex(val).imag)


@COMPLEX.overlay(np.ndarray.astype, np.astype, cases=[Case(VECTOR, complex), Case(REALS, complex)])
def astype(
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {a.dtype} to {dtype} according to the rule {casting!r}")
    result = array(a, dtype, copy=copy or None, order=order)
    return result if _is_array(a) else result[()]


@COMPLEX.overlay(np.ndarray.view, cases=[Case(MATRIX, float), Case(CUBE.real.copy(), complex)])
def view(a: Any, dtype: Any = None) -> Any:
    if dtype is None or np.dtype(dtype) == a.dtype:
        return a[...]
    if real_dtype(dtype) != real_dtype(a.dtype) or not a.ndim:
        return NotImplemented
    if is_complex(a):
        return a.pairs.reshape(*a.shape[:-1], -1) if a.pairs.is_contiguous else NotImplemented
    return ComplexArray(a.reshape(*a.shape[:-1], -1, 2)) if a.is_contiguous else NotImplemented


@COMPLEX.overlay(np.full, cases=[Case((2, 3), NUMBER), Case(3, 0.4, complex)])
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    if dtype is None:
        dtype = to_complex(fill_value).dtype
    elif np.dtype(dtype).kind != "c":
        return NotImplemented
    if to_order(order, "C") == "F":
        return fill(full(as_tuple(shape)[::-1], 0, dtype).T, fill_value)
    z = ComplexArray(empty((*as_tuple(shape), 2), real_dtype(complex_dtype(dtype))))
    return z if type(fill_value) is int and fill_value == 0 else fill(z, fill_value)


def fill(z: Any, value: Any) -> Any:
    setitem(z, ..., value)
    return z


@COMPLEX.overlay(np.full_like, cases=[Case(MATRIX, 0.4), Case(REALS, NUMBER, complex)])
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    a = to_any_array(a)
    dtype = np.dtype(a.dtype if dtype is None else dtype)
    zeros = dispatch(np.full_like, a.real, 0, real_dtype(dtype), order, shape=shape)
    return fill(combined(zeros, zeros) if dtype.kind == "c" else zeros, fill_value)


def _filled(value: int, shape: Any, dtype: Any, order: str = "C") -> Any:
    return full(shape, value, dtype, order)


def _filled_like(value: int, a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, value, *args, **options)


COMPLEX.overlay(np.zeros, np.empty)(functools.partial(_filled, 0))
COMPLEX.overlay(np.ones)(functools.partial(_filled, 1))
COMPLEX.overlay(np.zeros_like, np.empty_like)(functools.partial(_filled_like, 0))
COMPLEX.overlay(np.ones_like)(functools.partial(_filled_like, 1))
COMPLEX.overlay(np.eye)(
    lambda N, M=None, k=0, dtype=complex: array(dispatch(np.eye, N, M, k), dtype)
)
COMPLEX.overlay(np.identity)(lambda n, dtype: array(dispatch(np.eye, n), dtype))
COMPLEX.overlay(np.arange)(
    lambda *ends, dtype=None: (
        NotImplemented if holds_complex(ends) else array(dispatch(np.arange, *ends), dtype)
    )
)


@COMPLEX.overlay(np.reshape, cases=[Case(CUBE, (4, -1)), Case(MATRIX, 6, order="F")])
def reshape(a: Any, shape: Any, order: str = "C", *, copy: Any = None) -> Any:
    z = to_complex(a)
    if _is_fortran(z, to_order(order, "C")):
        return reshape(z.T, as_tuple(shape)[::-1], copy=copy).T
    return ComplexArray(np.reshape(z.pairs, (*as_tuple(shape), 2), copy=copy))


COMPLEX.overlay(np.ndarray.reshape)(
    lambda a, *shape, **options: reshape(a, shape[0] if len(shape) == 1 else shape, **options)
)


@COMPLEX.overlay(np.ravel, np.ndarray.ravel, cases=[Case(CUBE), Case(MATRIX, "F")])
def ravel(a: Any, order: str = "C", copy: bool = False) -> Any:
    z, order = to_complex(a), to_order(order, "C")
    z = z.T if _is_fortran(z, "A" if order == "K" else order) else z
    if order == "K" and not z.pairs.is_contiguous:
        return NotImplemented
    return ComplexArray((z.pairs.flatten() if copy else z.pairs.ravel()).reshape(-1, 2))


COMPLEX.overlay(np.ndarray.flatten)(lambda a, order="C": ravel(a, order, copy=True))


@COMPLEX.overlay(np.broadcast_arrays, cases=[Case(VECTOR, MATRIX.real[:, :1])])
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [to_any_array(x) for x in args]
    shape = np.broadcast_arrays(*(x.real for x in arrays))[0].shape
    return tuple(np.broadcast_to(x, shape) for x in arrays)


@COMPLEX.overlay(operator.setitem, np.ndarray.__setitem__)
def setitem(target: Any, key: Any, value: Any) -> Any:
    if not _is_array(target):
        return operations.set_item(target, key, value)
    if not is_complex(target):  # NumPy discards the imaginary part of its own types
        if not isinstance(value, np.ndarray | np.generic) or target.dtype.kind != "f":
            raise TypeError(f"complex numbers are stored in an array of {target.dtype}")
        return dispatch(operator.setitem, target_array(target), key, _real_part(value))
    target = target_array(target)
    for name in ("real", "imag"):
        getattr(target, name)[key] = component(value, name)
    return None


@COMPLEX.overlay(np.ndarray.fill)
def fill_method(a: Any, value: Any) -> Any:
    require(np.ndim(value) == 0, ValueError, "setting an array element with a sequence")
    return setitem(a, ..., value)


@COMPLEX.overlay(np.copyto, cases=[Case(VECTOR, REALS), Case(VECTOR, NUMBER, where=REALS > 1)])
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> Any:
    if not is_complex(dst) or casting not in ("same_kind", "unsafe"):
        raise TypeError(f"cannot cast to {dst.dtype} according to the rule {casting!r}")
    return setitem(dst, ..., src if where is True else dispatch(np.where, where, src, dst))


def _write_to_parts(array: Any, values: Any, write: Callable[[Any, Any], Any]) -> Any:
    if not is_complex(array):
        return NotImplemented
    array = target_array(array)
    for name in ("real", "imag"):
        write(getattr(array, name), component(values, name))
    return None


@COMPLEX.overlay(np.fill_diagonal, cases=[Case(MATRIX, 0.4, True)])
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> Any:
    return _write_to_parts(a, val, lambda part, x: np.fill_diagonal(part, x, wrap))


@COMPLEX.overlay(np.put, cases=[Case(VECTOR, [7], v=0.4, mode="wrap")])
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> Any:
    return _write_to_parts(a, v, lambda part, x: np.put(part, ind, x, mode))


@COMPLEX.overlay(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> Any:
    return _write_to_parts(a, values, lambda part, x: np.putmask(part, mask, x))


@COMPLEX.overlay(np.place)
def place(arr: Any, mask: Any, vals: Any) -> Any:
    return _write_to_parts(arr, vals, lambda part, x: np.place(part, mask, x))


@COMPLEX.overlay(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> Any:
    if ufunc not in (np.add, np.subtract):
        return NotImplemented
    return _write_to_parts(a, b, lambda part, x: ufunc.at(part, indices, x))


@COMPLEX.overlay(np.ndarray.tolist, cases=[Case(MATRIX)])
@with_hooks
def tolist(z: Any) -> Any:
    return [tolist(row) for row in z] if np.ndim(z) else complex(z)


def _on_real_part(target: Any, a: Any, *args: Any, **options: Any) -> Any:
    return dispatch(target, to_complex(a).real, *args, **options)


_target: Any
for _target in (np.shape, np.ndim, np.size, np.diag_indices_from):
    COMPLEX.overlay(_target)(functools.partial(_on_real_part, _target))
for _target in (np.isscalar, np.iscomplexobj, np.isrealobj, np.iterable, np.result_type):
    COMPLEX.overlay(_target)(
        functools.partial(lambda target, *args: REGISTRY.entries[target].function(*args), _target)
    )
COMPLEX.overlay(np.ndarray.itemsize)(lambda z: z.dtype.itemsize)
COMPLEX.overlay(np.ndarray.nbytes)(lambda z: z.dtype.itemsize * z.size)
