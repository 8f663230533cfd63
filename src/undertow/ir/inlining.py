"""Puts a callee's body in place of its call."""

from __future__ import annotations

from undertow.ir.analysis.cost import code_size
from undertow.ir.builder import Builder
from undertow.ir.calls import Callee
from undertow.ir.nodes import Op
from undertow.ir.subroutines import Subroutine, subroutine_of
from undertow.ir.transformer import Results, Transformer


def _size_when_inlined(callee: Subroutine) -> int:
    """With all that it calls, except recursions."""
    inner = (x for x in map(subroutine_of, callee.body.walk()) if x and not x.is_recursive)
    return callee.remembered(
        code_size, lambda: code_size(callee.body) + sum(map(_size_when_inlined, inner))
    )


class InlineCallees(Transformer):
    """All that have a body, except a subroutine that calls itself or is larger than `most_size`."""

    def __init__(self, most_size: int, builder: Builder | None = None) -> None:
        super().__init__(builder)
        self.most_size = most_size

    def is_inlined(self, callee: Callee) -> bool:
        if isinstance(callee, Subroutine):
            return not callee.is_recursive and _size_when_inlined(callee) <= self.most_size
        return not callee.is_python

    def on_call(self, op: Op) -> Results:
        if not self.is_inlined(callee := op.attributes["callee"]):
            return self.default(op)
        results = type(self)(self.most_size, self.builder).inline(callee.body, self.operands(op))
        return [self.builder.duplicate(x) for x in results]  # a call's results are new memory
