"""Makes the copies explicit that the IR implies and plain loops would not make."""

from __future__ import annotations

from collections.abc import Sequence

from undertow.engines.schedule.fusion import is_pointwise
from undertow.engines.schedule.storage import Storage
from undertow.ir import arithmetic, control, memory
from undertow.ir.nodes import Block, Function, Op
from undertow.ir.transformer import Results, Transformer

TURNED_SIZES = range(2**14, 2**20)  # elements. Less stays in the cache, and BLAS packs more.
LEAST_COLUMNS = 16


class ExplicitCopies(Transformer):
    """A store reads its whole value before writing, and a reshape of a strided array copies it."""

    def __init__(self, function: Function, contiguous: Sequence[bool]) -> None:
        super().__init__()
        self.storage = Storage(function, contiguous)
        self.aliasing = self.storage.aliasing
        self.blocks = {op: block for block in self.storage.path if block for op in block.ops}

    def on_store(self, op: Op) -> Results:
        target, operands = op.operands[0], self.operands(op)
        for k, source in enumerate(op.operands[1:], 1):
            is_harmless = source is target and is_pointwise(op, target)
            if source.is_array and self.aliasing.may_overlap(source, target) and not is_harmless:
                operands[k] = self.builder.apply(arithmetic.copy, operands[k])
        return self.copy(op, operands)

    on_accumulate = on_store

    def on_append(self, op: Op) -> Results:
        """Every array from a place that may reach a list is kept. So list a copy of a rare one."""
        items, value = self.operands(op)
        old, path = op.operands[1], self.storage.path
        if old.is_array and self.aliasing.is_frozen(old) and not self.storage.is_by_value(old):
            repeated = (x for x in self.aliasing.sites(old) if x.op and self.aliasing.loops[x.op])
            if not all(self._as_often(path[x.block], path[self.blocks[op]]) for x in repeated):
                value = self.builder.duplicate(value)
        return self.copy(op, [items, value])

    def _as_often(self, making: Sequence[Block], listing: Sequence[Block]) -> bool:
        """Not if a loop encloses only the first of these nests, or a branch only the second."""
        return not any(
            (self.storage.owner[block].primitive is control.loop) == (block in making)
            for block in set(making) ^ set(listing)
        )

    def on_matmul(self, op: Op) -> Results:
        """A transposed matrix that every trip of a loop multiplies by is turned once, before it."""
        (a, b), (left, right) = op.operands, self.operands(op)
        view, loops = a.made_by(memory.view), self.aliasing.loops
        is_repeated = view and len(loops[view]) < len(loops[op]) and not self.aliasing.is_written(a)
        if view and is_repeated and self.storage.is_contiguous(b) and a.type.size and b.type.size:
            base, (*stack, rows, depth) = view.operands[0], a.type.shape
            is_turned = (base.ndim - 1, a.ndim - 2) in view.attributes["links"]
            is_large = rows * depth in TURNED_SIZES and b.type.shape[-1] >= LEAST_COLUMNS
            if is_turned and is_large and all(n == 1 for n in stack) and left.block:
                with self.builder.inside(left.block):
                    left = self.builder.apply(arithmetic.copy, left)
        return self.copy(op, [left, right])

    def is_changed_later(self, op: Op) -> bool:
        """If so, capture has shown that the array is contiguous, even where `Storage` cannot."""
        return self.aliasing.is_overwritten_after(op.result, op)

    def on_reshape(self, op: Op) -> Results:
        array, *shape = self.operands(op)
        if not self.storage.is_contiguous(op.operands[0]) and not self.is_changed_later(op):
            array = self.builder.apply(arithmetic.copy, array)
        return self.copy(op, [array, *shape])
