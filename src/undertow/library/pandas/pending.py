"""What stands for the result of `groupby`, `rolling`, `expanding` and `ewm`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas

from undertow.library.containers import unsupported
from undertow.library.pandas import segments
from undertow.library.pandas.constants import (
    Recipe,
    Uncovered,
    attempt,
    data_of,
    fold,
    has_callback,
    is_pure_member,
    is_steady,
    leaves_of,
    made,
    member,
    method,
    plain,
    taken_apart,
)
from undertow.library.pandas.moving import pipe
from undertow.library.pandas.positions import labels_of, mentioned, rearranged
from undertow.library.pandas.tracers import Labelled, verb
from undertow.tracing.registry import MAKERS
from undertow.tracing.trace import current, tracing
from undertow.tracing.tracers import is_traced
from undertow.trees.packings import Labels

Step = tuple[str, tuple[Any, ...], dict[str, Any]]
METHODS: dict[tuple[str | None, str], Any] = {}  # by the kind of window, or None, and the name
_WINDOWS = ("rolling", "expanding", "ewm")
_SPEEDS = ("com", "span", "halflife", "alpha")
_OF_KEYS = ("size", "ngroup", "cumcount", "ngroups", "groups", "indices")
_ROW = "\0row"


class Pending(Recipe):
    """What stands for a `GroupBy` or a window, until a method computes something."""

    def __init__(self, table: Labelled, steps: tuple[Step, ...], speed: Any = None) -> None:
        self.source, self.steps, self.speed = table, steps, speed  # of `ewm`: its name and number
        self._table: Labelled = MAKERS[Labels](table.labels, table.parts)
        named = [
            [*args[:1], options.get("by")] for name, args, options in steps if name == "groupby"
        ]
        named += [[options.get("on"), options.get("times")] for _, _, options in steps]
        self.keys = mentioned(named) if table.ndim == 2 else []
        self._class = type(self._of_keys())

    @property
    def table(self) -> Labelled:
        if self.source.parts is not self._table.parts and not _are_alike(self.source, self._table):
            unsupported("using groups or windows of a table that has changed since they were made")
        return self._table

    def _narrowed(self, frame: Labelled, labels: list[Any]) -> Labelled:
        wanted = [*self.keys, *labels]
        return frame.narrowed([k for k, x in enumerate(frame.labels.columns) if x in wanted])

    @functools.cached_property
    def blank(self) -> Any:
        """pandas' own object, for a table of zeros."""
        return self.on(self.twin(np.zeros(len(self.table))))

    def on(self, table: Any) -> Any:
        with tracing(None):
            for name, args, options in self.steps:
                table = getattr(table, name)(*args, **options)
        return table

    def twin(self, numbers: Any, table: Labelled | None = None) -> Any:
        """The table with these numbers in each column of floats that is no key."""
        table = self.table if table is None else table
        parts = [
            numbers.astype(float if self.window else x.dtype)
            if self.is_computed(label, x)
            else data_of(x)
            for label, x in zip(labels_of(table.labels), table.parts)
        ]
        return table.labels.restore(parts)

    def is_computed(self, label: Any, part: Any) -> bool:
        if part is None or label in self.keys:
            return False
        return part.dtype.kind == "f" or self.speed is not None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._class

    def __len__(self) -> int:
        return attempt(len, lambda _: len(self.blank), self)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        yield from attempt(list, functools.partial(rearranged, list), self)

    def __getitem__(self, key: Any) -> Any:
        return attempt(operator.getitem, Pending._selected, self, key)

    def _selected(self, key: Any) -> Pending:
        """As in pandas, it finds a column that was added after the groups were made."""
        key, table = plain(key), self.source
        if table.ndim == 1 or not _are_alike(
            *(self._narrowed(x, []) for x in (table, self._table))
        ):
            table = self.table
        table = self._narrowed(table, mentioned(key)) if table.ndim == 2 else table
        return Pending(table, (*self.steps, ("__getitem__", (key,), {})), self.speed)

    def __getattr__(self, name: str) -> Any:
        cls = self.__class__
        if not hasattr(cls, name):
            if self.source.ndim == 2 and name in self.source.labels.columns:
                return self[name]
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}'")
        if name in _OF_KEYS and not self.window:
            return member(self._of_keys(), cls, name)
        if name in _WINDOWS:
            return functools.partial(attempt, method(name), functools.partial(_step, name), self)
        if name == "pipe":
            return functools.partial(pipe, self)
        if not (is_pure_member(name) and callable(getattr(cls, name))):
            return member(self, cls, name)
        return functools.partial(attempt, method(name), functools.partial(_compute, name), self)

    @property
    def is_selected(self) -> bool:
        return self._table.ndim == 1 or any(name == "__getitem__" for name, _, _ in self.steps)

    def require_clear_keys(self) -> None:
        """pandas leaves a column out if a key shares its memory, which a twin cannot show."""
        table, (_, args, options) = self.table, self.steps[0]
        for key in () if self.is_selected else leaves_of([args[:1], options.get("by")]):
            if isinstance(key, pandas.Series) and key.name in table.labels.columns:
                if key.dtype == table[key.name].dtype and key.equals(plain(table[key.name])):
                    current().refuse(
                        f"a whole DataFrame is grouped by a Series that is its column {key.name!r}",
                        f"write groupby({key.name!r}), or select the columns to compute",
                    )

    def _of_keys(self) -> Any:
        """Until columns are selected only the keys are read, so that the others may change."""
        shown = self._table if self.is_selected else self._narrowed(self._table, [])
        return self.on(self.twin(np.zeros(len(shown)), shown))

    @property
    def window(self) -> str | None:
        return next((name for name, _, _ in self.steps if name in _WINDOWS), None)

    @functools.cached_property
    def groups(self) -> segments.Segments:
        """Numbered as the rows of a reduction are."""
        name, args, options = self.steps[0]
        rows = np.arange(len(self.table))
        if name != "groupby":
            return segments.Segments(0 * rows, 1)
        twin = self.twin(rows)
        with tracing(None):
            if twin.ndim == 1:
                groups = pandas.Series(rows, twin.index).groupby(*args, **options)
            else:
                groups = twin.assign(**{_ROW: rows}).groupby(*args, **options | {"as_index": True})[
                    _ROW
                ]
            codes = groups.ngroup().fillna(-1).to_numpy(int)
            last = groups.max().to_numpy(float)
        slots = np.full(codes.max(initial=0) + 2, len(last))
        is_seen = ~np.isnan(last)
        slots[codes[last[is_seen].astype(int)]] = np.flatnonzero(is_seen)
        return segments.Segments(slots[codes], len(last))

    def column(self, label: Any) -> Any:
        """The floats under a label. None if pandas has seen that column itself."""
        table = self.table
        if table.ndim == 2 and not table.labels.columns.is_unique:
            raise Uncovered("two columns have the same label")
        labels = labels_of(table.labels)
        k = 0 if table.ndim == 1 else labels.index(label) if label in labels else None
        return (
            table.column(k)
            if k is not None and self.is_computed(labels[k], table.parts[k])
            else None
        )

    def template(self, name: str, /, *args: Any, **options: Any) -> Any:
        """What pandas makes of zeros has the labels and the dtypes of the result."""
        compute = getattr(self.blank, name)
        with tracing(None):
            return compute(*args, **options)

    def assembled(self, template: Any, jobs: list[tuple[Any, Callable[[Any], Any]]]) -> Any:
        """Each of the last columns of a template is a function of the column with some label."""
        labels, parts = taken_apart(template)
        columns = list(parts)
        for k, (label, function) in enumerate(jobs, len(columns) - len(jobs)):
            if (x := self.column(label)) is not None and (found := function(x)) is not None:
                columns[k] = found.astype(columns[k].dtype, copy=False)
        return made(labels, columns)

    def each(self, name: str, function: Callable[[Any], Any], *args: Any, **options: Any) -> Any:
        template = self.template(name, *args, **options)
        labels = [template.name] if template.ndim == 1 else list(template.columns)
        return self.assembled(template, [(label, function) for label in labels])


