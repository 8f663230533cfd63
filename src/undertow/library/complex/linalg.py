"""Products of complex arrays, and `numpy.linalg` on them."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from undertow.library.arrays import empty, to_inexact
from undertow.library.complex.samples import CUBE, MATRIX, OTHER, REALS, SQUARE, VECTOR
from undertow.library.complex.structure import merged
from undertow.library.complex.tracers import (
    COMPLEX,
    ComplexArray,
    combined,
    holds_complex,
    into,
    to_any_array,
    to_complex,
)
from undertow.primitives.hermitian import hermitian_values, hermitian_vectors
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import dispatch, is_traced, require

_EighResult: Any = type(np.linalg.eigh(np.ones((0, 0))))


def multilinear(function: Any, *operands: Any) -> Any:
    """A function that is linear in each operand, from its values on their real parts."""
    arrays = [to_any_array(x) for x in operands]
    choices = [[(0, x.real), (1, x.imag)] if holds_complex(x) else [(0, x)] for x in arrays]
    sums: list[Any] = [None, None]
    for choice in itertools.product(*choices):
        turns = sum(turn for turn, _ in choice)  # the power of i
        term, total = function(*(part for _, part in choice)), sums[turns % 2]
        if total is None:
            sums[turns % 2] = term if turns % 4 < 2 else -term
        else:
            sums[turns % 2] = total + term if turns % 4 < 2 else total - term
    return sums[0] if sums[1] is None else combined(*sums)


def _bilinear(target: Any, a: Any, b: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    if holds_complex(args, *options.values()):
        return NotImplemented
    if args and target in (np.matmul, np.dot, np.ndarray.dot, np.outer):
        (out,), args = args, ()
    return into(out, multilinear(lambda x, y: dispatch(target, x, y, *args, **options), a, b))


_BILINEAR: dict[Any, list[Case]] = {
    np.matmul: [Case(MATRIX, SQUARE), Case(REALS, VECTOR)],
    np.dot: [Case(MATRIX, SQUARE[0]), Case(VECTOR, 0.4)],
    np.inner: [Case(VECTOR, OTHER)],
    np.outer: [Case(VECTOR, OTHER)],
    np.kron: [Case(MATRIX, SQUARE)],
    np.tensordot: [Case(MATRIX, CUBE, 2)],
    np.cross: [Case(MATRIX, SQUARE[0])],
    np.convolve: [Case(VECTOR, SQUARE[0], "same")],
    np.ndarray.dot: [],
    np.linalg.matmul: [],
}
for _target, _cases in _BILINEAR.items():
    COMPLEX.overlay(_target, cases=_cases)(functools.partial(_bilinear, _target))


def _conjugate(x: Any) -> Any:
    return to_any_array(x).conj()


COMPLEX.overlay(np.vdot, cases=[Case(VECTOR, OTHER)])(
    lambda a, b: _bilinear(np.vdot, _conjugate(a), b)
)
COMPLEX.overlay(np.vecdot, np.linalg.vecdot)(
    lambda a, b, **options: _bilinear(np.vecdot, _conjugate(a), b, **options)
)
COMPLEX.overlay(np.correlate, cases=[Case(VECTOR, OTHER, "full")])(
    lambda a, v, mode="valid": _bilinear(np.correlate, a, _conjugate(v), mode)
)


@COMPLEX.overlay(np.einsum, cases=[Case("ij,jk,k->i", MATRIX, SQUARE, SQUARE[0])])
def einsum(subscripts: Any, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        return NotImplemented
    product = functools.partial(dispatch, np.einsum, subscripts, optimize=optimize)
    if len(operands) == 1 and holds_complex(operands):  # the result may be a view
        z = to_complex(*operands)
        return into(out, merged(product(z.real), product(z.imag), z, None))
    return into(out, multilinear(product, *operands))


@COMPLEX.overlay(np.linalg.norm, cases=[Case(VECTOR), Case(MATRIX, 1, 0), Case(SQUARE, "fro")])
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    z = to_complex(x)
    is_matrix = z.ndim == 2 if axis is None else np.size(axis) == 2
    if not is_traced(ord) and ord in ((None, "fro", "f") if is_matrix else (None, 2)):
        return np.sqrt((z.real**2 + z.imag**2).sum(axis, keepdims=keepdims))
    if is_matrix and ord in (2, -2, "nuc"):
        return NotImplemented
    return np.linalg.norm(np.abs(z), ord, axis, keepdims)


def square(a: Any) -> Any:
    z, error = to_complex(a), np.linalg.LinAlgError
    require(z.ndim >= 2, error, "the array must be at least two-dimensional")
    require(z.shape[-1] == z.shape[-2], error, "the last 2 dimensions of the array must be square")
    return z


def as_real_matrix(z: Any) -> Any:
    """The matrix that does to real parts stacked on imaginary ones what `z` does to a vector."""
    rows = [np.concatenate(row, -1) for row in ((z.real, -z.imag), (z.imag, z.real))]
    return np.concatenate(rows, -2)


@COMPLEX.overlay(np.linalg.solve, cases=[Case(SQUARE, REALS[:3]), Case(SQUARE.real, MATRIX.T)])
def solve(a: Any, b: Any) -> Any:
    a, b = (x if holds_complex(x) else to_inexact(x) for x in (a, b))
    a, b = square(a), to_complex(b)
    columns, n = b[:, None] if b.ndim == 1 else b, a.shape[-1]
    x = np.linalg.solve(as_real_matrix(a), np.concatenate([columns.real, columns.imag], -2))
    solution = combined(x[..., :n, :], x[..., n:, :])
    return solution[..., 0] if b.ndim == 1 else solution


@COMPLEX.overlay(np.linalg.inv, cases=[Case(SQUARE)])
def inv(a: Any) -> Any:
    a = square(a)
    return solve(a, dispatch(np.eye, a.shape[-1], dtype=a.real.dtype))


def _matrix_function(function: Any, a: Any) -> Any:
    """A power series of a complex matrix, given the same for a real one."""
    a = square(a)
    result, n = function(as_real_matrix(a)), a.shape[-1]
    return combined(result[..., :n, :n], result[..., n:, :n])


@COMPLEX.overlay(np.linalg.eigh, cases=[Case(SQUARE), Case(CUBE[:, :2, :2], "U")])
def eigh(a: Any, UPLO: str = "L") -> Any:
    triangle = UPLO.upper()
    require(triangle in ("L", "U"), ValueError, "UPLO argument must be 'L' or 'U'")
    z = square(a)
    strict = np.tril(z, -1) if triangle == "L" else np.triu(z, 1)
    full = (strict + strict.mT.conj() + np.triu(np.tril(z.real))).copy()
    values, vectors = empty(z.shape[:-1], z.real.dtype), empty(z.pairs.shape, z.real.dtype)
    _decompose_each(full.pairs, triangle, values, vectors)
    return _EighResult(values, ComplexArray(vectors))


@with_hooks
def _decompose_each(matrices: Any, triangle: str, values: Any, vectors: Any) -> None:
    if matrices.ndim > 3:
        for i in range(len(matrices)):
            _decompose_each(matrices[i], triangle, values[i], vectors[i])
    else:
        found = hermitian_vectors(matrices, triangle=triangle)
        values[...], vectors[...] = hermitian_values(matrices, found), found


@COMPLEX.overlay(np.linalg.eigvalsh, cases=[Case(SQUARE)])
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]


@COMPLEX.overlay(np.linalg.matrix_power, cases=[Case(SQUARE, 3), Case(SQUARE, -2)])
def matrix_power(a: Any, n: Any) -> Any:
    if is_certain(n == 1):  # NumPy makes no copy
        return square(a)
    return _matrix_function(lambda real: np.linalg.matrix_power(real, n), a)


@with_hooks
def _eliminated_determinant(a: Any) -> Any:
    n, determinant = a.shape[0], a.dtype.type(1)
    for k in range(n):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[np.array([k, pivot])] = a[np.array([pivot, k])]
            determinant = -determinant
        determinant = determinant * a[k, k]
        require(a[k, k] != 0, ValueError, "a singular matrix's determinant has no derivative here")
        a[k + 1 :] -= np.outer(a[k + 1 :, k] / a[k, k], a[k])
    return determinant


@COMPLEX.overlay(np.linalg.det, cases=[Case(SQUARE), Case(SQUARE[::-1]), Case(CUBE[:, :2, :2])])
def det(a: Any) -> Any:
    a = square(a)
    if a.pairs.ir.shape[-2] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    return _eliminated_determinant(a.copy()) if a.ndim == 2 else NotImplemented
