"""Machine instructions for the elementwise primitives, with NumPy's results."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from undertow.engines.llvm import vector_math
from undertow.engines.llvm.assembler import Assembler, literal, register_type
from undertow.engines.schedule.rounding import Rounding
from undertow.ir.nodes import FLOAT, INT, DType, Op

_INTRINSICS = {
    "absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc",
    "rint": "roundeven", "copysign": "copysign", "exp": "exp", "exp2": "exp2", "log": "log",
    "log2": "log2", "log10": "log10", "sin": "sin", "cos": "cos", "power": "pow",
}  # fmt: skip
_C_LIBRARY = {
    "cbrt": "cbrt", "log1p": "log1p", "tan": "tan", "arcsin": "asin",
    "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "sinh": "sinh", "cosh": "cosh",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "hypot": "hypot",
    "fmod": "fmod", "erf": "erf", "erfc": "erfc",
}  # fmt: skip
_FLOAT_INSTRUCTIONS = {
    "add": "fadd", "subtract": "fsub", "multiply": "fmul contract", "divide": "fdiv",
    "negative": "fneg", "less": "fcmp olt", "less_equal": "fcmp ole", "equal": "fcmp oeq",
    "not_equal": "fcmp une",
}  # fmt: skip
_INTEGER_INSTRUCTIONS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "scale": "mul", "equal": "icmp eq",
    "not_equal": "icmp ne", "logical_and": "and", "logical_or": "or", "bitwise_and": "and",
    "bitwise_or": "or", "bitwise_xor": "xor",
}  # fmt: skip
# One at a time, the C library is quicker than `vector_math`, except for these.
_ALWAYS_INLINE = ("expm1", "tanh", "tanh_slope")
_FEWEST_LANES = 4  # shorter arrays gain nothing from vectors
_UNCHANGED = ("copy", "stop_gradient")
_OVERFLOWS = {"add_overflows": "sadd", "subtract_overflows": "ssub", "multiply_overflows": "smul"}
PURE = "memory(none) willreturn"


class _Arithmetic:
    def __init__(self, assembler: Assembler, dtype: DType) -> None:
        self.assembler, self.dtype, self.type = assembler, dtype, register_type(dtype)

    def number(self, value: float) -> str:
        return literal(value, self.dtype)

    def do(self, instruction: str, *operands: str) -> str:
        return self.assembler.let(f"{instruction} {self.type} {', '.join(operands)}")

    def logic(self, instruction: str, a: str, b: str) -> str:
        return self.assembler.let(f"{instruction} i1 {a}, {b}")

    def select(self, condition: str, a: str, b: str) -> str:
        return self.assembler.let(f"select i1 {condition}, {self.type} {a}, {self.type} {b}")

    def call(self, function: str, *operands: str, returns: str = "") -> str:
        arguments = (f"{self.type} {x}" for x in operands)
        return self.assembler.call(returns or self.type, function, *arguments, attributes=PURE)

    def intrinsic(self, name: str, *operands: str, returns: str = "") -> str:
        suffix = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return self.call(
            f"llvm.{name}.{'i1' if self.dtype.kind == 'b' else suffix}", *operands, returns=returns
        )


class _Floats(_Arithmetic):
    def __init__(self, assembler: Assembler, dtype: DType, vectorisable: bool) -> None:
        super().__init__(assembler, dtype)
        self.vectorisable = vectorisable

    def rule(self, name: str) -> Callable[..., str] | None:
        if name in _ALWAYS_INLINE or (self.vectorisable and name in vector_math.FUNCTIONS):
            return functools.partial(vector_math.write, self.assembler, name, self.dtype)
        if name in _FLOAT_INSTRUCTIONS:
            return lambda *operands: self.do(_FLOAT_INSTRUCTIONS[name], *operands)
        if name in _INTRINSICS:
            return lambda *operands: self.intrinsic(_INTRINSICS[name], *operands)
        if name in _C_LIBRARY:
            return lambda *operands: self.call(
                _C_LIBRARY[name] + "f" * (self.type == "float"), *operands
            )
        return getattr(self, f"on_{name}", None)

    def on_maximum(self, a: str, b: str) -> str:
        return self.select(self.on_isnan(a), a, self.select(self.do("fcmp ogt", a, b), a, b))

    def on_minimum(self, a: str, b: str) -> str:
        return self.select(self.on_isnan(a), a, self.select(self.do("fcmp olt", a, b), a, b))

    def on_scale(self, a: str, b: str) -> str:
        zero = self.number(0)
        has_zero = self.logic("or", self.do("fcmp oeq", a, zero), self.do("fcmp oeq", b, zero))
        return self.select(has_zero, zero, self.do("fmul", a, b))

    def on_sign(self, x: str) -> str:
        unit = self.intrinsic("copysign", self.number(1), x)
        return self.select(self.do("fcmp one", x, self.number(0)), unit, self.intrinsic("fabs", x))

    def on_isnan(self, x: str) -> str:
        return self.do("fcmp uno", x, x)

    def on_isinf(self, x: str) -> str:
        return self.do("fcmp oeq", self.intrinsic("fabs", x), self.number(float("inf")))

    def on_isfinite(self, x: str) -> str:
        return self.do("fcmp one", self.intrinsic("fabs", x), self.number(float("inf")))

    def on_signbit(self, x: str) -> str:
        return self.do("fcmp olt", self.intrinsic("copysign", self.number(1), x), self.number(0))

    def _divide_down(self, a: str, b: str) -> tuple[str, str]:
        """C's remainder, and whether it lies on the wrong side of zero for Python."""
        fmod = self.rule("fmod")
        assert fmod is not None
        zero, rest = self.number(0), fmod(a, b)
        opposed = self.logic("xor", self.do("fcmp olt", rest, zero), self.do("fcmp olt", b, zero))
        return rest, self.logic("and", opposed, self.do("fcmp one", rest, zero))

    def on_remainder(self, a: str, b: str) -> str:
        rest, wraps = self._divide_down(a, b)
        return self.intrinsic("copysign", self.select(wraps, self.do("fadd", rest, b), rest), b)

    def on_floor_divide(self, a: str, b: str) -> str:
        rest, wraps = self._divide_down(a, b)
        whole = self.do("fdiv", self.do("fsub", a, rest), b)
        whole = self.select(wraps, self.do("fsub", whole, self.number(1)), whole)
        below, quotient = self.intrinsic("floor", whole), self.do("fdiv", a, b)
        rounds_up = self.do("fcmp ogt", self.do("fsub", whole, below), self.number(0.5))
        whole = self.select(rounds_up, self.do("fadd", below, self.number(1)), below)
        by_zero = self.do("fcmp oeq", b, self.number(0))
        return self.select(by_zero, quotient, self.intrinsic("copysign", whole, quotient))


