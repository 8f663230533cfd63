"""Cuts a pullback into two functions, so that a caller can keep the tape between them.

Both are projections of the whole. What passes from one to the other is numbers and arrays, and the
second writes to none of it, so it can be called again.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import NamedTuple

from undertow.ir import arithmetic, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.cost import elements_of, guessed_size, work_of
from undertow.ir.builder import Builder
from undertow.ir.closing import free_values
from undertow.ir.nodes import (
    ONE,
    TRUE,
    Block,
    Effect,
    Function,
    Op,
    Trait,
    Type,
    Value,
    array_type,
    constant,
)
from undertow.ir.printer import show
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.autodiff.saving import Saving
from undertow.transforms.optimise.dead_code import drop_dead_code

# Prices, in additions of one element of a long array.
OPERATION = 8
COSTLY = 30  # times as much, for an exponential or a matrix product
KEPT_ELEMENT = 12  # it is written to fresh memory, and read back. One on a tape is moved twice.
KEPT_OBJECT = 1500


class Sweeps(NamedTuple):
    """A pullback, whose last parameters are seeds and whose last results are cotangents."""

    function: Function
    seed_count: int
    cotangent_count: int
    reverse_start: int  # among its outermost operations. Merged loops lie between the two.
    forward_end: int


class Halves(NamedTuple):
    forward: Function  # adds to its results a copy of each parameter, the residuals and a signature
    backward: Function  # takes those, and then the seeds


def _price(op: Op) -> int:
    primitive = op.primitive
    if primitive.effect is Effect.VIEW or op.blocks:
        return 0
    is_cheap = primitive.cheap or primitive.has(Trait.ONLY_ADDS) or not op.results
    return (OPERATION + elements_of(op)) * (1 if is_cheap else COSTLY)


class _Cut(Saving):
    """Before the outermost operation at `position`."""

    def __init__(self, sweeps: Sweeps, aliasing: Aliasing, position: int) -> None:
        super().__init__(aliasing, function := sweeps.function)
        self.sweeps, self.position = sweeps, position
        self.params = function.params[: len(function.params) - sweeps.seed_count]
        self.seeds = function.params[len(self.params) :]
        self.cotangents = function.results[len(function.results) - sweeps.cotangent_count :]
        seeded = [op for op in function.ops[:position] if set(op.operands) & set(self.seeds)]
        self.early = Block(ops=[op for op in function.ops[:position] if op not in seeded])
        self.late = Block(self.seeds, [*seeded, *function.ops[position:]], self.cotangents)
        self.early_ops = set(self.early.walk())
        saved, self.again = self.cheapest(free_values(self.late, [function]))
        self.residuals = [x for x in function.values() if x in saved and not self.is_input(x)]
        tapes = [x for x in self.residuals if x.type.is_list]
        self.appends = {
            tape: [op for op in self.early_ops if tape in op.operands] for tape in tapes
        }

    def is_written(self, value: Value, early: bool) -> bool:
        """Of a list, this asks about its items."""
        writes = (self.aliasing.writes.get(site, ()) for site in self.aliasing.held_by(value))
        return any((op in self.early_ops) == early for each in writes for op, _ in each)

    def is_input(self, value: Value) -> bool:
        return value.op is None and not self.is_written(value, early=True)

    def can_recompute(self, op: Op | None) -> bool:
        if op is not None and op.primitive is memory.full:
            return not self.is_written(op.result, early=True)
        return super().can_recompute(op)

    def weight(self, value: Value) -> float:
        if self.is_input(value):
            return 0.5
        return guessed_size(value) if value.op is None else super().weight(value)

    def item_of(self, tape: Value) -> Value:
        return self.appends[tape][0].operands[1]

    def is_stackable(self, tape: Value) -> bool:
        popped = (op.primitive is memory.pop for op in self.late.walk() if tape in op.operands)
        if not tape.type.is_tape or len(self.appends[tape]) != 1 or not all(popped):
            return False
        lengths = (n for n in self.item_of(tape).shape if isinstance(n, Value))
        is_uniform = all(n.block is self.block for n in lengths)
        return is_uniform and not self.is_written(tape, early=False)

    def is_possible(self) -> bool:
        """Copies do not share memory, so what the second half writes to must have one name."""
        fresh = (op.result for op in self.again if op.primitive.effect is not Effect.VIEW)
        arrays = [x for x in (*self.params, *self.residuals, *fresh) if x.is_array]
        written = [x for x in arrays if self.is_written(x, early=False)]
        is_shared = any(
            self.aliasing.may_overlap(x, y) for x in written for y in arrays if x is not y
        )
        return not is_shared and all(map(self.is_stackable, self.appends))

    def gain(self) -> int:
        def stacking(op: Op) -> int:
            is_kept = op.primitive is memory.append and op.operands[0] in self.appends
            return 2 * KEPT_ELEMENT * guessed_size(op.operands[1]) if is_kept else 0

        spared = work_of(Block(ops=[op for op in self.early.ops if op not in self.again]), _price)
        kept = sum(KEPT_OBJECT + KEPT_ELEMENT * guessed_size(x) for x in self.residuals)
        return spared - kept - work_of(self.early, stacking)


def _stacked(builder: Builder, tape: Value, item: Type) -> Value:
    count = builder.apply(memory.length, tape)
    rows = builder.full(constant(0, item.dtype), (count, *item.shape))
    with builder.nested() as body:
        index = builder.index_param(count)
        row = builder.declare(memory.get_item, item, tape, index)
        row = builder.apply(memory.load, row) if row.is_array and not row.ndim else row
        builder.emit(memory.store, [rows, row, index])
        body.results = [TRUE]
    builder.loop(count, TRUE, [], body, [])
    return rows


def _forward(cut: _Cut) -> Function | None:
    """None if the value cannot be had without the seeds, or without undoing the reverse sweep."""
    function, end, pass_ = cut.sweeps.function, cut.sweeps.forward_end, Transformer()
    results = function.results[: len(function.results) - len(cut.cotangents)]
    pass_.add_params(function.params)
    kept = [pass_.builder.duplicate(pass_[x]) for x in cut.params]
    pass_.visit_ops(cut.early)
    for x in cut.residuals:
        if x.type.is_list:
            kept.append(_stacked(pass_.builder, pass_[x], pass_.type_of(cut.item_of(x))))
        else:
            kept.append(pass_.builder.duplicate(pass_[x]))
    pass_.visit_ops(Block(ops=function.ops[cut.position : end]))
    if not all(x.block is None or x in pass_.values for x in results):
        return None
    seeds = set(pass_.each(cut.seeds))
    for seed in seeds:  # or its lengths would count as uses
        seed.type = seed.type.portable
    forward = drop_dead_code(pass_.finish([*pass_.each(results), *kept]))
    del forward.params[len(cut.params) :]
    return None if seeds.intersection(forward.uses()) else forward


class _Backward(Transformer):
    def __init__(self, cut: _Cut) -> None:
        super().__init__()
        self.cut, self.remaining = cut, dict[Value, Value]()  # the rows that are not yet popped

    def receive(self, old: Value) -> None:
        if old.type.is_list:
            item = self.cut.item_of(old).type.portable
            self.values[old] = rows = self.builder.param(array_type(old.dtype, (None, *item.shape)))
            self.remaining[old] = self.builder.full(rows.shape[0], ())  # type: ignore[arg-type]
        elif old in self.values and old.op and not old.is_array:  # a length that has a name
            self.builder.param(old.type)
        else:
            self.add_params([old])
            self[old].bounds = old.bounds

    def function(self, signature: Value) -> Function:
        cut, builder = self.cut, self.builder
        for x in (*cut.params, *cut.residuals):
            self.receive(x)
        is_own = builder.apply(arithmetic.equal, builder.param(signature.type), signature)
        builder.check(is_own, "the tape is of another forward half")
        self.add_params(cut.seeds)
        for x in dict.fromkeys((*cut.params, *cut.residuals)):
            if x.is_array and cut.is_written(x, early=False):
                self.values[x] = self.builder.duplicate(self[x])
        self.visit_ops(Block(ops=[op for op in cut.early.ops if op in cut.again]))
        self.visit_ops(cut.late)
        return drop_dead_code(self.finish(self.each(cut.cotangents)))

    def on_pop(self, op: Op) -> Results:
        if (remaining := self.remaining.get(op.operands[0])) is None:
            return self.default(op)
        builder, rows, type = self.builder, self[op.operands[0]], self.type_of(op.result)
        index = builder.apply(arithmetic.subtract, builder.apply(memory.load, remaining), ONE)
        builder.emit(memory.store, [remaining, index])
        if not type.is_array:
            return [builder.apply(memory.load, rows, index)]
        shape = [n if m is None else m for m, n in zip(type.shape, rows.shape[1:])]
        window = memory.Window.onto_axes(range(1, rows.ndim), shape, rows.ndim)
        return [replace(window, offsets=(index, *window.offsets[1:])).apply(builder, rows)]


def _signed(forward: Function, cut: _Cut) -> Halves:
    """Either half may come from the cache, and so from a run with other residuals."""
    digest = hashlib.sha256(show(forward).encode()).digest()
    forward.results.append(signature := constant(int.from_bytes(digest[:7])))
    return Halves(forward, _Backward(cut).function(signature))


def halves(sweeps: Sweeps, value: Function) -> Halves:
    """Cuts where that spares most. If nowhere does, the first half only computes `value`."""
    aliasing, ops = Aliasing(sweeps.function), sweeps.function.ops[: sweeps.reverse_start]
    taping = (k for k, op in enumerate(ops) if Block(ops=[op]).has(memory.new_list))
    cuts = [_Cut(sweeps, aliasing, k) for k in {len(ops), next(taping, len(ops))} if k]
    for cut in sorted(filter(_Cut.is_possible, cuts), key=lambda x: (-x.gain(), x.position)):
        if cut.gain() > 0 and (forward := _forward(cut)):
            return _signed(forward, cut)
    plain = _Cut(Sweeps(value, 0, 0, 0, len(value.ops)), Aliasing(value), 0)
    forward = _forward(plain)
    assert forward is not None
    return _signed(forward, _Cut(sweeps, aliasing, 0))
