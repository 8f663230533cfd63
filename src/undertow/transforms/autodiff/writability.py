"""Tells at run time whether a variable names an input that the function only reads.

Such an input may be in read-only memory, so a checkpoint must not write its contents back.
"""

from __future__ import annotations

from undertow.errors import UnsupportedError
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import BOOL, FALSE, TRUE, Op, Type, Value


class Writability:
    """Adds a flag beside each array that a loop or a branch hands over, where one is needed."""

    def __init__(self, aliasing: Aliasing, written: set[Value]) -> None:
        self.aliasing, self.only_read = aliasing, set(aliasing.function.params) - written
        self.flags: dict[Value, Value] = {}
        self.joins = {
            name: (op, sources, names)
            for op in aliasing.function.walk()
            for sources, names in control.handovers(op)
            for name in names
        }

    def of(self, array: Value) -> Value:
        array = memory.root(array)
        sites = self.aliasing.sites(array)
        if sites.isdisjoint(self.only_read):
            return TRUE
        if sites <= self.only_read:
            return FALSE
        if array not in self.joins:
            raise UnsupportedError(
                "a checkpoint cannot tell whether this item of a list is an input",
                "put a copy of the input in the list",
                array.op.location if array.op else None,
            )
        if array not in self.flags:
            self._hand_over(*self.joins[array])
        return self.flags[array]

    def _hand_over(self, op: Op, sources: list[Value], names: list[Value]) -> None:
        self.flags.update({name: Value(Type(BOOL), name.block, name.op) for name in names})
        given = [self.of(source) for source in sources]  # which may lead back to these names
        op.results += (self.flags[names[-1]],)
        if op.primitive is control.loop:
            op.operands += (given.pop(0),)
            op.blocks[0].params.append(self.flags[names[0]])
        for block, flag in zip(op.blocks, given, strict=True):
            block.results = [*block.results, flag]
