"""Calls of SciPy's BLAS and LAPACK, and the choice between BLAS and our own kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from undertow.engines.cpu.products import planning
from undertow.engines.cpu.products.layout import dense_copy, transfer, transposed
from undertow.engines.cpu.products.substitution import call_substitution
from undertow.engines.cpu.products.tiling import Tiling, host_registers
from undertow.engines.cpu.symbols import fortran_routine
from undertow.engines.llvm.assembler import Buffer, Integer, literal, register_type
from undertow.engines.llvm.emitter import Emitter
from undertow.ir.nodes import Op, as_value


def _call(
    emitter: Emitter,
    routine: str,
    options: str,
    arguments: Sequence[Buffer | tuple[str, Integer]],
) -> None:
    """Fortran takes everything by reference. A pair is a type and a number."""
    assembler = emitter.assembler
    pointers = [assembler.bytes(letter.encode()) for letter in options]
    for argument in arguments:
        if isinstance(argument, Buffer):
            pointers.append(argument.pointer)
            continue
        type, number = argument
        if type == "i64":
            fits = assembler.let(f"icmp slt i64 {number}, {2**31}")
            emitter.core.check(fits, "a matrix is too large for BLAS", None, deferred=False)
            type, number = "i32", assembler.let(f"trunc i64 {number} to i32")
        pointers.append(assembler.slot(type))
        assembler.set(type, pointers[-1], number)
    address = partial(fortran_routine, routine)
    assembler.call("void", f"scipy_{routine}", *(f"ptr {x}" for x in pointers), address=address)


def _write_routine(emitter: Emitter, op: Op) -> None:
    """What the routine writes is new memory, and so already in C order."""
    arguments = [
        emitter.dense(x) if x.is_array else (register_type(x.dtype), emitter.scalar(x))
        for x in op.operands
    ]
    _call(emitter, op.attributes["routine"], op.attributes["options"], arguments)


def _write_by_size(
    emitter: Emitter,
    lengths: Sequence[Integer],
    ours: Callable[[], None],
    theirs: Callable[[], None],
) -> None:
    """The product of `lengths` measures the work. If it is not constant, both ways are written."""
    assembler, limit = emitter.assembler, planning.most_terms()
    terms = emitter.allocator.bytes_for(lengths, itemsize=1)
    if isinstance(terms, int):
        (ours if terms <= limit else theirs)()
        return
    for test, write in (("sle", ours), ("sgt", theirs)):
        with assembler.when(assembler.let(f"icmp {test} i64 {terms}, {limit}")):
            write()


def is_ours(product: Op) -> bool:
    """Whether it surely does without BLAS."""
    a, b = product.operands[-2:]
    lengths = (as_value(n).bounds[1] for n in (*a.shape[-2:], b.shape[-1]))
    return math.prod(lengths) <= planning.most_terms()


def _is_plain_substitution(emitter: Emitter, op: Op) -> bool:
    """Whether the call solves for a whole matrix in C order, with no scaling or transposition."""
    if op.attributes["routine"][1:] != "trsm" or op.attributes["options"][::2] != "RN":
        return False
    columns, rows, alpha, a, _, x, _ = op.operands
    n, k = emitter.integer(rows), emitter.integer(columns)
    shapes = emitter.buffers[a].shape, emitter.buffers[x].shape
    return bool(alpha.constant == 1) and shapes == ((n, n), (n, k))


def write_call(emitter: Emitter, op: Op) -> None:
    theirs = partial(_write_routine, emitter, op)
    if not _is_plain_substitution(emitter, op):
        theirs()
        return
    a, x = (emitter.buffers[value] for value in op.operands if value.is_array)
    _, triangle, _, diagonal = op.attributes["options"]
    tiling, is_lower = Tiling(x.dtype, host_registers()), triangle == "U"  # Fortran sees `a.T`
    ours = partial(call_substitution, emitter.assembler, tiling, a, x, is_lower, diagonal == "U")
    _write_by_size(emitter, (*a.shape, x.shape[1]), ours, theirs)


def _has_dense_rows(matrices: Buffer) -> bool:
    n, leading = matrices.shape[-1], matrices.strides[-2]
    is_apart = leading >= n if isinstance(leading, int) and isinstance(n, int) else leading == n
    return matrices.strides[-1] == 1 and is_apart


def _as_matrices(emitter: Emitter, buffer: Buffer) -> tuple[Buffer, str, Integer]:
    """The buffer, whether BLAS must transpose it, and its leading dimension."""
    if _has_dense_rows(buffer):
        return buffer, "N", buffer.strides[-2]
    if _has_dense_rows(transposed(buffer)):
        return buffer, "T", buffer.strides[-1]
    return dense_copy(emitter, buffer), "N", buffer.shape[-1]


def _write_gemm(emitter: Emitter, out: Buffer, a: Buffer, b: Buffer, adds: bool) -> None:
    """In Fortran's eyes, computes the transpose: `b.T @ a.T`."""
    assembler, dtype = emitter.assembler, out.dtype
    (a, a_option, a_leading), (b, b_option, b_leading) = (_as_matrices(emitter, x) for x in (a, b))
    *batch, rows, columns = out.shape

    def size(n: Integer, least: int = 0) -> tuple[str, Integer]:
        return "i64", assembler.call("i64", "llvm.smax.i64", f"i64 {n}", f"i64 {least}")

    alpha, beta = ((register_type(dtype), literal(k, dtype)) for k in (1, adds))
    with assembler.nest(batch) as index:
        left, right, target = (assembler.at(x, index) for x in (a, b, out))
        arguments: list[Buffer | tuple[str, Integer]] = [size(columns), size(rows)]
        arguments += [size(a.shape[-1]), alpha, right, size(b_leading, 1), left, size(a_leading, 1)]
        arguments += [beta, target, size(out.strides[-2], 1)]
        _call(emitter, "sgemm" if dtype.itemsize == 4 else "dgemm", b_option + a_option, arguments)


def _write_by_blas(emitter: Emitter, out: Buffer, a: Buffer, b: Buffer, adds: bool) -> None:
    if _has_dense_rows(out):
        _write_gemm(emitter, out, a, b, adds)
    elif _has_dense_rows(transposed(out)):
        _write_gemm(emitter, transposed(out), transposed(b), transposed(a), adds)
    else:
        product = emitter.allocator.scratch(out)
        _write_gemm(emitter, product, a, b, adds=False)
        transfer(emitter, out, product, adds)


def _write_product(emitter: Emitter, out: Buffer, a: Buffer, b: Buffer, adds: bool) -> None:
    ours, theirs = (
        partial(write, emitter, out, a, b, adds) for write in (planning.write_tiled, _write_by_blas)
    )
    _write_by_size(emitter, (*a.shape[-2:], b.shape[-1]), ours, theirs)


def write_matmul(emitter: Emitter, op: Op) -> None:
    a, b = (emitter.buffers[x] for x in op.operands)
    _write_product(emitter, emitter.allocate(op.result), a, b, adds=False)


def write_add_product(emitter: Emitter, op: Op) -> None:
    """`target += a @ b`, where the target overlaps neither operand, nor itself."""
    target, a, b = (emitter.buffers[x] for x in op.operands)
    _write_product(emitter, target, a, b, adds=True)
