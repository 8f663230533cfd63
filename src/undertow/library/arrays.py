"""What the overlays share: conversion, broadcasting, memory order and assignment."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from undertow.ir import arithmetic, memory
from undertow.ir.memory import Window
from undertow.ir.nodes import (
    INT,
    INT_BOUNDS,
    LENGTH_BOUNDS,
    ONE,
    ZERO,
    Dim,
    DType,
    Value,
    as_dim,
    as_value,
)
from undertow.library.numpy.overlaps import as_numpy_reads
from undertow.tracing.composites import Composite
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import current
from undertow.tracing.tracers import (
    ArrayTracer,
    c_layout,
    dispatch,
    is_array,
    is_scalar,
    is_traced,
    lift,
    require,
    require_dtype,
    view_of,
    wrap,
    wrap_length,
)

TYPICAL_LENGTH = 100  # stands for a run-time length in estimates of cost


def fresh(value: Value) -> ArrayTracer:
    return ArrayTracer(value, c_layout(value.shape))


def to_array(x: Any) -> ArrayTracer:
    """A tracer for anything array-like. An array is not copied."""
    x = see(x)
    if type(x) is ArrayTracer:
        return x
    if is_scalar(x):
        return fresh(current().builder.full(lift(x), ()))
    if type(x) is np.ndarray:
        array = fresh(lift(x))
        array.layout = array.layout if x.flags.c_contiguous else None
        return array
    if isinstance(converted := dispatch(np.array, x), Composite):
        raise TypeError(f"real numbers are needed here, not {converted.packing}")
    return to_array(converted)


def to_operand(x: Any) -> Any:
    """A number, or a tracer for an array of at least one dimension."""
    if is_scalar(x):
        return x
    if isinstance(x, int | float) and not is_traced(x):  # a subclass, such as an IntEnum
        return int(x) if isinstance(x, int) else float(x)
    array = to_array(x)
    return array if array.ndim else wrap(current().apply(memory.load, array.value))


def to_dtype(dtype: Any) -> DType:
    return require_dtype(np.dtype(dtype))


def to_order(order: Any, default: str) -> str:
    """NumPy takes either case, and None."""
    letter = default if order is None else order.upper()
    require(letter in ("C", "F", "A", "K"), ValueError, "order must be one of C, F, A or K")
    return letter


def to_index(n: Any) -> Any:
    """An integer of any type as a Python one, on which arithmetic does not wrap."""
    if not is_traced(n):
        return operator.index(n)
    if n.dtype.kind == "f":
        raise TypeError("an integer is required")
    return wrap_length(lift(to_operand(n), INT))


def require_fit(x: Any, dtype: DType) -> None:
    """NumPy does not wrap a Python integer into a narrower type."""
    if dtype.kind in "iu" and dtype != INT and is_traced(x) and not is_array(x) and int in x.kinds:
        limits = np.iinfo(dtype)
        fits = (x >= limits.min) & (x <= min(limits.max, INT_BOUNDS[1]))
        require(fits, OverflowError, f"an integer is out of bounds for {dtype}", deferred=True)


def to_length(n: Any) -> Dim:
    n = to_index(n)
    require(n >= 0, ValueError, "negative dimensions are not allowed")
    value = lift(n, INT)
    if value.constant is None and (value.bounds[0] < 0 or value.bounds[1] > LENGTH_BOUNDS[1]):
        require(n <= LENGTH_BOUNDS[1], ValueError, "array is too big")
        low = current().apply(arithmetic.maximum, value, ZERO)
        value = current().apply(arithmetic.minimum, low, as_value(LENGTH_BOUNDS[1]))
    return as_dim(value)


def as_length(n: Any) -> Any:
    """A checked length, as a number to compute with."""
    return wrap_length(to_length(n))


def as_tuple(x: Any) -> tuple[Any, ...]:
    """For arguments such as `shape` and `axis`, which take one integer or several."""
    return (x,) if is_scalar(x) else tuple(x)


def to_shape(shape: Any) -> tuple[Dim, ...]:
    return tuple(map(to_length, as_tuple(shape)))


def to_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    return normalize_axis_tuple(tuple(map(operator.index, as_tuple(axis))), ndim)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def to_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def to_inexact(x: Any) -> ArrayTracer:
    """As `to_array`, with integers and booleans converted to float64."""
    array = to_array(x)
    return array if array.dtype.kind == "f" else to_array(array.astype(float))


def unwrapped(x: Any) -> Any:
    """The number in a 0-d array, as most of NumPy returns it. Anything else as it is."""
    return x[()] if is_array(x) and not x.ndim else x


def empty(shape: Any, dtype: Any) -> ArrayTracer:
    """A traced buffer. It is zeroed, which later passes skip where they can."""
    return fresh(current().builder.full(lift(0, to_dtype(dtype)), to_shape(shape)))


def permuted(array: ArrayTracer, axes: Sequence[int | None]) -> ArrayTracer:
    """Axis `v` of the result is axis `axes[v]` of the array, or a new one. Others have length 1."""
    if list(axes) == list(range(array.ndim)):
        return array
    shape = [1 if axis is None else array.ir.shape[axis] for axis in axes]
    return view_of(array, Window.onto_axes(axes, shape, array.ndim))


def _may_be_one(n: Dim) -> bool:
    low, high = as_value(n).bounds
    return low <= 1 <= high


def require_same_length(m: Any, n: Any, what: str) -> None:
    require(m == n, ValueError, f"{what} do not match")


def require_same_shape(first: Sequence[Any], second: Sequence[Any], what: str) -> None:
    require_same_length(len(first), len(second), what)
    for m, n in zip(first, second):
        require_same_length(m, n, what)


def broadcast_shape(shapes: Sequence[Sequence[Dim]]) -> tuple[Dim, ...]:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            m = result[axis]
            if m == n or n == 1:
                continue
            if m == 1 or (isinstance(n, int) and not isinstance(m, int)):
                result[axis] = n
            elif _may_be_one(m):
                is_one = current().apply(arithmetic.equal, as_value(m), ONE)
                result[axis] = current().apply(arithmetic.select, is_one, as_value(n), as_value(m))
    return tuple(result)


def broadcast(array: ArrayTracer, shape: Sequence[Dim]) -> ArrayTracer:
    if array.ir.shape == tuple(shape):
        return array
    extra = len(shape) - array.ndim
    require(extra >= 0, ValueError, "an array has too many dimensions to be broadcast")
    steps = {}
    for axis, (n, target) in enumerate(zip(array.ir.shape, shape[extra:])):
        if n == target:
            steps[axis, extra + axis] = ONE
        elif n != 1:
            own, wanted = wrap_length(n), wrap_length(target)
            require(
                (own == wanted) | (own == 1), ValueError, "operands could not be broadcast together"
            )
            steps[axis, extra + axis] = lift(own != 1, INT)
    window = Window((ZERO,) * array.ndim, tuple(map(as_value, shape)), steps)
    return view_of(array, window, writeable=False)


def memory_order(arrays: Sequence[ArrayTracer]) -> list[int] | None:
    """The axes from slowest to fastest, as NumPy lays out a result. None if unknown."""
    shape = arrays[0].ir.shape
    order = list(range(len(shape)))
    if sum(n != 1 for n in shape) < 2:
        return order
    layouts = [array.layout for array in arrays if array.layout is not None]
    if len(layouts) < len(arrays):
        return order if any(array.is_contiguous for array in arrays) else None
    for i in reversed(range(len(order) - 1)):
        axis, place = order[i], i
        for k in range(i + 1, len(order)):
            other = order[k]
            votes = [abs(s[other]) > abs(s[axis]) for s in layouts if s[axis] and s[other]]
            if votes and shape[axis] != 1 and shape[other] != 1:
                if not all(votes):
                    break
                place = k
        order.insert(place, order.pop(i))
    return order


def dense_order(array: ArrayTracer) -> list[int] | None:
    """The order of axes, if there is one, in which the array is contiguous."""
    if array.layout is None:
        return None
    moving = [k for k, n in enumerate(array.ir.shape) if n != 1]
    strides, order = array.layout, list(range(array.ndim))
    for place, axis in zip(moving, sorted(moving, key=lambda k: -strides[k])):
        order[place] = axis
    dense = c_layout([array.ir.shape[k] for k in order])
    return order if all(strides[order[k]] == dense[k] for k in moving) else None


def in_memory_order(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an elementwise function, so that its result is laid out as NumPy's would be."""
    arrays = [x for x in operands if type(x) is ArrayTracer]
    order = memory_order(arrays) if arrays else []
    if order is None:
        return with_unknown_layout(function(*operands))
    if order == sorted(order):
        return function(*operands)
    result = function(*(permuted(x, order) if type(x) is ArrayTracer else x for x in operands))
    inverse = [order.index(axis) for axis in range(len(order))]
    return permuted(result, inverse) if type(result) is ArrayTracer else result.transpose(inverse)


