"""Turns additions into shifted views of one array, a stencil's adjoint, into one gathering sum."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

import numpy as np

from undertow.engines.schedule.storage import SMALL
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.arithmetic import split_offset
from undertow.ir.memory import Window
from undertow.ir.nodes import (
    ONE,
    ZERO,
    Block,
    Effect,
    Function,
    Op,
    Primitive,
    Value,
    array_type,
    as_dim,
    as_value,
    constant,
)
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.shifts import rolled

WIDEST = 8  # the largest shift, beyond which views are parts of an array and not a stencil


def _pad(array: Any, *shape: int, before: tuple[int, ...]) -> Any:
    return np.pad(array, [(k, WIDEST) for k in before])[tuple(map(slice, shape))].copy()


# The array amid zeros, starting at `before`.
padded = Primitive(
    "padded",
    _pad,
    lambda array, *shape, before: array_type(array.dtype, [as_dim(n) for n in shape]),
)
SHIFTS = padded, rolled  # a kernel reads their operand beside its own element


def _family(op: Op) -> Any:
    """What is equal for additions whose targets differ only by constant shifts."""
    view = op.operands[0].made_by(memory.view) if op.primitive is memory.accumulate else None
    if view is None or len(op.operands) > 2 or not op.operands[1].is_array:
        return None
    window, size = Window.of(view), view.result.type.size
    moving = [b for b, _ in window.steps]
    if [v for _, v in window.steps] != list(range(len(window.shape))) or len(set(moving)) < len(
        moving
    ):
        return None
    if any(step is not ONE for step in window.steps.values()) or (
        size is not None and size <= SMALL
    ):
        return None
    anchors = tuple(split_offset(x)[0] if b in moving else x for b, x in enumerate(window.offsets))
    return view.operands[0], window.shape, tuple(moving), anchors


def _shifts(op: Op) -> list[int]:
    assert op.operands[0].op is not None
    window = Window.of(op.operands[0].op)
    return [split_offset(window.offsets[b])[1] for b, _ in window.steps]


class GatherStencils(Transformer):
    """Additions commute, so earlier ones can wait for the last while nothing else looks."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.groups: dict[Op, list[Op]] = {}
        for block in function.with_nested():
            self.find_groups(block)

    @functools.cached_property
    def aliasing(self) -> Aliasing:
        return Aliasing(self.function)

    def find_groups(self, block: Block) -> None:
        waiting: dict[Any, list[Op]] = defaultdict(list)
        for op in block.ops:
            family = _family(op)
            if family and (
                self.aliasing.is_overwritten_after(op.operands[1], op)
                or self.aliasing.may_overlap(*op.operands)  # it would miss the waiting additions
            ):
                family = None
            touched = [
                x
                for x in (*op.operands, *(x for b in op.blocks for x in b.uses()))
                if x.is_reference
            ]
            for other in list(waiting) if op.primitive.effect is not Effect.VIEW else ():
                if other != family and any(self.aliasing.may_overlap(x, other[0]) for x in touched):
                    self.close(waiting.pop(other))
            if family:
                waiting[family].append(op)
        for group in waiting.values():
            self.close(group)

    def close(self, group: list[Op]) -> None:
        if 0 < max(max(axis) - min(axis) for axis in zip(*map(_shifts, group))) <= WIDEST:
            self.groups.update(dict.fromkeys(group, group))

    def padded(self, value: Value, shape: list[Value], before: tuple[int, ...]) -> Value:
        """Constant factors are applied after padding, so that the terms share one array."""
        op = value.op
        if op and op.primitive in (arithmetic.negative, arithmetic.multiply):
            arrays = [x for x in op.operands if x.constant is None or not np.isfinite(x.constant)]
            if (
                len(arrays) == 1
                and not self.aliasing.is_written(value)
                and not self.aliasing.is_overwritten_after(arrays[0], op)
            ):
                inner = self.padded(arrays[0], shape, before)
                return self.copy(op, [inner if x.is_array else x for x in op.operands])[0]
        return self.builder.apply(padded, self[value], *shape, before=before)

    def on_accumulate(self, op: Op) -> Results:
        group, builder = self.groups.get(op), self.builder
        if group is None:
            return self.default(op)
        if op is not group[-1]:
            return ()
        view, axes = op.operands[0].op, list(zip(*map(_shifts, group)))
        assert view is not None
        base, *numbers = self.operands(view)
        window = Window.of(Op(memory.view, (base, *numbers), view.attributes))
        offsets, shape = list(window.offsets), []
        for (b, v), shifts in zip(window.steps, axes):
            offsets[b] = builder.apply(
                arithmetic.add, offsets[b], constant(min(shifts) - shifts[-1])
            )
            wanted = builder.apply(
                arithmetic.add, window.shape[v], constant(max(shifts) - min(shifts))
            )
            # Empty views may lie anywhere, so their union has to be clipped.
            room = builder.apply(arithmetic.subtract, as_value(base.shape[b]), offsets[b])
            shape.append(
                builder.apply(
                    arithmetic.maximum, builder.apply(arithmetic.minimum, wanted, room), ZERO
                )
            )
        terms = []
        for member in group:
            before = tuple(k - min(axis) for k, axis in zip(_shifts(member), axes))
            terms.append(self.padded(member.operands[1], shape, before))
        union = Window(tuple(offsets), tuple(shape), window.steps).apply(builder, base)
        return builder.emit(
            memory.accumulate,
            [union, functools.reduce(functools.partial(builder.apply, arithmetic.add), terms)],
        )
