"""Views and copies of stacks of matrices."""

from __future__ import annotations

from dataclasses import replace

from undertow.engines.llvm.assembler import Buffer
from undertow.engines.llvm.emitter import Emitter
from undertow.engines.llvm.scalars import sum_of


def transposed(matrices: Buffer) -> Buffer:
    (*batch, rows, columns), (*steps, down, along) = matrices.shape, matrices.strides
    return replace(matrices, shape=(*batch, columns, rows), strides=(*steps, along, down))


def transfer(emitter: Emitter, target: Buffer, source: Buffer, adds: bool = False) -> None:
    assembler = emitter.assembler
    with assembler.nest(target.shape) as index:
        number = assembler.load(source, index)
        if adds:
            number = sum_of(assembler, target.dtype, assembler.load(target, index), number)
        assembler.store(target, index, number)


def dense_copy(emitter: Emitter, source: Buffer) -> Buffer:
    copy = emitter.allocator.scratch(source)
    transfer(emitter, copy, source)
    return copy
