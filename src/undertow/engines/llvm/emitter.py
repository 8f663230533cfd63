"""What the writer of any operation can use: the values, memory and checks."""

from __future__ import annotations

from collections.abc import Sequence

from undertow.engines.llvm.allocation import Allocator
from undertow.engines.llvm.assembler import Buffer
from undertow.engines.llvm.core import Core
from undertow.engines.llvm.environment import Environment, Module
from undertow.ir.nodes import Value
from undertow.ir.subroutines import Subroutine


class Emitter(Environment):
    def __init__(
        self, module: Module, subroutine: Subroutine | None, contiguous: Sequence[bool] = ()
    ) -> None:
        super().__init__(module, subroutine, contiguous)
        self.core = Core(self)
        self.allocator = Allocator(self, self.core)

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
