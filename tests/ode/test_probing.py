"""Steps that suit the solution but not its derivatives. The systems are linear in what varies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely
from undertow.ode import solve_ivp

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error")


def forced(amplitude, y0, frequency, coupling, end=10.0, **options):
    def rhs(t, y):
        return amplitude * np.sin(frequency * t) + coupling * (y[::-1] - y) - 0.3 * y

    return solve_ivp(rhs, (0, end), y0, **{"rtol": 1e-6, "atol": 1e-9, **options}).y[0, -1]


def response(w, t=10.0):
    """The derivative of `forced` by its amplitude."""
    return (0.3 * np.sin(w * t) - w * np.cos(w * t) + w * np.exp(-0.3 * t)) / (0.09 + w * w)


def test_a_forcing_that_is_off_beside_a_state_that_moves():
    gradient = ut.grad(forced, backend="eager")
    found = gradient(0.0, np.ones(2), 20.0, 0.0, end=1.0, rtol=1e-4)
    assert_allclose(found, response(20.0, 1.0), rtol=1e-3)
    with pytest.warns(RuntimeWarning, match="too long for its derivatives"):
        off = gradient(0.0, np.ones(2), 20.0, 0.0, end=1.0, rtol=1e-4, adjoint="discrete")
    assert abs(off / found - 1) > 0.1


@slow
def test_auto_is_right_for_a_forcing_that_is_off_and_for_a_mode_at_rest():
    gradient = ut.value_and_grad(forced, (0, 1))
    for y0, frequency, coupling in [
        ([0.0, 0.0], 5.0, 0.0),
        ([0.0, 1.0], 5.0, 0.0),
        ([1.0, 1.0], 20.0, 0.0),
        ([1.0, 1.0], 0.1, 20.0),
    ]:
        value, (by_amplitude, by_y0) = gradient(0.0, np.array(y0), frequency, coupling)
        assert_allclose(value, np.exp(-3) * y0[0], rtol=1e-5)
        assert_allclose(by_amplitude, response(frequency), rtol=1e-4)
        assert_allclose(by_y0 * np.exp(3), [0.5, 0.5] if coupling else [1, 0], atol=1e-4)


@slow
def test_the_discrete_adjoint_warns_only_when_it_is_off():
    gradient = ut.grad(forced)
    with pytest.warns(RuntimeWarning, match="too long for its derivatives"):
        gradient(0.0, np.ones(2), 20.0, 0.0, adjoint="discrete", max_step=10.0)
    for amplitude, step in [(1.0, 10.0), (0.0, 0.02)]:
        found = gradient(amplitude, np.ones(2), 20.0, 0.0, adjoint="discrete", max_step=step)
        assert_allclose(found, response(20.0), rtol=1e-4)


@slow
@pytest.mark.parametrize(
    "options", [{"method": "Radau"}, {"method": "DOP853"}, {"checkpoint_every": 3}]
)
def test_the_other_methods_and_gauss_s_panels(options):
    found = ut.grad(forced)(0.0, np.ones(2), 20.0, 0.0, **options)
    assert_allclose(found, response(20.0), rtol=1e-4)


@slow
def test_forward_mode_and_second_derivatives():
    def of_amplitude(amplitude):
        return forced(amplitude, np.ones(2), 20.0, 0.0)

    assert_allclose(ut.jvp(of_amplitude, (0.0,), (1.0,))[1], response(20.0), rtol=1e-4)
    with pytest.warns(RuntimeWarning, match="too long for its derivatives"):
        ut.hvp(of_amplitude, (0.0,), (1.0,))


@slow
@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_right_hand_side_that_fills_a_buffer(is_compiled):
    def loss(amplitude):
        slope = np.zeros(1)

        def rhs(t, y):
            slope[:] = amplitude * np.sin(20 * t) - 0.3 * y
            return slope

        return solve_ivp(rhs, (0, 2), [1], adjoint="discrete", rtol=1e-5).y[0, -1]

    gradient = ut.grad(loss if is_compiled else concretely(loss))
    with pytest.warns(RuntimeWarning, match="too long for its derivatives"):
        gradient(0.0)
    assert_allclose(gradient(1.0), response(20.0, 2.0), rtol=1e-3)
