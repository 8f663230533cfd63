"""Sliding products in any number of dimensions, and recursive filters."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import Primitive, Trait, array_type, as_dim, is_constant
from undertow.primitives.linalg import add_tangents, subtract_tangents

_MOST_DIRECT = 200  # terms in each sum; for more, the FFT is quicker


def _scipy_signal() -> Any:
    return importlib.import_module("scipy.signal")


def _slide(
    signal: Any, kernel: Any, *shape: Any, strong: bool, fft: bool, skips: bool = False
) -> Any:
    out = np.zeros(shape, signal.dtype)
    if not (out.size and kernel.size):
        return out
    if fft and min(out.size, kernel.size) > _MOST_DIRECT:
        if np.isfinite(signal).all() and np.isfinite(kernel).all():
            return _scipy_signal().fftconvolve(signal, np.flip(kernel), "valid")
    times = scale if strong else np.multiply
    windows = sliding_window_view(signal, kernel.shape)
    if kernel.size < out.size:
        for index in np.ndindex(kernel.shape):
            if kernel[index] or not skips:
                out += times(windows[(..., *index)], kernel[index])
    else:
        for index in np.ndindex(out.shape):
            out[index] = times(windows[index], kernel).sum(where=kernel != 0 if skips else True)
    return out


def _slide_by_loops(
    signal: Any, kernel: Any, *shape: Any, strong: bool, fft: bool, skips: bool = False
) -> Any:
    rank = signal.ndim
    terms, sums = (
        size if is_constant(size := math.prod(lengths)) else math.inf
        for lengths in (kernel.shape, shape)
    )
    if 0 in [n for n in shape if is_constant(n)]:
        return np.zeros(shape, signal.dtype)
    if fft and min(terms, sums) > _MOST_DIRECT:
        return NotImplemented
    if sums < terms:  # the longer loops go inside
        windows, weights, first = sliding_window_view(signal, kernel.shape), kernel, rank
    else:
        windows, weights, first = (
            sliding_window_view(signal, shape),
            kernel[(..., *[None] * rank)],
            0,
        )
    if skips:
        windows = np.where(weights != 0, windows, 0)
    products = scale(*np.broadcast_arrays(windows, weights)) if strong else windows * weights
    return np.broadcast_to(products.sum(tuple(range(first, first + rank))), shape)


def _slide_jvp(out: Any, operands: Any, tangents: Any, fft: bool, **how: bool) -> Any:
    (signal, kernel, *shape), (of_signal, of_kernel, *_) = operands, tangents
    left = None if of_signal is None else _sliding(of_signal, kernel, *shape, strong=True, fft=fft)
    right = None if of_kernel is None else _sliding(signal, of_kernel, *shape, strong=True, fft=fft)
    return add_tangents(left, right)


def _slide_transpose(cotangent: Any, index: int, operands: Any, fft: bool, **how: bool) -> Any:
    signal, kernel = operands[:2]
    if index == 1:
        return _sliding(signal, cotangent, *kernel.shape, strong=True, fft=fft)
    padded = np.zeros(
        tuple([n + k - 1 for n, k in zip(signal.shape, kernel.shape)]), cotangent.dtype
    )
    padded[tuple([slice(k - 1, n) for n, k in zip(signal.shape, kernel.shape)])] = cotangent
    return _sliding(padded, np.flip(kernel), *signal.shape, strong=True, fft=fft)


# Takes the result's lengths last. With `strong`, a zero beats an infinity in each term. With
# `skips`, only a zero of the kernel does.
_sliding: Primitive = Primitive(
    "slide",
    _slide,
    lambda signal, kernel, *shape, **how: array_type(signal.dtype, [*map(as_dim, shape)]),
    jvp=_slide_jvp,
    transpose=_slide_transpose,
    expand=_slide_by_loops,
    traits=Trait.BILINEAR,
)


def slide(signal: Any, kernel: Any, shape: Any, fft: bool = False, skips: bool = False) -> Any:
    """`out[i]` is the sum of `signal[i + k] * kernel[k]`, wherever the whole kernel fits."""
    return _sliding(signal, kernel, *shape, strong=False, fft=fft, skips=skips)


def _feed_back(a: Any, rows: Any) -> Any:
    if not rows.size:
        return rows.copy()
    return _scipy_signal().lfilter(np.ones(1, a.dtype), a, rows)


def _feed_back_by_loops(a: Any, rows: Any) -> Any:
    out, gain = np.empty(rows.shape, rows.dtype), 1 / a[0]
    for r in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            total = rows[r, i]
            for k in range(1, min(len(a), i + 1)):
                total -= a[k] * out[r, i - k]
            out[r, i] = total * gain
    return out


def _feed_back_jvp(out: Any, operands: Any, tangents: Any) -> Any:
    da, moved = tangents
    if da is not None:
        past = np.concatenate([np.zeros((len(out), len(da) - 1), out.dtype), out], axis=1)
        change = _sliding(past, da[None, ::-1], *out.shape, strong=True, fft=False)
        moved = subtract_tangents(moved, change)
    return feed_back(operands[0], moved)


def _feed_back_transpose(cotangent: Any, index: int, operands: Any) -> Any:
    return feed_back(operands[0], cotangent[:, ::-1])[:, ::-1]


# For each row x, the y whose convolution with `a` begins with x.
feed_back: Primitive = Primitive(
    "feed_back",
    _feed_back,
    lambda a, rows: rows.type,
    jvp=_feed_back_jvp,
    transpose=_feed_back_transpose,
    expand=_feed_back_by_loops,
    traits=Trait.SOLVES,
)
