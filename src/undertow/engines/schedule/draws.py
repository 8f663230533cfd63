"""Lets machine code draw from a generator that the function seeds, and only draws from.

Such draws come out the same whenever the function is run again, so Python need not log them.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from undertow.ir import control
from undertow.ir.nodes import TRUE, Effect, Function, Op, Primitive, Value
from undertow.ir.transformer import Results, Transformer


def _in_machine_code(*operands: Any, **attributes: Any) -> Any:
    raise TypeError("only machine code runs this operation")


# Fills its result by one of NumPy's C routines. The operand is the address of the bit generator.
draw = Primitive("draw", _in_machine_code, effect=Effect.OPAQUE)


class _Draws(Transformer):
    def __init__(self, private: set[Value]) -> None:
        super().__init__()
        self.private = private

    def on_python(self, op: Op) -> Results:
        operands, types = self.operands(op), [*map(self.type_of, op.results)]
        if not self.private.isdisjoint(op.results):
            return self.copy(op, [*operands[:-1], TRUE])
        if self.private.isdisjoint(op.operands):
            return self.default(op)
        return self.builder.emit(
            draw, operands[:1], {"routine": op.attributes["routine"]}, types=types
        )


def with_native_draws(function: Function) -> Function:
    seeded = {op.result for op in function.walk() if op.attributes.get("is_seeded")}
    if not seeded:
        return function
    uses = Counter(function.uses())
    for op in function.walk():
        if op.primitive is control.python and op.attributes.get("routine"):
            uses[op.operands[0]] -= 1
    return _Draws({x for x in seeded if not uses[x]}).run(function)
