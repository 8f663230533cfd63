"""Values that are real numbers in a fixed arrangement: complex, sparse and labelled ones.

The IR knows only real numbers. A `Packing` holds the rest, takes a value apart where it enters a
program, and puts it or its tangent together where it leaves.
"""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from undertow.trees.overlap import as_complex, as_pairs

COMPLEX_KINDS = (complex, np.complex128, np.complex64)
COMPLEX_DTYPES = (np.dtype(np.complex128), np.dtype(np.complex64))
_RECORD_TYPES = (np.ndarray, np.recarray, np.void, np.record)
LISTED_FORMATS = ("csr", "csc", "coo")  # whose `data` has one number for each stored entry
Parts = tuple[Any, ...]
_PANDAS_SCALARS = ("Timestamp", "Timedelta", "Period", "Interval", "NaTType", "NAType")


class Packing:
    """Equal packings arrange their numbers in the same way."""

    def parts(self, x: Any) -> Parts:
        """The real numbers and arrays in a plain value, as views of its memory."""
        raise NotImplementedError

    def restore(self, parts: Sequence[Any]) -> Any:
        raise NotImplementedError

    def build(self, parts: Sequence[Any]) -> Any:
        """Like `restore`, but the parts may be traced."""
        for part in parts:
            if hasattr(type(part), "__packed__"):
                return part.__packed__(self, parts)
        return self.restore(parts)

    def tangent(self, parts: Sequence[Any]) -> Any:
        """From the tangents of the parts."""
        return None if any(part is None for part in parts) else self.build(parts)

    def match(self, x: Any) -> Parts | None:
        """The parts of a value that has this very packing."""
        found = unpack(x)
        return found[1] if found and found[0] == self else None

    def tangent_parts(self, tangent: Any) -> Parts | None:
        """The parts of a tangent that a user gave, or None if it is arranged otherwise."""
        return self.match(tangent)

    def path_of(self, path: str, position: int) -> str:
        """How an error names one of the parts."""
        return path

    def join(self, other: Packing) -> Packing | None:
        return self if self == other else None

    @property
    def objection(self) -> str | None:
        """Why such a value cannot be differentiated, if it cannot."""
        return None


@dataclass(frozen=True)
class ComplexNumber(Packing):
    kind: type

    def __str__(self) -> str:
        return "a complex number"

    def parts(self, x: Any) -> Parts:
        real = np.float32 if self.kind is np.complex64 else np.float64
        return real(x.real), real(x.imag)

    def restore(self, parts: Sequence[Any]) -> Any:
        return self.kind(complex(*parts))

    def tangent_parts(self, tangent: Any) -> Parts | None:
        is_number = isinstance(tangent, int | float | complex | np.number | np.ndarray)
        return (tangent.real, tangent.imag) if is_number else None

    def join(self, other: Packing) -> Packing | None:
        if isinstance(other, ComplexNumber) and {self.kind, other.kind} == {complex, np.complex128}:
            return ComplexNumber(np.complex128)
        return super().join(other)


@dataclass(frozen=True)
class ComplexArray(Packing):
    """One real array, with a last axis for the real and the imaginary part."""

    def __str__(self) -> str:
        return "a complex array"

    def parts(self, x: Any) -> Parts:
        return (as_pairs(x),)

    def restore(self, parts: Sequence[Any]) -> Any:
        return as_complex(*parts)

    def tangent_parts(self, tangent: Any) -> Parts | None:
        if hasattr(type(tangent), "__packed__"):
            return super().tangent_parts(tangent + 0j)
        array = np.asarray(tangent)
        return self.parts(array.astype(complex)) if array.dtype.kind in "iufc" else None

    def path_of(self, path: str, position: int) -> str:
        return f"{path}, as pairs of a real and an imaginary part,"


@dataclass(frozen=True)
class Listed(Packing):
    """A list of run-time length, as an array of its items."""

    kind: type

    def __str__(self) -> str:
        return "a list"

    def parts(self, x: Any) -> Parts:
        return (np.array(x),)

    def restore(self, parts: Sequence[Any]) -> Any:
        return [item.copy() if item.ndim else self.kind(item) for item in parts[0]]

    def tangent_parts(self, tangent: Any) -> Parts | None:
        return self.parts(tangent) if isinstance(tangent, list) else None


