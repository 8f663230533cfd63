"""What finite differences and the complex step get right, and what they refuse."""

import math
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import undertow as ut
from tests.support import numbers
from undertow.backends import ComplexStep, FiniteDifferences, Jax


@pytest.mark.parametrize(
    "f, x, slope",
    [
        (math.log, 1e-9, 1e9),
        (np.sqrt, 1e-12, 5e5),
        (lambda x: 1 / x, 1e-7, -1e14),
        (lambda x: math.tanh(x / 1e-9), 1e-9, 1e9 / math.cosh(1) ** 2),
        (lambda x: math.exp(x) - 1, 1e-9, 1.0),
        (lambda x: 1 - math.cos(x), 1e-4, math.sin(1e-4)),
        (lambda x: math.sin(1000 * x), 0.3, 1000 * math.cos(300)),
        (lambda x: x**3, 1e8, 3e16),
        (lambda x: max(0, x), 1e-7, 1.0),
        (special.gammaln, 2.5, special.digamma(2.5)),
        (np.log, 6.6e-34, 1 / 6.6e-34),
        (lambda x: 1 / x, 9e-31, -1 / 9e-31**2),
        (lambda x: math.exp(-(((x - 5e-7) / 1e-8) ** 2)), 5.1e-7, -2e8 / math.e),
        (lambda x: 1 / (1 + (x / 1e-12) ** 2), 1e-12, -5e11),
        (lambda x: abs(x) + x, 1e-9, 2.0),
        (lambda x: 5 + abs(x - 1e-20) + x, 1e-20, 1.0),
        (lambda x: abs(x) + math.exp(x), 0.0, 1.0),
    ],
)
def test_the_step_suits_the_function(f, x, slope):
    assert ut.grad(f, backend="finite")(x) == pytest.approx(slope, rel=1e-5)


def test_a_python_power_is_undefined_below_zero():
    assert ut.grad(lambda x: x**0.5, backend="finite")(1e-12) == pytest.approx(5e5, rel=1e-5)
    assert math.isnan(ut.grad(lambda x: x**1.5, backend="finite")(0.0))


def test_a_given_step_is_used_as_it_is():
    assert ut.grad(lambda x: x**3, backend=FiniteDifferences(0.5))(1.0) == pytest.approx(3.25)
    assert ut.grad(lambda x: x**3, backend=FiniteDifferences(0.5, 4))(1.0) == pytest.approx(3)


def test_the_step_suits_a_result_in_single_precision():
    x = numbers(3)
    found = ut.grad(lambda x: np.sin(x.astype(np.float32)).sum(), backend="finite")(x)
    assert_allclose(found, np.cos(x), atol=1e-4)


def test_a_gradient_takes_two_calls_for_each_number():
    calls = []
    ut.grad(lambda x: calls.append(0) or np.sum(x**2), backend="finite")(numbers(20))
    assert len(calls) == 2 * 20 + 3


@pytest.mark.parametrize("backend", ["finite", "complex"])
def test_each_call_gets_the_same_random_numbers(backend):
    rng, twin = np.random.default_rng(1), np.random.default_rng(1)
    found = ut.grad(lambda x, rng: x @ rng.normal(size=3), backend=backend)(np.ones(3), rng)
    assert_allclose(found, twin.normal(size=3), rtol=1e-8)
    assert rng.normal() == twin.normal()


@pytest.mark.parametrize("backend", ["finite", "complex"])
def test_hidden_state_is_refused(backend):
    rng, scale = np.random.default_rng(1), [2.0]
    with pytest.raises(ut.UnsupportedError, match="different values"):
        ut.grad(lambda x: x * rng.normal(), backend=backend)(1.0)
    pullback = ut.vjp(lambda x: x * scale[0], 1.0, backend=backend)[1]
    scale[0] = 3.0
    with pytest.raises(ut.UnsupportedError, match="different values"):
        pullback(1.0)


@pytest.mark.parametrize("backend", ["finite", "complex", Jax("forward")])
@pytest.mark.parametrize("x", [0.0, 0.5])
def test_a_pullback_notices_state_that_the_value_hides(backend, x):
    scale = [2.0]
    pullback = ut.vjp(lambda x: 1 + x * scale[0], x, backend=backend)[1]
    assert pullback(1.0)[0] == pytest.approx(2)
    scale[0] = 3.0
    with pytest.raises(ut.UnsupportedError, match="different values"):
        pullback(1.0)


def test_a_method_s_object_changes_once():
    class Clock:
        time = 0.0

        def tick(self, x):
            self.time += 1
            return self.time * x * x

    clock = Clock()
    assert ut.hessian(clock.tick, backend="finite")(3.0) == pytest.approx(2)
    assert clock.time == 1


def test_a_result_that_changes_shape_is_refused():
    with pytest.raises(ut.UnsupportedError, match="shape"):
        ut.jacobian(lambda x: x[x > 0], backend="finite")(np.array([0.0, 1.0]))


def test_the_complex_step_is_exact_where_differences_are_not():
    f = lambda x: 1e12 + np.sin(x)
    assert ut.grad(f, backend="complex")(0.5) == pytest.approx(np.cos(0.5), rel=1e-15)
    assert ut.grad(lambda x: x**3, backend="complex")(0.0) == pytest.approx(0, abs=1e-30)


