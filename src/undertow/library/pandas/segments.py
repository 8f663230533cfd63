"""The arithmetic of groups and windows, on vectors. Which rows belong together is plain data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.library.arrays import to_array
from undertow.library.pandas.constants import Uncovered
from undertow.library.pandas.positions import taken
from undertow.primitives.reductions import recurrence
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch

State = tuple[Any, ...]
_FOLDS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0.0),
    "prod": (np.multiply, 1.0),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}


def recur(factors: Any, terms: Any) -> Any:
    """`out[i] = factors[i] * out[i - 1] + terms[i]`. A factor of zero starts afresh."""
    factors, terms = to_array(factors), to_array(terms)
    factors = to_array(factors.astype(terms.dtype))
    return recurrence(factors[None], terms[None], strong=True)[0]


class Segments:
    """`slots` has the group of each row, or `count` for a row that is in none."""

    def __init__(self, slots: Any, count: int) -> None:
        self.slots, self.count = slots, count
        self.is_grouped = slots < count

    @functools.cached_property
    def order(self) -> Any:
        return np.argsort(self.slots, kind="stable")

    @functools.cached_property
    def ranks(self) -> Any:
        return np.argsort(self.order)

    @functools.cached_property
    def continues(self) -> Any:
        """In that order: whether a row is in the group of the one before."""
        return np.diff(self.slots[self.order], prepend=-1) == 0

    def _folded(self, ufunc: Any, neutral: float, x: Any) -> Any:
        found = dispatch(np.full, self.count + 1, neutral, x.dtype)
        dispatch(np.ufunc.at, ufunc, found := to_array(found), self.slots, x)
        return found

    def spread(self, totals: Any) -> Any:
        """For each row, the number of its group."""
        rows = totals[self.slots]
        return rows if self.is_grouped.all() else np.where(self.is_grouped, rows, np.nan)

    def reduced(self, name: str, x: Any, ddof: int = 1) -> Any:
        """One number for each group, and a last for the other rows."""
        x = to_array(x.astype(float))
        counts = ~np.isnan(x)
        if name in ("sum", "prod"):
            ufunc, neutral = _FOLDS[name]
            return self._folded(ufunc, neutral, np.where(counts, x, neutral))
        sizes = self._folded(np.add, 0.0, to_array(counts).astype(float))
        if name == "count":
            return sizes
        if name in ("max", "min"):
            ufunc, neutral = _FOLDS[name]
            return _where_enough(
                sizes > 0, self._folded(ufunc, neutral, np.where(counts, x, neutral))
            )
        means = self.reduced("sum", x) / np.maximum(sizes, 1)
        if name == "mean":
            return _where_enough(sizes > 0, means)
        squares = self._folded(np.add, 0.0, np.where(counts, x - means[self.slots], 0) ** 2)
        return _spread_of(name, squares, sizes, ddof)

    def running(self, name: str, x: Any) -> Any:
        x = taken(x, self.order)
        gaps = np.isnan(x)
        if name == "cumsum":
            totals = recur(self.continues, np.where(gaps, 0, x))
        else:
            factors = np.where(gaps, 1, x)
            totals = recur(
                np.where(self.continues, factors, 0), np.where(self.continues, 0, factors)
            )
        is_outside = ~self.is_grouped[self.order]
        return taken(np.where(gaps | is_outside, np.nan, totals), self.ranks)


def _where_enough(is_enough: Any, x: Any) -> Any:
    return np.where(is_enough, x, np.nan)


def _spread_of(name: str, squares: Any, sizes: Any, ddof: int) -> Any:
    is_enough = sizes > ddof
    variances = np.where(is_enough, squares, 1) / np.where(is_enough, sizes - ddof, 1)
    return _where_enough(is_enough, variances if name == "var" else np.sqrt(variances))


def _merged_moments(a: State, b: State) -> State:
    """Of counts, means and sums of squared deviations."""
    count, step = a[0] + b[0], b[1] - a[1]
    share = b[0] / np.maximum(count, 1)
    return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share


def _over_windows(
    merge: Callable[[State, State], State], state: State, neutral: State, starts: Any, lengths: Any
) -> State:
    """Each window is put together from blocks of 1, 2, 4... rows. So nothing is subtracted."""
    totals, width = None, 1
    while True:
        if (uses := lengths & width > 0).any() or (totals is None and 2 * width > lengths.max()):
            blocks = tuple(taken(x, np.where(uses, starts, 0)) for x in state)
            if not uses.all():
                blocks = tuple(np.where(uses, x, y) for x, y in zip(blocks, neutral))
            totals = blocks if totals is None else merge(totals, blocks)
            starts = starts + uses * width
        if 2 * width > lengths.max():
            assert totals is not None
            return totals
        state = merge(tuple(x[:-width] for x in state), tuple(x[width:] for x in state))
        width *= 2


def windowed(name: str, x: Any, starts: Any, lengths: Any, least: int, ddof: int = 1) -> Any:
    """`least` is the fewest numbers that a window needs. pandas counts infinities as missing."""
    is_long = lengths >= least
    if not is_long.any():
        return np.full(len(lengths), np.nan)
    if not is_long.all():  # the others are often of one length, and then need only slices
        found = windowed(name, x, starts[is_long], lengths[is_long], least, ddof)
        return _where_enough(is_long, found[np.maximum(np.cumsum(is_long) - 1, 0)])
    x = to_array(x.astype(float))
    is_there = np.isfinite(x)
    counts, numbers = to_array(is_there).astype(float), np.where(is_there, x, 0)
    over = functools.partial(_over_windows, starts=starts, lengths=lengths)
    if name in ("var", "std"):
        sizes, _, squares = over(_merged_moments, (counts, numbers, 0 * counts), (0.0,) * 3)
        return _where_enough(sizes >= least, _spread_of(name, squares, sizes, ddof))
    ufunc, neutral = _FOLDS.get(name, _FOLDS["sum"])
    state = counts, np.where(is_there, x, neutral)
    sizes, totals = over(lambda a, b: (a[0] + b[0], ufunc(a[1], b[1])), state, (0.0, neutral))
    totals = totals / np.maximum(sizes, 1) if name == "mean" else totals
    return _where_enough(sizes >= (least if name == "sum" else max(least, 1)), totals)


def smoothed(x: Any, alpha: Any, continues: Any, adjust: bool, ignore_na: bool, least: int) -> Any:
    """The exponentially weighted mean. Each number moves it by a share of the difference."""
    x = to_array(x.astype(float))
    is_there = np.isfinite(x)
    ones = to_array(is_there).astype(float)
    decay = np.where(continues, np.where(is_there | (not ignore_na), 1 - alpha, 1), 0)
    if adjust:
        shares = 1 / np.where(is_there, recur(decay, ones), 1)
    else:
        before = np.where(continues, ones[np.maximum(np.arange(len(continues)) - 1, 0)], 0)
        old = recur(decay * (1 - before), decay * before)
        shares = alpha / (old + alpha)
        if not ignore_na:  # after a gap, versions of pandas differ at this one value
            has_gap = np.any(is_there & (before == 0) & (old > 0))
            is_usual = ~(has_gap & (alpha == 0.5))
            if not current().assume(is_usual, "`ewm` has an alpha of 0.5 and a gap"):
                raise Uncovered("it has an alpha of 0.5 and a gap")
    shares = np.where(is_there, shares, 0)
    means = recur(np.where(continues, 1 - shares, 0), shares * np.where(is_there, x, 0))
    return _where_enough(recur(continues, ones) >= max(least, 1), means)
