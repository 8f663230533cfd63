"""What is worked out once for a sparse Jacobian: its colours, and how to factorise it."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.dialects import Dialect
from undertow.operators.sparse.colouring import Passes, Pattern, plan
from undertow.trees.reach import Fixed

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE

WIDEST_BAND = 48  # diagonals. LAPACK is quicker than SuperLU up to about there.
SUPERLU = {"diag_pivot_thresh": 0.01, "relax": 1, "options": {"SymmetricMode": True}}


@dataclass(frozen=True, eq=False)
class Structure(Fixed):
    """A matrix is a vector of entries. `order` renumbers its rows and its columns alike."""

    rows: Any
    columns: Any
    order: Any
    price: float  # of a factorisation, in solves
    bands: tuple[int, int] | None  # how many are below the diagonal, and above it
    places: Any  # of the entries, in LAPACK's storage of the bands or else in compressed columns
    indices: Any  # of those columns
    starts: Any

    @property
    def height(self) -> int:
        """With room for what pivoting fills in."""
        return 2 * self.bands[0] + self.bands[1] + 1 if self.bands else 0


@functools.lru_cache(maxsize=8)
def passes_for(pattern: Pattern) -> tuple[Passes, ...]:
    return tuple(plan(pattern, "auto"))


def _bands(rows: Any, columns: Any) -> tuple[int, int]:
    return int(np.max(rows - columns)), int(np.max(columns - rows))


@functools.lru_cache(maxsize=8)
def structure_of(pattern: Pattern, is_transposed: bool = False) -> Structure:
    """The pattern includes the diagonal. A transposed matrix has its entries in the same order."""
    sparse, n = importlib.import_module("scipy.sparse"), pattern.shape[0]
    rows, columns = (pattern.rows, pattern.columns)[:: -1 if is_transposed else 1]
    dominant = sparse.csc_array((np.where(rows == columns, 2.0 * n, 1), (rows, columns)), (n, n))
    narrowing = importlib.import_module("scipy.sparse.csgraph").reverse_cuthill_mckee(dominant)
    ranks = np.arange(n), np.argsort(narrowing)
    rank = min(ranks, key=lambda rank: sum(_bands(rank[rows], rank[columns])))
    below, above = _bands(rank[rows], rank[columns])
    if below + above < WIDEST_BAND:
        places = rank[columns] * (2 * below + above) + below + above + rank[rows]
        return Structure(
            rows, columns, np.argsort(rank), 1 + below / 4, (below, above), places, None, None
        )
    splu = importlib.import_module("scipy.sparse.linalg").splu
    trial = splu(dominant, "MMD_AT_PLUS_A", **SUPERLU)
    rank, price = trial.perm_c.astype(np.int64), 10 + trial.nnz / n / 6
    by_columns = np.lexsort((rank[rows], rank[columns]))
    indices = rank[rows][by_columns].astype(np.int32)
    starts = np.searchsorted(rank[columns][by_columns], np.arange(n + 1)).astype(np.int32)
    return Structure(
        rows, columns, np.argsort(rank), price, None, np.argsort(by_columns), indices, starts
    )
