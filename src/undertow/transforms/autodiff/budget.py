"""Splits long loops into checkpointed stretches, so that the reverse pass fits a memory limit."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from undertow.errors import UnsupportedError
from undertow.ir import control
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.cost import UNKNOWN_INNER_TRIPS, most_trips
from undertow.ir.arithmetic import UFUNCS, add, minimum, multiply, subtract
from undertow.ir.nodes import BOOL, FOREVER, TRUE, Block, Function, Op, Type, Value, constant
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.autodiff.checkpointing import can_run_again, state_of

UNKNOWN_TRIPS = 1_000_000  # the length that a `while` loop is prepared for
UNKNOWN_LENGTH = 1000
MOST_LEVELS = 6


def size_in_bytes(value: Value) -> int:
    lengths = (n if isinstance(n, int) else min(n.bounds[1], UNKNOWN_LENGTH) for n in value.shape)
    return value.dtype.itemsize * math.prod(lengths)


def _stretches(trips: int, taped: int, state: int, limit: int) -> list[int] | None:
    """Trips in a stretch, then stretches in a longer one, and so on. Each level reruns the loop."""
    for levels in range(2, MOST_LEVELS + 1):
        # Memory is least when every level holds the same number of bytes.
        share = (trips * taped * max(state, 1) ** (levels - 1)) ** (1 / levels)
        first = min(max(round(share / taped), 1), trips)
        others = math.ceil((trips / first) ** (1 / (levels - 1)))
        if first * taped + (levels - 1) * others * state <= limit:
            return [first, *[others] * (levels - 2)]
    return None


class SplitLoops(Transformer):
    """`taped` has the bytes that one trip of each loop would save, its inner loops included."""

    def __init__(self, function: Function, taped: dict[Op, int], limit: int) -> None:
        super().__init__()
        self.aliasing, self.taped, self.limit = Aliasing(function), taped, limit
        self.plans: dict[Op, list[int]] = {}
        self.plan(function, limit, UNKNOWN_TRIPS)

    def plan(self, block: Block, limit: int, guess: int) -> None:
        loops = list(_outermost_loops(block))
        totals = {op: self.taped.get(op, 0) * most_trips(op, guess) for op in loops}
        for k, op in enumerate(sorted(loops, key=totals.__getitem__)):
            share = limit // (len(loops) - k)
            limit -= min(totals[op], share)
            if totals[op] > share:
                self.plan_loop(op, share, most_trips(op, guess))

    def plan_loop(self, op: Op, limit: int, trips: int) -> None:
        (body,), taped = op.blocks, self.taped[op]
        is_sure = op.operands[0].constant is not None and op.operands[0] is not FOREVER
        if not can_run_again(body, self.aliasing):
            if is_sure:
                why = "it calls Python, changes new arrays, or changes a list other than by append"
                _refuse(op, limit, why)
            return
        kept = {*state_of(body, self.aliasing, set(self.aliasing.writes)), *body.params[1:]}
        state = sum(map(size_in_bytes, kept))
        if taped > limit // 2 and any(_outermost_loops(body)):
            self.plan(body, limit // 2, UNKNOWN_INNER_TRIPS)
            taped = limit // 2
        stretches = _stretches(trips, taped, state, limit)
        while stretches is None and not is_sure and trips > 1:
            stretches = _stretches(trips := trips // 10, taped, state, limit) if trips > 10 else [1]
        if stretches is None:
            _refuse(op, limit, f"one trip saves {taped:,} bytes, and a checkpoint takes {state:,}")
        self.plans[op] = stretches or []

    def on_loop(self, op: Op) -> Results:
        if op not in self.plans:
            return super().on_loop(op)
        limit, go, *initial = self.operands(op)
        spans = np.cumprod(self.plans[op]).tolist()[::-1]
        carried = [go, constant(0), *initial]
        _, trips, *results = self.stretch(op, constant(0), limit, [*spans, 1], carried)
        trips.bounds = op.results[0].bounds
        return [trips, *results]

    def stretch(
        self, op: Op, start: Value, count: Value, spans: list[int], carried: Sequence[Value]
    ) -> Sequence[Value]:
        """`count` trips from `start`. Carries whether to go on, the trips so far, and the rest."""
        builder, (old,), span = self.builder, op.blocks, constant(spans[0])
        limit = count
        if count is not FOREVER:
            limit = builder.apply(
                UFUNCS[np.floor_divide], builder.apply(add, count, constant(spans[0] - 1)), span
            )
        types = [Type(BOOL), *(self.type_of(result) for result in op.results)]
        never_stops = old.results[0] is TRUE and carried[0] is TRUE
        with builder.nested() as body:
            offset = builder.apply(multiply, builder.index_param(limit), span)
            position, params = (
                builder.apply(add, start, offset),
                [builder.param(type) for type in types],
            )
            if spans[1:]:
                rest = (
                    span
                    if count is FOREVER
                    else builder.apply(minimum, span, builder.apply(subtract, count, offset))
                )
                results = self.stretch(op, position, rest, spans[1:], [TRUE, *params[1:]])
            else:
                go, *following = self.inline(old, [position, *params[2:]])
                results = [go, builder.apply(add, position, constant(1)), *following]
            body.results = [TRUE if never_stops else results[0], *results]
        return builder.loop(
            limit, carried[0], carried, body, types, {"checkpoint": bool(spans[1:])}
        )[1:]


def _outermost_loops(block: Block) -> list[Op]:
    nested = (
        [op]
        if op.primitive is control.loop
        else [x for b in op.blocks for x in _outermost_loops(b)]
        for op in block.ops
    )
    return [op for ops in nested for op in ops]


def _refuse(op: Op, limit: int, why: str) -> None:
    raise UnsupportedError(
        f"this loop cannot be differentiated within {limit:,} bytes: {why}",
        "raise memory_limit",
        op.location,
    )
