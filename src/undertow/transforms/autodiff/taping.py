"""Brings forward values to the reverse sweep: each is pushed on a tape, or computed again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.arithmetic import subtract
from undertow.ir.nodes import ONE, Block, Function, Op, Type, Value
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.autodiff.saving import Saving
from undertow.transforms.autodiff.transpose import Mirror
from undertow.transforms.optimise.dead_code import drop_dead_code


@dataclass
class _Plan:
    mirror: Mirror
    saved: set[Value]
    recomputed: set[Op]
    home: Block  # the innermost block around both sweeps, where the tapes start out empty
    tapes: dict[Value, Value] = field(default_factory=dict)


class Tape(Transformer):
    def __init__(self, function: Function, mirrors: list[Mirror]) -> None:
        super().__init__()
        self.aliasing = Aliasing(drop_dead_code(function, is_taped=False))
        self.by_forward: dict[int, _Plan] = {}
        self.by_reverse: dict[int, _Plan] = {}
        self.rebuilt: dict[int, Block] = {}
        self.ends: dict[Op, int] = {}  # how long its new block was, once an operation was copied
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

    def plan(self, mirror: Mirror, also_needed: set[Value]) -> _Plan:
        block = mirror.forward
        index = block.params[0] if mirror.trips else None
        wanted = set(mirror.reverse.uses()) | also_needed
        needed = [x for x in block.values() if x in wanted and x is not index]

        around = self.paths[mirror.reverse]
        home = [a for a, b in zip(self.paths.get(block, around), around) if a is b][-1]
        return _Plan(mirror, *Saving(self.aliasing, block, index).cheapest(needed), home)

    def visit_ops(self, block: Block) -> None:
        self.rebuilt[id(block.ops)] = self.builder.blocks[-1]
        if plan := self.by_reverse.get(id(block.ops)):
            self.recall(plan, block)
        super().visit_ops(block)
        if plan := self.by_forward.get(id(block.ops)):
            self.push(plan)

    def visit(self, op: Op) -> Results:
        results = super().visit(op)
        self.ends[op] = len(self.builder.blocks[-1].ops)
        return results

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
