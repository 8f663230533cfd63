"""What stands for a pandas Series or DataFrame: fixed labels, and one array for each column."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas

from undertow.capture.interpreter.compiled import call_compiled
from undertow.library.arrays import to_array
from undertow.library.containers import unsupported
from undertow.library.pandas.constants import (
    Folded,
    PandasTracer,
    Uncovered,
    attempt,
    is_labelled,
    is_pure_member,
    lifted,
    made,
    member,
    method,
    taken_apart,
)
from undertow.tracing.registry import MAKERS, REGISTRY, Applies, overlay
from undertow.tracing.stand_ins import is_stand_in, see
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import is_traced, require
from undertow.trees.packings import Labels
from undertow.trees.reach import Walk

_F = TypeVar("_F", bound=Callable[..., Any])
CLASSES = (pandas.Series, pandas.DataFrame)
VERBS: dict[str, Callable[..., Any]] = {}  # the traced forms of methods
LOCATORS = ("loc", "iloc", "at", "iat")
HAS_PANDAS_3 = int(pandas.__version__.partition(".")[0]) >= 3  # where no two tables share a write


class Labelled(PandasTracer):
    __slots__ = ("labels", "mirror")
    PUBLIC = frozenset(["empty", "ndim", "shape", "size", *LOCATORS])

    def __init__(self, labels: Labels, parts: Any) -> None:
        super().__init__(*parts)
        if not self.trace_of.stages:  # the user's code gets the real index, and may name it
            labels = dataclasses.replace(labels, index=labels.index.view())
        self.labels = labels
        self.mirror: Any = None  # the plain table whose place it has taken
        current().journal.born(self)

    @property
    def packing(self) -> Labels:
        return self.labels

    @property
    def index(self) -> Any:
        return self.labels.index

    @property
    def axes(self) -> list[Any]:
        return [self.index] if self.labels.columns is None else [self.index, self.labels.columns]

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(len, self.axes))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return len(self) * len(self.parts)

    @property
    def empty(self) -> bool:
        return not self.size

    loc = property(lambda self: _Locator(self, "loc"))
    iloc = property(lambda self: _Locator(self, "iloc"))
    at = property(lambda self: _Locator(self, "at"))
    iat = property(lambda self: _Locator(self, "iat"))

    def attribute(self, name: str) -> Any:
        cls = self.__class__
        if name == "__class__":
            return cls
        if not hasattr(cls, name):
            is_label = name in self.axes[-1] and not name.startswith("_")
            return self[name] if is_label else super().attribute(name)
        if name in self.PUBLIC:
            return getattr(self, name)
        if name in ("index", "columns"):
            return lifted(self.index if name == "index" else self.labels.columns.view())
        if inspect.isfunction(getattr(cls, name)) and is_pure_member(name):
            return functools.partial(run, name, self)
        if name in VERBS and is_pure_member(name):
            return attempt(getattr, lambda table, _: VERBS[name](table), self, name)
        return member(self, cls, name)

    def set_attribute(self, name: str, value: Any) -> None:
        VERBS["__setattr__"](self, name, value)

    def column(self, position: int) -> Any:
        if self.parts[position] is None:
            raise Uncovered("a column does not hold plain numbers")
        return to_array(self.parts[position])

    def columns_of_numbers(self) -> list[Any]:
        return [self.column(k) for k in range(len(self.parts))]

    def series(self, position: int) -> Any:
        others = {0: self.labels.others[position]} if self.parts[position] is None else {}
        labels = Labels(self.index, None, self.labels.columns[position], others)
        return made(labels, [self.parts[position]])

    def narrowed(self, positions: Sequence[int], columns: Any = None) -> Labelled:
        """A DataFrame of these columns."""
        others = self.labels.others
        kept = {k: others[old] for k, old in enumerate(positions) if old in others}
        columns = self.labels.columns[list(positions)] if columns is None else columns
        return Frame(Labels(self.index, columns, None, kept), [self.parts[k] for k in positions])

    def with_columns(self, columns: Sequence[Any]) -> Any:
        labels = self.labels
        return made(Labels(labels.index, labels.columns, labels.name), columns)

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        return self.with_columns([function(x) for x in self.columns_of_numbers()])

    def matrix(self) -> Any:
        """Its numbers, which the caller may not write to."""
        columns = self.columns_of_numbers()
        if len({column.dtype.kind == "b" for column in columns}) != 1:
            raise Uncovered("it mixes truth values and numbers")
        return columns[0] if self.ndim == 1 else np.stack(columns).T

    def is_across(self, axis: Any) -> bool:
        """Whether this names the axis of the columns."""
        across = self.ndim == 2 and axis in (1, "columns")
        require(across or axis in (0, "index", "rows", None), ValueError, "no such axis")
        return across

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, key: Any) -> bool:
        return attempt(operator.contains, None, self.axes[-1], key)  # type: ignore[no-any-return]

    def __copy__(self) -> Any:
        return run("copy", self)

    def __getitem__(self, key: Any) -> Any:
        key = called(key, self)
        return attempt(operator.getitem, VERBS["__getitem__"], self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        VERBS["__setitem__"](self, key, value)

    def __delitem__(self, key: Any) -> None:
        VERBS["__delitem__"](self, key)


class Series(Labelled):
    __slots__ = ()
    PUBLIC = Labelled.PUBLIC | {"dtype", "name"}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return pandas.Series  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return (self.labels.others[0].read() if self.parts[0] is None else self.parts[0]).dtype

    @property
    def name(self) -> Any:
        return self.labels.name

    @property
    def rows(self) -> tuple[Any, Callable[[Any], Any]] | None:
        return None if self.parts[0] is None else (len(self), self.column(0).item)

    def example(self) -> Any:
        return pandas.Series(0.0, self.index)

    def __iter__(self) -> Iterator[Any]:
        if self.parts[0] is None:
            return attempt(iter, None, self)  # type: ignore[no-any-return]
        return map(self.column(0).item, range(len(self)))


class Frame(Labelled):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return pandas.DataFrame  # type: ignore[no-any-return]

    def example(self) -> Any:
        return pandas.DataFrame(columns=self.labels.columns)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.labels.columns))


class _Locator:
    def __init__(self, owner: Labelled, name: str) -> None:
        self.owner, self.name = owner, name

    def __getitem__(self, key: Any) -> Any:
        name = self.name

        def look_up(table: Any, key: Any) -> Any:
            return getattr(table, name)[key]

        look_up.__name__ = name
        traced = functools.partial(VERBS["_locate"], name)
        return attempt(look_up, traced, self.owner, called(key, self.owner))

    def __setitem__(self, key: Any, value: Any) -> None:
        VERBS["__setitem__"](self.owner, key, value, self.name)


MAKERS[Labels] = lambda labels, parts: (Series if labels.columns is None else Frame)(labels, parts)


def called(x: Any, table: Any) -> Any:
    """Where pandas takes a value, it often takes a function that makes it from the table."""
    if type(x) is tuple:
        return tuple(called(item, table) for item in x)
    return call(x, table) if callable(x) else x


def to_labelled(x: Any) -> Labelled:
    x = see(x)
    return x if is_traced(x) else MAKERS[Labels](*taken_apart(x))  # type: ignore[no-any-return]


def is_pandas(x: Any) -> bool:
    return type(x) is Folded or is_labelled(x)


def run(name: str, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a method of a table."""
    if name in ("insert", "pop", "update"):
        return VERBS[name](table, *args, **kwargs)
    if not kwargs.pop("inplace", False):
        return attempt(method(name), VERBS.get(name), to_labelled(table), *args, **kwargs)
    return VERBS["_in_place"](table, name, *args, **kwargs)


