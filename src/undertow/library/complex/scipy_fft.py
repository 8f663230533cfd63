"""`scipy.fft`. Its `overwrite_x` and `workers` do not change the result."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy.fft

from undertow.library.arrays import along, to_axes, to_inexact
from undertow.library.complex import samples
from undertow.library.complex.fourier import (
    cases_for,
    lengths_and_axes,
    resized,
    transform,
    transform_axes,
)
from undertow.library.complex.tracers import (
    combined,
    for_any_numbers,
    holds_complex,
    to_any_array,
    to_complex,
)
from undertow.library.samples import CUBE, MATRIX, VECTOR
from undertow.primitives.fourier import INVERSE_TYPE, trigonometric
from undertow.tracing.registry import Case
from undertow.tracing.tracers import dispatch, require


def _register_fourier(kind: str) -> None:
    one, several = cases_for(kind)

    @for_any_numbers(getattr(scipy.fft, kind), cases=one)
    def along_axis(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(kind, x, n, axis, norm)

    @for_any_numbers(getattr(scipy.fft, f"{kind}n"), cases=several)
    def along_axes(
        x: Any,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform_axes(kind, x, s, axes, norm)

    for_any_numbers(getattr(scipy.fft, f"{kind}2"), cases=several)(
        lambda x, s=None, axes=(-2, -1), *args, **options: along_axes(x, s, axes, *args, **options)
    )


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register_fourier(_kind)
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    _cases = [Case(VECTOR)] if "shift" in _name else [Case(5, 0.4)]
    for_any_numbers(getattr(scipy.fft, _name), cases=_cases)(
        functools.partial(dispatch, getattr(np.fft, _name))
    )

# The entries of the input and of the output that the orthogonal form weights differently.
_ENDS: dict[tuple[str, int], tuple[tuple[int, ...], tuple[int, ...]]] = {
    ("dct", 1): ((0, -1), (0, -1)),
    ("dct", 2): ((), (0,)),
    ("dct", 3): ((0,), ()),
    ("dst", 2): ((), (-1,)),
    ("dst", 3): ((-1,), ()),
}


def _ends_scaled(x: Any, axis: int, ends: tuple[int, ...], factor: float) -> Any:
    x = x.copy() if ends else x
    for end in ends:
        x[along(axis, end)] *= factor
    return x


def _trigonometric(
    name: str,
    x: Any,
    type: int = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    if holds_complex(x):
        settings = type, n, axis, norm, overwrite_x, workers, orthogonalize
        z = to_complex(x)
        return combined(*(_trigonometric(name, part, *settings) for part in (z.real, z.imag)))
    require(type in INVERSE_TYPE, ValueError, "the type must be 1, 2, 3 or 4")
    require(norm in (None, "backward", "ortho", "forward"), ValueError, "invalid norm")
    kind, is_inverse, x = name[-3:], name.startswith("i"), to_inexact(x)
    type, (axis,) = INVERSE_TYPE[type] if is_inverse else type, to_axes(axis, x.ndim)
    n = x.shape[axis] if n is None else n
    period = 2 * (n if type > 1 else n - 1 if kind == "dct" else n + 1)
    require((n > 0) & (period > 0), ValueError, "invalid number of data points")
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    before, after = ((), ()) if is_orthogonal else _ENDS.get((kind, type), ((), ()))
    x = _ends_scaled(resized(x, n, axis), axis, before, math.sqrt(0.5))
    y = _ends_scaled(trigonometric(x, axis=axis, kind=kind, type=type), axis, after, math.sqrt(2))
    if norm == "ortho":
        return y
    root = np.sqrt(period).astype(y.dtype)
    return y / root if (norm == "forward") != is_inverse else y * root


def _trigonometric_along_axes(
    name: str,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    *args: Any,
    **options: Any,
) -> Any:
    x = to_any_array(x)
    for n, axis in lengths_and_axes(x, s, axes):
        x = _trigonometric(name, x, type, n, axis, *args, **options)
    return x


for _name in ("dct", "idct", "dst", "idst"):
    _cases = [Case(VECTOR, type) for type in INVERSE_TYPE]
    _cases += [Case(MATRIX, 2, 4, 0, "ortho"), Case(samples.VECTOR, 3, norm="forward")]
    for_any_numbers(getattr(scipy.fft, _name), cases=_cases)(
        functools.partial(_trigonometric, _name)
    )
    for_any_numbers(getattr(scipy.fft, f"{_name}n"), cases=[Case(CUBE, axes=(0, 2))])(
        functools.partial(_trigonometric_along_axes, _name)
    )