@dataclass(frozen=True)
class Fields(Packing):
    """An array of records, or one record. Its tangent has the fields that are floats."""

    cls: Any
    dtype: Any

    def __str__(self) -> str:
        return f"records with the fields {', '.join(self.dtype.names)}"

    def parts(self, x: Any) -> Parts:
        """A field that is not aligned is a copy, and so must not be written."""
        fields = map(np.asarray(x).__getitem__, self.dtype.names)
        return tuple(y if y.flags.aligned else np.broadcast_to(y.copy(), y.shape) for y in fields)

    def restore(self, parts: Sequence[Any]) -> Any:
        made = np.zeros(np.shape(parts[0])[: np.ndim(parts[0]) - self.dtype[0].ndim], self.dtype)
        for name, part in zip(self.dtype.names, parts):
            made[name] = part
        return made[()] if issubclass(self.cls, np.void) else made.view(self.cls)

    def tangent(self, parts: Sequence[Any]) -> Any:
        own = {name: x for name, x in zip(self.dtype.names, parts) if x is not None}
        dtype = np.dtype((self.dtype.type, [(name, self.dtype[name]) for name in own]))
        return Fields(self.cls, dtype).build([*own.values()]) if own else None

    def tangent_parts(self, tangent: Any) -> Parts | None:
        packing, parts = unpack(tangent) or (None, ())
        given = dict(zip(packing.dtype.names, parts)) if type(packing) is Fields else None
        return None if given is None else tuple(map(given.get, self.dtype.names))

    def path_of(self, path: str, position: int) -> str:
        return f"{path}[{self.dtype.names[position]!r}]"


def has_fields(x: Any) -> bool:
    return type(x) in _RECORD_TYPES and bool(x.dtype.names) and not x.dtype.hasobject


@dataclass(frozen=True, eq=False)
class SparsePattern(Packing):
    """The row and the column of each stored entry of a matrix, in the order of its `data`."""

    cls: type
    format: str
    shape: tuple[int, ...]
    rows: Any
    columns: Any

    @staticmethod
    def of(x: Any) -> SparsePattern:
        if x.format in ("csr", "csc"):
            major = np.repeat(np.arange(len(x.indptr) - 1), np.diff(x.indptr))
            positions = (major, x.indices)[:: 1 if x.format == "csr" else -1]
        elif x.format == "lil":
            major = np.repeat(np.arange(x.shape[0]), [*map(len, x.rows)])
            positions = major, np.array([column for row in x.rows for column in row])
        elif x.format == "dok":
            positions = tuple(np.array([*x.keys()]).reshape(-1, 2).T)
        else:
            positions = (x if x.format == "coo" else x.tocoo()).coords
        rows, columns = (index.astype(np.int64) for index in positions)
        return SparsePattern(type(x), x.format, x.shape, rows, columns)

    def __str__(self) -> str:
        return f"a {self.cls.__name__} of shape {self.shape} with {len(self.rows)} stored entries"

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, SparsePattern) and self.cls is other.cls
        return is_alike and self._has_entries_of(other)

    def _has_entries_of(self, other: Any) -> bool:
        return (
            self.shape == other.shape
            and np.array_equal(self.rows, other.rows)
            and np.array_equal(self.columns, other.columns)
        )

    @functools.cached_property
    def _compressed(self) -> tuple[Any, Any]:
        """The `indices` and the `indptr`."""
        by_rows = self.format == "csr"
        major, minor = (self.rows, self.columns) if by_rows else (self.columns, self.rows)
        starts = np.searchsorted(major, np.arange(self.shape[not by_rows] + 1))
        dtype = np.int32 if max(*self.shape, len(major)) < 2**31 else np.int64
        return minor.astype(dtype), starts.astype(dtype)

    @functools.cached_property
    def _template(self) -> Any:
        return self.cls((np.zeros(len(self.rows), bool), *self._compressed), shape=self.shape)

    def match(self, x: Any) -> Parts | None:
        if type(x) is not self.cls or self.format not in ("csr", "csc"):
            return super().match(x)
        is_same = x.shape == self.shape and all(  # type: ignore[attr-defined]
            map(np.array_equal, self._compressed, (x.indices, x.indptr))  # type: ignore[attr-defined]
        )
        return self.parts(x) if is_same else None

    def parts(self, x: Any) -> Parts:
        if self.format not in ("lil", "dok"):
            return (x.data if self.objection is None else x.tocoo().data,)
        items = [*x.values()] if self.format == "dok" else [y for row in x.data for y in row]
        for item in items:
            if hasattr(type(item), "__packed__"):  # a concrete trace has stored it there
                return (item.__array_function__(np.array, (), (items, x.dtype), {}),)
        return (np.array(items, x.dtype),)

    def restore(self, parts: Sequence[Any]) -> Any:
        if self.format in ("csr", "csc"):
            matrix = copy.copy(self._template)  # the constructor would check it all again
            matrix.data = np.asarray(parts[0])
            matrix.indices, matrix.indptr = (x.copy() for x in self._compressed)
            return matrix
        entries = parts[0], (self.rows.copy(), self.columns.copy())
        return self.cls(importlib.import_module("scipy.sparse").coo_array(entries, self.shape))

    def tangent_parts(self, tangent: Any) -> Parts | None:
        pattern, parts = unpack(tangent) or (None, None)
        return parts if type(pattern) is SparsePattern and self._has_entries_of(pattern) else None

    @property
    def objection(self) -> str | None:
        is_listed = self.format in LISTED_FORMATS
        return None if is_listed else f"its format is {self.format}; convert it with .tocsr()"


