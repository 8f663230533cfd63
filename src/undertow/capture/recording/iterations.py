"""Marks the test that ends an iteration in a concrete trace, which has no loop to show it.

Its last run is the iteration's ordinary end, and raises no doubt. Its first may be a warm start.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from undertow.ir import memory
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.nodes import Op, Value
from undertow.ir.origins import Ending
from undertow.tracing.trace import Moment, Tape


def _is_test(op: Op) -> bool:
    compares = any(point.compares for point in op.primitive.special)
    return compares and op.operands[0].is_inexact and not op.result.is_inexact


def mark_ending(
    ops: Sequence[Op], bounds: Sequence[Moment], data: Mapping[Value, Any], tape: Tape | None
) -> None:
    """For a loop that has just stopped. Its trips lie between the `bounds`."""
    last = ops[bounds[-2][0] : bounds[-1][0]]
    trailing = itertools.takewhile(lambda op: not any(x.is_inexact for x in op.results), last[::-1])
    test = next(filter(_is_test, trailing), None)
    if test is None or test.location is None:
        return
    trips = [
        [op for op in ops[start:end] if op.location == test.location and _is_test(op)]
        for (start, _), (end, _) in itertools.pairwise(bounds)
    ]
    outcomes = [[np.all(data.get(op.result)) for op in tests] for tests in trips]
    if not all(trips) or outcomes[-1] in outcomes[:-1]:
        return
    if len(trips) > 1 and not _builds_on(test, ops, bounds, tape):
        return
    for k, tests in enumerate(trips):
        for op in tests:
            op.location = ending = Ending(*test.location)
            ending.is_first = k == 0


def _builds_on(test: Op, ops: Sequence[Op], bounds: Sequence[Moment], tape: Tape | None) -> bool:
    """Whether it looks at what earlier trips have made, as a search through data does not."""
    (start, first_slot), (own, own_slot), (end, _) = bounds[0], bounds[-2], bounds[-1]
    needed = set(test.operands)
    for k in reversed(range(start, end)):
        op = ops[k]
        made = needed.intersection((*op.results, *map(memory.root, written_by(op))))
        if not made:
            continue
        if sources := tape and tape.sources(op, own_slot):  # it may stand later than its steps
            if sources[0] >= first_slot:
                return True
            needed.update(sources[1])
        elif k >= own:
            needed.update(op.operands, map(memory.root, op.operands))
        elif any(x.is_inexact for x in made):
            return True
    return False
