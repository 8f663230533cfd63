"""Lets each reverse trip of a loop with independent trips run its forward trip again.

That is for a loop that could not merge with its reverse, as its results meet later. With no tape
between them, both can go to threads and to vector lanes.
"""

from __future__ import annotations

import math

from undertow.ir import control, doubts, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.analysis.cost import UNKNOWN_INNER_TRIPS, elements_of, most_trips, work_of
from undertow.ir.analysis.trips import defined_in, independent_trips
from undertow.ir.nodes import Effect, Function, Op, Value
from undertow.transforms.autodiff.checkpointing import copy_into_reverse, is_frugal, redirect
from undertow.transforms.autodiff.transpose import Mirror

FEWEST_TRIPS = 8
SMALL = 64  # elements of an array that lanes take apart
LEAST_IN_LANES, LEAST_WORK = 50_000, 20_000_000  # at the second, a tape leaves the cache anyway


def _repays(loop: Op, aliasing: Aliasing) -> bool:
    (body,), trips = (
        loop.blocks,
        [most_trips(x, UNKNOWN_INNER_TRIPS) for x in (loop, *aliasing.loops[loop])],
    )
    if trips[0] < FEWEST_TRIPS or loop.attributes.get("independent"):
        return False
    ops, work = list(body.walk()), math.prod(trips) * work_of(body, elements_of)
    if any(op.primitive is control.call for op in ops) or not body.has(control.loop):
        return False
    return work >= (LEAST_IN_LANES if max(map(elements_of, ops)) <= SMALL else LEAST_WORK)


def _reads_what_lasts(loop: Op, aliasing: Aliasing) -> bool:
    (body,) = loop.blocks
    inner = defined_in(body)
    for op in body.walk():
        if any(memory.root(x) in inner and aliasing.sites(x) - inner for x in written_by(op)):
            return False  # a variable names outer memory, so the write could not be left out
        is_put = op.primitive in (memory.store, memory.accumulate)
        read = () if op.primitive.effect is Effect.VIEW else op.operands[is_put:]
        for x in (*read, *(x for block in op.blocks for x in block.results)):
            if any(aliasing.is_overwritten_after(site, loop) for site in aliasing.sites(x) - inner):
                return False
    return True


def _leave_out_effects(ops: list[Op], own: set[Value]) -> None:
    """The first run has had them."""
    ops[:] = [
        op
        for op in ops
        if op.primitive is not doubts.doubt
        and not op.attributes.get("deferred")
        and all(memory.root(x) in own for x in written_by(op))
    ]
    for block in (block for op in ops for block in op.blocks):
        _leave_out_effects(block.ops, own)


def separate_trips(function: Function, mirrors: list[Mirror]) -> bool:
    """Changes the function and the mirrors in place. Returns whether it did."""
    loops, aliasing = {op.blocks[0]: op for op in function.walk() if op.blocks}, None
    has_changed = False
    for mirror in () if is_frugal(function) else reversed(mirrors):  # outer ones first
        if mirror.trips is None or (loop := loops.get(mirror.forward)) is None:
            continue
        aliasing = aliasing or Aliasing(function)
        if not (_repays(loop, aliasing) and independent_trips(loop, aliasing)):
            continue
        if _reads_what_lasts(loop, aliasing):
            copies, again = copy_into_reverse(mirror)
            _leave_out_effects(again, set(copies.values()))
            mirror.reverse.ops[:0] = again
            redirect(mirrors, copies)
            aliasing, has_changed = None, True
    return has_changed
