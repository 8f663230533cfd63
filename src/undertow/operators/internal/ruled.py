"""Stages a function's derivative rules, so that they compile with the code around them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture import outlining
from undertow.errors import RuleError
from undertow.ir import arithmetic, control
from undertow.ir.analysis.activity import Activity, dependences
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.closing import free_values
from undertow.ir.nodes import Block, Op, Problem, Value
from undertow.library.numpy.creation import without_gradient
from undertow.operators.taylor import scattered
from undertow.runtime.nesting import like, read_tangent, refuse_opaque_uses, visible
from undertow.tracing.modes import REVERSE, may_be_reversed, order_of_jet
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace, call, current, differentiating
from undertow.tracing.tracers import is_array, lift, require, wrap
from undertow.transforms.autodiff.staged_rules import StagedRule
from undertow.transforms.pipeline import transposed
from undertow.trees import Structure
from undertow.trees.floats import floats_of, with_floats

Rule = Callable[..., Any]
_Linearised = tuple[Any, outlining.Closure, list[Value]]  # as in a `_Side`
_SECOND = {"jvp": "tangent", "vjp": "pullback", "jet": "series"}


def read_pair(returned: Any, kind: str, name: str) -> Sequence[Any]:
    """What a rule of this kind returned, once it is known to be a value and its derivative."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise RuleError(
            f"the {kind} rule for {name} does not return a pair",
            f"return (value, {_SECOND[kind]})",
        )
    return returned


@dataclass
class _Side:
    """What one rule gave: the value, and its linear part as a function of residuals and seeds."""

    value: Any
    outline: outlining.Closure
    unaccounted: list[Value]
    at_zero: list[Value]  # a jvp rule's tangents where it stands, for seeds that are zero


def stage_ruled(
    name: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    jvp: Rule | None = None,
    vjp: Rule | None = None,
    jet: Rule | None = None,
) -> Any:
    """The value of a call whose derivative these rules give. Needs staging, and a derivative.

    `jvp(primals, tangents, **kwargs)` returns the value and its tangent, and `vjp(*args, **kwargs)`
    the value and a pullback. Either serves both modes. The bodies are staged with one derivative
    fewer to come, so a rule may call its own function. Directly under a jet,
    `jet(primals, series, **kwargs)` gives all the orders at once, and the others are not used.
    """
    trace = current()
    trace.require_staging(f"the rule for {name}")
    inputs = floats_of(args := visible(tuple(args)))
    modes, values = trace.modes, [trace.builder.duplicate(lift(x)) for x in inputs]
    order = order_of_jet(trace.modes) if jet else 0
    with differentiating(trace.modes[: -(order or 1)]):
        forward = backward = None
        if jet and order:
            forward = _stage(name, functools.partial(_forward, order), jet, args, kwargs)
            jvp = vjp = None
        if jvp and not (vjp and set(modes) == {REVERSE}):
            forward = _stage(name, functools.partial(_forward, 0), jvp, args, kwargs)
        if vjp and not (jvp and not may_be_reversed(modes)):
            backward = _stage(name, _backward, vjp, args, kwargs)
        if forward and not (backward or order) and may_be_reversed(modes):
            _require_linear(name, forward, len(inputs))
    sides = [side for side in (forward, backward) if side]
    if not (outputs := floats_of(sides[-1].value)):
        return sides[-1].value
    residuals = [x for side in sides for x in side.outline.operands]
    if any(side.outline.reads_lists for side in sides):
        trace.cannot_stage(f"the rule for {name} keeps a list of run-time length")
    rule = StagedRule(
        name,
        forward.outline.function if forward else None,
        backward.outline.function if backward else None,
        len(outputs),
        len(inputs),
        len(residuals),
        transposed,
        order,
    )
    unaccounted = [x for side in sides for x in side.unaccounted]
    return attached(rule, sides[-1].value, [*values, *residuals, *unaccounted])


def attached(rule: StagedRule, tree: Any, operands: Sequence[Value]) -> Any:
    """A copy of `tree`, whose floats have the derivative that this rule gives."""
    outputs = floats_of(tree)
    results = current().emit(control.attach, [*map(lift, outputs), *operands], rule=rule)
    return with_floats(tree, map(like, outputs, results))


def _require_linear(name: str, side: _Side, seed_count: int) -> None:
    """A tangent that depends on no seed must be zero, as its transpose will be.

    If it is not, the rule is left to Python, where its black box refuses it.
    """
    function = side.outline.function
    seeded = Dependence(function, function.params[len(function.params) - seed_count :])
    for result, tangent in zip(function.results, side.at_zero):
        if result not in seeded:
            is_zero = np.logical_not(np.any(np.abs(wrap(tangent)) > 0))
            require(is_zero, ValueError, f"the rule for {name} does not multiply by its tangents")


class _SeenByRules(Extension):
    def __init__(self, trace: Trace) -> None:
        self.primals: list[Value] = []  # their copies of their arguments
        trace.hazards.check_at_end(functools.partial(_require_no_by_products, self.primals))