class Other:
    """A copy of a column that holds no plain numbers, such as text, categories or dates.

    A program depends on its contents only if it has read them.
    """

    def __init__(self, array: Any) -> None:
        self._array, self.is_read = array.copy(), False

    def read(self) -> Any:
        self.is_read = True
        return self._array

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Other) and self.matches(other.read()))

    @functools.cached_property
    def _bytes(self) -> bytes | None:
        """For objects these are addresses, which stay their own while the copy holds them."""
        memory = getattr(self._array, "_ndarray", self._array)
        return memory.tobytes() if type(memory) is np.ndarray else None

    @functools.cached_property
    def _may_change_unseen(self) -> bool:
        return self._array.dtype == object and not all(
            map(is_scalar_type, {*map(type, self._array)})
        )

    def matches(self, array: Any) -> bool:
        own = self.read()
        if type(array) is not type(own) or self._may_change_unseen:
            return False
        if array.dtype is not own.dtype:
            if array.dtype != own.dtype:  # which ignores the order of categories
                return False
            if hasattr(own, "categories") and not _are_same(array.categories, own.categories):
                return False
        if self._bytes is not None and getattr(array, "_ndarray", array).tobytes() == self._bytes:
            return True
        if type(own) is np.ndarray:
            return [*map(type, own)] == [*map(type, array)] and [*map(repr, own)] == [
                *map(repr, array)
            ]
        return bool(own.equals(array))


def is_scalar_type(cls: type) -> bool:
    """Of a label or a cell that cannot change."""
    return (
        cls in (type(None), str, bytes, bool, int, float)
        or (issubclass(cls, np.generic) and not issubclass(cls, np.void))
        or cls.__module__ == "datetime"
        or (cls.__module__.partition(".")[0] == "pandas" and cls.__name__ in _PANDAS_SCALARS)
    )


@dataclass(frozen=True, eq=False)
class Labels(Packing):
    """A pandas Series, or a DataFrame as its columns. The part for an `Other` column is None."""

    index: Any
    columns: Any = None  # None for a Series
    name: Any = None
    others: Mapping[int, Other] = field(default_factory=dict)  # by position

    @staticmethod
    def of(x: Any) -> Labels:
        others = {k: Other(a) for k, a in enumerate(column_arrays(x)) if not _holds_numbers(a)}
        if x.ndim == 1:  # a view knows that it equals its base, without a look at the labels
            return Labels(x.index.view(), None, x.name, others)
        return Labels(x.index.view(), x.columns.view(), None, others)

    def __str__(self) -> str:
        return f"a {'Series' if self.columns is None else 'DataFrame'} with the same labels"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Labels) or not self._is_labelled(other.index, other.columns):
            return False
        return self._has_name(other.name) and self.others == other.others

    def _has_name(self, name: Any) -> bool:
        return type(name) is type(self.name) and (name is self.name or bool(name == self.name))

    def _is_labelled(self, index: Any, columns: Any, are_same: Any = None) -> bool:
        are_same = are_same or _are_same
        if self.columns is None or columns is None:
            return self.columns is columns and bool(are_same(self.index, index))
        return bool(are_same(self.index, index) and are_same(self.columns, columns))

    def match(self, x: Any) -> Parts | None:
        if not is_labelled_type(type(x)):
            return super().match(x)
        columns, name = (None, x.name) if x.ndim == 1 else (x.columns, None)
        if not (self._is_labelled(x.index, columns) and self._has_name(name)):
            return None
        arrays = column_arrays(x)
        if any(own.is_read and not own.matches(arrays[k]) for k, own in self.others.items()):
            return None
        return tuple([a if _holds_numbers(a) else None for a in arrays])

    def parts(self, x: Any) -> Parts:
        return tuple([a if _holds_numbers(a) else None for a in column_arrays(x)])

    def restore(self, parts: Sequence[Any]) -> Any:
        pandas, index = importlib.import_module("pandas"), self.index.view()
        columns = dict(enumerate(parts))
        for k, other in self.others.items():
            columns[k] = pandas.Series(other.read().copy(), index, other.read().dtype)
        if self.columns is None:
            return pandas.Series(columns[0], index, name=self.name)
        frame = pandas.DataFrame(columns, index)
        frame.columns = self.columns.view()
        return frame

    def tangent_parts(self, tangent: Any) -> Parts | None:
        labels, parts = unpack(tangent) or (None, None)
        if type(labels) is not Labels:
            return None
        is_aligned = self._is_labelled(labels.index, labels.columns, lambda a, b: a.equals(b))
        return parts if is_aligned else None

    @property
    def objection(self) -> str | None:
        return "not all of it has a plain numeric dtype" if self.others else None


