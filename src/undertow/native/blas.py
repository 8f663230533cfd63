"""Calls of SciPy's BLAS and LAPACK."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from undertow.ir.nodes import Op
from undertow.native.assembler import Buffer, Integer, literal, register_type
from undertow.native.symbols import scipy_function

if TYPE_CHECKING:
    from undertow.native.lowering import Lowering


def _call(
    lowering: Lowering, routine: str, options: str, arguments: list[Buffer | tuple[str, Integer]]
) -> None:
    """Fortran takes everything by reference. A pair is a type and a number."""
    assembler = lowering.assembler
    pointers = [assembler.bytes(letter.encode()) for letter in options]
    for argument in arguments:
        if isinstance(argument, Buffer):
            pointers.append(argument.pointer)
            continue
        type, number = argument
        if type == "i64":
            fits = assembler.let(f"icmp slt i64 {number}, {2**31}")
            lowering.interface.check(fits, "a matrix is too large for BLAS", None, deferred=False)
            type, number = "i32", assembler.let(f"trunc i64 {number} to i32")
        pointers.append(assembler.slot(type))
        assembler.set(type, pointers[-1], number)
    address = scipy_function("blas", routine) or scipy_function("lapack", routine)
    assembler.call("void", f"scipy_{routine}", *(f"ptr {x}" for x in pointers), address=address)


def write_call(lowering: Lowering, op: Op) -> None:
    """What the routine writes is new memory, and so already in C order."""
    arguments = [
        lowering.dense(x) if x.is_array else (register_type(x.dtype), lowering.scalar(x))
        for x in op.operands
    ]
    _call(lowering, op.attributes["routine"], op.attributes["options"], arguments)


def _transposed(matrices: Buffer) -> Buffer:
    (*batch, rows, columns), (*steps, down, along) = matrices.shape, matrices.strides
    return replace(matrices, shape=(*batch, columns, rows), strides=(*steps, along, down))


def _has_dense_rows(matrices: Buffer) -> bool:
    n, leading = matrices.shape[-1], matrices.strides[-2]
    is_apart = leading >= n if isinstance(leading, int) and isinstance(n, int) else leading == n
    return matrices.strides[-1] == 1 and is_apart


def _dense_copy(lowering: Lowering, source: Buffer) -> Buffer:
    assembler, copy = lowering.assembler, lowering.allocator.scratch(source)
    with assembler.nest(source.shape) as index:
        assembler.store(copy, index, assembler.load(source, index))
    return copy


def _as_matrices(lowering: Lowering, buffer: Buffer) -> tuple[Buffer, str, Integer]:
    """The buffer, whether BLAS must transpose it, and its leading dimension."""
    if _has_dense_rows(buffer):
        return buffer, "N", buffer.strides[-2]
    if _has_dense_rows(_transposed(buffer)):
        return buffer, "T", buffer.strides[-1]
    return _dense_copy(lowering, buffer), "N", buffer.shape[-1]


def _write_gemm(lowering: Lowering, out: Buffer, a: Buffer, b: Buffer, adds: bool) -> None:
    """In Fortran's eyes, computes the transpose: `b.T @ a.T`."""
    assembler, dtype = lowering.assembler, out.dtype
    (a, a_option, a_leading), (b, b_option, b_leading) = (_as_matrices(lowering, x) for x in (a, b))
    *batch, rows, columns = out.shape

    def size(n: Integer, least: int = 0) -> tuple[str, Integer]:
        return "i64", assembler.call("i64", "llvm.smax.i64", f"i64 {n}", f"i64 {least}")

    alpha, beta = ((register_type(dtype), literal(k, dtype)) for k in (1, adds))
    with assembler.nest(batch) as index:
        left, right, target = (assembler.at(x, index) for x in (a, b, out))
        arguments: list[Buffer | tuple[str, Integer]] = [size(columns), size(rows)]
        arguments += [size(a.shape[-1]), alpha, right, size(b_leading, 1), left, size(a_leading, 1)]
        arguments += [beta, target, size(out.strides[-2], 1)]
        _call(lowering, "sgemm" if dtype.itemsize == 4 else "dgemm", b_option + a_option, arguments)


def write_matmul(lowering: Lowering, op: Op) -> None:
    a, b = (lowering.buffers[x] for x in op.operands)
    _write_gemm(lowering, lowering.allocate(op.result), a, b, adds=False)


def write_add_product(lowering: Lowering, op: Op) -> None:
    """`target += a @ b`, where the target overlaps neither operand, nor itself."""
    assembler, (target, a, b) = lowering.assembler, (lowering.buffers[x] for x in op.operands)
    if _has_dense_rows(target):
        _write_gemm(lowering, target, a, b, adds=True)
    elif _has_dense_rows(_transposed(target)):
        _write_gemm(lowering, _transposed(target), _transposed(b), _transposed(a), adds=True)
    else:
        product = lowering.allocator.scratch(target)
        _write_gemm(lowering, product, a, b, adds=False)
        with assembler.nest(target.shape) as index:
            old, new = assembler.load(target, index), assembler.load(product, index)
            assembler.store(target, index, lowering.sum_of(target.dtype, old, new))
