"""Writes a kernel's innermost loop in vectors, where its length is a constant.

LLVM's vectoriser leaves a short row, and the end of a longer one, to scalars. It also halves the
vectors of a single-precision loop that has a double-precision total. Here a row of 14 is vectors of
8, 4 and 2, and a total has a number for each lane until its last row is done.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from undertow.engines.cpu.kernels.loops import AS_WRITTEN, LONG_ROW, SHORTEST_VECTOR, LoopWriter
from undertow.engines.cpu.products.tiling import host_registers
from undertow.engines.llvm.assembler import Integer, register_type
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.kernels import Total, neutral
from undertow.engines.llvm.lanes import Lanes
from undertow.engines.schedule.fusion import indices_of
from undertow.ir import memory
from undertow.ir.nodes import Op

MOST_SCALARS = 12  # so few can stay in registers from one cheap kernel to the next


class RowWriter(LoopWriter):
    def __init__(self, emitter: Emitter, kernel: Op) -> None:
        super().__init__(emitter, kernel)
        self.pieces: dict[int, int] = {}  # how many vectors of each width make a row
        self.partial_totals: dict[Op, dict[int, str]] = {}  # a slot for each width

    def plan(self) -> None:
        super().plan()
        length, totals = self.shape[-1], self.totals.items()
        if not isinstance(length, int) or length < SHORTEST_VECTOR or not self.has_plain_rows():
            return
        if any(total.depth < len(self.shape) and self.adds_in_order(op) for op, total in totals):
            return
        is_slow = any(op.primitive.elementwise and not op.primitive.cheap for op in self.ops)
        if len(self.shape) == 1 and length <= MOST_SCALARS and not is_slow:
            return
        values = (x for op in self.ops for x in (*op.operands, *op.results))
        itemsize = max((x.dtype.itemsize for x in values if x.is_array and x.is_inexact), default=8)
        width, rest = self.interleaving() * host_registers().bytes // itemsize, length
        while rest:
            if rest >= width:
                self.pieces[width], rest = divmod(rest, width)
            width = width // 2 if length < LONG_ROW else 1  # a long row's end is not worth the code
        for op, total in totals:
            if total.dtype.kind == "b":  # as wide as a comparison's result, which saves packing it
                dtype = np.dtype(f"u{itemsize}")
                slot = self.assembler.slot(register_type(dtype))
                self.totals[op] = replace(total, dtype=dtype, slot=slot)

    def has_plain_rows(self) -> bool:
        """Whether along a row each array is adjacent numbers, or one number that is not written."""
        for op in self.ops:
            arrays = [x for x in indices_of(op) if x.is_array]
            if any(x.op in self.ops or self.streams[x].strides[-1] != 0 for x in arrays):
                return False
            if op.primitive in (memory.store, memory.accumulate) and op not in self.totals:
                target = self.streams.get(op) or self.streams.get(op.operands[0])
                if target and target.strides[-1] == 0:
                    return False
        needs_indices = self.paddings or any(op.primitive is memory.iota for op in self.ops)
        return not needs_indices and all(s.strides[-1] in (0, 1) for s in self.streams.values())

    def hints(self, axis: int) -> list[str]:
        is_around_rows = self.pieces and axis < len(self.shape) - 1
        return AS_WRITTEN if is_around_rows else super().hints(axis)

    def write_row(self, outer: list[Integer]) -> None:
        if not self.pieces:
            super().write_row(outer)
        assembler, start = self.assembler, 0
        for width, count in self.pieces.items():
            with assembler.repeat(count, AS_WRITTEN if count > 2 else []) as k:
                self.numbers = Lanes(assembler, width) if width > 1 else assembler
                self.write_loops([*outer, assembler.add(start, assembler.multiply(k, width))])
            start += width * count
        self.numbers = assembler

    def start_total(self, total: Total) -> None:
        super().start_total(total)
        type, slots = register_type(total.dtype), {}
        for width in self.pieces:
            if width > 1:
                lanes = Lanes(self.assembler, width)
                slots[width] = self.assembler.slot(lanes.vector(type))
                lanes.set(type, slots[width], neutral(total.op, total.dtype))
        self.partial_totals[total.op] = slots

    def slot_of(self, total: Total) -> str:
        return self.partial_totals[total.op].get(self.numbers.lanes, total.slot)

    def value_of(self, total: Total) -> str:
        """Folds the widest vector in half, takes in the next, and so on."""
        type, slots = register_type(total.dtype), self.partial_totals[total.op]
        combined = functools.partial(self.combined, total, total.dtype)
        width, terms = max(slots, default=1), list[str]()
        while width > 1:
            self.numbers = lanes = Lanes(self.assembler, width)
            terms += [lanes.get(type, slots[width])] if width in slots else []
            width, terms = width // 2, lanes.halves(type, functools.reduce(combined, terms))
        self.numbers = self.assembler
        return functools.reduce(combined, [*terms, super().value_of(total)])
