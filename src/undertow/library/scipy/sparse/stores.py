"""The three places in which items of a sparse matrix are read and written.

A store is given one position or two vectors of them, with a number or a vector of its dtype.
"""

from __future__ import annotations

import bisect
import operator
from typing import Any

import numpy as np

from undertow.library.complex.tracers import target_array, to_any_array
from undertow.library.containers import unsupported
from undertow.library.scipy.sparse import table
from undertow.library.scipy.sparse.keys import apply, matches, picked
from undertow.library.scipy.sparse.tracers import (
    GivenTracers,
    Sparse,
    gathered,
    is_tracer,
    scattered,
    to_sparse,
)
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, is_traced


class Store:
    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def read(self, rows: Any, columns: Any) -> Any:
        raise NotImplementedError

    def stored(self, rows: Any, columns: Any) -> Any:
        """Which of these positions have entries."""
        raise NotImplementedError

    def write(self, rows: Any, columns: Any, values: Any, adds_entries: bool = True) -> None:
        """Of repeated positions the last wins. Zeros that stay zero need add no entries."""
        raise NotImplementedError


def store_of(matrix: Any) -> Store:
    if is_tracer(matrix):
        return InArrays(matrix) if matrix.table is None else InTable(matrix)
    if current().stages:
        return InArrays(to_sparse(matrix))
    return InPython(matrix) if matrix.format in ("lil", "dok") else InRealArrays(matrix)


class InTable(Store):
    def read(self, rows: Any, columns: Any) -> Any:
        return self.matrix.table.read(rows, columns)

    def stored(self, rows: Any, columns: Any) -> Any:
        return self.matrix.table.stored(rows, columns)

    def write(self, rows: Any, columns: Any, values: Any, adds_entries: bool = True) -> None:
        self.matrix.table.write(rows, columns, values, table.put if adds_entries else table.clear)


class InArrays(Store):
    """Positions that are known are looked up now. A write to others makes a table."""

    def _find(self, rows: Any, columns: Any) -> tuple[Any, Any]:
        """Which of the positions have entries, and the places of those."""
        matrix, width = self.matrix, self.matrix.shape[1]
        wanted = apply(np.atleast_1d, rows * width + columns)
        return matches(wanted, matrix.rows_of * width + matrix.columns_of)

    def read(self, rows: Any, columns: Any) -> Any:
        which, places = self._find(rows, columns)
        found = gathered(self.matrix.entries, places)
        return scattered(found, which, rows.shape[0]) if np.ndim(rows) else found.sum()

    def write(self, rows: Any, columns: Any, values: Any, adds_entries: bool = True) -> None:
        matrix = self.matrix
        if matrix.has_fixed_pattern and not (is_traced(rows) or is_traced(columns)):
            if self._wrote_known(rows, columns, values, adds_entries):
                return
        matrix.move_to_table()
        InTable(matrix).write(rows, columns, values, adds_entries)

    def _wrote_known(self, rows: Any, columns: Any, values: Any, adds_entries: bool) -> bool:
        matrix, trace, is_one_item = self.matrix, current(), not np.ndim(rows)
        rows, columns = np.atleast_1d(rows, columns)
        backwards = (rows * matrix.shape[1] + columns)[::-1]
        last = len(rows) - 1 - np.unique(backwards, return_index=True)[1]
        which, places = self._find(rows[last], columns[last])
        new = np.delete(last, which)[: None if adds_entries else 0]
        # Only where SciPy has these very entries does it write to the memory that they share.
        must_move = (matrix.is_lent and not matrix.is_as_stored) or np.any(np.diff(which) == 0)
        # Item by item, each new pattern would add to the program.
        is_building = len(new) and (is_one_item or not len(matrix.rows_of))
        if trace.stages and (is_building or ((must_move or len(new)) and not matrix.is_at_home)):
            return False
        if must_move:
            self.become(matrix.without_repeats())
            matrix.is_as_stored = False
            which, places = self._find(rows[last], columns[last])
        values = np.broadcast_to(to_any_array(values), len(rows))
        if len(places):
            matrix.is_lent |= not matrix.is_at_home
            dispatch(operator.setitem, self.entries(), places, picked(values, last[which]))
        if len(new):
            positions = np.r_[matrix.rows_of, rows[new]], np.r_[matrix.columns_of, columns[new]]
            entries = np.concatenate([to_any_array(self.entries()), picked(values, new)])
            self.become(Sparse.assembled(matrix.cls, matrix.shape, *positions, entries))
            matrix.is_as_stored &= is_one_item
        return True

    def entries(self) -> Any:
        return self.matrix.entries

    def become(self, other: Sparse) -> None:
        self.matrix.become(other)


class InRealArrays(InArrays):
    """A CSR or CSC matrix of SciPy's own, in a concrete trace."""

    def __init__(self, real: Any) -> None:
        super().__init__(to_sparse(real))
        self.real = real

    def entries(self) -> Any:
        return target_array(self.real.data)

    def become(self, other: Sparse) -> None:
        current().holds_tracers(self.real)
        pattern = other.packing.restore([np.zeros(len(other.rows_of))])
        vars(self.real).update(indices=pattern.indices, indptr=pattern.indptr, data=other.entries)
        self.real.has_canonical_format = True
        self.matrix.positions, self.matrix.parts = other.positions, other.parts


def _place(columns: list[int], column: int) -> slice:
    return slice(bisect.bisect_left(columns, column), bisect.bisect_right(columns, column))


class InPython(Store):
    """A LIL or DOK matrix of SciPy's own, in a concrete trace. It holds tracers as its numbers."""

    def read(self, rows: Any, columns: Any) -> Any:
        if not np.ndim(rows):
            return self._get(int(rows), int(columns))
        return dispatch(np.array, [*map(self._get, rows, columns)], self.matrix.dtype)

    def stored(self, rows: Any, columns: Any) -> Any:
        return np.flatnonzero([is_traced(x) or x != 0 for x in map(self._get, rows, columns)])

    def _get(self, row: int, column: int) -> Any:
        matrix, found = self.matrix, 0
        if matrix.format == "dok":
            found = matrix._dict.get((row, column), 0)
        elif entries := matrix.data[row][_place(matrix.rows[row], column)]:
            (found,) = entries
        return found if is_traced(found) else matrix.dtype.type(found)

    def write(self, rows: Any, columns: Any, values: Any, adds_entries: bool = True) -> None:
        if self.matrix.dtype.kind not in "fc":
            unsupported(f"storing differentiated numbers in a matrix of {self.matrix.dtype}")
        GivenTracers.of(current()).add(self.matrix)
        for k, (row, column) in enumerate(zip(*np.atleast_1d(rows, columns))):
            value = values[k] if np.ndim(values) else values
            self._set(int(row), int(column), value if is_traced(value) or value != 0 else None)

    def _set(self, row: int, column: int, value: Any) -> None:
        """None removes the entry."""
        matrix, trace = self.matrix, current()
        if matrix.format == "dok":
            trace.holds_tracers(matrix._dict)
            matrix._dict[row, column] = value
            if value is None:
                del matrix._dict[row, column]
            return
        columns, entries = matrix.rows[row], matrix.data[row]
        place = _place(columns, column)
        if value is not None or columns[place]:
            trace.holds_tracers(columns, entries)
            columns[place], entries[place] = ([], []) if value is None else ([column], [value])
