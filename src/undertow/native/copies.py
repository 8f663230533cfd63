"""Makes the copies explicit that the IR implies and plain loops would not make."""

from __future__ import annotations

from collections.abc import Sequence

from undertow.ir import arithmetic
from undertow.ir.nodes import Function, Op
from undertow.ir.transformer import Results, Transformer
from undertow.native.fusion import is_pointwise
from undertow.native.storage import Storage


class ExplicitCopies(Transformer):
    """A store reads its whole value before writing, and a reshape of a strided array copies it."""

    def __init__(self, function: Function, contiguous: Sequence[bool]) -> None:
        super().__init__()
        self.storage = Storage(function, contiguous)
        self.aliasing = self.storage.aliasing

    def on_store(self, op: Op) -> Results:
        target, operands = op.operands[0], self.operands(op)
        for k, source in enumerate(op.operands[1:], 1):
            is_harmless = source is target and is_pointwise(op, target)
            if source.is_array and self.aliasing.may_overlap(source, target) and not is_harmless:
                operands[k] = self.builder.apply(arithmetic.copy, operands[k])
        return self.copy(op, operands)

    on_accumulate = on_store

    def is_changed_later(self, op: Op) -> bool:
        """If so, capture has shown that the array is contiguous, even where `Storage` cannot."""
        return self.aliasing.is_overwritten_after(op.result, op)

    def on_reshape(self, op: Op) -> Results:
        array, *shape = self.operands(op)
        if not self.storage.is_contiguous(op.operands[0]) and not self.is_changed_later(op):
            array = self.builder.apply(arithmetic.copy, array)
        return self.copy(op, [array, *shape])
