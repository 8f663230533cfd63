"""Allocation, views, loads, stores and lists. Indices are checked before they get here."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.ir.arithmetic import add, multiply
from undertow.ir.nodes import (
    INT,
    LENGTH_BOUNDS,
    ONE,
    ZERO,
    Dim,
    Effect,
    Emits,
    Op,
    Primitive,
    Trait,
    Type,
    Value,
    array_or_scalar,
    array_type,
    as_dim,
    as_value,
    constant,
)

dim = Primitive(
    "dim",
    lambda array, axis: np.int64(array.shape[axis]),
    lambda array, axis: Type(INT),
    Effect.VIEW,
    cheap=True,
    simplify=lambda builder, array, axis: None if (n := array.shape[axis]) is None else as_value(n),
    bounds=lambda array: LENGTH_BOUNDS,
)

full: Primitive = Primitive(
    "full",
    lambda fill, *shape: np.full(shape, fill),
    lambda fill, *shape: array_type(fill.dtype, [as_dim(n) for n in shape]),
    cheap=True,
    jvp=lambda out, operands, tangents: full(tangents[0], *operands[1:]),
    transpose=lambda cotangent, index, operands: np.sum(cotangent),
    traits=Trait.EXACT | Trait.ONLY_ADDS,
    cases=[(1.5, 2, 3)],
)
iota = Primitive(
    "iota",
    lambda length: np.arange(length, dtype=INT),
    lambda length: array_type(INT, [as_dim(length)]),
    cheap=True,
    traits=Trait.EXACT,
    cases=[(4,)],
)
literal = Primitive(
    "literal",
    lambda data: data.copy(),
    lambda data: array_type(data.dtype, data.shape),
    cheap=True,
    traits=Trait.EXACT,
)
pack: Primitive = Primitive(
    "pack",
    lambda *scalars: np.array(scalars),
    lambda *scalars: array_type(scalars[0].dtype, [len(scalars)]),
    cheap=True,
    jvp=lambda out, operands, tangents: pack(
        *(out.dtype.type(0) if tangent is None else tangent for tangent in tangents)
    ),
    transpose=lambda cotangent, index, operands: cotangent[index],
    traits=Trait.EXACT | Trait.ONLY_ADDS,
    cases=[(1.0, -2.0, 3.0)],
)


@dataclass(frozen=True)
class Window:
    """An affine map from the indices of a view to those of its base.

    Index `j` of the view is, on base axis `b`, `offsets[b]` plus `step * j[v]` for every
    `(b, v)` in `steps`. Slices, transposes, new axes, broadcasts and diagonals are all of
    this form.
    """

    offsets: tuple[Value, ...]
    shape: tuple[Value, ...]
    steps: dict[tuple[int, int], Value]

    @staticmethod
    def of(op: Op) -> Window:
        rank, links = op.operands[0].ndim, op.attributes["links"]
        offsets, shape, steps = split_view_operands(op.operands[1:], rank, links)
        return Window(tuple(offsets), tuple(shape), dict(zip(links, steps)))

    @staticmethod
    def onto_axes(axes: Sequence[int | None], shape: Sequence[Dim], rank: int) -> Window:
        """View axis `v` runs along base axis `axes[v]`, or along none."""
        steps = {(b, v): ONE for v, b in enumerate(axes) if b is not None}
        return Window((ZERO,) * rank, tuple(map(as_value, shape)), steps)

    @staticmethod
    def strided(offset: int, strides: Sequence[int], shape: Sequence[Dim]) -> Window:
        """Onto a flat buffer."""
        steps = {(0, v): constant(stride) for v, stride in enumerate(strides)}
        return Window((constant(offset),), tuple(map(as_value, shape)), steps)

    def within(self, outer: Window, builder: Emits) -> Window:
        """This window onto a view, as a window onto that view's base."""
        offsets = list(outer.offsets)
        steps: dict[tuple[int, int], Value] = {}
        for (b, middle), step in outer.steps.items():
            if self.offsets[middle] is not ZERO:
                shift = builder.apply(multiply, step, self.offsets[middle])
                offsets[b] = builder.apply(add, offsets[b], shift)
            for (axis, v), inner in self.steps.items():
                if axis == middle:
                    both = builder.apply(multiply, step, inner)
                    steps[b, v] = builder.apply(add, steps.get((b, v), ZERO), both)
        return Window(tuple(offsets), self.shape, steps)

    def whole_axes(self, base: Value) -> list[int | None] | None:
        """The base axis behind each view axis, if this only permutes and broadcasts."""
        axes: list[int | None] = [None] * len(self.shape)
        for (b, v), step in self.steps.items():
            if step is not ONE or axes[v] is not None or b in axes:
                return None
            if self.shape[v] is not as_value(base.shape[b]):
                return None
            axes[v] = b
        covered = all(b in axes or n == 1 for b, n in enumerate(base.shape))
        return axes if covered and all(offset is ZERO for offset in self.offsets) else None

    @property
    def is_injective(self) -> bool:
        """Whether distinct indices surely name distinct elements."""
        bases = [b for b, _ in self.steps]
        moving = {
            v
            for (b, v), step in self.steps.items()
            if bases.count(b) == 1 and not step.bounds[0] <= 0 <= step.bounds[1]
        }
        return all(v in moving or n is ONE for v, n in enumerate(self.shape))

    def apply(self, builder: Emits, base: Value) -> Value:
        if inner := base.made_by(view):
            return self.within(Window.of(inner), builder).apply(builder, inner.operands[0])
        if len(self.shape) == base.ndim and self.whole_axes(base) == list(range(base.ndim)):
            return base
        links = tuple(sorted(link for link, step in self.steps.items() if step is not ZERO))
        steps = (self.steps[link] for link in links)
        return builder.apply(view, base, *self.offsets, *self.shape, *steps, links=links)


