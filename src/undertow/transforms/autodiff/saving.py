"""Chooses what a reverse sweep is given: a minimum cut between the costly and the needed."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.cost import guessed_size
from undertow.ir.nodes import Block, Effect, Op, Value

REFERENCE_WEIGHT = 3


class Saving:
    """Among the values of one block. A loop's `index` is known again without being saved."""

    def __init__(self, aliasing: Aliasing, block: Block, index: Value | None = None) -> None:
        self.aliasing, self.block, self.index = aliasing, block, index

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

    def inputs(self, value: Value) -> list[Value]:
        assert value.op is not None
        return [x for x in value.op.operands if x.block is self.block and x is not self.index]

    def cheapest(self, needed: Sequence[Value]) -> tuple[set[Value], set[Op]]:
        """What to save, and what to compute again."""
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
            for operand in self.inputs(value):
                network.connect((operand, "out"), (value, "in"), math.inf)
                if operand not in seen:
                    seen.add(operand)
                    pending.append(operand)
        near_sink = network.sink_side()
        saved, recomputed, pending = set[Value](), set[Op](), list(needed)
        while pending:
            value = pending.pop()
            if (value, "in") not in near_sink:
                saved.add(value)
            elif value.op is not None and value.op not in recomputed:
                recomputed.add(value.op)
                pending += self.inputs(value)
        return saved, recomputed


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
