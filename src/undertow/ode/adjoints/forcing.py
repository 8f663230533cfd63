"""Splits off the *forcing*: the part of a right-hand side that the state does not enter.

A step knows all its stages' times at the start, so it finds their forcings together, in vectors.
"""

from __future__ import annotations

from typing import NamedTuple

from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.analysis.cost import guessed_size
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.nodes import FLOAT, INT, Block, Function, Op, Type, Value, array_type
from undertow.ir.transformer import Transformer
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules
from undertow.transforms.batching.jacobians import flattened
from undertow.transforms.batching.tabulating import tabulated
from undertow.transforms.optimise.dead_code import drop_dead_code

LEAST_WORK = 64  # numbers that a forcing computes. Fewer hide behind the wait for the state.


class Split(NamedTuple):
    forcings: Function  # takes times in place of the time and the state. A column for each.
    slope: Function  # takes a column last


def split(function: Function, count: int) -> Split | None:
    """For `count` times, if that pays. Its last parameters are the time and the state."""
    aliasing, timed = Aliasing(function), Dependence(function, function.params[-2:-1])
    late = _after_the_state(function, aliasing)
    early = [op for op in function.ops if op not in late]
    made = [x for op in early if op.primitive is not memory.view for x in op.results if x in timed]
    if sum(map(guessed_size, made)) < LEAST_WORK:
        return None
    own, handed = {x for op in early for x in op.results}, dict[Value, Op]()
    changed = {aliasing.node(x) for op in Block(ops=[*late]).walk() for x in written_by(op)}
    for op in late:
        for x in Block(ops=[op]).uses():
            is_fixed = x.dtype == FLOAT and not x.type.is_list and x.type.size is not None
            if x in own and x in timed and is_fixed and aliasing.node(x) not in changed:
                if not (x.is_array and aliasing.is_overwritten_after(x, op)):
                    handed.setdefault(x, op)
    if not handed:
        return None
    return Split(_forcings(function, early, [*handed], count), _slope(function, handed))


def _after_the_state(function: Function, aliasing: Aliasing) -> dict[Op, None]:
    """The operations that have to wait for it, in order."""
    reached, late = {aliasing.node(function.params[-1])}, dict[Op, None]()
    for op in function.ops:
        block = Block(ops=[op])
        if any(aliasing.node(x) in reached for x in block.uses()):
            written = [x for inner in block.walk() for x in written_by(inner)]
            reached.update(map(aliasing.node, [*op.results, *written]))
            late[op] = None
    return late


def _forcings(function: Function, early: list[Op], handed: list[Value], count: int) -> Function:
    pass_ = Transformer()
    builder = pass_.builder
    pass_.add_params(function.params[:-2])
    times, lane = builder.param(array_type(FLOAT, [count])), builder.param(Type(INT))
    pass_.values[function.params[-2]] = builder.apply(memory.load, times, lane)
    pass_.visit_ops(Block(ops=early))
    return tabulated(flattened(pass_.finish(pass_.each(handed))), False, count)


def _slope(function: Function, handed: dict[Value, Op]) -> Function:
    pass_, start = Transformer(), 0
    pass_.add_params(function.params)
    column = pass_.builder.param(array_type(FLOAT, [sum(map(guessed_size, handed))]))
    for op in function.ops:
        for x in (x for x, first_user in handed.items() if first_user is op):
            with tracing(rules.rule_trace(pass_.builder)):
                part = rules.traced(column)[start : (start := start + guessed_size(x))]
                pass_.values[x] = lift(part.copy().reshape(x.shape) if x.is_array else part[0])
        pass_.visit_ops(Block(ops=[op]))
    return drop_dead_code(pass_.finish(pass_.yields(function)))
