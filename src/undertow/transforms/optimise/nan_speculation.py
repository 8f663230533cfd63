"""Runs the chain rule with ordinary products, and finds out afterwards whether that was enough.

Zero times infinity is NaN in an ordinary product. Arithmetic passes a NaN on, or discards it as
it would have discarded the zero. So if none reaches a result, nor an operation that would hide
it, such as a comparison, the ordinary products were right.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

from undertow.errors import Retry
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.call_sites import calling
from undertow.ir.nodes import Effect, Function, Op, Trait, Value
from undertow.ir.subroutines import Subroutine, patterns, subroutine_of, walk_with_callees
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.reductions import largest
from undertow.transforms.optimise.dead_code import drop_dead_code


class _OrdinaryProducts(Transformer):
    def __init__(self, suspects: Activity) -> None:
        super().__init__()
        self.suspects = suspects
        self.patterns = patterns(suspects.aliasing.function, suspects.__contains__)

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

    def on_call(self, op: Op) -> Results:
        """A subroutine checks what it would hide, and leaves its results to the caller."""
        if (callee := subroutine_of(op)) is None:
            return self.default(op)
        suspects = self.patterns[callee][0]
        if any(suspects) or _has_products(callee):
            callee = callee.derived((Retry.MET_A_NAN, suspects), partial(_speculating, suspects))
        return super().default(calling(op, callee))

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


def _is_product(op: Op) -> bool:
    return op.primitive is arithmetic.scale or bool(op.attributes.get("strong"))


def _has_products(callee: Subroutine) -> bool:
    return callee.remembered(
        _is_product, lambda: any(map(_is_product, walk_with_callees(callee.body)))
    )


def _sources(function: Function) -> list[Value]:
    found = [op.result for op in function.walk() if _is_product(op)]
    for op in function.walk():
        if (callee := subroutine_of(op)) and _has_products(callee):
            found += [x for x in op.results if x.is_inexact]
    return found


def _speculating(suspects: Sequence[bool], body: Function) -> Function:
    sources = [*compress(drop_dead_code(body).params, suspects), *_sources(body)]
    return _OrdinaryProducts(Activity(body, sources)).run(body)


def assume_no_nan(function: Function) -> Function:
    if not (sources := _sources(drop_dead_code(function))):
        return function
    pass_ = _OrdinaryProducts(Activity(function, sources))
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    for value in (*function.results, *function.params):
        pass_.check(value)
    return pass_.finish(pass_.yields(function))
