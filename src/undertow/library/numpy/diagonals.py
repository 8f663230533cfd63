"""Diagonals and triangles."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.memory import Window
from undertow.ir.nodes import ONE, ZERO, as_value
from undertow.library.arrays import as_length, assign, empty, to_array, to_index
from undertow.library.numpy.indexing import arange, setitem
from undertow.library.numpy.overlaps import require_read_first
from undertow.library.numpy.shapes import moveaxis, ravel, size
from undertow.library.numpy.ufuncs import choose
from undertow.library.registering import without_values
from undertow.library.samples import CUBE, MATRIX, SHORT, SQUARE, Expression
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import current
from undertow.tracing.tracers import ArrayTracer, is_scalar, lift, require, view_of


def diagonal_view(a: ArrayTracer, offset: Any = 0) -> ArrayTracer:
    """The diagonal of the last two axes."""
    apply, (*batch, rows, columns) = current().apply, map(as_value, a.ir.shape)
    offset = to_index(offset)
    first_row, first_column = (lift(np.maximum(k, 0)) for k in (-offset, offset))
    spans = (
        apply(arithmetic.subtract, rows, first_row),
        apply(arithmetic.subtract, columns, first_column),
    )
    count = apply(arithmetic.maximum, apply(arithmetic.minimum, *spans), ZERO)
    steps = {(b, min(b, len(batch))): ONE for b in range(a.ndim)}
    return view_of(
        a, Window((*[ZERO] * len(batch), first_row, first_column), (*batch, count), steps)
    )


@overlay(np.diagonal, np.ndarray.diagonal, cases=[Case(CUBE, 1, 2, 0)])
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    result = diagonal_view(moveaxis(a, (axis1, axis2), (-2, -1)), offset)
    result.writeable = False
    return result


@overlay(np.diag, cases=[Case(SHORT, -1), Case(MATRIX)])
def diag(v: Any, k: Any = 0) -> Any:
    v, k = to_array(v), to_index(k)
    require(v.ndim in (1, 2), ValueError, "Input must be 1- or 2-d.")
    if v.ndim == 2:
        return diagonal(v, k)
    out = empty((v.shape[0] + abs(k),) * 2, v.dtype)
    assign(diagonal_view(out, k), v)
    return out


@overlay(
    np.fill_diagonal,
    cases=[
        Case(SQUARE, SHORT[:2]),
        Case(CUBE[:, :2, :2], 0.3),
        Case(CUBE.reshape(8, 3), 0.3, wrap=True),
    ],
)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    require_read_first(a, [val], lambda a, x: np.fill_diagonal(a, x, wrap))
    if a.ndim != 2:
        key = diag_indices_from(a)
    elif wrap:
        key = divmod(arange(-(-a.size // (a.shape[1] + 1))) * (a.shape[1] + 1), a.shape[1])
    else:
        key = diag_indices(np.minimum(*a.shape))
    values = val if is_scalar(val) else ravel(val)[arange(key[0].size) % size(val)]
    setitem(a, key, values)


def _triangle(m: Any, k: Any, keep: Any) -> Any:
    m = to_array(m)
    rows, columns = map(arange, (m.shape * 2)[-2:])
    return choose(keep(rows[:, None] + k, columns), m, m.dtype.type(0))


overlay(np.tril, cases=[Case(MATRIX, 1)])(lambda m, k=0: _triangle(m, k, operator.ge))
overlay(np.triu, cases=[Case(CUBE)])(lambda m, k=0: _triangle(m, k, operator.le))


@overlay(np.diag_indices, cases=[Expression("target(len(a))", a=SHORT)])
def diag_indices(n: Any, ndim: int = 2) -> Any:
    return (arange(as_length(n)),) * ndim


@without_values(np.diag_indices_from, cases=[Case(SQUARE)])
def diag_indices_from(arr: Any) -> Any:
    require(arr.ndim >= 2, ValueError, "input array must be at least 2-d")
    for n in arr.shape[1:]:
        require(n == arr.shape[0], ValueError, "all dimensions of input must be of equal length")
    return diag_indices(arr.shape[0], arr.ndim)


@overlay(np.diagflat, cases=[Case(MATRIX[:1], 1)])
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(ravel(v), k)


@overlay(np.tri, cases=[Expression("target(len(a), k=-1)", a=SHORT)])
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = (arange(as_length(n)) for n in (N, N if M is None else M))
    return (rows[:, None] + k >= columns).astype(dtype)


@overlay(np.tril_indices, cases=[Expression("target(len(a), m=2)", a=SHORT)])
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(tri(n, m, k, bool))


@overlay(np.triu_indices, cases=[Expression("target(len(a), 1)", a=SHORT)])
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~tri(n, m, to_index(k) - 1, bool))
