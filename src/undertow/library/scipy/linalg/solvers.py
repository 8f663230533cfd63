"""Linear systems, and the Cholesky and LU factors that solve them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy import linalg as sla

from undertow.ir.nodes import FLOAT
from undertow.library.arrays import require_same_length, to_array, to_operand
from undertow.library.edges import is_heeded, warn_unless
from undertow.library.numpy import linalg as numpy_linalg
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.linalg import solved_by
from undertow.library.numpy.matrices import LARGE, STACK, in_triangle, matrices, square, symmetric
from undertow.library.samples import MATRIX, SHORT, SQUARE, VECTOR, Expression
from undertow.primitives import banded, factorisations, linalg
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import dispatch, is_array, require

_PIVOTED = SQUARE[[2, 0, 1]]
_BANDS = np.array([[0.3, -0.6, 0.4, 0.9, 0.2], [3.1, 2.7, 3.4, 2.9, 3.3], VECTOR / 2, VECTOR / 3])
_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}

# From SciPy 1.18, `cho_factor` clears the other triangle, and returns `lower` as an array.
_FACTOR, _LOWER = sla.cho_factor(np.eye(2) + 1)


def checked(a: Any, check_finite: bool) -> Any:
    a = to_array(a)
    if check_finite:
        require(np.isfinite(a).all(), ValueError, "array must not contain infs or NaNs")
    return a


def _triangular(a: Any, b: Any, lower: bool, unit: bool = False) -> Any:
    """A zero on the diagonal gives infinities."""
    solver = functools.partial(linalg.solve_triangular, lower=bool(lower), unit=bool(unit))
    return solved_by(solver, a, b)


@overlay(
    sla.solve_triangular,
    cases=[
        Case(SQUARE, SHORT),
        Case(SQUARE, MATRIX.T, "T", lower=True),
        Case(LARGE, LARGE[0], lower=True, unit_diagonal=True),
    ],
)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = square(checked(a, check_finite)), checked(b, check_finite)
    if not unit_diagonal:
        require(np.all(np.diagonal(a, 0, -2, -1) != 0), LinAlgError, "singular matrix")
    if _TRANSPOSES[trans]:
        a, lower = a.mT, not lower
    return _triangular(a, b, lower, unit_diagonal)


@overlay(sla.cholesky, cases=[Case(SQUARE), Case(SQUARE, lower=True)])
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return numpy_linalg.cholesky(np.atleast_2d(checked(a, check_finite)), upper=not lower)


@overlay(sla.cho_factor, cases=[Case(SQUARE), Case(SQUARE, lower=True)])
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = square(np.atleast_2d(a))
    if a.ndim > 2:
        return NotImplemented
    factor = cholesky(a, lower, False, check_finite)
    factor = np.where(in_triangle(a, lower), factor, a) if _FACTOR[1, 0] else factor
    return factor, np.array(lower) if isinstance(_LOWER, np.ndarray) else lower


@overlay(sla.cho_solve, cases=[Case((SQUARE, True), SHORT), Case((SQUARE, False), MATRIX.T)])
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    factor, b = square(checked(factor, check_finite)), checked(b, check_finite)
    if is_array(lower):  # as `cho_factor` may return it, and then it is read at run time
        factor = np.where(to_array(lower).reshape(()), factor, factor.mT)
    elif not lower:
        factor = factor.mT
    if b.ndim == 1 and factor.ndim > 2:
        return cho_solve((factor, True), b[:, None], check_finite=False)[..., 0]
    return _triangular(factor.mT, _triangular(factor, b, lower=True), lower=False)


def _as_assumed(a: Any, structure: Any, lower: bool) -> Any:
    """The matrix that SciPy solves with, which ignores what lies outside the structure."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
        return symmetric(a, lower)
    return {
        "diagonal": lambda: np.tril(np.triu(a)),
        "tridiagonal": lambda: np.tril(np.triu(a, -1), 1),
        "upper triangular": lambda: np.triu(a),
        "lower triangular": lambda: np.tril(a),
    }[structure]()


@overlay(
    sla.solve,
    cases=[
        Case(_PIVOTED, SHORT, transposed=True),
        Case(SQUARE, MATRIX.T, assume_a="pos"),
        Case(STACK, SHORT, lower=True, assume_a="sym"),
        Case(SQUARE, SHORT, assume_a="upper triangular", transposed=True),
        Case(SQUARE, SHORT, assume_a="tridiagonal"),
    ],
)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = square(np.atleast_2d(checked(a, check_finite))), np.atleast_1d(checked(b, check_finite))
    x = _solve(a, b, lower, assume_a, transposed)
    if is_heeded(sla.LinAlgWarning):
        is_quiet = is_well_conditioned(_as_assumed(a, assume_a, lower))
        warn_unless(is_quiet, sla.solve, a, b, lower, False, False, False, assume_a, transposed)
    return x


def _solve(a: Any, b: Any, lower: bool, assume_a: Any, transposed: bool) -> Any:
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower, False, False), lower), b, check_finite=False)
    a = _as_assumed(a, assume_a, lower)
    return numpy_linalg.solve(a.mT if transposed else a, b)