def reaches_tracer(*values: Any) -> bool:
    walk = Walk(*values, through_globals=True, skipped=(*CLASSES, pandas.Index))
    return bool(walk.finds(is_stand_in))


def overlay_for_tracers(target: Any, function: Callable[..., Any]) -> None:
    """For a function of pandas, whose arguments may hold tracers in a dict or a closure."""

    def overlaid(*args: Any, **kwargs: Any) -> Any:
        if current().stages or reaches_tracer(args, kwargs):
            return function(*args, **kwargs)
        return call_compiled(current(), target, args, kwargs)

    if target not in REGISTRY.entries:
        overlay(target, applies=Applies.ALWAYS)(overlaid)


def require_table(x: Any) -> Any:
    if not is_labelled(x := see(x)):
        unsupported(f"a {type(x).__name__}, which is a subclass of pandas' own,")
    return x


def verb(*names: str) -> Callable[[_F], _F]:
    """Declares the traced form of methods. It also serves plain tables that are given tracers."""

    def decorate(function: _F) -> _F:
        for name in names:
            VERBS[name] = function
            for target in {getattr(cls, name, None) for cls in CLASSES}:
                if callable(target) and not name.startswith("_"):
                    overlay_for_tracers(target, functools.partial(_run_on_plain, name))
        return function

    return decorate


def _run_on_plain(name: str, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    return run(name, require_table(table), *args, **kwargs)