class _Integers(_Arithmetic):
    """Booleans count as unsigned."""

    def rule(self, name: str) -> Callable[..., str] | None:
        sign = "s" if self.dtype.kind == "i" else "u"
        instruction = {
            **_INTEGER_INSTRUCTIONS,
            "less": f"icmp {sign}lt",
            "less_equal": f"icmp {sign}le",
        }.get(name)
        if instruction:
            return lambda a, b: self.do(instruction, a, b)
        if name in ("maximum", "minimum"):
            return lambda a, b: self.intrinsic(sign + name[:3], a, b)
        if name in _OVERFLOWS:
            return functools.partial(self._overflows, _OVERFLOWS[name])
        if name in ("floor", "ceil", "trunc"):
            return lambda x: x
        if name in ("isnan", "isinf", "isfinite"):
            return lambda x: "true" if name == "isfinite" else "false"
        return getattr(self, f"on_{name}", None)

    def _overflows(self, instruction: str, a: str, b: str) -> str:
        type = f"{{{self.type}, i1}}"
        pair = self.intrinsic(f"{instruction}.with.overflow", a, b, returns=type)
        return self.assembler.let(f"extractvalue {type} {pair}, 1")

    def is_negative(self, x: str) -> str:
        return self.do("icmp slt", x, "0") if self.dtype.kind == "i" else "false"

    def on_negative(self, x: str) -> str:
        return self.do("sub", "0", x)

    def on_absolute(self, x: str) -> str:
        return self.select(self.is_negative(x), self.on_negative(x), x)

    def on_sign(self, x: str) -> str:
        return self.select(
            self.is_negative(x), "-1", self.select(self.do("icmp eq", x, "0"), "0", "1")
        )

    def on_invert(self, x: str) -> str:
        return self.do("xor", x, "-1")

    on_logical_not = on_invert

    def _divide(self, a: str, b: str) -> tuple[str, str, str]:
        """The truncated quotient and remainder, and whether rounding down changes them."""
        is_signed, by_zero = self.dtype.kind == "i", self.do("icmp eq", b, "0")
        by_minus_one = self.do("icmp eq", b, "-1") if is_signed else "false"
        safe = self.select(self.logic("or", by_zero, by_minus_one), "1", b)  # both would trap
        quotient, rest = (
            self.do(("s" if is_signed else "u") + name, a, safe) for name in ("div", "rem")
        )
        quotient = self.select(
            by_zero, "0", self.select(by_minus_one, self.on_negative(a), quotient)
        )
        return (
            quotient,
            rest,
            self.logic(
                "and", self.is_negative(self.do("xor", rest, b)), self.do("icmp ne", rest, "0")
            ),
        )

    def on_floor_divide(self, a: str, b: str) -> str:
        quotient, _, wraps = self._divide(a, b)
        return self.select(wraps, self.do("sub", quotient, "1"), quotient)

    def on_remainder(self, a: str, b: str) -> str:
        _, rest, wraps = self._divide(a, b)
        return self.select(wraps, self.do("add", rest, b), rest)

    def on_fmod(self, a: str, b: str) -> str:
        return self._divide(a, b)[1]

    def _shift(self, instruction: str, a: str, b: str, beyond: str) -> str:
        return self.select(
            self.do("icmp ult", b, str(8 * self.dtype.itemsize)), self.do(instruction, a, b), beyond
        )

    def on_left_shift(self, a: str, b: str) -> str:
        return self._shift("shl", a, b, "0")

    def on_right_shift(self, a: str, b: str) -> str:
        return self._shift(
            "ashr" if self.dtype.kind == "i" else "lshr",
            a,
            b,
            self.select(self.is_negative(a), "-1", "0"),
        )

    def on_power(self, a: str, b: str) -> str:
        operands = (f"i64 {convert(self.assembler, x, self.dtype, INT)}" for x in (a, b))
        power = self.assembler.call("i64", "ut_power", *operands, attributes=PURE)
        return convert(self.assembler, power, INT, self.dtype)


