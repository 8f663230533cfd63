"""Solvers whose solution or parameter is where the path taken has another derivative."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq, fsolve, minimize, minimize_scalar, newton

import undertow as ut
from tests.solvers.checking import slow_except
from tests.support import concretely
from undertow.runtime.settling import runs


def growth(z):
    return 1.0 if z == 0 else np.expm1(z) / z


def softplus(z):
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


AT_ZERO = {  # a function, and its derivative at zero
    "square at a root": (lambda a: brentq(lambda x: x + abs(x) ** 2 - a, -0.4, 0.4), 1),
    "guard at a root": (lambda a: newton(lambda x: growth(x) - 1 - a, 0.0, tol=1e-12), 2),
    "guard at a start": (lambda a: fsolve(lambda x: growth(x[0]) + x - 1 - a, 0.0)[0], 2 / 3),
    "kinks at a root": (lambda a: brentq(lambda x: softplus(x) - np.log(2) - a, 0, 1), 2),
    "kinks of both signs": (lambda a: brentq(lambda x: np.sign(x) * abs(x) - a, -1, 1), 1),
    "guard on a parameter": (lambda a: brentq(lambda x: x - growth(a), 0, 3), 0.5),
    "square at a minimum": (
        lambda a: minimize(lambda x: np.linalg.norm(x) ** 2 - a * x[0], np.zeros(2)).x[0],
        0.5,
    ),
    "kinks at a minimum": (
        lambda a: minimize(lambda x: softplus(x[0]) - (0.5 + a) * x[0], [0.0]).x[0],
        4,
    ),
    "parameter of a minimum": (lambda a: minimize_scalar(lambda x: (x - growth(a)) ** 2).x, 0.5),
    "guard in an integrand": (lambda a: quad(lambda t: growth(a * t), 0, 1)[0], 0.25),
    "kinks in an integrand": (lambda a: quad(lambda t: softplus(a * t), 0, 2)[0], 1),
    "guard at a limit": (lambda a: quad(lambda t: np.sinc(t) * growth(t), 0, a)[0], 1),
    "root in an integrand": (lambda a: quad(lambda t: np.cos(np.sqrt(a) * t), 0, 1)[0], -1 / 6),
}
# The path's own Jacobian is singular, or the solver fails on one side.
MAY_BE_REFUSED = {
    "guard at a root",
    "kinks of both signs",
    "square at a minimum",
    "kinks at a minimum",
    "root in an integrand",
}


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(concretely, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", slow_except(AT_ZERO, "kinks at a root", "guard in an integrand"))
def test_the_derivative_is_right_or_refused(name, wrap):
    f, wanted = AT_ZERO[name]
    try:
        assert ut.grad(wrap(f))(0.0) == pytest.approx(wanted, rel=1e-4)
    except ut.UnsupportedError:
        assert name in MAY_BE_REFUSED


def test_an_ordinary_point_needs_no_neighbours(monkeypatch):
    def f(a):
        root = brentq(lambda x: growth(x) + abs(x) - 2 * a, 0, 3)
        return root + quad(lambda t: growth(a * t) + np.sqrt(a + t * t), -1, 1)[0]

    monkeypatch.setattr(runs, "corrections", lambda *_: pytest.fail("a doubt was raised"))
    wanted = (f(0.7 + 1e-5) - f(0.7 - 1e-5)) / 2e-5
    assert ut.grad(f)(0.7) == pytest.approx(wanted)
