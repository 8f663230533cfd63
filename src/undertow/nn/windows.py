"""Windows that slide over images.

Images are worked on with the batch as their last axis. Whatever the size of the image and the
step of the window, the innermost loop then runs over adjacent numbers. Results are views with the
batch first again, and NumPy keeps their order in memory through elementwise operations.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from undertow.nn.arguments import Array, Shape

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def batch_last(x: Array, dims: int) -> Array:
    """As (channels, *space, batch). A single image is a batch of one."""
    if x.ndim not in (dims + 1, dims + 2):
        raise ValueError(
            f"input must have shape (batch, channels, {_AXES[dims]}) or (channels, {_AXES[dims]}), "
            f"not {x.shape}"
        )
    return np.moveaxis(x, 0, -1) if x.ndim == dims + 2 else x[..., None]


def batch_first(x: Array, like: Array) -> Array:
    return np.moveaxis(x, -1, 0) if x.ndim == like.ndim else x[..., 0]


def spans(kernel: Shape, dilation: Shape) -> Shape:
    """How far a window reaches along each axis."""
    return tuple([(k - 1) * d + 1 for k, d in zip(kernel, dilation)])


def padded(x: Array, margins: Sequence[tuple[int, int]], fill: float = 0.0) -> Array:
    """`margins` has the widths before and after each axis of space."""
    space = x.shape[1:-1]
    shape = [before + n + after for n, (before, after) in zip(space, margins)]
    inside = [slice(before, before + n) for n, (before, _) in zip(space, margins)]
    result = np.full((len(x), *shape, x.shape[-1]), fill, x.dtype)
    result[(slice(None), *inside)] = x
    return result


def windows(
    x: Array, kernel: Shape, stride: Shape, dilation: Shape, writeable: bool = False
) -> Array:
    """A view of shape (channels, *kernel, *positions, batch)."""
    dims, reach = len(kernel), spans(kernel, dilation)
    for n, span in zip(x.shape[1:-1], reach):
        if span > n:
            raise ValueError(
                f"the kernel spans {reach}, but the padded input is only {x.shape[1:-1]}; "
                "use a smaller kernel or more padding"
            )
    space = tuple(range(1, dims + 1))
    every = sliding_window_view(x, reach, space, writeable=writeable)
    chosen = every[tuple([slice(None, None, step) for step in (1, *stride, 1, *dilation)])]
    return np.moveaxis(chosen, tuple(range(-dims, 0)), space)
