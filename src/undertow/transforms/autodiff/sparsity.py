"""Turns a derivative into a map that only says what can depend on what.

Every coefficient becomes one and every subtraction an addition. Nothing can cancel, so an output
is zero exactly when no path leads to it from a seed that is not.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.builder import Builder
from undertow.ir.inlining import InlineCallees
from undertow.ir.nodes import FLOAT, DType, Function, Op, Primitive, Problem, Trait, Value, constant
from undertow.ir.subroutines import subroutine_of
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.elementary import revalued
from undertow.primitives.reductions import total
from undertow.transforms import rules
from undertow.transforms.batching.jacobians import linear_map
from undertow.transforms.optimise.dead_code import drop_dead_code
from undertow.transforms.optimise.simplify import simplify

MOST_INLINED = 100_000  # operations
# These only move and add numbers.
_KEEP_ZEROS = ("copy", "negative", "cast")


def _never_runs() -> None:
    raise TypeError("a map that still needs an unknown value is discarded")


unknown = Primitive("unknown", _never_runs)


@dataclass
class Structural:
    """`function` takes the problem's operands at the positions in `reads`, and then the seeds."""

    function: Function
    reads: list[int]
    seed_count: int


class _Inexact(Exception):
    """Taking both arms of a branch would not cover what one of them does."""


def structural_maps(
    problem: Problem, fixed: Sequence[int] = (), masks: Sequence[int] = ()
) -> Iterator[Structural]:
    """From the map that holds for the most inputs to the one that holds only at these.

    It reads the operands at the positions in `fixed` before any other. Of the floats it
    first reads only `masks`, whose zeros count.
    """
    problem = replace(problem, function=_InlineWithoutDoubts(MOST_INLINED).run(problem.function))
    function, count = linear_map(problem, is_forward=True)
    function = simplify(function)
    operands, seeds = function.params[:-count], function.params[-count:]
    changing = [x for k, x in enumerate(operands) if k not in fixed]
    numbers = [operands[k] for k in fixed if operands[k].is_inexact and k not in masks]
    linear, unsure = Activity(function, seeds), Dependence(function, changing + numbers + seeds)
    for unknowable in (changing + numbers, changing, []):
        doubts = unsure, Dependence(function, unknowable + seeds)
        try:  # first without checks, to see which operands it needs
            bare = _Structure(linear, *doubts, None).of(function, count)
        except _Inexact:
            continue
        if not bare.has(unknown):
            used = set(bare.uses())
            unread = [old for old, new in zip(operands, bare.params) if new not in used]
            needless = Dependence(function, [*unread, *unknowable, *seeds])
            checked = _Structure(linear, *doubts, needless).of(function, count)
            used = set(checked.uses())
            reads = [k for k, param in enumerate(checked.params[:-count]) if param in used]
            checked.params = [*(checked.params[k] for k in reads), *checked.params[-count:]]
            if not checked.has(unknown):
                yield Structural(checked, reads, count)


def _sum_of_all(builder: Builder, values: Sequence[Value], dtype: DType) -> Value:
    whole = constant(0, dtype)
    for x in values:
        if x.is_array:
            axes = tuple(range(x.ndim))
            x = builder.apply(total, x, axes=axes) if axes else builder.apply(memory.load, x)
        whole = builder.apply(arithmetic.add, whole, builder.apply(arithmetic.cast, x, dtype=dtype))
    return whole


class _InlineWithoutDoubts(InlineCallees):
    def on_call(self, op: Op) -> Results:
        """Each result of a subroutine that stays depends on all its operands."""
        if (callee := subroutine_of(op)) is None or self.is_inlined(callee):
            return super().on_call(op)
        builder, operands = self.builder, self.operands(op)
        stop = functools.partial(builder.apply, arithmetic.stop_gradient)
        results = self.copy(op, [stop(x) if x.is_inexact else x for x in operands])
        whole = _sum_of_all(builder, [x for x in operands if x.is_inexact], FLOAT)
        return [
            builder.apply(revalued, rules.conformed(builder, whole, x.type), x)
            if x.is_inexact
            else x
            for x in results
        ]

    def on_doubt(self, op: Op) -> Results:
        return ()


