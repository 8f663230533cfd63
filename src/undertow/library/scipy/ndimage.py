"""The linear filters of `scipy.ndimage`, for floats. `output` may be an array or a dtype."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage

from undertow.library.arrays import (
    along,
    assign,
    permuted,
    require_same_length,
    to_array,
    to_axes,
    to_inexact,
)
from undertow.library.edges import is_finite
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.matrices import TALL
from undertow.library.samples import CUBE, MATRIX, SHORT, VECTOR, Fixed
from undertow.library.scipy.boundaries import correlated, extended
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import Case, overlay
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import dispatch, is_array, is_scalar, require

_NEGLIGIBLE_WIDTH = 1e-15
_Filter = Callable[..., Any]


def _filter(target: Any, *cases: Case) -> Callable[[_Filter], _Filter]:
    """Registers a function of a float array, and handles `output`, at this position or by name.

    The function may yield running totals. SciPy keeps those in `output`, which may be the input.
    """
    position = list(inspect.signature(target).parameters).index("output") - 1

    def decorate(function: _Filter) -> _Filter:
        def run(input: Any, *args: Any, **options: Any) -> Any:
            x, rest = to_array(input), list(args)
            output = rest.pop(position) if len(rest) > position else options.pop("output", None)
            dtype = x.dtype if output is None else output.dtype if is_array(output) else output
            if np.dtype(dtype).kind != "f":
                return NotImplemented
            result = function(
                to_array(x.astype(np.result_type(x.dtype, dtype), copy=False)), *rest, **options
            )
            totals = result if isinstance(result, Iterator) else [result]
            if not is_array(output):
                *_, result = totals
                return result.astype(dtype, copy=result is x)
            require(output.ndim == x.ndim, RuntimeError, "output shape not correct")
            for m, n in zip(output.shape, x.shape):
                require_same_length(m, n, "the shapes of input and output")
            *_, result = (assign(output, total) for total in totals)
            return result

        overlay(target, cases=cases)(run)
        return function

    return decorate


def _per_axis(x: Any, axes: Any, *settings: Any) -> Any:
    """Each axis with its settings, which are given once for all or one for each."""
    chosen = to_axes(axes, x.ndim)
    columns = [
        [given] * len(chosen)
        if given is None or isinstance(given, str) or is_scalar(given)
        else given
        for given in settings
    ]
    return zip(chosen, *columns, strict=True)


@_filter(
    ndimage.correlate,
    Case(TALL, MATRIX),
    Case(TALL, MATRIX, mode="constant", cval=0.7, origin=(0, 1)),
)
def correlate(
    x: Any,
    weights: Any,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """SciPy leaves out a weight that is NaN or negligible, together with whatever lies under it."""
    weights = to_inexact(weights)
    counts = abs(without_gradient(weights)) > np.finfo(float).eps
    kernel = with_value(weights, np.where(counts, weights, 0))
    return _correlate(x, kernel, mode, cval, origin, axes, skips=True)


def _correlate(
    x: Any, weights: Any, mode: str, cval: Any, origin: Any, axes: Any, skips: bool = False
) -> Any:
    kernel, shifts = to_array(to_array(weights).astype(x.dtype)), dict(_per_axis(x, axes, origin))
    require(kernel.ndim == len(shifts), RuntimeError, "the weights have the wrong number of axes")
    if list(shifts) != sorted(shifts):
        raise TypeError("the axes must be in order")
    kernel = permuted(
        kernel, [list(shifts).index(k) if k in shifts else None for k in range(x.ndim)]
    )
    before = [n // 2 + shifts.get(axis, 0) for axis, n in enumerate(kernel.shape)]
    margins = [(count, n - 1 - count) for count, n in zip(before, kernel.shape)]
    for pair in margins:
        require(np.minimum(*pair) >= 0, ValueError, "invalid origin")
    return correlated(extended(x, margins, mode, cval), kernel, skips=skips)


@_filter(ndimage.convolve, Case(TALL, MATRIX, None, "wrap"), Case(TALL, MATRIX, origin=(-1, 1)))
def convolve(
    x: Any,
    weights: Any,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    kernel = np.flip(to_array(weights))
    shifts = [n % 2 - 1 - shift for n, (_, shift) in zip(kernel.shape, _per_axis(x, axes, origin))]
    return correlate(x, kernel, mode, cval, shifts, axes=axes)


@_filter(ndimage.correlate1d, Case(MATRIX, VECTOR, 0, mode="mirror"), Case(VECTOR, SHORT, origin=1))
def correlate1d(
    x: Any, weights: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    return _correlate(x, weights, mode, cval, origin, axis)


@_filter(ndimage.convolve1d, Case(TALL, VECTOR[:4], 0, np.float64, "nearest"))
def convolve1d(
    x: Any, weights: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    kernel = np.flip(to_array(weights))
    return correlate1d(x, kernel, axis, mode, cval, kernel.size % 2 - 1 - origin)


@_filter(ndimage.uniform_filter1d, Case(TALL, 4, 0, origin=-1))
def uniform_filter1d(
    x: Any, size: Any, axis: int = -1, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Any:
    means = correlate1d(x, dispatch(np.full, size, 1 / size), axis, mode, cval, origin)
    return _as_running(to_array(means), x, size, axis, mode, cval, origin)


@with_hooks
def _as_running(means: Any, x: Any, size: Any, axis: int, mode: str, cval: Any, origin: Any) -> Any:
    """SciPy keeps a running sum, which is NaN once it has subtracted anything but a number."""
    if not is_finite(means):
        means[...] = means + _lost(x, size, normalize_axis_index(axis, x.ndim), mode, cval, origin)
    return means


def _lost(x: Any, size: Any, axis: int, mode: str, cval: Any, origin: Any) -> Any:
    before = size // 2 + origin
    margins = [(before + 1, 0) if k == axis else (0, 0) for k in range(x.ndim)]
    leaving = without_gradient(extended(x, margins, mode, cval))[along(axis, slice(x.shape[axis]))]
    leaving[along(axis, 0)] = 0
    return np.cumsum(leaving * 0, axis)


@_filter(ndimage.uniform_filter, Case(CUBE, (1, 2, 3), mode=("wrap", "mirror", "constant")))
def uniform_filter(
    x: Any,
    size: Any = 3,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    for axis, length, boundary, shift in _per_axis(x, axes, size, mode, origin):
        if not is_certain(length <= 1):
            x = uniform_filter1d(x, np.maximum(length, 1), axis, boundary, cval, shift)
    return x


def _gaussian_kernel(sigma: Any, order: int, radius: Any) -> Any:
    """The derivatives of the bell are it times Hermite polynomials."""
    z = dispatch(np.arange, -radius, radius + 1) / sigma
    bell, previous, hermite = np.exp(-0.5 * z * z), 0, 1
    for degree in range(order):
        previous, hermite = hermite, z * hermite - degree * previous
    return bell / bell.sum() * hermite / sigma**order


@_filter(ndimage.gaussian_filter1d, Case(VECTOR, 1.3), Case(TALL, 0.7, 0, 3, radius=2))
def gaussian_filter1d(
    x: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    require(
        (order >= 0) & (sigma > 0), ValueError, "sigma must be positive, and order not negative"
    )
    radius = dispatch(int, truncate * sigma + 0.5) if radius is None else radius
    return correlate1d(x, _gaussian_kernel(sigma, operator.index(order), radius), axis, mode, cval)


@_filter(
    ndimage.gaussian_filter,
    Case(VECTOR, 0.8, mode="constant", cval=0.3),
    Case(CUBE, (0, 1), (0, 1), truncate=Fixed(2.0), axes=(0, 2)),
)
def gaussian_filter(
    x: Any,
    sigma: Any,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    for axis, width, degree, boundary, reach in _per_axis(x, axes, sigma, order, mode, radius):
        if not is_certain(width <= _NEGLIGIBLE_WIDTH):
            # A bell this narrow changes nothing, but its derivatives would.
            width = width if degree else np.maximum(width, _NEGLIGIBLE_WIDTH)
            x = gaussian_filter1d(x, width, axis, degree, boundary, cval, truncate, radius=reach)
    return x


def _gaussian_derivatives(
    x: Any, sigma: Any, degree: int, mode: Any, cval: Any, axes: Any, options: Any
) -> Iterator[Any]:
    """Each axis's mode holds for the whole of its derivative, the smoothing included."""
    chosen = to_axes(axes, x.ndim)
    if list(chosen) != sorted(chosen) or (degree == 1 and len(chosen) < x.ndim):
        raise TypeError("SciPy does not keep to `axes` for these")
    orders = {axis: [degree * (k == axis) for k in chosen] for axis in chosen}
    for axis, boundary in _per_axis(x, axes, mode):
        yield gaussian_filter(x, sigma, orders[axis], boundary, cval, axes=axes, **options)