def split_view_operands(
    numbers: Sequence[Any], rank: int, links: Sequence[tuple[int, int]]
) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
    """The offsets, the shape and the steps."""
    end = len(numbers) - len(links)
    return numbers[:rank], numbers[rank:end], numbers[end:]


def _view(base: Any, *numbers: int, links: Sequence[tuple[int, int]]) -> Any:
    offsets, shape, steps = split_view_operands(numbers, base.ndim, links)
    strides = [0] * len(shape)
    for (b, v), step in zip(links, steps):
        strides[v] += step * base.strides[b]
    corner = base[(*(slice(offset, None) for offset in offsets), ...)]
    return as_strided(corner, shape, strides)


def _view_type(base: Value, *numbers: Value, links: Sequence[tuple[int, int]]) -> Type:
    _, shape, _ = split_view_operands(numbers, base.ndim, links)
    return array_type(base.dtype, [as_dim(n) for n in shape])


view = Primitive("view", _view, _view_type, Effect.VIEW, cheap=True, traits=Trait.ONLY_ADDS)

# A view of a contiguous array. Of any other it is a copy, which capture allows only where
# nothing writes to either.
reshape: Primitive = Primitive(
    "reshape",
    lambda array, *shape: array.reshape(shape),
    lambda array, *shape: array_type(array.dtype, [as_dim(n) for n in shape]),
    Effect.VIEW,
    cheap=True,
    transpose=lambda cotangent, index, operands: reshape(cotangent.copy(), *operands[0].shape),
    traits=Trait.ONLY_ADDS,
)


def root(value: Value) -> Value:
    """What `value` is a view of."""
    while value.op is not None and value.op.primitive in (view, reshape):
        value = value.op.operands[0]
    return value


# Loads and stores take indices for the leading axes: scalars, or integer arrays of one shape.


def selection_shape(array: Value, indices: Sequence[Value]) -> tuple[Dim, ...]:
    leading = next((index.shape for index in indices if index.is_array), ())
    return leading + array.shape[len(indices) :]


def _selection_type(array: Value, *indices: Value) -> Type:
    return array_or_scalar(array.dtype, selection_shape(array, indices))


def _load(array: Any, *indices: Any) -> Any:
    selected = array[indices]
    return (
        selected.copy()
        if selected.base is not None or not selected.flags.c_contiguous
        else selected
    )


