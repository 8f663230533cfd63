"""Arrays of records, and single records, as one array for each field."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.capture.interpreter import operations
from undertow.capture.interpreter.callables import name_of
from undertow.tracing.composites import Composite
from undertow.tracing.registry import MAKERS, REGISTRY, Family
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current
from undertow.tracing.tracers import ArrayTracer, Method, dispatch, is_traced
from undertow.trees.packings import Fields, has_fields

_OF_ANY_ARRAY = ("dtype", "shape", "ndim", "size")


class Records(Composite):
    """A single record has arrays of no dimensions, which are views as it is."""

    __slots__ = ("packing",)
    __setitem__ = ArrayTracer.__setitem__
    packing: Fields

    def __init__(self, packing: Fields, parts: Any) -> None:
        super().__init__(*parts)
        self.packing = packing

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.packing.cls  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self.packing.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        first = self.parts[0]
        return tuple(first.shape[: first.ndim - self.dtype[0].ndim])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return functools.reduce(operator.mul, self.shape, 1)

    @property
    def rows(self) -> tuple[Any, Callable[[Any], Any]] | None:
        return (self.shape[0], self.__getitem__) if self.ndim else None

    def example(self) -> Any:
        lengths = (1,) * self.ndim
        return self.packing.restore([np.zeros(lengths, self.dtype)[x] for x in self.dtype.names])

    def attribute(self, name: str) -> Any:
        if name in _OF_ANY_ARRAY or name == "__class__":
            return getattr(self, name)
        member = getattr(np.ndarray, name, None)
        if member is None and self._names_a_field(name):
            return self[name]
        if member is None:
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return Method(member, self) if callable(member) else _unsupported(member)

    def set_attribute(self, name: str, value: Any) -> None:
        if not self._names_a_field(name):
            _unsupported(setattr)
        dispatch(operator.setitem, self, name, value)

    def _names_a_field(self, name: str) -> bool:
        return issubclass(self.__class__, np.recarray | np.record) and name in self.dtype.names

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "ir":
            raise AttributeError(name)
        return self.attribute(name)

    def __len__(self) -> int:
        is_one = issubclass(self.__class__, np.void)
        return len(self.parts) if is_one else operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


MAKERS[Fields] = Records


def _unsupported(target: Any, *args: Any, **kwargs: Any) -> Any:
    current().refuse(
        f"{name_of(target)} of an array of records is not supported where a field is traced",
        'work on one field at a time, as in records["name"]',
    )


def _is_records(x: Any) -> bool:
    return type(x) is Records or has_fields(x)


RECORDS = Family(_is_records, _unsupported)
REGISTRY.families.insert(0, RECORDS)


def _fields(x: Any) -> dict[str, Any]:
    parts = x.parts if is_traced(x) else (see(np.asarray(x)[name]) for name in x.dtype.names)
    return dict(zip(x.dtype.names, parts))


def _like(x: Any, parts: Any, cls: Any = None, dtype: Any = None) -> Records:
    return Records(Fields(cls or x.__class__, x.dtype if dtype is None else dtype), parts)


def filled(shape: tuple[Any, ...], dtype: Any) -> Records:
    """With zeros."""
    kinds = (dtype[name] for name in dtype.names)
    parts = [call(np.zeros, (*shape, *kind.shape), kind.base) for kind in kinds]
    return Records(Fields(np.ndarray, dtype), parts)


def from_items(items: Any, dtype: Any) -> Records:
    """`np.array` of a tuple, or of nested lists of tuples."""
    shape, first = list[int](), items
    while isinstance(first, list):
        shape, first = [*shape, len(first)], first[0]
    made = filled((*shape, *(first.shape if _is_records(first) else ())), dtype)
    dispatch(operator.setitem, made, ..., items)
    return made


def _within(key: Any, part: Any, ndim: int) -> tuple[Any, ...]:
    """A subscript of the records, for a field that may have axes of its own."""
    key = key if type(key) is tuple else (key,)
    has_ellipsis = any(x is ... for x in key)
    return (*key, *[slice(None)] * (part.ndim - ndim)) if has_ellipsis else (*key, ...)


def _field_name(x: Any, key: Any) -> Any:
    is_position = issubclass(x.__class__, np.void) and isinstance(key, int | np.integer)
    return x.dtype.names[key] if is_position else key


@RECORDS.overlay(operator.getitem, np.ndarray.__getitem__)
def item(x: Any, key: Any) -> Any:
    fields, key = _fields(x), _field_name(x, key)
    if isinstance(key, str):
        is_number = issubclass(x.__class__, np.void) and not x.dtype[key].ndim
        return operations.item(fields[key], ()) if is_number else fields[key]
    if type(key) is list and key and all(isinstance(name, str) for name in key):
        return _like(x, [fields[name] for name in key], dtype=x.dtype[key])
    parts = [operations.item(part, _within(key, part, x.ndim)) for part in fields.values()]
    found = _like(x, parts)
    is_one = not found.ndim and not any(k is ... for k in (key if type(key) is tuple else [key]))
    return _like(x, parts, x.dtype.type) if is_one else found


@RECORDS.overlay(operator.setitem, np.ndarray.__setitem__)
def store(x: Any, key: Any, value: Any) -> None:
    fields, key = _fields(x), _field_name(x, key)
    if isinstance(key, str):
        operations.set_item(fields[key], ..., value)
    elif type(key) is list and key and all(isinstance(name, str) for name in key):
        store(item(x, key), ..., value)
    else:
        sources = [call(np.copy, y) if is_traced(y) else y for y in _columns(value, len(fields))]
        for part, source in zip(fields.values(), sources, strict=True):
            operations.set_item(part, _within(key, part, x.ndim), source)


def _columns(value: Any, count: int) -> Any:
    """What each field is given."""
    if _is_records(value):
        return _fields(value).values()
    if isinstance(value, list):
        return map(list, zip(*(_columns(row, count) for row in value)))
    return value if isinstance(value, tuple) else [value] * count


@RECORDS.overlay(np.ndarray.copy, np.copy)
def copy(x: Any, order: Any = None) -> Any:
    return _like(x, [call(np.copy, part) for part in _fields(x).values()])


@RECORDS.overlay(np.array, np.asarray, np.asanyarray)
def array(x: Any, dtype: Any = None) -> Any:
    if _is_records(x) and (dtype is None or dtype == x.dtype):
        return x
    return from_items(x, np.dtype(dtype or x[0].dtype))


RECORDS.overlay(np.array)(lambda x, dtype=None: copy(array(x, dtype)))
RECORDS.overlay(np.zeros_like, np.empty_like)(lambda x: _like(x, filled(x.shape, x.dtype).parts))
RECORDS.overlay(np.shape)(lambda x: x.shape)
RECORDS.overlay(np.ndim)(lambda x: x.ndim)
RECORDS.overlay(np.ndarray.__deepcopy__)(lambda x, memo: copy(x))


@RECORDS.overlay(np.ndarray.view)
def view(x: Any, cls: Any) -> Any:
    if cls not in (np.ndarray, np.recarray):
        _unsupported(np.ndarray.view)
    dtype = np.dtype((np.record, x.dtype)) if cls is np.recarray else x.dtype
    return _like(x, _fields(x).values(), cls, dtype)


@RECORDS.overlay(np.concatenate)
def concatenate(arrays: Any) -> Any:
    if any(x.dtype != arrays[0].dtype for x in arrays):
        _unsupported(np.concatenate)
    columns = zip(*(_fields(x).values() for x in arrays))
    return _like(arrays[0], [call(np.concatenate, column) for column in columns], np.ndarray)