@dataclass(frozen=True, eq=False)
class Whole(Packing):
    """An object of pandas with nothing to differentiate: an `Index`, or an array of text."""

    content: Any

    def __str__(self) -> str:
        return f"a {type(self.content).__name__}"

    @functools.cached_property
    def _array(self) -> Other:
        return Other(self.content)

    def match(self, x: Any) -> Parts | None:
        if type(x) is not type(self.content):
            return None
        is_same = _are_same(self.content, x) if _is_a(x, "Index") else self._array.matches(x)
        return () if is_same else None

    def parts(self, x: Any) -> Parts:
        return ()

    def restore(self, parts: Sequence[Any]) -> Any:
        return self.content.copy() if hasattr(self.content, "copy") else copy.copy(self.content)

    @property
    def objection(self) -> str | None:
        return "it holds no floats"


def _is_a(x: Any, name: str) -> bool:
    return any(base.__name__ == name for base in type(x).__mro__)


def _are_same(a: Any, b: Any) -> bool:
    """Two indices, with what a program can read although it makes no difference to alignment."""
    if a.names != b.names or getattr(a, "freq", None) != getattr(b, "freq", None):
        return False
    if a.is_(b):
        return True
    if hasattr(a, "levels") and not all(map(_are_same, a.levels, getattr(b, "levels", ()))):
        return False
    if a.dtype != b.dtype or not a.equals(b):
        return False
    return not hasattr(a, "categories") or _are_same(a.categories, b.categories)


def column_arrays(x: Any) -> list[Any]:
    """The memory of each column. pandas' own way to list them is ten times as quick."""
    if x.ndim == 2 and hasattr(x, "_iter_column_arrays"):
        return list(x._iter_column_arrays())
    return [x._values] if x.ndim == 1 else [column._values for _, column in x.items()]


def _holds_numbers(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "biuf"


def index_arrays(matrix: Any) -> list[Any]:
    names = (name for name in ("indices", "indptr", "offsets") if hasattr(matrix, name))
    return [*(getattr(matrix, name) for name in names), *getattr(matrix, "coords", ())]


def has_as_indices(matrix: Any, array: Any) -> bool:
    """Whether a write to the array may move a sparse matrix's entries."""
    return any(np.may_share_memory(x, array) for x in index_arrays(matrix))


def is_sparse_type(cls: type) -> bool:
    return str(cls.__module__).startswith("scipy.sparse.") and hasattr(cls, "tocoo")


def is_labelled_type(cls: type) -> bool:
    return cls.__name__ in ("Series", "DataFrame") and cls.__module__.split(".")[0] == "pandas"


def hides_floats(x: Any) -> bool:
    """Whether this is a pandas object with inexact numbers that its packing cannot reach."""
    labels, _ = unpack(x) or (None, ())
    if type(labels) is not Labels:
        return any(map(is_labelled_type, type(x).__mro__))
    return any(
        array.dtype.kind in "fc"
        or (array.dtype == object and any(isinstance(n, float | complex) and n == n for n in array))
        for array in map(Other.read, labels.others.values())
    )


def is_packed_type(cls: Any) -> bool:
    return is_sparse_type(cls) or is_labelled_type(cls)


def packing_of(x: Any) -> Packing | None:
    cls: Any = type(x)
    if has_fields(x):
        return Fields(cls, x.dtype)
    if cls is np.ndarray:
        return ComplexArray() if x.dtype.kind == "c" and x.dtype in COMPLEX_DTYPES else None
    if cls in COMPLEX_KINDS:
        return ComplexNumber(cls)
    if is_sparse_type(cls) and x.ndim == 2:
        return SparsePattern.of(x)
    if str(cls.__module__).partition(".")[0] != "pandas":
        return None
    if is_labelled_type(cls):
        return Labels.of(x)
    if _is_a(x, "Index"):
        return Whole(x.view())
    return Whole(x.copy()) if _is_a(x, "ExtensionArray") and x.dtype.kind in "OMm" else None


def unpack(x: Any) -> tuple[Packing, Parts] | None:
    """The packing and the parts of a plain or traced value. None if it is not of such a kind."""
    if hasattr(type(x), "__unpacked__"):
        return x.__unpacked__()  # type: ignore[no-any-return]
    packing = packing_of(x)
    return None if packing is None else (packing, packing.parts(x))
