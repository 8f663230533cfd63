"""Holds a sparse matrix that a compiled program changes item by item."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.nodes import INT, Block
from undertow.library.arrays import empty
from undertow.library.complex.tracers import to_any_array
from undertow.tracing.ir_lists import IRList
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import dispatch, is_traced, lift, wrap_length

MOST_BUCKETS = 2**22
_STRIDE = 36  # neighbouring rows get buckets that are near each other, yet seldom the same


class Table:
    """A hash table in the IR, with a chain of slots for each bucket.

    Only the list of entries is differentiated. Slot 0 ends every chain, and its entry stays zero.
    """

    def __init__(self, shape: Any, dtype: Any) -> None:
        wanted = 4 * (shape[0] + shape[1])
        if is_traced(wanted):
            self.size = np.minimum(wanted + 1, MOST_BUCKETS)
        else:
            self.size = min(2 ** wanted.bit_length(), MOST_BUCKETS)
        self.heads = empty((self.size,), INT)
        self.rows, self.columns, self.links = (IRList([0], []) for _ in range(3))
        self.entries, self.dtype = IRList([dtype.type(0)], []), dtype
        self.home = current().builder.blocks[-1]
        self._last_written: Block | None = None  # the body or arm, directly inside `home`
        self._contents: tuple[Block, Any] | None = None

    @property
    def is_at_rest(self) -> bool:
        """Whether every write so far comes before the end of `home`, as that is now."""
        block = self._last_written
        is_here = current().builder.blocks[-1] is self.home
        return is_here or block is None or any(block in op.blocks for op in self.home.ops)

    def contents(self) -> tuple[Any, Any, Any]:
        """The rows, the columns and the entries, as arrays."""
        block = current().builder.blocks[-1]
        if self._contents is None or self._contents[0] is not block:
            lists = self.rows, self.columns, self.entries
            self._contents = block, tuple(dispatch(np.array, items)[1:] for items in lists)
        return self._contents[1]

    def read(self, rows: Any, columns: Any) -> Any:
        """At one position, or at each in two vectors."""
        if not np.ndim(rows):
            return _entry(self, _index(rows), _index(columns))
        found = dispatch(np.zeros, rows.shape[0], self.dtype)
        _read_each(self, to_any_array(rows), to_any_array(columns), found)
        return found

    def stored(self, rows: Any, columns: Any) -> Any:
        """Which of these positions have entries."""
        slots = empty((rows.shape[0],), INT)
        _find_each(self, to_any_array(rows), to_any_array(columns), slots)
        return np.flatnonzero(slots)

    def write(self, rows: Any, columns: Any, values: Any, operation: Any) -> None:
        blocks = current().builder.blocks
        self._last_written = next(iter(blocks[blocks.index(self.home) + 1 :]), None)
        self._contents = None
        if np.ndim(rows):
            _write_each(self, to_any_array(rows), to_any_array(columns), values, operation)
        else:
            operation(self, _index(rows), _index(columns), values)


def _index(x: Any) -> Any:
    return wrap_length(lift(x, INT))


@with_hooks
def _find(table: Any, row: Any, column: Any) -> Any:
    """The bucket and the slot."""
    bucket = (_STRIDE * row + column) % table.size
    slot = int(table.heads[bucket])
    while (slot != 0) & ((table.columns.get(slot) != column) | (table.rows.get(slot) != row)):
        slot = table.links.get(slot)
    return bucket, slot


def _entry(table: Table, row: Any, column: Any) -> Any:
    return table.entries.get(_find(table, row, column)[1])


@with_hooks
def _slot(table: Any, row: Any, column: Any) -> Any:
    """It is made if there is none."""
    bucket, slot = _find(table, row, column)
    if slot == 0:
        slot = table.rows.length
        table.rows.append(row)
        table.columns.append(column)
        table.links.append(int(table.heads[bucket]))
        table.entries.append(table.dtype.type(0))
        table.heads[bucket] = slot
    return slot


def put(table: Table, row: Any, column: Any, value: Any) -> None:
    table.entries[_slot(table, row, column)] = value


def add(table: Table, row: Any, column: Any, value: Any) -> None:
    slot = _slot(table, row, column)
    table.entries[slot] = table.entries.get(slot) + value


@with_hooks
def clear(table: Any, row: Any, column: Any, zero: Any) -> None:
    slot = _find(table, row, column)[1]
    if slot != 0:
        table.entries[slot] = zero


@with_hooks
def _find_each(table: Any, rows: Any, columns: Any, slots: Any) -> None:
    for k in range(len(rows)):
        slots[k] = _find(table, _index(rows[k]), _index(columns[k]))[1]


@with_hooks
def _read_each(table: Any, rows: Any, columns: Any, found: Any) -> None:
    for k in range(len(rows)):
        found[k] = _entry(table, _index(rows[k]), _index(columns[k]))


@with_hooks
def _write_each(table: Any, rows: Any, columns: Any, values: Any, operation: Any) -> None:
    for k in range(len(rows)):
        value = values[k] if values.ndim else values
        operation(table, _index(rows[k]), _index(columns[k]), value)
