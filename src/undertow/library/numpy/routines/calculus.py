"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.library.arrays import (
    along,
    empty,
    into,
    require_same_length,
    to_array,
    to_axes,
    to_axis,
    to_inexact,
    to_operand,
    with_unknown_layout,
)
from undertow.library.edges import unless_at_edge
from undertow.library.numpy import creation
from undertow.library.numpy.creation import with_value, without_gradient
from undertow.library.numpy.shapes import moveaxis
from undertow.library.numpy.ufuncs import choose, common_dtype
from undertow.library.samples import MATRIX, OTHER, RISING, SHORT, SQUARE, VECTOR
from undertow.tracing.registry import Case, overlay
from undertow.tracing.tracers import require


def _parabola_slope(f: Sequence[Any], left: Any, right: Any, place: int) -> Any:
    """The slope at one of three points, whose spacings are `left` and `right`."""
    both = left + right
    first, middle, last = (
        (-(both + left), both, -left),
        (-right, right - left, left),
        (right, -both, both + right),
    )[place]
    return (
        first / (left * both) * f[0] + middle / (left * right) * f[1] + last / (right * both) * f[2]
    )


def _even_slope(f: Sequence[Any], step: Any, place: int) -> Any:
    if place == 1:
        return (f[2] - f[0]) / (2.0 * step)
    first, middle, last = (-1.5, 2.0, -0.5) if place == 0 else (0.5, -2.0, 1.5)
    return first / step * f[0] + middle / step * f[1] + last / step * f[2]


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis."""
    require(f.shape[-1] > edge_order, ValueError, "too few elements for a numerical gradient")
    out = empty(f.shape, f.dtype)
    if np.ndim(spacing):
        require(np.ndim(spacing) == 1, ValueError, "distances must be either scalars or 1d")
        require_same_length(spacing.shape[0], f.shape[-1], "the coordinates and the values")
        steps = np.diff(to_inexact(spacing))
        is_even = np.all((fixed := without_gradient(steps)) == fixed[0])
    else:
        steps = np.broadcast_to(to_inexact(spacing), 2)

    def slope(points: Sequence[Any], pairs: Sequence[Any], place: int) -> Any:
        values = [f[..., k] for k in points]
        if not np.ndim(spacing):
            return _even_slope(values, spacing, place)
        general = _parabola_slope(values, steps[pairs[0]], steps[pairs[1]], place)
        # Even coordinates can move apart, so their derivative is the general formula's.
        return with_value(general, choose(is_even, _even_slope(values, steps[0], place), general))

    out[..., 1:-1] = slope([np.s_[:-2], np.s_[1:-1], np.s_[2:]], [np.s_[:-1], np.s_[1:]], 1)
    if edge_order == 1:
        out[..., 0] = (f[..., 1] - f[..., 0]) / steps[0]
        out[..., -1] = (f[..., -1] - f[..., -2]) / steps[-1]
    else:
        out[..., 0] = slope([0, 1, 2], [0, 1], 0)
        out[..., -1] = slope([-3, -2, -1], [-2, -1], 2)
    return out


@overlay(
    np.gradient,
    cases=[Case(MATRIX, 0.3), Case(VECTOR, RISING, edge_order=2), Case(SQUARE, SHORT, axis=0)],
)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = to_inexact(f)
    axes = to_axes(axis, f.ndim)
    require(edge_order in (1, 2), ValueError, "'edge_order' must be 1 or 2")
    spacings = tuple(map(to_operand, spacings or [1.0]))
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = [
        with_unknown_layout(
            moveaxis(_slopes(moveaxis(f, k, -1), spacing, edge_order), -1, k),
            *[f] * (k == f.ndim - 1),
        )
        for k, spacing in zip(axes, spacings)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@overlay(
    np.trapezoid,
    cases=[Case(VECTOR, RISING), Case(MATRIX, dx=0.3, axis=0), Case(SQUARE, SHORT, axis=0)],
)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = moveaxis(to_array(y), axis, -1)
    if x is not None:
        x = to_array(x)
        dx = np.diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    elif np.ndim(dx):
        dx = moveaxis(creation.array(dx, copy=None, ndmin=y.ndim), axis, -1)
    return with_unknown_layout((dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1))


def _one_period(xp: Any, fp: Any, period: Any) -> tuple[Any, Any]:
    """The table in order, with the neighbours from the periods on either side."""
    order = np.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    return (
        np.concatenate([xp[-1:] - period, xp, xp[:1] + period]),
        np.concatenate([fp[-1:], fp, fp[:1]]),
    )


@overlay(
    np.interp,
    cases=[
        Case(OTHER * 1.7, RISING, VECTOR),
        Case(0.9, [0, 1, 3], SHORT),
        Case(MATRIX * 2, RISING, VECTOR, left=0.4, right=-2.2),
        Case(VECTOR, SHORT, OTHER[:3], period=2.1),
    ],
)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (to_array(to_array(a).astype(float, copy=False)) for a in (x, xp, fp))
    require(xp.ndim == fp.ndim == 1, ValueError, "data points must be 1-D sequences")
    require_same_length(xp.shape[0], fp.shape[0], "the lengths of xp and fp")
    require(xp.shape[0] > 0, ValueError, "array of sample points is empty")
    given = x, xp, fp, left, right, period
    if period is not None:
        require(period != 0, ValueError, "period must be a non-zero value")
        x, (xp, fp), left, right = x % abs(period), _one_period(xp, fp, abs(period)), None, None
    x = to_operand(x)
    high = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), xp.shape[0] - 1)
    low = np.maximum(high - 1, 0)
    value = _on_segment(x, xp[low], xp[high], fp[low], fp[high], xp.shape[0] == 1)
    value = choose(x < xp[0], fp[0] if left is None else left, value)
    value = choose(x > xp[-1], fp[-1] if right is None else right, value)
    knots = without_gradient(xp)  # out of order, they leave the answer to NumPy's way of searching
    return unless_at_edge(np.all(knots[:-1] <= knots[1:]), value, np.interp, *given)


@np.errstate(all="ignore")
def _on_segment(x: Any, x0: Any, x1: Any, f0: Any, f1: Any, is_alone: Any) -> Any:
    """Measured from the knot itself where there is one, so that the table's values are exact.

    With an infinity in the table, NumPy tries from the other end, and then for a level segment.
    """
    a, b, g, h, at = map(without_gradient, (x0, x1, f0, f1, x))
    slope = choose(a == b, 0.0, (f1 - f0) / (x1 - x0))
    is_spoilt = np.isnan(without_gradient(slope) * (at - a) + g)
    from_right = (at >= b) | (is_spoilt & (at != a))
    start = choose(from_right, f1, f0)
    line = start + slope * (x - choose(from_right, x1, x0))
    is_level = (at == a) | (at == b) | ((g == h) & ((at == at) | is_alone))
    return choose(np.isnan(without_gradient(line)) & is_level, start, line)


@overlay(np.ediff1d, cases=[Case(MATRIX), Case(VECTOR, to_end=0.4, to_begin=SHORT)])
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = to_array(ary).ravel()
    parts = [to_array(x).ravel() for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    return np.concatenate(parts, dtype=flat.dtype)


@overlay(np.unwrap, cases=[Case(VECTOR * 3), Case(MATRIX, axis=0, period=1.3)])
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    p = to_array(p)
    if common_dtype(p, period).kind != "f":
        return NotImplemented
    steps, half = np.diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = choose((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = choose(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    out = to_array(p.astype(jumps.dtype))
    out[along(to_axis(axis, p.ndim), slice(1, None))] += jumps.cumsum(axis)
    return out


def _cumulative(
    scan: Any,
    identity: int,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    x = np.atleast_1d(to_array(x))
    require(axis is not None or x.ndim == 1, ValueError, "the axis argument is required")
    axis = to_axis(axis or 0, x.ndim)
    result = scan(x, axis, dtype)
    widths = [(int(k == axis), 0) for k in range(x.ndim)]
    return into(
        out, np.pad(result, widths, constant_values=identity) if include_initial else result
    )


_SCANS = [Case(VECTOR), Case(MATRIX, axis=1, include_initial=True)]
overlay(np.cumulative_sum, cases=_SCANS)(functools.partial(_cumulative, np.cumsum, 0))
overlay(np.cumulative_prod, cases=_SCANS)(functools.partial(_cumulative, np.cumprod, 1))
