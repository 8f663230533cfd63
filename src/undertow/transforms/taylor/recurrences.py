"""The Taylor coefficients of one operation, derived from its first-order rule.

Along a path, the rule gives y' from x, x' and y. So coefficient k of y is coefficient k - 1 of the
rule's result, over k, and that needs y only up to degree k - 1. The rule is staged once, and each
of its operations becomes a lazy series in turn. Series are shared by operation and operands, so
the rule of sin reaches cos, whose rule finds sin again, and each coefficient costs O(k).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from undertow.ir import arithmetic, control
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.builder import Builder
from undertow.ir.nodes import Block, Op, Value, constant
from undertow.ir.transformer import Results, Transformer
from undertow.library.numpy.ufuncs import integer_power
from undertow.primitives.elementary import power
from undertow.transforms import rules
from undertow.transforms.autodiff.forward import first_order
from undertow.transforms.autodiff.shadows import ON_SHADOWS, Tangents
from undertow.transforms.taylor.series import Recurrence, Series, multiple
from undertow.transforms.taylor.structured import by_structure

_PASS_DERIVATIVES = (*ON_SHADOWS, control.call, control.attach)

# Runs a whole block in Taylor mode: (block, its parameters' series, degree) -> its results' series
Sweep = Callable[[Block, Sequence[Series], int], Sequence[Series]]


class Recurrences:
    """The series of one operation, and of all that its rule leads to."""

    def __init__(self, builder: Builder, sweep: Sweep) -> None:
        self.builder, self.sweep = builder, sweep
        self.shared: dict[Any, Sequence[Series]] = {}
        self.shifts: dict[Value, tuple[Value, float]] = {}

    def coefficients(self, op: Op, given: Sequence[Tangents]) -> list[Tangents]:
        """For each result, as many as each operand has."""
        series_of = functools.cache(Series.of)  # so that a square is known as one
        operands = [series_of(x, tuple(terms)) for x, terms in zip(op.operands, given)]
        return [series.up_to(len(given[0])) for series in self.series_of(op, operands)]

    def series_of(self, op: Op, operands: Sequence[Series]) -> Sequence[Series]:
        """Of an operation that has been emitted. Its rule waits until it is needed."""
        results = self.shared[_key(op, operands)] = [Series(x) for x in op.results]
        primitive = op.primitive
        has_rule = primitive.partials or primitive.jvp or primitive in _PASS_DERIVATIVES
        if not (has_rule and any(x.varies for x in operands)):
            return results
        integral = functools.cache(lambda: _Integral(self, op, operands, results))

        def by_rule(index: int, k: int) -> Value | None:
            return integral().coefficient(index, k)

        for index, out in enumerate(results):
            if out.value.is_inexact:
                found = by_structure(self.builder, op, operands, out)
                recurrence = found or functools.partial(by_rule, index)
                out.recurrence = functools.partial(self.conformed, recurrence, out.value)
        return results

    def conformed(self, recurrence: Recurrence, like: Value, k: int) -> Value | None:
        coefficient = recurrence(k)
        return coefficient and rules.conformed(self.builder, coefficient, like.type)

    def apply(self, op: Op, operands: Sequence[Series], pass_: Transformer) -> Sequence[Series]:
        """Emit an operation of a staged rule, unless its like has been met."""
        if _is_shift(op) and not operands[0].varies:
            return [Series(self.shifted(op, operands[0].value))]
        if (found := self.shared.get(_key(op, operands))) is not None:
            return found
        values = tuple(x.value for x in operands)
        return self.series_of(
            replace(op, operands=values, results=pass_.copy(op, values)), operands
        )

    def shifted(self, op: Op, value: Value) -> Value:
        """Makes v + 1 - 1 be v again, or the orders of a Bessel function would fan out as 2**k."""
        base, shift = self.shifts.get(value, (value, 0))
        shift += 1 if op.primitive is arithmetic.add else -1
        if shift and (base, shift) not in self.shared:
            moved = self.builder.apply(arithmetic.add, base, constant(shift, base.dtype))
            self.shared[base, shift], self.shifts[moved] = [Series(moved)], (base, shift)
        return self.shared[base, shift][0].value if shift else base


def _key(op: Op, operands: Sequence[Series]) -> Any:
    attributes = (id(x) if isinstance(x, np.ndarray) else x for x in op.attributes.values())
    return op.primitive, *(x if x.varies else x.value for x in operands), *attributes


def _is_shift(op: Op) -> bool:
    is_sum = op.primitive in (arithmetic.add, arithmetic.subtract)
    return is_sum and op.result.is_inexact and op.operands[1].constant == 1


def _slopes(builder: Builder, op: Op, tangents: Tangents) -> Tangents:
    """The first-order rule. That of a power steps down through p x**(p - 1), which holds at 0.

    Two kinds of constant exponent stop the descent. An integer is multiplied out. A negative one
    has a pole at 0 anyway, and p y / x closes on itself.
    """
    p, dx = op.operands[1].constant if op.primitive is power else None, tangents[0]
    if p is None or dx is None or not (p < 0 or (p > 1 and p % 1 == 0)):
        return first_order(builder, op, tangents, is_inline=True)
    x, y = rules.traced(op.operands[0]), rules.traced(op.result)
    return [rules.times(builder, dx, p * (y / x if p < 0 else integer_power(x, int(p) - 1)))]


class _Integral:
    """An operation's results, as the integrals along the path of what its rule gives."""

    def __init__(
        self, owner: Recurrences, op: Op, operands: Sequence[Series], results: Sequence[Series]
    ) -> None:
        self.owner, self.op, self.operands = owner, op, operands
        builder = owner.builder
        with builder.nested() as block:  # of no operation: only its series are emitted
            names = {x: builder.param(x.value.type) for x in (*operands, *results) if x.varies}
            tangents = [builder.param(x.value.type) if x.varies else None for x in operands]
            inputs = tuple(names.get(x, x.value) for x in operands)
            outputs = tuple(names.get(x, x.value) for x in results)
            self.slopes = _slopes(builder, replace(op, operands=inputs, results=outputs), tangents)
        block.results = [x for x in self.slopes if x]
        curved = Activity(block, names.values())
        self.is_linear = not any(x in curved for x in block.results)
        self.linear_terms: dict[int, Tangents] = {}
        if self.is_linear:
            return
        series = {name: x for x, name in names.items()}
        series |= {name: x.slope(builder) for x, name in zip(operands, tangents) if name}
        used = set(block.uses())
        block.params = [x for x in series if x in used]
        self.block, self.arguments = block, [series[x] for x in block.params]
        # A rule that does not read the results can be swept once, as far as the operands go.
        reads_results = any(x in results for x in self.arguments)
        self.ahead = 0 if reads_results else min(x.given for x in operands if x.varies)
        self.lazy = _LazyRule(owner, block, self.arguments) if _is_straight(block) else None
        self.swept: dict[Value, Series] = {}
        self.reach = 0  # how many coefficients the last sweep gave

    def coefficient(self, index: int, k: int) -> Value | None:
        builder, slope = self.owner.builder, self.slopes[index]
        if slope is None:
            return None
        if not self.is_linear:
            return multiple(builder, self.series_of(slope, k)[k - 1], 1 / k)
        if k not in self.linear_terms and any(given := [x[k] for x in self.operands]):
            self.linear_terms[k] = _slopes(builder, self.op, given)
        return self.linear_terms[k][index] if k in self.linear_terms else None

    def series_of(self, slope: Value, count: int) -> Series:
        if self.lazy:
            return self.lazy.series_of(slope)
        if self.reach < count:
            self.reach = max(count, self.ahead)
            found = self.owner.sweep(self.block, self.arguments, self.reach - 1)
            self.swept = dict(zip(self.block.results, found))
        return self.swept[slope]


