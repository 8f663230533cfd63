"""Where an integrand changes from one formula to another.

Its *signature* at x is a checksum of every comparison, rounding and look-up made on the way. The
integrand is smooth wherever that stays the same, so bisection on it finds each kink and jump.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undertow.capture.calls import call
from undertow.capture.trace import tracing
from undertow.capture.tracers import is_traced, lift
from undertow.ir import control, memory
from undertow.ir.nodes import FLOAT, INT, TRUE, ZERO, Doubt, Function, Op
from undertow.ir.transformer import Results, Transformer
from undertow.transforms import rules
from undertow.transforms.activity import Activity
from undertow.transforms.dependence import Dependence
from undertow.transforms.doubts.iterations import convergence_tests
from undertow.transforms.simplify import simplify

Signatures = Callable[[Any], Any]  # at each of some places
Narrow = Callable[[Any, Any], tuple[Any, Any]]  # brackets, to those of each one's first switch
_PARTS = np.linspace(0, 1, 9) ** 1.01  # uneven, so as not to fall on a table's own knots


def is_switch(op: Op) -> bool:
    has_pieces = any(point.kind is not Doubt.POLE for point in op.primitive.special)
    is_conversion = op.primitive.name == "cast" and op.result.is_inexact
    return has_pieces and not is_conversion and any(x.is_inexact for x in op.operands)


def switches_of(function: Function) -> set[Op]:
    """Those that depend on its last parameter. An iteration's tests only follow its rounding."""
    if not (ops := [op for op in function.walk() if is_switch(op)]):
        return set()
    varying = Dependence(function, function.params[-1:])
    ops = [op for op in ops if any(x in varying for x in op.operands)]
    iterations = [op for op in function.walk() if _is_an_iteration(op, function, ops)]
    return set(ops).difference(*(loop.blocks[0].walk() for loop in iterations))


def _is_an_iteration(loop: Op, function: Function, tests: list[Op]) -> bool:
    """Whether it ends on a test of the floats that it carries, unlike a search in a table."""
    if loop.primitive is not control.loop or (body := loop.blocks[0]).results[0] is TRUE:
        return False
    state = Activity(function, [x for x in body.params if x.is_inexact])
    own = [op for op, index in convergence_tests(state, tests).items() if index is body.params[0]]
    return any(x in state for op in own for x in op.operands)


def signature_of(function: Function, switches: set[Op]) -> Function:
    """It has the same parameters."""
    pass_ = _Signing(switches)
    builder = pass_.builder
    with tracing(rules.rule_trace(builder)), np.errstate(all="ignore"):
        pass_.add_params(function.params)
        pass_.checksum = builder.full(ZERO, ())
        pass_.visit_ops(function)
        result = lift(rules.traced(builder.apply(memory.load, pass_.checksum)), FLOAT)
    return simplify(pass_.finish([result]))


def _weights(like: Any) -> Any:
    """A different whole number for each element."""
    index = call(np.arange, math.prod(like.shape)).reshape(like.shape)
    return (index * index * 40503 + index * 7 + 1) & (2**20 - 1)


class _Signing(Transformer):
    def __init__(self, switches: set[Op]) -> None:
        super().__init__()
        self.switches, self.checksum = switches, ZERO

    def on_check(self, op: Op) -> Results:
        """The search ends on the very place where a formula may divide by zero."""
        return () if op.attributes["deferred"] else self.default(op)

    def default(self, op: Op) -> Results:
        results = super().default(op)
        if op not in self.switches:
            return results
        operands, (result,), primitive = self.operands(op), results, op.primitive
        assert result is not None
        # Each is linear in pieces, so its slopes tell them apart, or its value if it has none.
        sides: Any = [rules.traced(result)]
        if result.is_inexact and primitive.partials:
            sides = rules.partials(op, operands, result)
        elif result.is_inexact and primitive.jvp:
            given = [*map(rules.traced, operands)]
            tangents = [_weights(x).astype(x.dtype) for x in given]
            sides = [call(primitive.jvp, sides[0], given, tangents, **op.attributes)]
        for side in filter(is_traced, sides):
            number = rules.traced(lift(side, INT))
            number = np.sum(number * _weights(number)) if np.ndim(number) else number
            earlier = rules.traced(self.builder.apply(memory.load, self.checksum))
            mixed = (earlier * 1000003 + number + 1) & (2**40 - 1)
            self.builder.emit(memory.store, [self.checksum, lift(mixed)])
        return results


class Breaks(NamedTuple):
    """Brackets, in order, each around one switch or several that coincide."""

    lows: Any
    highs: Any


NO_BREAKS = Breaks(np.zeros(0), np.zeros(0))


def find_breaks(signatures: Signatures, narrow: Narrow, places: Any, most: int) -> Breaks | None:
    """Between these sorted places. None if there are over `most`, as when noise decides a test."""
    rows, found = places[None], list[Any]()
    while rows.size:
        signs = signatures(rows.ravel()).reshape(rows.shape)
        differs = signs[:, 1:] != signs[:, :-1]
        if not differs.any():
            break
        ends = rows[:, 1:][differs]
        found.append(narrow(rows[:, :-1][differs], ends))
        if sum(len(lows) for lows, _ in found) > most or len(found) > 100:
            return None
        starts = found[-1][1]
        has_more = signatures(starts) != signs[:, 1:][differs]
        starts, ends = starts[has_more, None], ends[has_more, None]
        rows = starts + _PARTS * (ends - starts)
        rows[:, -1:] = ends
    if not found:
        return NO_BREAKS
    lows, highs = np.sort(np.concatenate(found, axis=1))
    is_apart = lows[1:] - highs[:-1] > 4 * beside(lows[1:], places[-1] - places[0])
    return Breaks(lows[np.r_[True, is_apart]], highs[np.r_[is_apart, True]])


def beside(x: Any, width: float) -> Any:
    """A distance from a break that is clear of rounding errors."""
    return 1e-13 * abs(x) + 1e-15 * min(width, 1.0)


def calls_out(function: Function) -> bool:
    """Whether part of it is hidden in another function, such as an inner integral."""
    return function.has(control.call, control.attach)
