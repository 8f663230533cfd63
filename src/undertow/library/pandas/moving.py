"""The verbs that only rearrange, and what pandas has to be shown for each."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

import numpy as np
import pandas

from undertow.capture.interpreter.compiled import call_compiled
from undertow.library.pandas.constants import (
    Recipe,
    Uncovered,
    attempt,
    data_of,
    has_callback,
    is_labelled,
    plain,
)
from undertow.library.pandas.positions import Twins, labels_of, mentioned, rearranged
from undertow.library.pandas.tracers import (
    HAS_PANDAS_3,
    Labelled,
    overlay_for_tracers,
    reaches_tracer,
    require_table,
    run,
    to_labelled,
    verb,
)
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current, tracing
from undertow.tracing.tracers import is_traced

_BY_LABELS = (
    "T add_prefix add_suffix align asfreq drop droplevel filter head melt pivot reindex "
    "reindex_like rename rename_axis reorder_levels repeat reset_index set_axis set_index shift "
    "sort_index squeeze stack swaplevel tail take to_frame transpose truncate unstack xs"
).split()
_BY_GAPS = "bfill combine_first dropna ffill".split() + ["stack"] * (not HAS_PANDAS_3)
_NEED_FLOATS = "bfill ffill pivot unstack".split()
_MOST_CALLS = 2000  # of a function in a staging, each of which adds to the program
# The parameters whose numbers may reach the result, and those that name columns to be read.
_CARRIED = ("self", "frame", "data", "left", "right", "other", "objs", "fill_value", "value")
_KEYS = ("on", "left_on", "right_on", "by", "left_by", "right_by", "keys", "index", "columns")


def _keys(name: str, given: dict[str, Any]) -> list[Any]:
    if name not in ("merge", "merge_asof", "join", "set_index", "pivot"):
        return []
    keys = mentioned([given.get(key) for key in _KEYS])
    if name.startswith("merge") and not {"on", "left_on", "right_on"} & given.keys():
        if given.get("how") != "cross" and not (
            given.get("left_index") and given.get("right_index")
        ):
            left, right = (to_labelled(x) for x in list(given.values())[:2])
            keys += [x for x in labels_of(left.labels) if x in labels_of(right.labels)]
    return keys


def moved(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function or a method of pandas that only rearranges."""
    name, bound = function.__name__, inspect.signature(function).bind(*args, **kwargs)
    given = {key: x for key, x in bound.arguments.items() if x is not None}
    carried = {key: given.pop(key) for key in list(given) if key in _CARRIED}
    bound.arguments.update(given := plain(given))

    def call_with(twins: dict[str, Any]) -> Any:
        bound.arguments.update(twins)
        return function(*bound.args, **bound.kwargs)

    keys, gaps = _keys(name, carried | given), name in _BY_GAPS
    return rearranged(call_with, carried, keys=keys, gaps=gaps, as_floats=name in _NEED_FLOATS)


def _moving_method(name: str, table: Labelled, /, *args: Any, **kwargs: Any) -> Any:
    return moved(
        getattr(table.__class__, "transpose" if name == "T" else name), table, *args, **kwargs
    )


for _name in (*_BY_LABELS, *_BY_GAPS, "merge", "join"):
    verb(_name)(functools.partial(_moving_method, _name))


def _moving_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is pandas.concat and args and hasattr(args[0], "__next__"):
        args = call(list, args[0]), *args[1:]
    return attempt(function, functools.partial(moved, function), *args, **kwargs)


for _function in (pandas.concat, pandas.merge, pandas.merge_asof, pandas.melt, pandas.pivot):
    overlay_for_tracers(_function, functools.partial(_moving_function, _function))


def _order_by(part: Any) -> Any:
    """Python may sort by numbers that have a derivative. It then has to know of their ties."""
    trace = current()
    if trace.stages or not is_traced(part) or part.data() is not None:
        return data_of(part)
    np.argsort(part, kind="stable")
    return trace.peek(part).copy()


def _picked(name: str, table: Labelled, /, *args: Any, **kwargs: Any) -> Any:
    """For a verb that chooses and orders rows by the values in the columns that it names."""
    args, kwargs = plain((args, kwargs))
    if table.is_across(kwargs.get("axis")) or has_callback(args, kwargs):
        raise Uncovered("it sorts columns, or by a function")
    named = mentioned([*args, *kwargs.values()])
    labels = labels_of(table.labels)
    if name == "query":
        text = args[0] if args else kwargs["expr"]
        if "@" in text and "local_dict" not in kwargs:
            raise Uncovered("it reads a variable with @; pass that in `local_dict`")
        named = [x for x in labels if re.search(rf"(?<!\w){re.escape(str(x))}(?!\w)", text)]
    read = [k for k, label in enumerate(labels) if label in named]
    subset = args[0] if args else kwargs.get("subset")
    is_all = table.ndim == 1 or (name == "drop_duplicates" and subset is None)
    keys = table if is_all else table.narrowed(read)
    data = keys.labels.restore(
        [_order_by(x) if name != "query" else data_of(x) for x in keys.parts]
    )
    renumbers = kwargs.pop("ignore_index", False)
    with tracing(None):
        if is_all:
            rows = getattr(data.reset_index(drop=True), name)(*args, **kwargs).index.to_numpy()
        else:
            data.insert(len(read), "\0row", np.arange(len(table)))
            rows = getattr(data, name)(*args, **kwargs)["\0row"].to_numpy()
    index = pandas.RangeIndex(len(rows)) if renumbers else table.index[rows]
    return rearranged(lambda twin: twin.take(rows).set_axis(index), table)


