"""Counts the bytes that the forward sweep keeps for the reverse one."""

from __future__ import annotations

from undertow.ir import memory
from undertow.ir.arithmetic import product
from undertow.ir.nodes import INT, ZERO, Function, Op, Problem, Value, as_value, constant
from undertow.ir.transformer import Results
from undertow.transforms.derivatives import untaped_pullback
from undertow.transforms.taping import Tape
from undertow.transforms.transpose import Mirror


class _CountingTape(Tape):
    def __init__(self, function: Function, mirrors: list[Mirror], forward: set[Op]) -> None:
        super().__init__(function, mirrors)
        self.counter = self.builder.full(ZERO, ())
        reverse = Function(ops=[op for op in function.ops if op not in forward])
        self.kept = {memory.root(x) for x in reverse.uses() if x.is_array and x.op in forward}

    def count(self, value: Value) -> None:
        size = product(
            self.builder, [constant(value.dtype.itemsize, INT), *map(as_value, value.shape)]
        )
        self.builder.emit(memory.accumulate, [self.counter, size])

    def save(self, tape: Value, value: Value) -> None:
        super().save(tape, value)
        self.count(value)

    def default(self, op: Op) -> Results:
        results = super().default(op)
        for old, new in zip(op.results, results):
            if old in self.kept and new is not None:
                self.count(new)
        return results


def saved_bytes(problem: Problem) -> Problem:
    """A program whose one result is the count. It stands where a derivative would."""
    reversed_, mirrors, forward = untaped_pullback(problem, unit_seed=True)
    pass_ = _CountingTape(reversed_.function, mirrors, forward)
    pass_.add_params(reversed_.function.params)
    pass_.visit_ops(reversed_.function)
    return Problem(pass_.finish([pass_.builder.apply(memory.load, pass_.counter)]), 0, 0)
