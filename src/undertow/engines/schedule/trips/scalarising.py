"""Rewrites a loop with small arrays as one that works on single numbers only."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.trips import INDEXED
from undertow.ir.builder import Builder
from undertow.ir.memory import Window
from undertow.ir.nodes import (
    ONE,
    TRUE,
    ZERO,
    Block,
    Op,
    Type,
    Value,
    as_value,
    constant,
)
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.elementary import floor_divide
from undertow.primitives.reductions import COMBINERS

MOST_ELEMENTS = 64  # of one operation
MOST_PRIVATE = 512  # elements of an array that a trip only fills, and then indexes
Index = Sequence[Value]


class NotScalar(Exception):
    """The loop has large arrays, or an operation that cannot be taken apart."""


def _indices(shape: Sequence[Any]) -> list[Index]:
    if not all(type(n) is int for n in shape) or not 0 < math.prod(shape) <= MOST_ELEMENTS:
        raise NotScalar
    return [[*map(constant, index)] for index in np.ndindex(*shape)]


class Scalarise(Transformer):
    """An array that is never written becomes its elements. Any other keeps its memory."""

    def __init__(self, builder: Builder, values: dict[Value, Value], aliasing: Aliasing) -> None:
        super().__init__(builder)
        self.values, self.aliasing = dict(values), aliasing
        self.cells: dict[Value, list[Value]] = {}  # in C order. For a list, a list for each.
        self.unrolled: set[Value] = set()  # the views that were made in the loop

    def sum_of(self, terms: Sequence[tuple[Value, Value]], start: Value = ZERO) -> Value:
        for a, b in terms:
            product = self.builder.apply(arithmetic.multiply, a, b)
            start = self.builder.apply(arithmetic.add, start, product)
        return start

    def flat(self, array: Value, index: Index) -> Value:
        position = ZERO
        for n, i in zip(array.shape, index):
            position = self.sum_of([(position, self[as_value(n)])], i)
        return position

    def place(self, array: Value, index: Index) -> tuple[Value, Index]:
        """The same element of the array that is behind any views."""
        if array not in self.unrolled:
            return array, index
        assert array.op is not None
        base = array.op.operands[0]
        if array.op.primitive is memory.view:
            window = Window.of(array.op)
            steps = window.steps.items()
            inner = [
                self.sum_of([(self[x], index[v]) for (b, v), x in steps if b == axis], self[offset])
                for axis, offset in enumerate(window.offsets)
            ]
            return self.place(base, inner)
        rest, inner = self.flat(array, index), []
        for n in reversed(base.shape[1:]):
            length = self[as_value(n)]
            whole = self.builder.apply(floor_divide, rest, length)
            inner.insert(
                0, self.builder.apply(arithmetic.subtract, rest, self.sum_of([(whole, length)]))
            )
            rest = whole
        return self.place(base, [rest, *inner][: base.ndim])

    def element(self, x: Value, index: Index) -> Value:
        if not x.is_array:
            return self[x]
        base, index = self.place(x, index if x.ndim else ())
        if base not in self.cells:
            return self.builder.apply(memory.load, self[base], *index)
        cells, position = self.cells[base], self.flat(base, index)
        if position.constant is not None and 0 <= position.constant < len(cells):
            return cells[int(position.constant)]
        return self.builder.apply(memory.load, self.builder.apply(memory.pack, *cells), position)

    def elements(self, x: Value) -> list[Value]:
        return [self.element(x, index) for index in _indices(x.shape)]

    def define(self, result: Value, cells: list[Value]) -> Results:
        if not result.is_array:
            return cells
        if not self.aliasing.is_written(result):
            self.cells[result] = cells
            return ()
        array = self.builder.zeros(result.type)
        for index, cell in zip(_indices(result.shape), cells):
            self.builder.emit(memory.store, [array, cell, *index])
        return [array]

    def default(self, op: Op) -> Results:
        if op.primitive in COMBINERS:
            (array,), axes = op.operands, op.attributes["axes"]
            terms = np.array(self.elements(array), object).reshape(array.type.shape)
            rows = np.moveaxis(terms, axes, range(-len(axes), 0)).reshape(
                op.result.type.size or 1, -1
            )
            combine = functools.partial(self.builder.apply, COMBINERS[op.primitive])
            if array.dtype.kind == "b":
                is_any = COMBINERS[op.primitive] is not arithmetic.minimum
                logical = arithmetic.logical_or if is_any else arithmetic.logical_and
                combine = functools.partial(self.builder.apply, logical)
            return self.define(op.result, [functools.reduce(combine, row) for row in rows])
        if not op.primitive.elementwise:
            raise NotScalar
        steps = ([self.element(x, i) for x in op.operands] for i in _indices(op.result.shape))
        if op.primitive is arithmetic.copy:
            return self.define(op.result, [x for (x,) in steps])
        return self.define(op.result, [self.copy(op, step)[0] for step in steps])

    def on_check(self, op: Op) -> Results:
        return self.copy(op, self.operands(op))

    def on_dim(self, op: Op) -> Results:
        if op.operands[0] not in self.values:
            raise NotScalar
        return self.copy(op, self.operands(op))

    def on_view(self, op: Op) -> Results:
        self.unrolled.add(op.result)
        return ()

    on_reshape = on_view

    def on_full(self, op: Op) -> Results:
        if not self.aliasing.is_written(op.result):
            return self.define(op.result, [self[op.operands[0]] for _ in _indices(op.result.shape)])
        if not 0 < (op.result.type.size or 0) <= MOST_PRIVATE:
            raise NotScalar
        return self.copy(op, self.operands(op))

    def on_pack(self, op: Op) -> Results:
        return self.define(op.result, self.operands(op))

    def on_rolled(self, op: Op) -> Results:
        cells = np.array(self.elements(op.operands[0]), object).reshape(op.result.type.shape)
        return self.define(op.result, [*op.primitive.evaluate(cells, **op.attributes).flat])

    def on_iota(self, op: Op) -> Results:
        return self.define(op.result, [i for (i,) in _indices(op.result.shape)])

    def on_literal(self, op: Op) -> Results:
        _indices(op.result.shape)
        return self.define(op.result, [constant(x, x.dtype) for x in op.attributes["data"].flat])

    def selection(self, op: Op) -> list[tuple[Index, Index]]:
        """Each index into what is selected, with the one into the array."""
        array, chosen = op.operands[0], op.operands[INDEXED[op.primitive] :]
        rank = max((x.ndim for x in chosen), default=0)
        return [
            (index, [*(self.element(x, index[:rank]) for x in chosen), *index[rank:]])
            for index in _indices(memory.selection_shape(array, chosen))
        ]

    def on_load(self, op: Op) -> Results:
        places = self.selection(op)
        return self.define(op.result, [self.element(op.operands[0], i) for _, i in places])

    def on_store(self, op: Op) -> Results:
        target, value = op.operands[:2]
        pairs = [(self.element(value, own), index) for own, index in self.selection(op)]
        for number, index in pairs:
            base, index = self.place(target, index)
            self.copy(op, [self[base], number, *index])
        return ()

    on_accumulate = on_store

    def by_value(self, values: Sequence[Value]) -> list[Value]:
        if any(x.type.is_list or (x.is_array and not self.aliasing.is_frozen(x)) for x in values):
            raise NotScalar
        return [cell for x in values for cell in self.elements(x)]

    def take_apart(self, values: Sequence[Value], cells: Sequence[Value]) -> None:
        remaining = iter(cells)
        for x in values:
            own = [next(remaining) for _ in _indices(x.shape)]
            if x.is_array:
                self.cells[x] = own
            else:
                (self.values[x],) = own

    def on_new_list(self, op: Op) -> Results:
        type = replace(op.result.type, shape=(), is_array=False)
        self.cells[op.result] = [self.builder.zeros(type) for _ in _indices(op.result.shape)]
        return ()

    def on_append(self, op: Op) -> Results:
        for pair in zip(self.cells[op.operands[0]], self.by_value(op.operands[1:]), strict=True):
            self.copy(op, pair)
        return ()

    def on_pop(self, op: Op) -> Results:
        type, tapes = Type(op.result.dtype), self.cells[op.operands[0]]
        self.take_apart(op.results, [self.builder.declare(memory.pop, type, x) for x in tapes])
        return ()

    def on_branch(self, op: Op) -> Results:
        arms = []
        for old in op.blocks:
            with self.builder.nested() as arm:
                self.visit_ops(old)
                arm.results = self.by_value(old.results)
            arms.append(arm)
        self.builder.location, types = op.location, [x.type for x in arms[0].results]
        self.take_apart(
            op.results, self.builder.emit(op.primitive, self.operands(op), None, arms, types)
        )
        return ()

    def on_loop(self, op: Op) -> Results:
        """Loads may leave a loop that surely runs, so one that may not goes under a branch."""
        builder, (limit, go), initial = (
            self.builder,
            self.each(op.operands[:2]),
            self.by_value(op.operands[2:]),
        )
        if limit.bounds[0] > 0 or go is not TRUE:
            results = self.loop(op, limit, go, initial)
        else:
            runs = builder.apply(arithmetic.less, ZERO, limit)
            with builder.nested() as arm:
                arm.results = [
                    *self.loop(op, builder.apply(arithmetic.maximum, limit, ONE), go, initial)
                ]
            arms, types = (
                [arm, Block(results=[ZERO, *initial], is_open=False)],
                [x.type for x in arm.results],
            )
            results = builder.emit(control.branch, [runs], None, arms, types)
        self.take_apart(op.results, results)
        return ()

    def loop(
        self, op: Op, limit: Value, go: Value, initial: Sequence[Value], **marks: bool
    ) -> tuple[Value, ...]:
        builder, (old,), types = self.builder, op.blocks, [x.type for x in initial]
        with builder.nested() as body:
            self.take_apart(old.params, [builder.index_param(limit), *map(builder.param, types)])
            self.visit_ops(old)
            body.results = self.by_value(old.results)
        builder.location = op.location
        return builder.loop(limit, go, initial, body, types, marks)
