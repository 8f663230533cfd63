"""Lets Ctrl-C stop a compiled loop, by looking for signals after each stretch of work.

A loop whose trips all do about the same work is cut into strips, and looks between them, so its
inner form still vectorises. Any other long loop counts down the work that its parts report.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from undertow.engines.llvm.assembler import Integer
from undertow.engines.llvm.core import Header
from undertow.engines.llvm.emitter import Emitter
from undertow.ir import control, memory
from undertow.ir.nodes import Block, Dim, Effect, Op
from undertow.ir.subroutines import subroutine_of

# Work is counted in operations on one element. Each takes from 0.1 ns to about 1 microsecond.
STRETCH = 2**18  # between readings of the clock
LIGHT = 2**11  # a loop or branch that surely does no more counts as doing its most
CALL = 2**6  # a level of a recursion, with the short loops that it may have
_ON_ONE_ITEM = (memory.load, memory.append, memory.pop, memory.get_item, memory.set_item)


def _shape(op: Op) -> tuple[Dim, ...]:
    """Of the largest array that an operation itself works through."""
    if subroutine_of(op):
        return (LIGHT,)  # a longer one looks for itself
    if op.blocks or op.primitive.effect is Effect.VIEW or op.primitive in _ON_ONE_ITEM:
        return ()
    if op.primitive in (memory.store, memory.accumulate):
        return op.operands[0].shape[len(op.operands) - 2 :]
    arrays = [x for x in (*op.operands, *op.results) if x.is_array]
    return max(arrays, key=lambda x: x.type.size or 2**62).shape if arrays else ()


def _steps(block: Block) -> list[Op]:
    """With each kernel's operations in its place."""
    return [
        x
        for op in block.ops
        for x in (op.blocks[0].ops if op.primitive is control.kernel else [op])
    ]


class Interrupts:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.assembler = emitter, emitter.assembler
        self.fuel = self.assembler.slot("i64", STRETCH)
        self.is_counting = False
        self._most: dict[Op, int] = {}

    def enter(self) -> None:
        """A recursion counts down in the workspace, which all its levels see."""
        if self.emitter.is_recursive:
            own, self.fuel = self.fuel, self.emitter.core.header(Header.FUEL)
            self._spend(self._steady_work(self.emitter.function) + CALL)
            self._look_if_spent()
            self.fuel = own

    def most_work(self, op: Op) -> int:
        if op not in self._most and (callee := subroutine_of(op)):
            self._most[op] = STRETCH + 1  # if it turns out to call itself
            body = self.emitter.module.plan.bodies[callee]
            self._most[op] = sum(map(self.most_work, _steps(body)))
        elif op not in self._most:
            work = 1
            for n in op.operands[:1] if op.primitive is control.loop else _shape(op):
                work *= n if isinstance(n, int) else max(n.bounds[1], 0)
            inner = (sum(map(self.most_work, _steps(block))) for block in op.blocks)
            self._most[op] = work * (1 + max(inner, default=0))
        return self._most[op]

    def _is_steady(self, op: Op) -> bool:
        """Whether its most work is a fair estimate."""
        if op.blocks or subroutine_of(op):
            return self.most_work(op) <= LIGHT
        return self.most_work(op) <= LIGHT or all(isinstance(n, int) for n in _shape(op))

    def _steady_work(self, block: Block) -> int:
        return min(
            1 + sum(self.most_work(op) for op in _steps(block) if self._is_steady(op)), STRETCH
        )

    def strip_length(self, loop: Op) -> int | None:
        """The trips between two looks, if the loop is to be cut into strips."""
        (body,) = loop.blocks
        if self.most_work(loop) <= STRETCH or not all(map(self._is_steady, _steps(body))):
            return None
        return max(STRETCH // self._steady_work(body), 1)

    @contextmanager
    def trip(self, loop: Op) -> Iterator[None]:
        """Encloses the code of a loop's body."""
        is_uneven = not all(map(self._is_steady, _steps(loop.blocks[0])))
        counts = is_uneven and self.most_work(loop) > (LIGHT if self.is_counting else STRETCH)
        outer, self.is_counting = self.is_counting, counts
        yield
        self.is_counting = outer
        if counts:
            self._look_if_spent()

    def count_trip(self, loop: Op) -> None:
        """For a loop that is neither cut into strips nor enclosed by `trip`."""
        if self.most_work(loop) > LIGHT:
            self._spend(self._steady_work(loop.blocks[0]))
            self._look_if_spent()

    def _look_if_spent(self) -> None:
        assembler = self.assembler
        is_spent = assembler.let(f"icmp slt i64 {assembler.get('i64', self.fuel)}, 0")
        with assembler.when(assembler.call("i1", "llvm.expect.i1", f"i1 {is_spent}", "i1 0")):
            assembler.set("i64", self.fuel, STRETCH)
            self.look()

    def report_block(self, block: Block) -> None:
        if self.is_counting:
            self._spend(self._steady_work(block))
            unsteady = (op for op in _steps(block) if not op.blocks and not self._is_steady(op))
            for shape, count in Counter(map(_shape, unsteady)).items():
                self._spend(count, *map(self.emitter.integer, shape))

    def report_loop(self, loop: Op, trips: Integer) -> None:
        """For a loop that has not reported trip by trip."""
        (body,) = loop.blocks
        if (
            self.is_counting
            and not self._is_steady(loop)
            and all(map(self._is_steady, _steps(body)))
        ):
            self._spend(self._steady_work(body), trips)

    def _spend(self, *factors: Integer) -> None:
        assembler, work = self.assembler, factors[0]
        for factor in factors[1:]:
            work = assembler.multiply(work, factor)
        left = assembler.let(f"sub i64 {assembler.get('i64', self.fuel)}, {work}")
        assembler.set("i64", self.fuel, left)

    def look(self) -> None:
        assembler, place = self.assembler, self.emitter.core.header(Header.DEADLINE)
        self.emitter.core.stop_if_failed()
        deadline = assembler.call(
            "i64",
            "ut_poll",
            f"i64 {assembler.get('i64', place)}",
            f"i32 {time.CLOCK_MONOTONIC}",
            f"ptr {assembler.get('ptr', self.emitter.core.header(Header.VERDICT))}",
            attributes="memory(inaccessiblemem: readwrite)",
        )
        assembler.set("i64", place, deadline)
        self.emitter.core.stop_if_raised(assembler.let(f"icmp sge i64 {deadline}, 0"))
