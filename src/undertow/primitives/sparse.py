"""Sparse linear systems. A matrix is its entries, their rows and their columns; repeats add up."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import Primitive


def _solve(entries: Any, rows: Any, columns: Any, b: Any) -> Any:
    matrix = importlib.import_module("scipy.sparse").csc_array(
        (entries, (rows, columns)), shape=(len(b), len(b))
    )
    solution = importlib.import_module("scipy.sparse.linalg").spsolve(matrix, np.array(b))
    return np.ascontiguousarray(solution, b.dtype).reshape(b.shape)


def _solve_jvp(out: Any, operands: Any, tangents: Any) -> Any:
    (entries, rows, columns, _), (changes, _, _, residual) = operands, tangents
    if changes is not None:
        product = np.zeros_like(out)
        np.add.at(product, rows, scale(*np.broadcast_arrays(changes[:, None], out[columns])))
        residual = -product if residual is None else residual - product
    return sparse_solve(entries, rows, columns, residual)


# The right-hand side is a matrix.
sparse_solve: Primitive = Primitive(
    "sparse_solve",
    _solve,
    lambda entries, rows, columns, b: b.type,
    jvp=_solve_jvp,
    transpose=lambda cotangent, index, operands: sparse_solve(
        operands[0], operands[2], operands[1], cotangent
    ),
    cases=[
        (
            np.array([2.1, -0.4, 1.3, 0.6, 1.7]),
            np.array([0, 0, 1, 1, 2]),
            np.array([0, 2, 1, 1, 2]),
            np.array([[0.5, -1.1], [2.3, 0.25], [-0.3, 1.5]]),
        )
    ],
)
