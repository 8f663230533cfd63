"""Conversions and checks that the operations share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Sizes: TypeAlias = int | Sequence[int]  # one for every axis, or one for each


def as_floats(x: ArrayLike) -> Array:
    array = np.asarray(x)
    return array.astype(float) if array.dtype.kind in "biu" else array


def with_shape(name: str, x: ArrayLike, shape: Shape) -> Array:
    """NumPy would broadcast many a wrong shape without a word."""
    array = as_floats(x)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def one_each(name: str, value: Any, dims: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, dims):
        raise ValueError(f"{name} must be one number or one for each of {dims} axes, not {value}")
    return values if len(values) == dims else values * dims


def per_axis(name: str, value: Sizes, dims: int, least: int = 1) -> Shape:
    return tuple([whole_number(name, n, least) for n in one_each(name, value, dims)])


def per_group(name: str, channels: int, groups: int) -> int:
    if channels % whole_number("the number of groups", groups):
        raise ValueError(f"{channels} {name} cannot be split into {groups} equal groups")
    return channels // groups
