"""What stands for a `scipy.sparse` matrix: its entries, with a row and a column for each.

Repeated positions add up. The rows and columns are plain arrays, or tracers if they are only
known at run time; then everything that is linear in the entries still works.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from undertow.capture.interpreter import operations
from undertow.ir import memory
from undertow.ir.nodes import INT
from undertow.library.arrays import destination, empty
from undertow.library.complex.linalg import multilinear
from undertow.library.complex.tracers import to_any_array
from undertow.library.containers import unsupported
from undertow.library.numpy.subclasses import as_subclass
from undertow.library.scipy.sparse.keys import apply, known, matches, picked
from undertow.library.scipy.sparse.storage import Stored, Triplets, format_of
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import MAKERS
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import Extension, Trace, call, current
from undertow.tracing.tracers import dispatch, is_traced, lift, require, wrap
from undertow.trees.packings import (
    LISTED_FORMATS,
    SparsePattern,
    is_sparse_type,
)

_CHANGES = ("setdiag", "eliminate_zeros", "sum_duplicates")  # overlays of SciPy's methods
_STORAGE = ("data", "nnz", "size", "indices", "indptr", "row", "col")


def in_format(cls: type, format: str | None) -> Any:
    kind = "matrix" if issubclass(cls, scipy.sparse.spmatrix) else "array"
    return getattr(scipy.sparse, f"{format or format_of(cls)}_{kind}")


def scattered(values: Any, positions: Any, length: Any) -> Any:
    """The sums of the values that have each position, which is known to be in range."""

    def add_up(part: Any) -> Any:
        sums = empty((length, *part.shape[1:]), part.dtype)
        current().emit(memory.accumulate, [destination(sums), lift(part), lift(positions, INT)])
        return sums

    return multilinear(add_up, values)


def gathered(values: Any, positions: Any) -> Any:
    return multilinear(
        lambda part: wrap(current().apply(memory.load, lift(part), lift(positions, INT))), values
    )


class Sparse(Stored):
    __slots__ = ()
    PUBLIC = frozenset(
        "T asformat astype conj conjugate copy diagonal dot dtype format mean multiply ndim power "
        "shape sum toarray tocoo tocsc tocsr todense todok tolil trace transpose".split()
    )
    ndim = 2

    def __new__(cls, real_class: Any, *args: Any) -> Sparse:
        return super().__new__(_ListOfLists if format_of(real_class) == "lil" else Sparse)

    @staticmethod
    def assembled(
        cls: Any, shape: Any, rows: Any, columns: Any, entries: Any, is_as_stored: bool = False
    ) -> Sparse:
        """With new entries, and in the order of the format if the pattern is known."""
        matrix = Sparse(cls, shape, rows, columns, entries, False)
        if not matrix.has_fixed_pattern:
            return matrix.with_entries(matrix.entries.copy()).unshared()
        unique, positions = np.unique(matrix._flat_positions(), return_inverse=True)
        rows, columns = np.unravel_index(unique, matrix.shape, matrix._order)
        sums = scattered(matrix.entries, positions, len(unique))
        return Sparse(cls, shape, rows, columns, sums, is_as_stored).unshared()

    @staticmethod
    def filled(cls: Any, shape: Any, entries: Any) -> Sparse:
        """With an entry at every position, row by row. They are in memory of their own."""
        rows, columns = divmod(apply(np.arange, known(entries.shape[0])), np.maximum(shape[1], 1))
        return Sparse(cls, shape, rows, columns, entries, False).unshared()

    def example(self) -> Any:
        return self.cls((2, 2), dtype=self.dtype)  # SciPy treats one element as a number

    def attribute(self, name: str) -> Any:
        if name in _CHANGES and hasattr(self.cls, name):
            return functools.partial(call, getattr(self.cls, name), self)
        if name not in _STORAGE or not hasattr(self.example(), name):
            return super().attribute(name)
        if not self.is_as_stored:
            unsupported(f"`{name}` of a matrix whose entries SciPy may have sorted or dropped")
        if name in ("data", "nnz", "size"):
            return self.lent_entries() if name == "data" else self.entries.shape[0]
        index = getattr(self.packing.restore([np.zeros(len(self.rows_of))]), name)
        index = to_any_array(index) if current().stages else index
        return dispatch(np.broadcast_to, index, index.shape)  # a write would be lost

    def set_attribute(self, name: str, value: Any) -> None:
        if name != "data" or value is not self.entries:  # as at the end of `a.data *= 2`
            super().set_attribute(name, value)

    def with_entries(self, entries: Any) -> Sparse:
        positions = self.rows_of, self.columns_of
        return Sparse(self.cls, self.shape, *positions, entries, self.is_as_stored)

    def converted(self, cls: Any) -> Sparse:
        """In memory of its own."""
        positions = self.rows_of, self.columns_of
        if format_of(cls) in ("coo", self.format):
            entries = self.entries.copy()
            return Sparse(cls, self.shape, *positions, entries, self.is_as_stored).unshared()
        matrix = Sparse.assembled(cls, self.shape, *positions, self.entries)
        if self.is_as_stored and matrix.has_fixed_pattern and matrix.format in LISTED_FORMATS:
            # SciPy adds up repeats only on the way from COO.
            matrix.is_as_stored = self.format == "coo" or len(matrix.rows_of) == len(self.rows_of)
        return matrix

    def without_repeats(self) -> Sparse:
        if self.has_fixed_pattern:
            return Sparse.assembled(self.cls, self.shape, *self.positions, self.entries)
        flat = to_any_array(self.rows_of) * self.shape[1] + self.columns_of
        unique, places = np.unique(flat, return_inverse=True)
        sums = scattered(self.entries, places, unique.shape[0])
        return Sparse(self.cls, self.shape, *divmod(unique, self.shape[1]), sums, False).unshared()

    def rearranged(self, function: Callable[[Any], Any]) -> Any:
        """Apply a function that only moves entries about, by watching where their numbers go."""
        matrix = self.without_repeats()
        moved = function(matrix.packing.restore([np.arange(1, len(matrix.rows_of) + 1)]))
        padded = dispatch(np.concatenate, [np.zeros(1, self.dtype), matrix.entries])
        if type(moved) is np.matrix:
            return as_matrix(padded[np.asarray(moved)])
        if not is_sparse_type(type(moved)):
            return padded[moved]
        if moved.ndim != 2:
            unsupported("a sparse array of one dimension")
        pattern = SparsePattern.of(moved)
        entries = gathered(padded, pattern.parts(moved)[0])
        return Sparse(pattern.cls, pattern.shape, pattern.rows, pattern.columns, entries, False)

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        cls = in_format(self.cls, format)
        if cls is self.cls and not copy:
            return self
        if copy or format != "coo" or self.format not in LISTED_FORMATS:
            return self.converted(cls)
        return self.sharing_entries(cls)

    def sharing_entries(self, cls: Any) -> Sparse:
        positions = self.rows_of, self.columns_of
        matrix = Sparse(cls, self.shape, *positions, self.lent_entries(), self.is_as_stored)
        return matrix.borrowing(self.borrowed)

    def tocsr(self, copy: bool = False) -> Sparse:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> Sparse:
        return self.asformat("csc", copy)

    def tolil(self, copy: bool = False) -> Sparse:
        return self.asformat("lil", copy)

    def todok(self, copy: bool = False) -> Sparse:
        return self.asformat("dok", copy)

    def tocoo(self, copy: bool | None = None) -> Sparse:
        default = inspect.signature(self.cls.tocoo).parameters["copy"].default  # each has its own
        return self.asformat("coo", default if copy is None else copy)

    def copy(self) -> Sparse:
        return self.converted(self.cls)

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Sparse:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        matrix = self.with_entries(self.entries.astype(dtype, casting=casting))
        matrix.expect_tidying()
        return matrix if np.dtype(dtype).kind in "fc" else matrix.without_repeats()

    def transpose(self, axes: Any = None, copy: bool = False) -> Sparse:
        require(axes in (None, (1, 0)), ValueError, "a sparse matrix can only swap its two axes")
        copy = copy or self.format in ("lil", "dok")
        cls, entries = type(self.example().T), self.entries.copy() if copy else self.lent_entries()
        positions = self.columns_of, self.rows_of
        turned = Sparse(cls, self.shape[::-1], *positions, entries, self.is_as_stored)
        return turned.borrowing([] if copy else self.borrowed)

    T = property(transpose)

    def conjugate(self) -> Sparse:
        return self.with_entries(np.conjugate(self.entries))

    conj = conjugate

    def toarray(self) -> Any:
        positions = self.rows_of * self.shape[1] + self.columns_of
        dense = scattered(self.entries, positions, self.shape[0] * self.shape[1])
        return to_any_array(dense).reshape(self.shape)

    def _dense(self, array: Any, shape: tuple[int, ...]) -> Any:
        is_matrix = issubclass(self.cls, scipy.sparse.spmatrix)
        return as_matrix(array.reshape(shape)) if is_matrix else array

    def todense(self) -> Any:
        return self._dense(self.toarray(), self.shape)

    def sum(self, axis: int | None = None) -> Any:
        if axis is None:
            self.expect_tidying()
            return self.entries.sum()
        require(-2 <= axis < 2, ValueError, "axis out of range")
        entries = self.entries.astype(np.zeros(0, self.dtype).sum().dtype, copy=False)
        if axis % 2:
            return self._dense(scattered(entries, self.rows_of, self.shape[0]), (-1, 1))
        return self._dense(scattered(entries, self.columns_of, self.shape[1]), (1, -1))

    def mean(self, axis: int | None = None) -> Any:
        count = self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        return self.with_entries(self.entries / count).sum(axis)

    def diagonal(self, k: int = 0) -> Any:
        length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        is_on_it = self.columns_of - self.rows_of == k
        positions = np.where(is_on_it, np.minimum(self.rows_of, self.columns_of), length)
        return scattered(self.entries, positions, length + 1)[:length].copy()

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def power(self, n: Any) -> Sparse:
        if is_certain(n < 0):  # the zeros that are kept would become infinite
            unsupported("a negative power of a sparse matrix")
        require(n > 0, NotImplementedError, "only a positive power keeps a matrix sparse")
        self.expect_tidying()
        matrix = self.without_repeats()
        return matrix.with_entries(matrix.entries**n)

    def multiply(self, other: Any) -> Sparse:
        if is_number(other):
            return self.with_entries(self.entries * other)
        if not is_sparse(other):
            positions = self.rows_of, self.columns_of
            factors = np.broadcast_to(to_any_array(other), self.shape)[positions]
            cls = type(self.example().multiply(np.ones((2, 2))))
            return Sparse.assembled(cls, self.shape, *positions, self.entries * factors)
        a, b = self.without_repeats(), to_sparse(other).without_repeats()
        if a.packing.shape != b.packing.shape:
            unsupported("broadcasting one sparse matrix against another")
        flat = [x.rows_of * a.shape[1] + x.columns_of for x in (a, b)]
        _, in_a, in_b = np.intersect1d(flat[0], flat[1], assume_unique=True, return_indices=True)
        entries = gathered(a.entries, in_a) * gathered(b.entries, in_b)
        cls = type(a.example().multiply(b.example()))
        return Sparse.assembled(cls, a.shape, a.rows_of[in_a], a.columns_of[in_a], entries)

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if is_number(other) else matmul(self, other)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, self, key, value)

    def __imul__(self, factor: Any) -> Any:
        return self._in_place("mul", factor)

    def __itruediv__(self, divisor: Any) -> Any:
        return self._in_place("truediv", divisor)

    def _in_place(self, name: str, number: Any) -> Any:
        if self.format in ("dia", "bsr") or not is_number(number):
            unsupported(f"this change to a {self.cls.__name__} in place")
        if self.format in LISTED_FORMATS:
            operations.in_place(name, self.lent_entries(), number)
        else:
            self.become(self.with_entries(operations.in_place(name, self.entries.copy(), number)))
        return self


class _ListOfLists(Sparse):
    """Only this format adds in place."""

    __slots__ = ()

    def __iadd__(self, other: Any) -> Any:
        return dispatch(operator.iadd, self, other)

    def __isub__(self, other: Any) -> Any:
        return dispatch(operator.isub, self, other)


def as_matrix(array: Any) -> Any:
    return as_subclass(array, np.matrix, None)


def _from_pattern(pattern: SparsePattern, parts: Any) -> Sparse:
    is_as_stored = pattern.format in LISTED_FORMATS
    return Sparse(pattern.cls, pattern.shape, pattern.rows, pattern.columns, parts[0], is_as_stored)


def _from_triplets(packing: Triplets, parts: Any) -> Any:
    entries, *positions = parts
    make: Any = Sparse if current().stages else Sparse.assembled
    return make(packing.cls, packing.shape, *map(known, positions), entries, False)


MAKERS[SparsePattern], MAKERS[Triplets] = _from_pattern, _from_triplets


def is_tracer(x: Any) -> bool:
    return issubclass(type(x), Sparse)


def is_sparse(x: Any) -> bool:
    return is_tracer(x) or is_sparse_type(type(x))


def is_number(x: Any) -> bool:
    return not is_sparse(x) and not to_any_array(x).ndim


class GivenTracers(Extension):
    """The real LIL and DOK matrices in which a concrete trace has stored tracers."""

    def __init__(self, trace: Trace) -> None:
        self.by_id: dict[int, Any] = {}

    def add(self, matrix: Any) -> None:
        self.by_id[id(matrix)] = matrix


def has_traced_entries(x: Any) -> bool:
    """For a real matrix, to whose `data` a concrete trace may have written."""
    if not is_sparse_type(type(x)):
        return False
    return id(x) in GivenTracers.of(current()).by_id or is_traced(see(getattr(x, "data", None)))


def to_sparse(x: Any) -> Sparse:
    if issubclass(type(x), Sparse):
        return x  # type: ignore[no-any-return]
    if x.ndim != 2 or (has_traced_entries(x) and x.format in ("dia", "bsr")):
        unsupported(f"this {type(x).__name__}")
    pattern = SparsePattern.of(x)
    return _from_pattern(pattern, pattern.parts(x))


def matmul(a: Any, b: Any) -> Any:
    if not is_sparse(a):
        return matmul(to_sparse(b).T, to_any_array(a).T).T
    a = to_sparse(a)
    b = to_sparse(b) if is_sparse(b) else to_any_array(b)
    require(b.ndim in (1, 2), ValueError, "a sparse matrix multiplies a vector or a matrix")
    require(a.shape[1] == b.shape[0], ValueError, "matmul: dimension mismatch")
    if is_tracer(b):
        return _sparse_product(a, b)
    entries = a.entries if b.ndim == 1 else a.entries[:, None]
    return scattered(entries * gathered(b, a.columns_of), a.rows_of, a.shape[0])


def _sparse_product(a: Sparse, b: Sparse) -> Sparse:
    """One entry for each pair of an entry of `a` in some column, and one of `b` in that row."""
    left, right = matches(a.columns_of, b.rows_of)
    rows, columns = picked(a.rows_of, left), picked(b.columns_of, right)
    entries = gathered(a.entries, left) * gathered(b.entries, right)
    cls = type(a.example() @ b.example())
    return Sparse.assembled(cls, (a.shape[0], b.shape[1]), rows, columns, entries)
