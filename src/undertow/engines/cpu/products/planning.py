"""Decides whether the kernel takes a product, and which way round."""

from __future__ import annotations

import os

from undertow.engines.cpu.products.layout import dense_copy, transfer, transposed
from undertow.engines.cpu.products.multiplication import call_product
from undertow.engines.cpu.products.tiling import AVX2, AVX512, Tiling, host_registers
from undertow.engines.llvm.assembler import Buffer, Integer
from undertow.engines.llvm.emitter import Emitter

_THREAD_SETTINGS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_TYPICAL_LENGTH = 64  # stands for one that is not known until run time
# What it costs to move one element, in vector multiply-adds.
_TRANSPOSING, _COPYING = 0.5, 2.0


def _blas_has_one_thread() -> bool:
    setting = next(filter(None, map(os.environ.get, _THREAD_SETTINGS)), None)
    return (setting or str(os.cpu_count())) == "1"


def most_terms() -> int:
    """Products with more multiplications than this go to BLAS.

    A tuned BLAS draws level once the matrices outgrow the second-level cache, and sooner if it
    has threads. Other processors' libraries may use matrix units, so they get all but the least.
    """
    if host_registers() not in (AVX512, AVX2):
        return 32**3
    return 256**3 if _blas_has_one_thread() else 160**3


def _guess(n: Integer) -> int:
    return n if isinstance(n, int) else _TYPICAL_LENGTH


def _round_up(n: int, step: int) -> int:
    return -(-n // step) * step


def _cost(tiling: Tiling, out: Buffer, a: Buffer, b: Buffer) -> float:
    rows, depth, columns = map(_guess, (*a.shape[-2:], b.shape[-1]))
    vectors = _round_up(columns, tiling.lanes) / tiling.lanes
    cost = _round_up(rows, tiling.rows // 2) * depth * max(vectors, 1.25)  # one waits for loads
    if b.strides[-1] != 1:
        cost += depth * columns * (_TRANSPOSING if b.strides[-2] == 1 else _COPYING)
    if out.strides[-1] != 1:
        cost += rows * columns * _COPYING
    return cost


def write_tiled(emitter: Emitter, out: Buffer, a: Buffer, b: Buffer, adds: bool) -> None:
    """Vectors run along the rows of `b` and `out`, so `b.T @ a.T` may be the cheaper product."""
    assembler, tiling = emitter.assembler, Tiling(out.dtype, host_registers())
    choices = (out, a, b), (transposed(out), transposed(b), transposed(a))
    out, a, b = min(choices, key=lambda choice: _cost(tiling, *choice))
    with assembler.nest(out.shape[:-2]) as index:
        target, left, right = (assembler.at(x, index) for x in (out, a, b))
        if 1 not in right.strides:
            right = dense_copy(emitter, right)
        if target.strides[-1] == 1:
            call_product(assembler, tiling, target, left, right, adds)
        else:
            product = emitter.allocator.scratch(target)
            call_product(assembler, tiling, product, left, right, adds=False)
            transfer(emitter, target, product, adds)
