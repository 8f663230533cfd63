"""Bounds on all the elements of an integer array. They settle the checks of a clipped index."""

from __future__ import annotations

from undertow.ir import arithmetic, memory
from undertow.ir.nodes import FALSE, INT, INT_BOUNDS, TRUE, Bounds, Op, Value

_KEEPING = memory.view, memory.reshape, arithmetic.copy, arithmetic.stop_gradient


class Ranges:
    """Only of arrays that nothing writes to."""

    def __init__(self) -> None:
        self.known: dict[Value, Bounds] = {}

    def __getitem__(self, x: Value) -> Bounds:
        return self.known.get(x, INT_BOUNDS) if x.is_array else x.bounds

    def note(self, op: Op) -> None:
        primitive, found = op.primitive, None
        if primitive in _KEEPING:
            found = self[op.operands[0]]
        elif primitive is memory.iota:
            found = 0, max(op.operands[0].bounds[1] - 1, 0)
        elif primitive.elementwise and primitive.bounds:
            found = primitive.bounds(*(self[x] for x in op.operands))
        if found and INT_BOUNDS[0] <= found[0] and found[1] <= INT_BOUNDS[1]:
            self.known[op.result] = found

    def verdict(self, op: Op, operands: list[Value]) -> Value | None:
        """Of a comparison that comes out the same for every element."""
        if op.primitive not in (arithmetic.less, arithmetic.less_equal) or operands[0].dtype != INT:
            return None
        (a_least, a_most), (b_least, b_most) = (self[x] for x in operands)
        margin = op.primitive is arithmetic.less
        return TRUE if a_most + margin <= b_least else FALSE if a_least + margin > b_most else None
