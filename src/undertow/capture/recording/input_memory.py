"""What a concrete trace knows of the memory that holds its differentiated arrays.

A plain array that overlaps one of them is a constant, unless the call writes to that memory. A
trace learns which only as it goes, so it refuses a write that comes after a plain read.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from undertow.tracing.trace import Extension, Trace
from undertow.trees.overlap import overlap, owner_of


class InputMemory(Extension):
    """An array is known by its position among the inputs, or by the id of an inner variable."""

    def __init__(self, trace: Trace) -> None:
        self.arrays: dict[int, dict[int, Any]] = defaultdict(dict)  # by the id of their owner
        self.unwritten: set[int] = set()
        self.perhaps_written: set[int] = set()  # by a compiled part that changed nothing
        self.read_plainly: set[int] = set()
        self.has_second_name = False
        self._input_owners: set[int] = set()

    def add(self, position: int, array: Any) -> None:
        self._input_owners.add(id(owner_of(array)))
        self.watch(position, array)

    def watch(self, position: int, array: Any) -> None:
        self.arrays[id(owner_of(array))][position] = array
        self.unwritten.add(position)

    def unwatch(self, position: int, array: Any) -> None:
        owner = id(owner_of(array))
        del self.arrays[owner][position]
        if not self.arrays[owner]:
            del self.arrays[owner]
        for positions in (self.unwritten, self.perhaps_written, self.read_plainly):
            positions.discard(position)

    def holds(self, array: Any) -> bool:
        return id(owner_of(array)) in self._input_owners

    def overlapping(self, array: Any) -> set[int]:
        owner = owner_of(array)
        # Arrays on one foreign buffer have no common owner.
        near = [self.arrays.get(id(owner), {})] if owner.flags.owndata else self.arrays.values()
        return {k for arrays in near for k, x in arrays.items() if overlap(x, array)}

    def not_surely_written(self, array: Any) -> set[int]:
        return self.overlapping(array) & (self.unwritten | self.perhaps_written)

    def note_write(self, array: Any) -> bool:
        """Whether it comes too late."""
        written = self.overlapping(array) if self.unwritten or self.perhaps_written else set()
        self.unwritten -= written
        self.perhaps_written -= written
        return not written.isdisjoint(self.read_plainly)
