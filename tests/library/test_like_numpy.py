"""Places where an overlay could differ from NumPy in silence, and rules at special points."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

import undertow as ut

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(0)
MATRIX, VECTOR = RANDOM.normal(size=(2, 3)), RANDOM.normal(size=5)
BYTES = np.array([3, 200, 7, 0, 255], np.uint8)


def assert_like_numpy(function, *args, backend="eager", rtol=1e-12):
    assert_allclose(ut.jit(function, backend=backend)(*args), function(*args), rtol, strict=True)


def gradient(function, *args):
    return ut.grad(function, backend="eager")(*args)


@pytest.mark.parametrize(
    "function",
    [
        lambda m: m.reshape(3, 2, order="f"),
        lambda m: m.ravel("f"),
        lambda m: m.T.ravel("c"),
        lambda m: m.T.flatten(None),
        lambda m: m.T.copy(None).ravel("K"),
        lambda m: np.array(m, order="f").ravel("K"),
        lambda m: np.add(m, 1, order="f").ravel("K"),
        lambda m: m.flat != 0,
        lambda m: ((w := m.copy())[np.array(0)].fill(0), w)[1],
        lambda m: (np.meshgrid((w := m.copy())[:, 0], copy=False)[0].fill(0), w)[1],
        lambda m: np.median(m * 0 + 1.7e308, 1),
        lambda m: np.mean(m * 10, dtype=int),
        lambda m: np.nanvar(m, 0, ddof=2),
        lambda m: math.ulp(m[0, 0] * math.inf),
    ],
)
def test_rare_forms_of_call(function):
    assert_like_numpy(function, MATRIX)


@pytest.mark.parametrize(
    "function",
    [
        lambda v, u: np.array([np.sum(v * (u < 10 * i)) for i in range(40)]),
        lambda v, u: np.array([np.sum(v * (u == i - 30)) for i in range(40)]),
        lambda v, u: np.array([np.sum(v * np.clip(u, 0, 10 * i)) for i in range(40)]),
        lambda v, u: np.isclose(u, u + 1, atol=2),
        lambda v, u: math.dist(u[:2], u[2:4]),
        lambda v, u: np.roll(v, u[0]),
        lambda v, u: np.arange(u[0], u[2], 2),
        lambda v, u: (np.subtract.at(w := v.copy(), [0, 1, 1, 2, 3], u), w)[1],
    ],
)
def test_narrow_integers_do_not_wrap(function):
    assert_like_numpy(function, VECTOR, BYTES)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda m, u: [u + 10 * i for i in range(40)], OverflowError),
        (lambda m, u: [np.array([10 * i], np.uint8) for i in range(40)], OverflowError),
        (lambda m, u: [np.full(2, 10 * i, np.uint8) for i in range(40)], OverflowError),
        (lambda m, u: [np.uint8(10 * i) for i in range(40)], OverflowError),
        (lambda m, u: np.sum(m, 0, out=np.zeros((2, 3))), ValueError),
        (lambda m, u: np.sum(m[:1], where=m > 0), ValueError),
        (lambda m, u: np.matmul(m, m.T, out=np.zeros((2, 2), int)), TypeError),
        (lambda m, u: np.take(m, m * 0), TypeError),
        (lambda m, u: np.average(m, 1, weights=m[:1]), ValueError),
        (lambda m, u: np.lexsort((m[0, :1], u)), ValueError),
        (lambda m, u: m.reshape(6, order="K"), ValueError),
    ],
)
def test_what_numpy_rejects_is_rejected(function, error):
    for run in (function, ut.jit(function, backend="eager")):
        with pytest.raises(error):
            run(MATRIX, BYTES)


def test_linear_algebra_on_singles_is_as_accurate_as_numpy_has_it():
    hilbert = linalg.hilbert(5).astype(np.float32)
    for function in (np.linalg.inv, np.linalg.det, np.linalg.cholesky):
        assert_like_numpy(lambda a: function(a), hilbert, rtol=1e-6)
    x = np.linspace(0, 1, 1000, dtype=np.float32)
    powers = np.vander(x, 7).astype(np.float32)
    assert_like_numpy(lambda a, b: np.linalg.lstsq(a, b)[0], powers, np.sin(5 * x), rtol=1e-5)

    def spectra(a):
        return np.linalg.eigvalsh(a), np.linalg.svdvals(a), np.diagonal(np.linalg.qr(a)[1])

    assert_like_numpy(spectra, hilbert, backend="native", rtol=1e-6)


def test_determinant_of_nearly_parallel_rows():
    assert_like_numpy(lambda a: np.linalg.det(a), 1e8 + np.eye(3), rtol=1e-7)
    stack = RANDOM.integers(-2, 3, (60, 3, 3)).astype(float)  # with zero pivots, and ties
    ours = ut.jit(lambda a: np.linalg.det(a), backend="eager")(stack)
    assert_allclose(ours, np.linalg.det(stack), atol=1e-13)


def test_determinant_has_every_derivative_at_the_identity():
    line = [1.0, 0.0, 0.0]
    _, series = ut.jet(lambda t: np.linalg.det(t * np.eye(4)), (1.0,), (line,), backend="eager")
    assert_allclose(series, [4, 12, 24])


def test_norm_has_a_slope_in_its_order_at_two():
    size = np.linalg.norm(VECTOR)
    expected = size / 2 * (VECTOR**2 @ np.log(abs(VECTOR)) / size**2 - np.log(size))
    assert gradient(lambda p: np.linalg.norm(VECTOR, p), 2.0) == pytest.approx(expected)
    point, direction = (np.array([0.0, 1.0]), 2.0), (np.ones(2), 0.0)
    curvature, _ = ut.hvp(lambda x, p: np.linalg.norm(x, p), point, direction, backend="eager")
    assert_allclose(curvature, [1, 0], atol=1e-15)


@pytest.mark.parametrize(
    ("a", "b", "slope"),
    [(1e16, 1e16, 0.5), (np.float32(-1e5), np.float32(-1e5), 0.5), (np.inf, 0.0, 1.0)],
)
def test_logaddexp_far_from_zero(a, b, slope):
    assert gradient(lambda a, b: np.logaddexp(a, b), a, b) == slope


def test_a_perfect_correlation_keeps_its_curvature():
    def curvature(y, direction):
        return ut.hvp(lambda x: np.corrcoef(x, y)[0, 1], (3 * y,), (direction,), backend="eager")[0]

    for y in RANDOM.normal(size=(12, 5)):  # some round to just above 1
        centred, moved = y - y.mean(), VECTOR - VECTOR.mean()
        across = moved - centred * (centred @ moved) / (centred @ centred)
        assert_allclose(curvature(y, VECTOR), -across / (9 * centred @ centred), atol=1e-12)


def test_a_product_that_is_masked_out_puts_no_nan_in_the_gradient():
    rows = np.array([[1.0, 2.0, 3.0], [2.0, np.nan, 1.0]])
    assert_allclose(gradient(lambda x: np.nansum(x.prod(1)), rows), [[6, 3, 2], [0, 0, 0]])


@pytest.mark.parametrize("r", [np.float32(100), np.float32(0.02), 1e-15])
def test_the_slope_of_a_negative_power_stays_in_range(r):
    assert_allclose(gradient(lambda r: r**-12, r), -12 * float(r) ** -13, rtol=1e-5)


def test_chebyshev_of_negative_degree():
    assert gradient(lambda x: special.eval_chebyu(-3, x), 0.3) == pytest.approx(-2)


def test_draws_follow_numpy_on_unusual_parameters():
    draw = np.random.RandomState(0).random()
    slope = gradient(lambda low: np.random.RandomState(0).uniform(low, 0.0), 2.0)
    assert slope == pytest.approx(1 - draw)

    def noisy(centre):
        return np.random.default_rng(0).normal(centre, 1e-3)

    centre = np.float32(1e6)
    assert ut.value_and_grad(noisy, backend="eager")(centre)[0] == noisy(centre)


def test_repeated_eigenvalues_of_a_hermitian_matrix():
    def root(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.sqrt(values)) @ vectors.conj().T)[1, 0].real

    unitary = np.linalg.qr(RANDOM.normal(size=(3, 3)) + 1j * RANDOM.normal(size=(3, 3)))[0]
    a, change = unitary * [1, 2, 2] @ unitary.conj().T, unitary + unitary.conj().T
    slope = (root(a + 1e-6 * change) - root(a - 1e-6 * change)) / 2e-6
    assert_allclose(np.vdot(gradient(root, a), change).real, slope, rtol=1e-6)


def test_eigenvalues_that_only_rounding_splits_count_as_repeated():
    with pytest.raises(ut.UnsupportedError, match="repeated"):
        gradient(lambda a: np.linalg.eigh(a)[1][:, 2].sum(), np.diag([0.5, 1, 1 + 3e-15]))


def test_defective_eigenvalues_are_refused():
    def squares(a):
        return np.sum(np.linalg.eigvals(a) ** 2).real

    assert_allclose(gradient(squares, np.eye(2)), 2 * np.eye(2))
    with pytest.raises(ut.UnsupportedError, match="full set"):
        gradient(squares, np.array([[1.0, 1.0], [0.0, 1.0]]))


def test_curvature_where_every_singular_value_is_repeated():
    def stretch(a):
        return np.sum((np.linalg.svdvals(a) - 1) ** 2)

    change = np.arange(9.0).reshape(3, 3)
    (product,) = ut.hvp(stretch, (np.eye(3),), (change,), backend="eager")
    assert_allclose(product, change + change.T, atol=1e-6)


def test_a_cutoff_that_drops_nothing_allows_repeated_singular_values():
    slope = ut.grad(lambda a: np.linalg.pinv(a, 1e-5).sum(), backend="native")(np.eye(2))
    assert_allclose(slope, -np.ones((2, 2)))


def squared_in_turn(a, **options):
    a = a.copy()
    with np.nditer(a, **options) as elements:
        for x in elements:
            x[...] = x * x
    return a.sum()


def test_nditer_writes_only_where_it_may():
    assert_allclose(
        gradient(lambda a: squared_in_turn(a, op_flags=["readwrite"]), MATRIX), 2 * MATRIX
    )
    with pytest.raises(ValueError, match="read-only"):
        gradient(squared_in_turn, MATRIX)


@pytest.mark.parametrize(
    "options",
    [{"flags": ["buffered"]}, {"op_flags": ["readwrite", "updateifcopy"]}, {"op_dtypes": ["f8"]}],
)
def test_nditer_refuses_what_it_would_ignore(options):
    with pytest.raises(ut.UnsupportedError, match="nditer"):
        gradient(lambda a: squared_in_turn(a, **options), MATRIX)
