"""Reverse mode: a linearised function's linear operations, transposed and run backwards.

The reverse sweep built here uses forward values wherever they were defined, even inside loops.
`taping` then saves or recomputes them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from undertow.ir import arithmetic, control, memory
from undertow.ir.memory import Window
from undertow.ir.nodes import TRUE, Block, Op, Problem, Type, Value, constant
from undertow.ir.subroutines import subroutine_of
from undertow.ir.verifier import after_a_pass
from undertow.primitives.reductions import total
from undertow.tracing.trace import call, tracing
from undertow.tracing.tracers import lift
from undertow.transforms import rules
from undertow.transforms.autodiff.forward_sweep import ForwardSweep, Reversing


@dataclass
class Mirror:
    """A forward block, the block that undoes it, and for a loop how often it ran."""

    forward: Block
    reverse: Block
    trips: Value | None


def transpose(
    linear: Problem, unit_seed: bool, reversal: Reversing
) -> tuple[Problem, list[Mirror], int]:
    """Replaces the tangent parameters by one for each objective's cotangent, or by ones.

    The new objectives are the variables' cotangents. The last result is how many of the
    outermost operations belong to the forward sweep.
    """
    function, (others, tangents, variables) = linear.function, linear.split()
    boundary = len(function.params) - len(variables)
    sweep = ForwardSweep(function, function.params[boundary:], reversal)
    builder = sweep.builder
    with tracing(rules.rule_trace(builder)):
        sweep.add_params(function.params[:boundary])
        sweep.visit_ops(function)
        reverse, forward_ops = ReverseSweep(sweep), len(builder.function.ops)
        with reverse.undoing(function):
            for tangent in tangents:
                type = sweep.type_of(tangent)
                seed = (
                    rules.conformed(builder, constant(1, type.dtype), type)
                    if unit_seed
                    else builder.param(type)
                )
                reverse.add(tangent, seed)
            reverse.visit_ops(function)
            gradients = [builder.duplicate(reverse.or_zeros(x)) for x in function.params[boundary:]]
    result = builder.finish([*sweep.each(others), *gradients, *sweep.each(variables)])
    after_a_pass(result, is_taped=False)
    return Problem(result, len(gradients), len(variables)), reverse.mirrors, forward_ops


class ReverseSweep:
    """A cotangent is a sum of values while that is possible, and a buffer otherwise."""

    def __init__(self, forward: ForwardSweep) -> None:
        self.forward, self.builder, self.aliasing = forward, forward.builder, forward.aliasing
        self.sums: dict[Value, Value] = {}
        self.leaving: dict[Block, dict[Value, Value]] = {}  # what each arm adds to outer scalars
        self.buffers: dict[Value, Value] = {}
        self.reverse_of: dict[Block | None, Block] = {}
        self.mirrors: list[Mirror] = []

    @contextmanager
    def undoing(self, block: Block, trips: Value | None = None) -> Iterator[None]:
        forward, reverse = self.forward.blocks[id(block.ops)], self.builder.blocks[-1]
        self.reverse_of[block] = reverse
        was_open, forward.is_open = forward.is_open, True
        yield
        forward.is_open = was_open
        if forward is not reverse:
            self.mirrors.append(Mirror(forward, reverse, trips))

    def is_view(self, value: Value) -> bool:
        """Whether its cotangent lies in its base's. A reshape of a plain value may be a copy."""
        return bool(
            value.made_by(memory.view)
            or (value.made_by(memory.reshape) and self.forward.linear.has_shadow(value))
        )

    def buffer(self, value: Value) -> Value:
        """The memory in which this value's cotangent is gathered."""
        forward, builder = self.forward, self.builder
        if value.is_array and forward.is_followed(value):
            return forward[value]
        if self.is_view(value):
            assert value.op is not None
            base, *numbers = value.op.operands
            return forward.copy(value.op, [self.buffer(base), *forward.each(numbers)])[0]
        if value not in self.buffers:
            type = forward.type_of(value)
            with builder.inside(self.reverse_of[value.block]):
                self.buffers[value] = (
                    self.zero_list(value)
                    if type.is_list
                    else builder.zeros(replace(type, is_array=True))
                )
        return self.buffers[value]

    def zero_list(self, value: Value) -> Value:
        builder, count = self.builder, self.forward.lengths[value]
        items = builder.zeros(value.type)
        with builder.nested() as body:
            builder.index_param(count)
            builder.emit(memory.append, [items, constant(0, value.dtype)])
            body.results = [TRUE]
        builder.loop(count, TRUE, [], body, [])
        return items

    def add(self, value: Value, cotangent: Value | None) -> None:
        if cotangent is None or value not in self.forward.linear:
            return
        builder, type = self.builder, self.forward.type_of(value)
        is_local = self.reverse_of[value.block] is builder.blocks[-1]
        if type.is_array and not type.shape:
            cotangent, is_local = (
                builder.apply(memory.load, cotangent) if cotangent.is_array else cotangent,
                False,
            )
            type = Type(type.dtype)
        cotangent = rules.conformed(builder, cotangent, type)
        sums = (
            self.sums
            if is_local
            else None
            if value.is_array
            else self.leaving.get(builder.blocks[-1])
        )
        if sums is None or self.forward.linear.has_shadow(value):
            builder.emit(memory.accumulate, [self.buffer(value), cotangent])
        elif value in sums:
            sums[value] = builder.apply(arithmetic.add, sums[value], cotangent)
        else:
            sums[value] = cotangent

    def cotangent(self, value: Value) -> Value | None:
        """All that has been added for a value, once nothing more can be. None is zero."""
        gathered = self.sums.pop(value, None)
        if value.is_array and self.forward.is_followed(value):
            return self.forward[value]
        buffer = self.buffers.pop(value, None)
        if buffer is None:
            return gathered
        buffer = buffer if value.is_array else self.builder.apply(memory.load, buffer)
        return buffer if gathered is None else self.builder.apply(arithmetic.add, gathered, buffer)

    def or_zeros(self, value: Value) -> Value:
        return self.cotangent(value) or self.builder.zeros(self.forward.type_of(value))

    def visit_ops(self, block: Block) -> None:
        for op in reversed(block.ops):
            self.builder.location = op.location
            if op in self.forward.overwritten:
                self.builder.emit(memory.store, self.forward.overwritten[op])
            elif self.forward.is_undone(op):
                getattr(self, f"on_{op.primitive.name}", self.by_rule)(op)

    def factors(self, op: Op, start: int) -> list[Value]:
        return [factor for factor in self.forward.factors[op][start:] if factor is not None]

    def by_rule(self, op: Op) -> None:
        wanted = [k for k, operand in enumerate(op.operands) if operand in self.forward.linear]
        cotangent = self.cotangent(op.result) if wanted else None
        if cotangent is None:
            return
        # A rule may ask a linear operand for its shape, and for nothing else.
        operands = [
            x or Value(self.forward.type_of(old))
            for x, old in zip(self.forward.factors[op], op.operands)
        ]
        if op.primitive.elementwise:
            factors = rules.partials(op, operands, Value(self.forward.type_of(op.result)))
            for k in wanted:
                self.add(op.operands[k], rules.times(self.builder, cotangent, factors[k]))
            return
        tracers = [rules.traced(operand) for operand in operands]
        for k in wanted:
            self.add(
                op.operands[k],
                lift(
                    call(
                        op.primitive.transpose, rules.traced(cotangent), k, tracers, **op.attributes
                    )
                ),
            )

    def on_call(self, op: Op) -> None:
        if (callee := subroutine_of(op)) and (linear := callee.tangents):
            adjoint, count = (
                self.forward.reversal(callee).backward,
                len(op.operands) - linear.params,
            )
            operands = [*self.factors(op, 0), *map(self.or_zeros, op.results[-linear.results :])]
        else:
            adjoint = op.attributes["callee"].adjoint
            count = len(op.operands) - len(adjoint.types)
            operands = [*self.factors(op, 0)[:count], *map(self.or_zeros, op.results)]
        types = [self.forward.type_of(x) for x in op.operands[count:]]
        cotangents = self.builder.emit(op.primitive, operands, {"callee": adjoint}, types=types)
        for operand, cotangent in zip(op.operands[count:], cotangents):
            self.add(operand, cotangent)

    def on_reshape(self, op: Op) -> None:
        if not self.is_view(op.result):
            self.by_rule(op)

    def on_view(self, op: Op) -> None:
        builder, base, cotangent = self.builder, op.operands[0], self.sums.pop(op.result, None)
        if cotangent is None:
            return
        axes = Window.of(op).whole_axes(base)
        if axes is None or not base.ndim:
            builder.emit(memory.accumulate, [self.buffer(op.result), cotangent])
            return
        repeated = tuple(v for v, b in enumerate(axes) if b is None and op.result.shape[v] != 1)
        if repeated:
            cotangent = builder.apply(total, cotangent, axes=repeated)
        if cotangent.is_array:
            remaining = [b for v, b in enumerate(axes) if v not in repeated]
            back = [remaining.index(b) if b in remaining else None for b in range(base.ndim)]
            shape = self.forward.type_of(base).shape
            cotangent = Window.onto_axes(back, shape, cotangent.ndim).apply(builder, cotangent)
        self.add(base, cotangent)

    def on_load(self, op: Op) -> None:
        if (cotangent := self.cotangent(op.result)) is not None and op.operands[
            0
        ] in self.forward.linear:
            self.builder.emit(
                memory.accumulate, [self.buffer(op.operands[0]), cotangent, *self.factors(op, 1)]
            )

    def read(self, buffer: Value, indices: list[Value]) -> Value:
        return self.builder.apply(
            memory.load if indices or not buffer.ndim else arithmetic.copy, buffer, *indices
        )

    def on_accumulate(self, op: Op) -> None:
        self.add(op.operands[1], self.read(self.buffer(op.operands[0]), self.factors(op, 2)))

    def on_store(self, op: Op) -> None:
        """The stored value takes the shadow's contents. What was overwritten gets nothing."""
        buffer, indices = self.buffer(op.operands[0]), self.factors(op, 2)
        if any(index.is_array for index in indices):
            taken = self.builder.apply(memory.take, buffer, *indices)
        else:
            taken = self.read(buffer, indices)
            self.builder.emit(memory.store, [buffer, constant(0, buffer.dtype), *indices])
        self.add(op.operands[1], taken)

    def on_take(self, op: Op) -> None:
        cotangent = self.cotangent(op.result) or constant(0, op.result.dtype)
        self.builder.emit(
            memory.store, [self.buffer(op.operands[0]), cotangent, *self.factors(op, 1)]
        )

    # Lists of arrays only pass shadows around, which the forward sweep has done.

    def on_new_list(self, op: Op) -> None:
        self.buffers.pop(op.result, None)

    def on_append(self, op: Op) -> None:
        items, value = op.operands
        if not value.is_array:
            self.add(value, self.builder.declare(memory.pop, value.type, self.buffer(items)))

    def on_pop(self, op: Op) -> None:
        if not op.result.is_array:
            self.builder.emit(
                memory.append, [self.buffer(op.operands[0]), self.or_zeros(op.result)]
            )

    def on_get_item(self, op: Op) -> None:
        if not op.result.is_array and (cotangent := self.cotangent(op.result)):
            items, (index,) = self.buffer(op.operands[0]), self.factors(op, 1)
            before = self.builder.declare(memory.get_item, op.result.type, items, index)
            self.builder.emit(
                memory.set_item,
                [items, self.builder.apply(arithmetic.add, before, cotangent), index],
            )

    def on_set_item(self, op: Op) -> None:
        if not (value := op.operands[1]).is_array:
            items, (index,) = self.buffer(op.operands[0]), self.factors(op, 2)
            taken = self.builder.declare(memory.get_item, value.type, items, index)
            self.builder.emit(memory.set_item, [items, constant(0, value.dtype), index])
            self.add(value, taken)

    def carried_by_value(self, op: Op) -> list[int]:
        return [
            k
            for k, x in enumerate(op.results)
            if x in self.forward.linear and not self.forward.is_followed(x)
        ]

    def on_loop(self, op: Op) -> None:
        builder, (old,), trips = self.builder, op.blocks, self.forward.trips[op]
        carried = self.carried_by_value(op)
        initial = [self.or_zeros(op.results[k]) for k in carried]
        types = [self.forward.type_of(old.params[k]) for k in carried]  # forgets lengths that vary
        with builder.nested() as body:
            builder.index_param(trips)
            params = [builder.param(type) for type in types]
            with self.undoing(old, trips):
                for k, param in zip(carried, params):
                    self.add(old.results[k], param)
                self.visit_ops(old)
                body.results = [TRUE, *(self.or_zeros(old.params[k]) for k in carried)]
        # The cotangent of a running total is the same on every trip.
        steady = {
            p: x for p, x, y in zip(params, initial, body.results[1:]) if p is y and not p.is_array
        }
        substitute(body, steady)
        moving = [j for j, param in enumerate(params) if param not in steady]
        body.params[1:], body.results[1:] = (
            [x[1 + j] for j in moving] for x in (body.params, body.results)
        )
        results = iter(
            builder.loop(
                trips, TRUE, [initial[j] for j in moving], body, [types[j] for j in moving]
            )[1:]
        )
        for k, param in zip(carried, params):
            self.add(op.operands[k + 1], steady.get(param) or next(results))

    def on_branch(self, op: Op) -> None:
        cotangents = {k: self.cotangent(op.results[k]) for k in self.carried_by_value(op)}
        arms = []
        for old in op.blocks:
            with self.builder.nested() as arm, self.undoing(old):
                self.leaving[arm] = {}
                for k, cotangent in cotangents.items():
                    self.add(old.results[k], cotangent)
                self.visit_ops(old)
            arms.append(arm)
        first, second = (self.leaving.pop(arm) for arm in arms)
        differing = [x for x in {**first, **second} if first.get(x) is not second.get(x)]
        for arm, sums in zip(arms, (first, second)):
            arm.results = [sums.get(x) or constant(0, x.dtype) for x in differing]
        condition, types = self.forward[op.operands[0]], [x.type for x in differing]
        results = self.builder.emit(control.branch, [condition], blocks=arms, types=types)
        for value, cotangent in {**first, **dict(zip(differing, results))}.items():
            self.add(value, cotangent)


def substitute(block: Block, replacements: dict[Value, Value]) -> None:
    for op in block.ops if replacements else ():
        op.operands = tuple(replacements.get(x, x) for x in op.operands)
        for nested in op.blocks:
            substitute(nested, replacements)
    block.results = [replacements.get(x, x) for x in block.results]
