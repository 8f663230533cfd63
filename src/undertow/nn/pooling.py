"""The largest and the mean value in each window."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from undertow.nn.arguments import Array, Shape, Sizes, as_floats, per_axis, whole_number
from undertow.nn.windows import batch_first, batch_last, padded, spans, windows


def _sizes(
    dims: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> tuple[Shape, Shape, Shape]:
    kernel = per_axis("kernel_size", kernel_size, dims)
    padding = per_axis("padding", padding, dims, least=0)
    for k, p in zip(kernel, padding):
        if 2 * p > k:
            raise ValueError(f"padding {padding} must be at most half of kernel_size {kernel}")
    return kernel, kernel if stride is None else per_axis("stride", stride, dims), padding


def _overhang(length: int, span: int, stride: int, padding: int) -> int:
    """How far the last window passes the padding. It must start before the input ends."""
    slack = length + 2 * padding - span
    start = -(-slack // stride) * stride
    return start - slack if start < length + padding else 0


def _patches(
    x: Array,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    fill: float,
) -> Array:
    if ceil_mode or max(padding) > 0:
        axes = zip(x.shape[1:], spans(kernel, dilation), stride, padding)
        margins = [(p, p + ceil_mode * _overhang(n, span, s, p)) for n, span, s, p in axes]
        x = padded(x, margins, fill)
    return windows(x, kernel, stride, dilation)


def _fold(combine: np.ufunc, patches: Array, dims: int) -> Array:
    """Goes through the kernel in order, so the first of equal maxima takes the derivative."""
    for axis in tuple(range(dims, 0, -1)):  # a loop over a short tuple unrolls, and so can fuse
        places = np.moveaxis(patches, axis, 0)
        patches = places[0].copy("K")
        for k in tuple(range(1, len(places))):
            patches = combine(patches, places[k])
    return patches


def _max_pool(
    dims: int,
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Array:
    input, dilation = as_floats(input), per_axis("dilation", dilation, dims)
    kernel, stride, padding = _sizes(dims, kernel_size, stride, padding)
    x = batch_last(input, dims)
    patches = _patches(x, kernel, stride, padding, dilation, ceil_mode, -math.inf)
    return batch_first(_fold(np.maximum, patches, dims), input)


def _avg_pool(
    dims: int,
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    input = as_floats(input)
    kernel, stride, padding = _sizes(dims, kernel_size, stride, padding)
    x = batch_last(input, dims)
    patches = _patches(x, kernel, stride, padding, (1,) * dims, ceil_mode, 0.0)
    is_small = math.prod(kernel) <= 16  # NumPy is slow to reduce short axes
    sums = _fold(np.add, patches, dims) if is_small else patches.sum(tuple(range(1, dims + 1)))
    if divisor_override is not None:
        return batch_first(sums / whole_number("divisor_override", divisor_override), input)
    if count_include_pad and not ceil_mode:
        return batch_first(sums / math.prod(kernel), input)
    counts = np.ones((), sums.dtype)
    for n, m, k, s, p in zip(x.shape[1:], sums.shape[1:], kernel, stride, padding):
        starts, margin = np.arange(m) * s - p, p * count_include_pad
        inside = np.minimum(starts + k, n + margin) - np.maximum(starts, -margin)
        counts = counts[..., None] * inside.astype(sums.dtype)
    return batch_first(sums / counts[..., None], input)


def max_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The maximum of each window of (batch, channels, length)."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The maximum of each window of (batch, channels, height, width)."""
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The maximum of each window of (batch, channels, depth, height, width)."""
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (batch, channels, length)."""
    return _avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (batch, channels, height, width)."""
    return _avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (batch, channels, depth, height, width)."""
    return _avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
