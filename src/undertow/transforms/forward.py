"""Forward mode: beside each active operation, the linear operation on its tangents."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from undertow.capture.calls import call
from undertow.capture.trace import tracing
from undertow.capture.tracers import lift
from undertow.ir import arithmetic, control, memory
from undertow.ir.nodes import Effect, Op, Problem, Value, constant
from undertow.ir.transformer import Results, Transformer
from undertow.transforms import rules
from undertow.transforms.activity import Activity
from undertow.transforms.dead_code import drop_dead_code
from undertow.transforms.staged_rules import LinearCall

# The tangent of each of these is the same operation on the shadow of its first operand.
_ON_SHADOWS = (memory.view, memory.reshape, memory.load, memory.take, memory.pop, memory.get_item)


def linearise(problem: Problem) -> Problem:
    """Adds a parameter for each variable's tangent. The objectives' tangents follow them.

    In the new problem the old objectives are ordinary results and their tangents are the
    objectives.
    """
    others, objectives, variables = problem.split()
    pass_ = Linearise(Activity(problem.function, variables))
    with tracing(rules.rule_trace(pass_.builder)):
        pass_.add_params(problem.function.params)
        pass_.seed(variables)
        pass_.visit_ops(problem.function)
        tangents = [pass_.builder.duplicate(pass_.tangent(x)) for x in objectives]
    function = pass_.finish([*pass_.each(others + objectives), *tangents, *pass_.each(variables)])
    if function.has(control.attach):  # what a rule's own body would add is not wanted
        drop_dead_code(function)
    return Problem(function, len(tangents), len(variables))


class Linearise(Transformer):
    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self.activity = activity
        self.tangents: dict[Value, Value] = {}

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or self.builder.zeros(self[value].type)

    def seed(self, variables: Sequence[Value]) -> None:
        """A tangent is stored into a new shadow where memory is written or shared."""
        builder, params = self.builder, self.activity.aliasing.function.params
        for op in self.activity.aliasing.function.ops:
            if op.primitive is memory.dim and op.operands[0] in params:
                self.bind(op.results, self.copy(op, self.operands(op)))
        for param in params:
            if param in self.activity and self.activity.has_shadow(param):
                self.tangents[param] = builder.zeros(self[param].type)
        for variable in variables:
            base = memory.root(variable)
            if base in self.tangents and variable.op:
                self.bind([variable], self.visit(variable.op))
            given = builder.param(self.type_of(variable))
            if base not in self.tangents:  # the variable is the parameter, or its transpose
                axes = range(base.ndim)[:: 1 if base is variable else -1]
                window = memory.Window.onto_axes(axes, self[base].shape, base.ndim)
                self.tangents[base] = window.apply(builder, given) if base.is_array else given
            else:
                numbers = given if given.ndim else builder.apply(memory.load, given)
                builder.emit(memory.store, [self.tangents[variable], numbers])

    def default(self, op: Op) -> Results:
        primitive, operands = op.primitive, self.operands(op)
        results = self.copy(op, operands)
        if primitive in _ON_SHADOWS:
            if op.result in self.activity:
                shadow = self.tangent(op.operands[0])
                (tangent,) = self.copy(op, [shadow, *operands[1:]])
                self.declare(op.result, results[0], tangent)
        elif primitive.effect is Effect.WRITE:
            target, value = op.operands[:2]
            if target in self.activity and (
                value in self.tangents or primitive is not memory.accumulate
            ):
                self.copy(op, [self.tangents[target], self.written_tangent(op), *operands[2:]])
        else:
            for old, new in zip(op.results, results):
                if old in self.activity:
                    self.define(op, old, new)
        return results

    def written_tangent(self, op: Op) -> Value:
        value = op.operands[1]
        if value in self.tangents or op.operands[0].type.is_list:
            return self.tangent(value)
        return constant(0, value.dtype)

    def declare(self, old: Value, new: Value, tangent: Value) -> None:
        # A tangent takes its lengths from its primal, so that no length depends on a tangent.
        if tangent.op is not None and not tangent.op.primitive.infer:
            tangent.type = new.type
        self.tangents[old] = tangent

    def define(self, op: Op, old: Value, new: Value) -> None:
        given = [self.tangents.get(operand) for operand in op.operands]
        tangent = self.by_rule(op, new, given) if any(given) else None
        if tangent is None:
            if old.type.is_list or self.activity.has_shadow(old):
                self.tangents[old] = self.builder.zeros(new.type)
            return
        tangent = rules.conformed(self.builder, tangent, new.type)
        is_borrowed = memory.root(tangent) in [x and memory.root(x) for x in given]
        is_mutable = any(map(self.activity.has_shadow, (old, *op.operands)))
        if tangent.is_array and is_mutable and (is_borrowed or memory.root(tangent) is not tangent):
            tangent = self.builder.duplicate(tangent)
        self.tangents[old] = tangent

    def by_rule(self, op: Op, result: Value, tangents: list[Value | None]) -> Value | None:
        operands, primitive = self.operands(op), op.primitive
        if primitive.jvp:
            arguments = [[rules.traced(x) for x in values] for values in (operands, tangents)]
            return lift(call(primitive.jvp, rules.traced(result), *arguments, **op.attributes))
        if not primitive.partials:
            return None
        pairs = zip(tangents, rules.partials(op, operands, result))
        terms = [
            rules.times(self.builder, x, factor) for x, factor in pairs if x and factor is not None
        ]
        return (
            functools.reduce(functools.partial(self.builder.apply, arithmetic.add), terms)
            if terms
            else None
        )

    def on_call(self, op: Op) -> Results:
        operands, active = self.operands(op), tuple(x in self.tangents for x in op.operands)
        if not any(active):
            return self.default(op)
        results = self.copy(op, operands)
        floats = [(old, new) for old, new in zip(op.results, results) if old.is_inexact]
        operands += [self.tangents[x] for x in op.operands if x in self.tangents]
        attributes = {"callee": op.attributes["callee"].tangent(active)}
        types = [new.type for _, new in floats]
        tangents = self.builder.emit(op.primitive, operands, attributes, types=types)
        self.tangents.update((old, tangent) for (old, _), tangent in zip(floats, tangents))
        return results

    def on_attach(self, op: Op) -> Results:
        """It stays, as a later derivative needs the rule too."""
        rule, results = op.attributes["rule"], self.copy(op, self.operands(op))
        _, inputs, residuals, unaccounted = rule.split(op.operands)
        if any(x in self.tangents for x in unaccounted):
            raise rule.refusal(op)
        if any(x in self.tangents for x in inputs):
            operands = [*self.each(residuals), *map(self.tangent, inputs)]
            attributes, types = {"callee": LinearCall(rule)}, [x.type for x in results]
            tangents = self.builder.emit(control.call, operands, attributes, types=types)
            self.tangents.update(zip(op.results, tangents))
        for old, new in zip(op.results, results):
            if old in self.activity and self.activity.has_shadow(old) and old not in self.tangents:
                self.tangents[old] = self.builder.zeros(new.type)
        return results

    def on_loop(self, op: Op) -> Results:
        (old,), builder = op.blocks, self.builder
        active = [k for k, result in enumerate(op.results) if result in self.activity]
        limit, go, *initial = self.operands(op)
        initial += [self.tangent(op.operands[k + 1]) for k in active]
        types = [
            self.type_of(result) for result in (*op.results[1:], *(op.results[k] for k in active))
        ]
        with builder.nested() as body:
            self.values[old.params[0]] = builder.index_param(limit)
            self.add_params(old.params[1:])
            for k in active:
                self.tangents[old.params[k]] = builder.param(self[old.params[k]].type)
            self.visit_ops(old)
            body.results = [*self.yields(old), *(self.tangent(old.results[k]) for k in active)]
        builder.location = op.location
        return self.split_results(
            op, active, builder.loop(limit, go, initial, body, types, op.attributes)
        )

    def on_branch(self, op: Op) -> Results:
        active = [k for k, result in enumerate(op.results) if result in self.activity]
        arms = []
        for old in op.blocks:
            with self.builder.nested() as arm:
                arm.results = [
                    *self.inline(old, ()),
                    *(self.tangent(old.results[k]) for k in active),
                ]
            arms.append(arm)
        self.builder.location = op.location
        types = [self.type_of(result) for result in (*op.results, *(op.results[k] for k in active))]
        results = self.builder.emit(control.branch, self.operands(op), blocks=arms, types=types)
        return self.split_results(op, active, results)

    def split_results(self, op: Op, active: list[int], results: Sequence[Value]) -> Results:
        for k, tangent in zip(active, results[len(op.results) :]):
            self.declare(op.results[k], results[k], tangent)
        return results[: len(op.results)]
