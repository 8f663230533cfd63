"""The decompositions of `numpy.linalg`, and what is computed from them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.ir.nodes import FLOAT
from undertow.library.arrays import as_length, require_same_length, to_array, to_operand
from undertow.library.complex.decompositions import eigenpairs, real_if_real
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.linalg import norm
from undertow.library.numpy.matrices import (
    DEFICIENT,
    STACK,
    TALL,
    for_each_matrix,
    matrices,
    promoted,
    shorter_side,
    square,
    symmetric,
)
from undertow.library.numpy.ufuncs import choose
from undertow.library.registering import without_values
from undertow.library.samples import MATRIX, SHORT, SQUARE, VECTOR, Expression, Fixed
from undertow.primitives import factorisations
from undertow.primitives.linalg import in_double, is_certain, lu, lu_solve
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import ArrayTracer, dispatch, is_traced, require

_RESULTS = {
    name: type(getattr(np.linalg, name)(np.ones((0, 0)))) for name in ("eig", "eigh", "qr", "svd")
}
_EIG_IS_COMPLEX = np.iscomplexobj(np.linalg.eigvals(np.ones((0, 0))))  # from NumPy 2.5
_REAL_SPECTRUM = np.array([[2.1, 0.4, 0.3], [0.6, -1.7, 0.9], [0.2, 0.8, 0.5]])


def symmetric_eigenpairs(a: Any, lower: bool, driver: str = "evd") -> Any:
    a = symmetric(square(a), lower)
    decompose = functools.partial(factorisations.eigh, lower=lower, driver=driver)
    return for_each_matrix(decompose, [a.shape[-1:], a.shape[-2:]], a)


@overlay(np.linalg.eigh, cases=[Case(SQUARE), Case(STACK, "U")])
def eigh(a: Any, UPLO: str = "L") -> Any:
    require(UPLO.upper() in ("L", "U"), ValueError, "UPLO argument must be 'L' or 'U'")
    return _RESULTS["eigh"](*symmetric_eigenpairs(a, UPLO.upper() == "L"))


@overlay(np.linalg.eigvalsh, cases=[Case(SQUARE, UPLO="U"), Case(STACK)])
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]


def _eigenpairs(a: Any, count: int) -> Any:
    a = square(a)
    values, vectors = eigenpairs(a)
    if _EIG_IS_COMPLEX:
        return (values, vectors)[:count]
    parts = (values, vectors)[:count]
    return real_if_real(values, lambda: tuple(x.real.copy() for x in parts), lambda: parts)


_SPECTRA = [Case(_REAL_SPECTRUM), Case(_REAL_SPECTRUM - 3 * np.eye(3, k=1))]
overlay(np.linalg.eig, cases=_SPECTRA)(lambda a: _RESULTS["eig"](*_eigenpairs(a, 2)))
overlay(np.linalg.eigvals, cases=_SPECTRA)(lambda a: _eigenpairs(a, 1)[0])


def singular_factors(a: Any, full: bool, driver: str = "gesdd") -> Any:
    a = matrices(a)
    (m, n), k = a.shape[-2:], shorter_side(a)
    shapes = [(m, m if full else k), (k,), (n if full else k, n)]
    decompose = functools.partial(factorisations.svd, k=k, full=bool(full), driver=driver)
    return for_each_matrix(decompose, shapes, a)


def _hermitian_svd(a: Any) -> Any:
    w, v = eigh(a)
    order = np.argsort(abs(w), axis=-1)[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    return u, abs(w), (u * np.where(w < 0, -1, 1).astype(w.dtype)[..., None, :]).mT


@overlay(
    np.linalg.svd,
    cases=[
        Case(MATRIX),
        Case(TALL, full_matrices=False),
        Case(STACK, compute_uv=False),
        Case(SQUARE, hermitian=True),
    ],
)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    factors = _hermitian_svd(a) if hermitian else singular_factors(a, full_matrices and compute_uv)
    return _RESULTS["svd"](*factors) if compute_uv else factors[1]


overlay(np.linalg.svdvals, cases=[Case(TALL)])(lambda x: svd(x, compute_uv=False))


@overlay(np.linalg.qr, cases=[Case(TALL), Case(MATRIX.T, "complete"), Case(STACK[:, :2], mode="r")])
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        return NotImplemented
    a = matrices(a)
    (m, n), k = a.shape[-2:], shorter_side(a)
    inner = m if mode == "complete" else k
    decompose = functools.partial(factorisations.qr, k=k, complete=mode == "complete")
    q, r = for_each_matrix(decompose, [(m, inner), (inner, n)], a)
    return r if mode == "r" else _RESULTS["qr"](q, r)


def _truncated_inverse(u: Any, s: Any, vt: Any, kept: Any) -> Any:
    return (vt.T * np.where(kept, 1 / np.where(kept, s, 1), 0)) @ u.T


def _inverse_of_same_rank(a: Any, u: Any, s: Any, vt: Any, kept: Any) -> Any:
    value = to_array(without_gradient(_truncated_inverse(u, s, vt, kept)))
    if is_certain(a.shape[0] < a.shape[1]):
        return factorisations.pseudoinverse(a.T, value.T).T.copy()
    return factorisations.pseudoinverse(a, value)


@with_hooks
def _inverse_with_cutoff(a: Any, u: Any, s: Any, vt: Any, kept: Any, noise: Any) -> Any:
    """Singular values that are dropped, but are not zero, still turn the vectors."""
    if np.any(~kept & (s > noise)):
        # With factors of its own, so that only this path asks for the vectors' derivative.
        v, s, ut = singular_factors(a.T, False)
        return _truncated_inverse(ut.T, s, v.T, kept)
    return _inverse_of_same_rank(a, u, s, vt, kept)


def rounding_level(a: ArrayTracer) -> Any:
    return np.maximum(*a.shape[-2:]).astype(a.dtype) * np.finfo(a.dtype).eps


def _pseudoinverse(a: Any, rtol: Any, atol: Any) -> tuple[Any, Any, Any]:
    u, s, vt = factorisations.svd(a, shorter_side(a), full=False)
    largest = s.max(initial=0)
    kept = s > atol + (rounding_level(a) if rtol is None else rtol) * largest
    is_fine = rtol is None or (not is_traced(rtol) and rtol <= 1e-15)
    if is_fine and not is_traced(atol) and atol == 0:
        inverse = _inverse_of_same_rank(a, u, s, vt, kept)
    else:
        inverse = _inverse_with_cutoff(a, u, s, vt, kept, rounding_level(a) * largest)
    return inverse, s, kept.astype(a.dtype)


def pseudoinverse(a: Any, rtol: Any, atol: Any = 0) -> tuple[Any, Any, Any]:
    """The inverse, the singular values and the rank. None drops only rounding errors."""
    a = matrices(a)
    if np.ndim(rtol) or np.ndim(atol):
        raise TypeError("the cutoff must be one number")
    shapes = [a.shape[-2:][::-1], (shorter_side(a),), (shorter_side(a),)]
    invert = functools.partial(_pseudoinverse, rtol=rtol, atol=atol)
    inverse, s, kept = for_each_matrix(invert, shapes, a)
    return inverse, s, np.sum(kept != 0, axis=-1)


@overlay(
    np.linalg.pinv,
    cases=[
        Case(SQUARE, Fixed(0.7), hermitian=True),
        Expression("target(np.outer(x, y))", x=VECTOR, y=SHORT),
    ],
)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    require(rcond is None or rtol is ..., ValueError, "`rtol` and `rcond` can't be both set.")
    cutoff = rcond if rcond is not None else 1e-15 if rtol is ... else rtol
    return pseudoinverse(symmetric(square(a), True) if hermitian else a, cutoff)[0]


def least_squares(a: Any, b: Any, rtol: Any) -> tuple[Any, Any, Any, Any]:
    """The solution, the sums of squared residuals, the rank and the singular values."""
    a, b = promoted(a, b, at_least=FLOAT)
    require(a.ndim == 2 and b.ndim in (1, 2), LinAlgError, "lstsq takes one matrix")
    require_same_length(a.shape[0], b.shape[0], "lstsq: the dimensions")
    inverse, s, rank = pseudoinverse(a, rtol)
    x = inverse @ b
    return x, ((b - a @ x) ** 2).sum(0), rank, s


@overlay(
    np.linalg.lstsq,
    cases=[
        Case(TALL, VECTOR),
        Case(MATRIX, MATRIX[:, :2], rcond=Fixed(1e-9)),
        Expression("target(a * x, b)[:3]", a=DEFICIENT, x=SHORT, b=VECTOR[:4]),
    ],
)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    if rcond is not None:  # LAPACK's meaning of a cutoff that is out of range
        rcond = to_operand(np.where((rcond <= 0) | (rcond >= 1), np.finfo(float).eps / 2, rcond))
    solver = functools.partial(least_squares, rtol=rcond)
    x, squares, rank, s = in_double(solver, *promoted(a, b, at_least=FLOAT))
    (m, n), squares = np.shape(a), to_array(np.atleast_1d(squares))
    count = as_length(squares.shape[0] * ((rank == n) & (m > n)))
    return x, squares[:count].copy(), rank.astype(np.int32), s


@without_values(
    np.linalg.matrix_rank,
    cases=[Case(MATRIX), Case(STACK, Fixed(1.5))],
)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if np.ndim(A) < 2 or (tol is not None and rtol is not None):
        return NotImplemented
    a = matrices(A)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s.max(-1, initial=0) * (rounding_level(a) if rtol is None else rtol)
    return np.sum(s > to_array(tol)[..., None], axis=-1)


@overlay(np.linalg.cond, cases=[Case(TALL), Case(STACK, -2), Case(SQUARE, "fro")])
def cond(x: Any, p: Any = None) -> Any:
    if p is None or p in (2, -2):
        s = dispatch(np.moveaxis, svd(x, compute_uv=False), -1, 0)
        ratio = s[-1] / s[0] if p == -2 else s[0] / s[-1]
        return to_operand(np.where(s[0] == 0, math.inf, ratio))
    a = square(x)
    inverse = for_each_matrix(functools.partial(in_double, _unchecked_inverse), [a.shape[-2:]], a)
    product = norm(a, p, (-2, -1)) * norm(inverse, p, (-2, -1))
    is_singular = np.isnan(without_gradient(product)) & ~np.isnan(without_gradient(a)).any((-2, -1))
    return choose(is_singular, math.inf, product)


def _unchecked_inverse(a: Any) -> Any:
    """That of a singular matrix is NaN."""
    factors, order, _ = lu(a)
    identity = to_array(dispatch(np.eye, a.shape[0], dtype=a.dtype))
    inverse = lu_solve(a, factors, order, identity, transposed=False)
    return np.where(np.all(np.diagonal(factors) != 0), inverse, np.nan)
