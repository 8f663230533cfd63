"""Views: the same elements under other indices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.ir import memory
from undertow.ir.memory import Window
from undertow.ir.nodes import ONE, ZERO, Dim, as_value, constant
from undertow.library.arrays import (
    as_tuple,
    broadcast,
    broadcast_shape,
    copied,
    dense_order,
    memory_order,
    permuted,
    to_array,
    to_axes,
    to_axis,
    to_length,
    to_order,
    to_shape,
)
from undertow.library.numpy.creation import array
from undertow.library.registering import without_values
from undertow.library.samples import CUBE, MATRIX, SHORT, VECTOR, Expression
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    ArrayTracer,
    c_layout,
    is_scalar,
    is_traced,
    require,
    view_of,
    wrap_length,
)

_WRONG_SIZE = "cannot reshape an array into this shape"
_STAND_INS = 101, 103, 107  # for run-time lengths, in a model of an array


def _measure(name: str) -> Any:
    return lambda a: getattr(a if is_traced(a) else to_array(a), name)


without_values(np.shape, cases=[Case(MATRIX), Case(0.3)])(_measure("shape"))
without_values(np.ndim, cases=[Case([SHORT, SHORT])])(_measure("ndim"))
overlay(np.ndarray.itemsize, cases=[Case(VECTOR)])(lambda a: a.dtype.itemsize)
overlay(np.ndarray.nbytes, cases=[Case(MATRIX)])(lambda a: a.dtype.itemsize * a.size)
overlay(np.real, np.ndarray.real, cases=[Case(VECTOR), Case(np.float64(0.3))])(
    lambda val: val if is_traced(val) else to_array(val)
)
overlay(np.ndarray.conj, np.ndarray.conjugate, cases=[Case(VECTOR)])(lambda a: a)


@overlay(np.imag, np.ndarray.imag, cases=[Case(VECTOR), Case(np.float64(0.3))])
def imag(val: Any) -> Any:
    if is_scalar(val):
        return val.__class__(0)
    return broadcast_to(np.zeros((), to_array(val).dtype), np.shape(val))


@without_values(np.size, cases=[Case(MATRIX), Case(MATRIX, 1)])
def size(a: Any, axis: Any = None) -> Any:
    return (
        _measure("size")(a)
        if axis is None
        else math.prod(np.shape(a)[k] for k in to_axes(axis, np.ndim(a)))
    )


@overlay(np.transpose, cases=[Case(CUBE, (1, 2, 0)), Case(MATRIX)])
def transpose(a: Any, axes: Any = None) -> Any:
    if is_scalar(a):
        return a
    a = to_array(a)
    order = to_axes(axes, a.ndim)[:: -1 if axes is None else 1]
    require(len(order) == a.ndim, ValueError, "axes don't match array")
    return permuted(a, order)


overlay(np.ndarray.T, cases=[Case(CUBE)])(transpose)


def _spread_arguments(numbers: tuple[Any, ...]) -> Any:
    """Methods take `(1, 2)` and `1, 2` alike."""
    return numbers[0] if len(numbers) == 1 else numbers


overlay(np.ndarray.transpose, cases=[Case(CUBE, 2, 0, 1)])(
    lambda a, *axes: transpose(a, _spread_arguments(axes) if axes else None)
)


@overlay(np.swapaxes, np.ndarray.swapaxes, cases=[Case(CUBE, 0, -1)])
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = to_array(a)
    order = list(range(a.ndim))
    first, second = (to_axis(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return permuted(a, order)


overlay(np.ndarray.mT, np.matrix_transpose, cases=[Case(CUBE)])(lambda x: swapaxes(x, -1, -2))


@overlay(np.moveaxis, cases=[Case(CUBE, (0, 1), (-1, 0))])
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = to_array(a)
    moved = dict(zip(to_axes(destination, a.ndim), to_axes(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return permuted(a, [moved[v] if v in moved else next(others) for v in range(a.ndim)])


@overlay(np.expand_dims, cases=[Case(MATRIX, (0, -1))])
def expand_dims(a: Any, axis: Any) -> Any:
    a = to_array(a)
    rank, old = a.ndim + len(as_tuple(axis)), iter(range(a.ndim))
    new = to_axes(axis, rank)
    return permuted(a, [None if v in new else next(old) for v in range(rank)])


@overlay(np.squeeze, np.ndarray.squeeze, cases=[Case(MATRIX[:1]), Case(MATRIX[:1, None], 1)])
def squeeze(a: Any, axis: Any = None) -> Any:
    if isinstance(a, np.generic) and axis is None:
        return a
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


atleast_1d = overlay(np.atleast_1d, cases=[Case(0.3, VECTOR)])(_at_least({0: [None]}))
atleast_2d = overlay(np.atleast_2d, cases=[Case(VECTOR)])(
    _at_least({0: [None, None], 1: [None, 0]})
)
atleast_3d = overlay(np.atleast_3d, cases=[Case(VECTOR, MATRIX)])(
    _at_least({0: [None] * 3, 1: [None, 0, None], 2: [0, 1, None]})
)


@overlay(np.flip, cases=[Case(MATRIX), Case(CUBE, 1)])
def flip(m: Any, axis: Any = None) -> Any:
    m = to_array(m)
    axes = to_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


overlay(np.flipud, cases=[Case(MATRIX)])(lambda m: flip(m, 0))
overlay(np.fliplr, cases=[Case(MATRIX)])(lambda m: flip(m, 1))


@overlay(np.rot90, cases=[Case(MATRIX), Case(MATRIX, 2), Case(CUBE, -1, (2, 1))])
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = to_array(m)
    first, second = to_axes(axes, m.ndim)
    for _ in range(operator.index(k) % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


@overlay(np.broadcast_to, cases=[Case(SHORT, (2, 3))])
def broadcast_to(a: Any, shape: Any, subok: bool = False) -> Any:
    result = broadcast(to_array(a), to_shape(shape))
    return ArrayTracer(result.ir, result.layout, writeable=False)


@overlay(np.broadcast_arrays, cases=[Case(SHORT, MATRIX[:, :1])])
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
        if is_traced(wanted) or wanted != 1:
            require(wanted != 0, ValueError, _WRONG_SIZE)
            require(rest % wanted == 0, ValueError, _WRONG_SIZE)
            rest = rest // wanted
        given.insert(open_axes[0], to_length(rest))
    else:
        require(rest == wanted, ValueError, _WRONG_SIZE)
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


def _reshaped_in_place(a: ArrayTracer, shape: tuple[Dim, ...]) -> ArrayTracer | None:
    """A view, if `a` is a transpose and the axes to be merged are neighbours in memory."""
    order = dense_order(a)
    run_time = dict.fromkeys(n for n in (*a.ir.shape, *shape) if not isinstance(n, int))
    if order is None or len(run_time) > len(_STAND_INS):
        return None
    lengths: dict[Dim, Any] = dict(zip(run_time, _STAND_INS))
    dense = [lengths.get(a.ir.shape[k], a.ir.shape[k]) for k in order]
    model = as_strided(np.empty(1, "i1"), dense, c_layout(dense))  # never read
    try:
        model = model.transpose(np.argsort(order))
        strides = model.reshape([lengths.get(n, n) for n in shape], copy=False).strides
    except ValueError:
        return None
    axes = sorted(range(len(shape)), key=lambda v: -strides[v])
    result = reshape(permuted(a, order), [wrap_length(shape[v]) for v in axes])
    return permuted(result, [axes.index(v) for v in range(len(shape))])


def _numpy_surely_copies(a: ArrayTracer, shape: tuple[Dim, ...]) -> bool:
    if a.layout is None or a.ir.type.size is None or not all(isinstance(n, int) for n in shape):
        return False
    model = as_strided(np.empty(1, "i1"), a.shape, a.layout)  # never read
    try:
        model.reshape(shape, copy=False)  # type: ignore[arg-type]
    except ValueError:
        return True
    return False


@overlay(np.reshape, cases=[Case(CUBE, (4, -1)), Case(MATRIX, (3, 2), order="F")])
def reshape(a: Any, shape: Any, order: str = "C", *, copy: Any = None) -> Any:
    a, order = to_array(a), to_order(order, "C")
    require(order != "K", ValueError, "order 'K' is not permitted for reshaping")
    if order == "F" or (order == "A" and a.T.is_contiguous and not a.is_contiguous):
        return reshape(a.T, as_tuple(shape)[::-1], copy=copy).T
    shape, trace = _resolve_shape(a, shape), current()
    window = _splitting_window(a, shape)
    if window and not copy and (not a.is_contiguous or window.whole_axes(a.ir) is not None):
        return view_of(a, window)
    if not (copy or a.is_contiguous) and (view := _reshaped_in_place(a, shape)) is not None:
        return view
    if copy or not a.is_contiguous:
        require(copy is not False, ValueError, "unable to avoid a copy while reshaping")
        is_sure, a = copy or _numpy_surely_copies(a, shape), to_array(copied(a))
        if not is_sure:
            trace.hazards.maybe_view(a.ir)
    value = trace.apply(memory.reshape, a.value, *map(as_value, shape))
    return ArrayTracer(value, c_layout(shape), a.writeable)


overlay(
    np.ndarray.reshape,
    cases=[Case(MATRIX, 3, 2), Expression("a.reshape(-1)[1::2].fill(b)", a=MATRIX, b=0.3)],
)(lambda a, *shape, **options: reshape(a, _spread_arguments(shape), **options))


@overlay(np.ravel, np.ndarray.ravel, cases=[Case(MATRIX), Case(MATRIX, "F")])
def ravel(a: Any, order: str = "C") -> Any:
    a, order = to_array(a), to_order(order, "C")
    if order != "C":
        axes = memory_order([a]) if order != "F" else range(a.ndim)[::-1]
        if axes is None or (order == "A" and not a.T.is_contiguous and not a.is_contiguous):
            return NotImplemented
        a = permuted(a, axes)
    if not a.is_contiguous:
        is_sure, a = a.layout is not None and a.ir.type.size is not None, to_array(copied(a))
        if not is_sure:
            current().hazards.maybe_view(a.ir)
    return reshape(a, -1)


@overlay(np.ndarray.flatten, cases=[Case(MATRIX), Case(MATRIX, "F")])
def flatten(a: Any, order: str = "C") -> Any:
    order = to_order(order, "C")
    return ravel(array(a, order=order), "K" if order != "C" else order)
