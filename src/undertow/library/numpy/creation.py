"""Making, copying and converting arrays."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from undertow.capture.interpreter import attributes
from undertow.capture.recording.marks import Marks
from undertow.ir import memory
from undertow.ir.arithmetic import stop_gradient
from undertow.ir.nodes import INT, DType
from undertow.library.arrays import (
    as_length,
    as_tuple,
    assign,
    copied,
    empty,
    fresh,
    in_memory_order,
    permuted,
    require_fit,
    require_same_shape,
    to_array,
    to_dtype,
    to_index,
    to_operand,
    to_order,
    to_shape,
)
from undertow.library.numpy import records
from undertow.library.numpy.indexing import arange
from undertow.library.numpy.object_arrays import boxed
from undertow.library.numpy.ufuncs import apply_primitive, choose
from undertow.library.registering import always, creates, without_values
from undertow.library.samples import INDICES, MATRIX, OTHER, SHORT, VECTOR, Expression
from undertow.primitives.elementary import revalued
from undertow.tracing.ir_lists import IRList
from undertow.tracing.joins import Array, Number
from undertow.tracing.journal import UNBOUND, forwarded
from undertow.tracing.registry import Case, overlay
from undertow.tracing.sequences import Range
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import holds_tracer, see, untraced
from undertow.tracing.trace import call, current, with_hooks
from undertow.tracing.tracers import (
    PYTHON_DTYPES,
    ArrayTracer,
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
from undertow.trees.subclasses import plain_array

MOST_PACKED = 64  # scalars in one operation


def require_cpu(device: Any) -> None:
    require(device in (None, "cpu"), ValueError, f'only the device "cpu" is allowed, not {device}')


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
    return in_memory_order(function, array) if order == "K" else function(array)


@creates(np.full, cases=[Case((2, 3), 0.7), Case((2, 3), SHORT, order="F")])
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Any:
    require_cpu(device)
    if dtype is not None and np.dtype(dtype) == object:
        made = boxed(np.empty([*map(operator.index, as_tuple(shape))], object))
        call(operator.setitem, made, ..., fill_value)
        return made
    if dtype is not None and np.dtype(dtype).names:
        made = records.filled(as_tuple(shape), np.dtype(dtype))
        if is_traced(fill_value) or type(fill_value) is not int or fill_value:
            call(operator.setitem, made, ..., fill_value)
        return made
    if to_order(order, "C") == "F":
        return assign(
            full(as_tuple(shape)[::-1], 0, dtype or to_array(fill_value).dtype).T, fill_value
        )
    fill = to_operand(fill_value)
    dtype = to_dtype(dtype) if dtype is not None else _dtype_of([fill])
    if is_array(fill):
        return assign(empty(shape, dtype), fill)
    require_fit(fill, dtype)
    return wrap(current().builder.full(lift(fill, dtype), to_shape(shape)))


def _filled(fill: int | None) -> Any:
    return lambda shape, dtype=None, order="C", **options: full(
        shape, fill, float if dtype is None else dtype, order, **options
    )


def _empty(shape: Any, dtype: Any = None, order: str = "C", **options: Any) -> Any:
    return _filled(None if np.dtype(dtype) == object else 0)(shape, dtype, order, **options)


creates(np.zeros, cases=[Case((2, 3)), Case(2, int, device="cpu")])(_filled(0))
creates(np.empty, cases=[Expression("target((2, 3)).shape")])(_empty)
creates(np.ones, cases=[Case((2, 3), np.float32, "F")])(_filled(1))


@overlay(np.full_like, cases=[Case(MATRIX, 0.7), Case(INDICES, 2, shape=(1, 2))])
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    a, order = to_array(a), to_order(order, "K")
    dtype = a.dtype if dtype is None else dtype
    if shape is not None:
        return full(shape, fill_value, dtype, "F" if order == "F" else "C")
    if is_scalar(fill_value):
        return _in_order(order, a, lambda like: full(like.shape, fill_value, dtype))
    return assign(full_like(a, 0, dtype, order), fill_value)


def _filled_like(fill: int) -> Any:
    return lambda a, *args, **options: full_like(a, fill, *args, **options)


without_values(np.empty_like, cases=[Expression("target(a).shape", a=MATRIX)])(_filled_like(0))
without_values(np.zeros_like, cases=[Case(MATRIX, int)])(_filled_like(0))
without_values(np.ones_like, cases=[Case(MATRIX)])(_filled_like(1))


@creates(np.arange, cases=[Case(3), Case(0.2, 1.7, 0.4)])
def arange_(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Any:
    require_cpu(device)
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(to_operand, (start, stop, 1 if step is None else step))
    own = np.result_type(_dtype_of([start, stop, step]), INT)
    if dtype is not None and own.kind == "f" and np.dtype(dtype) != own:
        return NotImplemented
    require(step != 0, ZeroDivisionError, "arange with a step of zero")
    if own.kind == "f":
        span, stride = without_gradient(stop - start), without_gradient(step)
        count = np.ceil((stop - start) / step)
        require(abs(count) < 2.0**63, ValueError, "arange: cannot compute length")
        count = np.maximum(count.astype(INT), span * np.sign(stride) > 0)  # even if it underflows
        step = choose(count > 1, (start + step) - start, 0)
    else:
        start, stop, step = map(to_index, (start, stop, step))
        count = stop - start if not is_traced(step) and step == 1 else -((start - stop) // step)
    values = arange(as_length(np.maximum(count, 0)))
    if holds_tracer((start, step)) or (start, step) != (0, 1):
        values = values * step + start
    return values.astype(own if dtype is None else dtype, copy=False)


def _from_items(items: Any, dtype: DType | None) -> Any:
    """An array from a nested sequence."""
    items = forwarded(see(items))
    if type(items) is IRList:
        return _from_ir_list(items, dtype)
    if type(items) is Range:
        return arange_(items.start, items.stop, items.step, dtype)
    if is_scalar(items) or is_array(items):
        return items
    if type(items) is collections.deque:
        current().cannot_stage("a deque is converted to an array")
        items = list(items)
    if not isinstance(items, list | tuple):
        convert = attributes.special_method(items, "__array__")
        if convert is not UNBOUND:
            return plain_array(call(convert))
        if type(items) is not range:
            current().cannot_stage(f"a {type(items).__name__} is converted to an array")
        current().will_read(items)
        if current().has_marks and items in Marks.of(current()):
            Marks.of(current()).refuse()
        return np.array(items, dtype)
    if not holds_tracer(items) and all(is_scalar(x) for x in items):
        return np.array(items, dtype)
    parts = [to_operand(_from_items(item, dtype)) for item in items]
    dtype = dtype or _dtype_of(parts)
    for part in parts:
        require_fit(part, dtype)
    if len(parts) <= MOST_PACKED and all(map(is_scalar, parts)):
        return fresh(current().apply(memory.pack, *(lift(part, dtype) for part in parts)))
    packs = [
        part.ir.made_by(memory.pack) if is_array(part) and not is_array(see(item)) else None
        for part, item in zip(parts, items)
    ]
    shape = np.shape(parts[0])
    for part in parts:
        require_same_shape(np.shape(part), shape, "the shapes of the items")
    if all(packs) and len(parts) * shape[0] <= MOST_PACKED:
        scalars = [lift(wrap(x), dtype) for op in packs if op for x in op.operands]
        return fresh(current().apply(memory.pack, *scalars)).reshape(len(parts), *shape)
    out = empty((len(parts), *shape), dtype)
    for i, part in enumerate(parts):
        out[i] = part
    return out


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
        require_same_shape(np.shape(item), out.shape[1:], "the shapes of the items")
        out[i] = item
    return out


@overlay(
    np.array,
    cases=[Case([[0.4, 2], [1.5, -0.3]]), Case([VECTOR, OTHER], ndmin=3), Case(MATRIX, order="F")],
)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if dtype is not None and np.dtype(dtype).kind == "O":
        return boxed(object)
    if dtype is not None and np.dtype(dtype).names:
        return records.from_items(object, np.dtype(dtype))
    dtype, order = None if dtype is None else to_dtype(dtype), to_order(order, "K")
    copy = None if getattr(copy, "name", None) == "IF_NEEDED" else copy
    is_new = not is_array(see(object)) and attributes.special_method(object, "__array__") is UNBOUND
    made = _from_items(object, dtype)
    result: Any = to_array(full((), made, dtype) if is_scalar(made) else made)
    fits = order in ("K", "A") or (result.T if order == "F" else result).is_contiguous
    if (copy and not is_new) or not fits or (dtype is not None and dtype != result.dtype):
        require(copy is not False, ValueError, "unable to avoid a copy while creating an array")
        source, result = result, _in_order(order, result, lambda x: copied(x, dtype))
        if (
            not copy
            and source.layout is None
            and source.dtype == result.dtype
            and is_traced(result)
        ):
            current().hazards.maybe_view(memory.root(result.ir))
    if result.ndim < ndmin:
        return permuted(to_array(result), [*[None] * (ndmin - result.ndim), *range(result.ndim)])
    return result


@overlay(
    np.asarray,
    np.asanyarray,
    cases=[Case((0.4, 2)), Expression("target(a, device='cpu').fill(b)", a=SHORT, b=0.3)],
)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Any:
    require_cpu(device)
    return array(a, dtype, copy=copy, order=order)


overlay(np.ascontiguousarray, cases=[Case(MATRIX.T)])(
    lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1)
)
overlay(np.asfortranarray, cases=[Case(MATRIX)])(
    lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1)
)
overlay(np.copy, cases=[Case(MATRIX)])(lambda a, order="K", subok=False: array(a, order=order))


@overlay(np.ndarray.copy, cases=[Case(MATRIX, "F")])
def copy_method(a: Any, order: str = "C") -> Any:
    return a if is_scalar(a) else array(a, order=to_order(order, "C"))


@always(np.ndarray.__deepcopy__, cases=[Expression("target(a, {})", a=MATRIX)])
def deep_copy(a: Any, memo: Any) -> Any:
    """The memo may hold tracers although the array is plain. An array of numbers never reads it."""
    return NotImplemented if a.dtype.hasobject else call(np.ndarray.copy, a, "K")


@overlay(np.ndarray.astype, np.astype, cases=[Case(VECTOR, np.float32), Case(VECTOR, int)])
def astype(
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    dtype = np.dtype(dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"cannot cast from {a.dtype} to {dtype} according to the rule {casting!r}")
    if is_scalar(a):
        return wrap(lift(a, to_dtype(dtype)))
    return array(a, dtype, copy=copy or None, order=order)


@overlay(np.ndarray.fill, cases=[Case(MATRIX, 0.3)])
def fill(a: Any, value: Any) -> None:
    require(np.ndim(value) == 0, ValueError, "setting an array element with a sequence")
    assign(a, value)


def _python_kind(dtype: DType) -> type:
    return {"b": bool, "f": float}.get(dtype.kind, int)


@overlay(np.ndarray.item, cases=[Case(MATRIX, 4), Case(MATRIX, 1, 0), Case(VECTOR[:1])])
def item(a: Any, *index: Any) -> Any:
    if is_array(a):
        require(bool(index) or a.size == 1, ValueError, "can only convert an array of size 1")
        index = index[0] if len(index) == 1 and type(index[0]) is tuple else index
        a = a[index] if len(index) > 1 else a.ravel()[index[0] if index else 0]
    kind = _python_kind(a.dtype)
    return wrap(lift(a, PYTHON_DTYPES[kind]), frozenset([kind]))


@overlay(np.ndarray.tolist, cases=[Case(MATRIX)])
@with_hooks
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if np.ndim(a) else item(a)


def without_gradient(x: Any) -> Any:
    """A copy of a traced number or array that has no derivative."""
    if not (current().stages and is_traced(x)):
        return np.copy(untraced(x)) if is_array(x) else untraced(x)
    if type(x) is ArrayTracer and not x.ndim:
        return to_array(without_gradient(to_operand(x)))
    if not (is_array(x) or x.value.is_inexact):
        return x
    return wrap(current().apply(stop_gradient, x.value), None if is_array(x) else x.kinds)


def with_value(x: Any, value: Any) -> Any:
    """The derivatives of `x`, around a `value` that is the same number, better computed."""
    if not is_traced(x):
        return value
    result = apply_primitive(revalued, x.dtype, to_operand(x), to_operand(value))
    if is_array(x):
        return to_array(result)
    return wrap(lift(result), x.kinds)
