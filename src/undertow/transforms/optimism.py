"""Runs the chain rule with ordinary products, and finds out afterwards whether that was enough.

Zero times infinity is NaN in an ordinary product. Derivatives pass only through linear
operations, so that NaN either reaches a result or is discarded as the zero would have been.
If no result holds a NaN, the ordinary products were right.
"""

from __future__ import annotations

from dataclasses import replace

from undertow.ir import arithmetic, memory
from undertow.ir.nodes import Function, Op, Value
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.reductions import largest

MET_A_NAN = "a derivative is NaN"


class _OrdinaryProducts(Transformer):
    def on_scale(self, op: Op) -> Results:
        return [self.builder.apply(arithmetic.multiply, *self.operands(op))]

    def default(self, op: Op) -> Results:
        if op.attributes.get("strong"):
            op = replace(op, attributes={**op.attributes, "strong": False})
        return super().default(op)


def assume_no_nan(function: Function, others: list[Value], derivatives: list[Value]) -> Function:
    """The function with only these results, of which the derivatives are checked."""
    is_needed = function.has(arithmetic.scale) or any(
        op.attributes.get("strong") for op in function.walk()
    )
    pass_ = _OrdinaryProducts()
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    builder, results = pass_.builder, pass_.each(others + derivatives)
    for result in pass_.each(derivatives) if is_needed else ():
        if result.is_array and not result.ndim:
            result = builder.apply(memory.load, result)
        found = builder.apply(arithmetic.not_equal, result, result)
        if found.is_array:
            found = builder.apply(largest, found, axes=tuple(range(found.ndim)))
        builder.check(builder.apply(arithmetic.logical_not, found), MET_A_NAN, deferred=True)
    return pass_.finish(results)
