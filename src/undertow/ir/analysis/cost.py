"""Rough measures of the time that code takes to compile, and to run."""

from __future__ import annotations

import math
from collections.abc import Callable

from undertow.ir import control
from undertow.ir.nodes import FOREVER, Block, Effect, Op, Value
from undertow.ir.subroutines import subroutine_of

ARRAY_OPERATION = 10  # counts as this many: it becomes loops, which LLVM is slow to optimise
UNKNOWN_LENGTH = 64  # the guess for a run-time length
UNKNOWN_INNER_TRIPS = 100


def guessed_size(value: Value) -> int:
    return math.prod(n if isinstance(n, int) else UNKNOWN_LENGTH for n in value.shape)


def most_trips(loop: Op, guess: int) -> int:
    limit = loop.operands[0]
    return limit.bounds[1] if limit is not FOREVER and limit.bounds[1] < 2**40 else guess


def _arrays_worked_on(op: Op) -> list[Value]:
    values = op.operands[1:] if op.primitive.effect is Effect.WRITE else op.results
    works = op.primitive.effect in (Effect.PURE, Effect.WRITE)
    return [x for x in values if x.is_array] if works else []


def code_size(block: Block) -> int:
    """In scalar operations. A call counts as one operation."""
    return sum(ARRAY_OPERATION if _arrays_worked_on(op) else 1 for op in block.walk())


def elements_of(op: Op) -> int:
    """How many it goes through."""
    is_read = op.primitive.effect is Effect.PURE and not op.primitive.cheap
    arrays = [*_arrays_worked_on(op), *(op.operands if is_read else ())]
    return max(map(guessed_size, arrays), default=1)


def work_of(block: Block, weight: Callable[[Op], int] = lambda op: 1) -> int:
    """About how many operations run."""
    total = 0
    for op in block.ops:
        trips = most_trips(op, UNKNOWN_INNER_TRIPS) if op.primitive is control.loop else 1
        total += weight(op) + trips * sum(work_of(inner, weight) for inner in op.blocks)
        if callee := subroutine_of(op):
            total += (
                UNKNOWN_INNER_TRIPS * code_size(callee.body)
                if callee.is_recursive
                else callee.remembered(weight, lambda: work_of(callee.body, weight))
            )
    return total
