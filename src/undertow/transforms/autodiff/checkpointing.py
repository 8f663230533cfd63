"""Runs a marked loop's body again in the reverse sweep, instead of taping what is inside it.

Each forward trip saves the mutable memory that it reads. The reverse trip puts that back, runs a
copy of the body, and undoes the copy. Memory that the caller can see is set right at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.builder import Builder
from undertow.ir.nodes import TRUE, Block, Effect, Function, Op, Value
from undertow.ir.verifier import after_a_pass
from undertow.transforms.autodiff.transpose import Mirror, substitute
from undertow.transforms.autodiff.writability import Writability


def is_marked(op: Op) -> bool:
    return bool(op.attributes.get("checkpoint"))


def is_frugal(function: Function) -> bool:
    """Whether a limit on memory or a checkpoint has left its marks. Then no pass may take more."""
    return any("number" in op.attributes or "checkpoint" in op.attributes for op in function.walk())


def can_run_again(body: Block, aliasing: Aliasing) -> bool:
    """Effects on lists and on Python cannot be undone, and a new mutable array has one shadow.

    Appending a number is the exception: the second run leaves it out.
    """
    own = {result for op in body.walk() for result in op.results}
    for op in body.walk():
        lists = [x for x in op.operands if x.type.is_list and x not in own]
        lists = [x for x in lists if not (_appends_a_number(op) and _only_grows(x, aliasing))]
        if op.primitive.effect is Effect.OPAQUE or not all(_lasts(x, op, aliasing) for x in lists):
            return False
    escaping = [x for x in body.results if x.is_array and not aliasing.sites(x).isdisjoint(own)]
    return all(aliasing.is_frozen(x) and not aliasing.is_listed(x) for x in escaping)


def _appends_a_number(op: Op) -> bool:
    return op.primitive is memory.append and not op.operands[1].is_array


def _only_grows(items: Value, aliasing: Aliasing) -> bool:
    writes = aliasing.writes.get(items, ())
    return bool(writes) and all(_appends_a_number(op) for op, _ in writes)


def _lasts(items: Value, op: Op, aliasing: Aliasing) -> bool:
    """No checkpoint saves a list, so the reverse sweep must find it as the operation did."""
    if items.block is not aliasing.function:
        return False
    if op.primitive is memory.get_item and _only_grows(items, aliasing):
        return True
    if aliasing.is_overwritten_after(items, op):
        return False
    return aliasing.held_by(items).isdisjoint(aliasing.writes)


def state_of(body: Block, aliasing: Aliasing, mutable: set[Value]) -> list[Value]:
    """The arrays from before a trip through which it may read memory that changes."""
    read = {
        site
        for op in body.walk()
        if op.primitive.effect is not Effect.VIEW
        for x in op.operands[op.primitive is memory.store :]
        for site in aliasing.sites(x)
    }
    own = {
        x for op in body.walk() for x in (*op.results, *(p for b in op.blocks for p in b.params))
    }
    roots = dict.fromkeys(memory.root(x) for x in body.uses() if x.is_array)
    return [x for x in roots if x not in own and not aliasing.sites(x).isdisjoint(read & mutable)]


def _written_sites(ops: Iterable[Op], aliasing: Aliasing) -> set[Value]:
    every = Block(ops=list(ops)).walk()
    return {site for op in every for x in written_by(op) for site in aliasing.sites(x)}


def recompute_marked_loops(function: Function, mirrors: list[Mirror], forward: set[Op]) -> None:
    """Changes the function and the mirrors in place. `forward` is the outermost forward sweep."""
    marked = {op.blocks[0] for op in function.walk() if is_marked(op)}
    primal = [*forward]  # and the copies, which have memory of their own
    for mirror in reversed(mirrors):  # outer ones first, as their copies hold the inner ones
        if mirror.forward not in marked:
            continue
        aliasing = Aliasing(function)
        if not can_run_again(mirror.forward, aliasing):
            continue
        mutable = _written_sites([*primal, *mirror.forward.ops], aliasing)
        state = state_of(mirror.forward, aliasing, mutable)
        copies, again = _run_again(mirror, state, Writability(aliasing, mutable))
        primal += again
        marked |= {copies[block] for block in marked if block in copies}
        redirect(mirrors, copies)
    after_a_pass(function, is_taped=False)


def redirect(mirrors: list[Mirror], copies: dict[Any, Any]) -> None:
    for mirror in mirrors:
        mirror.forward = copies.get(mirror.forward, mirror.forward)
        mirror.trips = copies.get(mirror.trips, mirror.trips)


def copy_into_reverse(mirror: Mirror) -> tuple[dict[Any, Any], list[Op]]:
    """Returns the copy of each value and block of the body, and the operations to put first."""
    copies: dict[Any, Any] = {}
    again = _copy_ops(mirror.forward, mirror.reverse, copies)
    substitute(mirror.reverse, copies)
    return copies, again


def _operations(block: Block, emit: Callable[[Builder], list[Any]]) -> tuple[list[Op], list[Any]]:
    """Operations that belong to this block, for the caller to put in their place."""
    builder, count = Builder(), len(block.ops)
    with builder.nested(block):
        results = emit(builder)
    new, block.ops[count:] = block.ops[count:], []
    return new, results


def _save(block: Block, arrays: list[Value]) -> tuple[list[Op], list[Value]]:
    return _operations(block, lambda builder: [builder.duplicate(x) for x in arrays])


def _restore(
    block: Block, arrays: list[Value], saved: list[Value], writability: Writability
) -> list[Op]:
    def put_back(builder: Builder, array: Value, old: Value) -> None:
        builder.emit(memory.store, [array, old if old.ndim else builder.apply(memory.load, old)])

    def emit(builder: Builder) -> list[Any]:
        for array, old in zip(arrays, saved):
            if (is_writable := writability.of(array)) is TRUE:
                put_back(builder, array, old)
                continue
            with builder.nested() as arm:
                put_back(builder, array, old)
            arms = [arm, Block(is_open=False)]
            builder.emit(control.branch, [is_writable], blocks=arms, types=[])
        return []

    return _operations(block, emit)[0]


def _run_again(
    mirror: Mirror, state: list[Value], writability: Writability
) -> tuple[dict[Any, Any], list[Op]]:
    forward, reverse = mirror.forward, mirror.reverse
    copies, again = copy_into_reverse(mirror)
    saving, saved = _save(forward, state)
    # The lengths of the body's parameters come first.
    start = next((k for k, op in enumerate(forward.ops) if op.primitive is not memory.dim), 0)
    forward.ops[start:start] = saving
    reverse.ops[:0] = [*_restore(reverse, state, saved, writability), *again]
    return copies, again


def _copy_ops(block: Block, home: Block, copies: dict[Any, Any]) -> list[Op]:
    """A list from before the trip has its items already."""
    return [
        _copy(op, home, copies)
        for op in block.ops
        if op.primitive is not memory.append or op.operands[0] in copies
    ]


def _copy(op: Op, home: Block, copies: dict[Any, Any]) -> Op:
    def renamed(value: Value, block: Block, maker: Op | None) -> Value:
        shape = tuple(copies.get(n, n) if isinstance(n, Value) else n for n in value.shape)
        new = copies[value] = Value(replace(value.type, shape=shape), block, maker)
        new.bounds = value.bounds
        return new

    new = replace(op, operands=tuple(copies.get(x, x) for x in op.operands))
    for old in op.blocks:
        block = copies[old] = Block(is_open=False)
        block.params = [renamed(param, block, None) for param in old.params]
        block.ops = _copy_ops(old, block, copies)
        block.results = [copies.get(x, x) for x in old.results]
    new.blocks = tuple(copies[old] for old in op.blocks)
    new.results = tuple(renamed(result, home, new) for result in op.results)
    return new


def keep_final_state(function: Function, forward: set[Op]) -> None:
    """Puts back what the forward sweep left, in visible memory that the reverse sweep rewinds."""
    aliasing = Aliasing(function)
    rewound = _written_sites((op for op in function.ops if op not in forward), aliasing)
    written = _written_sites(forward, aliasing)
    rewound &= written
    if not rewound:
        return
    visible = dict.fromkeys(
        memory.root(x) for x in (*function.params, *function.results) if x.is_array
    )
    arrays = [x for x in visible if not aliasing.sites(x).isdisjoint(rewound)]
    saving, saved = _save(function, arrays)
    end = max(k for k, op in enumerate(function.ops) if op in forward) + 1
    function.ops[end:end] = saving
    function.ops += _restore(function, arrays, saved, Writability(aliasing, written))
    after_a_pass(function, is_taped=False)
