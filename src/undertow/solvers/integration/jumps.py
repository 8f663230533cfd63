"""Finds where an integrand jumps, is steep or is unbounded.

A jump or a singularity that moves adds a term that Leibniz's rule misses. A steep edge is a spike
in the derivative, which quad's nodes may pass over.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from undertow.solvers.callbacks.closures import constant
from undertow.solvers.switches.breaks import Breaks

BISECTIONS = 40
NODES = 21  # in quad's rule
NEGLIGIBLE = 1e-9  # of the largest value
MOVING_JUMP = (
    "quad's integrand jumps near x = {:.6g}, at a place that may depend on what is differentiated",
    "pass the place of each jump in `points`, computed from the same values",
)
MOVING_SINGULARITY = (
    "quad's integrand is unbounded near x = {:.6g}, at a place that moves, so the integrand's "
    "derivative has no integral",
    "change the variable so that the singularity stays put, as with u = x - place",
)
MOVING_KINK = (
    "quad's integrand has a kink near x = {:.6g} that moves, and its share of this higher "
    "derivative cannot be found",
    "pass the place of each kink in `points`, computed from the same values",
)
FIRST_NODE = 0.002  # how much of the range quad leaves unseen at each end
_RUNGS = 4.0 ** -np.arange(-1, 17)


def beside_limits(f: Callable[[float], float], low: float, high: float) -> dict[float, float]:
    """Samples that close in on a limit, if there is an edge between that and quad's first node."""
    found: dict[float, float] = {}
    unseen = FIRST_NODE * (high - low if math.isfinite(high - low) else 2)
    for limit, step in ((low, unseen), (high, -unseen)):
        least = max(1e-10 * unseen, 1e-11 * abs(limit))
        if not least < unseen:  # or the limit is infinite
            continue
        near = f(limit + math.copysign(least, step))
        first, second, third = f(limit + step), f(limit + 2 * step), f(limit + 3 * step)
        bend, noise = first - 2 * second + third, NEGLIGIBLE * abs(first)
        if not abs(near - 2 * first + second - bend) <= abs(bend) / 2 + noise:
            found |= _edge(f, (limit + step * _RUNGS[unseen * _RUNGS > least]).tolist())
    return found


def _edge(f: Callable[[float], float], x: list[float]) -> dict[float, float]:
    """Towards a limit, a smooth function changes ever less, and a singular one steadily."""
    y = [f(each) for each in x]
    y = y[: next((k for k, value in enumerate(y) if not math.isfinite(value)), len(y))]
    rises = np.abs(np.diff(y))
    peaks = np.flatnonzero(rises[1:-1] > 1.5 * rises[:-2]) + 1
    if not len(peaks) or not rises[k := peaks[np.argmax(rises[peaks])]] > NEGLIGIBLE * abs(y[0]):
        return {}
    k += int(np.argmax(rises[k:]))
    if rises[-1] > rises[k] / 100:
        return {}
    # A formula that loses its digits near the limit ends in steps, with noise before them.
    (low, high), (below, above) = _bisected(f, x[k], x[k + 1], y[k], y[k + 1], rises[k] / 1e4)
    if abs(above - below) > rises[k] / 1e4 and rises[k - 1] > rises[k] / 100:
        return {}
    return dict(zip(x[: k + 5], y)) | {low: below, high: above}


