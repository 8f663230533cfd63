"""Convolutions, as products of the weights with the windows of the input."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from undertow.nn.arguments import Array, Shape, Sizes, as_floats, per_axis, per_group, with_shape
from undertow.nn.windows import batch_first, batch_last, padded, spans, windows


def margins_for(
    padding: Sizes | str, kernel: Shape, stride: Shape, dilation: Shape
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis("padding", padding, len(kernel), least=0)]
    if padding == "valid":
        return [(0, 0)] * len(kernel)
    if padding != "same":
        raise ValueError(f"padding must be 'same', 'valid' or integers, not {padding!r}")
    if max(stride) > 1:
        raise ValueError("padding='same' needs a stride of 1; give the padding as integers")
    return [((span - 1) // 2, span // 2) for span in spans(kernel, dilation)]


def _kernel_of(weight: Array, dims: int, channels: str) -> Shape:
    if weight.ndim != dims + 2 or weight.size == 0:
        raise ValueError(
            f"weight must have shape ({channels} / groups, *kernel_size) for a kernel of "
            f"{dims} axes, none of them empty, not {weight.shape}"
        )
    return weight.shape[2:]


def _require_channels(x: Array, wanted: int, weight: Array, groups: int) -> None:
    if len(x) != wanted:
        raise ValueError(
            f"input has {len(x)} channels, but a weight of shape {weight.shape} with "
            f"groups={groups} needs {wanted}; channels come before the axes of space"
        )


def _biased(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias.reshape(-1, *[1] * (x.ndim - 1))


def _weighted(matrices: Array, patches: Array, dims: int) -> Array:
    """Sums over the channels and the kernel, with one matrix for each group of channels."""
    (groups, outputs, inputs), places = matrices.shape, patches.shape[dims + 1 :]
    columns = patches.copy().reshape(groups, inputs, math.prod(places))
    return (matrices @ columns).reshape(groups * outputs, *places)


def convolve(
    dims: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Array:
    input, weight = as_floats(input), as_floats(weight)
    x, kernel = batch_last(input, dims), _kernel_of(weight, dims, "out_channels, in_channels")
    stride, dilation = per_axis("stride", stride, dims), per_axis("dilation", dilation, dims)
    matrices = weight.reshape(groups, per_group("output channels", len(weight), groups), -1)
    _require_channels(x, weight.shape[1] * groups, weight, groups)
    bias = None if bias is None else with_shape("bias", bias, (len(weight),))

    x = padded(x, margins_for(padding, kernel, stride, dilation))
    patches = windows(x, kernel, stride, dilation)
    if dims == 1:
        return batch_first(_biased(_weighted(matrices, patches, dims), bias), input)
    # A copy of all the windows would be many times the image. One row's stays in the cache.
    dtype = np.result_type(*[a.dtype for a in (x, weight, bias) if a is not None])
    rows = np.moveaxis(patches, dims + 1, 0)
    y = np.empty((len(weight), *patches.shape[dims + 1 :]), dtype)
    for i in range(len(rows)):
        y[:, i] = _biased(_weighted(matrices, rows[i], dims), bias)
    return batch_first(y, input)


def _add_taps(patches: Array, terms: Array, dims: int) -> None:
    """Windows overlap, but at one place in the kernel they are all apart."""
    if dims == 0:
        patches += terms
    else:
        for k in range(terms.shape[1]):
            _add_taps(patches[:, k], terms[:, k], dims - 1)


def _convolve_transposed(
    dims: int,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Array:
    input, weight = as_floats(input), as_floats(weight)
    x, kernel = batch_last(input, dims), _kernel_of(weight, dims, "in_channels, out_channels")
    stride, dilation = per_axis("stride", stride, dims), per_axis("dilation", dilation, dims)
    padding = per_axis("padding", padding, dims, least=0)
    extra = per_axis("output_padding", output_padding, dims, least=0)
    inputs, channels = per_group("input channels", len(weight), groups), weight.shape[1] * groups
    _require_channels(x, len(weight), weight, groups)
    bias = None if bias is None else with_shape("bias", bias, (channels,))
    for e, s, d in zip(extra, stride, dilation):
        if e >= max(s, d):
            raise ValueError(f"output_padding {extra} must be less than the stride or the dilation")
    places, reach = x.shape[1:], spans(kernel, dilation)
    space = [(n - 1) * s + span + e for n, s, span, e in zip(places, stride, reach, extra)]
    for n, p in zip(space, padding):
        if n <= 2 * p:
            raise ValueError(f"padding {padding} leaves nothing of an output of {tuple(space)}")

    terms = weight.reshape(groups, inputs, -1).mT @ x.reshape(groups, inputs, math.prod(places))
    y = np.zeros((channels, *space, places[-1]), terms.dtype)
    reached = y[(slice(None), *[slice(n - e) for n, e in zip(space, extra)])]
    patches = windows(reached, kernel, stride, dilation, writeable=True)
    _add_taps(patches, terms.reshape(patches.shape), dims)
    y = y[(slice(None), *[slice(p, n - p) for n, p in zip(space, padding)])]
    return batch_first(_biased(y, bias), input)


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlates (batch, in, length) with a weight (out, in / groups, k)."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlates (batch, in, height, width) with a weight (out, in / groups, kh, kw)."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlates (batch, in, depth, height, width) with a weight (out, in / groups, kd, kh, kw)."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The adjoint of `conv1d`. The weight has shape (in, out / groups, k)."""
    return _convolve_transposed(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The adjoint of `conv2d`. The weight has shape (in, out / groups, kh, kw)."""
    return _convolve_transposed(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The adjoint of `conv3d`. The weight has shape (in, out / groups, kd, kh, kw)."""
    return _convolve_transposed(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )
