"""Views: the same elements under other indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.capture.registry import Applies, overlay
from undertow.capture.trace import current
from undertow.capture.tracers import (
    ArrayTracer,
    c_layout,
    is_scalar,
    is_traced,
    lift,
    require,
    view_of,
    wrap_length,
)
from undertow.ir import arithmetic, memory
from undertow.ir.memory import Window
from undertow.ir.nodes import ONE, ZERO, Dim, as_value, constant
from undertow.library.arrays import (
    as_tuple,
    assign,
    broadcast,
    broadcast_shape,
    copied,
    empty,
    memory_order,
    permuted,
    to_array,
    to_axes,
    to_length,
    to_shape,
)
from undertow.library.creation import array
from undertow.library.indexing import arange, setitem
from undertow.library.ufuncs import choose


def _measure(name: str) -> Any:
    return lambda a: getattr(a if is_traced(a) else to_array(a), name)


overlay(np.shape, applies=Applies.WITHOUT_VALUES)(_measure("shape"))
overlay(np.ndim, applies=Applies.WITHOUT_VALUES)(_measure("ndim"))
overlay(np.ndarray.itemsize)(lambda a: a.dtype.itemsize)
overlay(np.ndarray.nbytes)(lambda a: a.dtype.itemsize * a.size)
overlay(np.real, np.ndarray.real)(lambda val: val if is_traced(val) else to_array(val))
overlay(np.ndarray.conj, np.ndarray.conjugate)(lambda a: a)


@overlay(np.imag, np.ndarray.imag)
def imag(val: Any) -> Any:
    if is_scalar(val):
        return val.__class__(0)
    return broadcast_to(np.zeros((), to_array(val).dtype), np.shape(val))


@overlay(np.size, applies=Applies.WITHOUT_VALUES)
def size(a: Any, axis: Any = None) -> Any:
    return _measure("size")(a) if axis is None else _measure("shape")(a)[axis]


@overlay(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Any:
    if is_scalar(a):
        return a
    a = to_array(a)
    order = to_axes(axes, a.ndim)[:: -1 if axes is None else 1]
    require(len(order) == a.ndim, ValueError, "axes don't match array")
    return permuted(a, order)


def _spread_arguments(numbers: tuple[Any, ...]) -> Any:
    """Methods take `(1, 2)` and `1, 2` alike."""
    return numbers[0] if len(numbers) == 1 else numbers


overlay(np.ndarray.transpose)(
    lambda a, *axes: transpose(a, _spread_arguments(axes) if axes else None)
)


@overlay(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = to_array(a)
    order = list(range(a.ndim))
    first, second = (normalize_axis_index(operator.index(axis), a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return permuted(a, order)


overlay(np.ndarray.mT, np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))


@overlay(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = to_array(a)
    moved = dict(zip(to_axes(destination, a.ndim), to_axes(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return permuted(a, [moved[v] if v in moved else next(others) for v in range(a.ndim)])


@overlay(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = to_array(a)
    rank, old = a.ndim + len(as_tuple(axis)), iter(range(a.ndim))
    new = to_axes(axis, rank)
    return permuted(a, [None if v in new else next(old) for v in range(rank)])


@overlay(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = to_array(a)
    dropped = (
        [k for k, n in enumerate(a.shape) if n == 1] if axis is None else to_axes(axis, a.ndim)
    )
    for k in dropped:
        require(a.shape[k] == 1, ValueError, "cannot squeeze an axis whose size is not one")
    return permuted(a, [k for k in range(a.ndim) if k not in dropped])


def _at_least(layouts: dict[int, Sequence[int | None]]) -> Any:
    def overlaid(*arrays: Any) -> Any:
        results = [permuted(a, layouts.get(a.ndim, range(a.ndim))) for a in map(to_array, arrays)]
        return results[0] if len(results) == 1 else tuple(results)

    return overlaid


atleast_1d = overlay(np.atleast_1d)(_at_least({0: [None]}))
atleast_2d = overlay(np.atleast_2d)(_at_least({0: [None, None], 1: [None, 0]}))
atleast_3d = overlay(np.atleast_3d)(_at_least({0: [None] * 3, 1: [None, 0, None], 2: [0, 1, None]}))


@overlay(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = to_array(m)
    axes = to_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


overlay(np.flipud)(lambda m: flip(m, 0))
overlay(np.fliplr)(lambda m: flip(m, 1))


@overlay(np.broadcast_to)
def broadcast_to(a: Any, shape: Any, subok: bool = False) -> Any:
    result = broadcast(to_array(a), to_shape(shape))
    return ArrayTracer(result.ir, result.layout, writeable=False)


@overlay(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [to_array(x) for x in args]
    shape = broadcast_shape([x.ir.shape for x in arrays])
    return tuple(broadcast(x, shape) for x in arrays)


def _resolve_shape(a: ArrayTracer, shape: Any) -> tuple[Dim, ...]:
    lengths = list(as_tuple(shape))
    open_axes = [k for k, n in enumerate(lengths) if not is_traced(n) and n < 0]
    require(len(open_axes) < 2, ValueError, "can only specify one unknown dimension")
    given = [to_length(n) for k, n in enumerate(lengths) if k not in open_axes]
    # Lengths on both sides cancel, so that a run-time one keeps its identity.
    have, want = list(a.ir.shape), []
    for n in given:
        have.remove(n) if n in have and as_value(n).bounds[0] > 0 else want.append(n)
    rest, wanted = (math.prod(map(wrap_length, side)) for side in (have, want))
    if open_axes:
        require(wanted != 0, ValueError, "cannot reshape an array into this shape")
        require(
            rest % wanted == 0 if is_traced(wanted) or wanted != 1 else True,
            ValueError,
            "cannot reshape an array into this shape",
        )
        given.insert(
            open_axes[0], to_length(rest // wanted if is_traced(wanted) or wanted != 1 else rest)
        )
    else:
        require(rest == wanted, ValueError, "cannot reshape an array into this shape")
    return tuple(given)


def _splitting_window(a: ArrayTracer, shape: tuple[Dim, ...]) -> Window | None:
    """The reshape as a window, if it only splits axes and adds or drops those of length 1."""
    steps, pending = {}, [v for v, n in enumerate(shape) if n != 1]
    for b, n in reversed(list(enumerate(a.ir.shape))):
        if pending and shape[pending[-1]] == n:
            steps[b, pending.pop()] = ONE
            continue
        covered = 1
        while (
            pending
            and isinstance(n, int)
            and covered < n
            and isinstance(m := shape[pending[-1]], int)
        ):
            steps[b, pending.pop()] = constant(covered)
            covered *= m
        if covered != n:
            return None
    return None if pending else Window((ZERO,) * a.ndim, tuple(map(as_value, shape)), steps)


def _numpy_surely_copies(a: ArrayTracer, shape: tuple[Dim, ...]) -> bool:
    if a.layout is None or a.ir.type.size is None or not all(isinstance(n, int) for n in shape):
        return False
    model = np.lib.stride_tricks.as_strided(np.empty(1, "i1"), a.shape, a.layout)  # never read
    try:
        model.reshape(shape, copy=False)  # type: ignore[arg-type]
    except ValueError:
        return True
    return False


@overlay(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: Any = None) -> Any:
    a = to_array(a)
    if order == "F" or (order == "A" and a.T.is_contiguous and not a.is_contiguous):
        return reshape(a.T, as_tuple(shape)[::-1], copy=copy).T
    shape, trace = _resolve_shape(a, shape), current()
    window = _splitting_window(a, shape)
    if window and not copy and (not a.is_contiguous or window.whole_axes(a.ir) is not None):
        return view_of(a, window)
    if copy or not a.is_contiguous:
        require(copy is not False, ValueError, "unable to avoid a copy while reshaping")
        is_sure, a = copy or _numpy_surely_copies(a, shape), to_array(copied(a))
        trace.ambiguous_views += [] if is_sure else [a.ir]
    value = trace.apply(memory.reshape, a.value, *map(as_value, shape))
    return ArrayTracer(value, c_layout(shape), a.writeable)


overlay(np.ndarray.reshape)(
    lambda a, *shape, **options: reshape(a, _spread_arguments(shape), **options)
)


@overlay(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    a = to_array(a)
    if order != "C":
        axes = memory_order([a]) if order != "F" else range(a.ndim)[::-1]
        if axes is None or (order == "A" and not a.T.is_contiguous and not a.is_contiguous):
            return NotImplemented
        a = permuted(a, axes)
    if not a.is_contiguous:
        is_sure, a = a.layout is not None and a.ir.type.size is not None, to_array(copied(a))
        current().ambiguous_views += [] if is_sure else [a.ir]
    return reshape(a, -1)


@overlay(np.ndarray.flatten)
def flatten(a: Any, order: str = "C") -> Any:
    return ravel(array(a, order=order), "K" if order != "C" else order)


def diagonal_view(a: ArrayTracer, offset: Any = 0) -> ArrayTracer:
    """The diagonal of the last two axes."""
    apply, (*batch, rows, columns) = current().apply, map(as_value, a.ir.shape)
    first_row, first_column = (lift(np.maximum(k, 0)) for k in (-offset, offset))
    spans = (
        apply(arithmetic.subtract, rows, first_row),
        apply(arithmetic.subtract, columns, first_column),
    )
    count = apply(arithmetic.maximum, apply(arithmetic.minimum, *spans), ZERO)
    steps = {(b, min(b, len(batch))): ONE for b in range(a.ndim)}
    return view_of(
        a, Window((*[ZERO] * len(batch), first_row, first_column), (*batch, count), steps)
    )


@overlay(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    result = diagonal_view(moveaxis(a, (axis1, axis2), (-2, -1)), offset)
    result.writeable = False
    return result


@overlay(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v = to_array(v)
    require(v.ndim in (1, 2), ValueError, "Input must be 1- or 2-d.")
    if v.ndim == 2:
        return diagonal(v, k)
    out = empty((v.shape[0] + abs(k),) * 2, v.dtype)
    assign(diagonal_view(out, k), v)
    return out


@overlay(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> Any:
    if a.ndim != 2:
        return NotImplemented
    index = arange(np.minimum(*a.shape))
    values = val if is_scalar(val) else ravel(val)[index % size(val)]
    return setitem(a, (index, index), values)


def _triangle(m: Any, k: Any, keep: Any) -> Any:
    m = to_array(m)
    rows, columns = map(arange, (m.shape * 2)[-2:])
    return choose(keep(rows[:, None] + k, columns), m, m.dtype.type(0))


overlay(np.tril)(lambda m, k=0: _triangle(m, k, operator.ge))
overlay(np.triu)(lambda m, k=0: _triangle(m, k, operator.le))


@overlay(np.diag_indices)
def diag_indices(n: Any, ndim: int = 2) -> Any:
    return (arange(wrap_length(to_length(n))),) * ndim


@overlay(np.diag_indices_from, applies=Applies.WITHOUT_VALUES)
def diag_indices_from(arr: Any) -> Any:
    require(arr.ndim >= 2, ValueError, "input array must be at least 2-d")
    for n in arr.shape[1:]:
        require(n == arr.shape[0], ValueError, "all dimensions of input must be of equal length")
    return diag_indices(arr.shape[0], arr.ndim)