@pytest.mark.parametrize(
    "f, x, slope",
    [
        (np.log, 6.6e-34, 1 / 6.6e-34),
        (np.log, np.float32(2.0**-43), 2.0**43),
        (lambda x: 1 / (1 + (x / 1e-12) ** 2), 1e-12, -5e11),
        (np.exp, 5e-324, 1.0),
    ],
)
def test_the_complex_step_suits_a_tiny_argument(f, x, slope):
    assert ut.grad(f, backend="complex")(x) == pytest.approx(
        slope, rel=4 * float(np.spacing(x / x))
    )


def test_the_complex_step_is_checked_close_to_a_kink():
    with pytest.raises(ut.UnsupportedError, match="not analytic"):
        ut.grad(lambda x: abs(x) + x, backend="complex")(1e-9)


def test_threads_that_overlap_leave_the_warning_filters_as_they_were():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def gradient(entered, wait_for):
        def f(x):
            if isinstance(x, complex):
                entered.set()
                assert wait_for.wait(30)
            return x * x

        return ut.grad(f, backend="complex")(1.0)

    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(gradient, first_in, second_in)
        first_in.wait(30)
        second = pool.submit(gradient, second_in, first_out)
        assert first.result() == 2
        first_out.set()
        assert second.result() == 2
    assert warnings.filters == before


def test_the_complex_step_writes_into_copies_of_constants():
    def decay(rate, u):
        u = u.copy()
        u -= rate * u
        return np.sum(u * u)

    assert ut.grad(decay, backend="complex")(0.25, np.ones(2)) == pytest.approx(-3)


def into_real_memory(x):
    y = np.zeros(3)
    y[:] = x
    return y.sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.abs(x).sum(),
        lambda x: np.sum(x * x) + np.linalg.norm(x),
        np.std,
        lambda x: math.sin(x[0]),
        lambda x: np.floor(x).sum(),
        lambda x: np.exp(1j * x).real.sum(),
        into_real_memory,
    ],
)
def test_the_complex_step_refuses_what_is_not_analytic(f):
    with pytest.raises(ut.UnsupportedError, match="complex step"):
        ut.grad(f, backend="complex")(numbers(3))
    with pytest.raises(ut.UnsupportedError, match="complex step"):
        ut.jvp(f, (numbers(3),), (numbers(3, seed=1),), backend="complex")


@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: np.sum(np.exp(x) + 1e-5 * np.abs(x)), numbers(3)),
        (lambda x: np.sum(x * x) + 1e-8 * np.linalg.norm(x), numbers(3)),
        (lambda x: np.array([1e9 * x[0], np.abs(x[1])]), numbers(2)),
        (lambda x: np.maximum(x[0], 0) + np.abs(x[1]), np.array([0.0, 1.0])),
        (lambda x: np.sum(np.maximum(x, 0) + np.log1p(np.exp(-x * np.sign(x.real)))), np.zeros(2)),
    ],
)
def test_the_complex_step_refuses_a_wrong_term_that_is_small_or_hidden(f, x):
    with pytest.raises(ut.UnsupportedError, match="not analytic"):
        ut.vjp(f, x, backend="complex")[1](np.ones_like(f(x)))
    with pytest.raises(ut.UnsupportedError, match="not analytic"):
        ut.jacobian(f, backend="complex")(x)


def test_the_complex_step_refuses_the_curvature_of_abs_at_an_exact_fit():
    with pytest.raises(ut.UnsupportedError, match="not analytic"):
        ut.hessian(lambda r: np.sum(np.abs(r) ** 2), backend="complex")(np.zeros(2))


@pytest.mark.parametrize(
    "f, x, slope",
    [
        (lambda x: np.log(1 - x), 1 - 2.0**-30, -(2.0**30)),
        (lambda x: np.sqrt(1 - x), 1 - 2.0**-30, -(2.0**14)),
        (lambda x: (1e12 + np.sin(x)) - 1e12, 0.5, math.cos(0.5)),
        (lambda x: np.sin(1e5 * x), 0.0, 1e5),
        (lambda x: x + (abs(x) if x.real > 1.0001 else 0), 1.0, 1.0),
        (lambda x: x + np.maximum(x, 1.0001), 1.0, 1.0),
    ],
)
def test_the_check_lets_a_right_slope_pass(f, x, slope):
    assert ut.grad(f, backend="complex")(x) == pytest.approx(slope, rel=1e-12)


def test_the_check_can_be_turned_off():
    assert ut.grad(abs, backend=ComplexStep(check=False))(2.0) == 0


def test_the_complex_step_refuses_complex_numbers():
    with pytest.raises(ut.UnsupportedError, match="complex argument"):
        ut.grad(abs, backend="complex")(1j)
    with pytest.raises(ut.UnsupportedError, match="complex result"):
        ut.jvp(lambda x: 1j * x, (1.0,), (1.0,), backend="complex")


def test_what_would_be_left_out_is_refused_as_by_the_engines():
    with pytest.raises(TypeError, match="is an integer"):
        ut.laplacian(lambda x, y: x * y**2, (0, 1), backend="finite")(0.5, 0)
    with pytest.raises(TypeError, match="cannot map"):
        ut.vmap(lambda x, k: x, backend="finite")(np.ones(2), range(2))
    with pytest.raises(ValueError, match="differs between items"):
        ut.vmap(lambda x: x, out_axes=None, backend="finite")(np.array([1.0, np.nan]))
