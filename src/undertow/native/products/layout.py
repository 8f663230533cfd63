"""Views and copies of stacks of matrices."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from undertow.native.assembler import Buffer
from undertow.native.scalars import sum_of

if TYPE_CHECKING:
    from undertow.native.lowering import Lowering


def transposed(matrices: Buffer) -> Buffer:
    (*batch, rows, columns), (*steps, down, along) = matrices.shape, matrices.strides
    return replace(matrices, shape=(*batch, columns, rows), strides=(*steps, along, down))


def transfer(lowering: Lowering, target: Buffer, source: Buffer, adds: bool = False) -> None:
    assembler = lowering.assembler
    with assembler.nest(target.shape) as index:
        number = assembler.load(source, index)
        if adds:
            number = sum_of(assembler, target.dtype, assembler.load(target, index), number)
        assembler.store(target, index, number)


def dense_copy(lowering: Lowering, source: Buffer) -> Buffer:
    copy = lowering.allocator.scratch(source)
    transfer(lowering, copy, source)
    return copy
