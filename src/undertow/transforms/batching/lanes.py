"""Runs a function for several lanes at once. Whatever differs between lanes gains a last axis.

With the lanes last, indices, views and reductions keep their meaning, and every inner loop
vectorises, even where the function itself works on single numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.analysis.dependence import Dependence
from undertow.ir.analysis.trips import defined_in
from undertow.ir.builder import Builder
from undertow.ir.memory import Window
from undertow.ir.nodes import (
    ONE,
    TRUE,
    ZERO,
    Block,
    Dim,
    Effect,
    Function,
    Op,
    Type,
    Value,
    as_value,
    constant,
)
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.linalg import SMALL_PRODUCT
from undertow.primitives.reductions import COMBINERS, smallest, total

_ONE_AT_A_TIME = frozenset(arithmetic.OVERFLOW_TESTS.values())


class Unbatchable(Exception):
    """The lanes differ in their lengths or their effects, so each has to run by itself."""


def rearranged(builder: Builder, array: Value, axes: Sequence[int]) -> Value:
    window = Window.onto_axes(axes, [array.shape[axis] for axis in axes], array.ndim)
    return window.apply(builder, array)


def moved(builder: Builder, array: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(array.ndim) if axis != source % array.ndim]
    axes.insert(destination % array.ndim, source % array.ndim)
    return rearranged(builder, array, axes)


def lanes_of(builder: Builder, array: Value, start: Value, width: Dim | None) -> Value:
    """A stretch of the last axis, or without `width` one place on it."""
    rank = array.ndim - 1
    shape = [*array.shape[:-1], *([] if width is None else [width])]
    window = Window.onto_axes(range(len(shape)), shape, array.ndim)
    return replace(window, offsets=(*[ZERO] * rank, start)).apply(builder, array)


class Batch(Transformer):
    """The function's last parameter is the number of the lane. It writes to no parameter."""

    def __init__(self, builder: Builder, varying: Dependence, start: Value, width: Dim) -> None:
        super().__init__(builder)
        self.varying, self.start, self.width = varying, start, width
        self.lane = varying.aliasing.function.params[-1]
        self.names: dict[Block, Sequence[Value]] = {}  # what each block's results become

    @classmethod
    def fits(cls, function: Function, varying: Dependence) -> bool:
        trial = Transformer()
        trial.add_params(function.params[:-1])
        try:
            cls(trial.builder, varying, ZERO, 2).emit(function, trial.each(function.params[:-1]))
        except Unbatchable:
            return False
        return True

    def emit(self, function: Function, operands: Sequence[Value]) -> list[Value]:
        builder = self.builder
        numbers = builder.apply(memory.iota, as_value(self.width))
        self.bind(function.params, [*operands, builder.apply(arithmetic.add, numbers, self.start)])
        for x in filter(self.varying.__contains__, function.params[:-1]):
            if x.type.is_list:
                raise Unbatchable
            # It shares a list, or a loop's variable, with arrays that differ.
            self.values[x] = self.in_every_lane(self[x])
        self.visit_ops(function)
        return [self.wide(x) for x in function.results]

    def type_of(self, value: Value) -> Type:
        type = super().type_of(value)
        if value not in self.varying:
            return type
        is_fixed = isinstance(self.width, int) or not type.is_list
        return replace(type, shape=(*type.shape, self.width if is_fixed else None), is_array=True)

    def spread(self, new: Value, shape: Sequence[Dim], has_lanes: bool) -> Value:
        """A view of this shape, and then the lanes, onto a number, an array or a row of lanes."""
        shape = [*shape, self.width]
        if not new.is_array:
            return self.builder.full(new, shape)
        own = list(range(new.ndim - has_lanes))
        axes = [*own, *[None] * (len(shape) - 1 - len(own)), new.ndim - 1 if has_lanes else None]
        return Window.onto_axes(axes, shape, new.ndim).apply(self.builder, new)

    def in_every_lane(self, new: Value) -> Value:
        return self.builder.duplicate(self.spread(new, new.shape, False))

    def wide(self, old: Value) -> Value:
        """With lanes, whether or not they differ."""
        return self[old] if old in self.varying else self.in_every_lane(self[old])

    def fitted(self, old: Value, shape: Sequence[Dim]) -> Value:
        """As an operand beside arrays of this shape. A shared number can stay one."""
        is_ready = old.is_array and old.ndim if old in self.varying else not old.is_array
        return self[old] if is_ready else self.spread(self[old], shape, old in self.varying)

    def visit(self, op: Op) -> Results:
        varying, primitive = self.varying, op.primitive
        if primitive.effect is Effect.OPAQUE:
            raise Unbatchable
        if any(isinstance(n, Value) and n in varying for x in op.results for n in x.shape):
            raise Unbatchable
        if op.blocks:
            return self.lane_by_lane(op) if varying.steers(op) else super().visit(op)
        if any(x in varying for x in op.operands):
            return super().visit(op)
        if primitive is memory.new_list or not any(x in varying for x in op.results):
            return self.copy(op, self.operands(op))
        shared = Transformer(self.builder)  # it fills memory that is written differently later
        shared.values = self.values
        pairs = zip(op.results, shared.copy(op, self.operands(op)))
        return [self.in_every_lane(new) if old in varying else new for old, new in pairs]

    def default(self, op: Op) -> Results:
        primitive, operands = op.primitive, op.operands
        if primitive.elementwise and primitive not in _ONE_AT_A_TIME:
            shape = super().type_of(op.result).shape
            return self.copy(op, [self.fitted(x, shape) for x in operands])
        if primitive in COMBINERS:
            return self.copy(op, self.operands(op))
        if primitive.columnwise and not any(x in self.varying for x in operands[:-1]):
            return [self.as_more_columns(op)]
        return self.lane_by_lane(op)

    def as_more_columns(self, op: Op) -> Value:
        builder, (*others, last) = self.builder, self.operands(op)
        if self.varying.aliasing.has_identity(op.operands[-1]):  # it may be strided, and it changes
            last = builder.duplicate(last)
        *leading, columns, width = map(as_value, last.shape)
        merged = builder.apply(arithmetic.multiply, columns, width)
        (result,) = self.copy(op, [*others, builder.apply(memory.reshape, last, *leading, merged)])
        shape = map(as_value, result.shape[:-1])
        return builder.apply(memory.reshape, result, *shape, columns, width)

    def lane_by_lane(self, op: Op) -> Results:
        """For an operation or a region that only computes its results."""
        builder, whole = self.builder, Block(ops=[op])
        inner = defined_in(whole)
        free = [x for x in dict.fromkeys(whole.uses()) if x.block and x not in inner]
        aliasing, is_fresh = self.varying.aliasing, op.primitive.effect is Effect.PURE
        sites = {
            site for each in whole.walk() for x in written_by(each) for site in aliasing.sites(x)
        }
        types = [super(Batch, self).type_of(x) for x in op.results]
        if (
            not sites <= inner
            or whole.has(control.python)
            or any(x.type.is_list for x in free)
            or any(None in type.shape for type in types)
            or not (is_fresh or not any(map(self.varying.aliasing.has_identity, op.results)))
        ):
            raise Unbatchable
        outputs = [builder.full(constant(0, t.dtype), (*t.shape, self.width)) for t in types]
        one = Transformer(builder)
        one.values = dict(self.values)
        with builder.nested() as body:
            lane = builder.index_param(as_value(self.width))
            for x in filter(self.varying.__contains__, free):
                one.values[x] = (
                    builder.duplicate(lanes_of(builder, self[x], lane, None))
                    if x.is_array
                    else builder.apply(memory.load, self[x], lane)
                )
            one.visit_ops(whole)
            for x, output in zip(op.results, outputs):
                store_lane(builder, output, one[x], lane)
            body.results = [TRUE]
        builder.loop(as_value(self.width), TRUE, [], body, [])
        return outputs

    def operands(self, op: Op) -> list[Value]:
        if op.primitive is not control.loop:
            return super().operands(op)
        return [*self.each(op.operands[:2]), *self.handed(op.operands[2:], op.results[1:])]

    def handed(self, sources: Sequence[Value], names: Sequence[Value]) -> list[Value]:
        pairs = zip(sources, names)
        return [self.wide(x) if name in self.varying else self[x] for x, name in pairs]

    def on_loop(self, op: Op) -> Results:
        self.names[op.blocks[0]] = op.results
        return super().on_loop(op)

    def on_branch(self, op: Op) -> Results:
        self.names.update(dict.fromkeys(op.blocks, op.results))
        return super().on_branch(op)

    def yields(self, block: Block) -> list[Value]:
        return self.handed(block.results, self.names[block])

    def on_dim(self, op: Op) -> Results:
        return self.copy(op, self.operands(op))

    on_doubt = on_variable = on_derivative = on_dim

    def on_check(self, op: Op) -> Results:
        return self.copy(op, [self.builder.apply(smallest, self[op.operands[0]], axes=(0,))])

    def on_full(self, op: Op) -> Results:
        shape = super().type_of(op.result).shape
        return [self.builder.duplicate(self.spread(self[op.operands[0]], shape, True))]

    def on_pack(self, op: Op) -> Results:
        rows = self.builder.zeros(self.type_of(op.result))
        for k, x in enumerate(op.operands):
            self.builder.emit(memory.store, [rows, self[x], constant(k)])
        return [rows]

    def on_rolled(self, op: Op) -> Results:
        return self.builder.emit(
            op.primitive, self.operands(op), {"before": (*op.attributes["before"], 0)}
        )

    def on_reshape(self, op: Op) -> Results:
        return self.copy(op, [*self.operands(op), as_value(self.width)])

    def on_view(self, op: Op) -> Results:
        base, *numbers = op.operands
        old, chosen = Window.of(op), [x for x in numbers if x in self.varying]
        if base in self.varying and not chosen:
            axis, offsets = base.ndim, [*self.each(old.offsets), ZERO]
        elif base not in self.varying and chosen == [self.lane] and self.lane in old.offsets:
            axis = old.offsets.index(self.lane)
            offsets = [self.start if x is self.lane else self[x] for x in old.offsets]
        else:
            return self.lane_by_lane(op)
        steps = {link: self[step] for link, step in old.steps.items()}
        steps[axis, len(old.shape)] = ONE
        shape = *self.each(old.shape), as_value(self.width)
        return [Window(tuple(offsets), shape, steps).apply(self.builder, self[base])]

    def indexed(self, array: Value, indices: Sequence[Value]) -> tuple[Value, list[Value], int]:
        """The array and its indices, and the place of the lanes in what they select."""
        builder, new = self.builder, self[array]
        if not any(x in self.varying for x in indices):
            return new, self.each(indices), -1
        shape = next((super(Batch, self).type_of(x).shape for x in indices if x.is_array), ())
        chosen = [self.fitted(x, shape) for x in indices]
        if array in self.varying:
            own = self.spread(builder.apply(memory.iota, as_value(self.width)), shape, True)
            new, chosen = moved(builder, new, -1, 0), [own, *chosen]
        return new, chosen, len(shape)

    def on_load(self, op: Op) -> Results:
        array, indices, place = self.indexed(op.operands[0], op.operands[1:])
        if not indices:
            return [self.builder.duplicate(array)]
        (selected,) = self.copy(op, [array, *indices])
        lanes_last = moved(self.builder, selected, place, -1)
        return [selected if lanes_last is selected else self.builder.duplicate(lanes_last)]

    on_take = on_load

    def on_store(self, op: Op) -> Results:
        target, value, *indices = op.operands
        shape = [
            self[n] if isinstance(n, Value) else n for n in memory.selection_shape(target, indices)
        ]
        new = self.fitted(value, shape)
        array, chosen, place = self.indexed(target, indices)
        new = moved(self.builder, new, -1, place) if new.is_array else new
        return self.copy(op, [array, new, *chosen])

    on_accumulate = on_store

    def on_append(self, op: Op) -> Results:
        items, value, *index = op.operands
        if any(x in self.varying for x in index):
            raise Unbatchable
        return self.copy(op, [self[items], self.wide(value), *self.each(index)])

    on_set_item = on_append

    def on_pop(self, op: Op) -> Results:
        if any(x in self.varying for x in op.operands[1:]):
            raise Unbatchable
        return self.copy(op, self.operands(op))

    on_get_item = on_length = on_pop

    def on_matmul(self, op: Op) -> Results:
        builder, (a, b) = self.builder, op.operands
        if a not in self.varying:
            return self.default(op)
        left, right = self.operands(op)
        *stack, m, k, width = left.shape
        rank, n = len(stack), super().type_of(b).shape[-1]
        outer = list(range(rank))
        if b not in self.varying:  # each row of `a`, in all its lanes, is a matrix
            window = Window.onto_axes([*outer, None, rank + 1, rank], [*stack, m, n, k], right.ndim)
            return self.copy(op, [window.apply(builder, right), left])
        lengths = [x for x in (m, k, n) if isinstance(x, int)]
        if 1 in lengths or (len(lengths) == 3 and m * k * n <= SMALL_PRODUCT):  # type: ignore[operator]
            shape = [*stack, m, n, k, width]
            terms = [
                Window.onto_axes([*outer, *axes, rank + 2], shape, rank + 3).apply(builder, x)
                for x, axes in ((left, [rank, None, rank + 1]), (right, [None, rank + 1, rank]))
            ]
            times = arithmetic.scale if op.attributes["strong"] else arithmetic.multiply
            return [builder.apply(total, builder.apply(times, *terms), axes=(rank + 2,))]
        (products,) = self.copy(op, [moved(builder, x, -1, 0) for x in (left, right)])
        return [builder.duplicate(moved(builder, products, 0, -1))]


def store_lane(builder: Builder, output: Value, value: Value, lane: Value) -> None:
    if value.is_array and value.ndim:
        builder.emit(memory.store, [lanes_of(builder, output, lane, None), value])
    else:
        number = builder.apply(memory.load, value) if value.is_array else value
        builder.emit(memory.store, [output, number, lane])
