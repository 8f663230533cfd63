"""Interpolators that were built outside the function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate

import undertow as ut
from tests.support import check, concretely, numbers

X = np.array([0.0, 0.4, 0.9, 1.1, 1.7, 2.0])
Y = np.sin(3 * X)
TABLES = {
    "CubicSpline": interpolate.CubicSpline(X, Y),
    "Akima": interpolate.Akima1DInterpolator(X, Y),
    "BSpline": interpolate.make_interp_spline(X, Y),
    "interp1d": interpolate.interp1d(X, Y),
    "interp1d-cubic": interpolate.interp1d(X, Y, "cubic"),
    "grid": interpolate.RegularGridInterpolator((X,), Y),
}


@pytest.mark.parametrize("name", TABLES)
def test_evaluation_points(name):
    table = TABLES[name]

    def f(t):
        return np.sum(table(t) ** 2 * table(np.array([0.3])))

    check(f, numbers(3), backend="native", modes=["reverse"])
    check(concretely(f), numbers(3), modes=["forward"])


def test_a_table_in_a_loop_is_read_anew():
    table = interpolate.CubicSpline(X, Y)

    def f(x):
        for _ in range(50):
            x = x + 0.01 * table(x)
        return float(x)

    gradient = ut.grad(f, backend="native")
    for _ in range(2):
        assert_allclose(gradient(0.5), (f(0.5 + 1e-6) - f(0.5 - 1e-6)) / 2e-6, rtol=1e-6)
        table.c[...] *= 2


def test_a_point_out_of_range_raises_scipys_error():
    with pytest.raises(ValueError, match="above the interpolation range"):
        ut.grad(lambda t: TABLES["interp1d"](t) * 1.0)(3.0)
