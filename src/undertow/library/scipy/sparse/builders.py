"""The functions of `scipy.sparse` that build a matrix from diagonals or from blocks."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.sparse

from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import fixed
from undertow.library.samples import OTHER, SHORT, VECTOR, Expression
from undertow.library.scipy.sparse.functions import construct, joined, takes_over
from undertow.library.scipy.sparse.storage import format_of
from undertow.library.scipy.sparse.tracers import Sparse, in_format, is_sparse, to_sparse
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, require


def _diags(
    cls: Any,
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    dtype: Any = None,
) -> Sparse:
    offsets = fixed(offsets, "the offsets of diagonals")
    if not np.ndim(offsets):
        is_nested = isinstance(diagonals, list | tuple) and np.ndim(diagonals[0]) > 0
        diagonals, offsets = diagonals if is_nested else [diagonals], [offsets]
    vectors = [dispatch(np.atleast_1d, to_any_array(x)) for x in diagonals]
    require(len(vectors) == len(offsets), ValueError, "different numbers of diagonals and offsets")
    require(len(set(offsets)) == len(offsets), ValueError, "an offset is repeated")
    shape = shape or (vectors[0].shape[0] + abs(offsets[0]),) * 2
    m, n = fixed(shape, "the shape of a sparse matrix")
    rows, columns, entries = [], [], []
    for vector, k in zip(vectors, offsets):
        length = min(m + k, n - k, m, n)
        require(length >= 0, ValueError, "an offset is out of bounds")
        rows.append(np.arange(length) + max(-k, 0))
        columns.append(rows[-1] + k)
        entries.append(np.broadcast_to(vector[:length], length))
    numbers = joined(entries)
    numbers = numbers.astype(dtype or (numbers.dtype if numbers.dtype.kind in "fc" else float))
    return Sparse.assembled(in_format(cls, format), (m, n), joined(rows), joined(columns), numbers)


_BANDED = [
    Expression("target([v, 0.5 * v[1:], c], offsets=[0, -1, 2]) @ x", v=VECTOR, c=0.4, x=OTHER)
]
takes_over(scipy.sparse.diags, functools.partial(_diags, scipy.sparse.dia_matrix), _BANDED)
takes_over(scipy.sparse.diags_array, functools.partial(_diags, scipy.sparse.dia_array), _BANDED)


def _as_sparse(x: Any) -> Sparse:
    return to_sparse(x) if is_sparse(x) else construct(scipy.sparse.coo_matrix, x)


def _examples(x: Any, depth: int) -> Any:
    """Empty matrices of the same classes, on which SciPy shows the class of a result."""
    if depth:
        return [_examples(item, depth - 1) for item in x]
    return x if x is None else to_sparse(x).example() if is_sparse(x) else np.zeros((2, 2))


def _kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = _as_sparse(A), _as_sparse(B)
    rows = (a.rows_of[:, None] * b.shape[0] + b.rows_of).ravel()
    columns = (a.columns_of[:, None] * b.shape[1] + b.columns_of).ravel()
    cls = type(scipy.sparse.kron(*_examples([A, B], 1), format))
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return Sparse.assembled(cls, shape, rows, columns, (a.entries[:, None] * b.entries).ravel())


def _grid(blocks: list[list[Any]], cls: Any, dtype: Any) -> Sparse:
    placed = {
        (i, j): _as_sparse(block)
        for i, row in enumerate(blocks)
        for j, block in enumerate(row)
        if block is not None
    }
    starts = []
    for axis, count in enumerate((len(blocks), len(blocks[0]))):
        lengths = [
            {x.shape[axis] for at, x in placed.items() if at[axis] == k} for k in range(count)
        ]
        require(all(len(n) == 1 for n in lengths), ValueError, "the blocks do not fit together")
        starts.append(np.cumsum([0, *(n.pop() for n in lengths)]))
    rows = joined([x.rows_of + starts[0][i] for (i, _), x in placed.items()])
    columns = joined([x.columns_of + starts[1][j] for (_, j), x in placed.items()])
    entries = joined([x.entries for x in placed.values()])
    matrix = Sparse.assembled(cls, (starts[0][-1], starts[1][-1]), rows, columns, entries)
    return matrix if dtype is None else matrix.astype(dtype, copy=False)


def _from_blocks(
    target: Any, arrange: Any, blocks: Any, format: str | None = None, dtype: Any = None
) -> Sparse:
    """`arrange` puts the blocks into the rows of a grid."""
    cls = type(target(_examples(blocks, 2 if arrange is list else 1), format=format))
    return _grid(arrange(blocks), cls, dtype)


def _on_diagonal(blocks: Any) -> list[list[Any]]:
    return [[x if i == j else None for j in range(len(blocks))] for i, x in enumerate(blocks)]


def _triangle(target: Any, A: Any, k: Any = 0, format: str | None = None) -> Any:
    return _as_sparse(A).rearranged(
        lambda numbered: target(numbered, fixed(k, "an offset"), format)
    )


def _spdiags(data: Any, diags: Any, m: Any, n: Any = None, format: str | None = None) -> Sparse:
    shape = m if n is None else (m, n)
    return _from_diagonals(in_format(scipy.sparse.dia_matrix, format), data, diags, shape)


def _dia(cls: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Sparse:
    if type(arg1) is not tuple or not (isinstance(arg1[0], list | tuple) or np.ndim(arg1[0])):
        return construct(cls, arg1, shape, dtype, copy)
    require(shape is not None, ValueError, "expected a shape argument")
    matrix = _from_diagonals(cls, arg1[0], arg1[1], shape, copy)
    return matrix if dtype is None else matrix.astype(dtype, copy=False)


def _from_diagonals(cls: Any, data: Any, diags: Any, shape: Any, copy: bool = False) -> Sparse:
    """Here a diagonal's entry in column `j` is at position `j`."""
    numbers = dispatch(np.atleast_2d, to_any_array(data))
    if format_of(cls) == "dia" and isinstance(data, np.ndarray) and not copy:  # SciPy keeps it
        numbers = numbers.copy()
        current().hazards.maybe_view(getattr(numbers, "pairs", numbers).ir)
    diags = diags.astype(int) if isinstance(diags, np.ndarray) else diags  # as SciPy does
    offsets = np.atleast_1d(fixed(diags, "the offsets of diagonals"))
    m, n = fixed(shape, "the shape of a sparse matrix")
    require(
        numbers.shape[0] == len(offsets), ValueError, "different numbers of diagonals and offsets"
    )
    require(len(set(offsets)) == len(offsets), ValueError, "an offset is repeated")
    which, columns = np.indices((len(offsets), min(operator.index(numbers.shape[1]), n)))
    rows = columns - offsets[which]
    inside = (rows >= 0) & (rows < m)
    entries = numbers[which[inside], columns[inside]]
    return Sparse.assembled(cls, (m, n), rows[inside], columns[inside], entries)


