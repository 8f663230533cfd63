"""Special functions by every argument, against mpmath, tails included."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import undertow as ut


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def gamma_tail(a, x):
    """The lower one, less one where that is the smaller."""
    return lower_gamma(a, x) if x < a else -mp.gammainc(a, x, mp.inf, regularized=True)


def beta_tail(a, b, x):
    if x < a / (a + b):
        return mp.betainc(a, b, 0, x, regularized=True)
    return -mp.betainc(b, a, 0, 1 - x, regularized=True)


def student(df, t):
    return t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def grid(*axes):
    return list(itertools.product(*axes))


def around(shapes):
    """Points in both tails of a gamma distribution, and near its centre."""
    factors = (1e-6, 0.3, 0.9, 1.02, 1.3, 4.0)
    points = [(a, a * k) for a in shapes for k in factors] + [(a, a + 1.01) for a in shapes]
    return [(a, x) for a, x in points + grid(shapes, [60.0]) if abs(gamma_tail(a, x)) > 1e-280]


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def voigt(x, sigma, gamma):
    return faddeeva((x + 1j * gamma) / (sigma * mp.sqrt(2))).real / (sigma * mp.sqrt(2 * mp.pi))


def owen(h, a):
    return mp.quad(lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t), [0, a]) / (2 * mp.pi)


ORDERS = grid([0.0, 0.3, 1.0, 2.5, 30.0], [0.01, 0.7, 9.0, 200.0])
REAL = {
    "gammainc": (gamma_tail, around([0.003, 0.4, 1.0, 6.3, 150.0, 2e4])),
    "gammaincc": (lambda a, x: -gamma_tail(a, x), around([0.4, 6.3])),
    "chdtr": (lambda df, x: gamma_tail(df / 2, x / 2), around([0.4, 6.3])),
    "chdtrc": (lambda df, x: -gamma_tail(df / 2, x / 2), around([3.0])),
    "betainc": (
        beta_tail, grid([0.02, 1.0, 7.5, 300.0], [0.05, 2.0, 40.0], [0.13, 0.47, 0.9, 1 - 1e-6])
    ),
    "betaincc": (lambda a, b, x: -beta_tail(a, b, x), grid([0.6, 7.5], [2.0], [1e-9, 0.9])),
    "stdtr": (student, grid([0.3, 4.5, 60.0], [-40.0, -2.0, -0.01, 0.0, 0.09, 0.11, 9.0])),
    "fdtr": (
        lambda m, n, x: beta_tail(m / 2, n / 2, m * x / (m * x + n)),
        grid([0.7, 12.0], [3.0, 80.0], [1e-4, 1.1, 300.0]),
    ),
    "jv": (mp.besselj, ORDERS),
    "yv": (mp.bessely, ORDERS),
    "iv": (mp.besseli, ORDERS[4:]),
    "kv": (mp.besselk, ORDERS),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), ORDERS[4:]),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), ORDERS),
    "hyp0f1": (mp.hyp0f1, grid([-1.4, 0.2, 5.0], [-20.0, 0.3, 40.0])),
    "hyp1f1": (mp.hyp1f1, grid([-2.0, 0.4, 6.0], [-1.4, 0.2, 5.0], [-20.0, 0.3, 40.0])),
    "hyp2f1": (mp.hyp2f1, grid([-2.0, 0.4], [1.3, 4.0], [0.6, 5.2], [-7.0, 0.3, 0.8])),
    "ellipkinc": (mp.ellipf, grid([0.05, 1.2, -7.0], [-30.0, 0.0, 0.6, 0.999])),
    "ellipeinc": (mp.ellipe, grid([0.05, 1.2, -7.0], [-30.0, 0.0, 0.6, 0.99])),
    "ellipkm1": (lambda p: mp.ellipk(1 - p), grid([1e-12, 0.3, 1.0, 20.0])),
    "voigt_profile": (voigt, grid([0.0, 1.3, 400.0], [0.05, 2.0], [0.01, 3.0])),
    "owens_t": (owen, grid([0.4, 3.0], [0.2, 1.5])),
}  # fmt: skip
DISTRIBUTIONS = "gammainc gammaincc chdtr chdtrc betainc betaincc stdtr fdtr".split()


def exact_gradient(function, point):
    with mp.workdps(120 if function is student else 50):
        axes = np.eye(len(point), dtype=int).tolist()
        return [complex(mp.diff(function, point, axis, h=mp.mpf(10) ** -20)) for axis in axes]


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("backend", ["native", pytest.param("eager", marks=pytest.mark.slow)])
def test_the_slope_by_each_argument(name, backend):
    exact, points = REAL[name]
    function, columns = getattr(special, name), [np.array(x) for x in zip(*points)]
    gradient = ut.grad(lambda *x: function(*x).sum(), tuple(range(len(columns))), backend=backend)
    expected = np.array([exact_gradient(exact, point) for point in points]).real.T
    size = 0 if name in DISTRIBUTIONS else np.abs(function(*columns))
    for got, wanted in zip(gradient(*columns), expected):  # a slope may be zero by symmetry
        is_close = abs(got - wanted) <= 1e-9 * abs(wanted) + 1e-12 * size
        assert not [(x, a / b - 1) for x, a, b, ok in zip(points, got, wanted, is_close) if not ok]


INVERSES = {
    "gammaincinv": "gammainc", "gammainccinv": "gammaincc", "chdtri": "chdtrc", "stdtrit": "stdtr",
    "betaincinv": "betainc", "betainccinv": "betaincc", "fdtri": "fdtr",
}  # fmt: skip


@pytest.mark.parametrize("name", INVERSES)
def test_a_quantile_moves_so_that_its_level_stays(name):
    inverse, forward = getattr(special, name), getattr(special, INVERSES[name])
    shapes, levels = np.array([2.3, 5.5][: inverse.nin - 1]), np.array([1e-9, 0.2, 0.5, 0.97])
    moved = ut.jacobian(lambda p: inverse(*p, levels))(shapes)
    steps = 1e-5 * np.eye(len(shapes))
    differences = [
        (inverse(*shapes + h, levels) - inverse(*shapes - h, levels)) / 2e-5 for h in steps
    ]
    assert_allclose(moved, np.transpose(differences), rtol=1e-6, atol=1e-10)
    assert_allclose(ut.jacobian(lambda p: forward(*p, inverse(*p, levels)))(shapes), 0, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("gammainc", (2.3, 1.1)), ("gammainc", (0.6, 9.0)), ("betainc", (2.3, 0.7, 0.8)),
        ("stdtr", (4.5, 0.0)), ("stdtr", (4.5, -3.0)), ("kv", (1.3, 0.7)),
        pytest.param("hyp1f1", (0.4, 1.7, -2.0), marks=pytest.mark.slow),
        pytest.param("voigt_profile", (0.4, 0.7, 0.3), marks=pytest.mark.slow),
        pytest.param("ellipkinc", (0.9, 0.4), marks=pytest.mark.slow),
    ],
)  # fmt: skip
def test_second_derivatives(name, point):
    n = len(point)
    with mp.workdps(50):
        orders = np.eye(n, dtype=int)[:, None] + np.eye(n, dtype=int)
        step = mp.mpf(10) ** -12
        expected = [
            [float(mp.diff(REAL[name][0], point, k.tolist(), h=step)) for k in row]
            for row in orders
        ]
    found = ut.hessian(lambda p: getattr(special, name)(*p), backend="eager")(np.array(point))
    assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


def test_the_ends_of_the_support_do_not_move():
    def f(p):
        ends = np.array([0.0, np.inf])
        return (
            special.gammainc(p[0], ends).sum()
            + special.betainc(p[0], p[1], [0.0, 1.0]).sum()
            + special.stdtr(p[0], [-np.inf, np.inf]).sum()
            + special.fdtr(p[0], p[1], ends).sum()
            + special.gammaincinv(p[0], 0.0)
        )

    assert ut.grad(f)(np.array([2.3, 0.7])).tolist() == [0, 0]


def test_float32_is_as_good_as_its_rounding():
    point = np.float32(2.5), np.float32(1.25)
    for name in ("gammainc", "kv"):
        found = ut.grad(getattr(special, name))(*point)
        assert found.dtype == np.float32
        assert_allclose(found, exact_gradient(REAL[name][0], (2.5, 1.25))[0].real, rtol=1e-6)


def nth(function, k, *args):
    return function(*args)[k]


def hankel_scaled(kind, v, z):
    return (mp.hankel1, mp.hankel2)[kind](v, z) * mp.exp((2 * kind - 1) * 1j * z)


COMPLEX = {
    "jv": (special.jv, mp.besselj, 1.3),
    "yv": (special.yv, mp.bessely, 0.0),
    "iv": (special.iv, mp.besseli, 2.0),
    "kv": (special.kv, mp.besselk, 0.4),
    "kve": (special.kve, lambda v, z: mp.besselk(v, z) * mp.exp(z), 0.4),
    "hankel1": (special.hankel1, mp.hankel1, 1.0),
    "hankel2": (special.hankel2, mp.hankel2, 2.5),
    "hankel1e": (special.hankel1e, functools.partial(hankel_scaled, 0), 1.0),
    "hankel2e": (special.hankel2e, functools.partial(hankel_scaled, 1), 1.0),
    "wofz": (special.wofz, faddeeva),
    "erf": (special.erf, mp.erf),
    "erfcx": (special.erfcx, lambda z: faddeeva(1j * z)),
    "exp1": (special.exp1, mp.e1),
    "lambertw": (special.lambertw, mp.lambertw),
    "lambertw -1": (lambda z: special.lambertw(z, -1), lambda z: mp.lambertw(z, -1)),
    "airy": (functools.partial(nth, special.airy, 0), mp.airyai),
    "airy slope": (functools.partial(nth, special.airy, 3), lambda z: mp.airybi(z, 1)),
    "fresnel": (functools.partial(nth, special.fresnel, 0), mp.fresnels),
    "sici": (functools.partial(nth, special.sici, 1), mp.ci),
}


@pytest.mark.parametrize("name", COMPLEX)
@pytest.mark.parametrize("z", [0.7 + 1.3j, 4.0 - 0.2j, 2.2])
def test_a_complex_or_a_real_argument(name, z, backend):
    function, exact, *order = COMPLEX[name]
    point = (*order, z)
    for k, expected in enumerate(exact_gradient(exact, point)):
        direction = 0.6 - 0.8j if type(point[k]) is complex else 1.0
        tangents = [direction if j == k else 0 * x for j, x in enumerate(point)]
        value, tangent = ut.jvp(function, point, tuple(tangents), backend=backend)
        assert_allclose(value, function(*point), rtol=1e-14)
        assert_allclose(tangent, expected * direction, rtol=1e-9)


def test_the_wings_of_the_faddeeva_function():
    z = np.array([60 + 0.01j, 3e4 + 2j])
    expected = [exact_gradient(faddeeva, (x,))[0] for x in z]
    found = ut.jvp(special.wofz, (z,), (np.ones(2, complex),))[1]
    assert_allclose([found.real, found.imag], [np.real(expected), np.imag(expected)], rtol=1e-9)


@pytest.mark.parametrize("point", [(0.7, 0.4), (5.0, 0.9), (1.1, 0.0)])
def test_jacobis_functions(point):
    found = ut.jacobian(lambda p: np.array(special.ellipj(*p)[:3]))(np.array(point))
    exact = [functools.partial(mp.ellipfun, name) for name in ("sn", "cn", "dn")]
    assert_allclose(found, np.real([exact_gradient(f, point) for f in exact]), rtol=1e-9)
