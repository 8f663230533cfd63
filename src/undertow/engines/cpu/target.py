"""This process as a target: loops and threads, SciPy's compiled libraries, and NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.engines.cpu import blas, callbacks, jit, symbols
from undertow.engines.cpu.kernels.parallel import ParallelKernelWriter
from undertow.engines.cpu.objects import Objects, call_object, field, python
from undertow.engines.llvm.assembler import Buffer, Mathematics
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.target import Target
from undertow.ir.nodes import Op

INLINE_DATA = 4096  # bytes
_BY_BLAS = {
    "matmul": blas.write_matmul,
    "add_product": blas.write_add_product,
    "fortran": blas.write_call,
}


class Cpu(Target):
    """For one module."""

    def __init__(self) -> None:
        self.mathematics = Mathematics(jit.has_fused_multiply_add(), symbols.special_function)
        self.objects = Objects()
        self.callbacks: list[Op] = []  # those that call back into Python

    def write_kernel(self, emitter: Emitter, op: Op) -> None:
        ParallelKernelWriter(emitter, op).write()

    def write_library_call(self, emitter: Emitter, op: Op) -> None:
        _BY_BLAS.get(op.primitive.name, self.call_back)(emitter, op)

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
