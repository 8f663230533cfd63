"""Taylor mode: beside each active operation, the higher coefficients of its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.errors import UnsupportedError
from undertow.ir import control
from undertow.ir.analysis.activity import Activity
from undertow.ir.nodes import Block, DType, Op, Problem, Type, Value
from undertow.ir.subroutines import subroutine_of
from undertow.ir.transformer import Results
from undertow.tracing.trace import tracing
from undertow.transforms import rules
from undertow.transforms.autodiff.shadows import Shadowing, Tangents, beside_a_call
from undertow.transforms.optimise.dead_code import drop_dead_code
from undertow.transforms.taylor.recurrences import Recurrences
from undertow.transforms.taylor.series import Series, multiple


def push_series(problem: Problem, order: int) -> Problem:
    """Takes derivatives 1 to `order` of each variable in turn, and adds those of each objective."""
    others, objectives, variables = problem.split()
    pass_ = Taylor(Activity(problem.function, variables, objectives), order)
    builder = pass_.builder
    with tracing(rules.rule_trace(builder)):
        pass_.add_params(problem.function.params)
        pass_.seed(variables)
        pass_.visit_ops(problem.function)
        found = [y for x in objectives for y in pass_.to_derivatives(pass_[x], pass_.given(x))]
        derivatives = [builder.duplicate(x) for x in found]
    results = [*pass_.each(others + objectives), *derivatives, *pass_.each(variables)]
    return Problem(drop_dead_code(pass_.finish(results)), len(derivatives), len(variables))


def _factorial(k: int, dtype: DType) -> int:
    if math.factorial(k) > 1 / float(np.finfo(dtype).tiny):
        raise UnsupportedError(
            f"a derivative of order {k} needs that number's factorial, which overflows {dtype}",
            "ask for a lower order",
        )
    return math.factorial(k)


class Taylor(Shadowing):
    """A value's tangents are its Taylor coefficients, of degrees 1 to `count`."""

    def seeds(self, type: Type) -> Tangents:
        return self.to_coefficients(super().seeds(type))

    def to_coefficients(self, derivatives: Tangents) -> Tangents:
        return [
            x and multiple(self.builder, x, 1 / _factorial(k, x.dtype))
            for k, x in enumerate(derivatives, 1)
        ]

    def to_derivatives(self, value: Value, coefficients: Tangents) -> list[Value]:
        return [
            multiple(self.builder, x, _factorial(k, value.dtype)) or self.builder.zeros(value.type)
            for k, x in enumerate(coefficients, 1)
        ]

    def on_call(self, op: Op) -> Results:
        """A subclass has other tangents than the subroutine's, and goes by way of `derive`."""
        return self.through_subroutine(op) if type(self) is Taylor else self.default(op)

    def derive(self, op: Op, given: Sequence[Tangents]) -> Sequence[Tangents]:
        if op.primitive is control.attach and op.attributes["rule"].order >= self.count:
            return self.by_jet_rule(op, given)
        if subroutine := subroutine_of(op):
            return beside_a_call(self.builder, op, subroutine, Taylor, given)
        if op.primitive is control.call:
            if callee := op.attributes["callee"].jet(tuple(map(any, given)), self.count):
                return self.by_callee(op, callee, given)
        return Recurrences(self.builder, self.sweep).coefficients(op, given)

    def by_jet_rule(self, op: Op, given: Sequence[Tangents]) -> Sequence[Tangents]:
        rule = op.attributes["rule"]
        (_, inputs, residuals, _), (_, series, _, unaccounted) = map(
            rule.split, (op.operands, given)
        )
        if any(map(any, unaccounted)):
            raise rule.refusal(op)
        padding = [None] * (rule.order - self.count)
        seeds = [
            y
            for x, terms in zip(inputs, series)
            for y in self.to_derivatives(x, [*terms, *padding])
        ]
        found = rule.emit(self.builder, residuals, seeds, False)
        wanted = [x for k, x in enumerate(found) if k % rule.order < self.count]
        return self.for_each_result(op, [self.builder.duplicate(x) for x in wanted])

    def by_callee(self, op: Op, callee: Any, given: Sequence[Tangents]) -> Sequence[Tangents]:
        operands = list(op.operands)
        for value, coefficients in zip(op.operands, given):
            operands += self.to_derivatives(value, coefficients) if any(coefficients) else ()
        types = [x.type for x in op.results if x.is_inexact for _ in range(self.count)]
        found = self.builder.emit(control.call, operands, {"callee": callee}, types=types)
        return self.for_each_result(op, found)

    def for_each_result(self, op: Op, derivatives: Sequence[Value]) -> Sequence[Tangents]:
        rest = iter(derivatives)
        return [
            self.to_coefficients([next(rest) if x.is_inexact else None for _ in range(self.count)])
            for x in op.results
        ]

    def sweep(self, block: Block, arguments: Sequence[Series], degree: int) -> list[Series]:
        """For a rule that loops, branches, writes or calls."""
        inner = _RuleSweep(Activity(block, block.params), degree, self.builder)
        inner.bind(block.params, [x.value for x in arguments])
        inner.tangents.update(zip(block.params, [x.up_to(degree) for x in arguments]))
        location = self.builder.location
        inner.visit_ops(block)
        self.builder.location = location
        return [Series.of(inner[x], inner.given(x)) for x in block.results]


class _RuleSweep(Taylor):
    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)  # constant operands come from outside the block
