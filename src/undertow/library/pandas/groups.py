"""The methods of a `GroupBy`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from undertow.library.containers import unsupported
from undertow.library.pandas.arithmetic import elementwise
from undertow.library.pandas.constants import (
    Uncovered,
    attempt,
    fold,
    leaves_of,
    method,
    plain,
)
from undertow.library.pandas.moving import called_back
from undertow.library.pandas.pending import METHODS, Pending
from undertow.library.pandas.positions import rearranged
from undertow.library.pandas.tracers import overlay_for_tracers, run
from undertow.tracing.stand_ins import see

_REDUCTIONS = ("sum", "mean", "var", "std", "max", "min", "prod", "count")


def _statistic(pending: Pending, name: str, **options: Any) -> Callable[[Any], Any]:
    options.pop("numeric_only", None)
    if name not in _REDUCTIONS or options.keys() - {"ddof"}:
        raise Uncovered(f"of `{name}` with these options")
    return lambda x: pending.groups.reduced(name, x, **options)


def _per_group(pending: Pending, name: str, **options: Any) -> Callable[[Any], Any]:
    statistic = _statistic(pending, name, **options)
    return lambda x: statistic(x)[: pending.groups.count]


def _reduce(name: str, pending: Pending, **options: Any) -> Any:
    return pending.each(name, _per_group(pending, name, **plain(options)), **plain(options))


def _accumulate(name: str, pending: Pending) -> Any:
    return pending.each(name, functools.partial(pending.groups.running, name))


def _move(name: str, pending: Pending, /, *args: Any, **options: Any) -> Any:
    fill = {key: options.pop(key) for key in options.keys() & {"fill_value"}}
    args, options = plain((args, options))
    gaps = name in ("first", "last", "ffill", "bfill")
    return rearranged(
        lambda twin, fill: getattr(twin, name)(*args, **options, **fill),
        pending,
        fill,
        gaps=gaps,
        as_floats=gaps,
    )


def _diff(pending: Pending, periods: int = 1) -> Any:
    now, before = (_move("shift", pending, n) for n in (0, periods))
    return elementwise(operator.sub, now, before)


def _transform(pending: Pending, func: Any, *args: Any, **options: Any) -> Any:
    if callable(func) and pending.__class__ is SeriesGroupBy:
        return called_back("transform", pending, func, *args, **options)
    if func in ("cumsum", "cumprod", "shift", "diff", "ffill", "bfill"):
        return _OF_GROUPS[func](pending, *args, **options)
    if func == "size":
        return fold(method("transform"), pending.blank, func)
    if not isinstance(func, str) or args:
        raise Uncovered("it is given a function for a whole DataFrame")
    statistic = _statistic(pending, func, **plain(options))
    return pending.each(
        "transform", lambda x: pending.groups.spread(statistic(x)), func, **plain(options)
    )


def _aggregate(pending: Pending, func: Any = None, *args: Any, **named: Any) -> Any:
    is_series = pending.__class__ is SeriesGroupBy
    if callable(func) and is_series:
        return called_back("aggregate", pending, func, *args, **named)
    if isinstance(func, str) and func in _OF_GROUPS:
        return _OF_GROUPS[func](pending, *args, **named)
    if is_series:
        label = next((x[0] for name, x, _ in pending.steps[::-1] if name == "__getitem__"), None)
        jobs = [(label, name) for name in (named.values() if func is None else func)]
    elif type(func) is dict:
        jobs = [(label, name) for label, names in func.items() for name in leaves_of(names)]
    elif func is None:
        jobs = list(named.values())
    else:
        raise Uncovered("it is given functions for a whole DataFrame")
    if args or not all(isinstance(name, str) for _, name in jobs):
        raise Uncovered("it is given several functions")
    template = pending.template("aggregate", func, **named)

    def compute(name: str, x: Any) -> Any:
        return None if name == "size" else _per_group(pending, name)(x)

    return pending.assembled(template, [(x, functools.partial(compute, name)) for x, name in jobs])


_OF_GROUPS: dict[str, Any] = {
    **{name: functools.partial(_reduce, name) for name in _REDUCTIONS},
    **{name: functools.partial(_accumulate, name) for name in ("cumsum", "cumprod")},
    **{
        name: functools.partial(_move, name)
        for name in "shift head tail first last ffill bfill get_group".split()
    },
    **{name: functools.partial(called_back, name) for name in ("apply", "filter")},
    "diff": _diff,
    "transform": _transform,
    "agg": _aggregate,
    "aggregate": _aggregate,
}
METHODS.update({(None, name): function for name, function in _OF_GROUPS.items()})


def _on_real_groups(name: str, groups: Any, func: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """For groups of a plain table, and a function that has tracers in its reach."""
    if not callable(func) or (name != "apply" and type(groups) is not SeriesGroupBy):
        unsupported(f"this use of `{name}` with pandas")
    return attempt(
        method(name), functools.partial(called_back, name), groups, func, *args, **kwargs
    )


for _cls, _name in itertools.product(
    (SeriesGroupBy, DataFrameGroupBy), ("apply", "transform", "aggregate")
):
    overlay_for_tracers(getattr(_cls, _name), functools.partial(_on_real_groups, _name))


def _select_from_real_groups(groups: Any, key: Any) -> Any:
    """For groups of a frame that has been given traced numbers since."""
    options = {
        name: getattr(groups, name) for name in "as_index sort group_keys observed dropna".split()
    }
    return run("groupby", see(groups.obj), groups._grouper, **options)[key]


overlay_for_tracers(DataFrameGroupBy.__getitem__, _select_from_real_groups)
