"""Finds where an integrand jumps. A jump that moves adds a term that Leibniz's rule misses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from undertow.implicit.closures import constant
from undertow.ir.nodes import BOOL, Function

BISECTIONS = 40
NEGLIGIBLE = 1e-9  # of the largest value
MOVING_JUMP = (
    "quad's integrand jumps near x = {:.6g}, at a place that may depend on what is differentiated",
    "pass the place of each jump in `points`, computed from the same values",
)
_STEPPED = frozenset(
    "floor ceil trunc rint sign floor_divide remainder fmod arctan2 copysign call attach".split()
)


def may_jump(function: Function) -> bool:
    """False only if no test or rounding of a float can reach the result."""
    for op in function.walk():
        takes_floats = any(x.is_inexact for x in op.operands)
        takes_tests = any(x.dtype == BOOL for x in op.operands)
        gives_numbers = any(x.dtype != BOOL for x in op.results)
        gives_integers = any(x.dtype.kind in "iu" for x in op.results)
        if op.blocks or op.primitive.name in _STEPPED:
            return True
        if (takes_tests and gives_numbers) or (takes_floats and gives_integers):
            return True
    return False


def jumps(
    f: Callable[[float], float], samples: Mapping[float, float], points: Any
) -> Iterator[tuple[float, float]]:
    """A narrow bracket around each jump that is not at one of `points`.

    `samples` are those that quad took, so they lie close on both sides of any jump that matters.
    """
    if len(samples) < 4:
        return
    x, y = np.array(sorted(samples.items()), float).T
    rises = np.abs(np.diff(y))
    slopes, least = rises / np.diff(x), NEGLIGIBLE * np.abs(y).max()
    around = np.maximum(slopes[:-2], slopes[2:])
    # A sample on the jump itself, as sign(0) is, shares it between two intervals.
    around[:-1] = np.minimum(around[:-1], 10 * np.maximum(slopes[:-3], slopes[3:]))
    stands_out = (slopes[1:-1] > 2 * around) & (rises[1:-1] > least)
    for k in np.flatnonzero(stands_out) + 1:
        (low, high), (below, above) = x[k : k + 2].tolist(), y[k : k + 2]
        if points is not None and any(low <= point <= high for point in points):
            continue
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            if abs(above - below) < rises[k] / 100 or not low < middle < high:
                break
            value = f(middle)
            if abs(value - below) > abs(above - value):
                high, above = middle, value
            else:
                low, below = middle, value
        if abs(above - below) >= rises[k] / 100:
            yield low, high


def from_inside(f: Callable[[Any], Any], x: Any, inwards: Any) -> Any:
    """`f` at a limit. If it jumps right there, then on the side that is integrated over."""
    gap = inwards * rounding_at(x)
    at, near, far = (constant(f(constant(x) + steps * gap)) for steps in (0, 1, 1000))
    return f(x + gap * (abs(near - at) > 100 * abs(far - near)))


def rounding_at(x: Any) -> Any:
    return 4e-16 * abs(constant(x)) + 1e-300
