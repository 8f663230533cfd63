"""Looking up values in tables: `interp1d` and regular grids."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import RegularGridInterpolator, interp1d

from undertow.ir.nodes import FLOAT
from undertow.library.arrays import require_same_length, to_array, to_axes, to_inexact, to_operand
from undertow.library.samples import MATRIX
from undertow.library.scipy.interpolate import bsplines
from undertow.library.scipy.interpolate.objects import (
    arranged,
    blank,
    case,
    fill,
    floats,
    interval_of,
    method,
    read,
    spread,
)
from undertow.tracing.registry import overlay
from undertow.tracing.trace import with_hooks
from undertow.tracing.tracers import dispatch, is_array, require

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_STEPS = ("nearest", "nearest-up", "previous", "next")


@overlay(
    interp1d.__init__,
    cases=[
        case("interp1d(x[::-1], rows.T, 'slinear', fill_value='extrapolate')(t)"),
        case("interp1d(x, rows, axis=0, bounds_error=False, fill_value=(t, y[0]))(t)"),
    ],
)
def from_samples(
    self: Any,
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> None:
    x, y = to_array(x), to_inexact(y)
    (axis,) = to_axes(axis, y.ndim)
    require(x.ndim == 1, ValueError, "the x array must have exactly one dimension.")
    require_same_length(x.shape[0], y.shape[axis], "the lengths of x and y")
    require(x.shape[0] > 0, ValueError, "x and y arrays must have at least 1 entry")
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], np.take(y, order, axis)
    elif copy:
        x, y = x.copy(), y.copy()
    rows = np.moveaxis(y, axis, 0)
    rows = rows.reshape(x.shape[0], math.prod(rows.shape[1:]))
    if kind in _DEGREES or isinstance(kind, int):
        fill(self, _spline=bsplines.make_interp_spline(x, rows, _DEGREES.get(kind, kind)))
        kind = "spline"
    require(kind in ("linear", "spline", *_STEPS), NotImplementedError, "this kind is unsupported")
    extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
    require(
        not (extrapolates and bounds_error), ValueError, "Cannot extrapolate and raise at once."
    )
    below, above = (
        fill_value if type(fill_value) is tuple and len(fill_value) == 2 else [fill_value] * 2
    )
    fill(self, x=x, y=y, _y=rows, axis=axis, _kind=kind, _extrapolate=extrapolates)
    fill(self, bounds_error=not extrapolates if bounds_error is None else bounds_error)
    fill(self, _fill_value_below=below, _fill_value_above=above, _fill_value_orig=fill_value)


def _stepped(kind: str, x: Any, y: Any, points: Any) -> Any:
    last = x.shape[0] - 1
    if kind.startswith("nearest"):
        side: Any = "left" if kind == "nearest" else "right"
        return y[np.searchsorted(x[1:] / 2 + x[:-1] / 2, points, side)]
    if kind == "previous":
        index, is_missing = np.searchsorted(x, points, "right") - 1, points < x[0]
    else:
        index, is_missing = np.searchsorted(x, points), points > x[-1]
    return np.where(spread(is_missing, y.ndim - 1), np.nan, y[np.clip(index, 0, last)])


def _linear(x: Any, y: Any, points: Any) -> Any:
    index = interval_of(x, points, 0, x.shape[0] - 2, "left")
    width = x[index + 1] - x[index]
    # Past a jump at the last point, the interval is empty.
    share = np.where((width == 0) & (points == x[index]), 1, (points - x[index]) / width)
    return y[index] + spread(share[()], y.ndim - 1) * (y[index + 1] - y[index])


@method(
    interp1d.__call__,
    [
        case("interp1d(x, y)(t[0])"),
        *(
            case(f"interp1d(x, y, {kind!r}, fill_value='extrapolate')(t[::2])")
            for kind in _STEPS[::2]
        ),
    ],
)
def look_up(self: Any, x: Any) -> Any:
    if not isinstance(self, interp1d):
        return NotImplemented
    breaks, table, axis, kind, extrapolates = read(self, "x", "y", "axis", "_kind", "_extrapolate")
    axis, points = operator.index(axis), to_operand(to_inexact(x))
    breaks, table = to_array(breaks), to_array(dispatch(np.moveaxis, table, axis, 0))
    if kind == "spline":
        values = bsplines.evaluate(read(self, "_spline")[0], points)
        values = values.reshape((*np.shape(points), *table.shape[1:]))
    elif kind == "linear" and table.ndim == 1 and table.dtype == FLOAT and not extrapolates:
        # SciPy leaves this case to np.interp, which differs at a jump. No other case reads `y`.
        values = np.interp(points, breaks, table)
    else:
        table = to_array(read(self, "_y")[0]).reshape(table.shape)
        if kind == "linear":
            values = _linear(breaks, table, points)
        else:
            values = _stepped(kind, breaks, table, points)
    if not extrapolates:
        raises, *fills = read(self, "bounds_error", "_fill_value_below", "_fill_value_above")
        for outside, value in zip((points < breaks[0], points > breaks[-1]), fills):
            if raises:
                require(~np.any(outside), ValueError, "A value is outside the interpolation range.")
            else:
                value = to_array(value).astype(values.dtype)
                value = (
                    value.reshape(table.shape[1:])
                    if value.ndim == 1 and value.size == table[0].size
                    else value
                )
                values = np.where(spread(outside, table.ndim - 1), value, values)
    return arranged(values, np.ndim(points), axis)


@with_hooks
def _rising(ticks: Any, table: Any, axis: int) -> tuple[Any, Any]:
    """The table stays a view, so later writes to the values are seen, as they are by SciPy."""
    if ticks[0] > ticks[-1]:
        ticks, table = ticks[::-1], np.flip(table, axis)
    return ticks, table


@overlay(
    RegularGridInterpolator.__init__,
    cases=[case("RegularGridInterpolator((x[::-1],), rows, 'linear', False, None)(t)")],
)
def from_grid(
    self: Any,
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    if method not in ("linear", "nearest"):
        return NotImplemented
    table, grid = to_inexact(values), []
    require(len(points) <= table.ndim, ValueError, "there are more point arrays than dimensions")
    for axis, ticks in enumerate(map(floats, points)):
        require(ticks.ndim == 1, ValueError, "the points must be 1-dimensional")
        require_same_length(ticks.shape[0], table.shape[axis], "the numbers of points and values")
        ticks, table = _rising(ticks, table, axis)
        require(np.all(ticks[1:] > ticks[:-1]), ValueError, "the points must be strictly monotonic")
        grid.append(ticks)
    fill(self, grid=tuple(grid), values=table, method=method, _spline=None)
    fill(self, bounds_error=bounds_error, fill_value=fill_value)
    return None


def _coordinates(xi: Any, rank: int) -> list[Any]:
    if isinstance(xi, tuple) and len(xi) > 1:
        require(len(xi) == rank, ValueError, "the points have the wrong number of coordinates")
        return list(np.broadcast_arrays(*map(floats, xi)))
    xi = floats(xi[0] if isinstance(xi, tuple) else xi)
    xi = xi.reshape(-1, rank) if xi.ndim == 1 else xi[None] if not xi.ndim else xi
    require_same_length(xi.shape[-1], rank, "the numbers of coordinates and of axes")
    return [xi[..., k] for k in range(rank)]


def _multilinear(table: Any, cells: list[Any], shares: list[Any]) -> Any:
    total = 0
    for corner in itertools.product((0, 1), repeat=len(cells)):
        weight = math.prod(share if up else 1 - share for share, up in zip(shares, corner))
        index = tuple(cell + up for cell, up in zip(cells, corner))
        total = total + spread(weight, table.ndim - len(cells)) * table[index]
    return total


@method(
    RegularGridInterpolator.__call__,
    [
        case("RegularGridInterpolator((x, x[:3]), rows, 'linear', False, y[0])(m.T)", m=MATRIX),
        case("RegularGridInterpolator((x, x[:3]), rows)((t[0], t[:1]), 'nearest')"),
    ],
)
def look_up_grid(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
    grid, table, own, raises, filler = read(
        self, "grid", "values", "method", "bounds_error", "fill_value"
    )
    method = own if method is None else method
    if method not in ("linear", "nearest") or nu is not None or not is_array(table):
        return NotImplemented
    table, cells, shares, outside, unknown = to_array(table), [], [], np.False_, np.False_
    for ticks, x in zip(map(floats, grid), map(to_operand, _coordinates(xi, len(grid)))):
        # On an axis with one point, cell -1 has that point at both ends.
        cell = np.minimum(np.maximum(np.searchsorted(ticks, x, "right") - 1, 0), ticks.shape[0] - 2)
        width = ticks[cell + 1] - ticks[cell]
        cells.append(cell)
        shares.append((x - ticks[cell]) / np.where(width == 0, np.inf, width))
        outside, unknown = outside | (x < ticks[0]) | (x > ticks[-1]), unknown | np.isnan(x)
    rest = table.ndim - len(grid)
    if method == "linear":
        values = _multilinear(table, cells, shares)
    else:
        values = table[tuple(cell + (share > 0.5) for cell, share in zip(cells, shares))]
    if raises:
        require(~np.any(outside | unknown), ValueError, "One of the requested xi is out of bounds")
        return to_array(values)
    values = values if filler is None else np.where(spread(outside, rest), filler, values)
    return np.where(spread(unknown, rest), np.nan, values)


@overlay(interpolate.interpn, cases=[case("interpn((x, x[:3]), rows, abs(t[:2]))")])
def interpn(points: Any, values: Any, xi: Any, *args: Any, **options: Any) -> Any:
    table = blank(RegularGridInterpolator)
    if from_grid(table, points, values, *args, **options) is NotImplemented:
        return NotImplemented
    return look_up_grid(table, xi)
