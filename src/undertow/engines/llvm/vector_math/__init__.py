"""Elementary functions as straight-line instructions, which LLVM can vectorise.

A call to the C library would keep its whole loop scalar. Every function here is within 2 ulp
for all arguments, with or without a fused multiply-add. The exceptions are tan, its inverses,
sinh and cosh, within 4, gammaln and digamma, within 8, and the normal tails, within 8 given that
instruction.
"""

from __future__ import annotations

from collections.abc import Callable

from undertow.engines.llvm.assembler import Assembler
from undertow.engines.llvm.vector_math import (
    exponential,
    gamma,
    logarithm,
    normal,
    power,
    remainder,
    trigonometric,
)
from undertow.engines.llvm.vector_math.reals import DOUBLE, SINGLE, Real
from undertow.ir.nodes import DType

FUNCTIONS: dict[str, Callable[..., Real]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "tanh_slope": exponential.tanh_slope,
    "erf": exponential.erf,
    "erfc": normal.erfc,
    "erfcx": normal.erfcx,
    "ndtr": normal.ndtr,
    "log_ndtr": normal.log_ndtr,
    "gammaln": gamma.gammaln,
    "digamma": gamma.digamma,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
    "power": power.power,
    "hypot": power.hypot,
    "fmod": remainder.fmod,
}


def write(assembler: Assembler, name: str, dtype: DType, *operands: str) -> str:
    format = DOUBLE if dtype.itemsize == 8 else SINGLE
    return FUNCTIONS[name](*(Real(assembler, format, x) for x in operands)).name


def whole_power(assembler: Assembler, dtype: DType, *operands: str, exponent: int) -> str:
    format = DOUBLE if dtype.itemsize == 8 else SINGLE
    product, x = (Real(assembler, format, name) for name in operands)
    return power.rounded_once(product, x, exponent).name


def half_power(assembler: Assembler, dtype: DType, x: str, exponent: float) -> str:
    return power.by_a_root(
        Real(assembler, DOUBLE if dtype.itemsize == 8 else SINGLE, x), exponent
    ).name
