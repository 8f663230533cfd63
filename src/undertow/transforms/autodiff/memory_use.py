"""Counts the most bytes that are kept for the reverse sweep at any one time."""

from __future__ import annotations

from undertow.ir import memory
from undertow.ir.arithmetic import add, maximum, product
from undertow.ir.nodes import ZERO, Block, Function, Op, Problem, Type, Value, as_value, constant
from undertow.ir.transformer import Results
from undertow.transforms.autodiff.taping import Tape
from undertow.transforms.autodiff.transpose import Mirror
from undertow.transforms.pipeline import untaped_pullback


class _CountingTape(Tape):
    def __init__(self, function: Function, mirrors: list[Mirror], forward: set[Op]) -> None:
        super().__init__(function, mirrors)
        self.current, self.peak = (self.builder.full(ZERO, ()) for _ in range(2))
        # Outside loops and branches, arrays are kept simply by still being in use.
        reverse = Block(ops=[op for op in function.ops if op not in forward])
        self.kept = {x for x in map(memory.root, reverse.uses()) if x.is_array and x.op in forward}

    def count(self, value: Value, sign: int) -> None:
        builder = self.builder
        size = product(
            builder, [constant(sign * value.dtype.itemsize), *map(as_value, value.shape)]
        )
        current = builder.apply(add, builder.apply(memory.load, self.current), size)
        peak = builder.apply(maximum, builder.apply(memory.load, self.peak), current)
        builder.emit(memory.store, [self.current, current])
        builder.emit(memory.store, [self.peak, peak])

    def save(self, tape: Value, value: Value) -> None:
        super().save(tape, value)
        self.count(value, 1)

    def fetch(self, tape: Value, type: Type) -> Value:
        self.count(value := super().fetch(tape, type), -1)
        return value

    def default(self, op: Op) -> Results:
        results = super().default(op)
        for old, new in zip(op.results, results):
            if old in self.kept and new is not None:
                self.count(new, 1)
        return results


def saved_bytes(problem: Problem) -> Problem:
    """A program whose one result is the count. It stands where a derivative would."""
    reversed_, mirrors, forward = untaped_pullback(problem)
    pass_ = _CountingTape(reversed_.function, mirrors, forward)
    pass_.add_params(reversed_.function.params)
    pass_.visit_ops(reversed_.function)
    return Problem(pass_.finish([pass_.builder.apply(memory.load, pass_.peak)]), 0, 0)
