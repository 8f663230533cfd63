"""Rewrites lists that only grow, so that a loop which appends to one can run again.

Such a list becomes a list of numbers, whose derivatives do not live in the trip that made them,
and its length becomes memory, which a checkpoint puts back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, flows, reached
from undertow.ir.arithmetic import add, product
from undertow.ir.nodes import (
    INT,
    LENGTH_BOUNDS,
    ONE,
    TRUE,
    ZERO,
    Function,
    Op,
    Type,
    Value,
    as_value,
    constant,
)
from undertow.ir.transformer import Results, Transformer


def with_flat_lists(function: Function, may_run_again: Callable[[Op], bool]) -> Function:
    """For the lists to which these loops append."""
    loops = (op for op in function.walk() if op.primitive is control.loop and may_run_again(op))
    lists = {
        op.operands[0]
        for loop in loops
        for op in loop.blocks[0].walk()
        if op.primitive is memory.append and not op.operands[0].type.is_tape
    }
    if not lists:
        return function
    aliasing, successors = Aliasing(function), defaultdict(list)
    for op in function.walk():
        for source, target in flows(op):
            successors[source].append(target)
        for items in lists.intersection(op.operands):
            if op.primitive is memory.append:
                item = op.operands[1]
                is_kept = not (item.is_array and aliasing.is_overwritten_after(item, op))
            else:
                is_kept = op.primitive in (memory.get_item, memory.length)
            lists -= set() if is_kept else {items}
    # An item that is returned, or put in another list, has to be that very array.
    for items in list(lists):
        found = reached([items], successors) - {items}
        is_passed_on = any(x.type.is_list for x in found) or found.intersection(function.results)
        if is_passed_on or items in function.results or not items.made_by(memory.new_list):
            lists.remove(items)
    return _Flatten(lists).run(function) if lists else function


@dataclass
class _Flat:
    numbers: Value
    count: Value  # of the items, in an array of no dimensions
    end: Value  # and of the numbers
    starts: Value
    lengths: dict[int, Value]  # a list for each axis that varies


class _Flatten(Transformer):
    def __init__(self, lists: set[Value]) -> None:
        super().__init__()
        self.lists, self.flat = lists, dict[Value, _Flat]()

    def on_new_list(self, op: Op) -> Results:
        if op.result not in self.lists:
            return self.default(op)
        builder, integers = self.builder, Type(INT, is_list=True)
        varying = [k for k, n in enumerate(op.result.shape) if type(n) is not int]
        self.flat[op.result] = _Flat(
            builder.zeros(Type(op.result.dtype, is_list=True)),
            builder.full(ZERO, ()),
            builder.full(ZERO, ()),
            builder.zeros(integers),
            {axis: builder.zeros(integers) for axis in varying},
        )
        return ()

    def advance(self, counter: Value, step: Value) -> Value:
        before = self.builder.apply(memory.load, counter)
        self.builder.emit(memory.store, [counter, self.builder.apply(add, before, step)])
        return before

    @contextmanager
    def counting(self, limit: Value) -> Iterator[Value]:
        with self.builder.nested() as body:
            yield self.builder.index_param(limit)
            body.results = [TRUE]
        self.builder.loop(limit, TRUE, [], body, [])

    def on_append(self, op: Op) -> Results:
        if (flat := self.flat.get(op.operands[0])) is None:
            return self.default(op)
        builder, item = self.builder, self[op.operands[1]]
        self.advance(flat.count, ONE)
        if not item.is_array:
            return builder.emit(memory.append, [flat.numbers, item])
        size = product(builder, [*map(as_value, item.shape)])
        builder.emit(memory.append, [flat.starts, self.advance(flat.end, size)])
        for axis, lengths in flat.lengths.items():
            builder.emit(memory.append, [lengths, as_value(item.shape[axis])])
        elements = builder.apply(memory.reshape, builder.duplicate(item), size)
        with self.counting(size) as k:
            builder.emit(memory.append, [flat.numbers, builder.apply(memory.load, elements, k)])
        return ()

    def on_length(self, op: Op) -> Results:
        if (flat := self.flat.get(op.operands[0])) is None:
            return self.default(op)
        count = self.builder.apply(memory.load, flat.count)
        count.bounds = LENGTH_BOUNDS
        return [count]

    def on_get_item(self, op: Op) -> Results:
        if (flat := self.flat.get(op.operands[0])) is None:
            return self.default(op)
        builder, index = self.builder, self[op.operands[1]]

        def get(items: Value, position: Value) -> Value:
            return builder.declare(memory.get_item, items.type.item, items, position)

        if not op.result.is_array:
            return [get(flat.numbers, index)]
        shape = []
        for axis, n in enumerate(self.type_of(op.result).shape):
            shape.append(get(flat.lengths[axis], index) if n is None else as_value(n))
            shape[-1].bounds = LENGTH_BOUNDS if n is None else shape[-1].bounds
        start, size = get(flat.starts, index), product(builder, shape)
        elements = builder.full(constant(0, op.result.dtype), [size])
        with self.counting(size) as k:
            builder.emit(
                memory.store, [elements, get(flat.numbers, builder.apply(add, start, k)), k]
            )
        return [builder.duplicate(builder.apply(memory.reshape, elements, *shape))]
