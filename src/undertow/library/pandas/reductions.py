"""Reductions and running totals, which skip NaN as pandas does."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.library.arrays import to_array
from undertow.library.pandas.constants import Uncovered, fold, is_labelled, is_steady, made, method
from undertow.library.pandas.tracers import Labelled, run, to_labelled, verb
from undertow.trees.packings import Labels


def _variance(x: Any, counts: Any, ddof: int = 1) -> Any:
    found = np.var(x, 0, ddof=ddof, where=counts)
    return np.where(np.sum(counts, 0) > ddof, found, np.nan)[()]


def _extreme(pick: Any, neutral: float, x: Any, counts: Any) -> Any:
    if x.dtype.kind != "f":
        return pick(x, 0)
    found = pick(np.where(counts, x, neutral), 0, initial=neutral)
    return np.where(np.any(counts, 0), found, np.nan)[()]


# Each takes numbers along the first axis, and a mask of those that count.
REDUCTIONS: dict[str, Any] = {
    "sum": lambda x, counts: np.sum(x, 0, where=counts),
    "prod": lambda x, counts: np.prod(np.where(counts, x, x.dtype.type(1)), 0),
    "mean": lambda x, counts: np.mean(x, 0, where=counts),
    "var": _variance,
    "std": lambda x, counts, ddof=1: np.sqrt(_variance(x, counts, ddof)),
    "max": functools.partial(_extreme, np.max, -np.inf),
    "min": functools.partial(_extreme, np.min, np.inf),
    "median": lambda x, counts: np.where(
        np.any(counts & np.isnan(x), 0), np.nan, np.nanmedian(x, 0)
    )[()],
    "count": lambda x, counts: np.sum(counts, 0),
    "any": lambda x, counts: np.any(counts & (x != 0), 0),
    "all": lambda x, counts: np.all(x != 0, 0),
}


def _reduced(name: str, table: Labelled, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
    if table.ndim == 2 and is_steady(table, options):  # so that the result can serve as a key
        skips = {} if name == "count" else {"skipna": skipna}
        return fold(method(name), table, axis=axis, **skips, **options)
    if options.pop("numeric_only", False) and table.ndim == 2:
        if any(x.read().dtype.kind in "biufc" for x in table.labels.others.values()):
            raise Uncovered("a column has a nullable dtype")
        table = table.narrowed([k for k, x in enumerate(table.parts) if x is not None])
    numbers, across = table.matrix(), table.is_across(axis)
    numbers = to_array(numbers.ravel() if axis is None else numbers.T if across else numbers)
    counts = np.logical_or(~np.isnan(numbers), not skipna)
    result = REDUCTIONS[name](numbers, counts, **options)
    if table.ndim == 1 or axis is None:
        return result
    return made(Labels(table.axes[not across]), [result])


def _running(
    ufunc: Any, neutral: float, table: Labelled, axis: Any = 0, skipna: bool = True
) -> Any:
    def running(x: Any) -> Any:
        if x.dtype.kind != "f" or not skipna:
            return ufunc.accumulate(x, -1)
        gaps = np.isnan(x)
        return np.where(gaps, x, ufunc.accumulate(np.where(gaps, neutral, x), -1))

    if not table.is_across(axis):
        return table.mapped(running)
    if len({x.dtype for x in table.columns_of_numbers()}) > 1:
        raise Uncovered("the columns have several dtypes")
    return table.with_columns(list(running(table.matrix()).T))


RUNNING = {
    "cumsum": (np.add, 0.0),
    "cumprod": (np.multiply, 1.0),
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
}
for _name in REDUCTIONS:
    verb(_name)(functools.partial(_reduced, _name))
for _name, _how in RUNNING.items():
    verb(_name)(functools.partial(_running, *_how))


@verb("quantile")
def quantile(series: Labelled, q: Any = 0.5) -> Any:
    if series.ndim == 2 or np.ndim(q):
        raise Uncovered("it is called on a DataFrame, or for several quantiles")
    return np.nanquantile(series.column(0), q)


def _covariance(is_scaled: bool, series: Labelled, other: Any, *, ddof: int = 1) -> Any:
    if series.ndim == 2 or not is_labelled(other) or other.ndim == 2:
        raise Uncovered("it is not between two Series")
    x, y = (to_labelled(s).column(0) for s in run("align", series, other, join="inner"))
    counts = ~(np.isnan(x) | np.isnan(y))
    x, y = (np.where(counts, z - np.mean(z, where=counts), 0) for z in (x, y))
    count = np.sum(counts)
    scale = np.sqrt(np.sum(x * x) * np.sum(y * y)) if is_scaled else count - ddof
    return np.where(count > ddof, np.sum(x * y) / scale, np.nan)[()]


verb("cov")(functools.partial(_covariance, False))
verb("corr")(functools.partial(_covariance, True))