def _cases(arguments: str) -> list[Expression]:
    return [
        Expression(f"target({arguments}).toarray()", diags=scipy.sparse.diags, a=SHORT, b=OTHER)
    ]


takes_over(scipy.sparse.kron, _kron, _cases("diags(a, 1), diags(b)"))
takes_over(scipy.sparse.spdiags, _spdiags, _cases("[b, b * b], [1, -2], 4, 5"))
for _target in (scipy.sparse.dia_array, scipy.sparse.dia_matrix):
    _arguments = "([b, b * b], [1, -2]), shape=(4, 5)"
    takes_over(_target, functools.partial(_dia, _target), _cases(_arguments))
for _target in (scipy.sparse.tril, scipy.sparse.triu):
    _arguments = "diags(a, 2) + diags(b) + diags(a, -2)"
    takes_over(_target, functools.partial(_triangle, _target), _cases(_arguments))
_PAIR, _GRID = "[diags(a, 2), diags(b)]", "[[diags(a, 2), diags(b)], [None, diags(b)]]"
for _target, _arrange, _arguments in (
    (scipy.sparse.vstack, lambda blocks: [[x] for x in blocks], _PAIR),
    (scipy.sparse.hstack, lambda blocks: [list(blocks)], _PAIR),
    (scipy.sparse.block_diag, _on_diagonal, _PAIR),
    (scipy.sparse.bmat, list, _GRID),
    (scipy.sparse.block_array, list, _GRID),
):
    takes_over(_target, functools.partial(_from_blocks, _target, _arrange), _cases(_arguments))