def is_well_conditioned(a: Any) -> Any:
    """By a wide margin, since it is judged from one step of inverse iteration.

    Python has SciPy at hand, which knows for sure.
    """
    if not current().stages:
        return False
    a = without_gradient(a)
    probe = np.cos(np.square(dispatch(np.arange, a.shape[-1]) + 1.0)).astype(a.dtype)
    growth = abs(numpy_linalg.solve(a, probe)).sum(-1) * abs(a).sum(-2).max(-1, initial=0)
    return np.all(growth < np.finfo(a.dtype).eps ** -0.8)


@overlay(sla.inv, cases=[Case(_PIVOTED)])
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Any:
    a = square(a)
    identity = dispatch(np.eye, a.shape[-1], dtype=a.dtype)
    return solve(a, identity, lower, check_finite=check_finite, assume_a=assume_a)


@overlay(sla.det, cases=[Case(STACK), Case(LARGE[:4, :4])])
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return numpy_linalg.det(checked(a, check_finite).astype(FLOAT, copy=False))


@with_hooks
def _swaps_for(order: Any) -> Any:
    """LAPACK's form of a permutation: row `i` was exchanged with row `swaps[i]`, in turn."""
    swaps = np.empty(len(order), np.int32)
    for i in range(len(order)):
        position = order[i]
        while position < i:  # an earlier exchange moved this row on
            position = order.dtype.type(swaps[position])
        swaps[i] = position
    return swaps


def _packed_factors(a: Any, check_finite: bool) -> tuple[Any, Any]:
    a = square(checked(a, check_finite))
    if a.ndim > 2:
        raise TypeError("LU factors are supported for one square matrix")
    packed, order, _ = linalg.lu(a)
    return factorisations.packed_lu(a, packed, order), order


@overlay(sla.lu_factor, cases=[Case(_PIVOTED), Case(LARGE[np.arange(13) * 5 % 13])])
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    packed, order = _packed_factors(a, check_finite)
    if is_heeded(sla.LinAlgWarning):
        warn_unless(
            np.all(np.diagonal(without_gradient(packed)) != 0), sla.lu_factor, a, False, False
        )
    return packed, _swaps_for(order)


@overlay(
    sla.lu, cases=[Case(_PIVOTED), Case(_PIVOTED, permute_l=True), Case(_PIVOTED, p_indices=True)]
)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    packed, order = _packed_factors(a, check_finite)
    identity = to_array(dispatch(np.eye, packed.shape[0], dtype=packed.dtype))
    lower, upper, rows = np.tril(packed, -1) + identity, np.triu(packed), np.argsort(order)
    if permute_l:
        return lower[rows], upper
    return rows.astype(np.int32) if p_indices else identity[rows], lower, upper


_order_of_swaps = with_hooks(linalg.order_of_swaps)


@overlay(
    sla.lu_solve,
    cases=[
        Expression("target((a, np.array([2, 2, 2])), b)", a=SQUARE, b=SHORT),
        Expression("target((a, np.array([1, 2, 2])), b, trans=1)", a=SQUARE, b=MATRIX.T),
    ],
)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    packed, swaps = lu_and_piv
    packed, b = square(packed), checked(b, check_finite)
    if packed.ndim > 2 or b.ndim > 2:
        return NotImplemented
    require_same_length(packed.shape[0], b.shape[0], "lu_solve: the dimensions")
    order = _order_of_swaps(swaps)
    if not _TRANSPOSES[trans]:
        return _triangular(packed, _triangular(packed, b[order], True, unit=True), False)
    x = _triangular(packed.T, _triangular(packed.T, b, True), False, unit=True)
    return x[np.argsort(order)]


def _banded(bands: Any, b: Any, below: int, above: int) -> Any:
    require(bands.shape[-2] == below + above + 1, ValueError, "invalid number of diagonals")
    return solved_by(functools.partial(banded.solve_banded, below=below, above=above), bands, b)


@overlay(
    sla.solve_banded,
    cases=[
        Expression("target((1, 1), bands, b)", bands=_BANDS[:3], b=VECTOR),
        Expression("target((2, 1), bands, b)", bands=_BANDS, b=_BANDS[:2].T),
    ],
)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    below, above = map(operator.index, l_and_u)
    return _banded(checked(ab, check_finite), checked(b, check_finite), below, above)


@overlay(sla.solveh_banded, cases=[Case(_BANDS[:2], VECTOR), Case(_BANDS[1:], VECTOR, lower=True)])
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab = matrices(checked(ab, check_finite))
    if ab.ndim != 2:
        return NotImplemented
    width = len(ab) - 1
    downward = [ab[k] if lower else banded.shifted(ab[width - k], k) for k in range(width + 1)]
    require(banded.is_definite(np.stack(downward)), LinAlgError, "matrix is not positive definite")
    upward = [banded.shifted(downward[k], -k) for k in range(width, 0, -1)]
    return _banded(to_array(np.stack(upward + downward)), checked(b, check_finite), width, width)


@overlay(sla.norm, cases=[Case(VECTOR), Case(MATRIX), Case(MATRIX, 1), Case(MATRIX, axis=0)])
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = checked(a, check_finite)
    by_blas = axis is None and not keepdims and a.dtype.kind == "f" and not is_certain(a.size == 0)
    if by_blas and a.ndim == 1 and ord in (None, 2):
        return dispatch(float, numpy_linalg.euclidean_length(a))
    result = numpy_linalg.norm(a, ord, axis, keepdims)
    by_lapack = by_blas and a.ndim == 2 and ord in (1, np.inf)
    return dispatch(float, to_operand(result)) if by_lapack else result
