"""What the writer of any operation can use: the values, memory, checks and calls to Python."""

from __future__ import annotations

from collections.abc import Sequence

from undertow.engines.cpu import callbacks
from undertow.engines.llvm.allocation import Allocator
from undertow.engines.llvm.assembler import Buffer
from undertow.engines.llvm.environment import Environment
from undertow.engines.llvm.interface import Interface
from undertow.ir.nodes import Function, Op, Value


class Emitter(Environment):
    def __init__(self, function: Function, contiguous: Sequence[bool], is_observed: bool) -> None:
        super().__init__(function, contiguous, is_observed)
        self.interface = Interface(self)
        self.allocator = Allocator(self, self.interface)
        self.callbacks: list[Op] = []  # those that call back into Python

    def allocate(self, value: Value) -> Buffer:
        buffer = self.allocator.allocate(value)
        if value.is_array:
            self.buffers[value] = buffer
        return buffer

    def dense(self, value: Value) -> Buffer:
        """The array itself if it is known to be in C order, else a copy that is."""
        source = self.buffers[value]
        if self.storage.is_contiguous(value):
            return source
        copy = self.allocator.scratch(source)
        with self.assembler.nest(source.shape) as index:
            self.assembler.store(copy, index, self.assembler.load(source, index))
        return copy

    def call_back(self, op: Op) -> None:
        """Lets NumPy run a primitive that has no machine code."""
        assembler, interface = self.assembler, self.interface
        self.callbacks.append(op)
        interface.stop_if_failed()  # Python must not see a value that a plain call never makes
        buffers = []
        for operand in op.operands:
            buffers.append(
                self.buffers.get(operand)
                or self.allocator.scratch(Buffer("", operand.dtype, (), ()))
            )
            if not operand.is_array:
                assembler.store(buffers[-1], (), self.scalar(operand))
        results = [self.allocate(result) for result in op.results]
        gil = interface.python("i32", "PyGILState_Ensure")
        outcome = interface.call_python(
            callbacks.evaluator(op),
            [word for x in (*buffers, *results) for word in interface.descriptor(x)],
        )
        interface.python("void", "Py_DecRef", f"ptr {outcome}")
        interface.python("void", "PyGILState_Release", f"i32 {gil}")
        interface.stop_if_raised(assembler.let(f"icmp ne ptr {outcome}, null"))
        for result, buffer in zip(op.results, results):
            if not result.is_array:
                self.scalars[result] = assembler.load(buffer)
