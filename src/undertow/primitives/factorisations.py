"""Eigenvalue, singular value, QR and LU decompositions of one matrix.

Each comes in two steps. One primitive computes all the factors and has no derivative. Then
each factor passes through a primitive of its own, which takes the matrix beside the factors,
changes nothing, and has the rule. A factor that is not used therefore costs nothing, and
cannot spoil the derivative of another.

The vectors of a repeated value have no derivative, though a function of them may. The rules take
such vectors not to turn among themselves, which is right while the value stays repeated, and raise
a doubt for the case that it does not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.ir.arithmetic import scale
from undertow.ir.control import check
from undertow.ir.doubts import doubtful
from undertow.ir.nodes import Doubt, Primitive, Type, Value, array_type, as_dim
from undertow.primitives.linalg import (
    call_fortran,
    in_double,
    is_certain,
    matmul,
    scipy_linalg,
    solve_triangular,
)

_BLOCK = 64  # columns of workspace for LAPACK's blocked algorithms
NEAR = 1e-6  # a relative gap, below which dividing by it costs too many digits

DEFECTIVE = (
    "a repeated eigenvalue that lacks a full set of eigenvectors has no derivative; use a function "
    "of the matrix itself, such as its trace or determinant, or a slightly perturbed matrix"
)
ARBITRARY = (
    "the columns that complete an orthogonal factor are an arbitrary basis, with no derivative; "
    "use the reduced factorisation (full_matrices=False, or mode 'reduced' or 'economic')"
)

_times = functools.partial(matmul, strong=True)


def factor(name: str, index: int, rule: Callable[..., Any]) -> Primitive:
    """The second step for one factor. Its rule takes the tangent, the matrix and the factors."""
    return Primitive(
        name,
        lambda a, *factors: factors[index].copy(),
        lambda a, *factors: factors[index].type,
        jvp=lambda out, operands, tangents: rule(tangents[0], *operands),
        expand=lambda a, *factors: factors[index],
    )


def _undefined(tangent: Any, mask: Any, is_hopeless: Any, reason: str) -> Any:
    check(np.logical_not(is_hopeless), reason=reason, deferred=False)
    return np.where(mask & np.any(tangent != 0), tangent.dtype.type(np.nan), 0)


def _undefined_transpose(cotangent: Any, index: int, operands: Any, reason: str) -> Any:
    reaching = np.where(operands[1], cotangent, 0)
    check(~(operands[2] | np.any(abs(reaching) > 0)), reason=reason, deferred=False)
    return undefined(reaching, np.ones(operands[0].shape, bool), False, reason=reason)


# The part of a derivative that does not exist, where the mask holds. It is NaN in forward mode
# and refused in reverse mode, unless its cotangent is zero. A hopeless case is always refused.
undefined: Primitive = Primitive(
    "undefined",
    _undefined,
    lambda tangent, mask, is_hopeless, reason: array_type(tangent.dtype, mask.shape),
    jvp=lambda out, operands, tangents, reason: undefined(
        tangents[0], *operands[1:], reason=reason
    ),
    transpose=_undefined_transpose,
    expand=_undefined,
)


def resolution(values: Any) -> Any:
    """Computed eigenvalues that are closer than this may be equal."""
    # The first allows for the rounding of the matrix, the second for LAPACK's.
    relative = max(8 * float(np.finfo(values.dtype).eps), 64 * float(np.finfo(float).eps))
    return relative * abs(values).max(initial=0)


def are_close(values: Any) -> Any:
    return abs(values - values[:, None]) <= resolution(values)


def over_gaps(coupling: Any, values: Any) -> Any:
    """Element (i, j) over `values[j] - values[i]`, with zeros where those are equal."""
    gaps, close = values - values[:, None], are_close(values)
    inverse = np.where(close, 0, 1 / np.where(close, 1, gaps))
    inverse = doubtful(inverse, close & ~np.eye(len(values), dtype=bool), kind=Doubt.ROTATION)
    is_near = ~close & (abs(gaps) <= NEAR * abs(values))
    return scale(coupling, doubtful(inverse, is_near, kind=Doubt.TOLERANCE))


def _require_finite(a: Any) -> None:
    if not np.isfinite(a).all():
        raise LinAlgError("the matrix holds a NaN or an infinity")


def _require_success(info: Any) -> None:
    if info[0] != 0:
        raise LinAlgError("the factorisation did not converge")


def _eigh(a: Any, lower: bool, driver: str, vectors: bool) -> Any:
    triangle: Any = "L" if lower else "U"
    if not vectors:
        return np.linalg.eigvalsh(a, triangle), np.empty((0, 0), a.dtype)
    if driver == "evd":
        return tuple(np.linalg.eigh(a, triangle))
    return scipy_linalg().eigh(a, lower=lower, driver=driver)


def _eigh_by_lapack(a: Any, lower: bool, driver: str, vectors: bool) -> Any:
    if vectors and driver != "evd":
        return NotImplemented
    _require_finite(a)
    n, columns = len(a), a.T.copy()
    values, info = np.empty(n, a.dtype), np.empty(1, np.int32)
    work, integers = np.empty(1 + n * (2 * n + _BLOCK), a.dtype), np.empty(3 + 5 * n, np.int32)
    options = ("V" if vectors else "N") + ("L" if lower else "U")
    spaces = work, len(work), integers, len(integers), info
    call_fortran("syevd", options, n, columns, max(n, 1), values, *spaces, writes=(1, 3, 4, 6, 8))
    _require_success(info)
    return values, columns.T if vectors else np.empty((0, 0), a.dtype)


# Takes a symmetric matrix. The triangle and LAPACK's driver decide the vectors' signs.
_eigh_factors = Primitive(
    "eigh",
    _eigh,
    lambda a, lower, driver, vectors: (
        array_type(a.dtype, a.shape[:1]),
        array_type(a.dtype, a.shape if vectors else (0, 0)),
    ),
    expand=functools.partial(in_double, _eigh_by_lapack),
)


def _eigenvalues_rule(da: Any, a: Any, *factors: Any) -> Any:
    v = _eigenvectors(a, *factors)
    return scale(_times(da, v), v).sum(0)


def _eigenvectors_rule(da: Any, a: Any, *factors: Any) -> Any:
    w, v = _eigenvalues(a, *factors), _eigenvectors(a, *factors)
    return _times(v, over_gaps(_times(v.T, _times(da, v)), w))


_eigenvalues = factor("eigenvalues", 0, _eigenvalues_rule)
_eigenvectors = factor("eigenvectors", 1, _eigenvectors_rule)


def eigh(a: Any, lower: bool, driver: str = "evd") -> tuple[Any, Any]:
    factors = _eigh_factors(a, lower=lower, driver=driver, vectors=True)
    return _eigenvalues(a, *factors), _eigenvectors(a, *factors)


def _svd(a: Any, k: Any, full: bool, driver: str) -> Any:
    if driver == "gesdd":
        return tuple(np.linalg.svd(a, full))
    return scipy_linalg().svd(a, full, lapack_driver=driver)


def _svd_by_lapack(a: Any, k: Any, full: bool, driver: str) -> Any:
    if driver != "gesdd":
        return NotImplemented
    _require_finite(a)
    (m, n), columns, s = a.shape, a.T.copy(), np.empty(k, a.dtype)
    ut, v = np.eye(m if full else k, m, dtype=a.dtype), np.eye(n, n if full else k, dtype=a.dtype)
    work = np.empty(1 + k * (4 * k + 7) + (m + n) * _BLOCK, a.dtype)
    integers, info = np.empty(1 + 8 * k, np.int32), np.empty(1, np.int32)
    results = s, ut, max(m, 1), v, max(v.shape[1], 1), work, len(work), integers, info
    writes = 2, 4, 5, 7, 9, 11, 12
    call_fortran("gesdd", "A" if full else "S", m, n, columns, max(m, 1), *results, writes=writes)
    _require_success(info)
    return ut.T, s, v.T


def _svd_types(a: Value, k: Value, full: bool, driver: str) -> list[Type]:
    (m, n), least = a.shape, as_dim(k)
    shapes = (m, m if full else least), (least,), (n if full else least, n)
    return [array_type(a.dtype, shape) for shape in shapes]


# `k` is the smaller of the matrix's lengths.
_svd_factors = Primitive(
    "svd", _svd, _svd_types, expand=functools.partial(in_double, _svd_by_lapack)
)


def _singular_values_rule(da: Any, a: Any, *factors: Any) -> Any:
    u, v = _left_vectors(a, *factors), _right_vectors(a, *factors)
    return scale(_times(da, v), u).sum(0)


def _singular_vectors_tangent(da: Any, u: Any, s: Any, v: Any) -> Any:
    """Of the left vectors. Those on the right are the left ones of the transpose."""
    moved = _times(da, v)
    coupling = _times(u.T, moved)
    sums, vanishes = s + s[:, None], s <= resolution(s)
    turning = scale(coupling - coupling.T, np.where(sums > 0, 0.5 / np.where(sums > 0, sums, 1), 0))
    within = _times(u, over_gaps(0.5 * (coupling + coupling.T), s) + turning)
    is_tall = u.shape[0] > u.shape[1]
    if is_certain(u.shape[0] == u.shape[1]):
        return within
    inverse = np.where(vanishes | np.logical_not(is_tall), 0, 1 / np.where(vanishes, 1, s))
    inverse = doubtful(inverse, vanishes & is_tall, kind=Doubt.ROTATION)
    return within + scale(*np.broadcast_arrays(moved - _times(u, coupling), inverse))


def _left_vectors_rule(da: Any, a: Any, *factors: Any) -> Any:
    return _singular_vectors_tangent(da, *_singular_factors(a, factors))


def _right_vectors_rule(da: Any, a: Any, *factors: Any) -> Any:
    return _singular_vectors_tangent(da.T, *_singular_factors(a, factors)[::-1])


def _singular_factors(a: Any, factors: Any) -> tuple[Any, Any, Any]:
    return _left_vectors(a, *factors), _singular_values(a, *factors), _right_vectors(a, *factors)


_left_vectors = factor("left_singular_vectors", 0, _left_vectors_rule)
_singular_values = factor("singular_values", 1, _singular_values_rule)
_right_vectors = factor("right_singular_vectors", 2, _right_vectors_rule)


def _complement_rule(dq: Any, q: Any, rest: Any) -> Any:
    """One column is fixed up to its sign, but several could turn among themselves."""
    rest = _complement(q, rest)
    is_arbitrary = np.full(rest.shape, rest.shape[1] > 1)
    return undefined(dq, is_arbitrary, False, reason=ARBITRARY) - _times(q, _times(dq.T, rest))


_complement = factor("complement", 0, _complement_rule)


def _completed(q: Any, whole: Any) -> Any:
    """The leading columns, which have a derivative, and the others of an orthogonal matrix."""
    if is_certain(q.shape[1] == whole.shape[1]):
        return q
    return np.concatenate([q, _complement(q, whole[:, q.shape[1] :])], axis=1)


def svd(a: Any, k: Any, full: bool, driver: str = "gesdd") -> tuple[Any, Any, Any]:
    all_u, s, all_vt = _svd_factors(a, k, full=full, driver=driver)
    u, s, v = _singular_factors(a, (all_u[:, :k], s, all_vt[:k].T))
    if full:
        u, v = _completed(u, all_u), _completed(v, all_vt.T)
    return u, s, v.T.copy()


def _qr_by_lapack(a: Any, complete: bool) -> Any:
    m, n = a.shape
    columns = np.zeros((m if complete else n, m), a.dtype)
    columns[:n] = a.T
    tau, info = np.empty(n, a.dtype), np.empty(1, np.int32)
    work = np.empty(1 + len(columns) * _BLOCK, a.dtype)
    operands = columns, max(m, 1), tau, work, len(work), info
    call_fortran("geqrf", "", m, n, *operands, writes=(2, 4, 5, 7))
    r = np.triu(columns[:n, :n].T)
    call_fortran("orgqr", "", m, len(columns), n, *operands, writes=(3, 6, 8))
    return columns.T, r


def _qr(a: Any, complete: bool) -> Any:
    q, r = np.linalg.qr(a, "complete" if complete else "reduced")
    return q, r[: a.shape[1]]


# For a matrix with no more columns than rows. R is square.
_qr_factors = Primitive(
    "qr",
    _qr,
    lambda a, complete: (
        array_type(a.dtype, (a.shape[0], a.shape[not complete])),
        array_type(a.dtype, (a.shape[1], a.shape[1])),
    ),
    expand=functools.partial(in_double, _qr_by_lapack),
)


def _qr_changes(da: Any, q: Any, r: Any) -> tuple[Any, Any]:
    """dA R^-1, and the upper triangular dR R^-1."""
    relative = solve_triangular(r.T, da.T, lower=True, unit=False).T
    inside = _times(q.T, relative)
    return relative, np.triu(inside) + np.tril(inside, -1).T


def _orthogonal_rule(da: Any, a: Any, *factors: Any) -> Any:
    q = _orthogonal(a, *factors)
    relative, upper = _qr_changes(da, q, _triangular(a, *factors))
    return relative - _times(q, upper)


def _triangular_rule(da: Any, a: Any, *factors: Any) -> Any:
    r = _triangular(a, *factors)
    return _times(_qr_changes(da, _orthogonal(a, *factors), r)[1], r)


_orthogonal = factor("orthogonal_factor", 0, _orthogonal_rule)
_triangular = factor("triangular_factor", 1, _triangular_rule)


def qr(a: Any, k: Any, complete: bool) -> tuple[Any, Any]:
    leading = a[:, :k]
    whole, square = _qr_factors(leading, complete=complete)
    factors = whole[:, :k], square
    q, r = _orthogonal(leading, *factors), _triangular(leading, *factors)
    if not is_certain(k == a.shape[1]):
        r = np.concatenate([r, q.T @ a[:, k:]], axis=1)
    return (_completed(q, whole), np.concatenate([r, np.zeros_like(a[k:])])) if complete else (q, r)


def _lu_rule(da: Any, a: Any, packed: Any, order: Any) -> Any:
    packed = packed_lu(a, packed, order)
    half = solve_triangular(packed, da[order], lower=True, unit=True)
    inner = solve_triangular(packed.T, half.T, lower=True, unit=False).T
    below = np.tril(inner, -1)
    return below + _times(np.tril(packed, -1), below) + _times(np.triu(inner), np.triu(packed))


# Both triangular factors of `lu` in one matrix.
packed_lu = factor("packed_lu", 0, _lu_rule)


def _pseudoinverse_rule(da: Any, a: Any, value: Any) -> Any:
    p = pseudoinverse(a, value)
    left = _times(matmul(p, p.T, strong=False), da.T)
    right = _times(_times(da.T, p.T), p)
    inside = _times(p, da) + _times(left, a)
    return left + right - _times(inside, p) - _times(matmul(p, a, strong=False), right)


# The derivative among matrices of the same rank. It is quickest for a tall matrix.
pseudoinverse = factor("pseudoinverse", 0, _pseudoinverse_rule)
