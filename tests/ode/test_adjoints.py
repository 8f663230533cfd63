"""Each adjoint against closed forms, against the others, and against finite differences."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import undertow as ut
from tests.ode import models
from tests.ode.models import ROBERTSON, TIGHT, WEIGHTS
from tests.support import concretely, finite_gradient, in_parts
from undertow.ode import solve_ivp

slow = pytest.mark.slow
ADJOINTS = models.ADJOINTS[1:]


def assert_linear_gradients(
    adjoint, method="RK45", tolerance=1e-9, wrap=None, sign=1, backend="auto", **options
):
    """By the matrix, the initial state, the initial time and the output times."""

    def loss(matrix, y0, start, times):
        span, settings = (start, times[-1]), {"rtol": tolerance, "atol": tolerance, **options}
        found = solve_ivp(
            models.linear, span, y0, method, times, args=(matrix,), adjoint=adjoint, **settings
        )
        return np.sum(WEIGHTS * found.y)

    args = sign * models.MATRIX, models.START, sign * 0.25, sign * models.TIMES
    gradients = ut.grad(wrap(loss) if wrap else loss, (0, 1, 2, 3), backend=backend)(*args)
    for found, exact in zip(gradients, models.linear_gradients(*args)):
        assert_allclose(found, exact, atol=50 * tolerance, rtol=0)


@pytest.mark.parametrize("adjoint", ADJOINTS)
def test_a_linear_system(adjoint):
    assert_linear_gradients(adjoint, backend="native")


@slow
@pytest.mark.parametrize(
    "adjoint, method", [*zip(ADJOINTS, ["Tsit5", "RK4", "DOP853", "RK4", "Tsit5", "Radau"])]
)
def test_a_linear_system_backwards_in_time(adjoint, method):
    step = {"max_step": 0.004} if method == "RK4" else {}
    assert_linear_gradients(adjoint, method, sign=-1, backend="native", **step)


@pytest.mark.parametrize(
    "adjoint",
    ["interpolating", *(pytest.param(x, marks=slow) for x in ("auto", "quadrature", "backsolve"))],
)
def test_checkpoints(adjoint):
    assert_linear_gradients(adjoint, checkpoint_every=4, backend="native")


@slow
@pytest.mark.parametrize("adjoint", ADJOINTS)
@pytest.mark.parametrize("vjp", ["jax", "torch"])
def test_other_backends_for_the_right_hand_side(adjoint, vjp):
    assert_linear_gradients(adjoint, tolerance=1e-5, vjp=vjp)


def test_a_backend_that_is_called_back():
    assert_linear_gradients("discrete", tolerance=1e-5, vjp="complex")


@slow
@pytest.mark.parametrize("wrap", [concretely, in_parts])
@pytest.mark.parametrize("adjoint", ["discrete", "gauss"])
def test_inside_a_function_that_does_not_compile(adjoint, wrap):
    assert_linear_gradients(adjoint, tolerance=1e-5, wrap=wrap)


def predation(t, y, p):
    """Lotka and Volterra's model, in terms that every backend has."""
    return y * (p[:2] + p[2:] * (y.sum() - y))


@functools.cache
def predation_gradient(adjoint, vjp, tolerance):
    def loss(p):
        options = {"rtol": tolerance, "atol": tolerance, "adjoint": adjoint, "vjp": vjp}
        found = solve_ivp(predation, (0, 3), [1, 1], t_eval=[1, 2, 3], args=(p,), **options)
        return np.sum(found.y**2)

    return ut.grad(loss)(np.array([1.5, -3.0, -1.0, 1.0]))


@slow
@pytest.mark.parametrize("adjoint", ADJOINTS)
@pytest.mark.parametrize("vjp", ["auto", "jax", "torch"])
def test_the_adjoints_agree_on_lotka_volterra(adjoint, vjp):
    tolerance = 1e-9 if vjp == "auto" else 1e-5
    wanted = predation_gradient("forward", "auto", 1e-12)
    error = np.max(np.abs(predation_gradient(adjoint, vjp, tolerance) - wanted))
    assert error < 50 * tolerance * np.max(np.abs(wanted))


def robertson_loss(scales, solve, end, **options):
    times, args = [1, 100, end], (ROBERTSON * scales,)
    found = solve(models.robertson, (0, end), [1, 0, 0], "Radau", times, args=args, **options)
    return np.sum(np.log(found.y[:2]))


