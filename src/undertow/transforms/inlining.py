"""Puts the body of each separately compiled function in place of its call."""

from __future__ import annotations

from undertow.ir.nodes import Op
from undertow.ir.transformer import Results, Transformer


class InlineCallees(Transformer):
    def on_call(self, op: Op) -> Results:
        if (callee := op.attributes["callee"]).is_python:
            return self.default(op)
        results = type(self)(self.builder).inline(callee.body, self.operands(op))
        return [self.builder.duplicate(x) for x in results]  # a call's results are new memory
