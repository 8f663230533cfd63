"""Steps that suit the solution but not its derivatives, and problems with known derivatives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.ode.generated import checking, families
from tests.support import concretely
from undertow.ode import SolveError, solve_ivp

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "method, order, kinds",
    [
        ("RK45", 1, (0, 2)),
        pytest.param("RK23", 2, (0, 1, 2), marks=slow),
        pytest.param("Radau", 1, (0, 1, 2), marks=slow),
    ],
)
def test_generated_problems(method, order, kinds):
    for seed in (seed for seed in range(45) if seed % len(families.FAMILIES) in kinds):
        problem = families.draw(seed)
        for rtol in (1e-3, 1e-8):
            assert checking.worst_error(problem, method, order, rtol) < checking.PROMISE, seed


@slow
@pytest.mark.parametrize("form, seeds", [("wide", (0, 2, 3, 5)), ("constrained", (1, 16, 28, 40))])
def test_generated_problems_inside_larger_systems(form, seeds):
    for problem in map(families.draw, seeds):
        for rtol in (1e-3, 1e-8):
            assert checking.worst_error(problem, "BDF", 1, rtol, form=form) < checking.PROMISE


@slow
def test_generated_problems_with_checkpoints():
    for problem in map(families.draw, range(0, 90, len(families.FAMILIES))):
        for rtol in (1e-3, 1e-8):
            assert checking.worst_error(problem, "RK45", 1, rtol, 5) < checking.PROMISE


@slow
@pytest.mark.parametrize("inner", ["forward", "reverse"])
@pytest.mark.parametrize("outer", ["forward", "reverse"])
def test_a_tiny_entry_of_a_hessian_by_many_parameters(inner, outer):
    def loss(p):
        def rhs(t, y):
            return np.sum(p[2:] ** 2) + 1e-9 * p[0] * p[1] * np.sin(20 * t) - 0.3 * y

        return solve_ivp(rhs, (0, 10), [0.0], rtol=1e-6).y[0, -1] ** 2

    p = np.append([0.0, 0.0], np.ones(8))
    found = ut.jacobian(ut.jacobian(loss, mode=inner), mode=outer)(p)
    gain = (1 - np.exp(-3)) / 0.3
    assert_allclose(found[0, 1], 2 * 8 * gain * 1e-9 * response(20.0), rtol=1e-5)
    assert_allclose(found[2:4, 2], np.array([8 + 4 * 8, 8]) * gain**2, rtol=1e-5)


@pytest.mark.parametrize("count", [2, pytest.param(40, marks=slow)])
def test_a_forcing_that_is_found_for_all_stages_at_once(count):
    frequencies = np.linspace(1, 3, 40)

    def loss(p):
        def rhs(t, y):
            waves = np.sin(frequencies * t)
            slope = waves[:count] @ p - 0.3 * y
            waves[:] = np.cos(frequencies * t)  # after the state has met it
            return slope + 0 * (waves @ (frequencies * y))

        return solve_ivp(rhs, (0, 10), [1.0], rtol=1e-6).y[0, -1]

    assert_allclose(ut.grad(loss)(np.ones(count)), response(frequencies[:count]), rtol=1e-5)


def forced(amplitude, y0, frequency, coupling, end=10.0, **options):
    def rhs(t, y):
        return amplitude * np.sin(frequency * t) + coupling * (y[::-1] - y) - 0.3 * y

    return solve_ivp(rhs, (0, end), y0, **{"rtol": 1e-6, "atol": 1e-9, **options}).y[0, -1]


def response(w, t=10.0):
    """The derivative of `forced` by its amplitude."""
    return (0.3 * np.sin(w * t) - w * np.cos(w * t) + w * np.exp(-0.3 * t)) / (0.09 + w * w)


@slow
def test_a_forcing_that_is_off_and_a_mode_at_rest():
    gradient = ut.value_and_grad(forced, (0, 1), backend="native")
    for y0, frequency, coupling in [
        ([0.0, 0.0], 5.0, 0.0),
        ([0.0, 1.0], 5.0, 0.0),
        ([1.0, 1.0], 20.0, 0.0),
        ([1.0, 1.0], 0.1, 20.0),
    ]:
        value, (by_amplitude, by_y0) = gradient(0.0, np.array(y0), frequency, coupling)
        assert_allclose(value, np.exp(-3) * y0[0], rtol=1e-5)
        assert_allclose(by_amplitude, response(frequency), rtol=1e-5)
        assert_allclose(by_y0 * np.exp(3), [0.5, 0.5] if coupling else [1, 0], atol=1e-5)


@slow
def test_the_discrete_adjoint_is_that_of_the_steps_taken():
    def loss(amplitude):
        return forced(amplitude, np.ones(2), 20.0, 0.0, method="RK4", max_step=0.25, **options)

    options = {}
    by_steps = loss(1.0) - loss(0.0)
    assert abs(by_steps / response(20.0) - 1) > 0.1
    assert_allclose(ut.grad(loss)(0.0), response(20.0), rtol=1e-5)
    options = {"adjoint": "discrete"}
    assert_allclose(ut.grad(loss)(0.0), by_steps, rtol=1e-9)


@slow
@pytest.mark.parametrize(
    "options", [{"method": "Radau"}, {"method": "DOP853"}, {"checkpoint_every": 3}]
)
def test_the_other_methods_and_gauss_s_panels(options):
    found = ut.grad(forced)(0.0, np.ones(2), 20.0, 0.0, **options)
    assert_allclose(found, response(20.0), rtol=1e-5)


@slow
def test_forward_mode_and_a_third_derivative_that_is_the_first_to_show():
    def of_amplitude(amplitude):
        return forced(amplitude**3, np.ones(2), 20.0, 0.0)

    assert_allclose(ut.jvp(of_amplitude, (1.0,), (1.0,))[1], 3 * response(20.0), rtol=1e-5)
    series = ut.jet(of_amplitude, (0.0,), ([1.0, 0.0, 0.0],))[1]
    assert_allclose(series, [0, 0, 6 * response(20.0)], rtol=1e-5)


@slow
def test_a_gradient_that_is_only_rounding_and_one_that_has_died_away():
    def total(rates):
        def rhs(t, y):
            flows = rates[:-1] * y[:-1]
            return np.append(np.roll(flows, 1) - flows, -rates[-1] * y[-1])

        return solve_ivp(rhs, (0, 5), np.arange(1.0, 12.0), "Radau", rtol=1e-8).y[:, -1].sum()

    found = ut.grad(total, backend="native")(np.append(np.linspace(0, 2, 10), 1e4))
    assert_allclose(found, 0, atol=1e-11)


@slow
def test_a_derivative_that_rounding_decides_is_refused():
    def lorenz(t, y, rho):
        return [10 * (y[1] - y[0]), y[0] * (np.sum(rho) - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]

    def end(rho, time):
        return solve_ivp(lorenz, (0, time), [1, 1, 1], args=(rho,)).y[0, -1]

    assert math.isfinite(ut.grad(end)(28.0, 10.0))
    with pytest.raises(SolveError, match="not finite, or still"):
        ut.grad(end)(28.0, 100.0)
    for derive in (ut.jvp, ut.hvp):  # by many parameters
        with pytest.raises(SolveError, match="not finite, or still"):
            derive(lambda p: end(p, 100.0), (np.full(14, 2.0),), (np.ones(14),))


@slow
@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_right_hand_side_that_fills_a_buffer(is_compiled):
    def loss(amplitude):
        slope = np.zeros(1)

        def rhs(t, y):
            slope[:] = amplitude * np.sin(20 * t) - 0.3 * y
            return slope

        return solve_ivp(rhs, (0, 2), [1], rtol=1e-5).y[0, -1]

    gradient = ut.grad(loss, backend="native") if is_compiled else ut.grad(concretely(loss))
    assert_allclose(gradient(0.0), response(20.0, 2.0), rtol=1e-4)


@slow
def test_higher_derivatives_and_a_dense_output_where_python_runs_the_right_hand_side():
    def loss(rate):
        return solve_ivp(lambda t, y: -rate * y, (0, 1), [1], dense_output=True).sol(0.5)[0]

    assert_allclose(ut.grad(concretely(loss))(1.0), -np.exp(-0.5) / 2, rtol=1e-5)
    assert_allclose(ut.hvp(concretely(loss), (1.0,), (1.0,)), [np.exp(-0.5) / 4], rtol=1e-5)
