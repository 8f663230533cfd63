"""Runs each reverse trip straight after its forward trip, where the trips are independent.

A sum of terms is the common case: every term's cotangent is known before the loop starts, and
its adjoint only adds to buffers. The order of trips is then free, and nothing needs a tape.
"""

from __future__ import annotations

from collections.abc import Iterable

from undertow.ir import control, memory
from undertow.ir.aliasing import Aliasing, written_by
from undertow.ir.nodes import Block, Effect, Function, Op, Value
from undertow.transforms.transpose import Mirror


def merge_sweeps(function: Function, mirrors: list[Mirror]) -> list[Mirror]:
    """Changes the function in place. Returns the mirrors that are still apart."""
    aliasing, remaining = Aliasing(function), []
    for mirror in reversed(mirrors):  # an outer pair has to merge before those inside can meet
        if not (mirror.trips and _merge(function, mirror, aliasing)):
            remaining.append(mirror)
    return remaining[::-1]


def _blocks(function: Function) -> Iterable[Block]:
    return [function, *(block for op in function.walk() for block in op.blocks)]


def _merge(function: Function, mirror: Mirror, aliasing: Aliasing) -> bool:
    forward, reverse = mirror.forward, mirror.reverse
    if len(reverse.params) > 1:
        return False
    parent = next(b for b in _blocks(function) if any(forward in op.blocks for op in b.ops))
    ends = [k for k, op in enumerate(parent.ops) if op.blocks in ((forward,), (reverse,))]
    if len(ends) < 2 or parent.ops[ends[0]].attributes.get("checkpoint"):
        return False
    between = parent.ops[ends[0] : ends[1]]
    early = _movable_inputs(reverse, between, aliasing)
    if early is None or not _commutes(reverse, between, aliasing):
        return False
    parent.ops[ends[0] : ends[1] + 1] = [*early, *(op for op in between if op not in early)]
    forward.ops += reverse.ops
    for value in reverse.values():
        value.block = forward
    return True


def _movable_inputs(reverse: Block, between: list[Op], aliasing: Aliasing) -> list[Op] | None:
    """The operations that the reverse trips need, if all can come before the forward loop."""
    needed, early = set(reverse.uses()), []
    for op in reversed(between):
        if not needed.isdisjoint(op.results):
            reads = op.primitive.effect is not Effect.VIEW and any(
                x.is_reference and aliasing.is_written(x) for x in op.operands
            )
            # An index may be in range only because of a check on the way.
            if not op.primitive.cheap or reads or (op.primitive is memory.load and op.operands[1:]):
                return None
            if (
                any(x.is_array for x in op.operands)
                and op.primitive.elementwise
                and any(o.primitive is control.check for o in between)
            ):
                return None
            early.append(op)
            needed.update(op.operands)
    return early[::-1]


def _accesses(ops: Iterable[Op], aliasing: Aliasing) -> tuple[set[Value], set[Value], set[Value]]:
    """The sites that are added to, otherwise written, and read."""
    added: set[Value] = set()
    written: set[Value] = set()
    read: set[Value] = set()
    for op in ops:
        for k, operand in enumerate(op.operands if op.primitive.effect is not Effect.VIEW else ()):
            is_target = k == 0 and operand in written_by(op)
            kind = (
                added
                if is_target and op.primitive is memory.accumulate
                else written
                if is_target
                else read
            )
            kind.update(aliasing.sites(operand))
    return added, written, read


def _commutes(reverse: Block, between: list[Op], aliasing: Aliasing) -> bool:
    own = {result for op in reverse.walk() for result in op.results}
    added, written, read = (sites - own for sites in _accesses(reverse.walk(), aliasing))
    if written or not added.isdisjoint(read):
        return False
    others = between[1:]
    also_added, also_written, also_read = _accesses(Block(ops=others).walk(), aliasing)
    # The forward loop's own writes come before each use: the later ones were given snapshots.
    return added.isdisjoint(also_written | also_read) and read.isdisjoint(also_added | also_written)
