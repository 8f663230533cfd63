"""What stands for a pandas Series or DataFrame: fixed labels, and one array for each column."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas

from undertow.capture.guards.outside import outside_of
from undertow.library.arrays import to_array
from undertow.library.containers import Container, fixed, unsupported
from undertow.tracing.registry import MAKERS
from undertow.tracing.trace import current
from undertow.tracing.tracers import dispatch, is_traced, require
from undertow.trees.packings import Labels, is_labelled_type

NAMED_OPERATORS: dict[str, Any] = {
    name: getattr(operator, name.replace("div", "truediv"))
    for name in "add sub mul div pow".split()
}


class Labelled(Container):
    __slots__ = ("labels",)
    PUBLIC = frozenset(
        "abs add astype at copy cumsum div dot get iat iloc index items keys loc max mean min mul "
        "ndim pow shape size std sub sum to_numpy values var".split()
    )

    def __init__(self, labels: Labels, parts: Any) -> None:
        super().__init__(*parts)
        self.labels = labels

    @property
    def packing(self) -> Labels:
        return self.labels

    @property
    def index(self) -> Any:
        return self.labels.index

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self) * len(self.parts)

    @property
    def has_several_dtypes(self) -> bool:
        return len({getattr(part, "dtype", None) for part in self.parts}) > 1

    @property
    def values(self) -> Any:
        return self.to_numpy()

    loc = property(lambda self: _Locator(self, "loc"))
    iloc = property(lambda self: _Locator(self, "iloc"))
    at = property(lambda self: _Locator(self, "at"))
    iat = property(lambda self: _Locator(self, "iat"))

    def attribute(self, name: str) -> Any:
        is_label = not hasattr(self.__class__, name) and name in self.keys()
        return self[name] if is_label else super().attribute(name)

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def column(self, position: int) -> Any:
        if self.parts[position] is None:
            unsupported("a column that does not hold plain numbers")
        return to_array(self.parts[position])

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        columns = [self.column(k) for k in range(len(self.parts))]
        if len({column.dtype.kind == "b" for column in columns}) != 1:
            unsupported("an array of booleans and numbers")
        array = columns[0] if self.ndim == 1 else np.stack(columns).T
        if copy or (dtype is not None and np.dtype(dtype) != array.dtype):
            return array.astype(dtype or array.dtype)
        return dispatch(np.broadcast_to, array, array.shape)  # read-only, as in pandas

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        return self.labels.build([function(self.column(k)) for k in range(len(self.parts))])

    def copy(self, deep: bool = True) -> Any:
        return self.labels.build([None if x is None else x.copy() for x in self.parts])

    def abs(self) -> Any:
        return self.mapped(np.abs)

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype) not in (np.float64, np.float32):
            unsupported(f"converting a {self.__class__.__name__} to {dtype}")
        return self.mapped(lambda column: column.astype(dtype))

    def cumsum(self) -> Any:
        def running(x: Any) -> Any:
            return np.where(np.isnan(x), x, np.cumsum(np.where(np.isnan(x), 0, x)))

        return self.mapped(running)

    def dot(self, other: Any) -> Any:
        return dispatch(np.matmul, self, other)

    def select(self, choose: Callable[[Any], Any]) -> Any:
        """Index a twin that holds each element's position, and pick out those elements."""
        positions = np.arange(self.size).reshape(len(self.parts), -1)
        chosen = choose(self.labels.restore(list(positions)))
        if self.has_several_dtypes:
            unsupported("picking rows from columns of several dtypes")
        numbers = self.to_numpy().T.ravel()
        if not is_labelled_type(type(chosen)):
            return numbers[int(chosen)]
        labels = Labels.of(chosen)
        return labels.build([numbers[part] for part in labels.parts(chosen)])

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, key: Any) -> bool:
        return fixed(key, "looking for a label") in self.keys()

    def is_across(self, axis: Any) -> bool:
        """Whether this names the axis of the columns."""
        across = self.ndim == 2 and axis in (1, "columns")
        require(across or axis in (0, "index", "rows"), ValueError, "no such axis")
        return across

    def _reduced(self, function: Callable[[Any, Any], Any], axis: Any, skipna: bool) -> Any:
        """`function` takes numbers along the first axis, and a mask of those that count."""
        numbers, across = self.to_numpy(), axis is not None and self.is_across(axis)
        numbers = to_array(numbers.ravel() if axis is None else numbers.T if across else numbers)
        result = function(numbers, np.logical_or(~np.isnan(numbers), not skipna))
        if self.ndim == 1 or axis is None:
            return result
        return Labels(self.index if across else self.labels.columns).build([result])

    def sum(self, axis: Any = 0, skipna: bool = True) -> Any:
        return self._reduced(lambda x, counts: np.sum(x, 0, where=counts), axis, skipna)

    def mean(self, axis: Any = 0, skipna: bool = True) -> Any:
        return self._reduced(lambda x, counts: np.mean(x, 0, where=counts), axis, skipna)

    def var(self, axis: Any = 0, skipna: bool = True, ddof: int = 1) -> Any:
        def variance(x: Any, counts: Any) -> Any:
            found = np.var(x, 0, ddof=ddof, where=counts)
            return np.where(np.sum(counts, 0) > ddof, found, np.nan)[()]

        return self._reduced(variance, axis, skipna)

    def std(self, axis: Any = 0, skipna: bool = True, ddof: int = 1) -> Any:
        return np.sqrt(self.var(axis, skipna, ddof))

    def _extreme(self, pick: Any, neutral: float, axis: Any, skipna: bool) -> Any:
        def extreme(x: Any, counts: Any) -> Any:
            if x.dtype.kind != "f":
                return pick(x, 0)
            found = pick(np.where(counts, x, neutral), 0)
            return np.where(np.any(counts, 0), found, np.nan)[()]

        return self._reduced(extreme, axis, skipna)

    def max(self, axis: Any = 0, skipna: bool = True) -> Any:
        return self._extreme(np.max, -np.inf, axis, skipna)

    def min(self, axis: Any = 0, skipna: bool = True) -> Any:
        return self._extreme(np.min, np.inf, axis, skipna)

    def replace_with(self, result: Any) -> Labelled:
        """For the operators that work in place."""
        outside = outside_of(current())
        if self.original is not None or (outside and id(self) in outside.sources):
            unsupported(f"changing a {self.__class__.__name__} from outside the function in place")
        self.parts = to_labelled(result).parts
        return self


