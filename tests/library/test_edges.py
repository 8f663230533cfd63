"""Values, derivatives and warnings where an overlay and the real function could part ways."""

import math
import warnings

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage, signal, sparse, special
from scipy.sparse.linalg import MatrixRankWarning, splu, spsolve
from scipy.spatial import distance

import undertow as ut
from tests.support import numbers


def chain(rates, time):
    return (np.diag(-rates) + np.diag(rates[:-1], -1)) * time


@pytest.mark.parametrize("rates", [[5e-11, 7e13, 2e-9], [7e13, 5e-11, 3e5]])
def test_a_stiff_decay_chain_keeps_its_slow_rates(rates, backend):
    def exact(*rates):
        matrix = mpmath.matrix(chain(np.array(rates, object), 10**9).tolist())
        return sum(mpmath.expm(matrix)[:, 0])

    def left(rates):
        return linalg.expm(chain(rates, 1e9))[:, 0].sum()

    value, gradient = ut.value_and_grad(left, backend=backend)(np.array(rates))
    with mpmath.workdps(80):
        k, point = np.argmin(rates), [mpmath.mpf(x) for x in rates]
        step = point[k] * mpmath.mpf(10) ** -20
        slope = (exact(*point[:k], point[k] + step, *point[k + 1 :]) - exact(*point)) / step
        assert_allclose([value, gradient[k]], [float(exact(*point)), float(slope)], rtol=1e-11)


def test_a_stiff_complex_triangle():
    def corner(rate):
        return linalg.expm(np.array([[-rate + 0.3j, 0], [1e15, -1e15 + 2j]]))[0, 0].real

    expected = math.exp(-0.2) * math.cos(0.3)
    assert_allclose(ut.value_and_grad(corner, backend="eager")(0.2), [expected, -expected], 1e-11)


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 1e20), ("f4", 1e-24), ("f8", 1e170), ("f8", 1e-170)]
)
def test_scipy_norms_rescale(dtype, size, backend):
    def lengths(x):
        return linalg.norm(x) + linalg.norm(x * 1j) + distance.euclidean(x, 0 * x)

    value, gradient = ut.value_and_grad(lengths, backend=backend)(np.array([3, 4], dtype) * size)
    assert_allclose([value / size, *gradient], [15, 1.8, 2.4], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "reach"), [("f4", 43), ("f8", 350)])
def test_the_slope_of_tanh_keeps_its_digits(dtype, reach, backend):
    x = np.concatenate([np.linspace(-reach, reach, 201), np.linspace(-2, 2, 200)]).astype(dtype)
    slope = ut.grad(lambda x: np.tanh(x).sum(), backend=backend)
    exact = [float(mpmath.sech(float(y)) ** 2) for y in x]
    assert_allclose(slope(x), exact, rtol=6 * np.finfo(dtype).eps)
    assert_array_equal(slope(np.resize([1e4, -np.inf], 401).astype(dtype)), 0)


def test_the_curvature_of_tanh_in_the_tail():
    assert_allclose(ut.hessian(math.tanh)(20.0), -2 * math.tanh(20) / math.cosh(20) ** 2, 1e-14)


def test_fsum_is_exact(backend):
    f, generator = ut.jit(lambda x: math.fsum(x), backend=backend), np.random.default_rng(0)
    ties = [[1, 2.0**-53, sign * 2.0**-150, 0] for sign in (-1, 0, 1)]
    wide = generator.normal(size=(200, 4)) * 2.0 ** generator.integers(-110, 110, (200, 4))
    for terms in (*ties, *wide, [1, np.inf, 2, 3], [1, np.nan, 2, 3]):
        terms = np.array([1e100, *terms, -1e100])
        assert_array_equal(f(terms), math.fsum(terms))
    squares = ut.grad(lambda x: math.fsum(y * y for y in x), backend=backend)
    assert_array_equal(squares(wide[0]), 2 * wide[0])
    with pytest.raises(ValueError, match="inf"):
        f(np.array([np.inf, -np.inf, 0, 0, 0, 0]))
    with pytest.raises(OverflowError):
        f(np.array([1e308, 1e308, -1e308, 0, 0, 0]))