class _Structure(Transformer):
    """Choices that are `unsure` are taken both ways. What is `unknowable` is never computed."""

    def __init__(
        self, linear: Activity, unsure: Dependence, unknowable: Dependence, needless: Any
    ) -> None:
        super().__init__()
        self.linear, self.unsure, self.unknowable = linear, unsure, unknowable
        self.needless: Dependence | None = needless  # conditions not to check. None is all.
        self.is_tentative = False  # inside an arm that may not be taken

    def of(self, function: Function, seed_count: int) -> Function:
        self.add_params(function.params)
        for param in function.params[:-seed_count]:
            if param in self.unknowable:
                self.bind([param], self.unknowns([param]))
        self.visit_ops(function)
        return drop_dead_code(self.finish([self.or_zeros(x) for x in function.results]))

    def unknowns(self, values: Sequence[Value]) -> Sequence[Value]:
        return self.builder.emit(unknown, (), types=[self.type_of(x) for x in values])

    def or_zeros(self, value: Value) -> Value:
        """Beside linear values, any other is zero."""
        if value in self.linear or not value.is_inexact:
            return self[value]
        return self.builder.zeros(self.type_of(value))

    def visit(self, op: Op) -> Results:
        targets = (*op.results, *written_by(op))
        if op.blocks or op.primitive is control.check:
            return super().visit(op)
        if any(x in self.linear for x in targets):
            return self.on_linear(op)
        if op.primitive is control.python or any(x in self.unknowable for x in targets):
            return self.unknowns(op.results)
        return self.copy(op, self.operands(op))

    def on_check(self, op: Op) -> Results:
        is_needed = self.needless is not None and op.operands[0] not in self.needless
        return self.default(op) if is_needed else ()

    def on_branch(self, op: Op) -> Results:
        if not self.unknowable.steers(op):
            return super().on_branch(op)
        if any(x in self.linear and self.linear.has_shadow(x) for x in op.results):
            raise _Inexact
        was_tentative, self.is_tentative = self.is_tentative, True
        for block in op.blocks:
            self.visit_ops(block)
        self.is_tentative = was_tentative
        return [
            self.added(sources, name) if name in self.linear else self.unknowns([name])[0]
            for sources, (name,) in control.handovers(op)
        ]

    def added(self, values: Sequence[Value], like: Value) -> Value:
        builder, type = self.builder, self.type_of(like)
        terms = [rules.conformed(builder, self[x], type) for x in values if x in self.linear]
        if len(terms) < 2:
            return builder.duplicate(terms[0]) if terms else builder.zeros(type)
        return functools.reduce(functools.partial(builder.apply, arithmetic.add), terms)

    def on_linear(self, op: Op) -> Results:
        primitive, operands = op.primitive, op.operands
        if self.is_tentative and any(x.type.is_list and not x.type.is_tape for x in operands):
            raise _Inexact
        is_product = primitive in (arithmetic.multiply, arithmetic.scale)
        if is_product and sum(x.is_array and x not in self.linear for x in operands) == 1:
            if any(x in self.linear for x in operands):
                factors = [self[x] if x in self.linear else self.nonzero(x) for x in operands]
                return [self.builder.apply(arithmetic.scale, *factors)]
        if primitive.elementwise:
            if primitive is not arithmetic.select or operands[0] in self.unsure:
                return [self.added(operands, op.result)]
        elif primitive.has(Trait.BILINEAR) and sum(x in self.linear for x in operands) == 1:
            factors = [self[x] if x in self.linear else self.nonzero(x) for x in operands[:2]]
            plainly = {"strong": True, **({"fft": False} if "fft" in op.attributes else {})}
            return self.copy(replace(op, attributes=plainly), [*factors, *self.each(operands[2:])])
        elif not primitive.has(Trait.ONLY_ADDS) and not written_by(op):
            return self.from_everything(op)
        if self.is_tentative:  # what a store would replace may survive
            weaker = {memory.store: memory.accumulate, memory.take: memory.load}
            op = replace(op, primitive=weaker.get(primitive, primitive))
        return self.copy(op, [self.or_zeros(x) for x in operands])

    def from_everything(self, op: Op) -> Results:
        builder, linear = self.builder, [self[x] for x in op.operands if x in self.linear]
        whole = _sum_of_all(builder, linear, op.results[0].dtype)
        if any(None in self.type_of(x).shape for x in op.results):
            raise _Inexact
        return [rules.conformed(builder, whole, self.type_of(x)) for x in op.results]

    def nonzero(self, value: Value, depth: int = 4) -> Value:
        """One wherever a coefficient may be other than zero."""
        builder, op, type = self.builder, value.op, self.type_of(value)
        if value not in self.unsure:
            is_other = builder.apply(arithmetic.not_equal, self[value], constant(0, value.dtype))
            return builder.apply(arithmetic.cast, is_other, dtype=value.dtype)
        arrays = [x for x in (value, *(op.operands if op else ())) if x.is_array]
        if (
            op
            and depth
            and value.is_array
            and not any(map(self.unsure.aliasing.has_identity, arrays))
        ):
            name, operands = op.primitive.name, op.operands
            nonzero = functools.partial(self.nonzero, depth=depth - 1)
            if name in ("view", "reshape") and not any(x in self.unsure for x in operands[1:]):
                return self.copy(op, [nonzero(operands[0]), *self.each(operands[1:])])[0]
            if name in (*_KEEP_ZEROS, "divide") and operands[0].is_inexact:
                return rules.conformed(builder, nonzero(operands[0]), type)
            if name in ("multiply", "scale", "add", "subtract"):
                combine = arithmetic.maximum if name in ("add", "subtract") else arithmetic.minimum
                return builder.apply(combine, *map(nonzero, operands))
        return rules.conformed(builder, constant(1, value.dtype), type)
