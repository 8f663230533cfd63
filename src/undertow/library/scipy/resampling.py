"""The kernels under `scipy.ndimage`'s `map_coordinates`, `shift`, `zoom`, `rotate` and their kin.

An image is a sum of B-splines, one on each pixel. A recursive filter finds their coefficients.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.ndimage import _nd_image

from undertow.ir.nodes import FLOAT, INT
from undertow.library.arrays import along, assign, to_array
from undertow.library.numpy.creation import without_gradient
from undertow.library.numpy.matrices import TALL
from undertow.library.samples import VECTOR, Expression
from undertow.library.scipy.boundaries import SOURCES, extended
from undertow.tracing.registry import overlay
from undertow.tracing.trace import compiled_at_once
from undertow.tracing.tracers import dispatch

MOST_GATHERS = 16
# By SciPy's code for each.
_MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")
_OF_COEFFICIENTS = {"wrap": "mirror", "constant": "mirror", "grid-wrap": "wrap"}
_OF_THE_FILTER = {**_OF_COEFFICIENTS, "nearest": "reflect", "grid-constant": "mirror"}
_PLACES = np.array([[-0.6, 1.3, 2.2, 4.7], [0.4, 1.8, -1.3, 0.9]])


def _case(source: str, **values: Any) -> Expression:
    return Expression(f"ndimage.{source}", ndimage=ndimage, **values)


def _weights(fraction: Any, order: int) -> list[Any]:
    """Of the splines that are not zero there, by the recurrence of Cox and de Boor."""
    weights = [np.ones_like(fraction)]
    for level in range(1, order + 1):
        rising = [0, *((fraction + (level - 1 - k)) * w for k, w in enumerate(weights))]
        falling = [*((k + 1 - fraction) * w for k, w in enumerate(weights)), 0]
        weights = [(a + b) / level for a, b in zip(rising, falling)]
    return weights


@functools.cache
def _poles(order: int) -> list[float]:
    roots = np.roots(_weights(np.float64((order + 1) % 2 / 2), order)).real
    return [float(z) for z in sorted(roots) if -1 < z < 0]


@compiled_at_once
def _filtered(lines: Any, z: float, ending: str) -> Any:
    """Down the columns and back up, for one pole. Each pass starts from what lies past the end."""
    c, n = lines * ((1 - z) * (1 - 1 / z)), len(lines)
    powers = z ** np.arange(n + 1)
    if ending == "wrap":
        c[0] = (c[0] + powers[1:n] @ c[:0:-1]) / (1 - powers[n])
    elif ending == "mirror":
        ahead = powers[: n - 1] @ (c[:-1] + powers[n - 1] * c[:0:-1])
        c[0] = ahead / (1 - powers[n - 1] ** 2)
    else:  # SciPy's last term reads the sum so far, in place of the first row
        ahead = powers[: n - 1] @ (c[:-1] + powers[n] * c[:0:-1])
        c[0] += (ahead + powers[n - 1] * (c[-1] + powers[n] * ahead)) * z / (1 - powers[n] ** 2)
    for i in range(1, n):
        c[i] += z * c[i - 1]
    if ending == "wrap":
        c[-1] = (c[-1] + powers[1:n] @ c[:-1]) * z / (powers[n] - 1)
    elif ending == "mirror":
        c[-1] = (z * c[-2] + c[-1]) * z / (z * z - 1)
    else:
        c[-1] *= z / (z - 1)
    for i in range(n - 2, -1, -1):
        c[i] = z * (c[i + 1] - c[i])
    return c


@overlay(
    _nd_image.spline_filter1d,
    cases=[_case(f"spline_filter(a, 4, mode='{x}')", a=TALL) for x in ("reflect", "grid-wrap")],
)
def _spline_filter(x: Any, order: Any, axis: Any, output: Any, code: Any) -> Any:
    if output.dtype.kind != "f":
        return NotImplemented
    x, mode = np.moveaxis(to_array(x).astype(FLOAT), axis, 0), _MODES[code]
    lines = x.reshape(x.shape[0], -1)
    # SciPy leaves a single row as it is, which is also what becomes of two equal ones.
    lines = np.take(lines, dispatch(np.arange, np.maximum(len(lines), 2)), 0, mode="clip")
    for z in _poles(operator.index(order)):
        lines = _filtered(lines, z, _OF_THE_FILTER.get(mode, mode))
    result = np.where(x.shape[0] > 1, lines[: x.shape[0]].reshape(x.shape), x)
    assign(output, np.moveaxis(result, 0, axis))


def _taps(places: Any, n: Any, order: int, mode: str) -> tuple[Any, Any]:
    """The pixels that count at each place, and their weights."""
    if mode == "wrap":  # whose first and last pixels coincide
        period, fixed = np.maximum(n - 1, 1), without_gradient(places)
        places = places - period * np.where(fixed < 0, np.ceil(fixed / period) - 1, 0)
        places = places - period * np.where(fixed > n - 1, np.floor(fixed / period), 0)
    elif mode in ("mirror", "reflect") and order == 0:  # where a tie goes up after the reflection
        turn, fixed = 2 * n - (2 if mode == "mirror" else 1), without_gradient(places)
        places = fixed % np.maximum(turn + (mode == "reflect"), 1)
        is_turned = (places >= n) | (places > n - 1) & (fixed < 0) & (mode == "mirror")
        places = np.where(is_turned, turn - places, places)
    start = np.floor(places := places - (order - 1) / 2)
    first = without_gradient(start).astype(INT)
    if mode == "grid-constant":  # the image has been given a border
        pixels = [np.clip(first + (k + 1), 0, n + 1) for k in range(order + 1)]
    else:
        pixels = [SOURCES[_OF_COEFFICIENTS.get(mode, mode)](first + k, n) for k in range(order + 1)]
    return pixels, _weights(places - start, order)


def _gathered(x: Any, taps: Sequence[tuple[Any, Any]], chosen: tuple[Any, ...] = ()) -> Any:
    """With one gather for each pixel that counts, all of which fuse."""
    if not taps:
        return x[chosen]
    return sum(_gathered(x, taps[:-1], (pixel, *chosen)) * w for pixel, w in zip(*taps[-1]))


def _resample(x: Any, places: Sequence[Any], output: Any, order: Any, code: Any, cval: Any) -> Any:
    """`places` has an array for each axis. Vectors are the axes of a grid if there are several."""
    if output.dtype.kind != "f":
        return NotImplemented
    x, order, mode = to_array(x).astype(FLOAT, copy=False), operator.index(order), _MODES[code]
    shape, rank, is_grid = x.shape, x.ndim, len(places) == output.ndim > places[0].ndim
    taps = [_taps(place, n, order, mode) for place, n in zip(places, shape)]
    x = extended(x, [(1, 1)] * rank, mode, cval) if mode == "grid-constant" else x
    if is_grid:
        for axis, (pixels, weights) in enumerate(taps):
            tail = (..., *[None] * (rank - 1 - axis))
            x = sum(weights[k][tail] * x[along(axis, pixels[k])] for k in range(order + 1))
        places = np.ix_(*places)
    elif (order + 1) ** rank <= MOST_GATHERS:
        x = _gathered(x, taps)
    else:
        stacks = (np.stack(pixels) for pixels, _ in taps)
        x = x[tuple(p[(slice(None), *[None] * (rank - 1 - k))] for k, p in enumerate(stacks))]
        for _, weights in taps:
            x = sum(weights[k] * x[k] for k in range(order + 1))
    for place, n in zip(places, shape) if mode == "constant" else ():
        x = np.where((place >= 0) & (place <= n - 1), x, cval)
    assign(output, x)


@overlay(
    _nd_image.geometric_transform,
    cases=[
        *(_case(f"map_coordinates(a, b, mode='{x}')", a=TALL, b=_PLACES) for x in _MODES[1::4]),
        _case("affine_transform(a, b[:, :2], c, order=2, cval=c)", a=TALL, b=_PLACES, c=0.35),
    ],
)
def _at_coordinates(x: Any, mapping: Any, places: Any, matrix: Any, offset: Any, *rest: Any) -> Any:
    output, order, code, cval, border, *_ = rest
    if mapping is not None:
        return NotImplemented
    if places is None:
        grid = np.ix_(*(dispatch(np.arange, n) for n in output.shape))
        rows = (
            sum((matrix[i, j] * g for j, g in enumerate(grid)), offset[i]) for i in range(x.ndim)
        )
        places = np.stack([*rows])
    places = to_array(places).astype(FLOAT, copy=False) + border
    return _resample(x, [places[k] for k in range(x.ndim)], output, order, code, cval)


@overlay(
    _nd_image.zoom_shift,
    cases=[
        _case("shift(a, b[0, :2], mode='nearest')", a=TALL, b=_PLACES),
        _case("zoom(a, 2, order=1, mode='grid-constant', grid_mode=True)", a=VECTOR),
    ],
)
def _on_a_grid(x: Any, zoom: Any, shift: Any, output: Any, *rest: Any) -> Any:
    (order, code, cval, border, counts_edges), places = rest, []
    for k, n in enumerate(output.shape):
        place = to_array(dispatch(np.arange, n)).astype(FLOAT) + (0 if shift is None else shift[k])
        if zoom is not None:
            place = (place + 0.5) * zoom[k] - 0.5 if counts_edges else place * zoom[k]
        places.append(place + border)
    return _resample(x, places, output, order, code, cval)
