"""Where NumPy arrays lie in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided


def owner_of(array: Any) -> Any:
    """The outermost array whose memory this one views."""
    owner = link = array
    while (link := getattr(link, "base", None)) is not None:
        owner = link if isinstance(link, np.ndarray) else owner
    return owner


def overlap(a: Any, b: Any) -> bool:
    """Whether they share an element. Two columns of a table do not."""
    return bool(np.may_share_memory(a, b) and np.shares_memory(a, b))


def as_pairs(array: Any) -> Any:
    """A complex array's memory as real numbers, with a last axis of length 2."""
    return array[..., None].view(array.real.dtype)


def as_complex(pairs: Any) -> Any:
    """The reverse of `as_pairs`. It copies only if the two parts do not lie side by side."""
    if pairs.strides[-1] != pairs.itemsize:
        pairs = pairs.copy()
    return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]


def flat_span(arrays: list[Any]) -> Any:
    """A one-dimensional view of all the memory from the first of these arrays to the last."""
    lowest = min(arrays, key=lambda array: byte_bounds(array)[0])
    corner = lowest[(*(slice(-1, None) if s < 0 else slice(1) for s in lowest.strides), ...)]
    extent = max(byte_bounds(array)[1] for array in arrays) - byte_bounds(lowest)[0]
    return as_strided(corner, [extent // lowest.itemsize], [lowest.itemsize])


def placement(array: Any, span: Any) -> tuple[int, tuple[int, ...]] | None:
    """An array's offset and strides within a flat span, in elements. None if it is askew."""
    distances = array.ctypes.data - span.ctypes.data, *array.strides
    if array.dtype != span.dtype or any(distance % span.itemsize for distance in distances):
        return None
    offset, *strides = (distance // span.itemsize for distance in distances)
    return offset, tuple(strides)
