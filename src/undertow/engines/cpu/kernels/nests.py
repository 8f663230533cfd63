"""Orders, merges and tiles a kernel's loops, by how its arrays lie in memory."""

from __future__ import annotations

from dataclasses import replace

from undertow.engines.llvm.assembler import Buffer, Integer
from undertow.engines.llvm.kernels import KernelBody
from undertow.ir.analysis.aliasing import written_by
from undertow.primitives.reductions import COMBINERS

TILE = 16, 8
MOST_JAMMED = 64  # operations, when unrolled


def _crowds_the_cache(stream: Buffer) -> bool:
    """A step that is a multiple of a large power of two reaches few of the cache's sets."""
    step = stream.strides[-1]
    return isinstance(step, int) and step != 0 and step * stream.dtype.itemsize % 512 == 0


def _runs_on(outer: Integer, step: Integer, n: Integer) -> bool:
    if isinstance(step, int) and isinstance(n, int):
        return outer == step * n
    return outer == n if step == 1 else outer == step == 0


class Nest(KernelBody):
    is_jammed = False

    def arrange(self, may_reorder: bool) -> None:
        if may_reorder:
            self.order_loops()
        self.merge_loops()
        self.is_jammed = may_reorder and self.jam_a_loop()
        if may_reorder and not self.is_jammed:
            self.tile_loops()

    def jam_a_loop(self) -> bool:
        """Puts beside the row a short axis that all the results sum over, as a filter's taps are.

        Unrolled there, it keeps each vector of sums in a register.
        """
        sums = [op for op in self.ops if op.primitive in COMBINERS]
        if not sums or len(self.outputs) > len(sums) or any(map(written_by, self.ops)):
            return False
        *outer, inner = range(len(self.shape))
        for axis in reversed(outer):
            n, targets = self.shape[axis], [self.streams[op].strides for op in sums]
            is_short = isinstance(n, int) and n > 1 and n * len(self.ops) <= MOST_JAMMED
            if is_short and all(x[axis] == 0 and x[inner] == 1 for x in targets):
                order = [*(k for k in outer if k != axis), axis, inner]
                self.keep_axes(order, [self.shape[k] for k in order])
                return True
        return False

    def order_loops(self) -> None:
        """Puts innermost the axis along which most streams are contiguous."""

        def cost(axis: int) -> int:
            return sum(stream.strides[axis] not in (0, 1, -1) for stream in self.streams.values())

        order = sorted(
            range(len(self.shape)), key=lambda axis: (self.shape[axis] != 1, -cost(axis))
        )
        for k in reversed(
            range(1, len(order))
        ):  # bring next to each axis one that it can merge with
            inner = order[k]
            for outer in order[:k]:
                if all(
                    _runs_on(s.strides[outer], s.strides[inner], self.shape[inner])
                    for s in self.streams.values()
                ):
                    order.insert(k - 1, order.pop(order.index(outer)))
        self.keep_axes(order, [self.shape[axis] for axis in order])

    def keep_axes(self, axes: list[int], shape: list[Integer]) -> None:
        self.shape = shape
        for key, stream in self.streams.items():
            self.streams[key] = replace(
                stream, strides=tuple(stream.strides[axis] for axis in axes)
            )

    def merge_loops(self) -> None:
        """Two loops become one where every stream runs straight on from row to row."""
        for inner in reversed(range(1, len(self.shape))):
            n = self.shape[inner]

            if all(
                _runs_on(s.strides[inner - 1], s.strides[inner], n) for s in self.streams.values()
            ):
                merged = self.assembler.multiply(self.shape[inner - 1], n)
                axes = [axis for axis in range(len(self.shape)) if axis != inner - 1]
                self.keep_axes(
                    axes, [merged if axis == inner else self.shape[axis] for axis in axes]
                )

    def tile_loops(self) -> None:
        """Walks a transposition in small blocks, if a column's lines would evict each other."""
        *outer, inner = range(len(self.shape))
        crossing = [
            axis
            for stream in self.streams.values()
            for axis in outer
            if stream.strides[axis] == 1 != self.shape[axis] and _crowds_the_cache(stream)
        ]
        if not crossing:
            return
        across, (height, width) = crossing[0], TILE
        m, n = self.shape[across], self.shape[inner]
        if not (isinstance(m, int) and isinstance(n, int)) or n == width or m % height or n % width:
            return
        others = [axis for axis in outer if axis != across]
        shape = [*(self.shape[axis] for axis in others), m // height, n // width, height, width]
        self.keep_axes([*others, across, inner], shape)
        for key, stream in self.streams.items():
            *rest, down, along = stream.strides
            blocks = self.assembler.multiply(down, height), self.assembler.multiply(along, width)
            self.streams[key] = replace(stream, strides=(*rest, *blocks, down, along))
