"""What differs from lane to lane, when the trips of a scalar loop run side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import reached
from undertow.ir.analysis.trips import INDEXED, defined_in, linear_form
from undertow.ir.nodes import Block, Op, Value


def pops_outer_tapes(loop: Op) -> bool:
    """Then its lanes end together, so that they pop in the step in which they pushed."""
    (body,) = loop.blocks
    tapes = {op.operands[0] for op in body.walk() if op.primitive is memory.pop}
    return body.results[0].constant is not None and not tapes <= defined_in(body)


def _influences(op: Op) -> Iterator[tuple[Value, Value]]:
    if not op.blocks:
        yield from ((x, result) for x in op.operands for result in op.results)
        return
    for sources, names in control.handovers(op):
        yield from ((x, name) for x in (*sources, *control.controls(op)) for name in names)
    if op.primitive is control.loop:
        counters = op.results[0], *op.blocks[0].params[: pops_outer_tapes(op)]
        yield from ((x, counter) for x in control.controls(op) for counter in counters)


class Varying:
    """Each lane has its own copy of the lists and arrays that a trip makes."""

    def __init__(self, body: Block) -> None:
        self.index, edges = body.params[0], defaultdict[Value, list[Value]](list)
        for source, target in (pair for op in body.walk() for pair in _influences(op)):
            edges[source].append(target)
        private = {x for op in body.walk() for x in op.results if x.is_reference}
        self._values = reached([*body.params, *private], edges)

    def __contains__(self, value: Value) -> bool:
        return value in self._values

    def steers(self, region: Op) -> bool:
        return any(x in self for x in control.controls(region))

    def slope(self, x: Value) -> int | None:
        """By how much an integer grows from lane to lane, if that is a constant."""
        form = linear_form(x)
        is_even = not any(times and y is not self.index and y in self for y, times in form.items())
        return form[self.index] if is_even else None

    def slopes(self, access: Op) -> list[int | None]:
        return [*map(self.slope, access.operands[INDEXED[access.primitive] :])]