@pytest.mark.parametrize(
    "adjoint, end",
    [("auto", 1e5), *(pytest.param(x, 4e10, marks=slow) for x in ADJOINTS if x != "backsolve")],
)
def test_robertson_s_problem(adjoint, end):
    def by_scipy(scales):
        return robertson_loss(scales, integrate.solve_ivp, end, rtol=1e-7, atol=1e-20)

    options = {"rtol": 1e-7, "atol": 1e-20, "adjoint": adjoint}
    found = ut.grad(robertson_loss, backend="native")(np.ones(3), solve_ivp, end, **options)
    assert_allclose(found, finite_gradient(by_scipy, (np.ones(3),), step=1e-3), rtol=1e-4)


def impact(height, gravity, adjoint="auto", method="RK45"):
    options = {"events": models.ground, "args": (gravity,), "adjoint": adjoint, **TIGHT}
    found = solve_ivp(models.falling, (0, 10), [height, 0], method, **options)
    return found.t_events[0][0] + found.t[-1] + found.y_events[0][0, 1]


def exact_impact(height, gravity):
    return 2 * np.sqrt(2 * height / gravity) - np.sqrt(2 * height * gravity)


def test_second_derivatives_through_a_terminal_event():
    point, along = (5.0, 9.8), (1.0, 2.0)
    assert_allclose(ut.hvp(impact, point, along), ut.hvp(exact_impact, point, along), rtol=1e-8)


@slow
@pytest.mark.parametrize("adjoint", ADJOINTS)
def test_a_terminal_event(adjoint):
    found = ut.grad(impact, (0, 1), backend="native")(5.0, 9.8, adjoint)
    assert_allclose(found, ut.grad(exact_impact, (0, 1))(5.0, 9.8), rtol=1e-8)


def remaining(rate, method="RK45", **options):
    return solve_ivp(lambda t, y: -rate * y, (0, 2), [1], method, **{**TIGHT, **options}).y[0, -1]


@slow
def test_higher_derivatives_through_radau_s_steps():
    _, series = ut.jet(lambda rate: remaining(rate, "Radau"), (1.0,), ([1.0, 0.0, 0.0],))
    assert_allclose(series, np.exp(-2) * np.array([-2, 4, -8]), rtol=1e-8)


@slow
def test_forward_mode_takes_sensitivities_in_place_of_an_adjoint():
    _, slope = ut.jvp(lambda rate: remaining(rate, adjoint="gauss"), (1.0,), (1.0,))
    assert_allclose(slope, -2 * np.exp(-2), rtol=1e-8)


@slow
@pytest.mark.parametrize("adjoint", ["discrete", "gauss"])
def test_the_dense_output(adjoint):
    def loss(rate, t):
        options = {"args": (rate,), "adjoint": adjoint, "dense_output": True, **TIGHT}
        return np.sum(solve_ivp(models.decay, (0, 2), [1], **options).sol(np.array([t, 0.5])))

    wanted = -1.5 * np.exp(-1.5) - 0.5 * np.exp(-0.5), -np.exp(-1.5)
    assert_allclose(ut.grad(loss, (0, 1), backend="native")(1.0, 1.5), wanted, rtol=1e-7)


@slow
def test_the_ends_of_the_dense_output_move():
    def duration(start, end, height):
        options = {"events": models.ground, "args": (9.8,), "dense_output": True}
        solution = solve_ivp(models.falling, (start, end), [height, 0], **options).sol
        return solution.t_max - 2 * solution.t_min

    gradient = ut.grad(duration, (0, 1, 2), backend="eager")
    assert_allclose(gradient(1.0, 1.5, 4.9), [-2, 1, 0])
    assert_allclose(gradient(1.0, 9.0, 4.9), [-1, 0, 1 / 9.8])


@slow
@pytest.mark.parametrize("adjoint", ["gauss", "quadrature", "interpolating"])
def test_an_integrand_that_is_rougher_than_the_adjoint_and_a_tiny_loss(adjoint):
    def loss(p):
        found = solve_ivp(lambda t, y: p * np.cos(40 * t), (0, 3), [0], adjoint=adjoint, **TIGHT)
        return 1e-20 * found.y[0, -1]

    assert_allclose(ut.grad(loss)(1.0), 1e-20 * np.sin(120) / 40, rtol=1e-6)
