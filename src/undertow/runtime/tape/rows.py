"""The rows of a tape, and how they become part of the trace when something else needs them."""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from undertow.capture.recording.concrete import ConcreteTrace
from undertow.ir import arithmetic, memory
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import FLOAT, INT, Op, Primitive, Value, constant
from undertow.runtime.tape.machine import CONSTANT, ELEMENT, OPERATIONS, arity, machine
from undertow.tracing.trace import tracing
from undertow.transforms.doubts.tolerances import TINY

SHORTEST_RUN = 24  # rows. Fewer are quicker as operations of the trace.
MACHINE_COST = 1500  # of compiling it, in rows that could be differentiated one by one instead
ABSOLUTE, SUBTRACT = (OPERATIONS.index(UFUNCS[x]) for x in (np.absolute, np.subtract))
_DISTANCES = {OPERATIONS.index(UFUNCS[x]) for x in (np.subtract, np.absolute, np.sqrt, np.hypot)}
_LINEAR = {OPERATIONS.index(UFUNCS[x]) for x in (np.add, np.subtract, np.multiply)}


class Rows:
    """Each number has a slot, which counts up. Its row is a code and the slots of two operands.

    The row of an array's element has the array's position in `arrays`, and the element's in that.
    """

    def __init__(self, trace: ConcreteTrace, engine: str, budget: Budget) -> None:
        self.trace, self.engine, self.budget = trace, engine, budget
        self.numbers: list[float] = []
        self.rows: list[int] = []  # flat, as that is quickest to add to and to convert
        self.arrays: list[Value] = []
        self.stores: dict[int, tuple[int, int, int, int]] = {}  # array, position, slot and when
        self.values: dict[int, Value] = {}
        self.start = 0  # the first slot that the trace knows nothing of
        self._runs: list[tuple[int, int, Value]] = []  # first slot, end and registers
        self._emitted: dict[Op, tuple[int, Sequence[int]]] = {}

    def row(self, slot: int) -> list[int]:
        return self.rows[3 * slot : 3 * slot + 3]

    def has_tiny_term(self, slot: int) -> bool:
        """Whether it adds, or multiplies by, what may be a tolerance."""
        code, *operands = self.row(slot)
        return code in _LINEAR and any(
            self.rows[3 * k] == CONSTANT and 0 < abs(self.numbers[k]) <= TINY for k in operands
        )

    def value(self, slot: int) -> Value:
        """What tells a tolerance from another comparison has to be seen in the trace."""
        if self.trace.is_finished:
            return constant(self.numbers[slot], FLOAT)
        if slot >= self.start:
            self.flush()
        code, first, second = self.row(slot)
        if self._run_of(slot) is None or not (code in _DISTANCES or self.has_tiny_term(slot)):
            return self._value(slot)
        if code == ABSOLUTE and self.rows[3 * first] == SUBTRACT:
            operands = [self._computed(first, map(self._value, self.row(first)[1:]))]
        else:
            operands = [self._value(first), self._value(second)]
        return self._computed(slot, operands)

    def _run_of(self, slot: int) -> tuple[int, int, Value] | None:
        k = bisect.bisect(self._runs, (slot, math.inf)) - 1
        return self._runs[k] if k >= 0 and slot < self._runs[k][1] else None

    def _value(self, slot: int) -> Value:
        if self.rows[3 * slot] == CONSTANT:
            return constant(self.numbers[slot], FLOAT)
        if slot not in self.values:
            first, _, registers = self._run_of(slot)  # type: ignore[misc]
            self.values[slot] = self._apply(memory.load, [registers, constant(slot - first)], slot)
        return self.values[slot]

    def _computed(self, slot: int, operands: Iterable[Value]) -> Value:
        code = self.rows[3 * slot]
        return self._apply(OPERATIONS[code], [*operands][: arity(code)], slot)

    def _apply(self, primitive: Primitive, operands: list[Value], slot: int) -> Value:
        return self._emit(primitive, operands, [slot])[0]

    def _emit(
        self,
        primitive: Primitive,
        operands: list[Value],
        slots: Sequence[int] = (),
        when: int = -1,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        builder = self.trace.builder
        outer, builder.tape, count = builder.tape, None, len(builder.function.ops)
        try:
            results = builder.emit(primitive, operands, attributes)
        finally:
            builder.tape = outer
        self._emitted.update((op, (when, slots)) for op in builder.function.ops[count:])
        return results

    def _indices(self, indices: Any) -> Value:
        return self._emit(memory.literal, [], data=np.asarray(indices, INT))[0]

    def _flat(self, array: int) -> Value:
        whole = self.arrays[array]
        if whole.ndim == 1:
            return whole
        return self._emit(memory.reshape, [whole, constant(whole.type.size)])[0]

    def flush(self) -> None:
        slots, self.start = range(self.start, len(self.numbers)), len(self.numbers)
        stores, self.stores = list(self.stores.values()), {}
        if len(slots) + len(stores) >= SHORTEST_RUN and self.budget.is_spent(len(slots)):
            self._flush_to_the_machine(slots, stores)
            return
        for slot in slots:
            code, first, second = self.row(slot)
            if code >= 0:
                self.values[slot] = self._computed(slot, map(self._value, (first, second)))
            elif code == ELEMENT:
                self.values[slot] = self._apply(
                    memory.load, [self._flat(first), constant(second)], slot
                )
                # The memory may hold a later number already.
                self.trace.builder.data[self.values[slot]] = np.float64(self.numbers[slot])
        for array, position, slot, when in stores:
            operands = [self._flat(array), self._value(slot), constant(position)]
            self._emit(memory.store, operands, [slot], when)

    def _flush_to_the_machine(self, slots: range, stores: list[tuple[int, int, int, int]]) -> None:
        start, rows = slots.start, np.array(self.rows[3 * slots.start :], INT).reshape(-1, 3)
        computed, written = np.flatnonzero(rows[:, 0] >= 0), np.array(stores, INT).reshape(-1, 4)
        needed = np.concatenate([rows[computed, 1:].ravel(), written[:, 2]])
        earlier = np.unique(needed[needed < start])

        def register(x: Any) -> Any:
            return np.where(x < start, len(slots) + np.searchsorted(earlier, x), x - start)

        numbers = np.array(self.numbers[start:] + [self.numbers[k] for k in earlier.tolist()])
        with tracing(self.trace):
            found = self.trace.add_constant(numbers)
        (given,) = self._emit(arithmetic.copy, [found])
        inputs = start + np.flatnonzero(rows[:, 0] < CONSTANT)
        self._fill(given, numbers, inputs.tolist(), (inputs - start).tolist(), start)
        self._fill(given, numbers, earlier.tolist(), range(len(slots), len(numbers)), start)
        table = np.column_stack([rows[computed, 0], computed, register(rows[computed, 1:])])
        registers = self._run([given, found, self._indices(table)])
        self._runs.append((start, slots.stop, registers))
        for array in np.unique(written[:, 0]).tolist():
            _, positions, sources, whens = written[written[:, 0] == array].T
            (values,) = self._emit(memory.load, [registers, self._indices(register(sources))])
            operands = [self._flat(array), values, self._indices(positions)]
            self._emit(memory.store, operands, sources.tolist(), int(whens.max()))

    def _run(self, operands: list[Value]) -> Value:
        builder = self.trace.builder
        outer, builder.tape = builder.tape, None
        try:
            with np.errstate(all="ignore"):
                return self.trace.call(machine(self.engine), operands)[0]
        finally:
            builder.tape = outer

    def _fill(
        self, given: Value, numbers: Any, slots: list[int], places: Iterable[int], start: int
    ) -> None:
        """Moves numbers that the trace has into registers, from each array in one operation."""
        moves: dict[Value, list[tuple[int, int]]] = collections.defaultdict(list)
        flat: dict[int, Value] = {}
        for slot, place in zip(slots, places):
            code, first, second = self.row(slot)
            if code == ELEMENT and slot >= start:
                flat[first] = flat.get(first) or self._flat(first)
                moves[flat[first]].append((second, place))
            elif code != CONSTANT and (run := self._run_of(slot)):
                moves[run[2]].append((slot - run[0], place))
            elif code != CONSTANT:
                self._emit(memory.store, [given, self.values[slot], constant(place)])
        for source, pairs in moves.items():
            positions, targets = np.array(pairs).T
            (values,) = self._emit(memory.load, [source, self._indices(positions)])
            self.trace.builder.data[values] = numbers[targets]
            self._emit(memory.store, [given, values, self._indices(targets)])

    def sources(self, op: Op, since: int) -> tuple[int, list[Value]] | None:
        if op not in self._emitted:
            return None
        when, slots = self._emitted[op]
        if 0 <= when < since:
            return when, []
        latest, found, seen, waiting = -1, [], set(slots), list(slots)
        while waiting:
            code, *operands = self.row(slot := waiting.pop())
            if code >= 0 and slot < since:
                latest = max(latest, slot)
            elif code >= 0:
                waiting += set(operands) - seen
                seen.update(operands)
            elif code != CONSTANT:
                found.append(self.arrays[operands[0]] if code == ELEMENT else self.values[slot])
        return latest, found


class Budget:
    """The machine is compiled once doing without it has cost as much."""

    def __init__(self) -> None:
        self.left = MACHINE_COST

    def is_spent(self, rows: int) -> bool:
        self.left -= rows
        return self.left <= 0
