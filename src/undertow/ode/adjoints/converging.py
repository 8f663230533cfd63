"""Error control for a derivative: it is found on ever finer steps, until two results agree.

That bounds the error of the whole solve, with its dense output. Each entry is judged by its own
size, so the parameters' units do not matter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FIRST_CLOSE, CLOSE, LEAST_GAIN = 1e-5, 1e-3, 8.0
JITTER = 1e-11
NOISE_MARGIN = 1000
VANISHING, SMALL = 1e-40, 1e-9  # of the gauge
OF_PEAK, OF_LARGEST = 1e-4, 1e-9
_FINER, _MIXED, _JITTERED = range(3)  # what a run is for


class Demand(NamedTuple):
    """Halving the steps divides a small error by a gain, so two results may differ by more."""

    rtol: Any
    first_gain: float  # to be counted on before any has been seen
    most_gain: float
    most_parts: Any

    def allowed(self, earlier_gap: Any, gap: Any) -> Any:
        """Between two results. A loose agreement does not show that the finer one is far better."""
        seen = np.clip(4 * earlier_gap / (gap + 1e-300), LEAST_GAIN, self.most_gain)
        # One entry's gap may be small by chance, which matters less the more there are beside it.
        first = np.minimum(self.first_gain, 100 + 2.5 * gap.size)
        first = np.minimum(first * self.rtol, FIRST_CLOSE)
        allowed = np.where(earlier_gap < np.inf, np.minimum(seen * self.rtol, CLOSE), first)
        return np.maximum(3 * self.rtol, allowed)


class Limit(NamedTuple):
    value: Any
    parts: Any
    is_reached: Any


def converged(
    derive: Callable[[Any, Any, Any], Any],
    sizes: Callable[[Any], Any],
    gauge: Any,
    demand: Demand,
    is_sum: bool = False,
) -> Limit:
    """`derive(parts, jitter, is_mixed)` has the shape of `gauge`, the size of a large entry.

    An entry that is only rounding has no size to be judged by. It is known by how much it changes
    when the same steps are shifted by far too little to change their error.

    A sum over the outputs may cancel, as at the end of a fit. It is judged by the size of its
    terms, which shows when `is_mixed` gives them other signs.
    """
    best, gap, terms = np.full(gauge.shape, np.inf), np.zeros(gauge.shape), np.zeros(gauge.shape)
    is_noise, parts, run = np.zeros(gauge.shape, bool), np.float64(1.0), _FINER
    allowed, is_running, is_reached = np.zeros(gauge.shape), True, False
    while is_running:
        jitter = np.float64(JITTER * (run == _JITTERED))
        found = derive(np.float64(1.0) if run == _MIXED else parts, jitter, run == _MIXED)
        change = np.abs(found - best)
        if run == _FINER:
            # A gap that shrinks by far more than the method's order allows is two equal errors.
            expected = np.where(gap < sizes(found), gap / (5 * demand.most_gain), 0.0)
            allowed = demand.allowed(gap, change)
            best, gap = found, np.maximum(change, expected)
        elif run == _MIXED:  # unless the coarsest steps are far off, and so no measure of anything
            terms = np.where(gap <= 0.01 * np.abs(found), np.abs(found), 0.0)
        else:
            is_noise = is_noise | (gap <= NOISE_MARGIN * change)
        is_open = ~(gap <= allowed * np.maximum(sizes(best), terms) + VANISHING * gauge)
        is_small = gap <= SMALL * gauge * np.max(np.abs(best) / gauge, initial=1.0)
        is_reached = bool(parts > 1 and not np.any(is_open & ~(is_small & is_noise)))
        if is_reached:
            is_running = False
        elif is_sum and run == _FINER and parts == 2:
            run = _MIXED
        elif run != _JITTERED and parts > 1 and np.all(is_small | ~is_open):
            run = _JITTERED
        elif 2 * parts <= demand.most_parts:
            parts, run = 2 * parts, _FINER
        else:  # one that tends to zero may never agree with itself
            is_reached, is_running = not np.any(is_open & ~(gap <= demand.rtol * gauge)), False
    return Limit(best.reshape(gauge.shape), parts, is_reached)


def units_of(x: Any) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.maximum(np.abs(x), 1e-15), 1.0)


def other_signs(weights: Any) -> Any:
    """Flips for a table of weights by time and component, so that a sum which cancels does not.

    Neighbouring outputs have like derivatives, so their weights end up with one sign.
    """
    rows, columns = weights.shape
    phases = (np.arange(rows)[:, None] + 0.5) / rows * 0.55 + 0.618 * (np.arange(columns) + 1)
    return np.where((phases % 1 < 0.5) == (weights < 0), -1.0, 1.0)


def sizes_along(table: Any, scales: Any) -> Any:
    """For a table by time, component and direction. `scales` are the components' own.

    An entry is not held to its own size as it passes through zero, nor once it has died away.
    """
    sizes = np.abs(table)
    peaks = np.max(sizes, axis=0, initial=0.0)
    largest = np.max(peaks / scales[:, None], axis=0, initial=0.0)
    if len(table) > 2:
        sizes[1:-1] = np.maximum(sizes[1:-1], 0.3 * np.minimum(sizes[:-2], sizes[2:]))
    return sizes + (OF_PEAK * peaks + OF_LARGEST * scales[:, None] * largest)
