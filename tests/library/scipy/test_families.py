"""The distributions of `scipy.stats`, by their arguments and all their parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import undertow as ut
from benchmarks.families import CONTINUOUS, DISCRETE, likelihood, methods_of
from tests.support import check, finite_gradient, numbers
from undertow.library.scipy.stats.methods import FAMILIES
from undertow.runtime import dispatch

QUICK = {("gamma", "logsf"), ("t", "logcdf"), ("beta", "pdf"), ("binom", "pmf"), ("norm", "ppf")}
ROWS, EYE = np.random.default_rng(0).normal(size=(6, 3)), np.eye(3)


def test_every_listed_family_is_tried():
    assert sorted([*CONTINUOUS, *DISCRETE]) == sorted(FAMILIES)


@pytest.mark.parametrize(
    ("family", "method"),
    [
        pytest.param(family, method, marks=[pytest.mark.slow] * ((family, method) not in QUICK))
        for family in FAMILIES
        for method in methods_of(family)
    ],
)
def test_a_method_compiles_and_has_every_derivative(family, method):
    f, *args = likelihood(family, method, 7)
    positions = (0, 1) if family in CONTINUOUS else (0,)
    value, gradients = ut.value_and_grad(f, positions, backend="native")(*args)
    assert_allclose(value, f(*args), rtol=1e-11)
    for k, gradient in zip(positions, gradients):
        assert_allclose(gradient, finite_gradient(f, args, k), rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "family", [pytest.param(x, marks=[pytest.mark.slow] * (x != "binom")) for x in FAMILIES]
)
def test_values_at_the_edges_are_scipys(family):
    points = np.array([np.nan, -np.inf, np.inf, -1, 0, 1, 0.25, 2, 12, 13, 1e-30, -1e170])
    shapes = {**CONTINUOUS, **DISCRETE}[family]
    for method in methods_of(family):
        dispatch._dispatcher.cache_clear()  # or it would tire of staging one function anew
        function = getattr(getattr(stats, family), method)
        f = lambda x, *shapes, function=function: function(x, *shapes)
        for x, factor in (
            (points, 1),
            (points.astype(np.float32), 1),
            (points, 0),
            (points, np.nan),
        ):
            own = [s * factor if type(s) is float else s for s in shapes]
            got, wanted = ut.jit(f, backend="eager")(x, *own), f(x, *own)
            assert got.dtype == wanted.dtype
            assert_allclose(
                got,
                wanted,
                rtol=1e-9 if x is points else 1e-5,
                err_msg=f"{method} of {x.dtype}, {own}",
            )


def test_a_frozen_family_outside_its_support(way):
    points = np.array([-1.0, 0.5, 40.0, np.inf])

    def f(p):
        frozen = stats.gamma(p[0], scale=p[1])
        return frozen.logsf(points[:3]).sum() + frozen.cdf(points).sum() + frozen.pdf(points[0])

    p = np.array([2.3, 1.2])
    assert_allclose(way(ut.grad, f)(p), finite_gradient(f, (p,)), rtol=1e-6)


def test_an_invalid_parameter_gives_nan(way):
    value, _ = way(ut.value_and_grad, lambda s: stats.norm.logpdf(0.3, 0.0, s))(-1.0)
    assert np.isnan(value)


JOINT = {
    "normal": lambda p: stats.multivariate_normal.logpdf(ROWS, p[1] * ROWS[0], p[0] * EYE).sum(),
    "frozen normal": lambda p: stats.multivariate_normal(p, p[0] * EYE + 0.2).pdf(ROWS).sum(),
    "t": lambda p: stats.multivariate_t.logpdf(ROWS, p[1] * ROWS[0], p[0] * EYE, p[2]).sum(),
    "dirichlet": lambda p: stats.dirichlet.logpdf([0.2, 0.3, 0.5], p),
    "multinomial": lambda p: stats.multinomial.logpmf([2, 0, 5], 7, p / p.sum()),
    "wishart": lambda p: stats.wishart.logpdf(EYE + 0.1, p[2], p[0] * EYE),
    "inverse wishart": lambda p: stats.invwishart.logpdf(EYE + 0.1, p[2], p[0] * EYE),
    "kernel density": lambda p: stats.gaussian_kde(ROWS[:, 0] * p[0], p[1]).logpdf(p).sum(),
}


@pytest.mark.parametrize("name", JOINT)
def test_multivariate_families(name):
    check(JOINT[name], np.array([1.3, 1.0, 4.5]), modes=["reverse"])


def test_the_bivariate_normal_probability_of_a_quadrant(way):
    def quadrant(r):
        return stats.multivariate_normal.cdf([0.0, 0.0], cov=[[1.0, r], [r, 1.0]])

    for r in (0.0, -0.6, 0.95):
        value, slope = way(ut.value_and_grad, quadrant)(r)
        assert_allclose(value, 0.25 + np.arcsin(r) / (2 * np.pi))
        assert_allclose(slope, 1 / (2 * np.pi * np.sqrt(1 - r * r)))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize(("name", "function"), [("gamma", "gammainc"), ("beta", "betainc")])
def test_a_draw_keeps_its_level(make, name, function):
    def draw(p):
        return getattr(make(3), name)(*p, size=5)

    def at_those_levels(q):
        shapes, scale = (q[:1], q[1]) if name == "gamma" else (q, 1)
        return getattr(special, f"{function}inv")(*shapes, levels) * scale

    p = np.array([0.7, 2.5])
    shapes, scale = (p[:1], p[1]) if name == "gamma" else (p, 1)
    levels = getattr(special, function)(*shapes, draw(p) / scale)
    value, jacobian = ut.value_and_jacobian(draw)(p)
    assert value.tolist() == draw(p).tolist()
    slopes = [(at_those_levels(p + h) - at_those_levels(p - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(jacobian, np.transpose(slopes), rtol=1e-6)


def test_dirichlet_draws_move_their_mean():
    def mean(alpha):
        return np.random.default_rng(1).dirichlet(alpha, 20_000).mean(0)

    alpha = np.array([0.8, 2.0, 3.5])
    value, jacobian = ut.value_and_jacobian(mean)(alpha)
    assert_allclose(value, mean(alpha), rtol=1e-12)
    assert_allclose(jacobian, (EYE - alpha[:, None] / alpha.sum()) / alpha.sum(), atol=3e-3)


@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_multivariate_normal_draws(method):
    def f(a):
        rng = np.random.default_rng(2)
        return np.sin(rng.multivariate_normal(a[0], a @ a.T + EYE, 4, method=method)).sum()

    check(f, numbers(3, 3), modes=["reverse"])
