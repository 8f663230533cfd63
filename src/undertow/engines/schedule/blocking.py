"""Runs a chain of large array operations a few rows at a time, so that it stays in the cache.

That serves where rows meet only in sums, as when differences are broadcast and then reduced. What
is computed between the inputs and those sums never takes more memory than one block of rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from undertow.engines.schedule.fills import empty
from undertow.engines.schedule.fusion import domain, find_users, uses
from undertow.ir import arithmetic, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.memory import Window
from undertow.ir.nodes import (
    FLOAT,
    ONE,
    TRUE,
    ZERO,
    Block,
    Dim,
    Effect,
    Function,
    Op,
    Value,
    as_value,
    constant,
)
from undertow.ir.transformer import Transformer
from undertow.primitives.reductions import COMBINERS, total
from undertow.transforms.batching.lanes import moved

LARGE = 2**16  # elements, from which an array does not stay in the cache
BLOCK = 2**12  # elements that the largest array of a block should have
LONG_ROW = 32  # elements. Where rows are shorter, vectors run across them.
FEWEST_ROWS = 64
VECTORS = 16  # rows that fill two registers


@dataclass(eq=False)
class _Chain:
    rows: int
    ops: list[Op] = field(default_factory=list)
    by_row: set[Value] = field(default_factory=set)
    later: list[Op] = field(default_factory=list)  # they wait for what it computes
    pending: set[Value] = field(default_factory=set)  # its totals, and the results of `later`
    written: set[Value] = field(default_factory=set)  # the sites that `later` writes to
    keeps_order: bool = False  # whether `later` has an effect


def _lengths(shape: Sequence[Dim]) -> list[int]:
    """With zero for one that is not a constant."""
    return [n if isinstance(n, int) else 0 for n in shape]


def _size(x: Value) -> int:
    return x.type.size or 0


def _keeps_rows(view: Op) -> bool:
    window = Window.of(view)
    links = {link: step for link, step in window.steps.items() if 0 in link}
    is_whole = window.shape[:1] == (as_value(view.operands[0].shape[0]),)
    return is_whole and links == {(0, 0): ONE} and window.offsets[0] is ZERO


def _closes(op: Op) -> bool:
    return op.primitive in COMBINERS and 0 in op.attributes["axes"]


def _handed_on(chain: _Chain) -> set[Value]:
    """What would go through memory, from one kernel to a later one."""
    stages: dict[Value, int] = {}
    for op in chain.ops:
        stage = max((stages[x] + _ends_a_kernel(x) for x in op.operands if x in stages), default=0)
        stages[op.result] = stage
    used_later = (
        x for op in chain.ops for x in op.operands if stages.get(x, math.inf) < stages[op.result]
    )
    return {memory.root(x) for x in used_later}


def _ends_a_kernel(x: Value) -> bool:
    return x.op is not None and not x.op.primitive.elementwise


class _Blocking(Transformer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliasing, self.has_changed = Aliasing(function), False

    def is_plain(self, op: Op) -> bool:
        """Whether it may be computed later than it stands."""
        if op.blocks or op.primitive.effect not in (Effect.PURE, Effect.VIEW):
            return False
        arrays = [x for x in op.operands if x.is_reference]
        return not any(x.type.is_list or self.aliasing.is_overwritten_after(x, op) for x in arrays)

    def rows_of(self, op: Op, chain: _Chain | None) -> int:
        """Their number if the operation works on each row by itself, and else zero."""
        if op.primitive is memory.view:
            is_inside = chain is not None and op.operands[0] in chain.by_row and _keeps_rows(op)
            return _lengths(op.result.shape)[0] if is_inside and op.result.type.size else 0
        if not (op.primitive.elementwise or op.primitive in COMBINERS) or not self.is_plain(op):
            return 0
        shape = _lengths(domain(op))
        if not shape or 0 in shape or self.aliasing.is_written(op.result):
            return 0
        can_start = math.prod(shape) >= LARGE and len(shape) > 1 and shape[0] >= FEWEST_ROWS
        return shape[0] if can_start or (chain and shape[0] == chain.rows) else 0

    def visit_ops(self, block: Block) -> None:
        users, chain = find_users(block), None
        for op in block.ops:
            rows, needed = self.rows_of(op, chain), set(uses(op))
            sites = {site for x in needed for site in self.aliasing.sites(x)}
            waits = chain is not None and bool(needed & chain.pending or sites & chain.written)
            if chain and (rows > chain.rows or (rows == chain.rows and waits)):
                self.finish_chain(chain, users)
                chain, rows = None, self.rows_of(op, None)
            if rows and (chain is None or rows == chain.rows):
                chain = chain or _Chain(rows)
                chain.ops.append(op)
                (chain.pending if _closes(op) else chain.by_row).add(op.result)
            elif chain and (
                waits or needed & chain.by_row or (chain.keeps_order and not self.is_plain(op))
            ):
                self.postpone(op, chain)
                # Such a check may be what makes the next access safe.
                if any(x.attributes.get("deferred") is False for x in Block(ops=[op]).walk()):
                    self.finish_chain(chain, users)
                    chain = None
            else:
                super().visit_ops(Block(ops=[op]))
        if chain:
            self.finish_chain(chain, users)

    def postpone(self, op: Op, chain: _Chain) -> None:
        chain.later.append(op)
        chain.pending.update(op.results)
        chain.keeps_order |= not self.is_plain(op)
        for x in (x for inner in Block(ops=[op]).walk() for x in written_by(inner)):
            chain.written |= self.aliasing.sites(x)

    def finish_chain(self, chain: _Chain, users: dict[Value, list[Op | None]]) -> None:
        members = set(chain.ops)
        kept = {x for x in chain.by_row if not members.issuperset(users[x])}
        # A view is made again, of the whole array.
        views = [op for op in chain.ops if op.primitive is memory.view and op.result in kept]
        kept.update(op.operands[0] for op in views)
        saved = max(map(_size, _handed_on(chain) - kept), default=0)
        if saved >= LARGE and all(_size(x) < saved for x in kept):
            self.has_changed = True
            stored = (op.result for op in chain.ops if op.primitive is not memory.view)
            _Blocks(self, chain, [x for x in stored if x in kept]).emit()
            super().visit_ops(Block(ops=[*views, *chain.later]))
        else:
            super().visit_ops(Block(ops=[*chain.ops, *chain.later]))


class _Blocks:
    def __init__(self, outer: Transformer, chain: _Chain, kept: Sequence[Value]) -> None:
        self.outer, self.builder, self.chain, self.kept = outer, outer.builder, chain, kept
        shape = max((_lengths(domain(op)) for op in chain.ops), key=math.prod)
        per_row = math.prod(shape[1:])
        self.rows_last = next((n for n in shape[:0:-1] if n != 1), 1) < LONG_ROW
        unit = VECTORS if self.rows_last else 1
        best = min(max(BLOCK // per_row // unit, 1) * unit, chain.rows // 4)
        step = max(unit // 2, 1)
        even = (n for n in range(best, 2 * best + 1, step) if chain.rows % n == 0)
        self.height = next(even, best)

    def emit(self) -> None:
        builder, outer, rows = self.builder, self.outer, self.chain.rows
        whole, rest = divmod(rows, self.height)
        for x in self.kept:
            outer.values[x] = builder.apply(empty, constant(0, x.dtype), *map(as_value, x.shape))
        closing = [op for op in self.chain.ops if _closes(op)]
        self.totals = {op: self.start_total(op, whole + bool(rest)) for op in closing}
        with builder.nested() as body:
            self.emit_block(builder.index_param(constant(whole)), self.height)
            body.results = [TRUE]
        builder.loop(constant(whole), TRUE, [], body, [])
        if rest:
            self.emit_block(constant(whole), rest)
        for op, found in self.totals.items():
            builder.location = op.location
            if op.primitive is not total:
                outer.values[op.result] = builder.apply(op.primitive, found, axes=(0,))
                continue
            found = found if found.ndim else builder.apply(memory.load, found)
            outer.values[op.result] = builder.apply(arithmetic.cast, found, dtype=op.result.dtype)

    def start_total(self, op: Op, count: int) -> Value:
        """A sum is as wide as a kernel's. An extremum has an entry for each block."""
        dtype, shape = op.result.dtype, op.result.shape
        if op.primitive is total:
            return self.builder.full(constant(0, FLOAT if dtype.kind == "f" else dtype), shape)
        return self.builder.apply(empty, constant(0, dtype), *map(as_value, (count, *shape)))

    def axis(self, k: int, rank: int) -> int:
        return (k - 1) % rank if self.rows_last else k

    def emit_block(self, number: Value, height: int) -> None:
        builder, own = self.builder, dict[Value, Value]()
        start = builder.apply(arithmetic.multiply, number, constant(self.height))

        def rows_of(array: Value) -> Value:
            window = Window.onto_axes(range(array.ndim), (height, *array.shape[1:]), array.ndim)
            part = replace(window, offsets=(start, *window.offsets[1:])).apply(builder, array)
            return moved(builder, part, 0, -1) if self.rows_last else part

        def through(view: Op, base: Value) -> Value:
            old, ranks = Window.of(view), (base.ndim, view.result.ndim)
            offsets, shape = self.outer.each(old.offsets), [constant(height), *old.shape[1:]]
            if self.rows_last:
                offsets, shape = [*offsets[1:], ZERO], [*shape[1:], shape[0]]
            steps = {
                (self.axis(b, ranks[0]), self.axis(v, ranks[1])): self.outer[x]
                for (b, v), x in old.steps.items()
            }
            return Window(tuple(offsets), tuple(shape), steps).apply(builder, base)

        def get(x: Value) -> Value:
            if not x.is_array:
                return self.outer[x]
            if x not in own:
                view = x.made_by(memory.view)
                moves = x.ndim > 1 and (not view or any(v == 0 for _, v in Window.of(view).steps))
                is_spread = view and _keeps_rows(view) and 0 < _size(view.operands[0]) <= _size(x)
                if self.rows_last and view and is_spread:
                    own[x] = through(view, get(view.operands[0]))
                elif self.rows_last and moves:
                    own[x] = builder.duplicate(rows_of(self.outer[x]))  # so that vectors load it
                else:
                    own[x] = rows_of(self.outer[x])
            return own[x]

        for op in self.chain.ops:
            builder.location = op.location
            if op.primitive is memory.view:
                own[op.result] = through(op, own[op.operands[0]])
                continue
            attributes, operands = op.attributes, [*map(get, op.operands)]
            if op.primitive in COMBINERS:
                attributes = {
                    "axes": tuple(
                        sorted(self.axis(k, operands[0].ndim) for k in attributes["axes"])
                    )
                }
            (found,) = builder.emit(op.primitive, operands, attributes)
            if not _closes(op):
                own[op.result] = found
            elif op.primitive is total:
                term = builder.apply(arithmetic.cast, found, dtype=self.totals[op].dtype)
                builder.emit(memory.accumulate, [self.totals[op], term])
            else:
                builder.emit(memory.store, [self.totals[op], found, number])
        for x in self.kept:
            builder.emit(memory.store, [rows_of(self.outer[x]), own[x]])


def in_blocks(function: Function) -> Function:
    """Returns its argument if it finds no such chain."""
    reduced = (op.operands[0] for op in function.walk() if op.primitive in COMBINERS)
    if not any(x.ndim > 1 and (x.type.size or 0) >= LARGE for x in reduced):
        return function
    pass_ = _Blocking(function)
    blocked = pass_.run(function)
    return blocked if pass_.has_changed else function
