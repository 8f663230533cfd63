"""The methods of windows. pandas says where each begins and ends."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import pandas

from undertow.library.pandas import segments
from undertow.library.pandas.constants import (
    Uncovered,
    plain,
)
from undertow.library.pandas.pending import METHODS, Pending
from undertow.library.pandas.positions import taken
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import require

# From each way of giving the speed of `ewm`: alpha, and whether the number is allowed.
_SPEEDS: dict[str, Any] = {
    "alpha": lambda x: (x, (x > 0) & (x <= 1)),
    "com": lambda x: (1 / (1 + x), x >= 0),
    "span": lambda x: (2 / (1 + x), x >= 1),
    "halflife": lambda x: (1 - np.exp(np.log(0.5) / x), x > 0),
}


def _sorted_rows(pending: Pending, name: str) -> Any:
    """A statistic of each window's row numbers, in the order in which groups are unbroken."""
    window = pending.on(pending.twin(pending.groups.ranks))
    with tracing(None):
        window.min_periods = 1
        found = getattr(window, name)()
    if found.ndim == 2:
        found = found[next(x for x in found.columns if pending.column(x) is not None)]
    return found.to_numpy()


def _windowed(name: str, pending: Pending, **options: Any) -> Any:
    window, options = pending.blank, plain(options)
    if window.win_type or options.keys() - {"ddof"}:
        raise Uncovered("of these options")
    if not isinstance(window.window, int | np.integer | str | pandas.Timedelta | None):
        raise Uncovered("of this kind of window")
    least: Any = window.min_periods if window.min_periods is not None else window.window or 0

    @functools.cache
    def bounds() -> list[Any]:
        first, last = _sorted_rows(pending, "min"), _sorted_rows(pending, "max")
        return [np.nan_to_num(x).astype(int) for x in (first, last - first + 1)]

    def compute(x: Any) -> Any:
        starts, lengths = bounds()
        return segments.windowed(
            name, taken(x, pending.groups.order), starts, lengths, least, **options
        )

    return pending.each(name, compute, **options)


def _smoothed(pending: Pending) -> Any:
    window, groups = pending.blank, pending.groups
    if window.times is not None:
        raise Uncovered("it is given `times`")
    alpha, is_allowed = _SPEEDS[pending.speed[0]](pending.speed[1])
    require(is_allowed, ValueError, f"{pending.speed[0]} is out of range")

    steps = tuple(("rolling", (1,), {}) if step[0] == "ewm" else step for step in pending.steps)
    rows = _sorted_rows(Pending(pending.table, steps, pending.speed), "max").astype(int)

    def compute(x: Any) -> Any:
        options = window.adjust, window.ignore_na, window.min_periods
        means = segments.smoothed(taken(x, groups.order), alpha, groups.continues, *options)
        return taken(means, rows)

    return pending.each("mean", compute)


METHODS["ewm", "mean"] = _smoothed
for _kind, _name in itertools.product(("rolling", "expanding"), "sum mean var std max min".split()):
    METHODS[_kind, _name] = functools.partial(_windowed, _name)
