"""Numbers whose operators write LLVM instructions, so that formulas read as formulas.

No instruction carries a fast-math flag: the formulas rely on each rounding as it is written.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from undertow.engines.llvm.assembler import Assembler, literal

Table = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Format:
    accuracy: str  # which row of a table of coefficients applies
    type: str
    width: int
    fraction_bits: int
    bias: int

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return np.dtype(f"f{self.width // 8}")

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


DOUBLE = Format("double", "double", 64, 52, 1023)
SINGLE = Format("single", "float", 32, 23, 127)
WIDENED = Format("widened", "double", 64, 52, 1023)  # on the way to a single-precision result


@dataclass(frozen=True)
class _Register:
    assembler: Assembler
    format: Format
    name: str


class Condition(_Register):
    def __and__(self, other: Condition) -> Condition:
        name = self.assembler.let(f"and i1 {self.name}, {other.name}")
        return Condition(self.assembler, self.format, name)

    def __or__(self, other: Condition) -> Condition:
        name = self.assembler.let(f"or i1 {self.name}, {other.name}")
        return Condition(self.assembler, self.format, name)

    def choose(self, then: Real | float, otherwise: Real | float) -> Real:
        like, type = Real(self.assembler, self.format, ""), self.format.type
        a, b = like.coerce(then).name, like.coerce(otherwise).name
        return like.let(f"select i1 {self.name}, {type} {a}, {type} {b}")


class Bits(_Register):
    """The encoding of a `Real`, as a signed integer that wraps round."""

    def do(self, instruction: str, other: Bits | int) -> Bits:
        operand = other.name if isinstance(other, Bits) else other
        name = self.assembler.let(f"{instruction} i{self.format.width} {self.name}, {operand}")
        return Bits(self.assembler, self.format, name)

    def __add__(self, other: Bits | int) -> Bits:
        return self.do("add", other)

    def __sub__(self, other: Bits | int) -> Bits:
        return self.do("sub", other)

    def __and__(self, other: Bits | int) -> Bits:
        return self.do("and", other)

    def __xor__(self, other: Bits | int) -> Bits:
        return self.do("xor", other)

    def __lshift__(self, count: int) -> Bits:
        return self.do("shl", count)

    def is_odd(self) -> Condition:
        return Condition(self.assembler, self.format, (self & 1).do("icmp ne", 0).name)

    def sign(self) -> Bits:
        return self & -(1 << self.format.width - 1)

    def real(self) -> Real:
        format = self.format
        name = self.assembler.let(f"bitcast i{format.width} {self.name} to {format.type}")
        return Real(self.assembler, format, name)

    def power_of_two(self) -> Real:
        """The number whose biased exponent is in the low bits."""
        return (self << self.format.fraction_bits).real()

    def exponent(self) -> Real:
        """The signed value of the bits above the fraction."""
        format = self.format
        name = self.do("ashr", format.fraction_bits).name
        if format.width > 32:  # few processors convert vectors of longer integers
            name = self.assembler.let(f"trunc i{format.width} {name} to i32")
        name = self.assembler.let(f"sitofp i32 {name} to {format.type}")
        return Real(self.assembler, format, name)


class Real(_Register):
    def let(self, instruction: str) -> Real:
        return Real(self.assembler, self.format, self.assembler.let(instruction))

    def coerce(self, other: Real | float) -> Real:
        if isinstance(other, Real):
            return other
        return Real(self.assembler, self.format, literal(other, self.format.dtype))

    def do(self, instruction: str, other: Real | float) -> Real:
        return self.let(f"{instruction} {self.format.type} {self.name}, {self.coerce(other).name}")

    def intrinsic(self, name: str, *others: Real | float) -> Real:
        format = self.format
        arguments = (f"{format.type} {self.coerce(x).name}" for x in (self, *others))
        result = self.assembler.call(format.type, f"llvm.{name}.f{format.width}", *arguments)
        return Real(self.assembler, format, result)

    def compare(self, predicate: str, other: Real | float) -> Condition:
        return Condition(self.assembler, self.format, self.do(f"fcmp {predicate}", other).name)

    def __add__(self, other: Real | float) -> Real:
        return self.do("fadd", other)

    def __sub__(self, other: Real | float) -> Real:
        return self.do("fsub", other)

    def __rsub__(self, other: float) -> Real:
        return self.coerce(other) - self

    def __mul__(self, other: Real | float) -> Real:
        return self.do("fmul", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self.do("fdiv", other)

    def __neg__(self) -> Real:
        return self.let(f"fneg {self.format.type} {self.name}")

    def __abs__(self) -> Real:
        return self.intrinsic("fabs")

    def __lt__(self, other: Real | float) -> Condition:
        return self.compare("olt", other)

    def __gt__(self, other: Real | float) -> Condition:
        return self.compare("ogt", other)

    def equals(self, other: Real | float) -> Condition:
        return self.compare("oeq", other)

    def at_least(self, bound: float) -> Real:
        return (self < bound).choose(bound, self)

    def at_most(self, bound: float) -> Real:
        return (self > bound).choose(bound, self)

    def bits(self) -> Bits:
        format = self.format
        name = self.assembler.let(f"bitcast {format.type} {self.name} to i{format.width}")
        return Bits(self.assembler, format, name)

    def to(self, format: Format) -> Real:
        if format.type == self.format.type:
            return Real(self.assembler, format, self.name)
        instruction = "fpext" if format.width > self.format.width else "fptrunc"
        name = self.assembler.let(f"{instruction} {self.format.type} {self.name} to {format.type}")
        return Real(self.assembler, format, name)

    def row(self, table: Table) -> Sequence[float]:
        return table[self.format.accuracy]


def in_double(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return functools.wraps(function)(lambda x: function(x.to(DOUBLE)).to(x.format))


def multiply_add(a: Real, b: Real | float, c: Real | float) -> Real:
    is_fused = a.assembler.mathematics.has_fused_multiply_add
    return a.intrinsic("fma", b, c) if is_fused else a * b + c


def polynomial(x: Real, table: Table) -> Real:
    """Estrin's scheme: neighbouring terms pair up, so the chain of dependences is short."""
    terms = [x.coerce(coefficient) for coefficient in x.row(table)]
    while True:
        pairs = [multiply_add(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def nearest_integer(x: Real, factor: float, offset: int = 0) -> tuple[Real, Bits]:
    """`x * factor` rounded, and bits that end in that integer plus `offset`."""
    shifter = 1.5 * 2.0**x.format.fraction_bits + offset  # so large that its ulp is 1
    shifted = multiply_add(x, factor, shifter)
    return shifted - shifter, shifted.bits()


def ordered_sum(large: Real, small: Real) -> tuple[Real, Real]:
    """The rounded sum, and exactly what the rounding lost."""
    total = large + small
    return total, (large - total) + small