def _evaluated(name: str, frame: Any, /, expr: str, **options: Any) -> Any:
    """For `@x`, pandas looks into its caller's frame, which is not the user's here."""
    if "@" in expr and "local_dict" not in options:
        current().refuse(
            f"`{name}` reads a variable with @, which undertow cannot follow",
            "pass it in `local_dict`, or write the condition as in df[df.x > limit]",
        )
    if current().stages or reaches_tracer(frame, options):
        return run(name, require_table(frame), expr, **options)
    return call_compiled(current(), getattr(pandas.DataFrame, name), (frame, expr), options)


for _name in ("query", "eval"):
    overlay(getattr(pandas.DataFrame, _name), applies=Applies.ALWAYS)(
        functools.partial(_evaluated, _name)
    )
for _name in ("sort_values", "nlargest", "nsmallest", "drop_duplicates", "query"):
    verb(_name)(functools.partial(_picked, _name))


def rows_of(frame: Labelled) -> Any:
    """A row with text is a Series of objects, in which no number can be traced."""
    return plain(frame) if frame.labels.others else frame


@verb("iterrows")
def iterrows(frame: Labelled) -> Any:
    if len(frame) > _MOST_CALLS:
        current().cannot_stage(f"`iterrows` has {len(frame):,} rows")
    return iter(rearranged(lambda twin: list(twin.iterrows()), rows_of(frame)))


def called_back(name: str, owner: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a method that hands parts of `owner` to a function, and puts the results together.

    pandas runs twice on twins: to list the parts, and to be given the results in turn.
    """
    own = inspect.signature(getattr(owner.__class__, name)).parameters
    options = plain({key: kwargs.pop(key) for key in list(kwargs) if key in own and key != "args"})
    extra, parts = (*args, *kwargs.pop("args", ())), list[Any]()
    if args and not isinstance(owner, Recipe) and is_labelled(owner):
        raise Uncovered("its options are given by position")
    if options.get("raw") or options.get("na_action") or options.get("engine"):
        raise Uncovered("of these options")

    def note(part: Any) -> Any:
        parts.append(part.copy() if is_labelled(part) else part)
        return True if name == "filter" else part if name == "transform" else 0.0

    owner = rows_of(owner) if options.get("axis") else owner
    twins = Twins()
    twin = twins.of(owner)
    with tracing(None):
        getattr(twin, name)(note, **options)
    if len(parts) > _MOST_CALLS:
        current().cannot_stage(f"`{name}` calls a function {len(parts):,} times")
    results = [see(call(function, twins.read(part), *extra, **kwargs)) for part in parts]

    def assemble(twin: Any, results: list[Any]) -> Any:
        turns = iter(results)
        assembled = getattr(twin, name)(lambda part: next(turns, None), **options)
        if next(turns, turns) is not turns:
            raise Uncovered("pandas calls the function in more than one way")
        return assembled

    return rearranged(assemble, owner, plain(results) if name == "filter" else results)


@verb("apply")
def apply(table: Labelled, func: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(func, np.ufunc) and not args and not kwargs:
        return func(table)
    if not callable(func):
        raise Uncovered("it is not given a function")
    return called_back("apply", table, func, *args, **kwargs)


@verb("map")
def map_(table: Labelled, func: Any = None, **kwargs: Any) -> Any:
    func = kwargs.pop("arg", func)
    if isinstance(func, np.ufunc) and not kwargs:
        return func(table)
    if callable(func):
        if table.ndim == 2:
            raise Uncovered("it is called on a DataFrame")
        return called_back("map", table, func, **kwargs)
    keys, options = plain((table, kwargs))
    if isinstance(keys.dtype, pandas.CategoricalDtype):
        raise Uncovered("pandas would make categories of the numbers; use .astype(str) first")
    return rearranged(lambda twin: keys.map(twin, **options), func)


@verb("pipe")
def pipe(table: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    if type(func) is tuple:
        return call(func[0], *args, **kwargs, **{func[1]: table})
    return call(func, table, *args, **kwargs)