def convert(assembler: Assembler, value: str, source: DType, target: DType) -> str:
    before, after = register_type(source), register_type(target)
    if before == after:
        return value
    if target.kind == "b":
        differs = "fcmp une" if source.kind == "f" else "icmp ne"
        return assembler.let(f"{differs} {before} {value}, {literal(0, source)}")
    if source.kind == "f" and target.kind != "f":
        return _to_integer(assembler, value, source, target)
    if source.kind == "f":
        instruction = "fpext" if target.itemsize > source.itemsize else "fptrunc"
    elif target.kind == "f":
        instruction = "sitofp" if source.kind == "i" else "uitofp"
    elif source.kind != "b" and target.itemsize < source.itemsize:
        instruction = "trunc"
    else:
        instruction = "sext" if source.kind == "i" else "zext"
    return assembler.let(f"{instruction} {before} {value} to {after}")


def _to_integer(assembler: Assembler, value: str, source: DType, target: DType) -> str:
    """Wraps round as NumPy does on x86, by way of a signed integer that holds the target's range.

    Beyond that integer's range, any result will do but poison.
    """
    wide = np.dtype(np.int32) if np.can_cast(target, np.int32) else INT
    floats, integers = _Arithmetic(assembler, source), _Arithmetic(assembler, wide)
    number = floats.do("fptosi", f"{value} to {integers.type}")
    if target == np.uint64:
        is_negative = floats.do("fcmp olt", value, floats.number(0))
        number = integers.select(is_negative, number, floats.do("fptoui", f"{value} to i64"))
    return convert(assembler, integers.do("freeze", number), wide, target)


