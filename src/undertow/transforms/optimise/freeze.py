"""Separates values that are carried from the mutable memory they were built in."""

from __future__ import annotations

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import Block, Function, Op, Value
from undertow.ir.transformer import Transformer


class Freeze(Transformer):
    """Copies a buffer where it is handed over, if it is never written again.

    `u = zeros(n); u[0] = 1` before a loop would otherwise make every later `u` count as mutable,
    and so need a shadow buffer and a saved copy on each trip.
    """

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliasing = Aliasing(function)
        self.returned = {site for x in function.results for site in self.aliasing.sites(x)}

    def frozen(self, value: Value, point: Op | Block, block: Block | None) -> Value:
        base, aliasing = memory.root(value), self.aliasing
        is_own_buffer = (
            value.is_array and base.op and base.block is block and aliasing.sites(base) == {base}
        )
        if is_own_buffer and value.ndim and aliasing.is_written(base) and base not in self.returned:
            if not aliasing.is_overwritten_after(base, point):
                return self.builder.apply(arithmetic.copy, self[value])
        return self[value]

    def yields(self, block: Block) -> list[Value]:
        return [self.frozen(value, block, block) for value in block.results]

    def operands(self, op: Op) -> list[Value]:
        if op.primitive is control.loop:
            return [self.frozen(value, op, op.results[0].block) for value in op.operands]
        return super().operands(op)


def freeze(function: Function) -> Function:
    if not (
        function.has(control.loop, control.branch) and function.has(memory.store, memory.accumulate)
    ):
        return function
    return Freeze(function).run(function)
