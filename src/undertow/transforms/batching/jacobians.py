"""Many directional derivatives of one problem, several in each pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.ir.nodes import INT, LENGTH_BOUNDS, Function, Problem, Type
from undertow.ir.transformer import Transformer
from undertow.library.arrays import to_array
from undertow.tracing.trace import call, tracing
from undertow.tracing.tracers import lift, wrap_length
from undertow.transforms import pipeline, rules
from undertow.transforms.batching.tabulating import tabulated

# (the first and last position of a leaf among all, the lane, *extra operands) -> flat seed
Seeding = Callable[..., Any]


def unit_vectors(start: Any, stop: Any, lane: Any) -> Any:
    return call(np.arange, stop - start) == lane - start


def by_colour(start: Any, stop: Any, lane: Any, colours: Any) -> Any:
    return colours[start:stop] == lane


def linear_map(problem: Problem, is_forward: bool) -> tuple[Function, int]:
    """A function from the operands and some seeds to their derivatives, and how many seeds."""
    linear = (pipeline.pushforward if is_forward else pipeline.pullback)(problem)
    linear.function.results = linear.split()[1]
    return linear.function, problem.variable_count if is_forward else problem.objective_count


def flattened(function: Function) -> Function:
    """With its results joined into one vector."""
    pass_ = Transformer()
    pass_.add_params(function.params)
    pass_.visit_ops(function)
    with tracing(rules.rule_trace(pass_.builder)):
        parts = [to_array(rules.traced(x)).reshape(-1) for x in pass_.yields(function)]
        return pass_.finish([lift(parts[0] if len(parts) == 1 else np.concatenate(parts))])


def in_many_directions(
    function: Function,
    seed_count: int,
    seeding: Seeding,
    extras: Sequence[Type],
    lanes_first: bool,
    count: int | None,
) -> Function:
    """Takes the operands, then `extras` for `seeding`, then the number of lanes unless `count`."""
    pass_, boundary = Transformer(), len(function.params) - seed_count
    builder = pass_.builder
    pass_.add_params(function.params[:boundary])
    given = [builder.param(type.portable) for type in (*extras, Type(INT))]
    given[-1].bounds = LENGTH_BOUNDS
    with tracing(rules.rule_trace(builder)):
        *others, lane = map(rules.traced, given)
        start = 0
        for param in function.params[boundary:]:
            shape = [wrap_length(n) for n in pass_.type_of(param).shape]
            stop = start + math.prod(shape)
            seed = seeding(start, stop, lane, *others).astype(param.dtype)
            pass_.values[param] = lift(seed.reshape(shape) if param.is_array else seed[0])
            start = stop
    pass_.visit_ops(function)
    return tabulated(pass_.finish(pass_.yields(function)), lanes_first, count)
