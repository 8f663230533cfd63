"""Piecewise polynomials: `PPoly`, and the cubic splines that are built as one."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import PPoly

from undertow.ir.nodes import FLOAT
from undertow.library.arrays import empty, require_same_length, to_array, to_operand
from undertow.library.samples import OTHER
from undertow.library.scipy.interpolate.objects import (
    arranged,
    blank,
    case,
    fill,
    floats,
    interval_of,
    kept,
    method,
    read,
    samples,
    spread,
    within,
)
from undertow.primitives.banded import solve_banded
from undertow.primitives.linalg import is_certain
from undertow.tracing.registry import overlay
from undertow.tracing.trace import current
from undertow.tracing.tracers import require

_END_CONDITIONS = {"natural": (2, 0.0), "clamped": (1, 0.0)}


def _parts(spline: Any) -> tuple[Any, Any, Any, int]:
    c, x, extrapolate, axis = read(spline, "c", "x", "extrapolate", "axis")
    x = floats(x)
    is_rising = x[0] <= x[-1]
    if is_certain(~is_rising):
        current().refuse("a PPoly has decreasing breakpoints", "build it from increasing ones")
    require(is_rising, ValueError, "the breakpoints decrease")
    return floats(c), x, extrapolate, operator.index(axis)


def _differentiated(c: Any, order: int) -> list[Any]:
    """The coefficients of a derivative, highest power first."""
    powers = range(len(c) - 1, order - 1, -1)
    return [math.perm(power, order) * c[k] for k, power in enumerate(powers)] or [0 * c[0]]


def _horner(coefficients: Any, offset: Any) -> Any:
    return functools.reduce(lambda total, c: total * offset + c, coefficients)


def _by_powers(coefficients: Any, offset: Any) -> Any:
    """As SciPy does. Horner's rule would overflow elsewhere."""
    powers = itertools.accumulate([offset] * (len(coefficients) - 1), operator.mul)
    return sum((c * power for c, power in zip(coefficients[-2::-1], powers)), coefficients[-1])


def _evaluate(c: Any, breaks: Any, points: Any, order: int, extrapolate: Any) -> Any:
    if extrapolate == "periodic":
        points = breaks[0] + (points - breaks[0]) % (breaks[-1] - breaks[0])
    index = interval_of(breaks, points, 0, breaks.shape[0] - 2)
    offset = spread(points - breaks[index], c.ndim - 2)
    values = _by_powers(_differentiated(c[:, index], order), offset)
    if extrapolate and extrapolate != "periodic" and order < len(c) - 1:
        return values
    bounds = (-np.inf, np.inf) if extrapolate else (breaks[0], breaks[-1])
    return within(values, points, *bounds)


@method(
    PPoly.__call__,
    [
        case("PPoly(rows[:, :2], x[:3])(t, 1)"),
        case("CubicSpline(x, rows.T, axis=1)(t[:, None], extrapolate=False)[:, ::2]"),
    ],
)
def evaluate(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not isinstance(self, PPoly):
        return NotImplemented
    require(nu >= 0, ValueError, "Order of derivative cannot be negative")
    (c, breaks, own, axis), points = _parts(self), to_operand(floats(x))
    values = _evaluate(
        c, breaks, points, operator.index(nu), own if extrapolate is None else extrapolate
    )
    return arranged(values, np.ndim(points), axis)


def _integrated(c: Any, breaks: Any) -> Any:
    raised = [c[k] / (len(c) - k) for k in range(len(c))]
    widths = spread(np.diff(breaks), c.ndim - 2)
    areas = _horner(raised, widths) * widths
    starts = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], axis=0)])
    return to_array(np.stack([*raised, starts]))


@method(PPoly.derivative, [case("CubicSpline(x, y).derivative(2)(t)")])
def derivative(self: Any, nu: int = 1) -> Any:
    c, breaks, extrapolate, axis = _parts(self)
    for _ in range(-nu):
        c, extrapolate = _integrated(c, breaks), extrapolate != "periodic" and extrapolate
    c = np.stack(_differentiated(c, max(operator.index(nu), 0)))
    return fill(blank(type(self)), c=c, x=breaks, extrapolate=extrapolate, axis=axis)


