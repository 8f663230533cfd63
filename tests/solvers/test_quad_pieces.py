"""Integrands that read tables, have kinks that move, or have an edge beside a limit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import dblquad, fixed_quad, nquad, quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.special import expit

import undertow as ut
from tests.solvers.checking import slow_except
from tests.support import concretely

pytestmark = pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
slow = pytest.mark.slow
GRID = np.linspace(0, 1.4, 150) ** 2
END, HATS = GRID[-1], np.trapezoid(np.eye(len(GRID)), GRID)
CUBICS = CubicSpline(GRID, np.eye(len(GRID)))


def linear(h):
    return lambda t: np.interp(t, GRID, h)


def position(t):
    k = 0
    while t > GRID[k + 1]:
        k += 1
    return k


TABLES = {  # the integral, and its gradient by the table
    "linear": (lambda h: quad(linear(h), 0, END)[0], HATS),
    "backwards": (lambda h: quad(linear(h), END, 0)[0], -HATS),
    "steps": (lambda h: quad(lambda t: t * h[int(t)], 0, 150)[0], np.arange(150) + 0.5),
    "searched": (lambda h: quad(lambda t: h[position(t)], 0, END)[0], np.diff(GRID, append=END)),
    "spline": (lambda h: quad(CubicSpline(GRID, h), 0.1, 1)[0], CUBICS.integrate(0.1, 1)),
    "infinite": (
        lambda h: quad(lambda t: h[min(int(8 * t), 149)] * np.exp(-t), 0, np.inf)[0],
        -np.diff(np.exp(-np.arange(150) / 8), append=0),
    ),
    "singular": (
        lambda h: quad(lambda t: h[int(t)] * (150 - t) ** -0.5, 0, 150)[0],
        -2 * np.diff(np.sqrt(150 - np.arange(151))),
    ),
    "weighted": (
        lambda h: quad(lambda t: h[int(t)], 0, 9, weight="cos", wvar=2)[0],
        np.diff(np.sin(2 * np.minimum(np.arange(151), 9))) / 2,
    ),
    "outer variable": (
        lambda h: dblquad(lambda y, x: y * h[int(x)], 0, 20, 0, 2)[0],
        2.0 * (np.arange(150) < 20),
    ),
    "inner variable": (
        lambda h: nquad(lambda x, y: y * h[int(x)], [(0, 20), (0, 2)])[0],
        2.0 * (np.arange(150) < 20),
    ),
}


@pytest.mark.parametrize("name", slow_except(TABLES, "linear"))
def test_the_gradient_by_a_table(name):
    f, wanted = TABLES[name]
    assert_allclose(ut.grad(f, backend="native")(1 + GRID / 9), wanted, rtol=1e-7, atol=1e-15)


@slow
def test_a_table_of_zeros_and_a_tangent_of_one_entry():
    f, tangent = TABLES["linear"][0], np.eye(len(GRID))[7]
    assert ut.jvp(f, (0 * GRID,), (tangent,))[1] == pytest.approx(HATS[7])


@slow
def test_a_table_under_python():
    knots = np.linspace(0, 1, 30) ** 2
    f = lambda h: quad(lambda t: np.interp(t, knots, h), 0, 1)[0]
    assert_allclose(ut.grad(concretely(f))(knots), np.trapezoid(np.eye(30), knots), rtol=1e-6)


@slow
def test_a_dense_output():
    def f(p):
        options = {"dense_output": True, "rtol": 1e-9, "atol": 1e-10}
        path = solve_ivp(lambda t, u: -p[1] * u, (0, 2), p[:1], **options).sol
        return quad(lambda t: path(t)[0] ** 2, 0, 2)[0]

    wanted = [1 - np.exp(-4), 2.5 * np.exp(-4) - 0.5]
    assert_allclose(ut.grad(f)(np.ones(2)), wanted, rtol=1e-6)


def test_many_numbers_in_unlike_units():
    scales, rates = 10.0 ** np.linspace(-3, 3, 40), np.linspace(1, 90, 40)
    f = lambda a: quad(lambda t: 1 + np.sum(a * scales * np.sin(rates * t)), 0, 1)[0]
    assert_allclose(ut.grad(f)(np.zeros(40)), scales * (1 - np.cos(rates)) / rates, rtol=1e-7)


def test_a_fixed_rule_is_differentiated_as_it_stands():
    f = lambda k: fixed_quad(lambda x: k * x**3, 0, k, n=3)[0]
    assert ut.grad(f, backend="eager")(2.0) == pytest.approx(20)


KINKS = {  # the integral, and its Hessian at (0.3, 2)
    "absolute": (lambda p: quad(lambda t: p[1] * abs(t - p[0]), 0, 1)[0], [[4, -0.4], [-0.4, 0]]),
    "backwards": (lambda p: quad(lambda t: abs(t - p[0]), 1, 0)[0], [[-2, 0], [0, 0]]),
    "declared": (lambda p: quad(lambda t: abs(t - p[0]), 0, 1, points=p[:1])[0], [[2, 0], [0, 0]]),
    "at a point": (
        lambda p: quad(lambda t: abs(t - p[0]), 0, 1, points=[0.3])[0],
        [[2, 0], [0, 0]],
    ),
    "option": (  # p₁ exp(-p₀ / p₁)
        lambda p: quad(lambda s: max(p[1] * s - p[0], 0) * np.exp(-s), 0, np.inf)[0],
        np.exp(-0.15) / 2 * np.array([[1, -0.15], [-0.15, 0.0225]]),
    ),
    "several": (
        lambda p: quad(lambda t: np.sum(np.abs(t - p / 3)) + (t > 0.5), 0, 1)[0],
        np.eye(2) * 2 / 9,
    ),
    "branch": (
        lambda p: quad(lambda t: t * t - p[0] if t * t > p[0] else 0.0, 0, 1)[0],
        [[0.5 / 0.3**0.5, 0], [0, 0]],
    ),
    "shifted table": (
        lambda p: quad(lambda t: np.interp(t - p[0], [0, 0.2, 0.5, 1], [0, 1, 3, 7]), 0, 1)[0],
        [[8, 0], [0, 0]],
    ),
    "double": (
        lambda p: dblquad(lambda y, x: abs(x - p[0]) * y, 0, 1, 0, 2)[0],
        [[4, 0], [0, 0]],
    ),
}


@pytest.mark.parametrize("name", slow_except(KINKS, "absolute"))
def test_a_second_derivative_includes_a_kink_that_moves(name):
    f, wanted = KINKS[name]
    assert_allclose(ut.hessian(f)(np.array([0.3, 2.0])), wanted, atol=1e-7)


@slow
def test_higher_derivatives_at_a_kink_are_right_or_refused():
    third = lambda f: ut.grad(ut.grad(ut.grad(f)))(0.3)
    assert third(lambda c: quad(lambda t: max(t - c, 0) ** 3, 0, 1)[0]) == pytest.approx(-4.2)
    with pytest.raises(ut.UnsupportedError, match=r"kink near x = 0\.3"):
        third(lambda c: quad(lambda t: t * abs(t - c), 0, 1)[0])
    with pytest.raises(ut.UnsupportedError, match=r"kink near x = 0\.3"):  # a jump of height zero
        ut.hessian(lambda p: quad(lambda t: p[0] * (t < p[1]), 0, 1)[0])(np.array([0, 0.3]))
    with pytest.raises(ut.UnsupportedError, match=r"kink near x = 0\.3"):
        ut.hessian(lambda c: quad(lambda t: np.hypot(t - c, 0.0), 0, 1)[0])(0.3)


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(concretely, marks=slow)])
def test_an_edge_beside_a_limit(wrap):
    f = lambda c, width, end: quad(lambda x: x + expit((c - x) / width), 0, end)[0]
    for place, width, end, wanted in [
        (1e-3, 1e-5, 1.0, 1),
        (0.9997, 1e-6, 1.0, 1),
        (0.0, 1e-7, 1.0, 0.5),
    ]:
        assert ut.grad(wrap(f))(place, width, end) == pytest.approx(wanted, rel=1e-5)
    with pytest.raises(ut.UnsupportedError, match=r"jumps near x = 0\.001"):
        ut.grad(wrap(lambda c: quad(lambda x: 1.0 * (x < c), 0, 1)[0]))(1e-3)


def test_lost_digits_beside_a_limit_are_no_edge():
    f = lambda k: quad(lambda x: (1 - np.cos(k * x)) / x**2, 0, 1)[0]
    assert ut.grad(f, backend="eager")(1.0) == pytest.approx(0.946083070367183)  # Si(1)
