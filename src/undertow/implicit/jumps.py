"""Finds where an integrand jumps. A jump that moves adds a term that Leibniz's rule misses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

BISECTIONS = 40
NEGLIGIBLE = 1e-9  # of the largest value
MOVING_JUMP = (
    "quad's integrand jumps near x = {:.6g}, at a place that may depend on what is differentiated",
    "pass the place of each jump in `points`, computed from the same values",
)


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
    stands_out = (slopes[1:-1] > 2 * np.maximum(slopes[:-2], slopes[2:])) & (rises[1:-1] > least)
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
