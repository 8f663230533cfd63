"""Where a function has a derivative, that is the result, whatever path the point takes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, linalg, optimize, signal, special, stats

import undertow as ut
from tests.support import concretely, finite_gradient, in_parts
from undertow.runtime import partial_compilation
from undertow.transforms import pipeline

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DESIGN, LABELS = np.array([[1.0, -2], [3, 1], [-2, 4], [1, 1]]), np.array([1.0, 0, 1, 1])
TURN = np.linalg.qr(np.array([[1.0, 2, 0], [-1, 1, 3], [2, 0, 1]]))[0]
COUPLING = (TURN @ np.diag([2, -1, -1]) @ TURN.T)[0, 1]


def softplus(z):
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def cross_entropy(w):
    return np.sum(softplus(DESIGN @ w) - LABELS * (DESIGN @ w))


def turned(w):
    """The y component of the x axis after a rotation by the vector `w`."""
    angle = np.linalg.norm(w)
    if angle < 1e-10:
        return 0.0
    return np.sin(angle) * w[2] / angle + (1 - np.cos(angle)) * w[0] * w[1] / angle**2


def caught(x):
    try:
        return math.expm1(x) / x
    except ZeroDivisionError:
        return 1.0


def checked_mean(p):
    if abs(p.sum() - 1) > 1e-8:
        raise ValueError("not a distribution")
    return np.sum(np.exp(np.log(p)) * np.arange(3.0))


def logarithm(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.log(values)) @ vectors.T


def uniaxial(stretch):
    return logarithm(TURN @ np.diag(np.array([stretch**2, 1 / stretch, 1 / stretch])) @ TURN.T)[
        0, 1
    ]


def heron(a):
    x = a
    while abs(x * x - a) > 1e-14:
        x = (x + a / x) / 2
    return x


def bisected(a):
    low, high = 0.0, 3.0
    while high - low > 1e-8:
        middle = (low + high) / 2
        if middle * middle > a:
            high = middle
        else:
            low = middle
    return low


def polished(a):
    x = bisected(a)
    return (x + a / x) / 2


GRADIENTS = {
    "cross-entropy": (cross_entropy, np.zeros(2), DESIGN.T @ (0.5 - LABELS)),
    "symlog": (lambda z: np.sign(z) * np.log1p(abs(z)), 0.0, 1),
    "parts": (lambda z: np.maximum(z, 0) + np.minimum(z, 0), 0.0, 1),
    "rotation": (turned, np.zeros(3), [0, 0, 1]),
    "where": (lambda z: np.sum(np.where(z == 0, 1, np.expm1(z) / z)), np.zeros(2), [0.5, 0.5]),
    "inside a narrow arm": (lambda z: 1.0 if abs(z) < 1e-8 else np.expm1(z) / z, 5e-9, 0.5),
    "complex": (lambda z: np.real(np.where(z == 0, 1, np.expm1(z) / z)), 0j, 0.5),
    "edge of a domain": (lambda k: np.cos(2 * np.sqrt(k)), 0.0, -2),
    "cubed root": (lambda z: np.cbrt(z) ** 3, 0.0, 1),
    "mixture": (
        lambda p: special.logsumexp(np.log(p) + np.arange(3.0)),
        np.array([1.0, 0, 0]),
        np.exp(np.arange(3.0)),
    ),
    "checked argument": (checked_mean, np.array([1.0, 0, 0]), [0, 1, 2]),
    "matrix logarithm": (
        lambda a: logarithm((a + a.T) / 2)[0, 1],
        2 * np.eye(2),
        [0, 0.25, 0.25, 0],
    ),
    "lasting repeat": (uniaxial, 1.3, COUPLING / 1.3),
    "iteration that starts at its answer": (heron, 1.0, 0.5),
    "bisection and a Newton step": (polished, 2.0, 0.5 / 2**0.5),
}
HESSIANS = {
    "exact fit": (
        lambda x: np.sum(np.abs(DESIGN @ (x - 1)) ** 2),
        np.ones(2),
        2 * DESIGN.T @ DESIGN,
    ),
    "power spectrum": (lambda u: np.sum(np.abs(np.fft.fft(u)) ** 2), np.ones(4), 8 * np.eye(4)),
    "cross-entropy": (cross_entropy, np.zeros(2), DESIGN.T @ DESIGN / 4),
    "sinc": (lambda x: 1.0 if x == 0 else np.sin(x) / x, 0.0, -1 / 3),
    "equal stretches": (uniaxial, 1.0, -COUPLING),
    "singular values": (
        lambda t: np.sum((np.linalg.svd(np.array([[1, t], [0, 1]]), compute_uv=False) - 1) ** 2),
        0.0,
        1,
    ),
}
# True kinks, jumps and poles, and arms that are meant as they are written.
CONVENTIONS = {
    "abs": (abs, 0.0, 0),
    "maximum": (lambda x: np.maximum(x, 0), 0.0, 1),
    "where": (lambda x: np.where(x > 0, x, 0), 0.0, 0),
    "max": (np.max, np.ones(5), [0.2] * 5),
    "norm": (np.linalg.norm, np.zeros(3), [0, 0, 0]),
    "sqrt": (np.sqrt, 0.0, np.inf),
    "floor": (lambda x: x * np.floor(x), 2.0, 2),
    "jump": (lambda x: np.where(x == 0, 5, x), 0.0, 0),
    "narrow clip": (lambda x: np.clip(x, -2e-9, 2e-9) + x, 1e-9, 2),
    "narrow piece": (lambda x: 5 * x if x < 2e-9 else 1e-8 + (x - 2e-9), 1e-9, 5),
    "floor under a norm": (
        lambda x: (x / np.maximum(np.linalg.norm(x), 1e-12))[0],
        np.zeros(2),
        [1e12, 0],
    ),
}


def table(cases):
    return pytest.mark.parametrize(("f", "x", "expected"), cases.values(), ids=cases)


def assert_close(got, expected, rtol=1e-6):
    assert_allclose(np.ravel(got), np.ravel(expected), rtol, 1e-2 * rtol * np.max(np.abs(expected)))


@table(GRADIENTS)
def test_gradient(way, f, x, expected):
    assert_close(way(ut.grad, f)(x), expected)


@table(HESSIANS)
def test_hessian(way, f, x, expected):
    assert_close(way(ut.hessian, f)(x), expected)


@table(CONVENTIONS)
def test_with_no_derivative_the_convention_stays(way, f, x, expected):
    assert_allclose(way(ut.grad, f)(x), expected, rtol=1e-14)


def test_a_small_true_kink_does_not_bring_back_the_wrong_slope(way):
    assert_close(way(ut.grad, lambda z: softplus(z) + 0.01 * abs(z))(0.0), 0.5)


def test_other_operators(way):
    def series(x):
        total, term, k = 1.0, 1.0, 0
        while abs(term) > 1e-17:
            k += 1
            term = term * x / k
            total += term
        return total

    zeros, ones = np.zeros(2), np.ones(2)
    assert_close(way(ut.jvp, softplus, (zeros,), (ones,))[1], [0.5, 0.5])
    assert_close(way(ut.vjp, softplus, zeros)[1](ones)[0], [0.5, 0.5])
    assert_close(way(ut.jacobian, softplus, sparse=True)(zeros).toarray(), np.eye(2) / 2)
    assert_close(way(ut.jet, series, (0.0,), ([1.0, 0, 0],))[1], [1, 1, 1])
    assert_close(way(ut.laplacian, lambda x: np.cos(np.linalg.norm(x)))(zeros), -2)
    assert_close(
        way(ut.jit, lambda w: w - ut.grad(cross_entropy)(w))(zeros), DESIGN.T @ (LABELS - 0.5)
    )


@pytest.mark.parametrize("scale", [1e-9, 1e-4, 1e4, 1e9])
def test_units_do_not_matter(scale):
    def f(x):
        u = x / scale
        return u + (0.5 if x == 0 else (1 - np.cos(u)) / u**2 * (1 + u))

    assert_close(ut.grad(f, backend="eager")(0.0), 1.5 / scale, 1e-5)
    assert_close(ut.grad(lambda x: caught(x / scale), backend="eager")(0.0), 0.5 / scale, 1e-5)
    assert_close(ut.grad(lambda x: softplus(x / scale), backend="eager")(0.0), 0.5 / scale)


def test_float32(way):
    gradient = way(ut.grad, lambda z: softplus(z).sum())(np.zeros(2, np.float32))
    assert gradient.dtype == np.float32
    assert_close(gradient, [0.5, 0.5], 1e-3)


TIMES, NODES = np.arange(4) / 10, np.linspace(0, 1, 9)
RATIONAL = interpolate.FloaterHormannInterpolator(NODES, np.exp(NODES))
SHORTCUTS = {
    "whole exponent": (lambda p: linalg.fractional_matrix_power(np.diag([2.0, 3]), p)[1, 1], 2.0),
    "chirp": (lambda end: signal.chirp(TIMES, 2.0, 1.0, end, method="logarithmic").sum(), 2.0),
    "node": (lambda z: RATIONAL(z), 0.25),
    "remainder": (lambda c: np.polyval(np.polydiv(np.array([1, 2, c, 7]), [1.0, 2, 4])[1], 3), 4.0),
    "real_if_close": (
        lambda z: np.abs(np.real_if_close(np.exp(1j * z * np.ones(2))) + 1j).sum(),
        0.0,
    ),
    "gennorm": (lambda x: stats.gennorm.cdf(x, 2.0), 0.0),
}


@pytest.mark.parametrize(("f", "x"), SHORTCUTS.values(), ids=SHORTCUTS)
def test_a_shortcut_in_a_library(f, x):
    assert_close(ut.grad(f)(x), (f(x + 1e-4) - f(x - 1e-4)) / 2e-4, 1e-5)


def test_distributions_at_their_centres_and_edges():
    sample = np.array([0.2, 1.1, -0.7])
    assert_close(ut.hessian(stats.cauchy.logpdf)(0.0), -2)
    assert_close(ut.hessian(stats.logistic.logpdf)(0.0), -0.5)
    assert_close(ut.grad(lambda x: stats.expon.cdf(x, scale=4))(0.0), 0.25)
    assert_close(ut.grad(lambda q: stats.uniform.ppf(q, 1, 3))(0.0), 3)
    assert_close(ut.grad(lambda rate: stats.poisson.pmf(1, rate))(0.0), 1)
    by_skew = ut.grad(lambda skew: stats.pearson3.logpdf(sample, skew).sum())(0.0)
    assert_close(by_skew, np.sum(sample**3 - 3 * sample) / 6, 1e-4)


class Remembering:
    def __init__(self):
        self.last, self.evaluations = None, 0

    def __call__(self, x):
        if self.last is None or not np.allclose(x, self.last, rtol=0, atol=1e-15):
            self.last, self.value = x.copy(), np.sum((x - 1) ** 2 + x**4)
            self.evaluations += 1
        return self.value


def test_a_model_that_remembers_its_last_result_is_minimised():
    model = Remembering()
    found = optimize.minimize(model, np.array([0.3, 2.0]), jac=ut.grad(model))
    assert_allclose(2 * (found.x - 1) + 4 * found.x**3, 0, atol=1e-4)


def test_the_runs_beside_a_point_leave_no_trace(capsys):
    model, x, rng, seen = Remembering(), np.array([0.3, 2.0]), np.random.default_rng(1), []

    def f(x):
        print("called")
        seen.append(rng.random())
        return model(x)

    model(x)
    assert_close(ut.grad(f)(x), 2 * (x - 1) + 4 * x**3)
    assert_array_equal(model.last, x)
    assert (model.evaluations, capsys.readouterr().out) == (1, "called\n")
    assert [*seen, rng.random()] == [*np.random.default_rng(1).random(2)]


def test_a_warm_start_keeps_the_slope_of_its_root(way):
    start = [1.0]

    def root(a):
        x = start[0]
        while abs(x**3 + x - a) > 1e-12:
            x -= (x**3 + x - a) / (3 * x * x + 1)
        start[0] = x
        return x

    slope = way(ut.grad, root)
    assert_close([slope(30.0), slope(30.0), slope(30.0)], [1 / 28] * 3)


def test_a_write_outlasts_the_runs_beside_a_special_point(way):
    def f(x):
        total = 0.0
        for z in (*x, *x):
            total += np.tanh(z) if z > 0 else -np.tanh(-z) if z < 0 else 0.0
        x += 1
        return total

    gradient = way(ut.grad, f)
    for _ in range(2):
        x = np.array([0.5, 0, 0, 0])
        assert_close(gradient(x), [2 / np.cosh(0.5) ** 2, 2, 2, 2])
        assert x.tolist() == [1.5, 1, 1, 1]


def test_a_lasting_tie_does_not_hide_a_new_one(way):
    def f(x):
        return np.sum(np.abs(x[:, None] - x) ** 2)

    hessian, expected = way(ut.hessian, f), 12 * np.eye(3) - 4
    for x in ([0.0, 1, 2], [0.0, 1, 3], [1.0, 1, 3]):
        assert_close(hessian(np.array(x)), expected)


@pytest.mark.parametrize(
    ("f", "x", "cause"),
    [
        (bisected, 2.0, "as a bisection does"),
        (lambda a: np.linalg.eigh(a)[1][0, 0] ** 2, np.eye(2), "repeated"),
    ],
)
def test_refused(way, f, x, cause):
    with pytest.raises(ut.UnsupportedError, match=cause):
        way(ut.grad, f)(x)


def test_a_shortcut_does_not_hide_a_missing_rule():
    def f(c):
        return linalg.fractional_matrix_power(np.array([[2, c], [0, 3]]), 0.4)[0, 1].real

    with pytest.raises(ut.UnsupportedError, match="no derivative rule"):
        ut.grad(f)(0.0)


def test_taylor_series_at_repeated_values(way):
    direction = np.arange(16.0).reshape(4, 4) ** 2 % 7
    series = [direction + direction.T, 0 * direction, 0 * direction]

    def third(f, a):
        return way(ut.jet, f, (a,), (series,))[1][2]

    singular, steps = np.diag([1.0, 1, 0, 0]), np.arange(5.0)
    quartic = np.polyfit(steps, [np.linalg.det(singular + t * series[0]) for t in steps], 4)
    assert_close(third(np.linalg.det, singular), 6 * quartic[1], 1e-5)
    cubes = third(lambda a: np.sum(np.linalg.eigvalsh(a) ** 3), np.eye(4))
    assert_close(cubes, 6 * np.trace(np.linalg.matrix_power(series[0], 3)), 1e-5)


def test_a_pattern_from_one_path_is_not_trusted():
    def jacobian(f, sparse=True):
        return ut.jacobian(concretely(f), sparse=sparse)(np.zeros(2)).toarray()

    def exprel(x):
        return np.array([caught(v) if v else 1.0 for v in x])

    with pytest.raises(ut.UnsupportedError, match="lacks entries"):
        jacobian(exprel)
    assert_close(jacobian(exprel, np.eye(2)), np.eye(2) / 2)
    assert not jacobian(lambda x: np.array([v if v > 0 else 0.0 for v in x])).any()


def test_one_result_that_jumps_leaves_the_others_their_derivatives(way):
    def f(x):
        return np.concatenate([np.where(x == 0, 0, x + 1), softplus(x), np.where(x == 0, 0, x)])

    assert_close(way(ut.jacobian, f)(np.zeros(1)), [0, 0.5, 1])
    assert_close(way(ut.jvp, f, (np.zeros(1),), (np.ones(1),))[1], [0, 0.5, 1])


def test_so_do_results_that_are_arrays_of_their_own(way):
    def f(x):
        return np.where(x == 0, 0, x + 1), softplus(x[0]), abs(x[1]), np.where(x == 0, 0, x)

    expected = np.zeros((2, 2)), [0.5, 0], [0, 0], np.eye(2)
    for got, wanted in zip(way(ut.jacobian, f)(np.zeros(2)), expected, strict=True):
        assert_allclose(got, wanted, atol=1e-7)


def test_a_jump_leaves_the_others_their_second_derivatives(way):
    def f(x):
        return np.concatenate([np.where(x == 0, 0, x + 1), np.where(x == 0, 0, x * x)])

    assert_close(way(ut.hessian, f)(np.zeros(2))[2:], [2, 0, 0, 0, 0, 0, 0, 2])


def test_halves_that_round_different_ways(way):
    def f(x):
        return (x - np.rint(x)) ** 2 - (x + 1 - np.rint(x + 1)) ** 2 + 3 * x

    assert_close(way(ut.grad, f)(0.5), 3)


@pytest.mark.parametrize("backend", ["auto", "eager"])
def test_a_check_of_the_arguments_does_not_hide_a_special_case(backend):
    def f(angle, axis, weights):
        if abs(axis @ axis - 1) > 1e-12:
            raise ValueError("the axis must have length 1")
        assert np.sum(weights) == 1
        if angle == 0:
            return weights[0]
        return weights[0] * np.cos(angle) + axis[2] * np.sin(angle)

    by_angle, by_axis, by_weights = ut.grad(f, (0, 1, 2), backend=backend)(
        0.0, np.array([0.6, 0, 0.8]), np.array([0.25, 0.75])
    )
    assert_close([by_angle, *by_axis, *by_weights], [0.8, 0, 0, 0, 1, 0])


@pytest.mark.skipif(np.finfo(np.longdouble).bits == 64, reason="there is no wider float")
def test_a_limit_that_rounding_blurs_is_found_in_extended_precision(way):
    def f(z):
        safe = np.where(z == 0, 1.0, z)
        return np.where(z == 0, 0.5, (1 - np.cos(safe)) / safe**2) + 50 * np.maximum(z, 0) ** 3

    assert_close(way(ut.hessian, f)(0.0), -1 / 12)


def test_rounding_errors_that_agree_by_chance_are_no_jump(backend):
    def f(x, at):
        z = (x - at) / 4
        safe = np.where(z == 0, 1.0, z)
        return np.where(z == 0, 0.5, (1 - np.cos(safe)) / safe**2) + softplus(z)

    alone, mapped = ut.grad(f, backend=backend), ut.vmap(ut.grad(f), backend=backend)
    for at in np.linspace(0.1, 1, 150):
        assert_close(alone(at, at), 1 / 8)
        assert_close(mapped(np.array([2.0, at]), np.array([1.0, at]))[1], 1 / 8)


@pytest.mark.parametrize("side", [1, -1])
def test_ties_that_last_on_one_side_only(way, side):
    def f(x):
        return softplus(np.maximum(side * x, 0) ** 2) + (0.0 if x == 0 else np.sin(x))

    assert_close(way(ut.grad, f)(0.0), 1)


def test_an_inner_variable_moves_alike_in_a_trace_and_in_its_rerun():
    def mean_slope(x):
        a, b = 0.7 * x[0], 0.7 * x[1]
        return np.cos(b) if abs(a - b) < 1e-6 else (np.sin(a) - np.sin(b)) / (a - b)

    f = concretely(mean_slope)
    second = ut.grad(lambda x: ut.grad(f)(x)[0], backend="eager")
    for x in np.geomspace(0.05, 0.5, 12):
        assert_close(second(np.full(4, x)), np.cos(0.7 * x) * -0.49 / 6 * np.r_[2, 1, 0, 0], 1e-5)


def test_a_tie_on_the_floor_of_a_relu_is_not_overlooked(way):
    def f(x):
        return np.max(np.maximum(np.array([x, -1.0]), 0)) - np.max(
            np.maximum(np.array([-x, -1]), 0)
        )

    assert_close(way(ut.grad, f)(0.0), 1)


@pytest.mark.parametrize("pool", [np.maximum, lambda a, b: np.where(a >= b, a, b)])
def test_a_crowd_of_ties_that_come_and_go_keeps_its_conventions(pool):
    def loss(w, x):
        h = np.where(x @ w > 0, x @ w, 0)
        return np.sum(pool(h[:, ::2], h[:, 1::2]))

    rng, gradient = np.random.default_rng(0), ut.grad(loss)
    for _ in range(20):
        w, x = (rng.integers(-64, 64, (n, m)).astype(np.float32) for n, m in ((8, 200), (300, 8)))
        h = np.maximum(x @ w, 0)
        is_first = h[:, ::2] >= h[:, 1::2]
        chosen = np.stack([is_first, ~is_first], -1).reshape(h.shape) & (h > 0)
        assert_array_equal(gradient(w, x), x.T @ chosen)


@pytest.mark.parametrize("tolerance", [1e-5, 1e-4])
def test_a_cache_that_is_asked_in_a_loop(way, tolerance):
    last, value = np.zeros(2), np.zeros(2)

    def f(x):
        total = 0.0
        for _ in range(3):
            if not np.allclose(x, last, tolerance):
                last[:], value[:] = x, np.sin(x)
            total += value.sum()
        return total

    f(x := np.array([0.4, 0.9]))
    assert_close(way(ut.grad, f)(x), 3 * np.cos(x))


def test_a_compiled_part_that_lacks_the_other_path(monkeypatch):
    monkeypatch.setattr(partial_compilation, "COMPILE_COST", 0)
    seen = []

    def remembered(z):
        for last, value in seen:
            if np.abs(z - last).max() < 1e-10:
                return value
        seen.append((z.copy(), np.sin(z)))
        return seen[-1][1]

    gradient = ut.grad(in_parts(lambda x: remembered(2 * x).sum()))
    for _ in range(3):
        assert_close(gradient(np.array([0.0, 0.5])), 2 * np.cos([0, 1]))


def test_a_lasting_tie_does_not_hide_a_tolerance(way):
    def f(x):
        arm = 1.0 if abs(x[0]) < 1e-10 else np.expm1(x[0]) / x[0]
        return arm + np.sum(np.abs(x[:, None] - x))

    assert_close(way(ut.grad, f)(np.array([0.0, 1.0])), [-1.5, 2])


def test_a_limit_of_zero_replaces_an_infinity():
    def f(x):
        return np.cbrt(3 * (x[0] - x[1])) ** 3

    x, series = np.full(2, -0.625), [np.array([0.91, -0.54]), np.zeros(2), np.zeros(2)]
    assert_allclose(ut.jet(f, (x,), (series,), backend="eager")[1], [4.35, 0, 0], atol=1e-7)
    assert ut.grad(lambda z: 1e-20 * np.sqrt(z), backend="eager")(0.0) == np.inf


def test_a_step_that_rounding_swallows_leaves_no_tie(way):
    def f(t):
        return np.sum(np.abs(1 + t * np.array([0.0, 1, 2]) - 1) ** 2)

    assert_close(way(ut.hessian, f)(0.0), 10)


def test_a_compiled_part_is_counted_alike_at_the_point_and_beside_it(monkeypatch):
    monkeypatch.setattr(partial_compilation, "COMPILE_COST", 0)

    def parts(z):
        z = z * np.array([1.0, 1, 0, 0])
        return np.maximum(0, z) + np.minimum(0, z)

    def kernel(z):
        r = np.abs(z[:, None] - z)
        return np.sum((1 + r) * np.exp(-r))

    def f(x):
        y = np.sum(np.exp(parts(1.3 * x)))
        return y + kernel(x)

    unstageable, x = in_parts(f), np.array([0.5, 0, 1, 2])
    gradient = ut.jit(lambda x: ut.grad(unstageable)(x), backend="eager")
    assert_close(gradient(x), finite_gradient(f, [x]))


def test_the_reruns_at_a_special_point_share_one_derivative(monkeypatch):
    def f(x):
        z = x - np.roll(x, 1)
        return np.sin(z[0]) / z[0] if z[0] else 1.0 + z[0] * 0

    built, push_series = [], pipeline.push_series
    monkeypatch.setattr(pipeline, "push_series", lambda *x: built.append(x) or push_series(*x))
    series = [np.array([1.0, 0]), np.zeros(2)]
    terms = ut.jet(concretely(f), (np.ones(2),), (series,), backend="eager")[1]
    assert_allclose(terms, [0, -1 / 3], atol=1e-6)
    assert len(built) <= 3


@pytest.mark.parametrize("count", range(2, 7))
@pytest.mark.parametrize("stops_by", ["while", "break"])
def test_warm_starts_in_a_trace_however_many_steps_the_others_take(count, stops_by):
    state = {"root": 1.0}

    def residual(root, z):
        return root**3 + root - z

    def solve(z):
        root = state["root"]
        while stops_by == "while" and abs(residual(root, z)) > 1e-13:
            root = root - residual(root, z) / (3 * root**2 + 1)
        for _ in range(50 if stops_by == "break" else 0):
            if abs(residual(root, z)) < 1e-13:
                break
            root = root - residual(root, z) / (3 * root**2 + 1)
        state["root"] = root
        return root

    gradient = ut.grad(concretely(lambda x: sum(solve(3 * e) for e in x)), backend="eager")
    for _ in range(2):
        assert_allclose(gradient(np.zeros(count)), 3, rtol=1e-6)
