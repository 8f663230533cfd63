"""The loss and its gradient, against the formulas written out with SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.interpolate import BSpline

import undertow as ut
from undertow.sphere import InputError, Network, Penalty, Spline
from undertow.sphere.geometry import cell_widths
from undertow.sphere.model import Parameters, Problem, loss
from undertow.sphere.penalties import DERIVATIVES, integral, penalised, quadrature, with_nodes
from undertow.sphere.poles import make_poles
from undertow.sphere.settings import ADJOINTS, Settings

AGES = np.array([2.0, 5.0, 5.0, 11.0, 30.0])
POLES = make_poles(age=AGES, lat=[-80, -70, -75, -50, 10], lon=[0, 20, 30, 35, 70], a95=AGES + 3)
SPEED = np.radians(6.0)


def set_up(segments=1, **options):
    options = {"regressor": Spline(6), "penalties": [], "tolerance": 1e-9} | options
    options["penalties"] = [replace(penalty, nodes=400) for penalty in options["penalties"]]
    settings = Settings(span=(0, 40), max_speed=6.0, **options)
    rng = np.random.default_rng(1)
    parameters = Parameters(settings.regressor.initial(rng), rng.normal(size=(segments, 3)))
    return parameters, Problem.of(settings, POLES, np.ones(5, dtype=bool), segments)


def reference(parameters):
    """L(t) and x(t), for a spline of six points."""
    spline = BSpline([0] * 3 + [0, 40 / 3, 80 / 3, 40] + [40] * 3, SPEED * parameters.regressor, 3)

    def velocity(t):
        size = np.linalg.norm(spline(t), axis=-1, keepdims=True)
        return SPEED * np.tanh(size / SPEED) * spline(t) / size

    start = parameters.starts[0] / np.linalg.norm(parameters.starts[0])
    options = {"rtol": 1e-10, "atol": 1e-10, "dense_output": True}
    path = solve_ivp(lambda t, x: np.cross(velocity(t), x), (0, 40), start, **options).sol
    return velocity, lambda t: path(t).T


def value(parameters, problem):
    return ut.jit(loss, backend="eager")(parameters, problem) / problem.scale


def test_the_loss_is_the_published_one():
    penalties = [Penalty(0, 1.5, 3.0), Penalty(1, 1, 50.0), Penalty(1, 2, 9e4, across_path=True)]
    parameters, problem = set_up(penalties=penalties)
    velocity, path = reference(parameters)
    t = np.linspace(0, 40, 4001)
    slope = np.gradient(velocity(t), t, axis=0, edge_order=2)
    residuals = (140 / (AGES + 3)) ** 2 * (1 - np.sum(path(AGES) * POLES.vectors, axis=1))
    integrands = zip((3.0, 50.0, 9e4), (velocity(t), slope, np.cross(slope, path(t))), (1.5, 1, 2))
    terms = [w * np.trapezoid(np.linalg.norm(v, axis=1) ** q, t) for w, v, q in integrands]
    data = residuals.sum() / (5 * 40)
    assert_allclose(value(parameters, replace(problem, terms=[])), data, rtol=1e-6)
    for term, wanted in zip(problem.terms, terms):
        alone = replace(problem, weights=np.zeros(5), terms=[term])
        assert_allclose(value(parameters, alone), wanted, rtol=3e-3)  # the corner is rounded
    spins = np.sum(velocity(AGES) * path(AGES), axis=1)
    assert_allclose(value(*set_up(spin_weight=7e3)), data + 7e3 * np.mean(spins**2), rtol=1e-6)
    _, by_time = set_up(weighting="time", logarithmic=True, penalties=penalties[:1])
    cells = np.array([3.5, 2.25, 2.25, 12.5, 19.5]) / 40
    assert_allclose(value(parameters, by_time), np.log(cells @ residuals * terms[0]), atol=1e-3)


def test_segments_that_meet_are_the_unbroken_path():
    (parameters, whole), (_, pieces) = set_up(), set_up(segments=4)
    pieces.stiffness = 1e3
    starts = reference(parameters)[1](np.arange(4) * 10.0)
    joined = Parameters(parameters.regressor, starts)
    assert_allclose(value(joined, pieces), value(parameters, whole), rtol=1e-6)
    starts[2] += 0.1
    assert value(joined, pieces) > value(joined, replace(pieces, stiffness=0.0)) + 10 / whole.scale


@pytest.mark.parametrize("regressor", [Network((4,), 2), Spline(7)], ids=["network", "spline"])
def test_every_derivative_gives_the_same_penalty_and_gradient(regressor):
    theta = regressor.initial(np.random.default_rng(0))
    nodes, weights = quadrature(Penalty(nodes=100), ())

    def measured(derivative):
        def penalty(theta):
            slope = penalised(Penalty(derivative=derivative), regressor, theta, nodes)
            return integral(slope, 1.3, weights)

        return ut.ravel(ut.value_and_grad(penalty, backend="eager")(theta))[0]

    wanted = measured("finite")
    for derivative in DERIVATIVES.keys() - (
        {"analytic"} if isinstance(regressor, Network) else {*()}
    ):
        assert_allclose(measured(derivative), wanted, rtol=1e-6, atol=1e-8, err_msg=derivative)


def check_gradient(rtol, **options):
    parameters, problem = set_up(penalties=[Penalty(weight=1e3)], **options)
    _, plain = set_up(
        **options | {"penalties": [Penalty(weight=1e3)], "adjoint": "auto", "vjp": "auto"}
    )
    vector, unravel = ut.ravel(parameters)
    step = 1e-5 * np.random.default_rng(2).normal(size=len(vector))
    change = (value(unravel(vector + step), plain) - value(unravel(vector - step), plain)) / 2
    gradient = ut.ravel(ut.grad(loss)(parameters, problem))[0] / problem.scale
    assert_allclose(gradient @ step, change, rtol=rtol)


@pytest.mark.slow
@pytest.mark.parametrize("adjoint", ADJOINTS)
def test_any_adjoint(adjoint):
    check_gradient(1e-4, regressor=Network((4,), 2), adjoint=adjoint, segments=2)


@pytest.mark.slow
@pytest.mark.parametrize("regressor", [Network((4,), 2), Spline(6)], ids=["network", "spline"])
@pytest.mark.parametrize("vjp", ["eager", "finite", "complex", "jax", "torch", "autograd"])
def test_any_vjp_backend(vjp, regressor):
    check_gradient(2e-3, regressor=regressor, adjoint="gauss", vjp=vjp, tolerance=1e-7)


def test_only_the_periodic_network_ties_its_ends():
    ends = np.array([-1.0, 1.0])
    theta = Network().initial(np.random.default_rng(0))
    assert ut.ravel(theta)[0].size == 343
    assert_allclose(*Network(periodic=True)(theta, ends), atol=1e-12)
    assert np.abs(np.subtract(*Network()(theta, ends))).max() > 0.01


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-12),
        ({"sampling": "random-count"}, 1e-12),
        ({"sampling": "random", "nodes": 5000}, 0.05),
        ({"nodes": np.linspace(10, 30, 200)}, 1e-3),
    ],
)
def test_quadratures(options, tolerance):
    rng = np.random.default_rng(0)
    first, second = (
        quadrature(Penalty(**{"nodes": 100} | options), (10, 30), rng) for _ in range(2)
    )
    assert_allclose(np.exp(first[0]) @ first[1], 2 * np.sinh(1), rtol=tolerance)
    assert np.array_equal(first[0], second[0]) == ("sampling" not in options)
    assert cell_widths(np.array([1.0, 3.0, 1.0]), 0, 5).tolist() == [1, 3, 1]


def test_a_spline_with_uneven_knots_and_its_nodes():
    knots = (-1, -0.99, -0.9, 0.2, 0.21, 1)
    spline, s = Spline(8, knots), np.linspace(-1.01, 1.01, 203)
    control = spline.initial(np.random.default_rng(0))
    wanted = BSpline(np.pad(knots, 3, mode="edge"), control, 3)
    assert_allclose(spline(control, s), wanted(s), atol=1e-12)
    assert_allclose(spline.slope(control, s), wanted(s, 1), atol=1e-9)
    # No piece is so short that a corner could hide in it.
    nodes, _ = quadrature(with_nodes(Penalty(), spline, (10, 30)), (10, 30))
    assert np.histogram(nodes, knots)[0].min() >= 4
    with pytest.raises(InputError, match="give 6 numbers that rise"):
        Spline(8, knots[::-1])
