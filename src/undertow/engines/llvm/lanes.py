"""Lets code that writes instructions for one number write them for a vector of numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from undertow.engines.llvm.assembler import Assembler, Buffer, Integer, memory_type

_TYPE_OR_CONSTANT = re.compile(r"(?<![\w%@.])(?:(double|float|i\d+)|0x\w+|-?\d+|true|false)\b")


class Lanes(Assembler):
    """Adds to the function that `scalar` is writing. Every number stands for `lanes` of them.

    LLVM splits a vector into as many registers as it takes. Addresses stay scalars, and a buffer's
    last stride has to be 0 or 1.
    """

    def __init__(self, scalar: Assembler, lanes: int) -> None:
        vars(self).update(vars(scalar))
        self.scalar, self.lanes = scalar, lanes

    def vector(self, type: str) -> str:
        return f"<{self.lanes} x {type}>"

    def widened(self, text: str) -> str:
        """A constant has the type that was last named."""
        type = ""

        def widen(match: re.Match[str]) -> str:
            nonlocal type
            type = match[1] or type
            return self.vector(type) if match[1] else f"splat ({type} {match[0]})"

        return _TYPE_OR_CONSTANT.sub(widen, text)

    def let(self, instruction: str) -> str:
        return self.scalar.let(self.widened(instruction))

    def get(self, type: str, slot: str) -> str:
        return self.scalar.let(f"load {self.vector(type)}, ptr {slot}, align 8")

    def set(self, type: str, slot: str, value: Integer) -> None:
        self.do(f"store {self.widened(f'{type} {value}')}, ptr {slot}, align 8")

    def uniform(self, type: str, value: str) -> str:
        vector, let = self.vector(type), self.scalar.let
        first = let(f"insertelement {vector} poison, {type} {value}, i64 0")
        everywhere = f"{self.vector('i32')} zeroinitializer"
        return let(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")

    def call(self, returns: str, function: str, *arguments: str, **options: Any) -> str:
        """LLVM's own functions take vectors. Any other is called for each lane."""
        let, vector = self.scalar.let, self.vector(returns)
        if function.startswith("llvm."):
            stem, _, suffix = function.rpartition(".")
            return self._intrinsic(vector, f"{stem}.v{self.lanes}{suffix}", arguments)
        result = "poison"
        for lane in range(self.lanes):
            numbers = (
                f"{x.split()[0]} {let(f'extractelement {self.widened(x)}, i64 {lane}')}"
                for x in arguments
            )
            number = self.scalar.call(returns, function, *numbers, **options)
            result = let(f"insertelement {vector} {result}, {returns} {number}, i64 {lane}")
        return result

    def _intrinsic(self, returns: str, function: str, arguments: Sequence[str]) -> str:
        types = ", ".join(self.vector(x.split()[0]) for x in arguments)
        self.globals[function] = f"declare {returns} @{function}({types})"
        return self.scalar.let(f"call {returns} @{function}({self.widened(', '.join(arguments))})")

    def halves(self, type: str, vector: str) -> list[str]:
        """Those of two lanes are scalars."""
        whole, count, let = self.vector(type), self.lanes // 2, self.scalar.let
        if count == 1:
            return [let(f"extractelement {whole} {vector}, i64 {lane}") for lane in (0, 1)]
        return [self.shuffled(type, vector, "poison", range(k, k + count)) for k in (0, count)]

    def shuffled(self, type: str, a: str, b: str, chosen: Iterable[int], count: int = 0) -> str:
        """The chosen elements of two vectors side by side, which have `count` each, or `lanes`."""
        places, whole = [f"i32 {k}" for k in chosen], f"<{count or self.lanes} x {type}>"
        choice = f"<{len(places)} x i32> <{', '.join(places)}>"
        return self.scalar.let(f"shufflevector {whole} {a}, {whole} {b}, {choice}")

    def _place(self, buffer: Buffer, indices: Sequence[Integer]) -> str:
        address = self.scalar.address(buffer, indices)
        return f"ptr {address}, align {buffer.dtype.itemsize}{self.notes(buffer)}"

    def load(self, buffer: Buffer, indices: Sequence[Integer] = ()) -> str:
        type = memory_type(buffer.dtype)
        if buffer.strides[-1] == 0:
            number = self.scalar.load(buffer, indices)
            return self.uniform("i1" if buffer.dtype.kind == "b" else type, number)
        value = self.scalar.let(f"load {self.vector(type)}, {self._place(buffer, indices)}")
        return self.let(f"icmp ne i8 {value}, 0") if buffer.dtype.kind == "b" else value

    def store(self, buffer: Buffer, indices: Sequence[Integer], value: str) -> None:
        if buffer.dtype.kind == "b":
            value = self.let(f"zext i1 {value} to i8")
        number = self.widened(f"{memory_type(buffer.dtype)} {value}")
        self.do(f"store {number}, {self._place(buffer, indices)}")