def _bisected(
    f: Callable[[float], float], low: float, high: float, below: float, above: float, small: float
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Follows the larger change until it is small. Returns the two places, and the values."""
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if abs(above - below) < small or middle in (low, high):
            break
        value = f(middle)
        if math.isnan(value):  # on the jump itself, as in abs(x) / x
            break
        if abs(value - below) > abs(above - value):
            high, above = middle, value
        else:
            low, below = middle, value
    return (low, high), (below, above)


class Survey:
    """What quad's samples of `f` show. They lie close on both sides of anything that matters."""

    def __init__(
        self, f: Callable[[float], float], samples: Mapping[float, float], points: Collection[float]
    ) -> None:
        x, y = np.fromiter(samples, float), np.fromiter(samples.values(), float)
        order = x.argsort()
        self.f, self.x, self.y = f, x[order], y[order]
        self.jumps: list[tuple[float, float]] = []  # a bracket for each that is not at a point
        self.ladders: list[float] = []  # places that close in on each steep edge
        for k in self._steep():
            (low, high), (below, above) = self.x[k : k + 2].tolist(), self.y[k : k + 2].tolist()
            if declared := [point for point in points if low <= point <= high]:
                self._look_beside(declared[0], high - low, below, above)
            else:
                self._bisect(low, high, below, above)

    def _steep(self) -> Iterable[int]:
        """The gaps between samples whose slope stands out from their neighbours'."""
        x, y = self.x, self.y
        if len(x) < 4:
            return ()
        rises = np.abs(y[1:] - y[:-1])
        slopes, least = rises / (x[1:] - x[:-1]), NEGLIGIBLE * np.abs(y).max()
        around = np.maximum(slopes[:-2], slopes[2:])
        # A sample on the jump itself, as sign(0) is, shares it between two intervals.
        around[:-1] = np.minimum(around[:-1], 10 * np.maximum(slopes[:-3], slopes[3:]))
        return np.flatnonzero((slopes[1:-1] > 2 * around) & (rises[1:-1] > least)) + 1

    def _bisect(self, low: float, high: float, below: float, above: float) -> None:
        gap, small = high - low, abs(above - below) / 100
        (low, high), (below, above) = _bisected(self.f, low, high, below, above, small)
        if abs(above - below) >= small:
            self.jumps.append((low, high))
        elif high - low < gap / 1000:
            self._close_in(low, 10 * (high - low), gap)

    def _look_beside(self, point: float, gap: float, below: float, above: float) -> None:
        """What was declared as a jump may be continuous, or partly so."""
        near, rise = NEGLIGIBLE * gap + rounding_at(point), abs(above - below)
        changes = abs(self.f(point - near) - below) + abs(self.f(point + near) - above)
        if rise / 4 < changes < 2 * rise:
            self._close_in(point, 10 * near, gap)

    def _close_in(self, x: float, distance: float, gap: float) -> None:
        while distance < 8 * gap:
            self.ladders += [x - distance, x + distance]
            distance *= 8

    def cuts(self, nodes: Collection[float]) -> list[float]:
        """Where to divide the derivative's integral, if its own `nodes` may have missed a spike."""
        x, own = self.x, np.fromiter(nodes, float)
        own.sort()
        is_coarse = np.bincount(own.searchsorted(x), minlength=1).max() > NODES // 2
        if not is_coarse and not self.ladders:
            return []
        return self.divisions()

    def divisions(self) -> list[float]:
        """About those that quad made, and more around each steep edge."""
        between = (self.x[:-1] + self.x[1:])[NODES - 1 :: NODES] / 2
        return sorted({*between.tolist(), *self.ladders})

    def jumps_apart_from(self, breaks: Breaks) -> Iterator[tuple[float, float]]:
        for low, high in self.jumps:
            k = breaks.highs.searchsorted(low)
            if k == len(breaks.lows) or breaks.lows[k] > high:
                yield low, high

    def singularities(self, places: Iterable[float]) -> Iterator[tuple[float, float]]:
        """Two points beside each of these places towards which `f` grows without a bound."""
        for place in filter(np.isfinite, places):
            for offsets in (self.x[self.x < place][-1:] - place, self.x[self.x > place] - place):
                if len(offsets):
                    distance = np.copysign(max(abs(offsets[0]), 1e-10 * abs(place)), offsets[0])
                    x = (place + distance * 0.1 ** np.arange(4)).tolist()
                    if _keeps_growing([self.f(each) for each in x]):
                        yield x[-1], x[-2]


def _keeps_growing(y: list[float]) -> bool:
    """At a tenth of the distance, a logarithm adds as much again, and a pole ten times as much."""
    first, second, third = y[1] - y[0], y[2] - y[1], y[3] - y[2]
    is_noise = not min(abs(first), abs(second)) > 1e-6 * abs(y[0])
    return not is_noise and 0.9 < second / first < 11 and 0.9 < third / second < 11


def from_inside(f: Callable[[Any], Any], x: Any, inwards: Any) -> Any:
    """`f` at a limit. If it jumps right there, then on the side that is integrated over."""
    gap = inwards * rounding_at(x)
    at, near, far = (constant(f(constant(x) + steps * gap)) for steps in (0, 1, 1000))
    return f(x + gap * (abs(near - at) > 100 * abs(far - near)))


def rounding_at(x: Any) -> Any:
    return 4e-16 * abs(constant(x)) + 1e-300
