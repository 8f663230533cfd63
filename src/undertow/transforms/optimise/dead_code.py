"""Removes what affects neither the results, the arguments' memory nor a check."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, reached, written_by
from undertow.ir.nodes import Block, Effect, Function, Op, Value
from undertow.ir.verifier import after_a_pass


def _reads(function: Function) -> Iterator[tuple[Op | Block, Sequence[Value]]]:
    yield function, function.results
    for op in function.walk():
        if op.primitive.effect is not Effect.VIEW or op.primitive is memory.reshape:
            yield op, [x for x in op.operands[op.primitive is memory.store :] if x.is_reference]


def find_live(function: Function, aliasing: Aliasing) -> set[Op | Value]:
    needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)
    pending: list[Op | Value] = [*function.results, *function.params]

    last_read: dict[Value, int] = {}
    for point, operands in _reads(function):
        for operand in operands:
            for site in aliasing.sites(operand) | aliasing.held_by(operand):
                last_read[site] = max(last_read.get(site, 0), aliasing.position[point])

    def is_never_read(op: Op, site: Value) -> bool:
        is_local = site.op is not None and not aliasing.loops[op]
        return (
            is_local
            and op.primitive is memory.store
            and last_read.get(site, 0) < aliasing.position[op]
        )

    def scan(block: Block, parent: list[Op]) -> None:
        for value in block.values():
            needs[value] += [value.op] if value.op else parent
            needs[value] += [n for n in value.shape if isinstance(n, Value)]
        for op in block.ops:
            needs[op] += parent
            if op.primitive is control.loop:
                needs[op] += [*op.operands[:2], op.blocks[0].results[0]]
            else:
                needs[op] += op.operands
            for sources, names in control.handovers(op):
                for name in names:
                    needs[name] += [*sources, *names]
            for target in written_by(op):  # a write matters if anything names its memory
                for site in aliasing.sites(target):
                    if not is_never_read(op, site):
                        needs[site].append(op)
            if op.primitive.effect in (Effect.CHECK, Effect.OPAQUE):
                pending.append(op)
            for nested in op.blocks:
                scan(nested, [op])

    scan(function, [])
    return reached(pending, needs)


def keeping(op: Op, kept: list[bool]) -> Op:
    """A view of a loop or branch that hands over only some of its values."""

    def some(values: list[Value] | tuple[Value, ...]) -> list[Value]:
        return [value for value, keep in zip(values, kept) if keep]

    blocks = tuple(
        replace(block, params=some(block.params), results=some(block.results))
        for block in op.blocks
    )
    operands = (op.operands[0], *some(op.operands[1:]))
    return replace(op, operands=operands, blocks=blocks, results=tuple(some(op.results)))


def drop_dead_code(function: Function, is_taped: bool = True) -> Function:
    """In place. The blocks that stay keep their identity."""
    _prune(function, find_live(function, Aliasing(function)))
    return after_a_pass(function, is_taped)


def _prune(block: Block, live: set[Op | Value]) -> None:
    if not live.issuperset(block.ops):
        block.ops[:] = [op for op in block.ops if op in live]
    for op in block.ops:
        fixed = int(op.primitive is control.loop)  # a loop's first result is its trip count
        kept = [result in live or k < fixed for k, result in enumerate(op.results)]
        if op.blocks and not all(kept):
            slim = keeping(op, kept)
            op.operands, op.results = slim.operands, slim.results
            for old, new in zip(op.blocks, slim.blocks):
                old.params, old.results = new.params, new.results
        for nested in op.blocks:
            _prune(nested, live)
