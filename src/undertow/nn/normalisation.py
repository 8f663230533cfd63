"""Shifts and scales to mean 0 and variance 1, over different sets of axes."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from undertow import stop_gradient
from undertow.nn.arguments import Array, Shape, Sizes, as_floats, per_axis, per_group, with_shape


def _standardised(x: Array, axes: Shape, eps: float) -> tuple[Array, Array, Array]:
    """Also the mean and the biased variance."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    variance = (centred * centred).mean(axes, keepdims=True)
    return centred * (1 / np.sqrt(variance + float(eps))), mean, variance


def _affine(
    x: Array, weight: ArrayLike | None, bias: ArrayLike | None, shape: Shape, trailing: int
) -> Array:
    """`trailing` axes of `x` come after those of the parameters."""
    spread = shape + (1,) * trailing
    if weight is not None:
        x = x * with_shape("weight", weight, shape).reshape(spread)
    if bias is not None:
        x = x + with_shape("bias", bias, shape).reshape(spread)
    return x


def _with_channels(input: ArrayLike) -> Array:
    x = as_floats(input)
    if x.ndim < 2:
        raise ValueError(f"input must have shape (batch, channels, ...), not {x.shape}")
    return x


def _update(name: str, running: Array, latest: Array, momentum: float) -> None:
    if not isinstance(running, np.ndarray) or running.dtype.kind != "f":
        raise TypeError(f"{name} is updated in place, so it must be an array of floats")
    before = with_shape(name, running, (latest.size,))
    running[...] = (1 - momentum) * before + momentum * stop_gradient(latest.real.ravel())


def batch_norm(
    input: ArrayLike,
    running_mean: Array | None,
    running_var: Array | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Normalises each channel of (batch, channels, ...).

    Training uses the statistics of the batch, and moves the running ones towards them in place.
    Otherwise the running statistics are used.
    """
    x = _with_channels(input)
    channels, trailing = x.shape[1:2], x.ndim - 2
    if (running_mean is None) != (running_var is None):
        raise ValueError("give both running_mean and running_var, or neither")
    if training:
        count = len(x) * math.prod(x.shape[2:])
        if count < 2:
            raise ValueError(
                f"training needs more than one value in each channel, but input has shape "
                f"{x.shape}; use a larger batch, or training=False"
            )
        y, mean, variance = _standardised(x, (0, *range(2, x.ndim)), eps)
        if running_mean is not None and running_var is not None:
            _update("running_mean", running_mean, mean, momentum)
            _update("running_var", running_var, variance * (count / (count - 1)), momentum)
    elif running_mean is None or running_var is None:
        raise ValueError("running_mean and running_var are needed unless training=True")
    else:
        spread = channels + (1,) * trailing
        mean = with_shape("running_mean", running_mean, channels).reshape(spread)
        variance = with_shape("running_var", running_var, channels).reshape(spread)
        y = (x - mean) * (1 / np.sqrt(variance + float(eps)))
    return _affine(y, weight, bias, channels, trailing)


def as_shape(normalized_shape: Sizes) -> Shape:
    dims = len(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else 1
    return per_axis("normalized_shape", normalized_shape, max(dims, 1))


def layer_norm(
    input: ArrayLike,
    normalized_shape: Sizes,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalises over the last axes, which have `normalized_shape`, as do the parameters."""
    x, shape = as_floats(input), as_shape(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"the shape of input must end with {shape}, but it is {x.shape}")
    y, _, _ = _standardised(x, tuple(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, shape, 0)


def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalises each group of channels in each sample of (batch, channels, ...)."""
    x = _with_channels(input)
    size = per_group("channels", x.shape[1], num_groups)
    groups = x.reshape(len(x), num_groups, size, *x.shape[2:])
    y, _, _ = _standardised(groups, tuple(range(2, groups.ndim)), eps)
    return _affine(y.reshape(x.shape), weight, bias, x.shape[1:2], x.ndim - 2)
