"""Special functions in their tails and at their poles."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import undertow as ut

BACKENDS = ["eager", "native"]
TAILS = {
    special.expit: (lambda x: 1 / (1 + mp.exp(-x)), [-90.0, 45.0]),
    special.log_expit: (lambda x: -mp.log1p(mp.exp(-x)), [-800.0, 60.0]),
    special.log_ndtr: (lambda x: mp.log(mp.ncdf(x)), [-1e4, -40.0, 9.0]),
    special.erfcx: (lambda x: mp.exp(x * x) * mp.erfc(x), [-5.0, 49.0, 51.0, 1e5]),
    special.exprel: (lambda x: mp.expm1(x) / x, [1e-9, -0.099, 0.101, -50.0]),
    special.rgamma: (mp.rgamma, [-3.0001, 1e-8, 30.0]),
    special.ellipk: (mp.ellipk, [1e-10, 0.999999]),
    special.j1: (lambda x: mp.besselj(1, x), [1e-12, 300.0]),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", TAILS, ids=lambda f: f.__name__)
def test_tails_keep_their_relative_accuracy(function, backend):
    exact, points = TAILS[function]
    x = np.array(points)
    values, slopes = ut.jvp(lambda x: function(x), (x,), (np.ones_like(x),), backend=backend)
    with mp.workdps(90):
        assert_allclose(values, [float(exact(mp.mpf(p))) for p in points], rtol=1e-11)
        assert_allclose(slopes, [float(mp.diff(exact, mp.mpf(p))) for p in points], rtol=1e-10)


@pytest.mark.parametrize("backend", BACKENDS)
def test_logsumexp_keeps_small_terms_and_skips_impossible_ones(backend):
    x = np.array([0.0, -50.0, -np.inf])
    value, gradient = ut.value_and_grad(lambda x: special.logsumexp(x), backend=backend)(x)
    assert_allclose([value, *gradient], [np.exp(-50), 1, np.exp(-50), 0], rtol=1e-13)


def test_poles_of_gamma_that_cancel():
    z, m = np.array([0.0, -1.0, -3.0, 0.0]), np.array([2.0, 3.0, 2.0, 0.0])
    assert_allclose(ut.grad(lambda z: special.poch(z, m).sum(), backend="eager")(z), [1, -1, -5, 0])
    assert_allclose(ut.grad(lambda a: special.beta(a, 1.0), backend="eager")(-3.0), -1 / 9)