def _named_operator(function: Any) -> Any:
    def method(self: Labelled, other: Any, axis: Any = None) -> Any:
        if axis is None or self.is_across(axis) or self.ndim == 1 or np.ndim(other) != 1:
            return dispatch(function, self, other)
        columns = [dispatch(function, column, other) for _, column in self.items()]
        return self.labels.build([to_labelled(column).parts[0] for column in columns])

    return method


for _name, _operator in NAMED_OPERATORS.items():
    setattr(Labelled, _name, _named_operator(_operator))


class Series(Labelled):
    __slots__ = ()
    PUBLIC = Labelled.PUBLIC | {"dtype", "name", "to_dict", "to_list", "tolist"}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return pandas.Series  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[Any, ...]:
        return (len(self),)

    @property
    def dtype(self) -> Any:
        return self.column(0).dtype

    @property
    def name(self) -> Any:
        return self.labels.name

    @property
    def rows(self) -> tuple[Any, Callable[[Any], Any]]:
        return len(self), self.column(0).item

    def example(self) -> Any:
        return pandas.Series(dtype=float)

    def keys(self) -> Any:
        return self.index

    def tolist(self) -> Any:
        return list(self)

    to_list = tolist

    def items(self) -> Any:
        return list(zip(self.index, self))

    def to_dict(self) -> Any:
        return dict(self.items())

    def __iter__(self) -> Iterator[Any]:
        return map(self.column(0).item, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        key = fixed(key, "indexing a Series")
        return self.select(lambda twin: twin[key])


class Frame(Labelled):
    __slots__ = ()
    PUBLIC = Labelled.PUBLIC | {"columns"}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return pandas.DataFrame  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[Any, ...]:
        return len(self), len(self.parts)

    @property
    def columns(self) -> Any:
        return self.labels.columns

    def example(self) -> Any:
        return pandas.DataFrame()

    def keys(self) -> Any:
        return self.columns

    def items(self) -> Any:
        return [(name, self._series(k)) for k, name in enumerate(self.columns)]

    def _series(self, position: int) -> Any:
        return Labels(self.index, name=self.columns[position]).build([self.column(position)])

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.columns))

    def _masked(self, mask: Labelled) -> Any:
        if not (mask.index.equals(self.index) and mask.labels.columns.equals(self.columns)):
            unsupported("masking a DataFrame by one with different labels")
        pairs = [(mask.column(k), self.column(k)) for k in range(len(self.parts))]
        if any(keep.dtype.kind != "b" or x.dtype.kind != "f" for keep, x in pairs):
            unsupported("indexing by a DataFrame, other than of floats by booleans,")
        return self.labels.build([np.where(keep, x, np.nan) for keep, x in pairs])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, pandas.DataFrame):
            return self._masked(to_labelled(key))
        key = fixed(key, "indexing a DataFrame")
        is_list = type(key) is list and not any(isinstance(k, bool | np.bool_) for k in key)
        if not (is_list or isinstance(key, str | int)):
            return self.select(lambda twin: twin[key])
        chosen = pandas.Series(range(len(self.parts)), self.columns).loc[key]
        if not isinstance(chosen, pandas.Series):
            return self._series(chosen)
        labels = dataclasses.replace(self.labels, columns=chosen.index, is_numeric=True)
        return labels.build([self.column(k) for k in chosen])


class _Locator:
    def __init__(self, owner: Labelled, name: str) -> None:
        self.owner, self.name = owner, name

    def __getitem__(self, key: Any) -> Any:
        if self.name in ("iloc", "iat") and self.owner.ndim == 1 and isinstance(key, int):
            return self.owner.column(0)[key]  # the position may be known only at run time
        key = fixed(key, f"`{self.name}`")
        return self.owner.select(lambda twin: getattr(twin, self.name)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        unsupported(f"assigning to `{self.name}`")


def _make(labels: Labels, parts: Any) -> Labelled:
    return (Series if labels.columns is None else Frame)(labels, parts)


MAKERS[Labels] = _make


def is_labelled(x: Any) -> bool:
    return type(x) in (Series, Frame) or is_labelled_type(type(x))


def to_labelled(x: Any) -> Labelled:
    if is_traced(x):
        return x  # type: ignore[no-any-return]
    labels = Labels.of(x)
    return _make(labels, labels.parts(x))