def with_unknown_layout(result: Any, *sources: ArrayTracer) -> Any:
    """For results whose layout NumPy takes from sources that are not in C order."""
    in_c_order = sources and all(memory_order([x]) == list(range(x.ndim)) for x in sources)
    if type(result) is ArrayTracer and result.ndim > 1 and not in_c_order:
        result.layout = None
    return result


def copied(array: ArrayTracer, dtype: DType | None = None) -> Any:
    """A copy in C order."""
    trace = current()
    if not array.ndim:
        return wrap(trace.builder.full(lift(to_operand(array), dtype), ()))
    if dtype is not None and dtype != array.dtype:
        return wrap(lift(array, dtype))
    return wrap(trace.apply(arithmetic.copy, array.value))


def fitted(value: Any, shape: Sequence[Dim], dtype: DType) -> Value:
    """A value ready to be stored into a selection of this shape."""
    value = to_operand(value)
    if type(value) is ArrayTracer:
        extra = value.ndim - len(shape)
        for n in value.shape[: max(extra, 0)]:
            require(bool(shape) and n == 1, ValueError, "could not broadcast the input array")
        value = permuted(value, range(max(extra, 0), value.ndim))
        return lift(broadcast(value, shape), dtype)
    if dtype.kind in "iu" and isinstance(value, float | np.floating):
        require(np.abs(value) < 2.0**63, ValueError, "cannot convert this float to an integer")
    require_fit(value, dtype)
    return lift(value, dtype)


