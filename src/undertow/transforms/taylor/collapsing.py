"""Collapsed Taylor mode: the sum, over many straight paths, of one high derivative.

An operation's top coefficient is its first-order rule on the operands' top coefficients, plus a
remainder made of lower ones. So the top coefficients of all paths can travel as their sum, if each
remainder is summed where it arises. The pass writes that for one path, a *lane*, with `lane_sum`
around the remainders. Batching then gives lanes to the lower coefficients alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from undertow.ir import arithmetic, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.dependence import Dependence, lane_sum
from undertow.ir.builder import Builder
from undertow.ir.nodes import (
    INT,
    LENGTH_BOUNDS,
    ONE,
    TRUE,
    ZERO,
    Dim,
    Function,
    Op,
    Problem,
    Type,
    Value,
    as_dim,
    as_value,
    constant,
)
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.elementary import floor_divide
from undertow.primitives.reductions import total
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import lift, wrap_length
from undertow.transforms import rules
from undertow.transforms.autodiff.shadows import Tangents
from undertow.transforms.batching.lanes import Batch, Unbatchable, lanes_of
from undertow.transforms.batching.tabulating import batch_width
from undertow.transforms.batching.unit_vectors import select_columns
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.taylor.propagation import Taylor
from undertow.transforms.taylor.series import multiple, sum_of


@dataclass(frozen=True)
class Directions:
    """NumPy code for each lane's path. All the variables' numbers are counted as one vector."""

    vector: Callable[..., Any]  # (start, stop, lane, *extras) -> that stretch of the direction
    weight: Callable[..., Any] | None = None  # (lane, *extras) -> its factor in the sum


def sum_of_derivatives(
    problem: Problem, order: int, directions: Directions, extras: Sequence[Type], count: int | None
) -> Function:
    """Takes the operands, then `extras`, then the number of lanes unless `count` gives it.

    Returns for each objective the weighted sum of its derivatives of this order along the lanes.
    """
    lane = select_columns(simplify(_one_lane(problem, order, directions, extras)))
    pass_ = Transformer()
    pass_.add_params(lane.params[:-2])
    builder, operands = pass_.builder, pass_.each(lane.params[:-2])
    lanes: Dim = _length_param(builder) if count is None else count
    varying = Dependence(lane, lane.params[-1:])
    width = batch_width(lane, varying, lanes) if _SummingBatch.fits(lane, varying) else 1

    def batch(first: Value, start: Value, size: Dim) -> list[Value]:
        if width <= 1:
            return _OneLane(builder).inline(lane, [*operands, first, start])
        return _SummingBatch(builder, varying, start, size).emit(lane, [*operands, first])

    if count and count == width:
        return pass_.finish(batch(ZERO, ZERO, count))
    values = Transformer(builder).inline(problem.function, operands[: len(problem.function.params)])
    zeros = [builder.zeros(x.type) for x in values[: problem.objective_count]]
    return pass_.finish(_add_batches(builder, batch, zeros, as_value(lanes), max(width, 1)))


def _length_param(builder: Builder) -> Value:
    param = builder.param(Type(INT))
    param.bounds = LENGTH_BOUNDS
    return param


def _one_lane(
    problem: Problem, order: int, directions: Directions, extras: Sequence[Type]
) -> Function:
    """The last parameters are the first lane that counts, and the lane. Earlier ones are zero."""
    _, objectives, variables = problem.split()
    pass_ = _Collapsed(Activity(problem.function, variables, objectives), order)
    builder = pass_.builder
    pass_.add_params(problem.function.params)
    given = [*map(builder.param, extras), _length_param(builder), _length_param(builder)]
    with tracing(rules.rule_trace(builder)):
        *others, first, lane = map(rules.traced, given)
        pass_.vector = lambda *span: directions.vector(*span, lane, *others) * (lane >= first)
        pass_.weight = directions.weight and directions.weight(lane, *others)
        pass_.seed(variables)
        pass_.visit_ops(problem.function)
        tops = [multiple(builder, pass_.filled(x)[-1], math.factorial(order)) for x in objectives]
    return pass_.finish([x for x in tops if x])


class _Collapsed(Taylor):
    vector: Callable[[Any, Any], Any]
    weight: Any
    position: Any = 0  # of the next variable's first number

    def seeds(self, type: Type) -> Tangents:
        shape, start = [wrap_length(n) for n in type.shape], self.position
        self.position = start + math.prod(shape)
        flat = self.vector(start, self.position).astype(type.dtype)
        return [lift(flat.reshape(shape) if type.is_array else flat[0]), *[None] * (self.count - 1)]

    def derive(self, op: Op, given: Sequence[Tangents]) -> Sequence[Tangents]:
        lower, tops = [[*x[:-1], None] for x in given], [x[-1:] for x in given]
        zeros = [lower[0]] * len(op.results)
        series = super().derive(op, lower) if any(map(any, lower)) else zeros
        first_order = Taylor(self.activity, 1, self.builder)
        linear = first_order.derive(op, tops) if any(map(any, tops)) else [[None]] * len(zeros)
        return [
            [*terms[:-1], self.top(carried, terms[-1])] for (carried,), terms in zip(linear, series)
        ]

    def top(self, carried: Value | None, remainder: Value | None) -> Value | None:
        builder = self.builder
        if remainder is not None:
            if remainder.is_array and not remainder.ndim:
                remainder = builder.apply(memory.load, remainder)
            if self.weight is not None:
                weight = lift(self.weight, remainder.dtype)
                remainder = builder.apply(arithmetic.multiply, remainder, weight)
            remainder = builder.apply(lane_sum, remainder)
        return sum_of(builder, [carried, remainder])


class _OneLane(Transformer):
    def on_lane_sum(self, op: Op) -> Results:
        return [self.builder.duplicate(self[op.operands[0]])]


class _SummingBatch(Batch):
    def emit(self, function: Function, operands: Sequence[Value]) -> list[Value]:
        super().emit(function, operands)
        return [self.sum(x) for x in function.results]

    def sum(self, result: Value) -> Value:
        """One that may share memory with lower terms has lanes, which all hold the same."""
        builder, found = self.builder, self[result]
        if result not in self.varying:
            return found
        if not result.is_array:
            return builder.apply(memory.load, found, ZERO)
        return builder.duplicate(lanes_of(builder, found, ZERO, None))

    def visit(self, op: Op) -> Results:
        if op.primitive is not lane_sum:
            return super().visit(op)
        builder, (terms,) = self.builder, op.operands
        if terms in self.varying:
            found = builder.apply(total, self[terms], axes=(terms.ndim,))
        else:  # a remainder that ignores the direction is zero
            found = builder.zeros(self[terms].type)
        return [self.in_every_lane(found) if op.result in self.varying else found]

    def lane_by_lane(self, op: Op) -> Results:
        if any(block.has(lane_sum) for block in op.blocks):  # a lane alone can't form the sum
            raise Unbatchable
        return super().lane_by_lane(op)


def _add_batches(
    builder: Builder, batch: Callable[..., list[Value]], zeros: list[Value], count: Value, step: int
) -> Sequence[Value]:
    """The last batch overlaps the one before it, so that all have one width."""
    size = ONE if step == 1 else builder.apply(arithmetic.minimum, constant(step), count)
    last = builder.apply(arithmetic.subtract, count, size)
    rounded = builder.apply(arithmetic.add, count, constant(step - 1))
    trips, types = builder.apply(floor_divide, rounded, constant(step)), [x.type for x in zeros]
    with builder.nested() as body:
        first = builder.apply(arithmetic.multiply, builder.index_param(trips), constant(step))
        sums = [builder.param(type) for type in types]
        found = batch(first, builder.apply(arithmetic.minimum, first, last), as_dim(size))
        added = [builder.apply(arithmetic.add, *pair) for pair in zip(sums, found)]
        body.results = [TRUE, *(rules.conformed(builder, *pair) for pair in zip(added, types))]
    return builder.loop(trips, TRUE, zeros, body, types)[1:]
