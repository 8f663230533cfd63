"""Puts the body of each separately compiled function in place of its call."""

from __future__ import annotations

from undertow.ir.nodes import Function, Op
from undertow.ir.transformer import Results, Transformer


class InlineCallees(Transformer):
    def on_call(self, op: Op) -> Results:
        function = getattr(op.attributes["callee"], "function", None)
        if not isinstance(function, Function):
            return self.default(op)
        results = type(self)(self.builder).inline(function, self.operands(op))
        return [self.builder.duplicate(x) for x in results]  # a call's results are new memory
