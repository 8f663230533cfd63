"""Where the triangular factors of a sparse matrix have entries, in the order that SuperLU picks."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from undertow.ir.nodes import INT, Primitive, Type, Value, array_type, as_dim


@functools.lru_cache(maxsize=4)
def _filled(n: int, rows: bytes, columns: bytes) -> tuple[Any, ...]:
    """Made symmetric, the pattern follows from the elimination tree. Zeros count as entries."""
    sparse = importlib.import_module("scipy.sparse")
    i, j = np.frombuffer(rows, INT), np.frombuffer(columns, INT)
    upper = sparse.csr_array((np.ones(len(i)), (np.minimum(i, j), np.maximum(i, j))), (n, n))
    inherited: list[list[Any]] = [[] for _ in range(n)]
    later = []
    for k in range(n):
        own = upper.indices[upper.indptr[k] : upper.indptr[k + 1]]
        later.append(np.unique(np.concatenate([[k], own, *inherited[k]])))
        if len(later[k]) > 1:
            inherited[later[k][1]].append(later[k][1:])
    first, second = np.repeat(np.arange(n), [*map(len, later)]), np.concatenate(later)
    keys = np.union1d(first * n + second, second * n + first).astype(INT)
    starts, diagonal = (
        np.searchsorted(keys, x) for x in (np.arange(n + 1) * n, np.arange(n) * (n + 1))
    )
    return *divmod(keys, n), starts, diagonal, np.searchsorted(keys, i * n + j)


def _pattern(
    entries: Any, rows: Any, columns: Any, n: Any, *_: Any, ordering: Any
) -> tuple[Any, ...]:
    matrix = importlib.import_module("scipy.sparse").csc_array((entries, (rows, columns)), (n, n))
    factors = importlib.import_module("scipy.sparse.linalg").splu(matrix, ordering)
    row_order, column_order = factors.perm_r.astype(INT), factors.perm_c.astype(INT)
    filled = _filled(int(n), row_order[rows].tobytes(), column_order[columns].tobytes())
    return row_order, column_order, *(x.copy() for x in filled)


def _types(entries: Value, *operands: Value, ordering: Any) -> list[Type]:
    n, start_count, count = map(as_dim, operands[2:])
    return [array_type(INT, [k]) for k in (n, n, count, count, start_count, n, entries.shape[0])]


# Takes a matrix's entries, their rows and columns, and its size.
factor_count = Primitive(
    "factor_count",
    lambda *operands, ordering: np.int64(len(_pattern(*operands, ordering=ordering)[2])),
    lambda *operands, ordering: Type(INT),
)

# Also takes the size plus one, and that count. Gives the two permutations. Then, for both factors
# by rows: the rows, the columns, where each row starts and where its diagonal is. Last, where each
# of the matrix's entries goes.
factor_pattern = Primitive("factor_pattern", _pattern, _types)
