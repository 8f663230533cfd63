"""What stands for each value of a function in its LLVM text."""

from __future__ import annotations

from collections.abc import Sequence

from undertow.engines.llvm.assembler import Assembler, Buffer, Integer, literal
from undertow.engines.schedule.rounding import Rounding
from undertow.engines.schedule.storage import Storage
from undertow.ir.nodes import Dim, Function, Value


class Environment:
    def __init__(self, function: Function, contiguous: Sequence[bool], is_observed: bool) -> None:
        self.function, self.assembler = function, Assembler()
        self.storage = Storage(function, contiguous)
        self.aliasing = self.storage.aliasing
        self.rounding = Rounding(function, self.aliasing, is_observed)
        self.scalars: dict[Value, str] = {}
        self.buffers: dict[Value, Buffer] = {}

    def scalar(self, value: Value) -> str:
        return (
            self.scalars[value] if value.constant is None else literal(value.constant, value.dtype)
        )

    def integer(self, n: Dim) -> Integer:
        if isinstance(n, int) or n.constant is not None:
            return n if isinstance(n, int) else int(n.constant)
        return self.scalars[n]

    def tag(self, value: Value) -> str:
        return self.assembler.tag(self.aliasing.group(value))
