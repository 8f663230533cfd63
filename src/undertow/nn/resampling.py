"""Upsampling and downsampling, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from undertow.nn.arguments import Array, Sizes, as_floats, one_each, per_axis

_DIMENSIONS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_NEAREST = ("nearest", "nearest-exact")


def _at(x: Array, axis: int, indices: Array) -> Array:
    """As `np.take`, with the ends repeated. It copies whole rows, and keeps C order."""
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    lines = math.prod(before)
    rows = np.arange(lines)[:, None] * n + np.clip(indices, 0, n - 1)
    chosen: Array = x.reshape(lines * n, math.prod(after))[rows]
    return chosen.reshape(*before, len(indices), *after)


def _cubic_weight(distance: Array) -> Array:
    """Keys' kernel with a = -3/4, for distances up to 2."""
    near = (1.25 * distance - 2.25) * distance * distance + 1
    return np.where(distance <= 1, near, -0.75 * (distance - 1) * (distance - 2) ** 2)


def _resampled(
    x: Array, axis: int, length: int, step: float, mode: str, align_corners: bool
) -> Array:
    """`step` is the spacing of the new samples, in old ones."""
    if mode in _NEAREST:
        # These are PyTorch's roundings, which decide a sample that lies on a boundary.
        half, precision = 0.5 if mode == "nearest-exact" else 0.0, x.real.dtype
        places = ((np.arange(length) + half) * precision.type(step) - half).astype(precision)
        return _at(x, axis, (places + half).astype(np.float32).astype(int))
    if length == x.shape[axis] and mode != "bicubic":
        step = 1.0
    if align_corners:
        places = np.arange(length) * ((x.shape[axis] - 1) / max(length - 1, 1))
    else:
        places = (np.arange(length) + 0.5) * step - 0.5
    below = np.floor(places).astype(int)
    fraction = (places - below).astype(x.real.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
    if mode != "bicubic":
        return cast(
            Array, (1 - fraction) * _at(x, axis, below) + fraction * _at(x, axis, below + 1)
        )
    terms = [_cubic_weight(abs(fraction - k)) * _at(x, axis, below + k) for k in (-1, 0, 1, 2)]
    return cast(Array, terms[0] + terms[1] + terms[2] + terms[3])


def _check_mode(mode: str, shape: tuple[int, ...], align_corners: bool | None) -> None:
    if mode not in _NEAREST and mode not in _DIMENSIONS:
        raise ValueError(f"mode must be one of {(*_NEAREST, *_DIMENSIONS)}, not {mode!r}")
    if len(shape) < 3 or math.prod(shape[2:]) == 0:
        raise ValueError(f"input must have shape (batch, channels, *space), not {shape}")
    if mode in _NEAREST:
        if align_corners is not None:
            raise ValueError(f"align_corners has no meaning with mode={mode!r}; leave it out")
    elif len(shape) != _DIMENSIONS[mode] + 2:
        raise ValueError(
            f"mode={mode!r} is for an input of {_DIMENSIONS[mode] + 2} axes, not of shape {shape}"
        )


def interpolate(
    input: ArrayLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Array:
    """Resamples (batch, channels, *space) to `size`, or by `scale_factor`."""
    x = as_floats(input)
    _check_mode(mode, x.shape, align_corners)
    space = x.shape[2:]
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if size is None:
        factors = one_each("scale_factor", scale_factor, len(space))
        size = [math.floor(n * factor) for n, factor in zip(space, factors)]
    lengths = per_axis("the size of the output", size, len(space))
    if scale_factor is None or recompute_scale_factor:
        steps = [n / length for n, length in zip(space, lengths)]
    else:
        steps = [1 / float(factor) for factor in factors]
    x = np.ascontiguousarray(np.moveaxis(x, 0, -1))  # the order of `windows`
    for k in tuple(range(len(space), 0, -1)):
        x = _resampled(x, k, lengths[k - 1], steps[k - 1], mode, bool(align_corners))
    return np.moveaxis(x, -1, 0)
