"""Leaves long arms of branches out of a speculative program, until a call takes one of them."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from undertow.capture.staging.speculation import Speculation
from undertow.ir.nodes import Value
from undertow.tracing.signals import Signal
from undertow.tracing.trace import Extension, Trace

LARGE = 400  # operations


class OneWay(Signal):
    """Unwinds to the branch on `condition`, which is to go only this way."""

    def __init__(self, condition: Value, way: bool) -> None:
        super().__init__()
        self.condition, self.way = condition, way


class _Limit(NamedTuple):
    condition: Value
    operations: int
    way: bool | None  # None: as in the call that is being staged


class RareArms(Extension):
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._limits: list[_Limit] = []  # the outermost first

    def branch(self, condition: Value, key: Hashable) -> contextlib.AbstractContextManager[None]:
        """Around both arms. Outside all others, the call that is being staged shows the way."""
        return self._limited(
            condition, None, self._may_guess(key) and not self.trace.journal.regions
        )

    def arm(
        self, condition: Value, key: Hashable, way: bool
    ) -> contextlib.AbstractContextManager[None]:
        """Around one arm, which Python may never have taken."""
        is_rare = self._may_guess(key) and self.trace.extensions[Speculation].seen(key) is (not way)
        return self._limited(condition, not way, is_rare and bool(self.trace.journal.regions))

    def check(self) -> None:
        """Only where a refusal could come too, so that nothing is left half done."""
        trace = self.trace
        while self._limits and trace.emitted > self._limits[0].operations and not trace.excerpts:
            condition, _, way = self._limits.pop(0)
            if (way := trace.example(condition) if way is None else way) is not None:
                raise OneWay(condition, bool(way))

    def _may_guess(self, key: Hashable) -> bool:
        trace = self.trace
        return trace.speculates and key not in trace.extensions[Speculation].go_both_ways

    @contextlib.contextmanager
    def _limited(self, condition: Value, way: bool | None, applies: bool) -> Iterator[None]:
        limit = _Limit(condition, self.trace.emitted + LARGE, way)
        self._limits += [limit] * applies
        try:
            yield
            self.check()
        finally:
            self._limits = [x for x in self._limits if x is not limit]
