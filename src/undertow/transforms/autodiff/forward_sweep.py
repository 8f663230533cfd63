"""The first half of reverse mode: what is left of a linearised function to run forwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from undertow.ir import control, memory
from undertow.ir.analysis.activity import Activity
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.nodes import Block, Function, Op, Value, constant
from undertow.ir.subroutines import Subroutine, subroutine_of
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.optimise.dead_code import keeping


class Reversal(NamedTuple):
    """The two halves of a linearised subroutine, in reverse mode."""

    forward: Subroutine  # gives the primal results, and then the residuals
    backward: Subroutine  # takes what it `needs`, and then a cotangent for each tangent result
    needs: Sequence[int]  # places among the operands of `forward`, and then its results
    residuals: Sequence[Value] = ()  # in the body of `forward`


Reversing = Callable[[Subroutine], Reversal]


def _worth_rewinding(linear: Activity) -> set[Value]:
    """Arrays whose stores the reverse sweep takes back, so that reading them needs no copy.

    That pays where single elements are written and, in a loop, whole rows are read.
    """
    aliasing = linear.aliasing
    copied = {
        memory.root(x)
        for op in aliasing.function.walk()
        if aliasing.loops[op] and any(result in linear for result in op.results)
        for x in op.operands
        if x.is_array and x not in linear and aliasing.is_overwritten_after(x, op)
    }

    def writes_one_element(op: Op) -> bool:
        is_store = op.primitive in (memory.store, memory.accumulate)
        return is_store and not memory.selection_shape(op.operands[0], op.operands[2:])

    return {
        x
        for x in copied
        if not aliasing.is_joined(x) and all(writes_one_element(op) for op, _ in aliasing.writes[x])
    }


class ForwardSweep(Transformer):
    """Keeps the primal operations, and of the linear ones only what decides where shadows are."""

    def __init__(self, function: Function, tangents: Sequence[Value], reversal: Reversing) -> None:
        super().__init__()
        self.reversal = reversal
        self.linear = Activity(function, tangents)
        self.aliasing = self.linear.aliasing
        self.blocks: dict[int, Block] = {id(function.ops): self.builder.function}
        self.factors: dict[Op, list[Value | None]] = {}  # each linear operation's other operands
        self.trips: dict[Op, Value] = {}
        self.lengths: dict[Value, Value] = {}  # of lists of linear scalars, when they are done
        self.snapshots: dict[Value, Value] = {}
        self.rewound = _worth_rewinding(self.linear)
        self.overwritten: dict[Op, list[Value]] = {}  # the operands of the store that undoes each

    def is_followed(self, value: Value) -> bool:
        """Whether which shadow this names is decided at run time, and so is traced forwards."""
        return value.type.is_list or (
            self.linear.has_shadow(value) and self.aliasing.is_joined(value)
        )

    def is_linear(self, op: Op) -> bool:
        return any(x in self.linear for x in (*op.results, *written_by(op)))

    def is_undone(self, op: Op) -> bool:
        """Whether the reverse sweep has anything to do for this operation."""
        nested = (inner for block in op.blocks for inner in block.ops)
        return self.is_linear(op) or op in self.overwritten or any(map(self.is_undone, nested))

    def visit_ops(self, block: Block) -> None:
        self.blocks[id(block.ops)] = self.builder.blocks[-1]
        self.snapshots.clear()
        super().visit_ops(block)
        self.snapshots.clear()
        for value in block.values():
            if value.type.is_list and not value.type.is_array and value in self.linear:
                self.lengths[value] = self.builder.apply(memory.length, self[value])

    def visit(self, op: Op) -> Results:
        if op.blocks:
            kept = [x not in self.linear or self.is_followed(x) for x in op.results]
            slim = keeping(op, kept)
            results = super().visit(slim)
            self.bind(slim.results, results)
            if op.primitive is control.loop:
                self.trips[op] = self[op.results[0]]
            return ()
        if not self.is_linear(op):
            if written_by(op):
                self.snapshots.clear()
                if memory.root(op.operands[0]) in self.rewound:
                    target, _, *indices = self.operands(op)
                    self.overwritten[op] = [
                        target,
                        self.builder.apply(memory.load, target, *indices),
                        *indices,
                    ]
            if any(x in self.linear for x in op.operands):
                return ()
            if op.primitive.elementwise and op.primitive.cheap and self.aliasing.loops[op]:
                # From a snapshot it can be recomputed. One that is not saved costs nothing.
                return self.copy(op, [self.as_it_is_now(x, op) for x in op.operands])
            return super().visit(op)
        if callee := subroutine_of(op):
            return self.call(op, callee)
        self.factors[op] = [
            None if x in self.linear else self.as_it_is_now(x, op) for x in op.operands
        ]
        return self.follow(op)

    def call(self, op: Op, callee: Subroutine) -> Results:
        reversal, linear, inner = self.reversal(callee), callee.tangents, Transformer()
        assert linear is not None
        operands, results = op.operands[: -linear.params], op.results[: -linear.results]
        if reversal.residuals:
            inner.bind(reversal.forward.body.params, self.each(operands))
        types = [*map(self.type_of, results), *map(inner.type_of, reversal.residuals)]
        attributes = {"callee": reversal.forward}
        found = self.builder.emit(control.call, self.each(operands), attributes, types=types)
        self.bind(results, found[: len(results)])
        named = [*operands, *results]
        self.factors[op] = [
            self.as_it_is_now(named[k], op) if k < len(named) else found[k - len(operands)]
            for k in reversal.needs
        ]
        return self.follow(op)

    def as_it_is_now(self, value: Value, op: Op) -> Value:
        if (
            not value.is_array
            or memory.root(value) in self.rewound
            or not self.aliasing.is_overwritten_after(value, op)
        ):
            return self[value]
        if value not in self.snapshots:
            self.snapshots[value] = self.builder.duplicate(self[value])
        return self.snapshots[value]

    def follow(self, op: Op) -> Results:
        first = op.operands[0] if op.operands else None
        if first and first.type.is_list:
            if first.type.is_array or op.primitive is memory.pop:
                return self.default(op)
            if op.primitive is memory.append:
                self.copy(op, [self[first], constant(0, first.dtype)])
        elif op.primitive not in (memory.view, memory.reshape):
            return [
                self.builder.zeros(self.type_of(x))
                if self.is_followed(x) and x in self.linear
                else None
                for x in op.results
            ]
        elif self.is_followed(op.result):
            return self.default(op)
        return ()
