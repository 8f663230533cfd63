"""Rewrites that need to know which memory changes. The builder does those that do not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import BOOL, INT, TRUE, ZERO, Block, Effect, Function, Op, Value
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.optimise.dead_code import drop_dead_code, keeping
from undertow.transforms.optimise.ranges import Ranges


def simplify(function: Function) -> Function:
    function = drop_dead_code(function)
    return drop_dead_code(Simplify(function).run(function))


@dataclass
class _Loop:
    surely_runs: bool
    has_checked: bool = False  # a check in its body may be what makes later accesses safe


class Simplify(Transformer):
    """Shares and hoists pure work, turns uniform arrays into scalars, and drops copies.

    An array is *settled* at an operation if nothing writes to it from there on. Such an array
    is a plain value: computing it twice, or copying it, changes nothing.
    """

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliasing = Aliasing(function)
        self.returned = {site for x in function.results for site in self.aliasing.sites(x)}
        self.returned.update(function.params)
        self.reshaped = {
            self.aliasing.group(op.result)
            for op in function.walk()
            if op.primitive is memory.reshape
        }
        self.fills: dict[Value, Value] = {}  # new arrays with one number everywhere
        self.ranges = Ranges()
        self.computed: dict[Any, tuple[Value, ...]] = {}
        self.loops: dict[Block, _Loop] = {}
        self.entering: _Loop | None = None
        self.originals: dict[Value, Value] = {}  # what stands for each copy that was dropped
        self.unfilled: dict[Value, tuple[Op, Block]] = {}  # buffers whose fill may be needless

    def __getitem__(self, value: Value) -> Value:
        if value in self.unfilled:
            op, block = self.unfilled.pop(value)
            with self.builder.inside(block):
                self.bind(op.results, self.copy(op, self.each(op.operands)))
        return super().__getitem__(value)

    def is_settled(self, op: Op) -> bool:
        arrays = (x for x in op.operands if x.is_reference)
        return not any(x.type.is_list or self.aliasing.is_overwritten_after(x, op) for x in arrays)

    def is_value(self, result: Value) -> bool:
        """Whether other memory with the same contents could take this result's place."""
        return not result.is_reference or not (
            result.type.is_list or self.aliasing.is_written(result) or result in self.returned
        )

    def visit(self, op: Op) -> Results:
        results = super().visit(op)
        new = results[0] if len(results) == 1 else None
        if new and new.is_array and new.dtype == INT and new.op and len(new.op.results) == 1:
            if not self.aliasing.is_written(op.results[0]) and new.op.primitive is op.primitive:
                self.ranges.note(new.op)
        return results

    def default(self, op: Op) -> Results:
        operands = self.each(op.operands)
        if op.primitive.elementwise and op.result.is_array:
            operands = [self.fills.get(x, x) for x in operands]
            if not any(x.is_array for x in operands):
                return [self.uniform(op, self.copy(op, operands)[0])]
            if (verdict := self.ranges.verdict(op, operands)) is not None:
                return [self.uniform(op, verdict)]
            if op.primitive is arithmetic.select and operands[0].constant is not None:
                old = op.operands[1 if operands[0].constant else 2]
                if old.is_array and old.dtype == INT and self.can_stand_for(old, op):
                    return [self[old]]
            if op.primitive in (arithmetic.multiply, arithmetic.scale):
                for old, other in zip(op.operands, reversed(operands)):
                    if other.constant == 1 and self.can_stand_for(old, op):
                        return [self[old]]
        effect = op.primitive.effect
        if effect in (Effect.WRITE, Effect.OPAQUE) or (
            effect is Effect.PURE
            and not (self.is_settled(op) and all(map(self.is_value, op.results)))
        ):
            return self.copy(op, operands)
        key = (
            op.primitive,
            *operands,
            *(id(x) if hasattr(x, "ndim") else x for x in op.attributes.values()),
        )
        if (
            key not in self.computed
            or not all(x.in_scope for x in self.computed[key])
            or not op.results
        ):
            with self.builder.inside(self.outermost_block(op, operands)):
                self.computed[key] = self.copy(op, operands)
                if effect is Effect.CHECK and not op.attributes["deferred"]:
                    for block in self.builder.blocks:
                        if block in self.loops:
                            self.loops[block].has_checked = True
        return self.computed[key]

    def outermost_block(self, op: Op, operands: list[Value]) -> Block:
        """Where to put an operation that gives the same result on every trip."""
        homes = {x.block for x in operands}
        for block in reversed(self.builder.blocks):
            loop = self.loops.get(block)
            if loop is None or block in homes:
                break
            if not op.primitive.elementwise and (loop.has_checked or not loop.surely_runs):
                break
        return block

    def uniform(self, op: Op, fill: Value) -> Value:
        array = self.builder.full(fill, self.type_of(op.result).shape)
        if not self.aliasing.is_written(op.result):
            self.fills[array] = fill
        return array

    def on_full(self, op: Op) -> Results:
        if self.aliasing.is_written(op.result):
            self.unfilled[op.result] = op, self.builder.blocks[-1]
            return ()
        (array,) = self.default(op)
        assert array is not None
        self.fills[array] = self[op.operands[0]]
        return [array]

    def on_view(self, op: Op) -> Results:
        (view,) = self.default(op)
        if view is not None and self[op.operands[0]] in self.fills:
            self.fills[view] = self.fills[self[op.operands[0]]]
        return [view]

    on_reshape = on_view

    def can_stand_for(self, source: Value, op: Op) -> bool:
        """Whether the source can replace this operation's copy of it."""
        aliasing, result, source = self.aliasing, op.result, self.originals.get(source, source)
        if aliasing.is_written(result) or aliasing.is_overwritten_after(source, op):
            return False
        if aliasing.is_joined(result) and not aliasing.is_frozen(source):
            return False  # the copy keeps a carried value apart from mutable memory
        if aliasing.is_listed(result) and not aliasing.is_frozen(result):
            return False  # the copy keeps its source out of a list that holds mutable memory
        if aliasing.group(result) in self.reshaped and (
            source.op is None or aliasing.sites(source) != {source}
        ):
            return False  # the copy makes it contiguous
        if result in self.returned:  # the caller gets memory of their own
            if (
                aliasing.sites(source) != {source}
                or source in self.returned
                or source.block is not result.block
            ):
                return False
            if self.is_value(source) and source.block is not aliasing.function:
                return False
            if any(self[source] is self.values.get(other) for other in self.returned):
                return False
            self.returned.add(source)
        self.originals[result] = source
        return True

    def on_copy(self, op: Op) -> Results:
        (source,) = op.operands
        return [self[source]] if self.can_stand_for(source, op) else self.default(op)

    def on_min(self, op: Op) -> Results:
        """`all` of what is true throughout."""
        is_true = op.result.dtype == BOOL and self.fills.get(self[op.operands[0]]) is TRUE
        return [TRUE] if is_true and not op.result.is_array else self.default(op)

    def on_sum(self, op: Op) -> Results:
        (array,), builder = op.operands, self.builder
        if op.result.is_array or not self.is_settled(op):
            return self.default(op)
        while reshape := array.made_by(memory.reshape):  # a sum of everything has no shape
            array = reshape.operands[0]
        if not array.ndim:
            return [builder.apply(memory.load, self[array])]
        new, axes = self[array], tuple(range(array.ndim))
        product, scaled = array.made_by(arithmetic.multiply), new.made_by(arithmetic.multiply)
        if product and scaled and self.is_settled(product) and not self.aliasing.is_written(array):
            # A known sum need only be scaled.
            for factor, terms in (scaled.operands, scaled.operands[::-1]):
                known = self.computed.get((op.primitive, terms, axes))
                if known and known[0].in_scope and not factor.is_array:
                    return [builder.apply(arithmetic.multiply, factor, known[0])]
        if array is op.operands[0]:
            return self.default(op)
        return [builder.apply(op.primitive, new, axes=axes)]

    def on_load(self, op: Op) -> Results:
        array, *indices = self.each(op.operands)
        if not op.result.is_array:
            if array in self.fills:
                return [self.fills[array]]
            packed = array.made_by(memory.pack)
            if (
                packed
                and indices[0].constant is not None
                and not self.aliasing.is_written(op.operands[0])
            ):
                if 0 <= indices[0].constant < len(packed.operands):
                    return [packed.operands[indices[0].constant]]
        return self.default(op)

    def on_store(self, op: Op) -> Results:
        target, value, *indices = op.operands
        new = self.fills.get(self[value], self[value])
        is_added = op.primitive is memory.accumulate
        if is_added and new.constant == 0:
            return ()
        fill, block = self.unfilled.get(target, (None, None))
        if fill and block is self.builder.blocks[-1] and not indices:
            if not is_added or fill.operands[0].constant == 0:  # the first write sets it all
                del self.unfilled[target]
                shape = self.type_of(target).shape
                self.values[target] = (
                    self.builder.apply(arithmetic.copy, new)
                    if new.is_array
                    else self.builder.full(new, shape)
                )
                return ()
        return self.copy(op, [self[target], new, *self.each(indices)])

    on_accumulate = on_store

    def add_params(self, params: Any) -> None:
        if self.entering:
            self.loops[self.builder.blocks[-1]], self.entering = self.entering, None
        super().add_params(params)

    def on_loop(self, op: Op) -> Results:
        limit, go, *initial = self.each(op.operands)
        if limit is ZERO:
            return [ZERO, *initial]
        kept = [True]
        for (first, following), names in control.handovers(op):
            kept.append(following is not first and following is not names[0])
            if not kept[-1]:
                self.bind(names, [self[first]] * 2)
        self.entering = _Loop(go is TRUE and limit.bounds[0] > 0)
        slim = keeping(op, kept)
        self.bind(slim.results, super().on_loop(slim))
        return ()

    def on_branch(self, op: Op) -> Results:
        condition = self[op.operands[0]]
        if condition.constant is not None:
            return self.inline(op.blocks[0 if condition.constant else 1], ())
        if any(block.ops for block in op.blocks) or any(x.is_array for x in op.results):
            return super().on_branch(op)
        return [
            self.builder.apply(arithmetic.select, condition, *self.each(arms))
            for arms, _ in control.handovers(op)
        ]
