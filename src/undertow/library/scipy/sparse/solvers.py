"""`scipy.sparse.linalg`."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.sparse.linalg

from undertow.capture.guards.outside import outside_of
from undertow.library.arrays import as_length, to_array
from undertow.library.complex.tracers import combined, to_any_array
from undertow.library.containers import unsupported
from undertow.library.edges import is_heeded, warn_unless
from undertow.library.numpy.creation import without_gradient
from undertow.library.samples import OTHER, RISING, SHORT, SQUARE, Expression
from undertow.library.scipy.sparse.functions import takes_over
from undertow.library.scipy.sparse.tracers import Sparse, is_sparse, scattered, to_sparse
from undertow.primitives.sparse import solve_with_factors, sparse_solve
from undertow.primitives.sparse_patterns import factor_count, factor_pattern
from undertow.tracing.registry import overlay
from undertow.tracing.trace import compiled_at_once, current
from undertow.tracing.tracers import dispatch, require
from undertow.trees.subclasses import plain_array

_RANK_WARNING = scipy.sparse.linalg.MatrixRankWarning


def _solve(matrix: Sparse, b: Any, transposed: bool = False) -> Any:
    """The solution has the shape of `b`."""
    b = to_any_array(b)
    n, dtype = matrix.shape[0], np.result_type(matrix.dtype, b.dtype, np.float32)
    require(matrix.shape[1] == n, ValueError, "the matrix must be square")
    require(b.ndim in (1, 2) and b.shape[0] == n, ValueError, "matrix - rhs dimension mismatch")
    entries = to_any_array(matrix.entries.astype(dtype, copy=False))
    rhs = to_any_array((b[:, None] if b.ndim == 1 else b).astype(dtype, copy=False))
    rows, columns = to_array(matrix.rows_of), to_array(matrix.columns_of)
    rows, columns = (columns, rows) if transposed else (rows, columns)
    if dtype.kind != "c":
        x = sparse_solve(entries, rows, columns, rhs, transposed=False)
    else:  # as a real system for the real parts, stacked on the imaginary ones
        both = sparse_solve(
            np.concatenate([entries.real, -entries.imag, entries.imag, entries.real]),
            to_array(np.concatenate([rows, rows, rows + n, rows + n])),
            to_array(np.concatenate([columns, columns + n, columns, columns + n])),
            np.concatenate([rhs.real, rhs.imag]),
            transposed=False,
        )
        x = combined(both[:n], both[n:])
    return x[:, 0] if b.ndim == 1 else x


def _is_regular(matrix: Sparse) -> Any:
    """The factors that this finds are kept for the next solve."""
    x = _solve(matrix, dispatch(np.zeros, matrix.shape[0], matrix.entries.real.dtype))
    return ~np.all(np.isnan(without_gradient(x.real))) | (matrix.shape[0] == 0)


def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    """The options choose among ways to the same solution."""
    if not is_sparse(A) or is_sparse(b):
        unsupported("spsolve, unless the matrix is sparse and the right-hand side an array,")
    matrix = to_sparse(A)
    matrix.expect_tidying()
    x = _solve(matrix, plain_array(b))
    if is_heeded(_RANK_WARNING):
        warn_unless(_is_regular(matrix), warnings.warn, "Matrix is exactly singular", _RANK_WARNING)
    return x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x


@compiled_at_once
def _eliminated(entries: Any, columns: Any, starts: Any, diagonal: Any) -> Any:
    entries, places = entries.copy(), np.zeros_like(diagonal)
    for i in range(len(diagonal)):
        for p in range(starts[i], starts[i + 1]):
            places[columns[p]] = p
        for p in range(starts[i], diagonal[i]):
            k = columns[p]
            entries[p] = ratio = entries[p] / entries[diagonal[k]]
            for q in range(diagonal[k] + 1, starts[k + 1]):
                entries[places[columns[q]]] -= ratio * entries[q]
    return entries


class Factors:
    """What `splu` returns for a traced matrix."""

    def __init__(self, A: Any, permc_spec: Any = None) -> None:
        matrix = to_sparse(A)
        require(matrix.shape[0] == matrix.shape[1], ValueError, "can only factor square matrices")
        matrix.expect_tidying()
        require(_is_regular(matrix), RuntimeError, "Factor is exactly singular")
        self._matrix, self.shape, self._ordering = matrix.copy(), matrix.shape, permc_spec

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        require(trans in ("N", "T", "H"), ValueError, "trans must be N, T, or H")
        return _solve(self._matrix.conj() if trans == "H" else self._matrix, rhs, trans != "N")

    def _factor(self, name: str) -> Any:
        """SuperLU chooses the pivots. The elimination is done again, for its derivative."""
        matrix = self._matrix
        if matrix.dtype.kind != "f":
            unsupported(f"`{name}` of the factors of a complex matrix")
        positions = to_array(matrix.rows_of), to_array(matrix.columns_of)
        n = matrix.shape[0]
        given = to_array(without_gradient(matrix.entries)), *positions, n
        count = as_length(factor_count(*given, ordering=self._ordering))
        found = factor_pattern(*given, as_length(n + 1), count, ordering=self._ordering)
        if name.startswith("perm"):
            return found[name == "perm_c"].astype(np.int32)
        rows, columns, starts, diagonal, places = found[2:]
        entries: Any = to_array(scattered(matrix.entries, places, rows.shape[0]))
        entries = _eliminated(entries, columns, starts, diagonal)
        entries = entries if name == "U" else np.where(rows == columns, 1, entries)
        kept = np.flatnonzero(rows <= columns if name == "U" else rows >= columns)
        parts = (x[kept] for x in (rows, columns, entries))
        return Sparse(scipy.sparse.csc_array, matrix.shape, *parts, False)

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_r", "perm_c"):
            return self._factor(name)
        if name == "nnz":
            unsupported("`nnz` of a sparse factorisation")
        raise AttributeError(f"'SuperLU' object has no attribute '{name}'")


@overlay(
    scipy.sparse.linalg.SuperLU.solve,
    cases=[
        Expression(
            "target(factors, b, 'T')",
            factors=scipy.sparse.linalg.splu(scipy.sparse.csc_array(SQUARE)),
            b=SHORT,
        )
    ],
)
def _solve_with_factors(factors: Any, rhs: Any, trans: str = "N") -> Any:
    if outside := outside_of(current()):
        outside.pin(factors)
    b, dtype = to_array(rhs), factors.L.dtype
    if dtype.kind == "c":
        unsupported("solving with the factors of a complex matrix")
    require(trans in ("N", "T", "H"), ValueError, "trans must be N, T, or H")
    require(b.ndim in (1, 2) and b.shape[0] == factors.shape[0], ValueError, "b has the wrong size")
    b = to_array(b.astype(dtype, casting="safe", copy=False))
    return solve_with_factors(b, factors=factors, transposed=trans != "N")


def _cases(source: str, *factors: complex) -> list[Expression]:
    matrices = (f"diags([1 + a * {c}, b[1:]], [0, 1], format='csc')" for c in factors)
    named = {"diags": scipy.sparse.diags, "a": RISING, "b": OTHER}
    return [Expression(source.format(matrix), **named) for matrix in matrices]


takes_over(scipy.sparse.linalg.spsolve, spsolve, _cases("target({}, b)", 1, 1j))
takes_over(scipy.sparse.linalg.splu, Factors, _cases("target({}).solve(b, 'T')", 1))
takes_over(scipy.sparse.linalg.factorized, lambda A: Factors(A).solve, _cases("target({})(b)", 1))
