"""One function that solves triangular systems of any size."""

from __future__ import annotations

from dataclasses import replace

from undertow.engines.cpu.products.tiling import Tiling
from undertow.engines.cpu.products.vectors import TileWriter
from undertow.engines.llvm.assembler import Assembler, Buffer, Integer

_VECTORS = 2


def call_substitution(
    assembler: Assembler, tiling: Tiling, a: Buffer, x: Buffer, lower: bool, unit: bool
) -> None:
    """Overwrites `x`, which has adjacent columns, with the solution for one triangle of `a`."""
    if not lower:  # read backwards, an upper triangle is a lower one
        a, x = _reversed(assembler, a, axes=2), _reversed(assembler, x, axes=1)
    arguments = [f"i64 {n}" for n in (*x.shape, int(unit))]
    arguments += [f"ptr {a.pointer}", *(f"i64 {stride}" for stride in a.strides)]
    _Substitution.call_from(
        assembler, tiling, *arguments, f"ptr {x.pointer}", f"i64 {x.strides[0]}"
    )


def _reversed(assembler: Assembler, matrix: Buffer, axes: int) -> Buffer:
    last = [assembler.add(n, -1) for n in matrix.shape[:axes]]
    backwards = [assembler.multiply(stride, -1) for stride in matrix.strides[:axes]]
    pointer = assembler.address(matrix, last, inbounds=False)
    return replace(matrix, pointer=pointer, strides=(*backwards, *matrix.strides[axes:]))


class _Substitution(TileWriter):
    function = "substitution"
    parameters = """i64 %rows, i64 %columns, i64 %unit, ptr %a, i64 %a_down, i64 %a_along,
        ptr noalias %x, i64 %x_down"""

    def body(self) -> None:
        tiling, lanes = self.tiling, self.lanes
        a = Buffer("%a", tiling.dtype, ("%rows", "%rows"), ("%a_down", "%a_along"))
        x = Buffer("%x", tiling.dtype, ("%rows", "%columns"), ("%x_down", 1))
        with self.pieces("%columns", _VECTORS * lanes) as (j, width):
            starts = range(0, _VECTORS * lanes, lanes)
            columns = [(self.add(j, v), self.mask(self.subtract(width, v))) for v in starts]
            with self.pieces("%rows", tiling.rows) as (i, height):
                rows = self.clamped(i, tiling.rows, height)
                sums = self.sums_of_products(replace(a, shape=("%rows", i)), rows, x, columns)
                self.triangle(a, x, rows, columns, sums)

    def triangle(
        self,
        a: Buffer,
        x: Buffer,
        rows: list[Integer],
        columns: list[tuple[Integer, str]],
        sums: list[list[str]],
    ) -> None:
        """Finishes a tile, given the sums over the rows above it."""
        vector, is_unit = self.vector, self.compare("ne", "%unit", 0)
        solved: list[list[str]] = []
        for i, row in zip(rows, sums):
            for earlier, solution in zip(rows, solved):
                self.add_multiple(row, self.load(a, [i, earlier]), solution)
            one, stored = f"{self.number} 1.0", f"{self.number} {self.load(a, [i, i])}"
            diagonal = self.splat(self.number, self.let(f"select i1 {is_unit}, {one}, {stored}"))
            remainders = [
                self.let(f"fsub {vector} {self.read(x, i, j, mask)}, {self.get(vector, total)}")
                for (j, mask), total in zip(columns, row)
            ]
            solved.append([self.let(f"fdiv {vector} {r}, {diagonal}") for r in remainders])
        # Repeats of the last row are wrong, so they go first and the true one overwrites them.
        for i, solution in reversed(list(zip(rows, solved))):
            for (j, mask), value in zip(columns, solution):
                self.write(x, i, j, value, mask)
