"""Products of vectors: dot, cross and sliding."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from undertow.ir.nodes import BOOL
from undertow.library.arrays import as_length, into, require_same_length, to_array
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.numpy.shapes import moveaxis
from undertow.library.samples import CUBE, MATRIX, OTHER, SHORT, SQUARE, VECTOR
from undertow.primitives import correlation
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import ArrayTracer, require


@overlay(np.vecdot, np.linalg.vecdot, cases=[Case(MATRIX, SHORT), Case(SQUARE, SQUARE.T, axis=0)])
def vecdot(x1: Any, x2: Any, out: Any = None, *, axis: int = -1, keepdims: bool = False) -> Any:
    a, b = (moveaxis(to_array(x), axis, -1) for x in (x1, x2))
    require_same_length(a.shape[-1], b.shape[-1], "vecdot: the lengths of the vectors")
    terms = a * b
    result = terms.sum(-1, terms.dtype)
    return into(out, np.expand_dims(result, axis) if keepdims else result)


def matvec(x1: Any, x2: Any, out: Any = None) -> Any:
    x1, x2 = to_array(x1), to_array(x2)
    require(x1.ndim > 1 and x2.ndim > 0, ValueError, "an operand has too few dimensions")
    return into(out, (x1 @ x2[..., None])[..., 0])


def vecmat(x1: Any, x2: Any, out: Any = None) -> Any:
    return matvec(to_array(x2).mT, x1, out)


if hasattr(np, "matvec"):  # new in NumPy 2.2
    overlay(np.matvec, cases=[Case(MATRIX, SQUARE)])(matvec)
    overlay(np.vecmat, cases=[Case(MATRIX, CUBE)])(vecmat)


def _crosses_pairs() -> bool:
    """NumPy 2.5 dropped vectors of two elements."""
    try:
        with warnings.catch_warnings(action="ignore"):
            np.cross([1, 0], [0, 1])
    except ValueError:
        return False
    return True


_CROSSES_PAIRS = _crosses_pairs()


@overlay(
    np.cross,
    cases=[
        Case(SHORT, OTHER[:3]),
        Case(MATRIX.T, [0, 1, 2], axis=0),
        *[Case(SHORT[:2], MATRIX[:, 1:])] * _CROSSES_PAIRS,
    ],
)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = moveaxis(to_array(a), axisa, 0), moveaxis(to_array(b), axisb, 0)
    lengths = {2, 3} if _CROSSES_PAIRS else {3}
    require({len(u), len(v)} <= lengths, ValueError, "the vectors must be 3-dimensional")
    if len(u) == len(v) == 2:
        return to_array(u[0] * v[1] - u[1] * v[0])

    def component(i: int, j: int) -> Any:
        """A pair's missing element is no zero, which would make a NaN of an infinity."""
        if i < len(u) and j < len(v):
            return u[i] * v[j] - u[j] * v[i] if j < len(u) and i < len(v) else u[i] * v[j]
        return -(u[j] * v[i])

    parts = [component(1, 2), component(2, 0), component(0, 1)]
    return moveaxis(np.stack(parts, -1), -1, axisc) if np.ndim(parts[0]) else to_array(parts)


@overlay(np.linalg.cross, cases=[Case(MATRIX, SHORT)])
def cross_in_three_dimensions(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    for x in (x1, x2):
        require(to_array(x).shape[axis] == 3, ValueError, "both vectors must be 3-dimensional")
    return cross(x1, x2, axis=axis)


def _vectors(a: Any, v: Any) -> list[ArrayTracer]:
    arrays = [to_array(np.atleast_1d(to_array(x))) for x in (a, v)]
    for x in arrays:
        require(x.ndim == 1, ValueError, "object too deep for desired array")
        require(x.shape[0] > 0, ValueError, "the vectors cannot be empty")
    dtype = np.result_type(*(x.dtype for x in arrays))
    return [to_array(x.astype(dtype, copy=False)) for x in arrays]


@with_hooks
def _longer_first(a: Any, b: Any) -> Any:
    return (a, b) if len(a) >= len(b) else (b, a)


def _sliding(function: Any, a: Any, v: Any, mode: str) -> Any:
    a, v = _vectors(a, v)
    b = v if function is np.convolve else v[::-1]
    # Which end loses more when `same` drops an odd number of places.
    starts_early = function is np.convolve or a.shape[0] >= v.shape[0]
    require(mode in ("full", "same", "valid"), ValueError, "mode must be full, same or valid")
    if a.dtype == BOOL:
        return NotImplemented
    signal, kernel = _longer_first(a, b)
    n, m = signal.shape[0], kernel.shape[0]
    if mode != "valid":
        after = m - 1 if mode == "full" else (m - starts_early) // 2
        signal = np.pad(signal, (m - 1 if mode == "full" else m - 1 - after, after))
    count = {"full": n + m - 1, "same": n, "valid": n - m + 1}[mode]
    result = correlation.correlate(signal, kernel[::-1], as_length(count), strong=False)
    # The zeros stand for terms that NumPy leaves out, so they must not meet an infinity.
    return unless_at_edge(mode == "valid" or is_finite(kernel), result, function, a, v, mode)


_SLIDING = [Case(VECTOR, SHORT), Case(VECTOR, SHORT[:2], "same"), Case(SHORT[:2], VECTOR, "same")]


@overlay(np.convolve, cases=[*_SLIDING, Case([1, 2], VECTOR, mode="valid")])
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _sliding(np.convolve, a, v, mode)


@overlay(np.correlate, cases=[*_SLIDING, Case(SHORT, VECTOR, "full")])
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return _sliding(np.correlate, a, v, mode)
