"""What the filters share: continuing an array past its ends, and sliding a kernel over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.library.arrays import along, empty, to_array, to_length
from undertow.primitives import filters
from undertow.primitives.linalg import is_certain
from undertow.tracing.tracers import dispatch, require, wrap_length


def _folded(index: Any, period: Any, turn: Any) -> Any:
    index = index % period
    return np.minimum(index, turn - index)


# For each of `scipy.ndimage`'s modes, the element of `n` that stands at an index out of range.
SOURCES = {
    "nearest": lambda index, n: np.clip(index, 0, n - 1),
    "wrap": lambda index, n: index % n,
    "reflect": lambda index, n: _folded(index, 2 * n, 2 * n - 1),
    "mirror": lambda index, n: _folded(index, np.maximum(2 * n - 2, 1), 2 * n - 2),
}
_SYNONYMS = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}


def extended(x: Any, margins: Sequence[tuple[Any, Any]], mode: str, fill: Any = 0) -> Any:
    """A copy with so many elements before and after, on each axis."""
    x, mode = to_array(x), _SYNONYMS.get(mode, mode)
    require(mode == "constant" or mode in SOURCES, RuntimeError, "boundary mode not supported")
    out = empty([n + before + after for n, (before, after) in zip(x.shape, margins)], x.dtype)
    if mode == "constant":
        out[...] = fill
    out[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, margins))] = x
    for axis, (n, (before, after)) in enumerate(zip(x.shape, margins)):
        for start, count in ((0, before), (before + n, after)):
            if mode != "constant" and not is_certain(count == 0):
                sources = SOURCES[mode](dispatch(np.arange, count) + (start - before), n) + before
                out[along(axis, slice(start, start + count))] = np.take(out, sources, axis)
    return out


def correlated(signal: Any, kernel: Any, fft: bool = False, skips: bool = False) -> Any:
    """At the places where the whole kernel fits. It `skips` the weights that are zero."""
    signal, kernel = to_array(signal), to_array(kernel)
    require(kernel.size > 0, ValueError, "the kernel is empty")
    shape = [wrap_length(to_length(n - k + 1)) for n, k in zip(signal.shape, kernel.shape)]
    return filters.slide(signal, kernel, shape, fft, skips)
