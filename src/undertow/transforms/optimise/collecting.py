"""Makes an array of a list that gets one item on each trip, so that no trip waits for another."""

from __future__ import annotations

from collections import defaultdict

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.cost import UNKNOWN_INNER_TRIPS, most_trips
from undertow.ir.analysis.trips import running_sums
from undertow.ir.nodes import ZERO, Function, Op, Value, constant
from undertow.ir.transformer import Results, Transformer

FEWEST_TRIPS = 8
LARGEST_ITEM = 64  # elements


def _collected(function: Function) -> dict[Value, Op]:
    """Each such list, and the loop that fills it."""
    users, aliasing = defaultdict[Value, list[Op]](list), Aliasing(function)
    for op in function.walk():
        for x in (x for x in op.operands if x.type.is_list and x.op):
            users[x].append(op)
    handed, found = {x for block in function.with_nested() for x in block.results}, {}
    for items, (first, *others) in users.items():
        loop = next(iter(aliasing.loops[first][-1:]), None)
        if loop is None or first.primitive is not memory.append or first not in loop.blocks[0].ops:
            continue
        item, end = first.operands[1], aliasing.position[loop.blocks[0]]
        is_plain = 0 < (items.type.size or 0) <= LARGEST_ITEM and bool(item.ndim) == item.is_array
        is_fresh = items.made_by(memory.new_list) and items.block and loop in items.block.ops
        is_read = all(x.primitive in (memory.get_item, memory.length) for x in others)
        if (
            is_plain
            and is_fresh
            and is_read
            and items not in handed
            and (
                not item.is_array
                or (aliasing.is_frozen(item) and handed.isdisjoint(x.result for x in others))
            )
            and all(aliasing.position[x] > end for x in others)
            and most_trips(loop, UNKNOWN_INNER_TRIPS) >= FEWEST_TRIPS
            and running_sums(loop) is not None
        ):
            found[items] = loop
    return found


class _Collect(Transformer):
    def __init__(self, loops: dict[Value, Op]) -> None:
        super().__init__()
        self.loops = loops

    def on_new_list(self, op: Op) -> Results:
        return () if op.result in self.loops else self.default(op)

    def on_loop(self, op: Op) -> Results:
        for items in (items for items, loop in self.loops.items() if loop is op):
            count = self.builder.apply(arithmetic.maximum, self[op.operands[0]], ZERO)
            self.values[items] = self.builder.full(constant(0, items.dtype), (count, *items.shape))
        return super().on_loop(op)

    def on_append(self, op: Op) -> Results:
        if (loop := self.loops.get(op.operands[0])) is None:
            return self.default(op)
        return self.builder.emit(memory.store, [*self.operands(op), self[loop.blocks[0].params[0]]])

    def on_get_item(self, op: Op) -> Results:
        is_array = op.operands[0] in self.loops
        return self.builder.emit(memory.load, self.operands(op)) if is_array else self.default(op)

    def on_length(self, op: Op) -> Results:
        if op.operands[0] not in self.loops:
            return self.default(op)
        return [self.builder.apply(memory.dim, *self.operands(op), axis=0)]


def collect_in_arrays(function: Function) -> Function:
    if not (function.has(memory.append) and function.has(control.loop)):
        return function
    return _Collect(loops).run(function) if (loops := _collected(function)) else function
