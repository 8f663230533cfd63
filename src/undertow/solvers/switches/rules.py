"""For each primitive that is smooth in pieces: which piece it is in, and how far from leaving it.

A rule takes a `Mode`, and then the primitive's operands and attributes. It returns the result of
the held piece, which goes on smoothly beyond that piece's edges.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from undertow.ir import arithmetic
from undertow.ir.arithmetic import UFUNCS, select
from undertow.ir.nodes import BOOL, DType, Op, Primitive
from undertow.primitives import reductions, searching
from undertow.tracing.trace import call


class Mode(Protocol):
    def held(self, choice: Any) -> Any:
        """What this choice was when the mode was chosen."""

    def keep(self, margin: Any, has_edge: bool = True) -> None:
        """The piece lasts while no margin is negative. One with an edge changes sign there."""


def _signed(is_positive: Any, x: Any) -> Any:
    return select(is_positive, x, -x)


def _side(mode: Mode, is_positive: Any, gap: Any) -> Any:
    is_positive = mode.held(is_positive)
    mode.keep(_signed(is_positive, gap))
    return is_positive


def _equality(is_equal: bool, mode: Mode, a: Any, b: Any) -> Any:
    """Passing through a tie changes nothing, but one that holds must go on holding."""
    holds = mode.held(a == b)
    mode.keep(np.where(holds, -abs(a - b), np.inf)[()], has_edge=False)
    return holds if is_equal else ~holds


def _test(primitive: Primitive, mode: Mode, x: Any) -> Any:
    found = primitive(x)
    held = mode.held(found)
    mode.keep(np.where(found == held, 1.0, -1.0)[()], has_edge=False)
    return held


def _sign(mode: Mode, x: Any) -> Any:
    sign = mode.held(np.sign(x))
    mode.keep(sign * x)
    mode.keep(np.where(sign == 0, -abs(x), np.inf)[()], has_edge=False)
    return sign


def _copysign(mode: Mode, a: Any, b: Any) -> Any:
    return _signed(_side(mode, np.signbit(a), -a) == _side(mode, np.signbit(b), -b), a)


def _rounded(mode: Mode, x: Any, whole: Any, below: float, above: float) -> Any:
    """`whole` stands for the numbers from this far below it to this far above."""
    whole = mode.held(whole)
    mode.keep(x - (whole - below))
    mode.keep(whole + above - x)
    return whole


def _truncated(mode: Mode, x: Any, whole: Any) -> Any:
    whole = mode.held(whole)
    mode.keep(x - (whole - (whole <= 0)))
    mode.keep(whole + (whole >= 0) - x)
    return whole


def _quotient(mode: Mode, a: Any, b: Any) -> Any:
    whole = mode.held(a // b)
    mode.keep(_signed(b > 0, a - whole * b))
    mode.keep(_signed(b > 0, (whole + 1) * b - a))
    return whole


def _cast(mode: Mode, x: Any, dtype: DType) -> Any:
    if dtype == BOOL:
        return _equality(False, mode, x, x.dtype.type(0))
    return _truncated(mode, x, np.trunc(x)).astype(dtype)


def _angle(mode: Mode, y: Any, x: Any) -> Any:
    """To the left of the origin it is measured from the cut, on the side that is held."""
    is_left, is_below = _side(mode, x < 0, -x), mode.held(np.signbit(y))
    mode.keep(np.where(is_left, _signed(is_below, -y), np.inf)[()])
    turn = np.where(is_left, np.where(is_below, -np.pi, np.pi), 0).astype(y.dtype)[()]
    return np.arctan2(_signed(~is_left, y), _signed(~is_left, x)) + turn


def _position(mode: Mode, ordered: Any, wanted: Any, right: bool) -> Any:
    index, count = mode.held(searching.searchsorted(ordered, wanted, right=right)), ordered.shape[0]
    is_empty = type(count) is int and count == 0
    for sign, k in () if is_empty else ((1, index - 1), (-1, index)):
        gap = sign * (wanted - ordered[np.clip(k, 0, count - 1)])
        mode.keep(np.where((k >= 0) & (k < count), gap, np.inf))
    return index


def _best(primitive: Primitive, sign: int, mode: Mode, rows: Any) -> Any:
    index = mode.held(primitive(rows))
    mode.keep(sign * (np.take_along_axis(rows, index[:, None], 1) - rows))
    return index


def _order(primitive: Primitive, mode: Mode, rows: Any, *kth: Any, **options: Any) -> Any:
    index = mode.held(searching.argsort(rows))
    ordered = np.take_along_axis(rows, index, 1)
    mode.keep(ordered[:, 1:] - ordered[:, :-1])
    return index if primitive is searching.argsort else mode.held(primitive(rows, *kth, **options))


def _leaders(mode: Mode, rows: Any, largest: bool) -> Any:
    index, sign = mode.held(searching.leaders(rows, largest=largest)), 1 if largest else -1
    best = sign * np.take_along_axis(rows, index, 1)
    mode.keep(best - sign * rows)
    mode.keep(best[:, 1:] - best[:, :-1])
    return index


def _extremum(primitive: Primitive, sign: int, mode: Mode, x: Any, axes: tuple[int, ...]) -> Any:
    is_chosen = mode.held(x == call(reductions.spread, primitive(x, axes=axes), x, axes))
    count = reductions.total(is_chosen.astype(x.dtype), axes=axes)
    found = reductions.total(np.where(is_chosen, x, 0), axes=axes) / count
    is_alone = is_chosen & (call(reductions.spread, count, x, axes) == 1)
    mode.keep(np.where(is_alone, np.inf, sign * (call(reductions.spread, found, x, axes) - x)))
    return found


_ORDERS = searching.argsort, searching.unstable_argsort, searching.numpy_order
# Every primitive that declares a kink or a choice among its special points is here.
RULES: dict[Primitive, Callable[..., Any]] = {
    arithmetic.less: lambda mode, a, b: _side(mode, a < b, b - a),
    arithmetic.less_equal: lambda mode, a, b: _side(mode, a <= b, b - a),
    arithmetic.equal: functools.partial(_equality, True),
    arithmetic.not_equal: functools.partial(_equality, False),
    arithmetic.maximum: lambda mode, a, b: select(_side(mode, a < b, b - a), b, a),
    arithmetic.minimum: lambda mode, a, b: select(_side(mode, a > b, a - b), b, a),
    arithmetic.cast: _cast,
    UFUNCS[np.absolute]: lambda mode, x: _signed(_side(mode, x >= 0, x), x),
    UFUNCS[np.sign]: _sign,
    UFUNCS[np.signbit]: lambda mode, x: _side(mode, np.signbit(x), -x),
    UFUNCS[np.copysign]: _copysign,
    UFUNCS[np.floor]: lambda mode, x: _rounded(mode, x, np.floor(x), 0, 1),
    UFUNCS[np.ceil]: lambda mode, x: _rounded(mode, x, np.ceil(x), 1, 0),
    UFUNCS[np.rint]: lambda mode, x: _rounded(mode, x, np.rint(x), 0.5, 0.5),
    UFUNCS[np.trunc]: lambda mode, x: _truncated(mode, x, np.trunc(x)),
    UFUNCS[np.floor_divide]: _quotient,
    UFUNCS[np.remainder]: lambda mode, a, b: a - _quotient(mode, a, b) * b,
    UFUNCS[np.fmod]: lambda mode, a, b: a - _truncated(mode, a / b, np.trunc(a / b)) * b,
    UFUNCS[np.arctan2]: _angle,
    **{UFUNCS[f]: functools.partial(_test, UFUNCS[f]) for f in (np.isnan, np.isinf, np.isfinite)},
    searching.searchsorted: _position,
    searching.argmax: functools.partial(_best, searching.argmax, 1),
    searching.argmin: functools.partial(_best, searching.argmin, -1),
    **{x: functools.partial(_order, x) for x in _ORDERS},
    searching.leaders: _leaders,
    reductions.largest: functools.partial(_extremum, reductions.largest, 1),
    reductions.smallest: functools.partial(_extremum, reductions.smallest, -1),
}
# These tell one point, or one kind of number, from the rest. They alone part no two regions.
TESTS = frozenset(
    [arithmetic.equal, arithmetic.not_equal, *map(UFUNCS.get, (np.isnan, np.isinf, np.isfinite))]
)


def may_switch(op: Op) -> bool:
    keeps_its_value = op.primitive is arithmetic.cast and op.result.is_inexact
    return op.primitive in RULES and op.operands[0].is_inexact and not keeps_its_value
