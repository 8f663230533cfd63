"""Runs the chain rule with ordinary products, and finds out afterwards whether that was enough.

Zero times infinity is NaN in an ordinary product. Arithmetic passes a NaN on, or discards it as
it would have discarded the zero. So if none reaches a result, nor an operation that would hide
it, such as a comparison, the ordinary products were right.
"""

from __future__ import annotations

from dataclasses import replace

from undertow.errors import Retry
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.nodes import Effect, Function, Op, Trait, Value
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.reductions import largest
from undertow.transforms.optimise.dead_code import drop_dead_code


class _OrdinaryProducts(Transformer):
    def __init__(self, suspects: Activity) -> None:
        super().__init__()
        self.suspects = suspects

    def check(self, old: Value, deferred: bool = True) -> None:
        if old.type.is_list or old not in self.suspects:
            return
        builder, value = self.builder, self[old]
        if value.is_array and not value.ndim:
            value = builder.apply(memory.load, value)
        found = builder.apply(arithmetic.not_equal, value, value)
        if found.is_array:
            found = builder.apply(largest, found, axes=tuple(range(found.ndim)))
        builder.check(builder.apply(arithmetic.logical_not, found), Retry.MET_A_NAN, deferred)

    def on_scale(self, op: Op) -> Results:
        return [self.builder.apply(arithmetic.multiply, *self.operands(op))]

    def default(self, op: Op) -> Results:
        primitive = op.primitive
        passes_on = not primitive.has(Trait.HIDES_NAN) and all(
            x in self.suspects for x in op.results
        )
        if primitive.effect is Effect.OPAQUE or (primitive.effect is Effect.PURE and not passes_on):
            for operand in op.operands:
                self.check(operand, deferred=False)  # it may steer a loop, or be printed
        if op.attributes.get("strong"):
            op = replace(op, attributes={**op.attributes, "strong": False})
        return super().default(op)


def assume_no_nan(function: Function) -> Function:
    function = drop_dead_code(function)
    products = [
        op.result
        for op in function.walk()
        if op.primitive is arithmetic.scale or op.attributes.get("strong")
    ]
    if not products:
        return function
    suspects = Activity(function, products)
    pass_ = _OrdinaryProducts(suspects)
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    for value in (*function.results, *function.params):
        pass_.check(value)
    return pass_.finish(pass_.yields(function))
