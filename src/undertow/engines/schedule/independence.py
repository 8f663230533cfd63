"""Finds the scalar loops whose trips may run side by side in vector lanes."""

from __future__ import annotations

from collections import Counter

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.arithmetic import add
from undertow.ir.nodes import TRUE, Block, Op, Value


def _chain(body: Block, uses: Counter[Value], param: Value, result: Value) -> list[Op]:
    """The additions that lead from a carried float to its next value, if nothing else sees it."""
    chain, total = [], param
    for op in body.ops:
        if total in op.operands:
            if op.primitive is not add or uses[total] > 1 or op.result.is_array:
                return []
            chain.append(op)
            total = op.result
    return chain if total is result and uses[total] == 1 and param.is_inexact else []


def running_totals(body: Block) -> list[Op]:
    """Additions whose order is free, as it is in `np.sum`. A compensated sum has none."""
    uses = Counter(body.uses())
    return [
        op for pair in zip(body.params[1:], body.results[1:]) for op in _chain(body, uses, *pair)
    ]


def has_independent_trips(body: Block, aliasing: Aliasing) -> bool:
    """A guess, which only picks between two right ways to compute a function."""
    uses = Counter(body.uses())
    if body.results[0] is not TRUE or not all(
        _chain(body, uses, *pair) for pair in zip(body.params[1:], body.results[1:])
    ):
        return False
    ops = list(body.walk())
    if any(op.primitive is control.loop or op.attributes.get("deferred") is False for op in ops):
        return False
    stored = [x for op in ops for x in written_by(op) if x.is_array]
    loaded = [op.operands[0] for op in ops if op.primitive is memory.load]
    return not any(aliasing.may_overlap(x, y) for x in stored for y in loaded)
