"""`numpy.fft`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from undertow.library.arrays import along, as_tuple, empty, to_array, to_axes, to_inexact
from undertow.library.complex import samples
from undertow.library.complex.tracers import (
    ComplexArray,
    for_any_numbers,
    holds_complex,
    into,
    to_any_array,
    to_complex,
)
from undertow.library.samples import CUBE, MATRIX, VECTOR
from undertow.primitives.fourier import fourier
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import dispatch, is_traced, require

_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def resized(x: Any, n: Any, axis: int) -> Any:
    """A real array, cut or padded with zeros to this length along one axis."""
    if not is_traced(is_same := n == x.shape[axis]) and is_same:
        return x
    kept = along(axis, slice(np.minimum(n, x.shape[axis])))
    result = empty((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype)
    result[kept] = x[kept]
    return result


def transform(
    kind: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
) -> Any:
    require(norm in _OPPOSITE, ValueError, 'norm must be "backward", "ortho" or "forward"')
    if kind == "hfft":
        return into(out, transform("irfft", to_any_array(a).conj(), n, axis, _OPPOSITE[norm]))
    if kind == "ihfft":
        return into(out, transform("rfft", a, n, axis, _OPPOSITE[norm]).conj())
    if kind == "rfft" and holds_complex(a):
        raise TypeError("rfft takes real numbers")
    x = a if holds_complex(a) else to_inexact(a)
    x = x if kind == "rfft" else to_complex(x).pairs
    (axis,) = to_axes(axis, x.ndim - (kind != "rfft"))
    if n is None:
        n = 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
    require(n >= 1, ValueError, "invalid number of FFT data points")
    is_in_c_order = x.is_contiguous
    x = resized(x, n // 2 + 1 if kind == "irfft" else n, axis)
    y = fourier(x, n, n // 2 + 1 if kind == "rfft" else n, axis=axis, kind=kind)
    if norm == "ortho":
        y = y / np.sqrt(n).astype(y.dtype)
    elif (norm == "forward") != kind.startswith("i"):
        y = y / n if isinstance(n, int) else y / n.astype(y.dtype)
    if y.ndim > 1 + (kind != "irfft") and not is_in_c_order:
        y.layout = None  # NumPy follows the argument's, and SciPy does not
    return into(out, y if kind == "irfft" else ComplexArray(y))


def lengths_and_axes(a: Any, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length, or None for the default, and the axis of each step of a transform."""
    count = a.ndim if s is None else len(as_tuple(s))
    axes = range(-count, 0) if axes is None else as_tuple(axes)
    steps = zip([None] * len(axes) if s is None else as_tuple(s), axes, strict=True)
    return [(a.shape[k] if not is_traced(n) and n == -1 else n, k) for n, k in steps]


def transform_axes(
    kind: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> Any:
    a = to_any_array(a)
    *others, last = lengths_and_axes(a, s, axes)
    is_inverse = kind in ("ifft", "irfft", "ihfft")
    steps = [*(("ifft" if is_inverse else "fft", *step) for step in others), (kind, *last)]
    for name, n, axis in steps if kind in ("irfft", "hfft") else steps[::-1]:
        a = transform(name, a, n, axis, norm)
    return into(out, a)


def cases_for(kind: str) -> tuple[list[Case], list[Case]]:
    """For the transform along one axis, and along several."""
    is_real = kind in ("rfft", "ihfft")
    matrix, cube = (MATRIX, CUBE) if is_real else (samples.MATRIX, samples.CUBE)
    along_one = [Case(VECTOR), Case(matrix, 5, 0, "ortho"), Case(cube, 2, norm="forward")]
    return along_one, [Case(cube), Case(cube, (3, 3), (2, 0), "ortho")]


@functools.cache
def _fills_out(name: str) -> bool:
    """Before NumPy 2.5, `hfft`, `ifft2` and `irfft2` ignore `out`."""
    function, sample = getattr(np.fft, name), np.ones((2, 2))
    out = function(sample)
    return function(sample, out=out) is out


def _along_one(
    kind: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
) -> Any:
    return transform(kind, a, n, axis, norm, out if out is None or _fills_out(kind) else None)


def _along_two(
    kind: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    out = out if out is None or _fills_out(f"{kind}2") else None
    return transform_axes(kind, a, s, axes, norm, out)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _one, _several = cases_for(_kind)
    for_any_numbers(getattr(np.fft, _kind), cases=_one)(functools.partial(_along_one, _kind))
    if "h" not in _kind:
        for _ending, _function in (("n", transform_axes), ("2", _along_two)):
            for_any_numbers(getattr(np.fft, _kind + _ending), cases=_several)(
                functools.partial(_function, _kind)
            )


def _shift(direction: int, x: Any, axes: Any = None) -> Any:
    x = to_array(x)
    axes = to_axes(axes, x.ndim)
    return np.roll(x, [direction * (x.shape[k] // 2) for k in axes], axes)


_SHIFTS = [Case(VECTOR), Case(CUBE, 1)]
overlay(np.fft.fftshift, cases=_SHIFTS)(functools.partial(_shift, 1))
overlay(np.fft.ifftshift, cases=_SHIFTS)(functools.partial(_shift, -1))


@overlay(np.fft.fftfreq, cases=[Case(5, 0.4), Case(4, d=0.4)])
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    k = dispatch(np.arange, n)
    return np.where(2 * k < n, k, k - n) * (1.0 / (n * d))


@overlay(np.fft.rfftfreq, cases=[Case(5, 0.4), Case(4, d=0.4)])
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return dispatch(np.arange, n // 2 + 1) * (1.0 / (n * d))
