"""B-spline curves and surfaces."""

import numpy as np
from geomdl import BSpline, fitting, operations, utilities

from benchmarks.packages.calls import at

POLYGON = [[0.1, 0.2], [1, 2], [2.5, 2.2], [3, 0.5], [4.5, 1], [5, 3]]


def curve_of(points):
    curve = BSpline.Curve()
    curve.degree, curve.ctrlpts = 3, points.tolist()
    curve.knotvector = utilities.generate_knot_vector(3, len(points))
    return curve


@at(POLYGON)
def length(points):
    return operations.length_curve(curve_of(points))


@at(POLYGON)
def bending(points):
    curve = curve_of(points)
    return sum(np.sum(np.square(curve.derivatives(u, 2)[2])) for u in np.linspace(0.05, 0.95, 10))


@at(POLYGON)
def through_points(points):
    return fitting.interpolate_curve(points.tolist(), 3).evaluate_single(0.4)[1]
