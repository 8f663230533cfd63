"""Special cases in NumPy's and SciPy's source: the derivative is that of the general case."""

import numpy as np
import pytest
from numpy.polynomial import polynomial
from numpy.testing import assert_allclose
from scipy import signal, stats

import undertow as ut
from tests.support import concretely, in_parts

pytestmark = pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
X, TIMES = np.array([0.3, 0.9, 1.1]), np.linspace(0, 1, 3)


def sampled(a):
    """Its numerator starts with a zero."""
    return signal.cont2discrete(([1.0], [1 + a, 1]), 0.1)


RIGHT = {
    "input": lambda a: signal.lsim(signal.lti([1.0], [1, 1.0]), [a, a, 2 * a], TIMES)[1],
    "numerator": lambda a: signal.lsim(([a, 1.0], [1, 1.0, 2]), X, TIMES)[1],
    "step": lambda a: signal.step(([a, 1.0], [1, 1.0]), T=TIMES)[1],
    "impulse": lambda a: signal.impulse(([a, 1.0], [1, 1.0, 2]), T=TIMES)[1],
    "dlsim": lambda a: signal.dlsim(sampled(a), X)[-1],
    "dstep": lambda a: signal.dstep(([a, 1.0], [1, 0.5], 1), n=3)[1][0],
    "dimpulse": lambda a: signal.dimpulse(([a, 1.0], [1, 0.5], 1), n=3)[1][0],
    "integrator": lambda a: signal.bode(([a, 1.0], [1 + a, 1, 0]), X)[1],
    "state space": lambda a: signal.bode(([[a - 1]], [[1.0]], [[1.0]], [[0.0]]), X)[1],
    "lfiltic": lambda a: signal.lfiltic([1, 2], [1 + a, 0.5], X),
    "skewnorm": lambda a: stats.skewnorm.logpdf(X, a),
    "genextreme": lambda a: stats.genextreme.logpdf(X, a),
    "genpareto": lambda a: stats.genpareto.logpdf(X, a),
    "data at zero": lambda a: stats.fisk.pdf(TIMES, 3.0, scale=1 + a),
    "made real": lambda a: np.real_if_close((a + X) * (1 + 0j)),
    "equality": lambda a: stats.boxcox_llf(a, X),
    "tolerance": lambda a: signal.normalize([a, 1.0], [1, 1.0])[0].sum(),
    "poly": lambda a: np.poly(X + 1j * a).imag @ np.arange(4.0),
    "roots": lambda a: np.sum(np.roots([1, -3, 2, a]).real ** 3),
    "trimmed": lambda a: np.polyval(np.trim_zeros(np.array([a, 1.0, 2.0]), "f"), 3.0),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_slope_at_zero(name):
    f = RIGHT[name]
    value, slope = ut.jvp(concretely(f), (0.0,), (1.0,), backend="eager")
    assert_allclose(value, f(0.0), atol=1e-12, strict=True)
    assert_allclose(slope, (f(1e-5) - f(-1e-5)) / 2e-5, rtol=1e-6, atol=1e-8)


def line(offset, slope):
    return polynomial.polyline(offset, slope).sum()


def test_compiled_code_looks_on_every_run(backend):
    for f in (line, in_parts(line)) if backend != "native" else (line,):
        gradient = ut.grad(f, argnums=1, backend=backend)
        assert gradient(1.0, 3.0) == gradient(1.0, 0.0) == 1


def test_a_constant_may_take_the_shortcut():
    assert ut.grad(line, backend="eager")(1.0, 0.0) == 1
    assert ut.jit(line, backend="eager")(1.0, 0.0) == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("family", [stats.genextreme, stats.genpareto])
def test_the_ends_of_the_support(family):
    x, c = np.array([-np.inf, -1, 0, 1, 2, np.inf])[:, None], np.array([-1, -0.5, 0, 0.5, 1])

    def f(c):
        return family.logpdf(x, c), family.logsf(x, c)

    assert_allclose(ut.jvp(concretely(f), (c,), (c,), backend="eager")[0], f(c), atol=1e-14)
