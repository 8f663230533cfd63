"""One function that multiplies matrices of any size."""

from __future__ import annotations

from dataclasses import replace

from undertow.engines.cpu.products.tiling import Tiling
from undertow.engines.cpu.products.vectors import Columns, TileWriter
from undertow.engines.llvm.assembler import Assembler, Buffer, Integer

_ROWS_THAT_REPAY_PACKING = 24
_CACHE_LINE = 64


def call_product(
    assembler: Assembler, tiling: Tiling, out: Buffer, a: Buffer, b: Buffer, adds: bool
) -> None:
    """`out = a @ b`, or with `adds`, `out += a @ b`.

    `out` has adjacent columns. `b` has adjacent columns or adjacent rows. `a` has any strides.
    """
    arguments = [f"i64 {n}" for n in (*out.shape, a.shape[1], int(adds))]
    for matrix, strides in ((out, out.strides[:1]), (a, a.strides), (b, b.strides)):
        arguments += [f"ptr {matrix.pointer}", *(f"i64 {stride}" for stride in strides)]
    _Product.call_from(assembler, tiling, *arguments)


class _Product(TileWriter):
    function = "product"
    parameters = """i64 %rows, i64 %columns, i64 %depth, i64 %adds, ptr noalias %out, i64 %out_down,
        ptr %a, i64 %a_down, i64 %a_along, ptr %b, i64 %b_down, i64 %b_along"""

    def body(self) -> None:
        tiling, dtype = self.tiling, self.tiling.dtype
        out = Buffer("%out", dtype, ("%rows", "%columns"), ("%out_down", 1))
        a = Buffer("%a", dtype, ("%rows", "%depth"), ("%a_down", "%a_along"))
        b = Buffer("%b", dtype, ("%depth", "%columns"), ("%b_down", "%b_along"))
        # With no depth there is still one pass, which writes the zeros.
        passes = self.call("i64", "llvm.smax.i64", "i64 %depth", "i64 1")
        most = self.covering(passes, self.covering(passes, tiling.depth))  # passes of even depth
        with (
            self.pieces("%rows", tiling.height) as (i, rows),
            self.pieces(passes, most) as (k, _),
            self.pieces("%columns", tiling.columns) as (j, columns),
        ):
            depth = self.least(self.subtract("%depth", k), most)
            panel = self.panel(self.part(b, k, j, depth, columns), rows)
            adds = self.compare("ne", self.let(f"or i64 %adds, {k}"), 0)
            self.strip(
                self.part(out, i, j, rows, columns), self.part(a, i, k, rows, depth), panel, adds
            )

    def panel(self, b: Buffer, rows: Integer) -> Buffer:
        """`b`, or a copy, from which whole vectors can be read."""
        tiling = self.tiling
        memory = self.slot(f"[{tiling.depth * tiling.columns} x {self.number}]", align=64)
        packed = replace(b, pointer=memory, strides=(tiling.columns, 1))
        is_narrow = self.compare("slt", b.shape[1], self.lanes)
        is_reused = self.compare("sge", rows, _ROWS_THAT_REPAY_PACKING)
        is_transposed = self.compare("ne", b.strides[1], 1)
        packs = self.let(f"or i1 {self.let(f'or i1 {is_narrow}, {is_reused}')}, {is_transposed}")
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
            self.prefetch_next(b, k)

    def prefetch_next(self, strip: Buffer, i: Integer) -> None:
        """Asks for a row of the next strip, as processors do not foresee a walk down columns."""
        width = self.tiling.columns
        for j in range(width, 2 * width, _CACHE_LINE // self.tiling.dtype.itemsize):
            pointer = self.address(strip, [i, j], inbounds=False)
            self.call("void", "llvm.prefetch.p0", f"ptr {pointer}", "i32 0", "i32 2", "i32 1")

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
        """Covers `out` with the narrowest tiles that span it.

        Masked stores are slow on some processors. So the last vector steps back to end at the
        last column, and only a strip narrower than one vector has a mask.
        """
        width, lanes = out.shape[1], self.lanes
        needed = self.covering(width, lanes)
        needed = self.let(f"select i1 {self.compare('slt', width, lanes)}, i64 0, i64 {needed}")
        with self.when(self.compare("eq", needed, 0)):
            self.tiles(out, a, panel, adds, [(0, self.mask(width))])
        for vectors in range(1, self.tiling.vectors + 1):
            with self.when(self.compare("eq", needed, vectors)):
                starts = [*range(0, (vectors - 1) * lanes, lanes), self.add(width, -lanes)]
                self.tiles(out, a, panel, adds, [(j, "") for j in starts])

    def tiles(self, out: Buffer, a: Buffer, panel: Buffer, adds: str, columns: Columns) -> None:
        """The last may be half as tall."""
        tall, short = self.tiling.rows, self.tiling.rows // 2
        with self.pieces(out.shape[0], tall) as (i, rows):
            for test, height in (("sgt", tall), ("sle", short)):
                with self.when(self.compare(test, rows, short)):
                    self.tile(out, a, panel, adds, self.clamped(i, height, rows), columns)

    def tile(
        self,
        out: Buffer,
        a: Buffer,
        panel: Buffer,
        adds: str,
        rows: list[Integer],
        columns: Columns,
    ) -> None:
        """A repeated element is written twice, with the same number, after all have been read."""
        vector = self.vector
        for i in rows:
            self.prefetch_next(out, i)
        sums = self.sums_of_products(a, rows, panel, [(j, "") for j, _ in columns])
        places = [(i, *column, x) for i, row in zip(rows, sums) for column, x in zip(columns, row)]
        with self.when(adds):
            for i, j, mask, total in places:
                old, new = self.read(out, i, j, mask), self.get(vector, total)
                self.set(vector, total, self.let(f"fadd {vector} {old}, {new}"))
        for i, j, mask, total in places:
            self.write(out, i, j, self.get(vector, total), mask)
