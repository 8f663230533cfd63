"""Finds the scalar loops whose trips may run side by side in vector lanes."""

from __future__ import annotations

from collections.abc import Iterator

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.analysis.trips import additions_to
from undertow.ir.arithmetic import add
from undertow.ir.nodes import TRUE, Block, Op


def _chains(body: Block) -> Iterator[list[Op]]:
    """For each carried value, its additions if they are of floats and in a row. Else none."""
    for k, param in enumerate(body.params[1:], 1):
        additions = (param.is_inexact and additions_to(body, k)) or []
        is_plain = all(op.primitive is add and op.result.block is body for op in additions)
        yield additions if is_plain else []


def running_totals(body: Block) -> list[Op]:
    """Additions whose order is free, as it is in `np.sum`. A compensated sum has none."""
    return [op for chain in _chains(body) for op in chain]


def has_independent_trips(body: Block, aliasing: Aliasing) -> bool:
    """A guess, which only picks between two right ways to compute a function."""
    if body.results[0] is not TRUE or not all(_chains(body)):
        return False
    ops = list(body.walk())
    if any(op.primitive is control.loop or op.attributes.get("deferred") is False for op in ops):
        return False
    stored = [x for op in ops for x in written_by(op) if x.is_array]
    loaded = [op.operands[0] for op in ops if op.primitive is memory.load]
    return not any(aliasing.may_overlap(x, y) for x in stored for y in loaded)
