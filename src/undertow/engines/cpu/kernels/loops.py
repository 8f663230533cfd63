"""Writes the loop nest of one kernel, for LLVM to vectorise."""

from __future__ import annotations

import math

from undertow.engines.cpu.kernels.nests import Nest
from undertow.engines.cpu.products.tiling import AVX512, host_registers
from undertow.engines.llvm.assembler import Integer
from undertow.ir import memory
from undertow.primitives.reductions import COMBINERS

TINY = 64  # elements of a kernel that LLVM should unroll into registers
SHORTEST_VECTOR = 6
WIDEST_VECTOR = 8
LONGEST_MASKED = 16
LONG_ROW = 512
AS_WRITTEN = ["unroll.disable", "vectorize.enable, i1 false"]  # hints for a loop


class LoopWriter(Nest):
    def plan(self) -> None:
        for op in self.ops:
            self.add_streams(op)
        if not self.paddings:  # which need their indices
            self.arrange(may_reorder=not self.keeps_order())
        for op in self.ops:
            self.plan_total(op)

    def write(self) -> None:
        self.plan()
        outer = self.assembler.access_group
        self.assembler.access_group = (
            self.assembler.new_group() if self.has_independent_steps() else ""
        )
        self.write_nest()
        self.assembler.access_group = outer
        for op in self.ops:
            if op.primitive in COMBINERS and not op.result.is_array:
                self.emitter.scalars[self.outputs[op.result]] = self.assembler.load(
                    self.streams[op]
                )

    def write_nest(self) -> None:
        self.write_loops([])

    def write_loops(self, index: list[Integer]) -> None:
        totals = [t for t in self.totals.values() if t.depth == len(index) < len(self.shape)]
        for total in totals:
            self.start_total(total)
        if len(index) == len(self.shape) - 1:
            self.write_row(index)
        elif len(index) < len(self.shape):
            with self.assembler.repeat(self.shape[len(index)], self.hints(len(index))) as position:
                self.write_loops([*index, position])
        else:
            self.write_step(index)
        for total in totals:
            self.finish_total(total, index)

    def write_row(self, outer: list[Integer]) -> None:
        if self.paddings:
            self.write_padded_row(outer)
            return
        with self.assembler.repeat(self.shape[-1], self.hints(len(outer))) as position:
            self.write_loops([*outer, position])

    def is_tiny(self) -> bool:
        return math.prod(m if isinstance(m, int) else math.inf for m in self.shape) <= TINY

    def hints(self, axis: int) -> list[str]:
        """Left alone, LLVM unrolls short rows into scalars, and leaves long remainders to them."""
        n, is_innermost = self.shape[axis], axis == len(self.shape) - 1
        if self.is_tiny():
            return []
        inner = self.shape[-1]
        if isinstance(inner, int) and inner < SHORTEST_VECTOR:
            return []
        sinks = [
            op for op in self.ops if op.primitive in COMBINERS or op.primitive is memory.accumulate
        ]
        is_ragged = isinstance(inner, int) and inner <= LONGEST_MASKED and inner % WIDEST_VECTOR
        if is_ragged and sinks:
            # Scalars in registers beat a masked store that the next row has to load.
            return ["unroll.full"] if is_innermost else AS_WRITTEN
        if not is_innermost:
            return ["unroll.disable"]
        is_short = isinstance(n, int) and n <= LONGEST_MASKED
        if is_short and not self.totals and host_registers() == AVX512:  # see `Assembler.fence`
            return [
                "unroll.disable",
                "interleave.count, i32 1",
                "vectorize.predicate.enable, i1 true",
            ]
        group = self.assembler.access_group  # spares LLVM its run-time tests for overlap
        return [
            f"interleave.count, i32 {self.interleaving()}",
            *([f"parallel_accesses, {group}"] if group else []),
        ]

    def interleaving(self) -> int:
        """How many registers a step fills, so that one's latency hides behind the others'."""
        n = self.shape[-1]
        if not isinstance(n, int):
            return 1 if len(self.shape) > 1 else 2  # a row is probably short
        return 4 if n >= LONG_ROW and len(self.ops) <= 12 else 2

    def write_padded_row(self, outer: list[Integer]) -> None:
        """The middle of the row needs no tests, and vectorises. Its ends are done one by one."""
        assembler, length = self.assembler, self.shape[-1]
        start = max(0, *(op.attributes["before"][-1] for op in self.paddings))
        end, is_crossed = length, "true"
        for op in self.paddings:
            reach = assembler.add(
                self.streams[op.operands[0]].shape[-1], op.attributes["before"][-1]
            )
            end = assembler.call("i64", "llvm.smin.i64", f"i64 {end}", f"i64 {reach}")
            is_crossed = assembler.let(f"and i1 {is_crossed}, {self.is_inside(op, outer)}")
        width = assembler.call("i64", "llvm.smax.i64", f"i64 {assembler.add(end, -start)}", "i64 0")
        self.is_interior = True
        with assembler.when(is_crossed), assembler.repeat(width, self.hints(len(outer))) as k:
            self.write_loops([*outer, assembler.add(k, start)])
        self.is_interior = False
        done = assembler.let(f"select i1 {is_crossed}, i64 {width}, i64 0")
        rest = assembler.let(f"sub i64 {length}, {done}")
        with assembler.repeat(rest, AS_WRITTEN) as k:
            is_before = assembler.let(f"icmp slt i64 {k}, {start}")
            self.write_loops(
                [
                    *outer,
                    assembler.let(f"select i1 {is_before}, i64 {k}, i64 {assembler.add(k, done)}"),
                ]
            )
