"""`scipy.sparse.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse.linalg

from undertow.capture.tracers import require
from undertow.library.arrays import to_array
from undertow.library.complex.tracers import combined, to_any_array
from undertow.library.containers.container import unsupported
from undertow.library.containers.sparse import is_sparse, to_sparse
from undertow.library.containers.sparse_functions import takes_over
from undertow.library.samples import OTHER, RISING, Expression
from undertow.primitives.sparse import sparse_solve


def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    """The options choose among ways to the same solution."""
    if not is_sparse(A) or is_sparse(b) or isinstance(b, np.matrix):
        unsupported("spsolve, unless the matrix is sparse and the right-hand side an array,")
    matrix, b = to_sparse(A), to_any_array(b)
    n, dtype = matrix.shape[0], np.result_type(matrix.dtype, b.dtype, np.float32)
    require(matrix.shape == (n, n), ValueError, "the matrix must be square")
    require(b.ndim in (1, 2) and b.shape[0] == n, ValueError, "matrix - rhs dimension mismatch")
    entries = matrix.entries.astype(dtype, copy=False)
    rhs = to_any_array((b[:, None] if b.ndim == 1 else b).astype(dtype, copy=False))
    rows, columns = to_array(matrix.rows_of), to_array(matrix.columns_of)
    if dtype.kind != "c":
        x = sparse_solve(to_array(entries), rows, columns, rhs)
    else:  # as a real system for the real parts, stacked on the imaginary ones
        both = sparse_solve(
            np.concatenate([entries.real, -entries.imag, entries.imag, entries.real]),
            np.concatenate([rows, rows, rows + n, rows + n]),
            np.concatenate([columns, columns + n, columns, columns + n]),
            np.concatenate([rhs.real, rhs.imag]),
        )
        x = combined(both[:n], both[n:])
    return x[:, 0] if x.shape[1] == 1 else x


_SYSTEM = "target(diags([1 + a * {}, b[1:]], [0, 1], format='csc'), b)"
takes_over(
    scipy.sparse.linalg.spsolve,
    spsolve,
    [Expression(_SYSTEM.format(c), diags=scipy.sparse.diags, a=RISING, b=OTHER) for c in (1, 1j)],
)
