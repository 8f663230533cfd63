"""Carries tangents through memory, loops and branches. Forward and Taylor mode build on this."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeAlias

import numpy as np

from undertow.ir import control, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.builder import Builder
from undertow.ir.nodes import Effect, Function, Op, Type, Value, constant
from undertow.ir.subroutines import Pattern, Subroutine, TangentCounts, patterns, subroutine_of
from undertow.ir.transformer import Results, Transformer
from undertow.tracing.trace import tracing
from undertow.transforms import rules
from undertow.transforms.optimise.preparing import prepare

Tangents: TypeAlias = Sequence[Value | None]  # None is zero

# The tangent of each of these is the same operation on the shadow of its first operand.
ON_SHADOWS = (memory.view, memory.reshape, memory.load, memory.take, memory.pop, memory.get_item)


def _is_part_of_its_base(variable: Value) -> bool:
    """True of arguments that overlap, even after a pass has dropped every write to them."""
    base = memory.root(variable)
    return base is not variable and base.ndim == 1  # any other view is a whole transpose


class Shadowing(Transformer):
    """Each active value gets `count` tangents, and mutable memory as many shadows.

    Whatever only moves numbers does the same to each tangent. A subclass supplies the calculus.
    """

    def __init__(self, activity: Activity, count: int, builder: Builder | None = None) -> None:
        super().__init__(builder)
        self.activity, self.count = activity, count
        self.tangents: dict[Value, Tangents] = {}

    def derive(self, op: Op, given: Sequence[Tangents]) -> Sequence[Tangents]:
        """The tangents of each result of a new operation, from those of each operand."""
        raise NotImplementedError

    def seeds(self, type: Type) -> Tangents:
        """The tangents of one variable, made from new parameters."""
        return [self.builder.param(type) for _ in range(self.count)]

    def given(self, value: Value) -> Tangents:
        return self.tangents.get(value) or [None] * self.count

    def filled(self, value: Value) -> list[Value]:
        return [x or self.builder.zeros(self[value].type) for x in self.given(value)]

    def seed(self, variables: Sequence[Value], are_raw: bool = False) -> None:
        """A tangent is stored into a new shadow where memory is written or shared."""
        builder, params = self.builder, self.activity.aliasing.function.params
        for op in self.activity.aliasing.function.ops:
            if op.primitive is memory.dim and op.operands[0] in params:
                self.bind(op.results, self.copy(op, self.operands(op)))
        shared = {memory.root(x) for x in variables if _is_part_of_its_base(x)}
        for param in params:
            if param in shared or (param in self.activity and self.activity.has_shadow(param)):
                self.tangents[param] = self.filled(param)
        for variable in variables:
            base = memory.root(variable)
            if base in self.tangents and variable.op:
                self.bind([variable], self.visit(variable.op))
            seeds = (Shadowing if are_raw else type(self)).seeds(self, self.type_of(variable))
            if base not in self.tangents:  # the variable is the parameter, or its transpose
                axes = range(base.ndim)[:: 1 if base is variable else -1]
                window = memory.Window.onto_axes(axes, self[base].shape, base.ndim)
                self.tangents[base] = [
                    window.apply(builder, x) if x and base.is_array else x for x in seeds
                ]
                continue
            for shadow, x in zip(self.filled(variable), seeds):
                if x is not None:
                    numbers = builder.apply(memory.load, x) if x.is_array and not x.ndim else x
                    builder.emit(memory.store, [shadow, numbers])

    def default(self, op: Op) -> Results:
        operands = self.operands(op)
        results = self.copy(op, operands)
        if op.primitive in ON_SHADOWS:
            first = op.operands[0]
            # A pop or a take changes the shadow, whether or not its result is wanted.
            if op.result in self.activity or any(x in self.activity for x in written_by(op)):
                shadows = self.tangents.get(first) or self.filled(first)
                moved = [x and self.copy(op, [x, *operands[1:]])[0] for x in shadows]
                if self.activity.has_shadow(op.result):  # a zero tangent may be written later
                    moved = [x or self.builder.zeros(results[0].type) for x in moved]
                self.declare(op.result, results[0], moved)
        elif op.primitive.effect is Effect.WRITE:
            if op.operands[0] in self.activity:
                self.write(op, operands[2:])
        elif any(result in self.activity for result in op.results):
            given = [self.given(x) for x in op.operands]
            if any(map(any, given)):
                derived = self.derive(replace(op, operands=tuple(operands), results=results), given)
            else:
                derived = [[None] * self.count] * len(results)
            for old, new, tangents in zip(op.results, results, derived, strict=True):
                if old in self.activity:
                    self.define(op, old, new, tangents)
        return results

    @functools.cached_property
    def patterns(self) -> dict[Subroutine, Pattern]:
        return patterns(self.activity.aliasing.function, self.activity.__contains__)

    def through_subroutine(self, op: Op) -> Results:
        """One call gives the results and their tangents."""
        callee, given = subroutine_of(op), [self.given(x) for x in op.operands]
        if not (callee and any(x in self.activity for x in op.results) and any(map(any, given))):
            return self.default(op)
        types, pattern = [self.type_of(x) for x in op.results], self.patterns[callee]
        results, tangents = _call_with_tangents(
            self.builder, callee, type(self), self.operands(op), given, types, pattern
        )
        for old, new, own in zip(op.results, results, tangents):
            if old in self.activity:
                self.declare(old, new, own)
        return results

    def write(self, op: Op, indices: Sequence[Value]) -> None:
        target, value = op.operands[:2]
        written = self.filled(value) if target.type.is_list else self.given(value)
        for shadow, x in zip(self.given(target), written):
            assert shadow, "memory that is written has every shadow"
            if x or op.primitive is not memory.accumulate:
                self.copy(op, [shadow, x or constant(0, value.dtype), *indices])

    def declare(self, old: Value, new: Value, tangents: Tangents) -> None:
        # A tangent takes its lengths from its primal, so that no length depends on a tangent.
        for tangent in tangents:
            if tangent and tangent.op is not None and not tangent.op.primitive.infer:
                tangent.type = new.type
        self.tangents[old] = tangents

    def define(self, op: Op, old: Value, new: Value, tangents: Tangents) -> None:
        builder, has_shadow = self.builder, self.activity.has_shadow
        is_mutable = any(map(has_shadow, (old, *op.operands)))
        taken = {memory.root(x) for operand in op.operands for x in self.given(operand) if x}

        def owned(tangent: Value | None) -> Value | None:
            if tangent is None:
                return builder.zeros(new.type) if old.type.is_list or has_shadow(old) else None
            tangent = rules.conformed(builder, tangent, new.type)
            is_borrowed = tangent in taken or memory.root(tangent) is not tangent
            taken.add(tangent)
            needs_copy = tangent.is_array and is_mutable and is_borrowed
            return builder.duplicate(tangent) if needs_copy else tangent

        if any(tangents := [owned(x) for x in tangents]):
            self.tangents[old] = tangents

    def on_loop(self, op: Op) -> Results:
        (old,), builder = op.blocks, self.builder
        active = [k for k, result in enumerate(op.results) if result in self.activity]
        limit, go, *initial = self.operands(op)
        initial += [x for k in active for x in self.filled(op.operands[k + 1])]
        types = self.handed_types(op, active)[1:]
        with builder.nested() as body:
            self.values[old.params[0]] = builder.index_param(limit)
            self.add_params(old.params[1:])
            for param in (old.params[k] for k in active):
                self.tangents[param] = [builder.param(self[param].type) for _ in range(self.count)]
            self.visit_ops(old)
            body.results = self.yields(old)
            body.results += [x for k in active for x in self.filled(old.results[k])]
        builder.location = op.location
        return self.split_results(
            op, active, builder.loop(limit, go, initial, body, types, op.attributes)
        )

    def on_branch(self, op: Op) -> Results:
        active = [k for k, result in enumerate(op.results) if result in self.activity]
        arms = []
        for old in op.blocks:
            with self.builder.nested() as arm:
                arm.results = self.inline(old, ())
                arm.results += [x for k in active for x in self.filled(old.results[k])]
            arms.append(arm)
        self.builder.location = op.location
        types = self.handed_types(op, active)
        results = self.builder.emit(control.branch, self.operands(op), blocks=arms, types=types)
        return self.split_results(op, active, results)

    def handed_types(self, op: Op, active: list[int]) -> list[Type]:
        types = [self.type_of(result) for result in op.results]
        return types + [types[k] for k in active for _ in range(self.count)]

    def split_results(self, op: Op, active: list[int], results: Sequence[Value]) -> Results:
        rest = iter(results[len(op.results) :])
        for k in active:
            self.declare(op.results[k], results[k], [next(rest) for _ in range(self.count)])
        return results[: len(op.results)]


def beside_a_call(
    builder: Builder, op: Op, callee: Subroutine, kind: type[Shadowing], given: Sequence[Tangents]
) -> Sequence[Tangents]:
    """The tangents of a call that has been made already."""
    pattern = tuple(map(any, given)), tuple(x.is_inexact for x in op.results)
    types = [x.type for x in op.results]
    return _call_with_tangents(builder, callee, kind, op.operands, given, types, pattern)[1]


def _call_with_tangents(
    builder: Builder,
    callee: Subroutine,
    kind: type[Shadowing],
    operands: Sequence[Value],
    given: Sequence[Tangents],
    types: Sequence[Type],
    pattern: Pattern,
) -> tuple[Sequence[Value], Sequence[Tangents]]:
    (active, wanted), count = pattern, len(given[0])
    pairs = compress(zip(operands, given), active)
    seeds = [x or builder.zeros(value.type) for value, tangents in pairs for x in tangents]
    declared = [*types, *(type for type in compress(types, wanted) for _ in range(count))]
    attributes = {"callee": _with_tangents(callee, kind, count, pattern)}
    found = builder.emit(control.call, [*operands, *seeds], attributes, types=declared)
    rest = iter(found[len(types) :])
    tangents = [[next(rest) if is_set else None for _ in range(count)] for is_set in wanted]
    return found[: len(types)], tangents


def _with_tangents(
    callee: Subroutine, kind: type[Shadowing], count: int, pattern: Pattern
) -> Subroutine:
    """Also takes `count` tangents for each active operand, and gives them for wanted results."""
    active, wanted = pattern

    def derive(body: Function) -> Function:
        body = prepare(body)
        variables, objectives = [*compress(body.params, active)], [*compress(body.results, wanted)]
        pass_ = kind(Activity(body, variables, objectives), count)
        with tracing(rules.rule_trace(pass_.builder)), np.errstate(all="ignore"):
            pass_.add_params(body.params)
            pass_.seed(variables, are_raw=True)
            pass_.visit_ops(body)
            tangents = [pass_.builder.duplicate(x) for y in objectives for x in pass_.filled(y)]
        return pass_.finish([*pass_.yields(body), *tangents])

    counts = TangentCounts(count * sum(active), count * sum(wanted), callee)
    return callee.derived((kind.__name__, count, pattern), derive, counts)
