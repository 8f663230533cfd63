"""Splines in two variables, as products of B-splines."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import interpolate

from undertow.library.arrays import require_same_length, to_array
from undertow.library.samples import RISING, VECTOR
from undertow.library.scipy.interpolate.bsplines import basis, make_interp_spline, spline_values
from undertow.library.scipy.interpolate.objects import case, floats, method, read
from undertow.tracing.registry import overlay
from undertow.tracing.trace import call
from undertow.tracing.tracers import require

_HEIGHTS = np.sin(RISING[:, None] * VECTOR + VECTOR[:, None])


@overlay(
    interpolate.RectBivariateSpline.__init__,
    cases=[case("RectBivariateSpline(x, 2 * x, z, kx=2).tck", z=_HEIGHTS)],
)
def _through_a_grid(
    self: Any,
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (),
    kx: Any = 3,
    ky: Any = 3,
    s: Any = 0,
    **_: Any,
) -> Any:
    if s != 0 or any(limit is not None for limit in bbox):
        return NotImplemented
    knots, c = list[Any](), floats(z)
    for points, degree in ((x, kx), (y, ky)):
        points = floats(points).reshape(-1)
        require(1 <= degree <= 5, ValueError, "the degree must be from 1 to 5")
        require(len(points) > degree, ValueError, "there are too few points for this degree")
        own, c = read(make_interp_spline(points, c, degree, check_finite=False), "t", "c")
        knots, c = [*knots, own], c.T
    for name, value in (("fp", 0.0), ("tck", (*knots, c.flatten())), ("degrees", (kx, ky))):
        call(setattr, self, name, value)


@method(
    interpolate.BivariateSpline.__call__,
    [
        case("RectBivariateSpline(x, x, z)(x[1:4] + 0.1, x[:2] - 0.2, 1)", z=_HEIGHTS),
        case("RectBivariateSpline(x, x, z, ky=1).ev(t, t[:, None])", z=_HEIGHTS),
    ],
)
def _evaluate(self: Any, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
    """Past its edges the surface has the value at the edge."""
    tck, degrees = read(self, "tck", "degrees")
    (kx, ky), dx, dy = map(operator.index, degrees), operator.index(dx), operator.index(dy)
    require(0 <= dx < kx and 0 <= dy < ky, ValueError, "a derivative must be below the degree")
    (tx, ty, c), x, y = map(floats, tck[:3]), floats(x), floats(y)
    width = len(ty) - ky - 1
    require_same_length(len(c), (len(tx) - kx - 1) * width, "the coefficients and the knots")
    for points in (x, y) if grid else ():
        is_sorted = np.all(np.diff(points.reshape(-1)) >= 0)
        require(is_sorted, ValueError, "the points must be increasing when `grid` is True")
    x, y = np.clip(x, tx[kx], tx[-kx - 1]), np.clip(y, ty[ky], ty[-ky - 1])
    if grid:
        rows = spline_values(tx, c.reshape(-1, width), kx, np.reshape(x, -1), dx)
        return spline_values(ty, rows.T, ky, np.reshape(y, -1), dy).T.copy()
    (row, down), (column, across) = basis(tx, kx, x, dx), basis(ty, ky, y, dy)
    corner = row * width + column
    lines = (
        sum(w * c[corner + (i * width + j)] for j, w in enumerate(across)) for i in range(kx + 1)
    )
    return to_array(sum(map(operator.mul, down, lines)))
