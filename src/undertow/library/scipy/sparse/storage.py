"""How a traced sparse matrix holds its entries, and who else may name their memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from undertow.capture.guards.outside import outside_of
from undertow.errors import CheckFailed
from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import Container
from undertow.library.scipy.sparse import table
from undertow.library.scipy.sparse.keys import known
from undertow.library.scipy.sparse.retiring import Retired
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import current
from undertow.tracing.tracers import is_traced, lift, require
from undertow.trees.packings import (
    LISTED_FORMATS,
    Packing,
    SparsePattern,
    index_arrays,
)

_MOVED = "a sparse matrix is used after a write to the index array that it was built on"


def format_of(cls: type) -> str:
    return cls.__name__.partition("_")[0]


def lengths_of(shape: Any) -> tuple[Any, ...]:
    """Plain integers, where they are known."""
    return tuple(n if is_traced(n) else operator.index(n) for n in map(known, shape))


@dataclass(frozen=True)
class Triplets(Packing):
    """The entries, the rows and the columns of a matrix whose pattern is decided at run time."""

    cls: Any
    shape: tuple[int, ...]
    objection = "its pattern is decided at run time"

    def __str__(self) -> str:
        return f"a {self.cls.__name__} of shape {self.shape}"

    def restore(self, parts: Sequence[Any]) -> Any:
        return self.cls(scipy.sparse.coo_array((parts[0], tuple(parts[1:])), self.shape))


class Stored(Container):
    __slots__ = "borrowed cls home is_as_stored is_lent lengths positions table".split()

    def __init__(
        self, cls: Any, shape: Any, rows: Any, columns: Any, entries: Any, is_as_stored: bool
    ) -> None:
        super().__init__(to_any_array(entries))
        self.cls, self.lengths = cls, lengths_of(shape)
        self.home = self.trace_of.builder.blocks[-1]
        self.table: table.Table | None = None  # holds the entries, while items are assigned
        self.is_lent = True  # whether anything else may name the memory of the entries
        self.trace_of.journal.born(self)
        self.positions = rows, columns
        self.borrowed: list[tuple[Any, Any]] = []  # index arrays that SciPy shares, and copies
        self.is_as_stored = is_as_stored  # whether SciPy would have these very entries, in order

    @property
    def dtype(self) -> Any:
        return self.parts[0].dtype

    def unshared(self) -> Self:
        self.is_lent = False
        return self

    @property
    def is_at_home(self) -> bool:
        """Whether no branch or loop has begun since it was made."""
        return self.trace_of.builder.blocks[-1] is self.home

    @property
    def is_from_outside(self) -> bool:
        outside = outside_of(self.trace_of)
        return self.original is not None or bool(outside and id(self) in outside.sources)

    @property
    def has_identity(self) -> bool:
        return self.table is not None or (self.format in ("lil", "dok") and self.trace_of.stages)

    def become(self, other: Stored, keeps_old_entries: bool = False) -> None:
        """Takes over another's new entries. SciPy too may leave the old ones as they are."""
        if not self.is_at_home:
            self.trace_of.cannot_stage("a sparse matrix is rebuilt in a branch or a loop")
        positions, entries = (other.rows_of, other.columns_of), other.entries
        if not keeps_old_entries:
            self._retire()
        self.positions, self.parts, self.table = positions, (entries,), None
        self.is_lent, self.borrowed = False, []

    def move_to_table(self) -> None:
        """Before the branches and loops that have begun, which are then staged again."""
        trace, contents = self.trace_of, (self.rows_of, self.columns_of, self.entries)
        trace.journal.revision += not self.is_at_home
        with trace.builder.inside(self.home):
            filled = table.Table(self.shape, self.dtype)
            filled.write(*contents, table.add)
            self._retire()
        self.table = filled  # last, as staging may go on after a refusal
        self.is_as_stored, self.is_lent, self.borrowed = False, False, []

    def _retire(self) -> None:
        if self.is_lent:
            entries = getattr(self.parts[0], "pairs", self.parts[0])
            Retired.of(self.trace_of).add(lift(entries), lift(entries.copy()))

    def _read_table(self) -> None:
        """It is given up, unless a branch or a loop that has begun writes to it."""
        if self.table is not None:
            is_at_rest, builder = self.table.is_at_rest, self.trace_of.builder
            with builder.inside(self.home if is_at_rest else builder.blocks[-1]):
                rows, columns, entries = self.table.contents()
            self.positions, self.parts = (rows, columns), (entries,)
            self.table = None if is_at_rest else self.table

    def lent_entries(self) -> Any:
        """For something that goes on naming their memory, or writes to it."""
        entries = self.entries
        if self.table is not None:
            self.trace_of.cannot_stage("a sparse matrix is shared while a loop assigns to it")
        self.is_lent = True
        return entries

    def __unpacked__(self) -> Any:
        entries, trace = self.lent_entries(), self.trace_of
        # Without derivatives, Python had better make the matrix: it drops the zeros.
        is_wanted = getattr(trace, "differentiated", None) and not any(map(is_traced, self.shape))
        if self.has_fixed_pattern or not is_wanted or self.borrowed:
            return self.packing, (entries,)
        return Triplets(self.cls, self.shape), (entries, *map(to_any_array, self.positions))

    def data(self) -> Any:
        return super().data() if self.table is None and self.has_fixed_pattern else None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.cls  # type: ignore[no-any-return]

    @property
    def rows_of(self) -> Any:
        self._require_unmoved()
        return self.positions[0]

    @property
    def columns_of(self) -> Any:
        self._require_unmoved()
        return self.positions[1]

    def _require_unmoved(self) -> None:
        if self.trace_of.is_finished:
            return
        self._read_table()
        if self.original is not None and not self.borrowed and self.format in LISTED_FORMATS:
            self.borrowed = [(x, x.copy()) for x in index_arrays(self.original)]
        for array, before in self.borrowed:
            if not self.trace_of.stages:
                if not np.array_equal(untraced(array), untraced(before)):
                    self.trace_of.refuse(_MOVED, "give the matrix copies of its index arrays")
            elif self.trace_of.may_change(lift(array)):
                require(np.all(array == before), CheckFailed, _MOVED, deferred=True)

    def borrowing(self, borrowed: list[tuple[Any, Any]]) -> Self:
        self.borrowed = borrowed
        return self

    @property
    def entries(self) -> Any:
        self._read_table()
        return self.parts[0]

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.lengths

    @property
    def format(self) -> str:
        return format_of(self.cls)

    @property
    def has_fixed_pattern(self) -> bool:
        return not any(map(is_traced, (self.rows_of, self.columns_of, *self.shape)))

    @property
    def _order(self) -> Any:
        return "F" if self.format == "csc" else "C"

    def _flat_positions(self) -> Any:
        return np.ravel_multi_index((self.rows_of, self.columns_of), self.shape, order=self._order)

    @property
    def is_tidy(self) -> bool:
        return self.has_fixed_pattern and bool(np.all(np.diff(self._flat_positions()) > 0))

    def expect_tidying(self) -> None:
        """Before some operations SciPy sorts a matrix's entries in place, and adds up repeats."""
        self.is_as_stored = self.is_as_stored and self.is_tidy

    @property
    def packing(self) -> SparsePattern:
        if not self.has_fixed_pattern:
            current().cannot_stage("this needs the pattern of a sparse matrix, which is not fixed")
        return SparsePattern(self.cls, self.format, self.shape, self.rows_of, self.columns_of)
