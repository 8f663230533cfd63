"""Guesses how long a loop takes, one trip after another or in lanes. The unit is an addition."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from undertow.engines.schedule.trips.lanewise import Varying
from undertow.ir import control, memory
from undertow.ir.analysis.cost import UNKNOWN_INNER_TRIPS, elements_of, most_trips
from undertow.ir.analysis.trips import INDEXED
from undertow.ir.nodes import Block, Effect, Op
from undertow.ir.subroutines import subroutine_of

NEAR = 4  # the largest step between lanes' elements at which a shuffle beats a gather
_DIVISIONS = ("divide", "sqrt", "floor_divide", "remainder")
_IDLE = 1.5  # lanes wait for the longest of their loops


@dataclass(frozen=True)
class Processor:
    lanes: int  # doubles in a vector register
    has_instructions: Callable[[Op], bool]  # for an elementwise operation
    has_vector_form: Callable[[Op], bool]
    calls_out: Callable[[Op], bool]  # to Python, or to a library that has threads of its own

    def width(self, loop: Op) -> int:
        """Two registers hide each other's latency."""
        return self.lanes * (2 if trips_of(loop) > 3 * self.lanes else 1)


def trips_of(loop: Op) -> int:
    return most_trips(loop, UNKNOWN_INNER_TRIPS)


def _price(op: Op) -> int:
    """Of one element."""
    if op.primitive.effect is Effect.VIEW:
        return 0
    if not op.primitive.elementwise or op.primitive.cheap:
        return 1
    return 6 if op.primitive.name in _DIVISIONS else 30


def serial_cost(block: Block, of_loop: Callable[[Op], float] | None = None) -> float:
    total = 0.0
    for op in block.ops:
        if op.primitive is control.loop:
            total += of_loop(op) if of_loop else trips_of(op) * serial_cost(op.blocks[0])
        elif op.blocks:
            total += 2 + sum(serial_cost(arm, of_loop) for arm in op.blocks) / 2
        elif callee := subroutine_of(op):
            total += UNKNOWN_INNER_TRIPS if callee.is_recursive else serial_cost(callee.body)
        else:
            count = 1 if op.primitive in (memory.append, memory.pop) else elements_of(op)
            total += _price(op) * min(count, 4 + count / 4)  # a longer array fills vectors
    return total


def lanewise_cost(loop: Op, processor: Processor) -> float:
    """Of a loop that works on single numbers only."""
    width, varying = processor.width(loop), Varying(loop.blocks[0])
    registers = width / processor.lanes

    def access(op: Op) -> float:
        array, slopes, times = (
            op.operands[0],
            varying.slopes(op),
            1 + (op.primitive is memory.accumulate),
        )
        if not any(slope != 0 for slope in slopes):
            is_folded = op.primitive is memory.accumulate and array not in varying and array.ndim
            return 8 if is_folded else registers * times
        if array not in varying and None not in slopes and array.type.size:
            strides = (math.prod(array.type.shape[k + 1 :]) for k in range(array.ndim))
            if 0 < (step := abs(sum(map(math.prod, zip(slopes, strides))))) <= NEAR:  # type: ignore[arg-type]
                return registers * times * (2 * step - 1)
        return 3 * width * times

    def cost(op: Op) -> float:
        if op.blocks:
            inner = sum(registers * len(b.results) + sum(map(cost, b.ops)) for b in op.blocks)
            trips = trips_of(op) if op.primitive is control.loop else 1
            return inner * trips * (_IDLE if trips > 1 and varying.steers(op) else 1)
        if not any(x in varying for x in op.operands):
            return _price(op)
        if op.primitive in INDEXED:
            return access(op)
        if op.primitive.elementwise and not processor.has_vector_form(op):
            return width * (_price(op) + 4)
        return registers * _price(op)

    (body,) = loop.blocks
    return math.ceil(trips_of(loop) / width) * sum(map(cost, body.ops)) + 8 * len(body.params)


def taped_bytes(block: Block) -> float:
    """About the most that the lists which it fills come to."""
    total = 0.0
    for op in block.ops:
        if op.primitive is memory.append:
            total += 8 * (op.operands[1].type.size or UNKNOWN_INNER_TRIPS)
        for inner in op.blocks:
            is_emptied = inner.has(memory.new_list)
            trips = trips_of(op) if op.primitive is control.loop and not is_emptied else 1
            total += trips * taped_bytes(inner)
    return total
