"""Runs each reverse trip straight after its forward trip, where the trips are independent.

A sum of terms is the common case: every term's cotangent is known before the loop starts, and
its adjoint only adds to buffers. The order of trips is then free, and nothing needs a tape.
The arms of a branch merge with their adjoints on the same terms.
"""

from __future__ import annotations

from collections.abc import Iterable

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.nodes import Block, Effect, Function, Op, Value
from undertow.ir.verifier import after_a_pass
from undertow.transforms.autodiff.transpose import Mirror


def merge_sweeps(function: Function, mirrors: list[Mirror]) -> list[Mirror]:
    """Changes the function in place. Returns the mirrors that are still apart."""
    aliasing, merged = Aliasing(function), set[Block]()
    homes = {
        inner: block for block in function.with_nested() for op in block.ops for inner in op.blocks
    }
    for mirror in reversed(mirrors):  # an outer pair has to merge before those inside can meet
        parent = homes[mirror.forward]
        if mirror.reverse in merged or homes[mirror.reverse] is not parent:
            continue
        start, end = (
            next(k for k, op in enumerate(parent.ops) if block in op.blocks)
            for block in (mirror.forward, mirror.reverse)
        )
        between, reverse = parent.ops[start:end], parent.ops[end]
        early = _movable_inputs(reverse, between, aliasing)
        if (
            early is None
            or not _may_merge(between[0], reverse)
            or not _commutes(reverse, between, aliasing)
        ):
            continue
        parent.ops[start : end + 1] = [*early, *(op for op in between if op not in early)]
        _absorb(between[0], reverse)
        merged.update(reverse.blocks)
        for block in between[0].blocks:
            homes.update((inner, block) for op in block.ops for inner in op.blocks)
    after_a_pass(function, is_taped=False)
    return [mirror for mirror in mirrors if mirror.reverse not in merged]


def _may_merge(forward: Op, reverse: Op) -> bool:
    carries = reverse.primitive is control.loop and len(reverse.results) > 1
    return not carries and not any(map(forward.attributes.get, ("checkpoint", "independent")))


def _absorb(forward: Op, reverse: Op) -> None:
    is_branch = forward.primitive is control.branch
    for target, source in zip(forward.blocks, reverse.blocks):
        target.ops += source.ops
        target.results += source.results if is_branch else []
        for value in source.values():
            value.block = target
    for result in reverse.results if is_branch else ():
        result.op = forward
        forward.results += (result,)


def _movable_inputs(reverse: Op, between: list[Op], aliasing: Aliasing) -> list[Op] | None:
    """The operations that the reverse trips need, if all can come before the forward loop."""
    needed, early = {x for block in reverse.blocks for x in block.uses()}, []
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


def _commutes(reverse: Op, between: list[Op], aliasing: Aliasing) -> bool:
    ops = [op for block in reverse.blocks for op in block.walk()]
    own = {result for op in ops for result in op.results}
    added, written, read = (sites - own for sites in _accesses(ops, aliasing))
    if written or not added.isdisjoint(read):
        return False
    others = between[1:]
    also_added, also_written, also_read = _accesses(Block(ops=others).walk(), aliasing)
    # The forward loop's own writes come before each use: the later ones were given snapshots.
    return added.isdisjoint(also_written | also_read) and read.isdisjoint(also_added | also_written)
