"""Calls of NumPy's own C code, for Fourier transforms and random draws."""

from __future__ import annotations

import ctypes
import importlib
from functools import partial

from undertow.engines.llvm.assembler import Assembler, Buffer, Integer, literal, register_type
from undertow.engines.llvm.emitter import Emitter
from undertow.ir.nodes import FLOAT, Op


class _Ufunc(ctypes.Structure):
    """How `PyUFuncObject` begins."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


def _transform(name: str, letter: str, part: str) -> int:
    """The inner loop for this precision, or the datum that it takes."""
    ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
    place = [types[1] for types in ufunc.types].index(letter)
    table = getattr(_Ufunc.from_address(id(ufunc)), part)
    return int((table and table[place]) or id(None))  # the linker takes no null for an unused one


def _words(assembler: Assembler, type: str, values: list[Integer]) -> str:
    slot = assembler.slot(f"[{len(values)} x {type}]")
    for k, x in enumerate(values):
        assembler.set(type, assembler.offset(slot, type, k), x)
    return f"ptr {slot}"


def write_fourier(emitter: Emitter, op: Op) -> None:
    assembler, (array, length, _), kind = emitter.assembler, op.operands, op.attributes["kind"]
    axis, size, n = op.attributes["axis"], array.dtype.itemsize, emitter.integer(length)
    is_paired = kind == "rfft" or emitter.buffers[array].strides[-1] == 1
    source = emitter.buffers[array] if is_paired else emitter.dense(array)
    target, one = emitter.allocate(op.result), assembler.slot(register_type(array.dtype))
    assembler.set(register_type(array.dtype), one, literal(1, array.dtype))
    # The routine takes one more axis, and transforms several of its lines at once.
    others = [k for k in range(array.ndim - (kind != "rfft")) if k != axis]
    others.sort(key=lambda k: n if isinstance(n := source.shape[k], int) else 2**62)
    outer, lines = others[:-1], others[-1:]

    def step(buffer: Buffer, axes: list[int]) -> Integer:
        return assembler.multiply(buffer.strides[axes[0]], size) if axes else 0

    counts = [source.shape[lines[0]] if lines else 1, source.shape[axis], target.shape[axis]]
    steps = [
        step(source, lines),
        0,
        step(target, lines),
        step(source, [axis]),
        step(target, [axis]),
    ]
    layout = [_words(assembler, "i64", numbers) for numbers in (counts, steps)]

    def call(name: str) -> None:
        symbol = f"numpy_{name}_{array.dtype.char}"
        find = partial(_transform, name, array.dtype.char)
        assembler.globals[f"{symbol}_data"] = f"@{symbol}_data = external global i8"
        assembler.symbols[f"{symbol}_data"] = partial(find, "data")
        with assembler.nest([source.shape[k] for k in outer]) as index:
            where = dict(zip(outer, index))
            ends = (
                assembler.address(x, [where.get(k, 0) for k in range(len(x.shape))])
                for x in (source, target)
            )
            arrays = _words(assembler, "ptr", [next(ends), one, next(ends)])
            arguments = arrays, *layout, f"ptr @{symbol}_data"
            assembler.call("void", symbol, *arguments, address=partial(find, "functions"))

    if kind != "rfft":
        call(kind)
        return
    for name, rest in (("rfft_n_even", 0), ("rfft_n_odd", 1)):
        with assembler.when(
            assembler.let(f"icmp eq i64 {assembler.let(f'and i64 {n}, 1')}, {rest}")
        ):
            call(name)


def _distribution(name: str) -> int:
    library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def write_draw(emitter: Emitter, op: Op) -> None:
    assembler, (name, *parameters) = emitter.assembler, op.attributes["routine"]
    generator = assembler.let(f"inttoptr i64 {emitter.scalar(op.operands[0])} to ptr")
    arguments = f"ptr {generator}", *(f"double {literal(x, FLOAT)}" for x in parameters)
    type, address = register_type(op.result.dtype), partial(_distribution, name)
    draw = partial(assembler.call, type, name, *arguments, address=address)
    if not op.result.is_array:
        emitter.scalars[op.result] = draw()
        return
    target = emitter.allocate(op.result)
    with assembler.nest(target.shape) as index:
        assembler.store(target, index, draw())
