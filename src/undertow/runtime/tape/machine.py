"""The program that runs any tape. It is compiled once, and so are its derivatives."""

from __future__ import annotations

import functools

import numpy as np

from undertow.ir import arithmetic, control, memory
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.builder import Builder
from undertow.ir.nodes import FLOAT, INT, TRUE, Primitive, Type, Value, array_type, constant
from undertow.primitives.elementary import revalued
from undertow.runtime.callee import CompiledCallee

UNARY = (
    "negative absolute sqrt cbrt exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh arccosh arctanh"
).split()
BINARY = "add subtract multiply divide power remainder hypot arctan2".split()
# A row's code is a position here, or else one of the three below.
OPERATIONS: list[Primitive] = [UFUNCS[getattr(np, name)] for name in (*UNARY, *BINARY)]
CONSTANT, INPUT, ELEMENT = -1, -2, -3


def arity(code: int) -> int:
    return 1 if code < len(UNARY) else 2


@functools.cache
def machine(engine: str) -> CompiledCallee:
    """Takes the registers, the numbers that Python found for them, and the rows to compute.

    A row is a code, the register of its result, and those of its operands.
    """
    builder, vector = Builder(), array_type(FLOAT, [None])
    given, found = builder.param(vector), builder.param(vector)
    rows = builder.param(array_type(INT, [None, 4]))
    registers, count = builder.duplicate(given), builder.apply(memory.dim, rows, axis=0)
    with builder.nested() as body:
        index = builder.index_param(count)
        code, *places = (builder.apply(memory.load, rows, index, constant(k)) for k in range(4))
        operands = [builder.apply(memory.load, registers, k) for k in places[1:]]
        result = _computed(builder, code, range(len(OPERATIONS)), operands)
        expected = [builder.apply(memory.load, found, k) for k in places]
        builder.emit(
            memory.store, [registers, _as_found(builder, result, operands, expected), places[0]]
        )
        body.results = [TRUE]
    builder.loop(count, TRUE, [], body, [])
    return CompiledCallee.of(builder.finish([registers]), engine)


def _computed(builder: Builder, code: Value, codes: range, operands: list[Value]) -> Value:
    if len(codes) == 1:
        return builder.apply(OPERATIONS[codes[0]], *operands[: arity(codes[0])])
    middle, arms = len(codes) // 2, []
    is_early = builder.apply(arithmetic.less, code, constant(codes[middle]))
    for half in (codes[:middle], codes[middle:]):
        with builder.nested() as arm:
            arm.results = [_computed(builder, code, half, operands)]
        arms.append(arm)
    return builder.emit(control.branch, [is_early], None, arms, [Type(FLOAT)])[0]


def _as_found(
    builder: Builder, result: Value, operands: list[Value], expected: list[Value]
) -> Value:
    """Machine code may round otherwise than NumPy, and a long tape could drift off its path."""
    tests = (builder.apply(arithmetic.equal, *pair) for pair in zip(operands, expected[1:]))
    is_at_the_point = builder.apply(arithmetic.logical_and, *tests)
    value = builder.apply(arithmetic.select, is_at_the_point, expected[0], result)
    return builder.apply(revalued, result, value)
