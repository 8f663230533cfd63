"""Sweeps over the options of the routines that have many, and the places where they refuse."""

import itertools

import numpy as np
import pytest

import undertow as ut

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(0)
METHODS = """linear lower higher nearest midpoint hazen weibull median_unbiased normal_unbiased
    inverted_cdf averaged_inverted_cdf interpolated_inverted_cdf closest_observation""".split()


def assert_like_numpy(function, *args, backend="eager"):
    """Under `jvp` the overlays run, whether or not the function stages."""
    ours, _ = ut.jvp(function, args, [np.ones_like(x) for x in args], backend=backend)
    np.testing.assert_allclose(ours, function(*args), rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods(method):
    for n in (1, 2, 5, 8):
        x = RANDOM.normal(size=n)
        assert_like_numpy(lambda x: np.quantile(x, np.linspace(0, 1, 17), method=method), x)


@pytest.mark.parametrize("function", [np.median, np.nanmedian, np.nanmax, np.nanmean, np.nanstd])
def test_rows_with_nan_and_infinity(function):
    x = np.array([[1, np.nan, 3, 2], [np.nan] * 4, [4, np.inf, 1, 0]], np.float32)
    assert_like_numpy(lambda x: function(x[:, :3], axis=1), x.astype(float))
    assert ut.jit(lambda x: function(x), backend="eager")(x).dtype == np.float32


@pytest.mark.parametrize("mode", "edge wrap reflect symmetric linear_ramp maximum median".split())
def test_pad_modes(mode):
    for shape in ((1, 2), (3, 4)):
        x = RANDOM.normal(size=shape)
        assert_like_numpy(lambda x: np.pad(x, ((7, 2), (0, 9)), mode), x)
        if mode in ("reflect", "symmetric"):
            assert_like_numpy(lambda x: np.pad(x, (7, 9), mode, reflect_type="odd"), x)


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_one_compiled_convolution_serves_all_lengths(function):
    def all_modes(a, v):
        return np.concatenate([function(a, v, mode) for mode in ("full", "same", "valid")])

    compiled = ut.jit(all_modes, backend="native")
    for n, m in [(6, 7), *itertools.product(range(2, 6), repeat=2)]:
        a, v = RANDOM.normal(size=n), RANDOM.normal(size=m)
        np.testing.assert_allclose(compiled(a, v), all_modes(a, v), atol=1e-12)


def test_random_einsums():
    lengths = dict(zip("ijkl", (2, 3, 1, 4)))
    for _ in range(40):
        terms = ["".join(RANDOM.choice([*lengths], RANDOM.integers(4))) for _ in range(3)]
        terms = terms[: RANDOM.integers(1, 4)]
        used = sorted(set("".join(terms)))
        output = "".join(RANDOM.permutation(used)[: RANDOM.integers(len(used) + 1)])
        operands = [RANDOM.normal(size=[lengths[x] for x in term]) for term in terms]
        subscripts = f"{','.join(terms)}->{output}"
        assert_like_numpy(lambda *arrays, s=subscripts: np.einsum(s, *arrays), *operands)


@pytest.mark.parametrize("backend", ["eager", "native"])
def test_interp_at_knots_repeats_and_infinities(backend):
    x = np.array([-np.inf, 0, 0.5, 1, 1.5, 2, 3, np.inf, np.nan])
    for knots, values in (([0, 1, 1, 2], [1, 2, 5, 3]), ([0, 1, 2, 2], [-np.inf, 2, np.inf, 3])):
        arrays = x, np.array(knots, float), np.array(values, float)
        assert_like_numpy(lambda *a: np.interp(*a), *arrays, backend=backend)


@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_gap_that_is_masked_out_puts_no_nan_in_the_gradient(backend):
    signal = np.array([1.0, 2.0, 4.0, np.nan, 3.0, 5.0])
    gradient = ut.grad(lambda k: np.nansum(np.correlate(signal, k)), backend=backend)
    np.testing.assert_array_equal(gradient(np.array([0.3, 0.7])), [1 + 2 + 3, 2 + 4 + 5])


def test_sinc_has_its_curvature_at_zero():
    assert ut.hvp(np.sinc, (0.0,), (1.0,))[0] == pytest.approx(-(np.pi**2) / 3)


@pytest.mark.parametrize(
    "function",
    [lambda c: np.poly1d(c)(2.0), lambda c: np.polynomial.polynomial.polymul(c, [1, 2]).sum()],
)
def test_a_zero_that_is_trimmed_keeps_its_derivative(function):
    linear = [function(unit) for unit in np.eye(3)]
    np.testing.assert_allclose(ut.grad(function)(np.array([0.0, 1.0, 0.0])), linear)


def test_vectorize_takes_its_dtype_from_the_first_result_as_numpy_does():
    ramp = np.vectorize(lambda x: x if x > 0 else 0)
    value, gradient = ut.value_and_grad(lambda x: ramp(x).sum() * x[1])(np.array([-1.0, 2.5]))
    assert (value, *gradient) == (5.0, 0.0, 2.0)


def test_grids_can_be_made_again():
    gradient = ut.grad(lambda end: np.mgrid[0:end:5j].sum() + np.r_[0:end:3j].sum())
    assert [gradient(1.0), gradient(2.0)] == [4.0, 4.0]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.einsum("ij,j", x, x), ValueError),
        (lambda x: np.pad(x, -1), ValueError),
        (lambda x: np.quantile(x, 1.5), ValueError),
        (lambda x: np.delete(x, 7), IndexError),
        (lambda x: np.average(x, weights=x - x), ZeroDivisionError),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(function, error):
    with pytest.raises(error):
        ut.grad(lambda x: np.sum(function(x)))(np.arange(3.0))