def test_float32_samples_on_the_edges_of_bins(backend):
    def f(x):
        return [*np.histogram(x, 10, (0, 1)), *np.histogram2d(x, x, 10, [(0, 1), (0.1, 0.7)])]

    x = (np.arange(11) / 10).astype(np.float32)
    for ours, theirs in zip(ut.jit(f, backend=backend)(x), f(x), strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_interpolation_beside_infinite_knots(way):
    def f(y):
        return np.interp(np.array([-1.0, 0.5, 3.0]), [-np.inf, 0.0, 1.0, np.inf], y).sum()

    value, gradient = way(ut.value_and_grad, f)(np.array([1.0, 2.0, 4.0, 9.0]))
    assert_allclose([value, *gradient], [9, 0, 1.5, 1.5, 0])


def test_a_nan_under_a_zero_weight_does_not_spread(way):
    image, cross = np.ones((5, 5)), np.array([[0.0, 1, 0], [1, 1, 1], [0, 1, 0]])
    image[2, 2] = np.nan
    f = lambda gain: np.nansum(ndimage.convolve(gain * image, cross))
    assert way(ut.value_and_grad, f)(1.0) == (100, 100)


def test_a_weight_of_zero_has_a_derivative(backend):
    x = numbers(6)
    f = lambda w: ndimage.correlate(x, w, mode="wrap").sum()
    assert_allclose(ut.grad(f, backend=backend)(np.zeros(3)), x.sum())


def test_outputs_that_an_infinite_weight_misses_keep_their_derivatives():
    f = lambda x: np.convolve(x, [2, np.inf])[0] + signal.convolve(x, [3, np.nan])[0]
    value, gradient = ut.value_and_grad(f)(np.ones(3))
    assert_array_equal([value, *gradient], [5, 5, 0, 0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: signal.convolve2d(x, np.ones((3, 3))),
        lambda x: signal.correlate2d(x, np.ones((3, 3))),
        lambda x: np.histogram([[0.1, 0.4], [0.6, 0.9]], [0, 0.3, 0.5, 0.7, 1], weights=x)[0],
        lambda x: np.gradient(x.ravel(), np.arange(4.0), edge_order=2),
        lambda x: ndimage.uniform_filter1d(x.ravel(), 2, origin=-1),
    ],
)
def test_a_nan_spreads_as_in_a_plain_call(f):
    x = np.array([[1, np.nan], [2, 4]])
    assert_allclose(ut.jvp(f, (x,), (np.ones((2, 2)),), backend="eager")[0], f(x))


def test_a_determinant_whose_terms_overflow():
    a = np.diag([1e-200, 1e200, 1e200])
    assert_allclose(ut.jit(lambda a: np.linalg.det(a))(a), 1e200)


def test_complex_exponentials_near_overflow(backend):
    z = np.array([710 + 1.5j, -711 + 1.5j, 800 + 0j, -800 + 0j])
    f = lambda z: np.stack([np.exp(z), np.sinh(z), np.cosh(z)]).view(float)
    with np.errstate(all="ignore"):
        assert_allclose(ut.jit(f, backend=backend)(z), f(z), rtol=1e-13)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bad", [np.nan, np.inf, 0.0])
def test_every_metric_between_many_points(bad):
    a, b = numbers(3, 4), numbers(2, 4)
    a[0, 0] = a[1, 2] = b[1, 2] = bad
    for metric in "braycurtis canberra chebyshev cityblock correlation cosine euclidean".split():
        ours = ut.jit(lambda a, b: distance.cdist(a, b, metric), backend="eager")(a, b)
        assert_allclose(ours, distance.cdist(a, b, metric), err_msg=metric)


NEARLY_SINGULAR = np.array([[1.0, 1.0], [1.0, 1.0 + 3e-16]])
SINGULAR, GAP = np.ones((2, 2)), np.array([[np.nan, np.nan], [1.0, 2.0]])
WARNINGS = {
    "solve": (lambda a: linalg.solve(a, a[0]), NEARLY_SINGULAR, linalg.LinAlgWarning),
    "complex solve": (lambda a: linalg.solve(a * 1j, a[0]), NEARLY_SINGULAR, linalg.LinAlgWarning),
    "inv": (lambda a: linalg.inv(a), NEARLY_SINGULAR, linalg.LinAlgWarning),
    "lu_factor": (lambda a: linalg.lu_factor(a)[0], SINGULAR, linalg.LinAlgWarning),
    "sqrtm": (lambda a: linalg.sqrtm(a), np.diag([1.0, 0.0]), linalg.LinAlgWarning),
    "lyapunov": (
        lambda a: linalg.solve_continuous_lyapunov(a, SINGULAR),
        np.diag([1.0, -1.0]),
        RuntimeWarning,
    ),
    "spsolve": (lambda a: spsolve(entries(a), np.ones(2)), SINGULAR, MatrixRankWarning),
    "mean": (lambda a: np.mean(a, 1, where=a == a), GAP, RuntimeWarning),
    "nanmax": (lambda a: np.nanmax(a, 1), GAP, RuntimeWarning),
    "nanmedian": (lambda a: np.nanmedian(a, 1), GAP, RuntimeWarning),
    "nanstd": (lambda a: np.nanstd(a, 1), GAP, RuntimeWarning),
}


def entries(a):
    return sparse.csr_array((a.ravel(), [0, 1, 0, 1], [0, 2, 4]))


@pytest.mark.parametrize("name", WARNINGS)
def test_a_filter_that_is_set_later_makes_a_warning_an_exception(name):
    compute, bad, category = WARNINGS[name]

    def f(a):
        try:
            return 0 * np.nansum(abs(compute(a)))
        except category:
            return 1.0

    staged = ut.jit(f, backend="eager")
    with warnings.catch_warnings(action="ignore"):
        assert staged(bad) == 0
        warnings.simplefilter("error", category)
        assert (staged(bad), staged(np.array([[2.0, 0.3], [0.1, 1.0]]))) == (f(bad), 0) == (1, 0)


@pytest.mark.parametrize("name", WARNINGS)
def test_warnings_are_recorded(name):
    compute, bad, category = WARNINGS[name]
    with np.errstate(all="ignore"), pytest.warns(category) as theirs:
        compute(bad)
    with np.errstate(all="ignore"), pytest.warns(category) as ours:
        ut.jit(compute, backend="eager")(bad)
    assert str(theirs[0].message)[:19] == str(ours[0].message)[:19]


def test_a_function_may_fall_back_on_a_warning():
    def f(b):
        with warnings.catch_warnings():
            warnings.simplefilter("error", linalg.LinAlgWarning)
            try:
                return linalg.solve(NEARLY_SINGULAR, b)[0]
            except linalg.LinAlgWarning:
                return linalg.lstsq(NEARLY_SINGULAR, b, cond=1e-10)[0][0]

    value, gradient = ut.value_and_grad(f)(np.array([1.0, 2.0]))
    assert_allclose([value, *gradient], [0.75, 0.25, 0.25])


@pytest.mark.filterwarnings("error")
def test_ordinary_calls_still_compile_when_warnings_are_errors():
    f = lambda a: linalg.solve(a, a[0]).sum() + np.nanmean(a)
    a = numbers(3, 3)
    assert_allclose(ut.value_and_grad(f, backend="native")(a)[0], f(a))
    with pytest.raises(np.exceptions.ComplexWarning):
        ut.grad(lambda x: (x * 1j).astype(float).sum())(a)


def test_a_singular_sparse_matrix_has_no_factors():
    with pytest.raises(RuntimeError, match="singular"):
        ut.grad(lambda a: splu(entries(a).tocsc()).solve(a[0]).sum())(SINGULAR)


def test_the_error_state_of_special_functions():
    def quantile(p):
        try:
            return special.ndtri(p) + special.log1p(p)
        except special.SpecialFunctionError:
            return 100 * p

    def guarded(p):
        with special.errstate(all="raise"):
            return quantile(p)

    assert ut.value_and_grad(guarded)(2.0) == ut.value_and_grad(guarded)(2.0) == (200, 100)
    assert np.isnan(ut.value_and_grad(quantile)(2.0)[0])
    with special.errstate(all="raise"):
        assert ut.value_and_grad(quantile)(2.0) == (200, 100)
        assert_allclose(ut.grad(quantile)(0.5), math.sqrt(2 * math.pi) + 1 / 1.5)
    with special.errstate(all="warn"), pytest.warns(special.SpecialFunctionWarning):
        ut.grad(quantile)(2.0)
