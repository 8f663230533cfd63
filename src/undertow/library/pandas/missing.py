"""Which numbers will be NaN, where that decides the labels of a result, as in `dropna`.

A staging works the pattern out from the data that is not differentiated, and the program checks it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.ir import arithmetic, memory
from undertow.ir.nodes import Effect, Op, Value
from undertow.ir.subroutines import subroutine_of
from undertow.tracing.trace import Extension, Trace, current, tracing

_TESTS = ("isnan", "isfinite", "isinf")
_MOVES = (memory.view, memory.reshape, memory.load, arithmetic.copy, arithmetic.select)


class _Sketches(Extension):
    """A sketch is a value's data, or for a float an array that is NaN where it will be, or None."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.joined: dict[Value, Sequence[Value]] = {}

    def of_value(self, goal: Value) -> Any:
        found: dict[Value, Any] = {}
        exact: set[Value] = set()
        pending = [goal]
        while pending:
            value = pending[-1]
            op = self._maker(value)
            sources = self.joined.get(value, op.operands if op else ())
            if value in found:
                pending.pop()
            elif (data := self._constant(value)) is not None:
                found[value] = data
                exact.add(value)
            elif unseen := [x for x in sources if x not in found]:
                pending += unseen
            else:
                given = [found[x] for x in sources]
                is_known = op is not None and all(x is not None for x in given)
                with tracing(None), np.errstate(all="ignore"):
                    if (
                        op
                        and is_known
                        and (exact.issuperset(sources) or op.primitive.name in _TESTS)
                    ):
                        found[value] = op.primitive.evaluate(*given, **op.attributes)
                        exact.add(value)
                    else:
                        found[value] = self._gaps(value, op, given) if value.is_inexact else None
        return found[goal]

    def _constant(self, value: Value) -> Any:
        """The numbers in the data may change, but not its masks and indices."""
        is_test = value.op is not None and value.op.primitive.name in _TESTS
        return value.constant if value.is_inexact or is_test else self.trace.specialise(value)

    def _maker(self, value: Value) -> Op | None:
        op = value.op
        if op is None or op.blocks or len(op.results) > 1 or self.trace.has_written(value):
            return None
        is_pure = op.primitive.effect in (Effect.PURE, Effect.VIEW) and not subroutine_of(op)
        return op if is_pure and not value.type.is_list else None

    def _gaps(self, value: Value, op: Op | None, given: list[Any]) -> Any:
        shape = [n for n in value.shape if type(n) is int]
        if len(shape) < value.ndim:
            return None
        if all(x is not None for x in given):
            if value in self.joined:
                return np.concatenate(given)
            if op and op.primitive in _MOVES:
                return op.primitive.evaluate(*given, **op.attributes)
        gaps = self._of_input(value)
        for x in given if op and op.primitive.elementwise else ():
            if np.ndim(x):
                gaps = gaps | np.isnan(x)
        return np.where(np.broadcast_to(gaps, shape), np.nan, 1.0)

    def _of_input(self, value: Value) -> Any:
        """Another pattern in the data makes another program, and other numbers do not."""
        outside = outside_of(self.trace)
        if not (outside and value.is_array and value in outside.examples):
            return False
        (example, source), guard = outside.examples[value], outside.guard
        pattern = guard.constant((gaps := np.isnan(example)).tobytes())
        guard.require(f"{guard.constant(np.isnan)}({source}).tobytes() == {pattern}")
        return gaps


def joined(pieces: Sequence[Any]) -> Any:
    """`np.concatenate` of traced vectors, through which a pattern can be followed."""
    result: Any = np.concatenate(pieces)
    if current().stages:
        _Sketches.of(current()).joined[result.ir] = [piece.ir for piece in pieces]
    return result


def foreseen(mask: Any) -> Any:
    """The data of a traced mask that depends only on which numbers are NaN. None for any other."""
    trace = current()
    expected = _Sketches.of(trace).of_value(mask.value)
    if expected is not None:
        reason = "differentiated numbers are NaN in other rows than their data is"
        trace.assume(np.all(mask == expected), reason)
    return expected
