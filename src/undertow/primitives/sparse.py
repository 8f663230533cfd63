"""Sparse linear systems. A matrix is its entries, their rows and their columns; repeats add up."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import INT, Primitive, Trait
from undertow.primitives.linalg import subtract_tangents


@functools.lru_cache(maxsize=1)
def _factorised(n: int, dtype: Any, entries: bytes, rows: bytes, columns: bytes) -> Any:
    """The last factors are kept: the reverse pass and the next time step will want them again."""
    positions = np.frombuffer(rows, INT), np.frombuffer(columns, INT)
    matrix = importlib.import_module("scipy.sparse").csc_array(
        (np.frombuffer(entries, dtype), positions), shape=(n, n)
    )
    try:
        return importlib.import_module("scipy.sparse.linalg").splu(matrix)
    except RuntimeError:
        return None


def _solve(entries: Any, rows: Any, columns: Any, b: Any, transposed: bool) -> Any:
    factors = _factorised(len(b), b.dtype, entries.tobytes(), rows.tobytes(), columns.tobytes())
    if factors is None:  # the matrix is singular, and this is `spsolve`'s answer
        return np.full(b.shape, np.nan, b.dtype)
    return _substitute(b, factors, transposed)


def _substitute(b: Any, factors: Any, transposed: bool) -> Any:
    return np.ascontiguousarray(factors.solve(b, "T" if transposed else "N"))


def _solve_jvp(out: Any, operands: Any, tangents: Any, transposed: bool) -> Any:
    (_, rows, columns, _), (changes, _, _, residual) = operands, tangents
    if changes is not None:
        rows, columns = (columns, rows) if transposed else (rows, columns)
        product = np.zeros_like(out)
        np.add.at(product, rows, scale(*np.broadcast_arrays(changes[:, None], out[columns])))
        residual = subtract_tangents(residual, product)
    return sparse_solve(*operands[:3], residual, transposed=transposed)


# The right-hand side is a matrix.
sparse_solve: Primitive = Primitive(
    "sparse_solve",
    _solve,
    lambda entries, rows, columns, b, transposed: b.type,
    columnwise=True,
    jvp=_solve_jvp,
    transpose=lambda cotangent, index, operands, transposed: sparse_solve(
        *operands[:3], cotangent, transposed=not transposed
    ),
    traits=Trait.SOLVES,
    cases=[
        (
            np.array([2.1, -0.4, 1.3, 0.6, 1.7]),
            np.array([0, 0, 1, 1, 2]),
            np.array([0, 2, 1, 1, 2]),
            np.array([[0.5, -1.1], [2.3, 0.25], [-0.3, 1.5]]),
            {"transposed": transposed},
        )
        for transposed in (False, True)
    ],
)

# Solves with the `SuperLU` factors of a matrix that is not differentiated.
solve_with_factors: Primitive = Primitive(
    "solve_with_factors",
    _substitute,
    lambda b, **how: b.type,
    columnwise=True,
    jvp=lambda out, operands, tangents, **how: solve_with_factors(tangents[0], **how),
    transpose=lambda cotangent, index, operands, factors, transposed: solve_with_factors(
        cotangent, factors=factors, transposed=not transposed
    ),
)
