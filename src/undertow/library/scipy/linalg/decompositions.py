"""Eigenvalues, singular values and QR, with SciPy's signs, and what is computed from them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import linalg as sla

from undertow.ir.nodes import FLOAT, Primitive, array_type
from undertow.library.arrays import require_same_length, to_array
from undertow.library.complex.decompositions import eigenpairs, real_if_real
from undertow.library.complex.tracers import for_any_numbers, holds_complex
from undertow.library.numpy import decompositions
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.matrices import STACK, TALL, matrices, promoted, square, symmetric
from undertow.library.samples import MATRIX, SHORT, SQUARE, VECTOR, Expression, Fixed
from undertow.library.scipy.linalg.solvers import checked, cholesky, solve_triangular
from undertow.primitives.matrix_functions import polar_factor
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import dispatch, is_traced, require

_TURNING = SQUARE - 3 * np.eye(3, k=1)
_DEFINITE = np.array([[2.3, 0.4, -0.2], [0.5, 1.6, 0.3], [0.1, -0.6, 1.9]])

# SciPy's own eigenvectors, for their signs, which differ between LAPACK's algorithms.
_reference_vectors = Primitive(
    "reference_vectors",
    lambda *arrays, function, options, count: function(*arrays, **dict(options))[1],
    lambda a, *others, function, options, count: array_type(
        a.dtype, (a.shape[0], a.shape[0] if count is None else count)
    ),
)


def _with_signs_of(vectors: Any, function: Any, arrays: Any, count: Any, **options: Any) -> Any:
    reference = _reference_vectors(
        *arrays, function=function, options=tuple(options.items()), count=count
    )
    return np.where((vectors * reference).sum(0) < 0, -vectors, vectors)


def _generalised_eigenpairs(a: Any, b: Any, lower: bool, kind: int) -> tuple[Any, Any]:
    """Reduced to an ordinary problem by the Cholesky factor of `b`, as in LAPACK."""
    a, root = symmetric(a, lower), cholesky(symmetric(b, lower), True, check_finite=False)
    options: dict[str, Any] = {"lower": True, "check_finite": False}
    if kind == 1:
        reduced = solve_triangular(root, solve_triangular(root, a, **options).mT, **options)
    else:
        reduced = root.mT @ a @ root
    values, vectors = decompositions.symmetric_eigenpairs(reduced, lower)
    return values, root @ vectors if kind == 3 else solve_triangular(root, vectors, "T", **options)


def _index_range(indices: Any, n: Any) -> tuple[int, int]:
    first, last = map(operator.index, indices)
    require((0 <= first <= last) & (last < n), ValueError, "the eigenvalue indices are not valid")
    return first, last


@overlay(
    sla.eigh,
    cases=[
        Expression("abs(target(a)[1])", a=SQUARE),  # the default driver's signs flip at random
        Case(SQUARE, lower=False, driver="evd"),
        Case(SQUARE, _DEFINITE),
        Expression("target(a, subset_by_index=[0, 1])", a=SQUARE),
        Expression("target(a, b, type=2, subset_by_index=[2, 2])", a=SQUARE, b=_DEFINITE),
    ],
)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    given = [square(checked(x, check_finite)) for x in ((a,) if b is None else (a, b))]
    given, lower, kind = promoted(*given), bool(lower), operator.index(type)
    require(kind in (1, 2, 3), ValueError, '"type" keyword only accepts 1, 2, and 3.')
    has_signs = eigvals_only or (subset_by_index is None and (b is None or driver in (None, "gvd")))
    if subset_by_value is not None or (given[0].ndim > 2 and not has_signs):
        return NotImplemented
    if b is None:
        own = (driver or "evr") if has_signs and not eigvals_only else "evd"
        values, vectors = decompositions.symmetric_eigenpairs(given[0], lower, own)
    else:
        values, vectors = _generalised_eigenpairs(given[0], given[1], lower, kind)
    count = None
    if subset_by_index is not None:
        first, last = subset_by_index = _index_range(subset_by_index, values.shape[-1])
        count = last + 1 - first
        values, vectors = (x[..., first : last + 1].copy() for x in (values, vectors))
    if not has_signs:
        options = {"lower": lower, "type": kind, "subset_by_index": subset_by_index}
        vectors = _with_signs_of(vectors, sla.eigh, given, count, driver=driver, **options)
    return values if eigvals_only else (values, vectors)


overlay(sla.eigvalsh, cases=[Case(SQUARE, lower=False), Case(SQUARE, _DEFINITE)])(
    lambda a, b=None, **options: eigh(a, b, eigvals_only=True, **options)
)


@overlay(
    sla.eigh_tridiagonal,
    cases=[
        Case(VECTOR[:4], SHORT),
        Expression("target(d, e, select='i', select_range=(0, 1))", d=VECTOR[:4], e=SHORT),
    ],
)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Any:
    if select not in ("a", "i"):
        return NotImplemented
    d, e = promoted(checked(d, check_finite), checked(e, check_finite), at_least=FLOAT)
    require(d.ndim == e.ndim == 1, ValueError, "expected a 1-D array")
    require_same_length(d.shape[0], e.shape[0] + 1, "the lengths of the diagonals")
    values, vectors = decompositions.symmetric_eigenpairs(np.diag(d) + np.diag(e, -1), True)
    count = None
    if select == "i":
        first, last = select_range = _index_range(select_range, d.shape[0])
        count = last + 1 - first
        values, vectors = (x[..., first : last + 1].copy() for x in (values, vectors))
    if eigvals_only:
        return values
    options = {"select": select, "select_range": select_range if select == "i" else None}
    return values, _with_signs_of(vectors, sla.eigh_tridiagonal, (d, e), count, **options)


overlay(sla.eigvalsh_tridiagonal, cases=[Case(VECTOR[:4], SHORT)])(
    lambda d, e, *args, **options: eigh_tridiagonal(d, e, True, *args, **options)
)


@for_any_numbers(
    sla.eig, cases=[Case(_TURNING), Case(SQUARE), Case(_TURNING, _DEFINITE, right=False)]
)
def eig(a: Any, b: Any = None, left: bool = False, right: bool = True, **options: Any) -> Any:
    if left or options.get("homogeneous_eigvals"):
        return NotImplemented
    values, vectors = eigenpairs(a, b, by_scipy=True)
    if not right:
        return values
    if holds_complex(a, b):
        return values, vectors
    return values, real_if_real(values, lambda: vectors.real.copy(), lambda: vectors)


for_any_numbers(sla.eigvals, cases=[Case(_TURNING)])(
    lambda a, b=None, **options: eig(a, b, right=False, **options)
)


@overlay(sla.svd, cases=[Case(MATRIX), Case(TALL, False, lapack_driver="gesvd")])
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    a = checked(a, check_finite)
    factors = decompositions.singular_factors(a, full_matrices and compute_uv, lapack_driver)
    return tuple(factors) if compute_uv else factors[1]


overlay(sla.svdvals, cases=[Case(TALL)])(
    lambda a, overwrite_a=False, check_finite=True: svd(a, False, False, False, check_finite)
)


@overlay(sla.qr, cases=[Case(MATRIX.T), Case(TALL, mode="economic"), Case(TALL, mode="r")])
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if pivoting or mode not in ("full", "qr", "r", "economic"):
        return NotImplemented
    q, r = decompositions.qr(
        checked(a, check_finite), "reduced" if mode == "economic" else "complete"
    )
    return (r,) if mode == "r" else (q, r)


@overlay(sla.polar, cases=[Case(SQUARE), Case(TALL, "left"), Case(MATRIX), Case(np.eye(2))])
def polar(a: Any, side: str = "right") -> Any:
    a = matrices(a)
    if a.ndim != 2 or side not in ("right", "left"):
        return NotImplemented
    u, _, vt = svd(a, full_matrices=False)
    nearest = to_array(without_gradient(u @ vt))
    is_wide = a.shape[0] < a.shape[1]
    turn = polar_factor(a.T, nearest.T).T.copy() if is_wide else polar_factor(a, nearest)
    return turn, turn.T @ a if side == "right" else a @ turn.T


@overlay(sla.pinv, cases=[Case(TALL), Case(SQUARE, atol=Fixed(1.9), return_rank=True)])
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    atol = 0 if atol is None else atol
    require((atol >= 0) & (rtol is None or rtol >= 0), ValueError, "atol and rtol must be positive")
    inverse, _, rank = decompositions.pseudoinverse(checked(a, check_finite), rtol, atol)
    return (inverse, rank) if return_rank else inverse


@overlay(sla.pinvh, cases=[Case(STACK[0], lower=False, return_rank=True)])
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = symmetric(square(checked(a, check_finite)), lower)
    inverse, rank = pinv(a, atol=atol, rtol=rtol, return_rank=True, check_finite=False)
    return (inverse, dispatch(int, rank)) if return_rank else inverse


# From SciPy 1.18 a deficient rank gives residuals of NaN, not none, and the rank is an int64.
_RESIDUALS_MAY_BE_NAN = np.size(sla.lstsq(np.zeros((2, 1)), np.ones(2))[1]) > 0


@overlay(sla.lstsq, cases=[Case(TALL, VECTOR), Case(MATRIX, MATRIX, lapack_driver="gelss")])
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    a, b = promoted(checked(a, check_finite), checked(b, check_finite), at_least=FLOAT)
    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        return NotImplemented
    if lapack_driver == "gelsy" and cond is not None:  # it truncates a QR factorisation instead
        return NotImplemented
    cutoff = np.finfo(a.dtype).eps if cond is None else cond
    x, squares, rank, s = decompositions.least_squares(a, b, cutoff)
    has_residuals = lapack_driver != "gelsy" and a.shape[0] > a.shape[1]
    if _RESIDUALS_MAY_BE_NAN:
        squares = to_array(np.where(rank == a.shape[1], squares, np.nan))
    else:
        has_residuals, rank = has_residuals and rank == a.shape[1], dispatch(int, rank)
    if is_traced(has_residuals):  # otherwise they have another number of dimensions
        require(has_residuals, ValueError, "lstsq: the matrix is wide or rank deficient")
    elif not has_residuals:
        squares = dispatch(np.zeros, 0, a.dtype)
    return x, squares, rank, None if lapack_driver == "gelsy" else s
