"""Turns `while i < n: ...; i += step` into a counted loop, whose indices need no checks."""

from __future__ import annotations

import numpy as np

from undertow.ir import control
from undertow.ir.arithmetic import (
    UFUNCS,
    add,
    less,
    less_equal,
    maximum,
    multiply,
    select,
    split_offset,
    subtract,
)
from undertow.ir.nodes import (
    FOREVER,
    INT,
    LENGTH_BOUNDS,
    ONE,
    TRUE,
    ZERO,
    Function,
    Op,
    Value,
    constant,
)
from undertow.ir.transformer import Results, Transformer


def _is_modest(value: Value) -> bool:
    return max(map(abs, value.bounds)) <= LENGTH_BOUNDS[1]


def _counter(op: Op) -> tuple[int, int, Value, bool] | None:
    """The counter's place among the parameters, its step, its end, and if that is included."""
    (body,) = op.blocks
    test = body.results[0].op
    if op.operands[0] is not FOREVER or test is None or test.primitive not in (less, less_equal):
        return None
    following, end = test.operands
    param, step = split_offset(following)
    if following.dtype != INT or step <= 0 or end.block is body or param not in body.params[1:]:
        return None
    k = body.params.index(param)
    if body.results[k] is not following or not (_is_modest(end) and _is_modest(op.operands[k + 1])):
        return None
    return k, step, end, test.primitive is less_equal


class CountLoops(Transformer):
    def on_loop(self, op: Op) -> Results:
        if not (found := _counter(op)):
            return super().on_loop(op)
        (k, step, end, is_included), builder, (old,) = found, self.builder, op.blocks
        _, go, *initial = self.operands(op)
        first = initial[k - 1]
        span = builder.apply(
            add, builder.apply(subtract, self[end], first), constant(step - (not is_included))
        )
        count = span if step == 1 else builder.apply(UFUNCS[np.floor_divide], span, constant(step))
        limit = builder.apply(select, go, builder.apply(maximum, count, ONE), ZERO)
        types = [self.type_of(result) for result in op.results[1:]]
        with builder.nested() as body:
            index = self.values[old.params[0]] = builder.index_param(limit)
            self.add_params(old.params[1:])
            self.values[old.params[k]] = builder.apply(
                add, first, builder.apply(multiply, index, constant(step))
            )
            self.visit_ops(old)
            body.results = [TRUE, *self.yields(old)[1:]]
        return builder.loop(limit, TRUE, initial, body, types, op.attributes)


def count_loops(function: Function) -> Function:
    has_any = any(op.primitive is control.loop and _counter(op) for op in function.walk())
    return CountLoops().run(function) if has_any else function
