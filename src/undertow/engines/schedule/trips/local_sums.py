"""Keeps a sum in a register while a loop adds to one element, and adds it there afterwards."""

from __future__ import annotations

from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.trips import defined_in
from undertow.ir.nodes import TRUE, Op, Value, as_value, constant
from undertow.ir.transformer import Results, Transformer

Place = tuple[Value, ...]  # an array and the indices of one element


def nothing(like: Value) -> Value:
    """What leaves any number as it is when it is added, a negative zero too."""
    return constant(-0.0 if like.is_inexact else 0, like.dtype)


def _is_in_range(place: Place) -> bool:
    lengths = (as_value(n).bounds[0] for n in place[0].shape)
    return all(0 <= i.bounds[0] and i.bounds[1] < n for i, n in zip(place[1:], lengths))


class LocalSums(Transformer):
    """For scalar code. `free` are the additions whose order may change."""

    def __init__(self, aliasing: Aliasing, free: set[Op]) -> None:
        super().__init__()
        self.aliasing, self.free, self.sums = aliasing, free, dict[Op, Value]()

    def fixed_places(self, loop: Op) -> dict[Place, list[Op]]:
        (body,), (limit, go, *_) = loop.blocks, loop.operands
        inner, ops, found = defined_in(body), list(body.walk()), dict[Place, list[Op]]()
        others = (x for op in ops for x in op.operands[op in self.free :] if x.is_array)
        used = {site for x in others for site in self.aliasing.sites(x)}
        # An index may be out of range unless its addition runs.
        certain = set(body.ops if go is TRUE and limit.bounds[0] > 0 else ())
        for op in ops:
            if op in self.free and op not in self.sums:
                place = op.operands[0], *op.operands[2:]
                is_fixed = inner.isdisjoint(place) and used.isdisjoint(
                    self.aliasing.sites(place[0])
                )
                if is_fixed and place[1:] and (op in certain or _is_in_range(place)):
                    found.setdefault(place, []).append(op)
        return found

    def on_loop(self, op: Op) -> Results:
        builder, places = self.builder, self.fixed_places(op)
        for (array, *_), additions in places.items():
            self.sums.update(dict.fromkeys(additions, builder.full(nothing(array), ())))
        results = super().on_loop(op)
        for (array, *index), (first, *_) in places.items():
            builder.location, total = first.location, builder.apply(memory.load, self.sums[first])
            builder.emit(memory.accumulate, [self[array], total, *self.each(index)])
        return results

    def on_accumulate(self, op: Op) -> Results:
        if op not in self.sums:
            return self.default(op)
        return self.copy(op, [self.sums[op], self[op.operands[1]]])
