"""Subscripts, and a table's numbers as arrays, lists and dicts."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import pandas

from undertow.ir import memory
from undertow.library.pandas.constants import Uncovered, is_labelled, lifted, made, plain
from undertow.library.pandas.positions import rearranged
from undertow.library.pandas.tracers import Labelled, run, verb
from undertow.tracing.trace import Extension, Trace, current
from undertow.tracing.tracers import ArrayTracer, is_traced


class Loans(Extension):
    """The arrays through which the user's code sees a column, and might see a write to it."""

    def __init__(self, trace: Trace) -> None:
        self.arrays: list[tuple[Any, weakref.ref[ArrayTracer]]] = []

    def add(self, table: Labelled, array: ArrayTracer) -> None:
        self.arrays += [(part, weakref.ref(array)) for part in table.parts]

    def is_out(self, part: Any) -> bool:
        loans = [reference() for lent, reference in self.arrays if lent is part]
        if not loans or any(array is not None for array in loans):
            return bool(loans)
        views = (op for op in current().builder.function.walk() if op.primitive is memory.view)
        return is_traced(part) and any(op.operands[0] is memory.root(part.ir) for op in views)


@verb("to_numpy", "values")
def to_numpy(table: Labelled, dtype: Any = None, copy: bool = False) -> Any:
    array = table.matrix()
    if copy or (dtype is not None and np.dtype(dtype) != array.dtype):
        return array.astype(dtype or array.dtype)
    if len({part.dtype for part in table.parts}) > 1:
        return array
    lent = ArrayTracer(array.ir, array.layout, writeable=False)  # as in pandas
    Loans.of(current()).add(table, lent)
    return lent


@verb("copy")
def copy(table: Labelled, deep: bool = True) -> Any:
    parts = [x.copy() if deep and x is not None else x for x in table.parts]
    return made(table.labels, parts)


@verb("keys")
def keys(table: Labelled) -> Any:
    return lifted(table.axes[-1].view())


@verb("items")
def items(table: Labelled) -> Any:
    values = table if table.ndim == 1 else map(table.series, range(len(table.parts)))
    return list(zip(table.axes[-1], values))


@verb("tolist", "to_list")
def to_list(table: Labelled) -> Any:
    return list(table)


@verb("to_dict")
def to_dict(table: Labelled) -> Any:
    if table.ndim == 2:
        raise Uncovered("it is called on a DataFrame")
    return dict(items(table))


@verb("item")
def item(table: Any) -> Any:
    (only,) = table
    return only


@verb("get")
def get(table: Labelled, key: Any, default: Any = None) -> Any:
    try:
        return table[key]
    except KeyError:
        return default


@verb("dtypes")
def dtypes(table: Labelled) -> Any:
    if table.ndim == 1:
        return table.dtype
    found = [table.series(k).dtype for k in range(len(table.parts))]
    return lifted(pandas.Series(found, table.labels.columns, object))


@verb("itertuples")
def itertuples(table: Labelled, index: bool = True, name: Any = "Pandas") -> Any:
    columns = [table.series(k) for k in range(len(table.parts))]
    blank = pandas.DataFrame([[0] * len(columns)], columns=table.labels.columns)
    cls = type(next(blank.itertuples(index, name)))
    return map(getattr(cls, "_make", tuple), zip(*[table.index][:index], *columns))


def _columns_named(frame: Labelled, key: Any, by: str) -> Any:
    """The positions of the columns, as a number or a Series."""
    return getattr(pandas.Series(range(len(frame.parts)), frame.labels.columns), by)[key]


def _chosen_columns(frame: Labelled, chosen: Any) -> Any:
    if not isinstance(chosen, pandas.Series):
        return frame.series(int(chosen))
    narrowed = frame.narrowed(chosen.tolist(), chosen.index)
    return made(narrowed.labels, narrowed.parts)


def _is_label(key: Any) -> bool:
    return isinstance(key, str | int) and not isinstance(key, bool)


def _is_labels(key: Any) -> bool:
    return _is_label(key) or (type(key) in (list, pandas.Index) and all(map(_is_label, key)))


def getitem(table: Labelled, key: Any) -> Any:
    if table.ndim == 2 and is_labelled(key) and key.ndim == 2:
        return run("where", table, key)
    key = plain(key)
    if table.ndim == 2 and table.labels.columns.nlevels == 1 and _is_labels(key):
        return _chosen_columns(table, _columns_named(table, key, "loc"))
    if table.ndim == 1 and _is_label(key) and table.parts[0] is not None:
        if isinstance(position := table.index.get_loc(key), int):
            return table.column(0)[position]
    return rearranged(lambda twin: twin[key], table)


def locate(name: str, table: Labelled, key: Any) -> Any:
    if name in ("iloc", "iat") and table.ndim == 1 and isinstance(key, int):
        return table.column(0)[key]  # the position may be known only at run time
    key = plain(key)
    is_pair = type(key) is tuple and len(key) == 2 and table.ndim == 2
    if name == "loc" and is_pair and _is_labels(key[1]) and table.labels.columns.nlevels == 1:
        # The other columns are then not read, so they may change.
        wanted = table.labels.columns.isin([key[1]] if _is_label(key[1]) else key[1])
        table = table.narrowed(np.flatnonzero(wanted).tolist()) if wanted.any() else table
    return rearranged(lambda twin: getattr(twin, name)[key], table)