def _store(array: Any, value: Any, *indices: Any) -> None:
    if isinstance(value, np.ndarray) and np.may_share_memory(array, value):
        value = value.copy()
    array[indices] = value


def _accumulate(array: Any, value: Any, *indices: Any) -> None:
    if repeats_elements(array):
        _accumulate_repeated(array, value, indices)
    elif any(isinstance(index, np.ndarray) for index in indices):
        np.add.at(array, indices, value)
    elif indices:
        array[indices] += value
    else:
        array += value


def repeats_elements(array: Any) -> bool:
    if array.flags.forc:
        return False
    reach = 0
    for stride, n in sorted(zip(map(abs, array.strides), array.shape)):
        if n > 1 and stride <= reach:
            return True
        reach += stride * (n - 1)
    return False


def _overlapping_axis(array: Any) -> int:
    """The shortest axis whose steps fall among another's, or else the shortest of all."""
    moving = [k for k in range(array.ndim) if array.shape[k] > 1]
    steps, shape = [abs(stride) for stride in array.strides], array.shape
    pairs = itertools.permutations(moving, 2)
    guilty = [k for i, j in pairs if steps[i] <= steps[j] < steps[i] * shape[i] for k in (i, j)]
    return min(guilty or moving, key=lambda k: shape[k])


def _accumulate_repeated(array: Any, value: Any, indices: tuple[Any, ...]) -> None:
    """Add to a view in which several indices name one element."""
    still = tuple(axis for axis, stride in enumerate(array.strides) if stride == 0)
    once = array[tuple(slice(1 if axis in still else None) for axis in range(array.ndim))]
    if not indices and not repeats_elements(once):
        once += np.broadcast_to(value, array.shape).sum(still, keepdims=True)
    elif not indices:  # sliding windows: at one place in the window they are all apart
        axis, terms = _overlapping_axis(array), np.broadcast_to(value, array.shape)
        for part, term in zip(np.moveaxis(array, axis, 0), np.moveaxis(terms, axis, 0)):
            _accumulate(part, term)
    else:
        grids = np.indices(array.shape)
        np.add.at(array, tuple(grid[indices] for grid in grids), value)


def _take(array: Any, *indices: Any) -> Any:
    taken = array[indices]
    flat = np.ravel_multi_index(np.broadcast_arrays(*indices), array.shape[: len(indices)])
    _, from_the_end = np.unique(flat.ravel()[::-1], return_index=True)
    is_last = np.zeros(flat.size, bool)
    is_last[flat.size - 1 - from_the_end] = True
    taken[~is_last.reshape(flat.shape)] = 0
    array[indices] = 0
    return np.ascontiguousarray(taken)


def _nothing(*operands: Value) -> tuple[()]:
    return ()


load = Primitive("load", _load, _selection_type, cheap=True, traits=Trait.EXACT | Trait.ONLY_ADDS)
# The value is read in full before anything is written. Of repeated indices the last wins.
store = Primitive("store", _store, _nothing, Effect.WRITE)
# Adds to the elements. Repeated indices and repeated elements of a view all count.
accumulate = Primitive("accumulate", _accumulate, _nothing, Effect.WRITE)
# The transpose of a store at index arrays: loads and zeroes, last index first.
take = Primitive("take", _take, _selection_type, Effect.WRITE, traits=Trait.ONLY_ADDS)

# Lists hold scalars by value and arrays by reference. The reverse sweep's tapes are lists.
new_list = Primitive("new_list", list, traits=Trait.ONLY_ADDS)
append = Primitive("append", list.append, _nothing, Effect.WRITE)
pop = Primitive("pop", list.pop, effect=Effect.WRITE, traits=Trait.ONLY_ADDS)
get_item = Primitive("get_item", list.__getitem__, traits=Trait.EXACT | Trait.ONLY_ADDS)
set_item = Primitive(
    "set_item", lambda items, value, i: items.__setitem__(i, value), _nothing, Effect.WRITE
)
length = Primitive(
    "length",
    lambda items: np.int64(len(items)),
    lambda items: Type(INT),
    bounds=lambda items: LENGTH_BOUNDS,
    traits=Trait.EXACT,
)
