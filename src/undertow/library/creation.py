"""Making, copying and converting arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.capture import access
from undertow.capture.calls import holds_tracer, see, untraced, with_hooks
from undertow.capture.joins import Array, Number
from undertow.capture.registry import Applies, overlay
from undertow.capture.sequences import IRList, Range
from undertow.capture.trace import CannotStage, current
from undertow.capture.tracers import (
    PYTHON_DTYPES,
    ArrayTracer,
    dispatch,
    is_array,
    is_scalar,
    is_traced,
    kind_dtype,
    kinds_of,
    lift,
    require,
    wrap,
    wrap_length,
)
from undertow.ir import memory
from undertow.ir.arithmetic import stop_gradient
from undertow.ir.nodes import INT, DType
from undertow.library.arrays import (
    as_tuple,
    assign,
    copied,
    empty,
    fresh,
    in_memory_order,
    permuted,
    require_same_length,
    to_array,
    to_dtype,
    to_length,
    to_operand,
    to_shape,
)
from undertow.library.indexing import arange

MOST_PACKED = 64  # scalars in one operation

creates = functools.partial(overlay, applies=Applies.WHEN_STAGING)


def _dtype_of(numbers: list[Any]) -> DType:
    """NumPy's choice for an array of these, whichever path they came by."""
    choices = [[x.dtype] if is_array(x) else [*map(kind_dtype, kinds_of(x))] for x in numbers]
    narrowest, widest = (
        np.result_type(*{pick(c, key=lambda d: d.num) for c in choices}) for pick in (min, max)
    )
    if narrowest != widest:
        raise CannotStage("this array holds integers or floats, depending on the path taken")
    return widest


def _in_order(order: Any, array: ArrayTracer, function: Any) -> Any:
    """Apply a function that makes a C-ordered array, for a result in the given order."""
    if order == "F" or (order == "A" and array.T.is_contiguous and not array.is_contiguous):
        return function(array.T).T
    return in_memory_order(function, array) if order in ("K", None) else function(array)


