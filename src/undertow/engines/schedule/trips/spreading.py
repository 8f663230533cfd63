"""Chooses the loops that get threads, and those whose trips run in lanes."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from undertow.engines.schedule.independence import has_independent_trips
from undertow.engines.schedule.rounding import Rounding
from undertow.engines.schedule.trips import chunks
from undertow.engines.schedule.trips.costs import (
    Processor,
    lanewise_cost,
    serial_cost,
    taped_bytes,
    trips_of,
)
from undertow.engines.schedule.trips.local_sums import LocalSums
from undertow.engines.schedule.trips.scalarising import NotScalar, Scalarise
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.trips import Trips, independent_trips
from undertow.ir.closing import free_values
from undertow.ir.nodes import Block, Function, Op
from undertow.ir.subroutines import walk_with_callees
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.autodiff.checkpointing import is_frugal
from undertow.transforms.optimise.simplify import simplify

LEAST_WORK = 20_000  # additions in a whole call, below which a loop is not worth a look
LEAST_GAIN = 1.5  # of lanes, as their cost is only a guess
LONGEST_LANEWISE = 4000  # operations
MOST_TAPE = 16 << 20  # bytes, for all the lanes of one thread


def _lanewise_loops(function: Function) -> list[Op]:
    return [op for op in function.walk() if op.attributes.get("lanewise")]


class _InScalars(Transformer):
    def __init__(self, aliasing: Aliasing) -> None:
        super().__init__()
        self.aliasing = aliasing

    def on_loop(self, op: Op) -> Results:
        return self.in_lanes(op) if op.attributes.get("lanewise") else super().on_loop(op)

    def in_lanes(self, op: Op) -> Results:
        limit, go, *initial = self.operands(op)
        pass_ = Scalarise(self.builder, self.values, self.aliasing)
        return pass_.loop(op, limit, go, initial, lanewise=True)


def _tidied(function: Function, rounding: Rounding) -> Function:
    function = simplify(function)
    ops = (op for loop in _lanewise_loops(function) for op in loop.blocks[0].walk())
    sums = (op for op in ops if op.primitive is memory.accumulate)
    return LocalSums(Aliasing(function), set(filter(rounding.may_rearrange, sums))).run(function)


class _Spread(Transformer):
    def __init__(self, function: Function, rounding: Rounding, processor: Processor) -> None:
        super().__init__()
        self.blocks, self.aliasing = set(function.with_nested()), Aliasing(function)
        self.rounding, self.processor = rounding, processor
        self.most_tape = 0 if is_frugal(function) else MOST_TAPE
        self.trips, self.in_lanes = functools.cache(self._trips), functools.cache(self._in_lanes)
        self.one_by_one = functools.cache(self._one_by_one)
        self.lanewise, self.chunks = set[Op](), set[Op]()
        self.choose(function, may_cut=True)

    def _trips(self, loop: Op) -> Trips | None:
        repeats = math.prod(map(trips_of, self.aliasing.loops[loop]))
        if repeats * serial_cost(Block(ops=[loop])) < LEAST_WORK or trips_of(loop) < 2:
            return None
        trips = independent_trips(loop, self.aliasing)
        if trips is None or not all(map(self.rounding.may_rearrange, trips.additions)):
            return None
        is_ours = not any(map(self.processor.calls_out, walk_with_callees(loop.blocks[0])))
        return trips if is_ours and taped_bytes(loop.blocks[0]) <= self.most_tape else None

    def _in_lanes(self, loop: Op) -> float:
        """The cost, from a trial on a copy of the loop."""
        (body,), width = loop.blocks, self.processor.width(loop)
        if not self.trips(loop) or width * taped_bytes(body) > self.most_tape:
            return math.inf
        pass_, free = _InScalars(self.aliasing), free_values(Block(ops=[loop]), self.blocks)
        pass_.add_params(free)
        for x in free:
            pass_[x].bounds = x.bounds
        try:
            results = [*filter(None, pass_.in_lanes(loop)), *pass_.each(free)]
        except NotScalar:
            return math.inf
        trial = _tidied(pass_.builder.finish(results), self.rounding)
        found = _lanewise_loops(trial)
        is_short = sum(1 for _ in trial.walk()) <= LONGEST_LANEWISE
        return lanewise_cost(found[0], self.processor) if found and is_short else math.inf

    def _one_by_one(self, loop: Op) -> float:
        return trips_of(loop) * serial_cost(loop.blocks[0], self.least_cost)

    def least_cost(self, loop: Op) -> float:
        return min(self.one_by_one(loop), self.in_lanes(loop))

    def choose(self, block: Block, may_cut: bool) -> None:
        for op in block.ops:
            if op.primitive is control.loop and (trips := self.trips(op)):
                if LEAST_GAIN * self.in_lanes(op) < self.one_by_one(op) and not self.is_plain(op):
                    self.lanewise.add(op)
                work, is_repeated = self.least_cost(op), bool(self.aliasing.loops[op])
                if may_cut and chunks.is_worth_cutting(op, trips, work, self.unit(op), is_repeated):
                    self.chunks.add(op)
            for inner in () if op in self.lanewise else op.blocks:
                self.choose(inner, may_cut and op not in self.chunks)

    def is_plain(self, loop: Op) -> bool:
        """LLVM vectorises such a loop by itself."""
        (body,) = loop.blocks
        has_arrays = any(x.is_reference for op in body.walk() for x in op.results)
        adds_to_elements = any(
            op.primitive is memory.accumulate and op.operands[2:] for op in body.walk()
        )
        return has_independent_trips(body, self.aliasing) and not (has_arrays or adds_to_elements)

    def unit(self, loop: Op) -> int:
        return self.processor.width(loop) if self.in_lanes(loop) < math.inf else 1

    def on_loop(self, op: Op) -> Results:
        marks = {"lanewise": True} if op in self.lanewise else {}
        if op in self.chunks and (trips := self.trips(op)):
            return chunks.in_chunks(self, op, trips, self.least_cost(op) + 1, self.unit(op), marks)
        return super().on_loop(replace(op, attributes=op.attributes | marks))


def spread_trips(function: Function, rounding: Rounding, processor: Processor) -> Function:
    """Marks loops as `parallel` or `lanewise`. Returns its argument if it finds none."""
    if not function.has(control.loop):
        return function
    pass_ = _Spread(function, rounding, processor)
    if not (pass_.lanewise or pass_.chunks):
        return function
    function = pass_.run(function)
    return _tidied(_InScalars(Aliasing(function)).run(function), rounding)