def _stage(
    name: str, stage: Callable[..., _Linearised], rule: Rule, args: Any, kwargs: dict[str, Any]
) -> _Side:
    trace = current()
    primals = trees.map_floats(outlining.new_variable if trace.modes else _constant, args)
    leaves, whole = floats_of(primals), outlining.Excerpt()
    value, outline, at_zero = stage(name, rule, primals, kwargs)
    own = {lift(x) for x in leaves}
    _SeenByRules.of(trace).primals.extend(own)
    results = [*map(lift, floats_of(value)), *outline.operands]
    if own & whole.written():
        trace.refuse(
            f"the rule for {name} writes to one of its arguments",
            "declare the arguments that it writes, or write to a copy",
        )
    passive = (arithmetic.stop_gradient, control.python)
    ops = whole.ops
    used = {x for op in Block(ops=ops).walk() if op.primitive not in passive for x in op.operands}
    free = free_values(Block([], ops, results))
    unaccounted = [x for x in free if x.is_inexact and (x in used or x in results) and x not in own]
    return _Side(value, outline, unaccounted, at_zero)


def _require_no_by_products(primals: list[Value], problem: Problem) -> None:
    """What a rule stores outside its result has no derivative, so nothing may depend on it."""

    def edges(op: Op) -> Iterable[tuple[Value, Value]]:
        if op.primitive is control.python:
            return itertools.product(op.operands, op.results)
        return () if op.primitive is control.attach else dependences(op)

    others, objectives, _ = problem.split()
    activity = Activity(problem.function, primals, edges=edges)
    if any(x in activity for x in objectives or others):
        raise CannotStage("a number is used that a rule has stored outside its result")


def _constant(x: Any) -> Any:
    """A value with no derivative, which opaque code may therefore be given."""
    return without_gradient(outlining.new_variable(x))


def _zeros_like(leaves: Sequence[Any]) -> list[Any]:
    builder = current().builder
    return [wrap(builder.zeros(lift(x).type)) if is_array(x) else x.__class__(0) for x in leaves]


def _checked(linear: outlining.Closure) -> outlining.Closure:
    """No opaque call may be given one of its seeds."""
    if function := linear.calls_python:
        count = len(linear.function.params) - len(linear.operands)
        refuse_opaque_uses(function, function.params[len(function.params) - count :])
    return linear


def _or_zeros(tangent: Any, structure: Structure, leaves: Sequence[Any], name: str) -> list[Value]:
    """A rule may give None for a zero."""
    if tangent is None:
        return [current().builder.zeros(lift(x).type) for x in leaves]
    return read_tangent(structure, leaves, tangent, name)


def _forward(order: int, name: str, rule: Rule, primals: Any, kwargs: Any) -> _Linearised:
    """By a jet rule of this order, or by a jvp rule if that is 0."""
    count, leaves, outputs = order or 1, list[Any](), list[Any]()
    structure = Structure.of(primals, leaves)
    seeds = [*map(outlining.new_variable, _zeros_like([x for x in leaves for _ in range(count)]))]
    excerpt = outlining.Excerpt()
    tangents = [structure.tangent(iter(seeds[k::count])) for k in range(count)]
    given = tuple(map(list, zip(*tangents))) if order else tangents[0]
    kind = "jet" if order else "jvp"
    value, found = read_pair(call(rule, primals, given, **kwargs), kind, name)
    described, path = Structure.of(value, outputs), f"the {_SECOND[kind]} from the rule for {name}"
    found = scattered(described, found, order, path) if order else [found]
    terms = [_or_zeros(x, described, outputs, path) for x in found]
    excerpt.skip_to_first_use([x.ir for x in seeds])
    results = [x for of_leaf in zip(*terms) for x in of_leaf]
    return value, _checked(excerpt.outline(results, [x.ir for x in seeds])), results


def _backward(name: str, rule: Rule, primals: Any, kwargs: Any) -> _Linearised:
    value, pullback = read_pair(call(rule, *primals, **kwargs), "vjp", name)
    outputs: list[Any] = []
    described = Structure.of(value, outputs)

    def pull(*seeds: Any) -> list[Any]:
        given = call(pullback, described.tangent(iter(seeds)))
        if not isinstance(given, tuple | list) or len(given) != len(primals):
            raise TypeError(
                f"the pullback of {name} must return a tuple with one entry for each of its "
                f"{len(primals)} positional arguments"
            )
        cotangents = []
        for k, (primal, cotangent) in enumerate(zip(primals, given)):
            own: list[Any] = []
            path = f"entry {k} from the pullback of {name}"
            cotangents += _or_zeros(cotangent, Structure.of(primal, own), own, path)
        return cotangents

    what = f"the pullback of {name}"
    return value, _checked(outlining.outline(what, pull, *_zeros_like(outputs), results=list)), []