@creates(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    if order == "F":
        return assign(
            full(as_tuple(shape)[::-1], 0, dtype or to_array(fill_value).dtype).T, fill_value
        )
    fill = to_operand(fill_value)
    dtype = to_dtype(dtype) if dtype is not None else _dtype_of([fill])
    if is_array(fill):
        return assign(empty(shape, dtype), fill)
    return wrap(current().builder.full(lift(fill, dtype), to_shape(shape)))


def _filled(fill: int) -> Any:
    return lambda shape, dtype=None, order="C": full(
        shape, fill, float if dtype is None else dtype, order
    )


creates(np.zeros, np.empty)(_filled(0))
creates(np.ones)(_filled(1))


@overlay(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    a = to_array(a)
    dtype = a.dtype if dtype is None else dtype
    if shape is not None:
        return full(shape, fill_value, dtype, "F" if order == "F" else "C")
    if is_scalar(fill_value):
        return _in_order(order, a, lambda like: full(like.shape, fill_value, dtype))
    return assign(full_like(a, 0, dtype, order), fill_value)


def _filled_like(fill: int) -> Any:
    return lambda a, *args, **options: full_like(a, fill, *args, **options)


overlay(np.zeros_like, np.empty_like, applies=Applies.WITHOUT_VALUES)(_filled_like(0))
overlay(np.ones_like, applies=Applies.WITHOUT_VALUES)(_filled_like(1))


@creates(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = (arange(wrap_length(to_length(n))) for n in (N, N if M is None else M))
    return (rows[:, None] + k == columns).astype(dtype)


@creates(np.identity)
def identity(n: Any, dtype: Any = float) -> Any:
    return eye(n, dtype=dtype)


@creates(np.arange)
def arange_(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(to_operand, (start, stop, 1 if step is None else step))
    own = np.result_type(_dtype_of([start, stop, step]), INT)
    if dtype is not None and own.kind == "f" and np.dtype(dtype) != own:
        return NotImplemented
    require(step != 0, ZeroDivisionError, "arange with a step of zero")
    if own.kind == "f":
        count, step = np.ceil((stop - start) / step).astype(INT), (start + step) - start
    else:
        count = stop - start if not is_traced(step) and step == 1 else -((start - stop) // step)
    values = arange(wrap_length(to_length(np.maximum(count, 0))))
    if holds_tracer((start, step)) or (start, step) != (0, 1):
        values = values * step + start
    return values.astype(own if dtype is None else dtype, copy=False)


@overlay(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    start, stop = (to_operand(x) * 1.0 for x in (start, stop))
    count = wrap_length(to_length(num))
    intervals = count - 1 if endpoint else count
    step = (stop - start) / wrap(lift(np.maximum(intervals, 1)), frozenset([int]))
    index = arange(count)[(..., *[None] * np.ndim(step))]
    values = index.astype(np.result_type(step)) * step + start
    if endpoint:
        values = np.where((index == intervals) & (index > 0), stop, values)
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step) if retstep else values


def _from_items(items: Any, dtype: DType | None) -> Any:
    """An array from a nested sequence."""
    items = see(items)
    if type(items) is IRList:
        return _from_ir_list(items, dtype)
    if type(items) is Range:
        return arange_(items.start, items.stop, items.step, dtype)
    if is_scalar(items) or is_array(items):
        return items
    if not isinstance(items, list | tuple):
        if (
            convert := access.special_method(items, "__array__")
        ) is not access.UNBOUND and not current().is_concrete:
            return dispatch(convert)
        current().cannot_stage(f"a {type(items).__name__} is converted to an array") if type(
            items
        ) is not range else None
        return np.array(items, dtype)
    if not holds_tracer(items, depth=32) and all(is_scalar(x) for x in items):
        return np.array(items, dtype)
    parts = [to_operand(_from_items(item, dtype)) for item in items]
    dtype = dtype or _dtype_of(parts)
    if len(parts) <= MOST_PACKED and all(map(is_scalar, parts)):
        return fresh(current().apply(memory.pack, *(lift(part, dtype) for part in parts)))
    packs = [
        part.ir.made_by(memory.pack) if is_array(part) and not is_array(see(item)) else None
        for part, item in zip(parts, items)
    ]
    shape = np.shape(parts[0])
    for part in parts:
        _require_shape(part, shape)
    if all(packs) and len(parts) * shape[0] <= MOST_PACKED:
        scalars = [lift(wrap(x), dtype) for op in packs if op for x in op.operands]
        return fresh(current().apply(memory.pack, *scalars)).reshape(len(parts), *shape)
    out = empty((len(parts), *shape), dtype)
    for i, part in enumerate(parts):
        out[i] = part
    return out


def _require_shape(part: Any, shape: tuple[Any, ...]) -> None:
    require(
        np.ndim(part) == len(shape), ValueError, "the requested array has an inhomogeneous shape"
    )
    for m, n in zip(np.shape(part), shape):
        require_same_length(m, n, "the shapes of the items")


def _from_ir_list(items: IRList, dtype: DType | None) -> Any:
    form = items.form
    if isinstance(form, Number):
        return _fill_from_list(empty(items.length, dtype or form.dtype), items)
    first = form if isinstance(form, Array) and None not in form.shape else to_array(items[0])
    require(items.length > 0, ValueError, "an empty list has no item shape")
    shape = [n if is_traced(n) else wrap_length(n) for n in first.shape]
    return _fill_from_list(empty((items.length, *shape), dtype or first.dtype), items)


@with_hooks
def _fill_from_list(out: Any, items: Any) -> Any:
    for i in range(len(out)):
        item = to_operand(items[i])
        _require_shape(item, out.shape[1:])
        out[i] = item
    return out


@overlay(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    dtype = None if dtype is None else to_dtype(dtype)
    copy = None if getattr(copy, "name", None) == "IF_NEEDED" else copy
    is_new = not is_array(see(object))
    made = _from_items(object, dtype)
    result = full((), made, dtype) if is_scalar(made) else to_array(made)
    result = to_array(result)
    fits = order in ("K", "A", None) or (result.T if order == "F" else result).is_contiguous
    if (copy and not is_new) or not fits or (dtype is not None and dtype != result.dtype):
        require(copy is not False, ValueError, "unable to avoid a copy while creating an array")
        source, result = result, _in_order(order, result, lambda x: copied(x, dtype))
        if (
            not copy
            and source.layout is None
            and source.dtype == result.dtype
            and is_traced(result)
        ):
            current().ambiguous_views.append(memory.root(result.ir))
    if result.ndim < ndmin:
        return permuted(to_array(result), [*[None] * (ndmin - result.ndim), *range(result.ndim)])
    return result


@overlay(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


overlay(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
overlay(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
overlay(np.copy)(lambda a, order="K", subok=False: array(a, order=order))


@overlay(np.ndarray.copy)
def copy_method(a: Any, order: str = "C") -> Any:
    return a if is_scalar(a) else array(a, order=order)


@overlay(np.ndarray.astype, np.astype)
def astype(
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {a.dtype} to {dtype} according to the rule {casting!r}")
    if is_scalar(a):
        return wrap(lift(a, to_dtype(dtype)))
    return array(a, dtype, copy=copy or None, order=order)


@overlay(np.ndarray.fill)
def fill(a: Any, value: Any) -> None:
    require(np.ndim(value) == 0, ValueError, "setting an array element with a sequence")
    assign(a, value)


def _python_kind(dtype: DType) -> type:
    return {"b": bool, "f": float}.get(dtype.kind, int)


@overlay(np.ndarray.item)
def item(a: Any, *index: Any) -> Any:
    if is_array(a):
        require(bool(index) or a.size == 1, ValueError, "can only convert an array of size 1")
        a = a[index] if len(index) > 1 else a.ravel()[index[0] if index else 0]
    kind = _python_kind(a.dtype)
    return wrap(lift(a, PYTHON_DTYPES[kind]), frozenset([kind]))


@overlay(np.ndarray.tolist)
@with_hooks
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if np.ndim(a) else item(a)


@overlay(np.meshgrid)
def meshgrid(*vectors: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> Any:
    require(indexing in ("xy", "ij"), ValueError, "indexing must be 'xy' or 'ij'")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids: Any = [
        permuted(
            to_array(to_array(x).ravel()), [0 if k == axis else None for k in range(len(axes))]
        )
        for x, axis in zip(vectors, axes)
    ]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


def without_gradient(x: Any) -> Any:
    """A copy of a traced number or array that has no derivative."""
    if current().is_concrete:
        return np.copy(untraced(x)) if is_array(x) else untraced(x)
    if type(x) is ArrayTracer and not x.ndim:
        return to_array(without_gradient(to_operand(x)))
    return wrap(current().apply(stop_gradient, x.value), None if is_array(x) else x.kinds)
