"""Brings forward values to the reverse sweep: each is pushed on a tape, or computed again."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.arithmetic import subtract
from undertow.ir.nodes import ONE, Block, Effect, Function, Op, Type, Value
from undertow.ir.transformer import Transformer
from undertow.transforms.autodiff.transpose import Mirror
from undertow.transforms.optimise.dead_code import drop_dead_code

UNKNOWN_LENGTH = 64  # the guess for a run-time length, when weighing what to save
REFERENCE_WEIGHT = 3


def guessed_size(value: Value) -> int:
    return math.prod(n if isinstance(n, int) else UNKNOWN_LENGTH for n in value.shape)


@dataclass
class _Plan:
    mirror: Mirror
    saved: set[Value]
    recomputed: set[Op]
    home: Block  # the innermost block around both sweeps, where the tapes start out empty
    tapes: dict[Value, Value] = field(default_factory=dict)


class Tape(Transformer):
    """Saves as little as it can: a minimum cut between what is costly and what is needed."""

    def __init__(self, function: Function, mirrors: list[Mirror]) -> None:
        super().__init__()
        self.aliasing = Aliasing(drop_dead_code(function, is_taped=False))
        self.by_forward: dict[int, _Plan] = {}
        self.by_reverse: dict[int, _Plan] = {}
        self.rebuilt: dict[int, Block] = {}
        self.paths = dict(_paths(function, ()))
        also_needed: set[Value] = set()
        for mirror in mirrors:  # inner blocks come first, and may need more from outer ones
            if mirror.reverse not in self.paths:
                continue
            plan = self.plan(mirror, also_needed)
            also_needed.update(x for op in plan.recomputed for x in op.operands)
            self.by_forward[id(mirror.forward.ops)] = self.by_reverse[id(mirror.reverse.ops)] = plan

    def saved_in(self, block: Block) -> set[Value]:
        plan = self.by_forward.get(id(block.ops))
        return plan.saved if plan else set()

    def can_recompute(self, op: Op | None) -> bool:
        if op is None or not op.primitive.cheap:
            return False
        if op.primitive.effect is Effect.VIEW:
            return True
        aliasing = self.aliasing
        inputs_last = not any(
            x.is_array and aliasing.is_overwritten_after(x, op) for x in op.operands
        )
        return inputs_last and not (op.result.is_array and aliasing.is_written(op.result))

    def weight(self, value: Value) -> float:
        if not value.is_array:
            return 1
        if value.op and value.op.primitive.effect is Effect.VIEW:
            return math.inf  # it would keep its base alive
        if value.op is None and not self.aliasing.is_frozen(value):
            return REFERENCE_WEIGHT
        return guessed_size(value)

    def plan(self, mirror: Mirror, also_needed: set[Value]) -> _Plan:
        block = mirror.forward
        index = block.params[0] if mirror.trips else None
        wanted = set(mirror.reverse.uses()) | also_needed
        needed = [x for x in block.values() if x in wanted and x is not index]

        def inputs(value: Value) -> list[Value]:
            assert value.op is not None
            return [x for x in value.op.operands if x.block is block and x is not index]

        around = self.paths[mirror.reverse]
        home = [a for a, b in zip(self.paths.get(block, around), around) if a is b][-1]
        network = _Network()
        pending, seen = list(needed), set(needed)
        for value in needed:
            network.connect((value, "out"), "sink", math.inf)
        while pending:
            value = pending.pop()
            network.connect((value, "in"), (value, "out"), self.weight(value))
            if not self.can_recompute(value.op):
                network.connect("source", (value, "in"), math.inf)
                continue
            for operand in inputs(value):
                network.connect((operand, "out"), (value, "in"), math.inf)
                if operand not in seen:
                    seen.add(operand)
                    pending.append(operand)
        near_sink = network.sink_side()
        plan, pending = _Plan(mirror, set(), set(), home), list(needed)
        while pending:
            value = pending.pop()
            if (value, "in") not in near_sink:
                plan.saved.add(value)
            elif value.op is not None and value.op not in plan.recomputed:
                plan.recomputed.add(value.op)
                pending += inputs(value)
        return plan

    def visit_ops(self, block: Block) -> None:
        self.rebuilt[id(block.ops)] = self.builder.blocks[-1]
        if plan := self.by_reverse.get(id(block.ops)):
            self.recall(plan, block)
        super().visit_ops(block)
        if plan := self.by_forward.get(id(block.ops)):
            self.push(plan)

    def push(self, plan: _Plan) -> None:
        builder = self.builder
        for value in plan.mirror.forward.values():
            if value in plan.saved:
                with builder.inside(self.rebuilt[id(plan.home.ops)]):
                    plan.tapes[value] = builder.zeros(
                        replace(value.type.portable, is_list=True, is_tape=True)
                    )
                self.save(plan.tapes[value], self[value])

    def save(self, tape: Value, value: Value) -> None:
        self.builder.emit(memory.append, [tape, value])

    def fetch(self, tape: Value, type: Type) -> Value:
        return self.builder.declare(memory.pop, type, tape)

    def recall(self, plan: _Plan, reverse: Block) -> None:
        forward, trips = plan.mirror.forward, plan.mirror.trips
        if trips is not None:
            last = self.builder.apply(subtract, self[trips], ONE)
            self.values[forward.params[0]] = self.builder.apply(
                subtract, last, self[reverse.params[0]]
            )
        for value in forward.values():
            if value in plan.saved:
                self.values[value] = self.fetch(plan.tapes[value], self.type_of(value))
            elif value.op in plan.recomputed:
                assert value.op is not None
                self.builder.location = value.op.location
                self.bind([value], self.default(value.op))


def _paths(block: Block, outer: tuple[Block, ...]) -> Iterator[tuple[Block, tuple[Block, ...]]]:
    yield block, (*outer, block)
    for op in block.ops:
        for nested in op.blocks:
            yield from _paths(nested, (*outer, block))


class _Network:
    """A flow network from "source" to "sink"."""

    def __init__(self) -> None:
        self.capacity: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self.capacity[start][end] = capacity
        self.capacity[end].setdefault(start, 0)

    def _towards_sink(self) -> dict[Hashable, Hashable]:
        """For nodes with spare capacity to the sink, the next step. Stops at the source."""
        following: dict[Hashable, Hashable] = {"sink": None}
        queue: deque[Hashable] = deque(following)
        while queue and "source" not in following:
            node = queue.popleft()
            for other in self.capacity[node]:
                if other not in following and self.capacity[other][node] > 0:
                    following[other] = node
                    queue.append(other)
        return following

    def sink_side(self) -> set[Hashable]:
        """The sink's side of the minimum cut that lies nearest to it."""
        while "source" in (following := self._towards_sink()):
            path: list[tuple[Hashable, Hashable]] = []
            node: Hashable = "source"
            while node != "sink":
                path.append((node, following[node]))
                node = following[node]
            flow = min(self.capacity[a][b] for a, b in path)
            for a, b in path:
                self.capacity[a][b] -= flow
                self.capacity[b][a] += flow
        return set(following)