def destination(array: Any) -> Value:
    """The IR value through which to write to an array."""
    trace = current()
    if type(array) is np.ndarray:
        array = trace.adopt_buffer(array)
    if type(array) is np.ndarray and not array.size:
        array = to_array(array)
    if type(array) is not ArrayTracer:
        raise TypeError(f"cannot write traced values into a {array.__class__.__name__}")
    require(array.writeable, ValueError, "assignment destination is read-only")
    trace.will_write(array.value)
    return array.value


def is_same_view(a: Any, b: Any) -> bool:
    return type(a) is ArrayTracer and type(b) is ArrayTracer and a.ir is b.ir


def _writes_back(array: Any, value: Any) -> bool:
    """As `a[1:] += b` ends. A first write is kept, since it fails if the memory is read-only."""
    return is_same_view(array, value) and array.writeable and current().has_written(array.value)


def assign(array: Any, value: Any) -> Any:
    """`array[...] = value`"""
    if current().writes_directly(array):
        array[...] = value.peek("assignment") if is_traced(value) else value
    elif not _writes_back(array, value):
        target = destination(array)
        source = fitted(value, target.shape, target.dtype)
        if not current().stages and target.ndim == source.ndim == 1:  # see `check_assignments`
            source = as_numpy_reads(target, source)
        current().emit(memory.store, [target, source])
    return array


def into(out: Any, result: Any) -> Any:
    """Honours an `out=` argument."""
    out = out[0] if type(out) is tuple else out  # as NumPy hands it to a ufunc's methods
    if out is None:
        return result
    require_same_shape(out.shape, np.shape(result), "the shapes of `out` and the result")
    return assign(out, result)
