"""The derivative of a large steady state forms no dense matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import undertow as ut
from tests.support import concretely
from undertow.solvers import correction

SIDE = 60
SOURCE = np.outer(np.sin(np.linspace(0, 3, SIDE)), np.linspace(1, 2, SIDE))


def imbalance(u, p):
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return around - 4 * u - p[0] * u - u**3 + p[1] * SOURCE


def by_root(p):
    found = optimize.root(imbalance, np.zeros((SIDE, SIDE)), (p,), "krylov", tol=1e-11)
    return np.sum(found.x**2)


def by_newton_krylov(p):
    return np.sum(optimize.newton_krylov(lambda u: imbalance(u, p), SOURCE, f_tol=1e-11) ** 2)


@pytest.mark.parametrize(
    "f",
    [
        by_root,
        *(pytest.param(f, marks=pytest.mark.slow) for f in (by_newton_krylov, concretely(by_root))),
    ],
)
def test_gradient(f, monkeypatch):
    monkeypatch.setattr(correction, "jacobian", None)
    p = np.array([0.5, 1.2])
    wanted = [(by_root(p + h) - by_root(p - h)) / 2e-4 for h in 1e-4 * np.eye(2)]
    assert_allclose(ut.grad(f)(p), wanted, 1e-6)


@pytest.mark.slow
def test_second_derivatives(monkeypatch):
    monkeypatch.setattr(correction, "jacobian", None)
    p, gradient = np.array([0.5, 1.2]), ut.grad(by_root)
    wanted = [(gradient(p + h) - gradient(p - h)) / 2e-4 for h in 1e-4 * np.eye(2)]
    assert_allclose(ut.hessian(by_root)(p), wanted, 1e-6)


def test_a_state_that_is_known_only_up_to_a_constant_is_refused():
    def level(a):
        def ring(u):
            return a * (0.3 * np.roll(u, 1) + 0.7 * np.roll(u, -1) - u)

        return optimize.root(ring, np.ones(500), method="krylov").x.sum()

    with pytest.raises(ut.UnsupportedError, match="singular"):
        ut.grad(level)(1.1)