def _is_straight(block: Block) -> bool:
    """Whether the varying part of a rule is plain arithmetic, which can run in any order."""
    varying = Activity(block, block.params)
    for op in block.ops:
        inner = [x for nested in op.blocks for x in nested.uses()]
        if any(x in varying for x in (*op.operands, *op.results, *inner)):
            if op.blocks or written_by(op) or op.primitive in (control.call, control.attach):
                return False
            if any(varying.aliasing.is_overwritten_after(x, op) for x in op.operands):
                return False
    return True


class _LazyRule(Transformer):
    """Emits the values of a staged rule, and makes a series of each."""

    def __init__(self, owner: Recurrences, block: Block, arguments: Sequence[Series]) -> None:
        super().__init__(owner.builder)
        self.owner, self.aliasing = owner, Aliasing(block)
        self.series = dict(zip(block.params, arguments))
        self.bind(block.params, [x.value for x in arguments])
        for op in block.ops:
            self.bind(op.results, self.visit_outermost(op))

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)  # constant operands come from outside the block

    def series_of(self, value: Value) -> Series:
        return self.series.get(value) or Series(self[value])

    def visit_outermost(self, op: Op) -> Results:
        operands = [self.series_of(x) for x in op.operands]
        is_mutable = any(map(self.aliasing.is_written, (*op.operands, *op.results)))
        has_effects = op.blocks or is_mutable or op.primitive is control.python
        if has_effects and not any(x.varies for x in operands):
            return self.visit(op)
        results = self.owner.apply(op, operands, self)
        self.series.update(zip(op.results, results))
        return [x.value for x in results]
