"""Recognises the comparisons that stand for an equality, as `abs(x) < 1e-12` does for `x == 0`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.arithmetic import UFUNCS
from undertow.ir.nodes import Op, Value
from undertow.primitives.reductions import largest, total
from undertow.transforms.rules import traced

TINY = 1.001e-4  # the widest tolerance
# An iteration that shrinks its error by less than this factor has not settled its derivative.
LEAST_CONTRACTION, WARMEST = 1e6, 1e-3
_MAGNITUDES = UFUNCS[np.absolute], UFUNCS[np.sqrt], UFUNCS[np.hypot], largest, total


@dataclass
class Zone:
    """Where `number` is within `width` of `centre`. A negative width holds nothing."""

    number: Any
    centre: Any
    width: Any
    is_certain: bool  # that the comparison is a tolerance, whatever the inputs

    def _holds(self, width: Any) -> Any:
        is_about_zero = type(self.centre) is int
        return abs(self.number if is_about_zero else self.number - self.centre) <= width

    def holds(self) -> Any:
        return self._holds(self.width)

    def holds_deeply(self) -> Any:
        return self._holds(TINY * self.width)

    def is_warm_start(self) -> Any:
        return self._holds(np.minimum(LEAST_CONTRACTION * self.width, WARMEST))


def _is_tiny(x: Value) -> bool:
    return x.constant is not None and 0 < abs(x.constant) <= TINY


def compares_a_magnitude(op: Op) -> bool:
    """As the test that ends an iteration does."""
    return any(_is_tiny(x) or x.made_by(_MAGNITUDES[0]) or x.made_by(largest) for x in op.operands)


def zone_of(op: Op, renamed: Callable[[Value], Value], aliasing: Aliasing) -> Zone | None:
    """For a comparison, a maximum or a minimum of the old function, in the new one's values."""
    sides = sorted(op.operands, key=lambda x: x.constant is None)
    for bound, other in (sides, sides[::-1]):
        number, limit, maker = traced(renamed(other)), traced(renamed(bound)), bound.op
        if bound.constant is not None:
            width = abs(limit - np.rint(limit))
            if 0 < width <= TINY:
                return Zone(number, np.rint(limit), width, True)
            if limit == 0 or not other.made_by(_MAGNITUDES[0]):
                return None
        if maker and (small := next(filter(_is_tiny, maker.operands), None)):
            if maker.primitive is arithmetic.multiply:
                return Zone(number, 0, abs(limit), True)
            if maker.primitive in (arithmetic.add, arithmetic.subtract):
                if not other.made_by(_MAGNITUDES[0]):
                    return Zone(number, limit, 2 * abs(small.constant), True)
        if other.op and other.op.primitive in _MAGNITUDES:
            if not bound.is_array or other.op.primitive is _MAGNITUDES[0]:
                size = _size_of_terms(other, renamed, aliasing)
                if bound.constant is not None and size is None:
                    return None
                is_tiny = limit <= (TINY if size is None else TINY * np.maximum(size, 1))
                return Zone(number, 0, np.where(is_tiny & (limit > 0), limit, -1)[()], False)
        if not bound.is_array and bound.block is aliasing.function and maker is None:
            width = abs(limit - np.rint(limit))
            is_tiny = (width > 0) & (width <= TINY)
            return Zone(number, np.rint(limit), np.where(is_tiny, width, -1)[()], False)
    return None


def _size_of_terms(x: Value, renamed: Callable[[Value], Value], aliasing: Aliasing) -> Any:
    """`abs(b)` for `abs(a - b)`, against which a relative tolerance is tiny."""
    outer = x.made_by(_MAGNITUDES[0])
    inner = outer and outer.operands[0].made_by(arithmetic.subtract)
    if not inner or aliasing.is_written(inner.operands[1]):
        return None
    return abs(traced(renamed(inner.operands[1])))
