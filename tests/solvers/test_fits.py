"""Optima under constraints, and fits by least squares, inside a differentiated function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import undertow as ut
from tests.solvers.checking import agrees
from tests.support import check, numbers

TIMES, WEIGHTS = np.linspace(0, 2, 5), np.array([1.0, -2.0])
DESIGN = np.column_stack([np.ones(5), TIMES])
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def line(y):
    return np.linalg.solve(DESIGN.T @ DESIGN, DESIGN.T @ y) @ WEIGHTS


def nearest(p, constraints, method="SLSQP"):
    def distance(x):
        return np.sum((x - p[:2]) ** 2)

    found = optimize.minimize(
        distance, [0.1, 0.2], method=method, constraints=constraints, tol=1e-12
    )
    return found.x @ WEIGHTS


def on_the_circle(p):
    return p[:2] @ WEIGHTS * p[2] / np.sqrt(p[:2] @ p[:2])


@pytest.mark.parametrize("kind", ["eq", "ineq"])
def test_a_constraint_that_binds(kind):
    def f(p):
        return nearest(p, {"type": kind, "fun": lambda x: p[2] ** 2 - x @ x})

    agrees(f, on_the_circle, [2.0, 1.0, 1.5], 1e-5, ["traced"], compiles=False)


def test_a_constraint_that_does_not_bind():
    def f(p):
        return nearest(p, optimize.NonlinearConstraint(lambda x: x @ x, 0, p[2]))

    assert_allclose(ut.grad(f)(np.array([0.5, 0.3, 4.0])), [*WEIGHTS, 0], atol=1e-7)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_a_linear_constraint_by_its_matrix_and_its_limit(method):
    def f(p):
        return nearest(p, [optimize.LinearConstraint([[p[2], 1.0]], ub=p[3])], method)

    def exact(p):
        normal = np.array([p[2], 1])
        return (p[:2] - normal * (normal @ p[:2] - p[3]) / (normal @ normal)) @ WEIGHTS

    p = np.array([2.0, 1.0, 1.5, 0.7])
    assert_allclose(ut.grad(f)(p), ut.grad(exact, backend="finite")(p), rtol=1e-4)


def test_least_squares():
    def f(y):
        return optimize.least_squares(lambda x: DESIGN @ x - y, [0.0, 0.0], **TIGHT).x @ WEIGHTS

    agrees(f, line, numbers(5))


@pytest.mark.parametrize(
    "options", [{"loss": "soft_l1"}, {"bounds": (0, [5, 0.1])}, {"method": "lm"}]
)
def test_a_fit_whose_residuals_stay_large(options):
    def f(y):
        def residuals(x):
            return x[0] * np.exp(-x[1] * TIMES) - y

        def slopes(x):
            return np.exp(-x[1] * TIMES)[:, None] * DESIGN * [1, -x[0]]

        found = optimize.least_squares(residuals, [1.0, 0.05], slopes, **TIGHT, **options)
        return found.x @ WEIGHTS + found.cost + found.fun[1]

    y, steps = numbers(5) + 2 * np.exp(-TIMES), 1e-3 * np.eye(5)
    assert_allclose(ut.grad(f)(y), [(f(y + h) - f(y - h)) / 2e-3 for h in steps], atol=1e-4)


def test_curve_fit_with_errors():
    def f(y):
        sigma = np.full(5, y[0])
        return optimize.curve_fit(lambda t, a, b: a + b * t, TIMES, y, sigma=sigma)[0] @ WEIGHTS

    agrees(f, line, numbers(5), 1e-5, ["traced"], compiles=False)


def test_the_covariance_of_curve_fit_is_refused():
    with pytest.raises(ut.UnsupportedError, match="covariance"):
        ut.grad(lambda y: optimize.curve_fit(lambda t, a: a * t, TIMES, y)[1][0, 0])(numbers(5))


def test_nnls_with_one_unknown_at_zero():
    def f(a):
        x, norm = optimize.nnls(a, a @ [1.0, -0.3, 2.0] + TIMES / 50)
        return np.sin(x).sum() + norm

    check(f, numbers(5, 3), modes=["reverse", "forward", "second"])
