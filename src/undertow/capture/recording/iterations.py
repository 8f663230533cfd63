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


def _is_test(op: Op) -> bool:
    compares = any(point.compares for point in op.primitive.special)
    return compares and op.operands[0].is_inexact and not op.result.is_inexact


def mark_ending(ops: Sequence[Op], bounds: Sequence[int], data: Mapping[Value, Any]) -> None:
    """For a loop that has just stopped. Its trips lie between the `bounds`, among the `ops`."""
    last = ops[bounds[-2] : bounds[-1]]
    trailing = itertools.takewhile(lambda op: not any(x.is_inexact for x in op.results), last[::-1])
    test = next(filter(_is_test, trailing), None)
    if test is None or test.location is None:
        return
    trips = [
        [op for op in ops[start:end] if op.location == test.location and _is_test(op)]
        for start, end in itertools.pairwise(bounds)
    ]
    outcomes = [[np.all(data.get(op.result)) for op in tests] for tests in trips]
    if not all(trips) or outcomes[-1] in outcomes[:-1]:
        return
    if len(trips) > 1 and not _builds_on(test, last, ops[bounds[0] : bounds[-2]]):
        return
    for k, tests in enumerate(trips):
        for op in tests:
            op.location = ending = Ending(*test.location)
            ending.is_first = k == 0


def _builds_on(test: Op, own: Sequence[Op], earlier: Sequence[Op]) -> bool:
    """Whether it looks at what earlier trips have made, as a search through data does not."""
    needed = set(test.operands)
    for op in reversed(own):
        if not needed.isdisjoint((*op.results, *map(memory.root, written_by(op)))):
            needed.update(op.operands, map(memory.root, op.operands))
    made = (x for op in earlier for x in (*op.results, *map(memory.root, written_by(op))))
    return any(x in needed and x.is_inexact for x in made)
