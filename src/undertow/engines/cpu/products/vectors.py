"""What the kernels share: vectors, masks and the loop that sums products in registers.

No access strays outside a matrix. A vector that would pass the last column is masked or moved
back, and a tile that passes the last row repeats that row. Every term is computed, so NaN spreads
as it should.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from undertow.engines.cpu import jit
from undertow.engines.cpu.products.tiling import Tiling
from undertow.engines.llvm.assembler import Assembler, Buffer, Integer, register_type

Columns = Sequence[tuple[Integer, str]]  # each vector's start, and its mask if it has one
_libraries: dict[tuple[str, Tiling], Any] = {}


class TileWriter(Assembler):
    """A subclass writes one function, which is compiled once for each tiling."""

    function: str
    parameters: str

    def __init__(self, tiling: Tiling) -> None:
        super().__init__()
        self.tiling, self.lanes = tiling, tiling.lanes
        self.number = register_type(tiling.dtype)
        self.vector = "%vector"
        self.globals["%vector"] = f"%vector = type <{self.lanes} x {self.number}>"
        self.globals["%flags"] = f"%flags = type <{self.lanes} x i1>"
        self.suffix = f"v{self.lanes}f{8 * tiling.dtype.itemsize}"

    def body(self) -> None:
        raise NotImplementedError

    def text(self) -> str:
        """Optimising for size keeps LLVM from unrolling, which would only slow the compilation."""
        self.body()
        self.do("ret void")
        return self.module(f"define void @{self.function}({self.parameters}) nounwind optsize")

    @classmethod
    def loaded(cls, tiling: Tiling) -> int:
        key = cls.function, tiling
        if key not in _libraries:  # if two threads get here, both use the library that is kept
            _libraries.setdefault(key, jit.load(cls(tiling).text(), {}, [cls.function]))
        return int(_libraries[key][cls.function])

    @classmethod
    def call_from(cls, caller: Assembler, tiling: Tiling, *arguments: str) -> None:
        address = functools.partial(cls.loaded, tiling)
        caller.call("void", f"{cls.function}_{tiling.dtype}", *arguments, address=address)

    def sums_of_products(
        self, a: Buffer, rows: Sequence[Integer], b: Buffer, columns: Columns
    ) -> list[list[str]]:
        """Slots that hold a tile of `a @ b`."""
        vector = self.vector
        sums = [[self.slot(vector, align=64) for _ in columns] for _ in rows]
        for row in sums:
            for total in row:
                self.set(vector, total, "zeroinitializer")
        left_rows = [self.at(a, [i]) for i in rows]
        with self.repeat(a.shape[1]) as k:
            right = [self.read(b, k, j, mask) for j, mask in columns]
            for left_row, row in zip(left_rows, sums):
                self.add_multiple(row, self.load(left_row, [k]), right)
        return sums

    def add_multiple(self, sums: Sequence[str], number: str, vectors: Sequence[str]) -> None:
        vector, factor = self.vector, self.splat(self.number, number)
        for total, other in zip(sums, vectors):
            terms = (f"{vector} {x}" for x in (factor, other, self.get(vector, total)))
            self.set(vector, total, self.call(vector, f"llvm.fmuladd.{self.suffix}", *terms))

    @contextmanager
    def pieces(self, length: Integer, most: Integer) -> Iterator[tuple[Integer, Integer]]:
        """A loop over the start and length of each piece."""
        with self.repeat(self.covering(length, most)) as index:
            start = self.multiply(index, most)
            yield start, self.least(self.subtract(length, start), most)

    def part(self, matrix: Buffer, i: Integer, j: Integer, *shape: Integer) -> Buffer:
        return replace(matrix, pointer=self.address(matrix, [i, j], inbounds=False), shape=shape)

    def clamped(self, start: Integer, count: int, available: Integer) -> list[Integer]:
        last = self.add(available, -1)
        return [self.add(start, self.least(step, last)) for step in range(count)]

    def subtract(self, a: Integer, b: Integer) -> str:
        return self.let(f"sub nsw i64 {a}, {b}")

    def covering(self, length: Integer, step: Integer) -> str:
        """The quotient, rounded up."""
        return self.let(f"udiv i64 {self.add(length, self.add(step, -1))}, {step}")

    def least(self, a: Integer, b: Integer) -> str:
        return self.call("i64", "llvm.smin.i64", f"i64 {a}", f"i64 {b}")

    def compare(self, test: str, a: Integer, b: Integer) -> str:
        return self.let(f"icmp {test} i64 {a}, {b}")

    def constants(self, type: str, numbers: list[int]) -> str:
        return f"<{self.lanes} x {type}> <{', '.join(f'{type} {n}' for n in numbers)}>"

    def splat(self, type: str, value: str) -> str:
        vector = f"<{self.lanes} x {type}>"
        first = self.let(f"insertelement {vector} poison, {type} {value}, i64 0")
        everywhere = self.constants("i32", [0] * self.lanes)
        return self.let(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")

    def mask(self, count: Integer) -> str:
        """Selects the first `count` lanes."""
        limit = self.splat("i32", self.let(f"trunc i64 {count} to i32"))
        return self.let(f"icmp slt {self.constants('i32', list(range(self.lanes)))}, {limit}")

    def read(self, matrix: Buffer, i: Integer, j: Integer, mask: str = "") -> str:
        pointer, align = self.address(matrix, [i, j], inbounds=False), self.tiling.dtype.itemsize
        if not mask:
            return self.let(f"load {self.vector}, ptr {pointer}, align {align}")
        arguments = f"ptr {pointer}", f"i32 {align}", f"%flags {mask}"
        function = f"llvm.masked.load.{self.suffix}.p0"
        return self.call(self.vector, function, *arguments, f"{self.vector} zeroinitializer")

    def write(self, matrix: Buffer, i: Integer, j: Integer, value: str, mask: str = "") -> None:
        pointer, align = self.address(matrix, [i, j], inbounds=False), self.tiling.dtype.itemsize
        if not mask:
            self.do(f"store {self.vector} {value}, ptr {pointer}, align {align}")
            return
        arguments = f"ptr {pointer}", f"i32 {align}", f"%flags {mask}"
        self.call(
            "void", f"llvm.masked.store.{self.suffix}.p0", f"{self.vector} {value}", *arguments
        )
