"""Replaces primitives by their `expand` rules: Python loops, staged like any user's."""

from __future__ import annotations

from undertow.ir.nodes import Function, Op
from undertow.ir.transformer import Results, Transformer
from undertow.tracing.trace import call, tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules


class Expand(Transformer):
    has_changed = False

    def default(self, op: Op) -> Results:
        if op.primitive.expand is None:
            return super().default(op)
        operands = [rules.traced(x) for x in self.operands(op)]
        expanded = call(op.primitive.expand, *operands, **op.attributes)
        if expanded is NotImplemented:
            return super().default(op)
        self.has_changed = True
        results = [lift(x) for x in (expanded if type(expanded) is tuple else [expanded])]
        # A rule may return a view, where the operation promised new memory in C order.
        return [self.builder.duplicate(x) if x.is_array else x for x in results]


def expand(function: Function) -> Function:
    """Repeats, as a rule may use primitives that have rules of their own."""
    while any(op.primitive.expand for op in function.walk()):
        pass_ = Expand()
        with tracing(rules.rule_trace(pass_.builder)):
            function = pass_.run(function)
        if not pass_.has_changed:
            break
    return function
