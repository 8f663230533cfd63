"""Subscripts of arrays, and the functions that gather and scatter."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.interpreter import operations
from undertow.ir import memory
from undertow.ir.arithmetic import add, less, maximum, minimum, select, subtract
from undertow.ir.memory import Window
from undertow.ir.nodes import BOOL, INT, ONE, ZERO, Dim, Value, as_value, constant
from undertow.library.arrays import (
    assign,
    broadcast,
    broadcast_shape,
    destination,
    fitted,
    fresh,
    permuted,
    require_same_shape,
    to_array,
    to_operand,
    with_unknown_layout,
)
from undertow.library.numpy.overlaps import require_read_first
from undertow.library.numpy.ufuncs import choose
from undertow.library.samples import CUBE, INDICES, MASK, MATRIX, OTHER, SHORT, VECTOR, Expression
from undertow.tracing.ir_lists import IRList, checked_index
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import holds_tracer, see, untraced
from undertow.tracing.trace import current, with_hooks
from undertow.tracing.tracers import (
    ArrayTracer,
    is_array,
    is_scalar,
    is_traced,
    lift,
    require,
    view_of,
    wrap,
)


def _integer(x: Any) -> Any:
    x = to_operand(x) if is_array(x) else x
    if not is_traced(x):
        return operator.index(x)
    if x.dtype.kind not in "iub" or x.ndim:
        raise TypeError("slice indices must be integers or None")
    return x


def slice_span(key: slice, n: Dim) -> tuple[Value, Value, int]:
    """The first position, the count and the step."""
    step = 1 if key.step is None else operator.index(key.step)
    ends = [None if end is None else _integer(end) for end in (key.start, key.stop)]
    if isinstance(n, int) and not any(map(is_traced, ends)):
        positions = range(n)[ends[0] : ends[1] : step]
        return constant(positions.start if positions else 0), constant(len(positions)), step
    require(step != 0, ValueError, "slice step cannot be zero")
    apply, size = current().apply, as_value(n)

    def position(end: Any) -> Value:
        value = lift(end, INT)
        return apply(select, apply(less, value, ZERO), apply(add, value, size), value)

    # Each end is clipped on one side only: past the other, the slice is empty anyway.
    floor, ceiling = (ZERO, size) if step > 0 else (constant(-1), apply(subtract, size, ONE))
    low, high = ends if step > 0 else ends[::-1]
    low = floor if low is None else apply(maximum, position(low), floor)
    high = ceiling if high is None else apply(minimum, position(high), ceiling)
    count = apply(maximum, apply(subtract, high, low), ZERO)
    if abs(step) > 1:
        count = lift((wrap(count) + (abs(step) - 1)) // abs(step))
    return low if step > 0 else high, count, step


def _index_array(index: Any, n: Any) -> ArrayTracer:
    """Positions from 0, checked."""
    if index.dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    index = index.astype(INT, copy=False)
    if current().checks_indices:
        require(np.all((index >= -n) & (index < n)), IndexError, "an index is out of bounds")
        index = np.where(index < 0, index + n, index)
    return to_array(index)


def _entries(array: ArrayTracer, key: Any) -> list[Any]:
    """One entry for each axis, and None for each new one. Masks become index arrays."""
    entries = []
    for entry in key if type(key) is tuple else (key,):
        if isinstance(entry, list | tuple | range):
            entry = (
                to_array(entry)
                if holds_tracer(entry)
                else np.array(entry, None if len(entry) else INT)
            )
        entries.append(to_operand(entry) if is_array(entry) and not entry.ndim else entry)
    is_mask = [is_array(entry) and entry.dtype == BOOL for entry in entries]
    taken = sum(
        e.ndim if mask else e is not None and e is not ... for e, mask in zip(entries, is_mask)
    )
    if taken > array.ndim or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"too many indices for an array of {array.ndim} dimensions")
    expanded: list[Any] = []
    for entry, mask in zip(entries, is_mask):
        if mask:
            axis = sum(e is not None and e is not ... for e in expanded)
            for m, n in zip(entry.shape, array.shape[axis:]):
                require(m == n, IndexError, "a boolean index does not match the array")
            expanded += np.nonzero(entry)
        else:
            expanded += [..., *[slice(None)] * (array.ndim - taken)] if entry is ... else [entry]
    return expanded + [slice(None)] * (array.ndim - taken) * all(e is not ... for e in entries)


def _is_one_boolean(x: Any) -> bool:
    return isinstance(x, bool | np.bool_) or (is_array(x) and x.dtype == BOOL and not x.ndim)


def _with_new_axis(entry: Any) -> list[Any]:
    """What keeps the axes that this entry takes, or makes the one that a boolean needs."""
    if entry is None or entry is ... or _is_one_boolean(entry):
        return [] if entry is None else [... if entry is ... else None]
    is_mask = isinstance(entry, np.ndarray | list | tuple) and to_array(entry).dtype == BOOL
    return [slice(None)] * (to_array(entry).ndim if is_mask else 1)


@dataclass
class Selection:
    """`array[key]` as leading indices into a view. NumPy puts their axes at `position`."""

    array: ArrayTracer
    indices: list[Value]
    position: int = 0

    @staticmethod
    def of(array: ArrayTracer, key: Any) -> Selection:
        given = key if type(key) is tuple else (key,)
        if any(map(_is_one_boolean, given)):  # each is a mask for a new axis
            array = array[tuple(x for entry in given for x in _with_new_axis(entry))]
            key = tuple(to_array(x)[None] if _is_one_boolean(x) else x for x in given)
        entries = _entries(array, key)
        offsets: list[Value] = []
        shape: list[Value] = []
        steps: dict[tuple[int, int], Value] = {}
        gathered: dict[int, ArrayTracer] = {}  # by axis of the view
        advanced = []  # the entry's number, and how many axes of the view precede it
        for number, entry in enumerate(entries):
            axis = len(offsets)
            if entry is None:
                shape.append(ONE)
            elif isinstance(entry, slice):
                first, count, step = slice_span(entry, array.ir.shape[axis])
                steps[axis, len(shape)] = constant(step)
                offsets.append(first)
                shape.append(count)
            elif is_array(entry):
                advanced.append((number, len(shape)))
                gathered[len(shape)] = _index_array(entry, array.shape[axis])
                steps[axis, len(shape)] = ONE
                offsets.append(ZERO)
                shape.append(as_value(array.ir.shape[axis]))
            elif entry is not ...:
                if isinstance(entry, float | np.floating | str):
                    raise IndexError("only integers, slices, ellipsis and arrays are valid indices")
                advanced.append((number, len(shape)))
                offsets.append(checked_index(_integer(entry), array.shape[axis]))
        if not shape and all(entry is not ... for entry in entries):
            return Selection(array, offsets)
        view = view_of(array, Window(tuple(offsets), tuple(shape), steps))
        if not gathered:
            return Selection(view, [], -1)
        common = broadcast_shape([index.ir.shape for index in gathered.values()])
        indices = [broadcast(index, common).value for index in gathered.values()]
        leading = permuted(view, [*gathered, *(v for v in range(view.ndim) if v not in gathered)])
        are_adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
        return Selection(leading, indices, advanced[0][1] if are_adjacent else 0)

    @property
    def is_view(self) -> bool:
        return self.position < 0

    def numpy_axes(self) -> list[int]:
        """For each axis of NumPy's result, the axis of the load's."""
        rank = self.indices[0].ndim if self.indices else 0
        rest = list(range(rank, rank + self.array.ndim - len(self.indices)))
        return [*rest[: self.position], *range(rank), *rest[self.position :]]

    def load(self) -> Any:
        if self.is_view:
            return self.array
        result = wrap(current().apply(memory.load, self.array.value, *self.indices))
        return (
            with_unknown_layout(result.transpose(self.numpy_axes()), self.array)
            if np.ndim(result) > 1
            else result
        )

    def write(self, primitive: Any, value: Any) -> None:
        target = destination(self.array)
        axes, shape = self.numpy_axes(), memory.selection_shape(target, self.indices)
        fitting = fitted(value, [shape[axis] for axis in axes], target.dtype)
        if fitting.is_array:
            fitting = permuted(
                fresh(fitting), [axes.index(axis) for axis in range(len(axes))]
            ).value
        current().emit(primitive, [target, fitting, *self.indices])


@overlay(
    operator.getitem,
    np.ndarray.__getitem__,
    cases=[
        Case(CUBE, (1, slice(None, None, -2), None)),
        Case(CUBE, ([0, 1], ..., [3, 1])),
        Case(VECTOR, MASK),
        Case(CUBE, (..., True, None, -1)),
        Case(MATRIX, (False, 1)),
        Expression("target(x, x > 0), target(a, x < 0), target(a, True)", x=np.array(0.3), a=SHORT),
    ],
)
def getitem(array: Any, key: Any) -> Any:
    if not (is_array(array) or is_traced(array)):
        return operations.item(array, key)
    selection = Selection.of(to_array(array), key)
    if selection.is_view and any(map(is_array, key if type(key) is tuple else (key,))):
        return selection.array.copy("K")  # even an index array of no dimensions makes a copy
    return selection.load()


@overlay(
    operator.setitem,
    np.ndarray.__setitem__,
    cases=[
        Case(VECTOR, INDICES, OTHER[:4]),
        Case(VECTOR, MASK, 0.3),
        Case(SHORT, np.array(True), OTHER[:3]),
        Case(SHORT, False, 0.3),
        Case(MATRIX, (..., 1), SHORT[:2]),
    ],
)
def setitem(array: Any, key: Any, value: Any) -> None:
    if not isinstance(array, np.ndarray):
        return operations.set_item(array, key, value)
    if current().writes_directly(array):
        array[untraced(key)] = untraced(value)
        return None
    array = _traced_buffer(array)
    if is_array(key) and key.dtype == BOOL and key.ndim == array.ndim and is_scalar(value):
        for m, n in zip(key.shape, array.shape):
            require(m == n, IndexError, "a boolean index does not match the array")
        assign(array, choose(key, wrap(fitted(value, (), array.dtype)), array))
        return None
    selection = Selection.of(array, key)
    if selection.is_view:
        _assign_items(selection.array, value)
        return None
    masks = [x for x in (key if type(key) is tuple else (key,)) if is_array(x) and x.dtype == BOOL]
    if masks and masks[0].ndim == array.ndim:
        require_read_first(array, [value], lambda a, x: operator.setitem(a, untraced(key), x))
    selection.write(memory.store, value)
    return None


def _holds_arrays(items: Any) -> bool:
    if type(items) is IRList:
        return any(type.is_array for type in items.form.types())
    is_sequence = type(items) in (list, tuple)
    return is_sequence and any(is_array(x) or _holds_arrays(x) for x in map(see, items))


def _assign_items(array: ArrayTracer, value: Any) -> None:
    """NumPy writes a list of rows one by one, unless it broadcasts. A row may be the target's."""
    value = see(value)
    whole = to_array(value) if _holds_arrays(value) else None
    if (
        whole is None
        or whole.ndim != array.ndim
        or any(n == 1 != m for m, n in zip(array.ir.shape, whole.ir.shape))
    ):
        assign(array, value if whole is None else whole)
        return
    require_same_shape(array.shape, whole.shape, "the shapes of an array and a list")
    if type(value) is IRList:
        _assign_by_loop(array, value)
    else:
        for i, item in enumerate(value):
            _assign_items(array[i, ...], item)


@with_hooks
def _assign_by_loop(array: Any, items: Any) -> None:
    for i in range(len(array)):
        _assign_items(array[i, ...], items[i])


def _traced_buffer(array: Any) -> ArrayTracer:
    return ArrayTracer(destination(array), None) if type(array) is not ArrayTracer else array


def add_at(array: Any, key: Any, value: Any) -> None:
    """`array[key] += value`, in which repeated indices all count."""
    selection = Selection.of(_traced_buffer(array), key)
    selection.position = max(selection.position, 0)
    selection.write(memory.accumulate, value)


def arange(n: Any) -> Any:
    return wrap(current().apply(memory.iota, lift(n, INT)))