def sum_of(
    assembler: Assembler, dtype: DType, a: str, b: str, fuse: bool = False, reorder: bool = False
) -> str:
    """LLVM fuses a product and a sum only if both say `contract`. Every product does."""
    flags = " contract" * fuse + " reassoc nsz" * reorder
    instruction = "fadd" + flags if dtype.kind == "f" else "add"
    return assembler.let(f"{instruction} {register_type(dtype)} {a}, {b}")


def arithmetic(
    assembler: Assembler, name: str, dtype: DType, vectorisable: bool = False
) -> Callable[..., str] | None:
    if dtype.kind == "f":
        return _Floats(assembler, dtype, vectorisable).rule(name)
    return _Integers(assembler, dtype).rule(name)


def rule_for(
    assembler: Assembler, op: Op, rounding: Rounding, vectorisable: bool = False
) -> Callable[..., str] | None:
    """What computes one element of an elementwise operation, or None if NumPy has to.

    `vectorisable` says that a scalar operation is in a loop whose trips are independent.
    """
    name, dtype = op.primitive.name, op.operands[-1].dtype
    if name in _UNCHANGED:
        return lambda x: x
    if name == "cast":
        return lambda x: convert(assembler, x, dtype, op.result.dtype)
    if name == "select":
        return _Arithmetic(assembler, dtype).select
    if name in ("add", "subtract") and dtype.kind == "f" and rounding.may_fuse(op):
        instruction = f"{_FLOAT_INSTRUCTIONS[name]} contract"
        return functools.partial(_Arithmetic(assembler, dtype).do, instruction)
    if name == "multiplied_power":
        if rounding.may_rearrange(op):
            return lambda product, x: product
        return functools.partial(vector_math.whole_power, assembler, dtype, **op.attributes)
    if _is_half_power(op, rounding):
        exponent = float(op.operands[1].constant)
        return lambda x, _: vector_math.half_power(assembler, dtype, x, exponent)
    size = op.result.type.size
    vectorisable = vectorisable or size is None or size >= _FEWEST_LANES
    vectorisable = vectorisable and rounding.may_approximate(op)
    return arithmetic(assembler, name, dtype, vectorisable) or _special(assembler, op, dtype)


def _is_half_power(op: Op, rounding: Rounding) -> bool:
    exponent = op.operands[-1].constant if op.primitive.name == "power" else None
    return exponent in (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5) and rounding.may_rearrange(op)


def has_vector_form(op: Op, rounding: Rounding) -> bool:
    """Otherwise it is a call for each number."""
    name = op.primitive.name
    if name in vector_math.FUNCTIONS and op.operands[-1].is_inexact:
        return name in _ALWAYS_INLINE or rounding.may_approximate(op)
    if name in ("floor_divide", "remainder"):
        return not op.result.is_inexact or rounding.may_approximate(op)
    return name in ("divide", "sqrt") or (op.primitive.cheap and name not in _OVERFLOWS)


def _special(assembler: Assembler, op: Op, dtype: DType) -> Callable[..., str] | None:
    """A function of `scipy.special`, called in double precision."""
    name = op.primitive.name
    address = assembler.mathematics.special_function(name, len(op.operands))
    if op.attributes or not address:
        return None

    def call(*operands: str) -> str:
        arguments = (f"double {convert(assembler, x, dtype, FLOAT)}" for x in operands)
        result = assembler.call(
            "double", f"scipy_{name}", *arguments, "i32 0", address=address, attributes=PURE
        )
        return convert(assembler, result, FLOAT, dtype)

    return call
