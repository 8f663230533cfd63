"""`scipy.signal`: convolutions and linear filters."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from scipy import signal

from undertow.errors import CheckFailed
from undertow.ir.nodes import FLOAT
from undertow.library.arrays import empty, to_array, to_axes
from undertow.library.edges import is_finite, unless_at_edge
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.matrices import TALL, for_each_matrix, promoted
from undertow.library.samples import MATRIX, OTHER, SHORT, SQUARE, VECTOR, Expression
from undertow.library.scipy.boundaries import correlated, extended
from undertow.primitives.filters import feed_back
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import is_traced, require

_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap",
    "symm": "reflect", "symmetric": "reflect",
}  # fmt: skip
_POLES = np.array([1.3, -0.4, 0.2])
_SECTIONS = np.array([[0.4, 0.2, -0.3, 1.0, -0.5, 0.1], [0.7, -0.1, 0.2, 1.0, 0.3, 0.2]])
_LONG = np.sin(np.arange(12.0) ** 2)


def _margins(mode: str, kernel: Any, is_late: bool = False) -> list[tuple[Any, Any]]:
    """With `is_late`, a kernel of even length has its centre one element later."""
    require(mode in ("full", "same"), ValueError, "mode must be 'valid', 'same' or 'full'")
    if mode == "same":
        pairs = [(k // 2, (k - 1) // 2) for k in kernel.shape]
        return [pair[::-1] for pair in pairs] if is_late else pairs
    return [(k - 1, k - 1) for k in kernel.shape]


def _covers(a: Any, b: Any) -> Any:
    return functools.reduce(operator.and_, map(operator.ge, a.shape, b.shape))


@with_hooks
def _where_both_overlap(a: Any, b: Any, fft: bool) -> Any:
    if _covers(a, b):
        return correlated(a, np.flip(b), fft)
    require(_covers(b, a), ValueError, "in mode 'valid', one input must be as large as the other")
    return correlated(b, np.flip(a), fft)


def _convolve(
    a: Any,
    b: Any,
    mode: str,
    fft: bool = False,
    boundary: str = "fill",
    fill: Any = 0,
    is_late: bool = False,
) -> Any:
    a, b = promoted(a, b)
    require(a.ndim == b.ndim, ValueError, "in1 and in2 should have the same dimensionality")
    if a.dtype.kind != "f":
        return NotImplemented
    if not a.ndim:
        return a * b
    if mode == "valid":
        return _where_both_overlap(a, b, fft)
    commutes = mode == "full" and boundary == "fill" and not is_traced(fill) and fill == 0
    if commutes and is_certain(a.size < b.size):
        a, b = b, a
    padded = extended(a, _margins(mode, b, is_late), _BOUNDARIES[boundary], fill)
    return correlated(padded, np.flip(b), fft)


@overlay(
    signal.convolve,
    cases=[Case(SHORT, VECTOR), Case(TALL, MATRIX, "same"), Case(MATRIX, TALL, "valid", "direct")],
)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _by_method(signal.convolve, in1, in2, mode, method)


def _by_method(function: Any, in1: Any, in2: Any, mode: str, method: str) -> Any:
    require(
        method in ("auto", "direct", "fft"), ValueError, "method must be 'auto', 'direct' or 'fft'"
    )
    a, b = to_array(in1), to_array(in2)
    result = _convolve(
        a, b if function is signal.convolve else np.flip(b), mode, method != "direct"
    )
    if result is NotImplemented:
        return result
    if method == "auto" and not any(map(is_traced, (*a.shape, *b.shape))):
        method = signal.choose_conv_method(*(np.broadcast_to(0.0, x.shape) for x in (a, b)), mode)
    if method != "direct":
        is_ordinary = is_finite(a, b, result)  # a transform spreads a NaN everywhere
    else:  # zeros pad the larger one, where SciPy may have no terms
        is_ordinary = mode == "valid" or is_finite(b) & ((a.size >= b.size) | is_finite(a))
    return unless_at_edge(is_ordinary, result, function, a, b, mode, method)


@overlay(signal.correlate, cases=[Case(VECTOR, OTHER[:4], "same"), Case(MATRIX, TALL, "valid")])
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _by_method(signal.correlate, in1, in2, mode, method)


def _by_transform(function: Any, in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    if (result := _along_axes(in1, in2, mode, axes)) is NotImplemented:
        return result
    require(result.size > 0, CheckFailed, "an input is empty")
    is_ordinary = is_finite(to_array(in1), to_array(in2), result)
    return unless_at_edge(is_ordinary, result, function, in1, in2, mode, axes)


_TRANSFORM_CASES = [
    Case(TALL, MATRIX, "same"),
    Case(np.sin(np.arange(230.0)), np.cos(np.arange(210.0))),
    Case(TALL, SHORT[None, :2], axes=1),
    Case(MATRIX, TALL[:2], "same", axes=-1),
]
overlay(signal.fftconvolve, cases=_TRANSFORM_CASES)(
    functools.partial(_by_transform, signal.fftconvolve)
)
overlay(signal.oaconvolve, cases=_TRANSFORM_CASES[:1])(
    functools.partial(_by_transform, signal.oaconvolve)
)


def _along_axes(in1: Any, in2: Any, mode: str, axes: Any) -> Any:
    a, b = promoted(in1, in2, at_least=FLOAT)
    chosen = to_axes(axes, a.ndim)
    others = [axis for axis in range(a.ndim) if axis not in chosen]
    if a.ndim != b.ndim or all(is_certain(b.shape[axis] == 1) for axis in others):
        return _convolve(a, b, mode, fft=True)
    if len(chosen) != 1 or mode not in ("full", "same", "valid"):
        return NotImplemented
    a, b = (to_array(np.moveaxis(x, chosen[0], -1)[..., None, :]) for x in (a, b))
    if mode == "same":  # SciPy would crop the other axes too
        np.broadcast_to(b[..., :1], a.shape)
    m, n = a.shape[-1], b.shape[-1]
    length = {"full": m + n - 1, "same": m, "valid": abs(m - n) + 1}[mode]
    rows = for_each_matrix(functools.partial(_convolve, mode=mode, fft=True), [(1, length)], a, b)
    return np.moveaxis(rows[..., 0, :], -1, chosen[0])


def _of_images(
    function: Any,
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
) -> Any:
    a, b, is_flipped = to_array(in1), to_array(in2), function is signal.correlate2d
    require(a.ndim == b.ndim == 2, ValueError, "the inputs must both be 2-D arrays")
    kernel = np.flip(b) if is_flipped else b
    result = _convolve(a, kernel, mode, False, boundary, fillvalue, is_late=is_flipped)
    if result is NotImplemented or not is_certain(a.size < b.size):
        return result
    # SciPy pads the first, even if it is the smaller.
    return unless_at_edge(is_finite(a, b), result, function, a, b, mode, boundary, fillvalue)


_IMAGE_CASES = [
    Case(TALL, MATRIX[:, :2], "same", "symm"),
    Case(MATRIX, SQUARE[:, :2], boundary="wrap"),
    Case(TALL, MATRIX, "same", fillvalue=0.7),
    Case(MATRIX, TALL, "valid"),
]


for _function in (signal.convolve2d, signal.correlate2d):
    overlay(_function, cases=_IMAGE_CASES)(functools.partial(_of_images, _function))


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    """Coefficients of one length, with `a[0] == 1`."""
    b, a = (to_array(np.atleast_1d(x)) for x in (b, a))
    require(a.ndim == b.ndim == 1, ValueError, "the coefficients must be one-dimensional")
    require(b.size > 0, ValueError, "the numerator is empty")
    require(a[0] != 0, ValueError, "the first coefficient of the denominator must not be zero")
    length = np.maximum(a.shape[0], b.shape[0])
    top, bottom = (extended(x / a[0], [(0, length - x.shape[0])], "constant") for x in (b, a))
    return top, bottom


def _filter_rows(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """Along the last axis. The state is what earlier samples add to the coming outputs."""
    (*batch, n), order = x.shape, b.shape[0] - 1
    rows = to_array(x.reshape(math.prod(batch), n))
    driven = to_array(_convolve_rows(rows, b))
    if state is not None:
        require(state.ndim == x.ndim, ValueError, "zi has the wrong number of dimensions")
        require(state.shape[-1] == order, ValueError, "zi has the wrong length")
        driven[:, :order] += np.broadcast_to(state, (*batch, order)).reshape(rows.shape[0], order)
    y = feed_back(a, driven[:, :n])
    if state is None:
        return y.reshape(x.shape), None
    return y.reshape(x.shape), (driven - _convolve_rows(y, a))[:, n:].reshape(*batch, order)


def _convolve_rows(rows: Any, kernel: Any) -> Any:
    order = kernel.shape[0] - 1
    return correlated(extended(rows, [(0, 0), (order, order)], "constant"), kernel[None, ::-1])


@overlay(
    signal.lfilter,
    cases=[
        Case(SHORT[:2], _POLES, VECTOR),
        Case(OTHER[:4], _POLES, MATRIX, 0, SQUARE),
        Case(SHORT, 1, TALL),
    ],
)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a, x, *given = promoted(b, a, x, *([] if zi is None else [zi]), at_least=FLOAT)
    top, bottom = _normalised(b, a)
    rows, *state = (np.moveaxis(array, axis, -1) for array in (x, *given))
    if zi is None:
        result: Any = np.moveaxis(_filter_rows(top, bottom[: a.size], rows, None)[0], -1, axis)
    else:
        result = tuple(np.moveaxis(y, -1, axis) for y in _filter_rows(top, bottom, rows, state[0]))
    is_ordinary = is_finite(b, a, *given) & ~np.any(np.isinf(without_gradient(x)))
    return unless_at_edge(is_ordinary, result, signal.lfilter, b, a, x, axis, *given)


@overlay(signal.lfilter_zi, cases=[Case(OTHER[:4], _POLES)])
def lfilter_zi(b: Any, a: Any) -> Any:
    given = promoted(b, a, at_least=FLOAT)
    b, a = _normalised(*given)
    require(a.sum() != 0, ValueError, "the filter has a pole at 1, and so no steady state")
    settled = b - a * (b.sum() / a.sum())
    state = np.cumsum(settled[:0:-1])[::-1]
    return unless_at_edge(is_finite(*given), state, signal.lfilter_zi, *given)


def _sections(sos: Any) -> Any:
    sos = to_array(np.atleast_2d(sos))
    require(sos.ndim == 2 and sos.shape[1] == 6, ValueError, "sos must have shape (n_sections, 6)")
    require(np.all(sos[:, 3] == 1), ValueError, "sos[:, 3] should be all ones")
    return sos


_WITH_ONES = "np.insert(s, 3, 1.0, axis=1)"


@overlay(
    signal.sosfilt,
    cases=[
        Expression(f"target({_WITH_ONES}, x)", s=np.delete(_SECTIONS, 3, 1), x=VECTOR),
        Expression(
            f"target({_WITH_ONES}, x, 0, z)",
            s=np.delete(_SECTIONS, 3, 1),
            x=TALL[:, :2],
            z=_LONG[:8].reshape(2, 2, 2),
        ),
    ],
)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, finals = _sections(sos), []
    require(np.shape(x)[axis] > 0, ValueError, "the signal is empty")
    require(zi is None or len(zi) == len(sos), ValueError, "zi must have a state for each section")
    for k in range(len(sos)):
        if zi is None:
            x = lfilter(sos[k, :3], sos[k, 3:], x, axis)
        else:
            x, final = lfilter(sos[k, :3], sos[k, 3:], x, axis, to_array(zi)[k])
            finals.append(final)
    return x if zi is None else (x, np.stack(finals))


@overlay(signal.sosfilt_zi, cases=[Case(_SECTIONS)])
def sosfilt_zi(sos: Any) -> Any:
    (sos,) = promoted(sos, at_least=FLOAT)
    require(sos.ndim == 2 and sos.shape[1] == 6, ValueError, "sos must have shape (n_sections, 6)")
    states, gain = empty((len(sos), 2), sos.dtype), 1
    for k in range(len(sos)):
        states[k] = gain * lfilter_zi(sos[k, :3], sos[k, 3:])
        gain = gain * sos[k, :3].sum() / sos[k, 3:].sum()
    return states


def _both_ways(apply: Any, settled: Any, x: Any, axis: int, padtype: Any, margin: Any) -> Any:
    """Filters forwards and backwards. `settled` is the state after a long run of ones."""
    require(padtype in ("odd", "even", "constant", None), ValueError, "unknown padtype")
    x = np.moveaxis(promoted(x)[0], axis, -1)
    n, margin = x.shape[-1], 0 if padtype is None else margin
    require(n > margin, ValueError, "the length of the input must be greater than padlen")
    margins = [*[(0, 0)] * (x.ndim - 1), (margin, margin)]
    y = extended(x, margins, "nearest" if padtype == "constant" else "mirror")
    if padtype == "odd":
        y = 2 * extended(x, margins, "nearest") - y
    settled = settled[(..., *[None] * (x.ndim - 1), slice(None))]
    for _ in range(2):
        y = apply(y, zi=settled * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., margin : margin + n], -1, axis)


@overlay(signal.filtfilt, cases=[Case(SHORT, _POLES, _LONG)])
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: str = "pad",
) -> Any:
    if method != "pad":
        return NotImplemented
    settled = lfilter_zi(b, a)
    margin = 3 * (settled.shape[0] + 1) if padlen is None else padlen
    return _both_ways(functools.partial(lfilter, b, a), settled, x, axis, padtype, margin)


@overlay(
    signal.sosfiltfilt,
    cases=[Expression(f"target({_WITH_ONES}, x)", s=np.delete(_SECTIONS[:1], 3, 1), x=_LONG)],
)
def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = _sections(sos)
    first_order = np.minimum((sos[:, 2] == 0).sum(), (sos[:, 5] == 0).sum())
    margin = 3 * (2 * len(sos) + 1 - first_order) if padlen is None else padlen
    return _both_ways(functools.partial(sosfilt, sos), sosfilt_zi(sos), x, axis, padtype, margin)
