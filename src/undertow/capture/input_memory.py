"""What a concrete trace knows of the memory that holds its differentiated arrays.

An array that overlaps one of them is a constant, unless the call writes to that memory. A trace
learns which only as it goes, so it follows such an array from the start, through a passive twin.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from undertow.buffers import overlap, owner_of
from undertow.ir import memory
from undertow.ir.aliasing import written_by
from undertow.ir.nodes import Function, Value


class InputMemory:
    """Each key is the id of an array that owns memory."""

    def __init__(self) -> None:
        self.arrays: dict[int, list[Any]] = defaultdict(list)
        self.with_passive_twin: set[int] = set()
        self.untouched: dict[int, Any] = {}  # by their own ids: the arrays that no write overlaps
        self.written: set[int] = set()
        self.perhaps_written: set[int] = set()  # by a piece that changed nothing
        self.used_plainly: set[Value] = set()  # since there has been a passive twin

    def add(self, array: Any) -> None:
        self.arrays[id(owner_of(array))].append(array)
        self.untouched[id(array)] = array

    def holds(self, array: Any) -> bool:
        return id(owner_of(array)) in self.arrays

    def overlapping(self, array: Any, owner: Any) -> int:
        """How many differentiated arrays share elements with this one."""
        inputs = self.arrays.get(id(owner), ()) if owner.real.dtype == array.real.dtype else ()
        return sum(overlap(x, array) for x in inputs)

    def is_unwritten(self, array: Any) -> bool:
        return self.holds(array) and id(owner_of(array)) not in self.written

    def has_second_name(self, array: Any) -> bool:
        owner = owner_of(array)
        return id(owner) in self.with_passive_twin or self.overlapping(array, owner) > 1

    def note_write(self, array: Any, is_sure: bool = True) -> None:
        key = id(owner_of(array))
        (self.written if is_sure else self.perhaps_written).add(key)
        (self.perhaps_written if is_sure else self.written).discard(key)

    def note_target(self, view: Any) -> None:
        owner = owner_of(view)
        near = self.arrays.get(id(owner), ()) if owner.flags.owndata else [*self.untouched.values()]
        for x in near:
            if id(x) in self.untouched and overlap(x, view):
                del self.untouched[id(x)]


def made_from(source: Value, function: Function) -> set[Value]:
    """The floats and whole buffers of a trace that depend on `source`."""
    made = {source}
    for op in function.walk():
        if any(memory.root(x) in made for x in op.operands):
            made.update(memory.root(x) for x in (*written_by(op), *op.results) if x.is_inexact)
    return made
