"""Skips the adjoint work that follows from a cotangent which one arm of a branch leaves zero."""

from __future__ import annotations

from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import Block, Effect, Function, Op, Value
from undertow.ir.verifier import after_a_pass

_ANY_ZERO = (arithmetic.scale, arithmetic.negative, arithmetic.cast, arithmetic.copy)
_ALL_ZERO = (arithmetic.add, arithmetic.subtract)


def skip_zero_paths(function: Function) -> None:
    """In place. A cutoff is the common case: distant pairs then cost nothing in reverse."""
    aliasing = Aliasing(function)
    for loop in [op for op in function.walk() if op.primitive is control.loop]:
        for branch in [op for op in loop.blocks[0].ops if op.primitive is control.branch]:
            for arm in range(2):
                _guard(loop.blocks[0], branch, arm, aliasing)
    after_a_pass(function)


def _is_zero(op: Op, zeros: set[Value]) -> bool:
    if op.primitive is memory.accumulate:
        return op.operands[1] in zeros
    found = [x in zeros for x in op.operands]
    return any(found) if op.primitive in _ANY_ZERO else op.primitive in _ALL_ZERO and all(found)


def _guard(block: Block, branch: Op, arm: int, aliasing: Aliasing) -> None:
    yielded = zip(branch.results, branch.blocks[arm].results)
    zeros = {result for result, value in yielded if result.is_inexact and value.constant == 0}
    later, moved = block.ops[block.ops.index(branch) + 1 :], []
    for op in later if zeros else ():
        if _is_zero(op, zeros):
            moved.append(op)
            zeros.update(op.results)
    if not any(op.primitive is memory.accumulate for op in moved):
        return
    # They all run where the last one did. Nothing else may need them, or see them wait.
    end = later.index(moved[-1])
    passed = Block(ops=[op for op in later[:end] if op not in moved])
    made = {result for op in moved for result in op.results}
    if not made.isdisjoint(
        Block(ops=[*passed.ops, *later[end + 1 :]], results=block.results).uses()
    ):
        return
    touched = {
        site
        for op in moved
        for x in op.operands
        for site in aliasing.sites(x)
        if site in aliasing.writes
    }
    seen = (
        x for op in passed.walk() if op.primitive.effect is not Effect.VIEW for x in op.operands
    )
    if any(not aliasing.sites(x).isdisjoint(touched) for x in seen):
        return
    taken, skipped = Block(ops=moved, is_open=False), Block(is_open=False)
    for value in made:
        value.block = taken
    arms = (taken, skipped) if arm else (skipped, taken)
    guarded = Op(control.branch, branch.operands, {}, arms, branch.location)
    block.ops[len(block.ops) - len(later) :] = [*passed.ops, guarded, *later[end + 1 :]]