def _are_alike(a: Labelled, b: Labelled) -> bool:
    return a.labels == b.labels and all(x is y for x, y in zip(a.parts, b.parts))


def _step(name: str, owner: Any, /, *args: Any, **options: Any) -> Pending:
    speed = None
    if name == "ewm":
        options |= dict(zip(_SPEEDS, args))
        args = args[4:]
        for key in _SPEEDS:
            if options.get(key) is not None:
                speed = key, options[key]
                options[key] = 1.0 if is_traced(options[key]) else options[key]
    elif name == "rolling" and len(args) > 4:
        raise Uncovered("its options are given by position")
    step = name, plain(args), plain(options)
    if isinstance(owner, Pending):
        return Pending(owner.table, (*owner.steps, step), speed)
    return Pending(owner, (step,), speed)


for _name in ("groupby", *_WINDOWS):
    verb(_name)(functools.partial(_step, _name))


def _compute(name: str, pending: Pending, /, *args: Any, **options: Any) -> Any:
    pending.require_clear_keys()
    if pending.speed and is_traced(pending.speed[1]):
        if name != "mean" or args or options:
            unsupported(f"`{name}` of an `ewm` whose speed is known only at run time")
    elif not has_callback(args, options) and is_steady(pending, args, options):
        return fold(method(name), pending, *args, **options)
    if (pending.window, name) not in METHODS:
        raise Uncovered("its numbers are differentiated")
    return METHODS[pending.window, name](pending, *args, **options)
