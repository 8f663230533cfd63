"""How a product is cut into tiles that fit the processor's vector registers."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as binding

from undertow.ir.nodes import DType

PANEL_BYTES = 24 * 1024  # stays in the first-level cache
BLOCK_BYTES = 256 * 1024  # stays in the second


@dataclass(frozen=True)
class Registers:
    bytes: int
    count: int


AVX512, AVX2, NEON, PORTABLE = (
    Registers(64, 32),
    Registers(32, 16),
    Registers(16, 32),
    Registers(16, 16),
)


@functools.cache
def host_registers() -> Registers:
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return AVX512
    if features.get("avx2") and features.get("fma"):
        return AVX2
    return NEON if binding.get_process_triple().startswith(("aarch64", "arm64")) else PORTABLE


@dataclass(frozen=True)
class Tiling:
    """A tile of the result is `rows` by `vectors` registers, which is three quarters of them all.

    A panel is the part of the right operand that a tile needs: `depth` by `columns`.
    A block is the part of the left operand that meets each panel: `height` by `depth`.
    """

    dtype: DType
    registers: Registers
    vectors = 3

    @property
    def lanes(self) -> int:
        return self.registers.bytes // self.dtype.itemsize

    @property
    def rows(self) -> int:
        return self.registers.count // 4

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def depth(self) -> int:
        return PANEL_BYTES // (self.vectors * self.registers.bytes)

    @property
    def height(self) -> int:
        return BLOCK_BYTES // (self.depth * self.dtype.itemsize)
