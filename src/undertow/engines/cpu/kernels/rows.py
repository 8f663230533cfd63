"""Writes a kernel's innermost loop in vectors, where its length is a constant.

LLVM's vectoriser leaves a short row, and the end of a longer one, to scalars. It also halves the
vectors of a single-precision loop that has a double-precision total. Here a row of 14 is vectors of
8, 4 and 2, and a total has a number for each lane until its last row is done.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from itertools import groupby

import numpy as np

from undertow.engines.cpu.kernels.loops import AS_WRITTEN, LONG_ROW, SHORTEST_VECTOR, LoopWriter
from undertow.engines.cpu.products.tiling import host_registers
from undertow.engines.llvm.assembler import Integer, literal, register_type
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.kernels import Total, neutral
from undertow.engines.llvm.lanes import Lanes
from undertow.engines.schedule.fusion import indices_of
from undertow.engines.schedule.stencils import padded
from undertow.ir import memory
from undertow.ir.nodes import Op

MOST_SCALARS = 12  # so few can stay in registers from one cheap kernel to the next
LONGEST_SHIFTED = 2**16


class RowWriter(LoopWriter):
    def __init__(self, emitter: Emitter, kernel: Op) -> None:
        super().__init__(emitter, kernel)
        self.pieces: dict[int, int] = {}  # how many vectors of each width make a row
        self.start = 0  # of the vectors that are being written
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
        while width > min((self.source_length(op) for op in self.paddings), default=width):
            width //= 2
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
        needs_indices = any(op.primitive is memory.iota for op in self.ops)
        if not all(0 < self.source_length(op) <= LONGEST_SHIFTED for op in self.paddings):
            return False
        return not needs_indices and all(s.strides[-1] in (0, 1) for s in self.streams.values())

    def source_length(self, op: Op) -> int:
        """Of a shifted array's rows. Zero unless it is a constant, and they are contiguous."""
        source = self.streams[op.operands[0]]
        return n if isinstance(n := source.shape[-1], int) and source.strides[-1] == 1 else 0

    def sources(self, op: Op, start: int, width: int) -> list[int | None]:
        """For each place of a shifted row from `start` on, the one in its source."""
        n, first = self.source_length(op), start - op.attributes["before"][-1]
        places = range(first, first + width)
        return [k % n if op.primitive is not padded or 0 <= k < n else None for k in places]

    def course(self, start: int, width: int) -> list[object]:
        """Equal for two vectors of a row that the same instructions can read."""
        found: list[object] = []
        for op in self.paddings:
            first, *_, last = [*self.sources(op, start, 1), *self.sources(op, start + width - 1, 1)]
            is_straight = first is not None and last == first + width - 1
            found.append(first - start if first is not None and is_straight else ("edge", start))
        return found

    def padded_element(self, op: Op, index: list[Integer]) -> str:
        if not self.pieces:
            return super().padded_element(op, index)
        assembler, numbers, source = self.assembler, self.numbers, self.streams[op.operands[0]]
        n, width = self.source_length(op), numbers.lanes
        pointer = assembler.address(source, self.shifted(op, index[:-1]), inbounds=False)
        if op.primitive is padded and len(index) > 1:
            zeros, is_inside = (
                assembler.zeros(n * source.dtype.itemsize),
                self.is_inside(op, index[:-1]),
            )
            pointer = assembler.let(f"select i1 {is_inside}, ptr {pointer}, ptr {zeros}")
        row, places = (
            replace(source, pointer=pointer, strides=(1,)),
            self.sources(op, self.start, width),
        )
        if (first := places[0]) is not None and places[-1] == first + width - 1:
            return numbers.load(row, [assembler.add(index[-1], first - self.start)])
        if not isinstance(numbers, Lanes):
            return literal(0, source.dtype)
        type, known = register_type(source.dtype), [k for k in places if k is not None]
        if op.primitive is padded:  # the vector reaches over one end
            offset = min([*known, n - width])
            chosen = [width if k is None else k - offset for k in places]
            return numbers.shuffled(type, numbers.load(row, [offset]), "zeroinitializer", chosen)
        chosen = [k - (n - width) if k >= known[0] else k + width for k in known]
        return numbers.shuffled(
            type, numbers.load(row, [n - width]), numbers.load(row, [0]), chosen
        )

    def hints(self, axis: int) -> list[str]:
        is_around_rows = self.pieces and axis < len(self.shape) - 1
        return AS_WRITTEN if is_around_rows else super().hints(axis)

    def write_loops(self, index: list[Integer]) -> None:
        if not (self.is_jammed and self.pieces) or len(index) < len(self.shape) - 2:
            super().write_loops(index)
        elif len(index) < len(self.shape):
            self.write_row([*index, 0])
        else:
            for k in range(int(self.shape[-2])):
                self.write_step([*index[:-2], k, index[-1]])

    def write_row(self, outer: list[Integer]) -> None:
        if not self.pieces:
            super().write_row(outer)
        assembler, self.start = self.assembler, 0
        for width, count in self.pieces.items():
            starts = range(self.start, self.start + width * count, width)
            course = functools.partial(self.course, width=width)
            for n in (
                [len([*run]) for _, run in groupby(starts, course)] if self.paddings else [count]
            ):
                with assembler.repeat(n, AS_WRITTEN if n > 2 else []) as k:
                    self.numbers = Lanes(assembler, width) if width > 1 else assembler
                    position = assembler.add(self.start, assembler.multiply(k, width))
                    self.write_loops([*outer, position])
                self.start += width * n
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
