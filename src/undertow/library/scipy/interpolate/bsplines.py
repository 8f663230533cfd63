"""Splines in the B-spline basis."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import BSpline

from undertow.ir.nodes import FLOAT
from undertow.library.arrays import empty, require_same_length, to_array, to_axes, to_operand
from undertow.library.edges import is_finite
from undertow.library.samples import SHORT, Expression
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
from undertow.tracing.registry import overlay
from undertow.tracing.tracers import dispatch, require

_END_CONDITIONS = {"natural": [(2, 0.0)], "clamped": [(1, 0.0)], "not-a-knot": [], None: []}
_KNOTS = np.array([-1.9, -1.4, -0.8, 0.2, 1.1, 1.6, 2.3, 3.0])


def basis(knots: Any, degree: int, points: Any, order: int = 0) -> tuple[Any, list[Any]]:
    """The first basis function that is not zero at each point, and the derivatives of all such."""
    last = interval_of(knots, points, degree, knots.shape[0] - degree - 2)
    near = {k: knots[last + k] for k in range(1 - degree, degree + 1)}
    values = [np.where(np.isnan(points), np.nan, float(order <= degree))[()]]
    for level in range(1, degree + 1):  # the recurrence of Cox and de Boor
        raised: list[Any] = [0]
        for k, value in enumerate(values, 1):
            left, right = near[k - level], near[k]
            share = value / np.where(left == right, np.inf, right - left)
            down, up = (
                (-level, level) if level > degree - order else (right - points, points - left)
            )
            raised[-1:] = raised[-1] + down * share, up * share
        values = raised
    return last - degree, values


def spline_values(knots: Any, c: Any, degree: int, points: Any, order: int = 0) -> Any:
    first, values = basis(knots, operator.index(degree), points, operator.index(order))
    return sum(spread(value, c.ndim - 1) * c[first + k] for k, value in enumerate(values))


@method(
    BSpline.__call__,
    [
        case("BSpline(knots, rows.T, 2, axis=1)(t, 1)", knots=_KNOTS),
        case("BSpline(knots, y, 2, 'periodic')(t)", knots=_KNOTS),
    ],
)
def evaluate(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    knots, c, degree, own, axis = read(self, "t", "c", "k", "extrapolate", "axis")
    knots, points = floats(knots), to_operand(floats(x))
    low, high = knots[degree], knots[-degree - 1]
    extrapolate = own if extrapolate is None else extrapolate
    require(nu >= 0, NotImplementedError, "Cannot do derivative order below zero.")
    if extrapolate == "periodic":
        points = low + (points - low) % (high - low)
    values = spline_values(knots, floats(c), degree, points, nu)
    values = values if extrapolate else within(values, points, low, high)
    return arranged(values, np.ndim(points), operator.index(axis))


@overlay(BSpline.__init__, cases=[case("BSpline(knots, y, 2).tck", knots=_KNOTS)])
def from_coefficients(
    self: Any, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0
) -> None:
    t, c, k = floats(t), floats(c), operator.index(k)
    (axis,), count = to_axes(axis, c.ndim), t.shape[0] - k - 1
    require(t.ndim == 1 and k >= 0 and count > k, ValueError, "too few knots for this degree")
    require(is_finite(t), ValueError, "Knots should not have nans or infs.")
    require(np.all(t[1:] >= t[:-1]) & (t[k] < t[count]), ValueError, "the knots must increase")
    require(c.shape[axis] >= count, ValueError, "Knots, coefficients and degree are inconsistent.")
    fill(self, t=kept(t), c=kept(np.moveaxis(c, axis, 0)), k=k, extrapolate=extrapolate, axis=axis)


@method(BSpline.derivative, [case("make_interp_spline(x, rows).derivative(2)(t)")])
def derivative(self: Any, nu: int = 1) -> Any:
    knots, c, degree, extrapolate, axis = read(self, "t", "c", "k", "extrapolate", "axis")
    if not 0 <= nu <= degree:
        return NotImplemented
    knots, degree = floats(knots), operator.index(degree)
    c = floats(c)[: knots.shape[0] - degree - 1]
    for _ in range(nu):
        spans = knots[degree + 1 : -1] - knots[1 : -degree - 1]
        require(
            np.all(spans > 0), ValueError, "the spline has repeated knots, and no such derivative"
        )
        c = degree * np.diff(c, axis=0) / spread(spans, c.ndim - 1)
        knots, degree = knots[1:-1], degree - 1
    c = np.pad(c, [(0, degree + 1), *[(0, 0)] * (c.ndim - 1)])
    return fill(blank(type(self)), t=knots, c=c, k=degree, extrapolate=extrapolate, axis=axis)


def _default_knots(x: Any, degree: int, has_conditions: bool) -> Any:
    if has_conditions or degree <= 1:
        inner = x[1:-1]
    elif degree % 2:
        inner = x[(degree + 1) // 2 : -(degree + 1) // 2]
    else:
        inner = ((x[1:] + x[:-1]) / 2)[degree // 2 : -degree // 2]
    first, last = (np.repeat(end, degree + 1) for end in (x[:1], x[-1:]))
    return np.concatenate([first, inner, last]) if degree else np.concatenate([x, last])


def _collocated(knots: Any, degree: int, equations: list[tuple[Any, int, Any]]) -> Any:
    """The coefficients for which, at each group of points, a derivative has the given values."""
    count, rest = knots.shape[0] - degree - 1, equations[0][2].shape[1:]
    total = sum(points.shape[0] for points, _, _ in equations)
    require_same_length(count, total, "the numbers of coefficients and of conditions")
    bands, start = empty((2 * degree + 1, count), FLOAT), 0
    for points, order, _ in equations:
        first, values = basis(knots, degree, points, order)
        offsets = dispatch(np.arange, points.shape[0]) + start - first
        require(
            np.all((offsets >= 0) & (offsets <= degree)),
            ValueError,
            "the knots do not suit the points",
        )
        for k, value in enumerate(values):
            bands[degree + offsets - k, first + k] = value
        start += points.shape[0]
    sides = np.concatenate([side for _, _, side in equations]).reshape(count, math.prod(rest))
    return solve_banded(bands, sides, below=degree, above=degree).reshape(count, *rest)


@overlay(
    interpolate.make_interp_spline,
    cases=[
        case("make_interp_spline(x, y, k=2)(t)"),
        case("make_interp_spline(x, rows, bc_type=([(1, t)], 'natural'))(t)"),
        case("make_interp_spline(x, rows.T, 1, axis=1)(t)"),
    ],
)
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    if isinstance(bc_type, str) and bc_type == "periodic":
        return NotImplemented
    (x, y, axis), degree = samples(x, y, axis), operator.index(k)
    require(
        not check_finite or np.isfinite(y).all(), ValueError, "Array must not contain infs or nans."
    )
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = (_END_CONDITIONS[e] if e is None or isinstance(e, str) else e for e in ends)
    knots = _default_knots(x, degree, bool(left or right)) if t is None else floats(t)

    def at(point: Any, conditions: Any) -> list[Any]:
        shape = (1, *y.shape[1:])
        return [
            (point, order, np.broadcast_to(floats(value), shape)) for order, value in conditions
        ]

    if degree <= 1 and t is None and not (left or right):
        c = kept(y)
    else:
        c = _collocated(knots, degree, [*at(x[:1], left), (x, 0, y), *at(x[-1:], right)])
    return fill(blank(BSpline), t=knots, c=c, k=degree, extrapolate=True, axis=axis)


@overlay(
    interpolate.splev,
    cases=[
        case(f"splev(t, (knots, y, 2), {der}, {ext})", knots=_KNOTS)
        for der, ext in ((1, 0), (0, 1), (0, 3))
    ],
)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, BSpline):
        return evaluate(tck, x, der, True) if ext == 0 else NotImplemented
    knots, c, degree = tck
    knots, c, points = floats(knots), floats(c), to_operand(floats(x))
    if c.ndim > 1:
        return [splev(x, (knots, row, degree), der, ext) for row in c]
    if ext == 3 and der:
        return NotImplemented
    require(0 <= der <= degree and ext in range(4), ValueError, "der or ext is out of range")
    low, high = knots[degree], knots[-degree - 1]
    outside = (points < low) | (points > high)
    require(ext != 2 or ~np.any(outside), ValueError, "Found x value not in the domain")
    values = spline_values(
        knots, c, degree, np.clip(points, low, high) if ext == 3 else points, der
    )
    return to_array(np.where(outside, 0, values) if ext == 1 else values)


@method(
    interpolate.UnivariateSpline.__call__,
    [
        Expression(
            "spline(t, 1)",
            spline=interpolate.UnivariateSpline(_KNOTS, np.sin(_KNOTS), s=0),
            t=SHORT,
        )
    ],
)
def evaluate_fitted(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    tck, own = read(self, "_eval_args", "ext")
    names = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
    return splev(x, tck, nu, own if ext is None else names.get(ext, ext))
