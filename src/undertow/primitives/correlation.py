"""The sliding product of two vectors, on which convolutions are built."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.arithmetic import scale
from undertow.ir.nodes import Primitive, Trait, array_type, as_dim
from undertow.primitives.linalg import add_tangents


def _correlate(signal: Any, kernel: Any, count: int, strong: bool) -> Any:
    if not (count and len(kernel)):
        return np.zeros(count, signal.dtype)
    out = np.correlate(signal, kernel)
    if strong:
        for i in np.flatnonzero(np.isnan(out)):
            out[i] = scale(signal[i : i + len(kernel)], kernel).sum()
    return out


def _correlate_by_loops(signal: Any, kernel: Any, count: Any, strong: bool) -> Any:
    """The inner loop is the longer one."""
    times = scale if strong else np.multiply
    out = np.zeros(count, signal.dtype)
    if len(kernel) < count:
        for k in range(len(kernel)):
            weight = kernel[k]
            for i in range(count):
                out[i] += times(signal[i + k], weight)
    else:
        for i in range(count):
            total = signal.dtype.type(0)
            for k in range(len(kernel)):
                total += times(signal[i + k], kernel[k])
            out[i] = total
    return out


def _jvp(out: Any, operands: Any, tangents: Any, strong: bool) -> Any:
    (signal, kernel, count), (of_signal, of_kernel, _) = operands, tangents
    left = None if of_signal is None else correlate(of_signal, kernel, count, strong=True)
    right = None if of_kernel is None else correlate(signal, of_kernel, count, strong=True)
    return add_tangents(left, right)


def _transpose(cotangent: Any, index: int, operands: Any, strong: bool) -> Any:
    signal, kernel, _ = operands
    if index == 1:
        return correlate(signal, cotangent, kernel.shape[0], strong=True)
    padded = np.pad(cotangent, kernel.shape[0] - 1)
    return correlate(padded, kernel[::-1], signal.shape[0], strong=True)


# out[i] is the sum over k of signal[i + k] * kernel[k], for the `count` places at which the whole
# kernel fits. With `strong`, a zero beats an infinity in each term, as in `scale`.
correlate: Primitive = Primitive(
    "correlate",
    _correlate,
    lambda signal, kernel, count, strong: array_type(signal.dtype, [as_dim(count)]),
    jvp=_jvp,
    transpose=_transpose,
    expand=_correlate_by_loops,
    traits=Trait.BILINEAR,
    cases=[
        (np.sin(np.arange(6.0)), np.cos(np.arange(m)), 7 - m, {"strong": False}) for m in (2, 5)
    ],
)
