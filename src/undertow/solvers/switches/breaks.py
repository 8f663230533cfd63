"""Where an integrand changes from one formula to another.

Its *signature* at x is a checksum of every comparison, rounding and look-up made on the way. The
integrand is smooth wherever that stays the same, so bisection on it finds each kink and jump.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Signatures = Callable[[Any], Any]  # at each of some places
Narrow = Callable[[Any, Any], tuple[Any, Any]]  # brackets, to those of each one's first switch
_PARTS = np.linspace(0, 1, 9) ** 1.01  # uneven, so as not to fall on a table's own knots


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
