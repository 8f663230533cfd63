"""Forward mode: beside each active operation, the linear operation on its tangents."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from undertow.ir import arithmetic, control
from undertow.ir.analysis.activity import Activity
from undertow.ir.builder import Builder
from undertow.ir.nodes import Op, Problem, Value
from undertow.ir.subroutines import subroutine_of
from undertow.ir.transformer import Results
from undertow.tracing.trace import call, tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules
from undertow.transforms.autodiff.shadows import Shadowing, Tangents, beside_a_call
from undertow.transforms.autodiff.staged_rules import LinearCall
from undertow.transforms.optimise.dead_code import drop_dead_code


def linearise(problem: Problem) -> Problem:
    """Adds a parameter for each variable's tangent. The objectives' tangents follow them.

    In the new problem the old objectives are ordinary results and their tangents are the
    objectives.
    """
    others, objectives, variables = problem.split()
    pass_ = Linearise(Activity(problem.function, variables, objectives), count=1)
    with tracing(rules.rule_trace(pass_.builder)):
        pass_.add_params(problem.function.params)
        pass_.seed(variables)
        pass_.visit_ops(problem.function)
        tangents = [pass_.builder.duplicate(*pass_.filled(x)) for x in objectives]
    function = pass_.finish([*pass_.each(others + objectives), *tangents, *pass_.each(variables)])
    if function.has(control.attach):  # what a rule's own body would add is not wanted
        drop_dead_code(function)
    return Problem(function, len(tangents), len(variables))


class Linearise(Shadowing):
    def derive(self, op: Op, given: Sequence[Tangents]) -> Sequence[Tangents]:
        return [[x] for x in first_order(self.builder, op, [tangent for (tangent,) in given])]

    def on_call(self, op: Op) -> Results:
        return self.through_subroutine(op)


def first_order(builder: Builder, op: Op, tangents: Tangents, is_inline: bool = False) -> Tangents:
    """One tangent for each result, from one for each operand. A rule's may need conforming.

    A user's rule stays a call, which reverse mode can replace by its adjoint, unless `is_inline`.
    """
    if op.primitive is control.call:
        return _through_callee(builder, op, tangents)
    if op.primitive is control.attach:
        return _by_attached_rule(builder, op, tangents, is_inline)
    return [_by_rule(builder, op, tangents)]


def _by_rule(builder: Builder, op: Op, tangents: Tangents) -> Value | None:
    primitive = op.primitive
    if primitive.jvp:
        arguments = [[rules.traced(x) for x in values] for values in (op.operands, tangents)]
        return lift(call(primitive.jvp, rules.traced(op.result), *arguments, **op.attributes))
    if not primitive.partials:
        return None
    pairs = zip(tangents, rules.partials(op, op.operands, op.result))
    terms = [rules.times(builder, x, factor) for x, factor in pairs if x and factor is not None]
    add = functools.partial(builder.apply, arithmetic.add)
    return functools.reduce(add, terms) if terms else None


def _through_callee(builder: Builder, op: Op, tangents: Tangents) -> Tangents:
    if subroutine := subroutine_of(op):
        given = [[x] for x in tangents]
        return [x for (x,) in beside_a_call(builder, op, subroutine, Linearise, given)]
    callee = op.attributes["callee"].tangent(tuple(x is not None for x in tangents))
    operands = [*op.operands, *filter(None, tangents)]
    types = [x.type for x in op.results if x.is_inexact]
    found = iter(builder.emit(op.primitive, operands, {"callee": callee}, types=types))
    return [next(found) if x.is_inexact else None for x in op.results]


def _by_attached_rule(builder: Builder, op: Op, tangents: Tangents, is_inline: bool) -> Tangents:
    """The `attach` itself stays, as a later derivative needs the rule too."""
    rule = op.attributes["rule"]
    if rule.order:  # it is for the jet alone. Derivatives around that go through its body.
        return rule.split(tangents)[0]  # type: ignore[no-any-return]
    (_, inputs, residuals, _), (_, seeds, _, unaccounted) = map(rule.split, (op.operands, tangents))
    if any(unaccounted):
        raise rule.refusal(op)
    if not any(seeds):
        return [None] * len(op.results)
    seeds = [seed or builder.zeros(x.type) for x, seed in zip(inputs, seeds)]
    if is_inline:
        return [builder.duplicate(x) for x in rule.emit(builder, residuals, seeds, False)]
    operands, types = [*residuals, *seeds], [x.type for x in op.results]
    return builder.emit(control.call, operands, {"callee": LinearCall(rule)}, types=types)
