"""Matrix products, LU, Cholesky and solves. All but `matmul` take one matrix, not a stack."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import INT, Effect, Primitive, Trait, Type, Value, array_type, is_constant

# Up to these sizes, inline loops beat a call to BLAS or LAPACK.
SMALL_PRODUCT = 512
SMALL_MATRIX = 12

_A = np.array([[1.0, 2.0, -0.5], [4.0, 1.0, 0.3], [-1.0, 0.7, 3.0]])
_B = np.array([[0.5, -1.0], [2.0, 0.25], [-0.3, 1.5]])
_LARGE = np.cos(np.arange(14.0 * 14).reshape(14, 14) ** 2) + 4 * np.eye(14)


def _only_compiled(*operands: Any, **attributes: Any) -> None:
    raise TypeError("only the native engine calls LAPACK directly")


# Calls a routine with `options` (letters) first, then the operands. Fortran reads a C-ordered
# matrix as its transpose, which the callers allow for.
fortran = Primitive("fortran", _only_compiled, lambda *operands, **attributes: (), Effect.WRITE)


def call_fortran(name: str, options: str, *operands: Any, writes: tuple[int, ...]) -> None:
    prefix = "s" if operands[writes[0]].dtype == np.float32 else "d"
    fortran(*operands, routine=prefix + name, options=options, writes=writes)


def is_certain(condition: Any) -> bool:
    """For shortcuts: whether a test of lengths holds, whatever they are at run time."""
    return is_constant(condition) and bool(condition)


def _is_small(n: Any) -> bool:
    return is_constant(n) and n <= SMALL_MATRIX


def scipy_linalg() -> Any:
    return importlib.import_module("scipy.linalg")


def _like_last(*operands: Value, **attributes: Any) -> Type:
    return operands[-1].type


def in_double(function: Callable[..., Any], *operands: Any, **attributes: Any) -> Any:
    """`numpy.linalg` works on float32 in double precision, and rounds the results."""
    if operands[0].dtype != np.float32:
        return function(*operands, **attributes)
    results = function(*[_converted(x, np.float64) for x in operands], **attributes)
    if type(results) is tuple:
        return tuple([_converted(x, np.float32) for x in results])
    return _converted(results, np.float32)


def _converted(x: Any, dtype: Any) -> Any:
    return x.astype(dtype) if isinstance(x, np.ndarray | np.floating) and x.dtype.kind == "f" else x


def add_tangents(a: Any, b: Any) -> Any:
    """`a + b` for tangents, of which one may be None."""
    return a if b is None else b if a is None else a + b


def subtract_tangents(a: Any, b: Any) -> Any:
    """`a - b` for tangents, of which one may be None."""
    return a if b is None else -b if a is None else a - b


def _matmul(a: Any, b: Any, strong: bool) -> Any:
    product = np.ascontiguousarray(a @ b)
    if strong:
        for *batch, i, j in np.argwhere(np.isnan(product)):
            product[(*batch, i, j)] = scale(a[(*batch, i)], b[(*batch, ..., j)]).sum()
    return product


def _matmul_jvp(out: Any, operands: Any, tangents: Any, strong: bool) -> Any:
    (a, b), (da, db) = operands, tangents
    left = None if da is None else matmul(da, b, strong=True)
    right = None if db is None else matmul(a, db, strong=True)
    return add_tangents(left, right)


def _matmul_transpose(cotangent: Any, index: int, operands: Any, strong: bool) -> Any:
    if index == 0:
        return matmul(cotangent, operands[1].mT, strong=True)
    return matmul(operands[0].mT, cotangent, strong=True)


def _matmul_by_loops(a: Any, b: Any, strong: bool) -> Any:
    lengths = (*a.shape[-2:], b.shape[-1])
    known = [n for n in lengths if is_constant(n)]
    small = len(known) == 3 and known[0] * known[1] * known[2] <= SMALL_PRODUCT
    if small or 1 in known or a.dtype.kind != "f":
        return _summed_products(a, b, strong)
    if not strong:
        return NotImplemented
    product = matmul(a, b, strong=False)
    if np.isnan(product).any():
        product[...] = _summed_products(a, b, strong)
    return product


def _summed_products(a: Any, b: Any, strong: bool) -> Any:
    is_outer = is_constant(a.shape[-1]) and a.shape[-1] == 1 and a.dtype.kind == "f"
    left, right = (a, b) if is_outer else (a[..., :, :, None], b[..., None, :, :])
    terms = scale(*np.broadcast_arrays(left, right)) if strong else left * right
    return terms + 0 if is_outer else terms.sum(-2, dtype=a.dtype)  # a sum is never -0


# With `strong`, a zero beats an infinity in each term, as in `scale`.
matmul: Primitive = Primitive(
    "matmul",
    _matmul,
    lambda a, b, strong: array_type(a.dtype, (*a.shape[:-1], b.shape[-1])),
    columnwise=True,
    jvp=_matmul_jvp,
    transpose=_matmul_transpose,
    expand=_matmul_by_loops,
    traits=Trait.BILINEAR,
    cases=[
        (a, b, {"strong": False})
        for a, b in ((_A, _B), (_LARGE, _LARGE.T[:, :5]), (np.stack([_LARGE, -_LARGE]),) * 2)
    ],
)


def _solve_triangular(a: Any, b: Any, lower: bool, unit: bool) -> Any:
    if not b.size:
        return b.copy()
    (trsm,) = scipy_linalg().get_blas_funcs(["trsm"], [a, b])
    return trsm(1.0, a.T, b.T, side=1, lower=not lower, diag=unit).T


def _substitute(a: Any, b: Any, lower: bool, unit: bool) -> Any:
    n, x = len(a), b.copy()
    if not _is_small(n):
        k, options = b.shape[1], f"R{'U' if lower else 'L'}N{'U' if unit else 'N'}"
        one = a.dtype.type(1)
        call_fortran("trsm", options, k, n, one, a, max(n, 1), x, max(k, 1), writes=(5,))
        return x
    for step in range(n):
        i = step if lower else n - 1 - step
        for done in range(step):
            j = done if lower else n - 1 - done
            for c in range(x.shape[1]):
                x[i, c] -= a[i, j] * x[j, c]
        if not unit:
            x[i] /= a[i, i]
    return x


def _solve_triangular_jvp(out: Any, operands: Any, tangents: Any, lower: bool, unit: bool) -> Any:
    da, db = tangents
    if da is not None:
        read = np.tril(da, -int(unit)) if lower else np.triu(da, int(unit))
        db = subtract_tangents(db, matmul(read, out, strong=True))
    return solve_triangular(operands[0], db, lower=lower, unit=unit)


solve_triangular: Primitive = Primitive(
    "solve_triangular",
    _solve_triangular,
    _like_last,
    columnwise=True,
    jvp=_solve_triangular_jvp,
    transpose=lambda cotangent, index, operands, lower, unit: solve_triangular(
        operands[0].T, cotangent, lower=not lower, unit=unit
    ),
    expand=_substitute,
    traits=Trait.SOLVES,
    cases=[
        (a, b, {"lower": lower, "unit": not lower})
        for a, b in ((_A, _B), (_LARGE, _LARGE[:, :2]))
        for lower in (False, True)
    ],
)


def order_of_swaps(swaps: Any) -> Any:
    order = np.arange(len(swaps))
    for i in range(len(swaps)):
        j = swaps[i]
        order[i], order[j] = order[j], order[i]
    return order


def _lu(a: Any) -> tuple[Any, Any, Any]:
    if not a.size:
        return a.copy(), np.zeros(0, INT), a.dtype.type(1)
    (getrf,) = scipy_linalg().get_lapack_funcs(["getrf"], [a])
    factors, swaps, _ = getrf(a)
    sign = a.dtype.type(-1 if np.count_nonzero(swaps != np.arange(len(a))) % 2 else 1)
    return np.ascontiguousarray(factors), order_of_swaps(swaps), sign


def _eliminate(a: Any) -> tuple[Any, Any, Any]:
    n = len(a)
    if _is_small(n):
        factors, swaps = a.copy(), np.empty(n, INT)
        for k in range(n):
            pivot = k
            for i in range(k + 1, n):
                if abs(factors[i, k]) > abs(factors[pivot, k]):
                    pivot = i
            swaps[k] = pivot
            for j in range(n):
                factors[k, j], factors[pivot, j] = factors[pivot, j], factors[k, j]
            if factors[k, k] != 0:
                for i in range(k + 1, n):
                    factors[i, k] /= factors[k, k]
                    for j in range(k + 1, n):
                        factors[i, j] -= factors[i, k] * factors[k, j]
    else:
        columns, pivots, info = a.T.copy(), np.empty(n, np.int32), np.empty(1, np.int32)
        call_fortran("getrf", "", n, n, columns, max(n, 1), pivots, info, writes=(2, 4, 5))
        factors, swaps = columns.T.copy(), pivots.astype(INT) - 1
    sign = 1 - 2 * (np.sum(swaps != np.arange(n)) % 2)
    return factors, order_of_swaps(swaps), sign.astype(a.dtype)


# Factors, row order and sign, with a[order] = L U. They are a cache that `lu_solve` and
# `determinant` take beside the matrix, whose own rules account for it.
lu = Primitive(
    "lu",
    _lu,
    lambda a: (a.type, array_type(INT, a.shape[:1]), Type(a.dtype)),
    expand=_eliminate,
    cases=[(_A,), (_LARGE,)],
)


def _lu_solve(a: Any, factors: Any, order: Any, b: Any, transposed: bool) -> Any:
    if not transposed:
        half = solve_triangular(factors, b[order], lower=True, unit=True)
        return solve_triangular(factors, half, lower=False, unit=False)
    half = solve_triangular(factors.T, b, lower=True, unit=False)
    x = np.empty(b.shape, b.dtype)
    x[order] = solve_triangular(factors.T, half, lower=False, unit=True)
    return x


def _lu_solve_jvp(out: Any, operands: Any, tangents: Any, transposed: bool) -> Any:
    da, _, _, db = tangents
    if da is not None:
        db = subtract_tangents(db, matmul(da.T if transposed else da, out, strong=True))
    return lu_solve(*operands[:3], db, transposed=transposed)


lu_solve: Primitive = Primitive(
    "lu_solve",
    _lu_solve,
    _like_last,
    columnwise=True,
    jvp=_lu_solve_jvp,
    transpose=lambda cotangent, index, operands, transposed: lu_solve(
        *operands[:3], cotangent, transposed=not transposed
    ),
    expand=_lu_solve,
    traits=Trait.SOLVES,
)


def _cholesky_by_loops(a: Any) -> Any:
    n, factor = len(a), a.copy()
    if _is_small(n):
        for j in range(n):
            for i in range(j, n):
                for k in range(j):
                    factor[i, j] -= factor[i, k] * factor[j, k]
                if i > j:
                    factor[i, j] /= factor[j, j]
                elif factor[j, j] > 0:
                    factor[j, j] = np.sqrt(factor[j, j])
                else:
                    raise np.linalg.LinAlgError("Matrix is not positive definite")
    else:
        info = np.empty(1, np.int32)
        call_fortran("potrf", "U", n, factor, max(n, 1), info, writes=(1, 3))
        if info[0] != 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
    return np.tril(factor)


def _cholesky_jvp(out: Any, operands: Any, tangents: Any) -> Any:
    symmetric = np.tril(tangents[0]) + np.tril(tangents[0], -1).T
    half = solve_triangular(out, symmetric, lower=True, unit=False)
    whitened = solve_triangular(out, half.T, lower=True, unit=False)
    return matmul(out, 0.5 * (np.tril(whitened) + np.tril(whitened, -1)), strong=True)


# Reads the lower triangle alone, so the upper one has no derivative.
cholesky = Primitive(
    "cholesky",
    lambda a: np.ascontiguousarray(np.linalg.cholesky(a)),
    _like_last,
    jvp=_cholesky_jvp,
    expand=_cholesky_by_loops,
    cases=[(_A @ _A.T,), (_LARGE @ _LARGE.T,)],
)
