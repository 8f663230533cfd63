"""Selecting and writing elements by masks and flat indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.ir.nodes import BOOL, INT
from undertow.library.arrays import (
    assign,
    into,
    require_same_length,
    to_array,
    to_operand,
    unwrapped,
)
from undertow.library.numpy import creation
from undertow.library.numpy.gathering import Flat, within
from undertow.library.numpy.indexing import arange, setitem
from undertow.library.numpy.overlaps import require_read_first
from undertow.library.numpy.ufuncs import choose, common_dtype
from undertow.library.samples import GAPPY, INDICES, MASK, MATRIX, OTHER, SHORT, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.stand_ins import untraced
from undertow.tracing.tracers import require


@overlay(np.select, cases=[Case([MASK, VECTOR > 0.6], [VECTOR, 0.3], OTHER), Case([True], [0.3])])
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    pairs = [(to_array(mask), to_operand(x)) for mask, x in zip(condlist, choicelist, strict=True)]
    require(len(pairs) > 0, ValueError, "select with an empty condition list is not possible")
    dtype = common_dtype(to_operand(default), *(x for _, x in pairs))
    result = to_array(default).astype(dtype)
    for mask, x in reversed(pairs):
        if mask.dtype != BOOL:
            raise TypeError("the conditions should be boolean arrays")
        result = choose(mask, x, result)
    return to_array(result)


@overlay(
    np.choose,
    cases=[Case(INDICES, [VECTOR[:4], 0.3, OTHER[:4]], mode="wrap"), Case([1, 0, 1], MATRIX)],
)
def choose_by_index(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    choices = [to_operand(x) for x in choices]
    index = within(to_array(a).astype(INT), len(choices), mode)
    require(
        np.all((index >= 0) & (index < len(choices))), ValueError, "invalid entry in choice array"
    )
    return into(out, unwrapped(select([index == k for k in range(len(choices))], choices, False)))


@overlay(np.ndarray.choose, cases=[Case(INDICES // 2, [VECTOR[:4], OTHER[:4]])])
def choose_method(a: Any, *choices: Any, **options: Any) -> Any:
    return choose_by_index(a, choices[0] if len(choices) == 1 else choices, **options)


@overlay(np.compress, cases=[Case([0, 1, 1], MATRIX, axis=1), Case(MASK, MATRIX)])
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    require(to_array(condition).ndim == 1, ValueError, "condition must be a 1-d array")
    return np.take(to_array(a), np.flatnonzero(to_array(condition)), axis, out)


overlay(np.ndarray.compress, cases=[Case(VECTOR, MASK)])(
    lambda a, condition, *args, **options: compress(condition, a, *args, **options)
)
overlay(np.extract, cases=[Case(MATRIX > 0, MATRIX)])(
    lambda condition, arr: compress(to_array(condition).ravel(), arr)
)


def _write_flat(array: Any, positions: Any, values: Any) -> None:
    """Values that are too few repeat."""
    values = to_array(values).ravel()
    is_enough = (values.size > 0) | (positions.size == 0)
    require(is_enough, CheckFailed, "there are no values to write")
    array = np.atleast_1d(array)
    setitem(
        array, Flat(to_array(array)).key(positions), values[arange(positions.size) % values.size]
    )


@overlay(
    np.put,
    np.ndarray.put,
    cases=[Case(MATRIX, [5, 0, -2], SHORT[:2]), Case(VECTOR, 7, 0.3, mode="clip")],
)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    _write_flat(a, within(to_array(ind).ravel(), a.size, mode), v)


def _marked(a: Any, mask: Any) -> Any:
    mask = to_array(mask)
    require_same_length(mask.size, a.size, "the sizes of the mask and the array")
    return np.flatnonzero(mask)


@overlay(np.place, cases=[Case(VECTOR, MASK, SHORT[:2]), Case(np.array(0.7), True, 0.3)])
def place(arr: Any, mask: Any, vals: Any) -> None:
    require_read_first(arr, [vals], lambda a, x: np.place(a, untraced(mask), x))
    _write_flat(arr, _marked(arr, mask), vals)


@overlay(np.putmask, cases=[Case(VECTOR, MASK, SHORT), Case(MATRIX, MATRIX > 0, 0.3)])
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    positions, values = _marked(a, mask), to_array(values).ravel()
    _write_flat(a, positions, values[positions % values.size])


@overlay(
    np.nan_to_num,
    cases=[
        Case(GAPPY, nan=0.3),
        Case(np.array([np.inf, 0.5, -np.inf]), False, posinf=2, neginf=-3),
    ],
)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = to_array(creation.array(x, copy=copy or None))
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        high, low = (
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        assign(x, choose(x != x, nan, choose(x == np.inf, high, choose(x == -np.inf, low, x))))
    return unwrapped(x)