@_filter(ndimage.gaussian_laplace, Case(VECTOR, Fixed(0.6)))
def gaussian_laplace(
    x: Any, sigma: Any, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None, **options: Any
) -> Any:
    return accumulate(_gaussian_derivatives(x, sigma, 2, mode, cval, axes, options))


@_filter(ndimage.gaussian_gradient_magnitude, Case(VECTOR, Fixed(0.6)))
def gaussian_gradient_magnitude(
    x: Any, sigma: Any, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None, **options: Any
) -> Any:
    total = 0
    for slope in _gaussian_derivatives(x, sigma, 1, mode, cval, axes, options):
        yield (total := total + slope * slope)
    yield np.sqrt(total)


@_filter(ndimage.laplace, Case(TALL, mode=("wrap", "constant"), cval=0.4))
def laplace(x: Any, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None) -> Any:
    return accumulate(
        correlate1d(x, [1, -2, 1], axis, boundary, cval)
        for axis, boundary in _per_axis(x, axes, mode)
    )


def _edges(
    smoothing: list[int], x: Any, axis: int = -1, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    modes, axis = dict(_per_axis(x, None, mode)), normalize_axis_index(axis, x.ndim)
    x = correlate1d(x, [-1, 0, 1], axis, modes.pop(axis), cval)
    for other, boundary in modes.items():
        x = correlate1d(x, smoothing, other, boundary, cval)
    return x


_filter(ndimage.sobel, Case(TALL, 0, mode="constant", cval=0.4))(
    functools.partial(_edges, [1, 2, 1])
)
_filter(ndimage.prewitt, Case(TALL))(functools.partial(_edges, [1, 1, 1]))
