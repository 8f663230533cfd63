"""One function that multiplies matrices of any size, written as LLVM text.

No access strays outside a matrix. A vector that passes the last column is masked, and a tile
that passes the last row repeats that row. Every term is computed, so NaN spreads as it should.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from undertow.native import llvm
from undertow.native.assembler import Assembler, Buffer, Integer, register_type
from undertow.native.products.tiling import Tiling

# `out` has adjacent columns. `b` has adjacent columns or adjacent rows. `a` has any strides.
# Optimising for size keeps LLVM from unrolling, which would only slow the compilation.
_HEADER = """define void @product(i64 %rows, i64 %columns, i64 %depth, i64 %adds,
    ptr noalias %out, i64 %out_down, ptr %a, i64 %a_down, i64 %a_along,
    ptr %b, i64 %b_down, i64 %b_along) nounwind optsize"""
_ROWS_THAT_REPAY_PACKING = 48
_libraries: dict[Tiling, Any] = {}


def call_kernel(
    assembler: Assembler, tiling: Tiling, out: Buffer, a: Buffer, b: Buffer, adds: bool
) -> None:
    """`out = a @ b`, or with `adds`, `out += a @ b`."""
    if tiling not in _libraries:  # if two threads get here, both use the library that is kept
        _libraries.setdefault(tiling, llvm.load(_Writer(tiling).module(), {}, ["product"]))
    arguments = [f"i64 {n}" for n in (*out.shape, a.shape[1], int(adds))]
    for matrix, strides in ((out, out.strides[:1]), (a, a.strides), (b, b.strides)):
        arguments += [f"ptr {matrix.pointer}", *(f"i64 {stride}" for stride in strides)]
    assembler.call(
        "void", f"product_{out.dtype}", *arguments, address=_libraries[tiling]["product"]
    )


class _Writer(Assembler):
    def __init__(self, tiling: Tiling) -> None:
        super().__init__()
        self.tiling, self.lanes = tiling, tiling.lanes
        self.number = register_type(tiling.dtype)
        self.vector = "%vector"
        self.globals["%vector"] = f"%vector = type <{self.lanes} x {self.number}>"
        self.globals["%flags"] = f"%flags = type <{self.lanes} x i1>"
        self.suffix = f"v{self.lanes}f{8 * tiling.dtype.itemsize}"

    def module(self, header: str = _HEADER) -> str:
        tiling, dtype = self.tiling, self.tiling.dtype
        out = Buffer("%out", dtype, ("%rows", "%columns"), ("%out_down", 1))
        a = Buffer("%a", dtype, ("%rows", "%depth"), ("%a_down", "%a_along"))
        b = Buffer("%b", dtype, ("%depth", "%columns"), ("%b_down", "%b_along"))
        # With no depth there is still one pass, which writes the zeros.
        passes = self.call("i64", "llvm.smax.i64", "i64 %depth", "i64 1")
        with (
            self.pieces("%rows", tiling.height) as (i, rows),
            self.pieces(passes, tiling.depth) as (k, _),
            self.pieces("%columns", tiling.columns) as (j, columns),
        ):
            depth = self.least(self.subtract("%depth", k), tiling.depth)
            panel = self.panel(self.part(b, k, j, depth, columns), rows)
            adds = self.compare("ne", self.let(f"or i64 %adds, {k}"), 0)
            self.strip(
                self.part(out, i, j, rows, columns), self.part(a, i, k, rows, depth), panel, adds
            )
        self.do("ret void")
        return super().module(header)

    def panel(self, b: Buffer, rows: Integer) -> Buffer:
        """`b`, or a copy, from which whole vectors can be read."""
        tiling = self.tiling
        memory = self.slot(f"[{tiling.depth * tiling.columns} x {self.number}]", align=64)
        packed = replace(b, pointer=memory, strides=(tiling.columns, 1))
        is_ragged = self.compare("ne", self.let(f"urem i64 {b.shape[1]}, {self.lanes}"), 0)
        is_reused = self.compare("sge", rows, _ROWS_THAT_REPAY_PACKING)
        is_transposed = self.compare("ne", b.strides[1], 1)
        packs = self.let(f"or i1 {self.let(f'or i1 {is_ragged}, {is_reused}')}, {is_transposed}")
        with self.when(packs):
            with self.when(is_transposed):
                self.pack_columns(packed, replace(b, strides=(1, b.strides[1])))
            with self.when(self.compare("eq", b.strides[1], 1)):
                self.pack_rows(packed, replace(b, strides=(b.strides[0], 1)))
        pointer = self.let(f"select i1 {packs}, ptr {memory}, ptr {b.pointer}")
        down = self.let(f"select i1 {packs}, i64 {tiling.columns}, i64 {b.strides[0]}")
        return replace(b, pointer=pointer, strides=(down, 1))

    def pack_rows(self, packed: Buffer, b: Buffer) -> None:
        starts = range(0, self.tiling.columns, self.lanes)
        masks = [self.mask(self.subtract(b.shape[1], j)) for j in starts]
        with self.repeat(b.shape[0]) as k:
            for j, mask in zip(starts, masks):
                self.write(packed, k, j, self.read(b, k, j, mask))

    def pack_columns(self, packed: Buffer, b: Buffer) -> None:
        """Transposes squares in registers. Interleaving the halves log2(lanes) times does it."""
        lanes, half = self.lanes, self.lanes // 2
        interleavings = [
            self.constants("i32", [start + lane // 2 + lane % 2 * lanes for lane in range(lanes)])
            for start in (0, half)
        ]
        with self.pieces(b.shape[1], lanes) as (j, width):
            columns = self.clamped(j, lanes, width)
            with self.pieces(b.shape[0], lanes) as (k, depth):
                mask = self.mask(depth)
                square = [self.read(b, k, column, mask) for column in columns]
                for _ in range(half.bit_length()):
                    square = [
                        self.let(f"shufflevector {self.vector} {x}, {self.vector} {y}, {order}")
                        for x, y in zip(square[:half], square[half:])
                        for order in interleavings
                    ]
                for row, vector in enumerate(square):
                    self.write(packed, self.add(k, row), j, vector)

    def strip(self, out: Buffer, a: Buffer, panel: Buffer, adds: str) -> None:
        """Covers `out` with the narrowest tiles that span it. The last may be half as tall."""
        tall, short = self.tiling.rows, self.tiling.rows // 2
        needed = self.let(f"udiv i64 {self.add(out.shape[1], self.lanes - 1)}, {self.lanes}")
        for vectors in range(1, self.tiling.vectors + 1):
            with self.when(self.compare("eq", needed, vectors)):
                last = self.mask(self.subtract(out.shape[1], (vectors - 1) * self.lanes))
                masks = [*[""] * (vectors - 1), last]
                with self.pieces(out.shape[0], tall) as (i, rows):
                    for test, height in (("sgt", tall), ("sle", short)):
                        with self.when(self.compare(test, rows, short)):
                            self.tile(out, a, panel, adds, self.clamped(i, height, rows), masks)

    def tile(
        self,
        out: Buffer,
        a: Buffer,
        panel: Buffer,
        adds: str,
        rows: list[Integer],
        masks: list[str],
    ) -> None:
        """A repeated row is written twice, with the same numbers, after all have been read."""
        vector, starts = self.vector, [v * self.lanes for v in range(len(masks))]
        sums = [[self.slot(vector) for _ in masks] for _ in rows]
        places = [(i, *place) for i, row in zip(rows, sums) for place in zip(starts, masks, row)]
        for *_, total in places:
            self.set(vector, total, "zeroinitializer")
        left_rows = [self.at(a, [i]) for i in rows]
        with self.repeat(a.shape[1]) as k:
            right = [self.read(panel, k, j) for j in starts]
            for left_row, row in zip(left_rows, sums):
                left = self.splat(self.number, self.load(left_row, [k]))
                for factor, total in zip(right, row):
                    terms = (f"{vector} {x}" for x in (left, factor, self.get(vector, total)))
                    self.set(
                        vector, total, self.call(vector, f"llvm.fmuladd.{self.suffix}", *terms)
                    )
        with self.when(adds):
            for i, j, mask, total in places:
                old, new = self.read(out, i, j, mask), self.get(vector, total)
                self.set(vector, total, self.let(f"fadd {vector} {old}, {new}"))
        for i, j, mask, total in places:
            self.write(out, i, j, self.get(vector, total), mask)

    @contextmanager
    def pieces(self, length: Integer, most: int) -> Iterator[tuple[Integer, Integer]]:
        """A loop over the start and length of each piece."""
        with self.repeat(self.let(f"udiv i64 {self.add(length, most - 1)}, {most}")) as index:
            start = self.multiply(index, most)
            yield start, self.least(self.subtract(length, start), most)

    def part(self, matrix: Buffer, i: Integer, j: Integer, *shape: Integer) -> Buffer:
        return replace(matrix, pointer=self.address(matrix, [i, j], inbounds=False), shape=shape)

    def clamped(self, start: Integer, count: int, available: Integer) -> list[Integer]:
        last = self.add(available, -1)
        return [self.add(start, self.least(step, last)) for step in range(count)]

    def subtract(self, a: Integer, b: Integer) -> str:
        return self.let(f"sub nsw i64 {a}, {b}")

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