method(PPoly.antiderivative, [case("PchipInterpolator(x, rows).antiderivative(2)(t)")])(
    lambda self, nu=1: derivative(self, -nu)
)


@method(
    PPoly.integrate,
    [
        case("CubicSpline(x, y).integrate(t[0], t[1])"),
        case("PPoly(rows[:, :2], x[:3], 'periodic').integrate(t[1], t[2])"),
    ],
)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    c, breaks, own, _ = _parts(self)
    primitive, extrapolate = _integrated(c, breaks), own if extrapolate is None else extrapolate

    def up_to(end: Any) -> Any:
        area = _evaluate(primitive, breaks, end, 0, extrapolate)
        if extrapolate != "periodic":
            return area
        periods = (end - breaks[0]) // (breaks[-1] - breaks[0])
        return area + periods * _evaluate(primitive, breaks, breaks[-1], 0, True)

    return to_array(up_to(to_operand(floats(b))) - up_to(to_operand(floats(a))))


@overlay(PPoly.__init__, cases=[case("PPoly(rows[:, :2], x[:3]).c")])
def from_coefficients(self: Any, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
    c, x = floats(c), floats(x)
    require(x.ndim == 1 and 0 <= axis < c.ndim - 1, ValueError, "c, x and axis do not fit together")
    c = np.moveaxis(c, (axis, axis + 1), (0, 1))
    require_same_length(c.shape[1], x.shape[0] - 1, "the numbers of pieces and of intervals")
    is_monotonic = np.all(x[1:] >= x[:-1]) | np.all(x[1:] <= x[:-1])
    require(is_monotonic, ValueError, "`x` must be strictly increasing or decreasing.")
    _fill_pieces(self, kept(c), kept(x), extrapolate, axis)


def _fill_pieces(self: Any, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
    fill(self, c=c, x=x, extrapolate=True if extrapolate is None else extrapolate, axis=axis)


def _secants(x: Any, y: Any) -> tuple[Any, Any]:
    require(x.shape[0] > 1, ValueError, "`x` must contain at least 2 elements.")
    require(np.isfinite(y).all(), ValueError, "`y` must contain only finite values.")
    widths = spread(np.diff(x), y.ndim - 1)
    return widths, np.diff(y, axis=0) / widths


def _fill_cubic(self: Any, x: Any, y: Any, slopes: Any, axis: int, extrapolate: Any) -> None:
    widths, secants = _secants(x, y)
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / widths
    c = np.stack([bend / widths, (secants - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]])
    _fill_pieces(self, c, x.copy(), extrapolate, axis)


@overlay(
    interpolate.CubicHermiteSpline.__init__, cases=[case("CubicHermiteSpline(x, y, d)(t)", d=OTHER)]
)
def hermite(self: Any, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
    slopes, (x, y, axis) = samples(x, dydx, axis)[1], samples(x, y, axis)
    _fill_cubic(self, x, y, slopes, axis, extrapolate)


def _end_equation(condition: Any, widths: Any, secants: Any, sign: int, is_mirrored: bool) -> Any:
    """The factors of the end's slope and the next, and the right side. Data run from the end."""
    if not isinstance(condition, str) or condition != "not-a-knot":
        order, value = _END_CONDITIONS[condition] if isinstance(condition, str) else condition
        require(order in (1, 2), ValueError, "The specified derivative order must be 1 or 2.")
        return (
            (1, 0, value) if order == 1 else (2, 1, 3 * secants[0] - sign * value * widths[0] / 2)
        )
    count = widths.shape[0]
    second = np.minimum(1, count - 1)
    near, far = widths[0], widths[second]
    both = near + far
    side = ((near + 2 * both) * far * secants[0] + near * near * secants[second]) / both
    # With too few points for a cubic, the first piece is a line or a parabola.
    is_short = (count == 1) | (is_mirrored & (count == 2))
    lower = 1, count - 1, count * secants[0]
    return tuple(np.where(is_short, *pair) for pair in zip(lower, (far, both, side)))


def _slopes(widths: Any, secants: Any, first: Any, last: Any) -> Any:
    """Those that make the second derivative continuous, given an equation at each end."""
    n, h = widths.shape[0] + 1, spread(widths, secants.ndim - 1)
    bands, sides = empty((3, n), FLOAT), empty((n, *secants.shape[1:]), FLOAT)
    bands[0, 2:], bands[2, :-2] = widths[:-1], widths[1:]
    bands[1, 1:-1] = 2 * (widths[:-1] + widths[1:])
    sides[1:-1] = 3 * (h[1:] * secants[:-1] + h[:-1] * secants[1:])
    bands[1, 0], bands[0, 1], sides[0] = first
    bands[1, -1], bands[2, -2], sides[-1] = last
    columns = sides.reshape(n, math.prod(sides.shape[1:]))
    return solve_banded(bands, columns, below=1, above=1).reshape(sides.shape)


def _periodic_slopes(widths: Any, secants: Any) -> Any:
    """Slopes are linear in the one at the ends, which continuity across the join decides."""
    base = _slopes(widths, secants, (1, 0, 0), (1, 0, 0))
    unit = _slopes(widths, to_array(np.zeros_like(widths)), (1, 0, 1), (1, 0, 1))
    first, last = widths[0], widths[-1]
    wanted = 3 * (first * secants[-1] + last * secants[0]) - first * base[-2] - last * base[1]
    end = wanted / (2 * (first + last) + first * unit[-2] + last * unit[1])
    return base + spread(unit, secants.ndim - 1) * end


@overlay(
    interpolate.CubicSpline.__init__,
    cases=[
        case("CubicSpline(x, rows, bc_type=((2, t), 'clamped'))(t)"),
        case("CubicSpline(x, y[[0, 1, 2, 3, 0]], bc_type='periodic')(t)"),
        case("CubicSpline(x[:3], y[:3])(t[0])"),
    ],
)
def cubic_spline(
    self: Any, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> None:
    x, y, axis = samples(x, y, axis)
    widths, secants = np.diff(x), _secants(x, y)[1]
    start, end = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    names = {condition if isinstance(condition, str) else None for condition in (start, end)}
    if names == {"periodic"}:
        is_closed = np.all(abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1])))
        require(is_closed, ValueError, "the first and last `y` must be equal for a periodic spline")
        slopes = _periodic_slopes(widths, secants)
        extrapolate = "periodic" if extrapolate is None else extrapolate
    else:
        is_mirrored = names == {"not-a-knot"}
        first = _end_equation(start, widths, secants, 1, is_mirrored)
        last = _end_equation(end, widths[::-1], secants[::-1], -1, is_mirrored)
        slopes = _slopes(widths, secants, first, last)
    _fill_cubic(self, x, y, slopes, axis, extrapolate)


def _monotone_end(widths: Any, secants: Any) -> Any:
    second = np.minimum(1, widths.shape[0] - 1)
    near, far = secants[:1], secants[second]
    slope = near + (near - far) * widths[0] / (widths[0] + widths[second])
    overshoots = (np.sign(near) != np.sign(far)) & (abs(slope) > 3 * abs(near))
    return np.where(np.sign(slope) != np.sign(near), 0, np.where(overshoots, 3 * near, slope))


@overlay(interpolate.PchipInterpolator.__init__, cases=[case("PchipInterpolator(x, rows)(t)")])
def pchip(self: Any, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
    x, y, axis = samples(x, y, axis)
    widths, secants = _secants(x, y)
    before, after = secants[:-1], secants[1:]
    left, right = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
    agree = np.sign(before) * np.sign(after) > 0
    harmonic = (left + right) * before * after / np.where(agree, left * after + right * before, 1)
    ends = _monotone_end(widths, secants), _monotone_end(widths[::-1], secants[::-1])
    slopes = np.concatenate([ends[0], np.where(agree, harmonic, 0), ends[1]])
    _fill_cubic(self, x, y, slopes, axis, extrapolate)
