"""This process as a target: loops and threads, SciPy's compiled libraries, and NumPy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.engines.cpu import blas, callbacks, jit, numpy_routines, symbols
from undertow.engines.cpu.kernels.parallel import ParallelKernelWriter
from undertow.engines.cpu.objects import Objects, call_object, field, python
from undertow.engines.cpu.products.tiling import host_registers
from undertow.engines.cpu.trips.lanes import LaneWriter
from undertow.engines.cpu.trips.parallel import write_parallel
from undertow.engines.llvm import scalars
from undertow.engines.llvm.assembler import Assembler, Buffer, Mathematics
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.lowering import Lowering
from undertow.engines.llvm.target import Target
from undertow.engines.schedule.fusion import domain
from undertow.engines.schedule.rounding import Rounding
from undertow.engines.schedule.trips.costs import Processor
from undertow.ir import control
from undertow.ir.nodes import Op
from undertow.ir.subroutines import subroutine_of
from undertow.primitives.reductions import COMBINERS

INLINE_DATA = 4096  # bytes
_BY_LIBRARIES = {
    "matmul": blas.write_matmul,
    "add_product": blas.write_add_product,
    "fortran": blas.write_call,
    "fourier": numpy_routines.write_fourier,
    "draw": numpy_routines.write_draw,
}


class Cpu(Target):
    """For one module."""

    def __init__(self) -> None:
        self.mathematics = Mathematics(jit.has_fused_multiply_add(), symbols.special_function)
        self.objects = Objects()
        self.callbacks: list[Op] = []  # those that call back into Python

    def processor(self, assembler: Assembler, rounding: Rounding) -> Processor:
        def has_instructions(op: Op) -> bool:
            return scalars.rule_for(assembler, op, rounding) is not None

        def calls_out(op: Op) -> bool:
            if op.primitive.elementwise:
                return not has_instructions(op)
            if op.primitive.name in ("matmul", "add_product"):
                return not blas.is_ours(op)
            if op.primitive is control.call:
                return subroutine_of(op) is None
            return not (
                domain(op)
                or op.primitive in COMBINERS
                or hasattr(Lowering, f"on_{op.primitive.name}")
            )

        has_vector_form = functools.partial(scalars.has_vector_form, rounding=rounding)
        return Processor(host_registers().bytes // 8, has_instructions, has_vector_form, calls_out)

    def write_spread_loop(self, emitter: Lowering, op: Op) -> None:
        if op.attributes.get("parallel"):
            write_parallel(emitter, op)
        else:
            LaneWriter(emitter, op, self.processor(emitter.assembler, emitter.rounding)).write()

    def write_kernel(self, emitter: Emitter, op: Op) -> None:
        ParallelKernelWriter(emitter, op).write()

    def write_library_call(self, emitter: Emitter, op: Op) -> None:
        _BY_LIBRARIES.get(op.primitive.name, self.call_back)(emitter, op)

    def constant_data(self, emitter: Emitter, data: Any) -> str:
        assembler = emitter.assembler
        if data.nbytes <= INLINE_DATA:
            return assembler.bytes(data.tobytes())
        array = self.objects.kept(assembler, np.ascontiguousarray(data))
        return field(assembler, array, symbols.ARRAY_DATA)

    def call_back(self, emitter: Emitter, op: Op) -> None:
        """Lets NumPy run a primitive that has no machine code."""
        assembler, core = emitter.assembler, emitter.core
        self.callbacks.append(op)
        core.stop_if_failed()  # Python must not see a value that a plain call never makes
        buffers = []
        for x in op.operands:
            buffers.append(
                emitter.buffers.get(x) or emitter.allocator.scratch(Buffer("", x.dtype, (), ()))
            )
            if not x.is_array:
                assembler.store(buffers[-1], (), emitter.scalar(x))
        results = [emitter.allocate(result) for result in op.results]
        types = ([x.type.portable for x in values] for values in (op.operands, op.results))
        evaluate = self.objects.made(
            assembler, callbacks.evaluator, op.primitive, op.attributes, op.location, *types
        )
        gil = python(assembler, "i32", "PyGILState_Ensure")
        words = [number for x in (*buffers, *results) for number in core.descriptor(x)]
        outcome = call_object(assembler, evaluate, words)
        python(assembler, "void", "Py_DecRef", f"ptr {outcome}")
        python(assembler, "void", "PyGILState_Release", f"i32 {gil}")
        core.stop_if_raised(assembler.let(f"icmp ne ptr {outcome}, null"))
        for result, buffer in zip(op.results, results):
            if not result.is_array:
                emitter.scalars[result] = assembler.load(buffer)
