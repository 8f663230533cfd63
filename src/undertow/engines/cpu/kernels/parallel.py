"""Writes a kernel as chunks of its outermost loop, or as a function, where either repays."""

from __future__ import annotations

from dataclasses import replace

from undertow.engines.cpu import threads
from undertow.engines.cpu.kernels.loops import AS_WRITTEN
from undertow.engines.cpu.kernels.rows import RowWriter
from undertow.engines.llvm.assembler import Buffer, Integer, register_type
from undertow.engines.llvm.lowering import MOST_OPTIMISED

STREAM_COST, FUNCTION_COST = 4, 16
MANY_KERNELS = 200  # LLVM's time grows faster than the length of one function
MOST_CHUNKS = 128
WORK_PER_CHUNK = 250_000  # cheap operations. Less does not repay handing it over.
ALIGNMENT = 64  # elements, so that no two chunks share a cache line


class ParallelKernelWriter(RowWriter):
    def cost(self) -> int:
        """Of one step, in cheap operations. A stream that repeats stays in the cache."""
        streaming = sum(0 not in stream.strides for stream in self.streams.values())
        slow = sum(op.primitive.elementwise and not op.primitive.cheap for op in self.ops)
        return len(self.ops) + STREAM_COST * streaming + FUNCTION_COST * slow

    def is_worth_spreading(self) -> bool:
        if (self.paddings and len(self.shape) == 1) or not self.has_independent_steps():
            return False
        if any(
            total.depth and self.target_of(total.op).strides[0] == 0
            for total in self.totals.values()
        ):
            return False
        if not all(isinstance(n, int) for n in self.shape):
            return not self.emitter.aliasing.loops[self.ops[0]]  # decided at run time
        return int(self.work()) >= 2 * WORK_PER_CHUNK

    def work(self) -> Integer:
        total: Integer = self.cost()
        for n in self.shape:
            total = self.assembler.multiply(total, n)
        return total

    def captured(self) -> dict[str, str]:
        emitter = self.emitter
        operands = [x for op in self.ops for x in op.operands]
        buffers = [
            *self.streams.values(),
            *(emitter.buffers[x] for x in operands if x in emitter.buffers),
        ]
        integers = [*self.shape, *(n for buffer in buffers for n in buffer.strides)]
        integers += [n for op in self.paddings for n in self.streams[op.operands[0]].shape]
        return {
            **{str(n): "i64" for n in integers},
            **{buffer.pointer: "ptr" for buffer in buffers},
            **{emitter.scalar(x): register_type(x.dtype) for x in operands if not x.is_array},
        }

    def renew_totals(self) -> None:
        """For the function that is being written now."""
        self.totals = {
            op: replace(t, slot=self.assembler.slot(register_type(t.dtype)))
            for op, t in self.totals.items()
        }

    def write_nest(self) -> None:
        if self.is_worth_spreading():
            self.write_chunks()
        elif self.is_worth_a_call():
            self.write_apart()
        else:
            super().write_nest()

    def is_worth_a_call(self) -> bool:
        has_loops = bool(self.pieces) or not self.is_tiny()
        most = MANY_KERNELS if has_loops else MOST_OPTIMISED
        return self.emitter.kernel_count > most and not self.paddings

    def write_apart(self) -> None:
        """Kernels that differ only in their arrays and numbers share one function."""
        assembler, name = self.assembler, "@" + self.assembler.name("kernel")[1:]
        given = [f"{type} {x}" for x, type in self.captured().items() if x.startswith("%")]
        parameters = given.copy()
        for x in (x for op in self.ops for x in op.operands if x.constant is not None):
            if x.is_inexact and x not in self.passed:
                self.passed[x] = assembler.name("c")
                given.append(f"{register_type(x.dtype)} {self.emitter.scalar(x)}")
                parameters.append(f"{register_type(x.dtype)} {self.passed[x]}")
        with assembler.apart(name, parameters, "noinline"):
            self.renew_totals()
            super().write_nest()
        assembler.do(f"call void {assembler.shared(name)}({', '.join(given)})")

    def write_chunks(self) -> None:
        assembler, length = self.assembler, self.shape[0]
        chunks = assembler.let(f"udiv i64 {self.work()}, {WORK_PER_CHUNK}")
        for name, bound in (("smin", MOST_CHUNKS), ("smin", length), ("smax", 1)):
            chunks = assembler.call("i64", f"llvm.{name}.i64", f"i64 {chunks}", f"i64 {bound}")
        unit = ALIGNMENT if len(self.shape) == 1 else 1
        last = assembler.add(length, -1)
        step = assembler.let(f"sdiv i64 {last}, {assembler.multiply(chunks, unit)}")
        span = assembler.multiply(assembler.add(step, 1), unit)
        overall = [total for total in self.totals.values() if not total.depth]
        parts = {
            t.op: Buffer(assembler.slot(f"[{MOST_CHUNKS} x i64]"), t.dtype, (), (1,))
            for t in overall
        }
        captured = {
            **self.captured(),
            str(span): "i64",
            **{part.pointer: "ptr" for part in parts.values()},
        }
        with threads.for_each_chunk(assembler, captured, chunks) as chunk:
            self.renew_totals()
            start = assembler.multiply(chunk, span)
            rest = assembler.let(f"sub i64 {length}, {start}")
            for total in overall:
                self.start_total(self.totals[total.op])
            size = assembler.call("i64", "llvm.smin.i64", f"i64 {span}", f"i64 {rest}")
            with assembler.repeat(size, self.hints(0)) as k:
                self.write_loops([assembler.add(start, k)])
            for total in overall:
                assembler.store(
                    parts[total.op],
                    [chunk],
                    self.value_of(self.totals[total.op]),
                )
        for total in overall:
            self.start_total(total)
            with assembler.repeat(chunks, AS_WRITTEN) as k:
                self.add_to_total(total, assembler.load(parts[total.op], [k]))
            self.finish_total(total, [])
