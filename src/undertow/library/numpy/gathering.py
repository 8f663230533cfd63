"""The functions that find indices, and those that gather and scatter with them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from undertow.ir.nodes import BOOL, INT
from undertow.library.arrays import (
    along,
    empty,
    into,
    require_same_length,
    to_array,
    to_axis,
    to_operand,
)
from undertow.library.numpy.indexing import add_at, arange, setitem
from undertow.library.numpy.overlaps import require_read_first
from undertow.library.registering import without_values
from undertow.library.samples import CUBE, INDICES, MASK, MATRIX, SHORT, VECTOR, Expression
from undertow.primitives.searching import flatnonzero
from undertow.tracing.ir_lists import checked_index
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.tracers import ArrayTracer, is_array, is_scalar, require, wrap


@without_values(np.flatnonzero, cases=[Case(MASK)])
def flatnonzero_(a: Any) -> Any:
    mask = to_array(a).astype(BOOL, copy=False).ravel()
    known = mask.data()
    return flatnonzero(mask) if known is None else to_array(np.flatnonzero(known))


@without_values(np.nonzero, np.ndarray.nonzero, cases=[Case(MATRIX > 0)])
def nonzero(a: Any) -> Any:
    a = to_array(a)
    require(a.ndim > 0, ValueError, "nonzero of a 0-d array is not allowed")
    return _unravel(flatnonzero_(a), a.shape)


def _unravel(flat: Any, shape: Any) -> tuple[Any, ...]:
    indices = []
    for n in reversed(shape[1:]):
        indices.append(flat % n)
        flat = flat // n
    return flat, *reversed(indices)


@overlay(np.unravel_index, cases=[Case(INDICES, (2, 3))])
def unravel_index(indices: Any, shape: Any) -> Any:
    indices = to_operand(indices)
    require(
        np.all((indices >= 0) & (indices < np.prod(shape))), ValueError, "an index is out of bounds"
    )
    return _unravel(indices, shape)


@without_values(np.argwhere, cases=[Case(MATRIX > 0)])
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=1)


def within(indices: Any, n: Any, mode: str) -> Any:
    """Applies the `mode` of `take`, `put` and `choose`."""
    require(mode in ("raise", "wrap", "clip"), ValueError, "mode must be raise, wrap or clip")
    if mode == "raise":
        return indices
    return indices % n if mode == "wrap" else np.clip(indices, 0, n - 1)


@overlay(
    np.take,
    np.ndarray.take,
    cases=[Case(CUBE, INDICES, 2), Case(MATRIX, 7, mode="wrap"), Case(SHORT, INDICES, mode="clip")],
)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a = to_array(a) if axis is not None else to_array(a).ravel()
    axis = to_axis(axis or 0, a.ndim)
    if not is_scalar(indices):  # NumPy converts the items of a list, but not an array of floats
        casting = "same_kind" if is_array(indices) else "unsafe"
        indices = to_operand(indices).astype(INT, casting=casting)
    taken = a[along(axis, within(indices, a.shape[axis], mode))]
    return into(out, taken.copy() if is_array(taken) else taken)


def _along_axis(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    require(
        a.ndim == indices.ndim,
        ValueError,
        "indices and arr must have the same number of dimensions",
    )
    grids = list(ix_(*map(arange, a.shape)))
    grids[to_axis(axis, a.ndim)] = indices
    return tuple(grids)


@overlay(np.take_along_axis, cases=[Case(MATRIX, np.array([[2, 0], [1, 1]]), 1)])
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = to_array(arr) if axis is not None else to_array(arr).ravel()
    return arr[_along_axis(arr, indices, axis or 0)]


@overlay(np.put_along_axis, cases=[Case(MATRIX, np.array([[2], [1]]), 0.3, 1)])
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    setitem(arr, _along_axis(arr, indices, axis), values)


@overlay(np.ix_, cases=[Case(INDICES, MASK)])
def ix_(*sequences: Any) -> tuple[Any, ...]:
    vectors = [x if is_array(x) else to_array(x) for x in map(see, sequences)]
    require(all(x.ndim == 1 for x in vectors), ValueError, "a cross index must be 1 dimensional")
    vectors = [np.flatnonzero(x) if x.dtype == BOOL else x for x in vectors]
    return tuple(
        x[(*[None] * k, slice(None), *[None] * (len(vectors) - k - 1))]
        for k, x in enumerate(vectors)
    )


@overlay(np.bincount, cases=[Case(INDICES, VECTOR[:4], minlength=6), Case(INDICES)])
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x = x if is_array(x) else to_array(x)
    if x.ndim != 1 or x.dtype.kind not in "iub":
        raise TypeError("bincount needs a vector of integers")
    require(np.all(x >= 0) & (minlength >= 0), ValueError, "bincount takes no negative numbers")
    positions = x.astype(INT)
    counts = empty(
        np.maximum(np.max(positions, initial=-1) + 1, minlength), INT if weights is None else float
    )
    if weights is not None:
        weights = to_array(weights)
        require_same_length(weights.shape[0], x.shape[0], "the lengths of the weights and the list")
    add_at(counts, positions, 1 if weights is None else weights)
    return counts


class Flat:
    """`array.flat`"""

    def __init__(self, array: ArrayTracer) -> None:
        self.array = array if array.ndim else array[None]

    def key(self, key: Any) -> tuple[Any, ...]:
        return _unravel(
            arange(self.array.size)[key]
            if not is_scalar(key)
            else wrap(checked_index(key, self.array.size)),
            self.array.shape,
        )

    def __getitem__(self, key: Any) -> Any:
        return self.array[self.key(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        require_read_first(
            self.array, [value], lambda a, x: operator.setitem(a.flat, untraced(key), x)
        )
        key, value = self.key(key), to_operand(value)
        if is_array(value):  # too few values repeat
            value = value.ravel()[(arange(np.size(key[0])) % value.size).reshape(np.shape(key[0]))]
        self.array[key] = value

    def __len__(self) -> int:
        return operator.index(self.array.size)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.copy()

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other

    def copy(self) -> Any:
        return self.array.flatten()

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(self.array.size))


overlay(
    np.ndarray.flat,
    cases=[Expression("a.flat[4], a.T.flat[1::2], list(a.flat), a.flat.copy()", a=MATRIX)],
)(Flat)
