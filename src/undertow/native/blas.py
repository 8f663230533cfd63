"""Calls of SciPy's BLAS and LAPACK."""

from __future__ import annotations

from typing import TYPE_CHECKING

from undertow.ir.nodes import Op, Value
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


def _as_matrices(lowering: Lowering, value: Value) -> tuple[Buffer, str, Integer]:
    """The buffer, whether BLAS must transpose it, and its leading dimension."""
    buffer = lowering.buffers[value]
    for option, (along, across) in (("N", (-1, -2)), ("T", (-2, -1))):
        n, leading = buffer.shape[along], buffer.strides[across]
        is_apart = leading >= n if isinstance(leading, int) and isinstance(n, int) else leading == n
        if buffer.strides[along] == 1 and is_apart:
            return buffer, option, leading
    buffer = lowering.dense(value)
    return buffer, "N", buffer.shape[-1]


def write_matmul(lowering: Lowering, op: Op) -> None:
    """In Fortran's eyes, computes the transpose: `b.T @ a.T`."""
    assembler, dtype = lowering.assembler, op.result.dtype
    (a, a_option, a_leading), (b, b_option, b_leading) = (
        _as_matrices(lowering, x) for x in op.operands
    )
    out = lowering.allocate(op.result)
    *batch, rows, columns = out.shape

    def size(n: Integer, least: int = 0) -> tuple[str, Integer]:
        return "i64", assembler.call("i64", "llvm.smax.i64", f"i64 {n}", f"i64 {least}")

    one, zero = ((register_type(dtype), literal(k, dtype)) for k in (1, 0))
    with assembler.nest(batch) as index:
        left, right, target = (assembler.at(x, index) for x in (a, b, out))
        factors = [right, size(b_leading, 1), left, size(a_leading, 1)]
        arguments = [
            size(columns),
            size(rows),
            size(a.shape[-1]),
            one,
            *factors,
            zero,
            target,
            size(columns, 1),
        ]
        _call(lowering, "sgemm" if dtype.itemsize == 4 else "dgemm", b_option + a_option, arguments)  # type: ignore[arg-type]
