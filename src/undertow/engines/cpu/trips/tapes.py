"""The lists of trips that run in lanes. All the lanes push a vector together, and pop one.

That is right if each pop has the mask of its push, as when a reverse sweep mirrors a forward
one. Where lanes can part, the masks are kept too, and compared.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from undertow.engines.cpu.trips.masked import Masked
from undertow.engines.llvm.assembler import Buffer, Integer
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.holders import ListState
from undertow.engines.schedule.trips.lanewise import Varying
from undertow.ir import memory
from undertow.ir.nodes import INT, Block, Op, Type, Value

_PARTED = "trips that run side by side do not take from a list as they added to it"


def _uses(block: Block, varying: Varying, parted: Block) -> Iterator[tuple[Op, Block, Block]]:
    """Each operation on a list, its block, and the innermost block at which lanes may part."""
    for op in block.ops:
        if op.primitive in (memory.new_list, memory.append, memory.pop):
            yield op, block, parted
        for inner in op.blocks:
            yield from _uses(inner, varying, inner if varying.steers(op) else parted)


class Tapes:
    def __init__(self, emitter: Emitter, lanes: Masked, body: Block, varying: Varying) -> None:
        self.emitter, self.lanes = emitter, lanes
        self.items: dict[Value, ListState] = {}
        self.masks: dict[Value, ListState] = {}
        self.reserved: set[Op] = set()
        self.appends: dict[Value, list[Block]] = defaultdict(list)
        popped = [op.operands[0] for op in body.walk() if op.primitive is memory.pop]
        histories = defaultdict[Value, list[tuple[object, Block, Block]]](list)
        for op, block, parted in _uses(body, varying, body):
            items = (*op.operands, *op.results)[0]
            histories[items].append((op.primitive, block, parted))
            self.appends[items] += [block] * (op.primitive is memory.append)
        # Lists that are used in the same blocks meet the same masks, so the first speaks for all.
        speakers = {
            (*histories[items], len(histories[items]) > 3 and items): items
            for items in reversed(popped)
            if len({parted for _, _, parted in histories[items]}) > 1
        }
        self.checked = set(speakers.values())

    def new(self, items: Value) -> None:
        self.items[items] = ListState(self.emitter, items, self.lanes.lanes)
        if items in self.checked:
            self.masks[items] = ListState(self.emitter, Value(Type(INT, is_list=True)))

    def states(self, items: Value) -> list[ListState]:
        return [self.items[items], *([self.masks[items]] if items in self.masks else [])]

    def reserve_for(self, body: Block, count: Integer) -> None:
        for op in body.ops:
            items = op.operands[0] if op.primitive is memory.append else None
            if items and items.block is not body and self.appends[items] == [body]:
                self.reserved.add(op)
                for state in self.states(items):
                    state.reserve(count)

    def row(self, items: Value, index: Integer) -> Buffer:
        state = self.items[items]
        return Buffer(state.place(index), items.dtype, (self.lanes.lanes,), (1,), state.tag)

    def append(self, op: Op, vector: str) -> None:
        items, scalar = op.operands[0], self.emitter.assembler
        for state in () if op in self.reserved else self.states(items):
            state.reserve(1)
        self.lanes.store(self.row(items, self.items[items].resize(1)), (), vector)
        if masks := self.masks.get(items):
            place = Buffer(masks.place(masks.resize(1)), INT, (), (), masks.tag)
            scalar.store(place, (), self.lanes.bits(self.lanes.mask))

    def pop(self, op: Op) -> str:
        items, scalar = op.operands[0], self.emitter.assembler
        if masks := self.masks.get(items):
            place = Buffer(masks.place(scalar.add(masks.resize(-1), -1)), INT, (), (), masks.tag)
            same = scalar.let(
                f"icmp eq i64 {scalar.load(place)}, {self.lanes.bits(self.lanes.mask)}"
            )
            self.emitter.core.check(same, _PARTED, op.location, deferred=False)
        return self.lanes.load(self.row(items, scalar.add(self.items[items].resize(-1), -1)))
