"""`scipy.integrate.quad` inside a differentiated function."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from scipy.integrate import IntegrationWarning, dblquad, quad
from scipy.optimize import brentq
from scipy.special import expit

import undertow as ut
from tests.solvers.checking import agrees, slow_except
from tests.support import concretely, in_parts

INTEGRALS = {  # the call, and its closed form
    "args and limits": (
        lambda p: quad(lambda x, k: math.sin(k * x), p[1], p[0] * 3, args=p[0])[0],
        lambda p: (np.cos(p[0] * p[1]) - np.cos(3 * p[0] ** 2)) / p[0],
    ),
    "backwards": (
        lambda p: quad(lambda x: np.sum(p * x ** np.arange(2)), p[0], -1)[0],
        lambda p: -p[0] * (1 + p[0]) + p[1] * (1 - p[0] ** 2) / 2,
    ),
    "empty": (
        lambda p: quad(lambda x: np.exp(p[1] * x), 1.5, p[0])[0],
        lambda p: (np.exp(p[0] * p[1]) - np.exp(1.5 * p[1])) / p[1],
    ),
    "infinite": (
        lambda p: quad(lambda x: np.exp(-p[0] * x), p[1], np.inf)[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "singular at a limit": (
        lambda p: quad(lambda x: x ** (p[1] - 1), 0, p[0])[0],
        lambda p: p[0] ** p[1] / p[1],
    ),
    "a jump that moves": (
        lambda p: quad(lambda x: p[0] * x if x < p[1] else x * x, 0, 2, points=[p[1]])[0],
        lambda p: p[0] * p[1] ** 2 / 2 + (8 - p[1] ** 3) / 3,
    ),
    "weighted": (
        lambda p: quad(lambda x: p[1] * np.exp(-p[0] * x), 0, np.inf, weight="cos", wvar=2)[0],
        lambda p: p[1] * p[0] / (p[0] ** 2 + 4),
    ),
    "a derivative that needs more nodes than the value": (
        lambda p: quad(lambda x: 1 + (p[0] - 1.5) * p[1] * np.sin(20 * x), 0, 3)[0],
        lambda p: 3 + (p[0] - 1.5) * p[1] * (1 - np.cos(60)) / 20,
    ),
    "tiny": (
        lambda p: quad(lambda x: 1e-12 * p[0] * p[1] * np.sin(20 * x), 0, 3, epsabs=1e-9)[0],
        lambda p: 1e-12 * p[0] * p[1] * (1 - np.cos(60)) / 20,
    ),
    "complex": (
        lambda p: quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0].imag,
        lambda p: (1 - np.cos(p[0] * p[1])) / p[0],
    ),
}


@pytest.mark.parametrize("name", slow_except(INTEGRALS, "args and limits", "a jump that moves"))
def test_against_a_closed_form(name):
    agrees(*INTEGRALS[name], [1.5, 0.6], second_order=["compiled"])


def test_the_third_derivative_by_a_limit():
    f = lambda b: quad(lambda x: np.exp(b * x), 0, b)[0]  # (exp(b²) - 1) / b
    assert ut.grad(ut.grad(ut.grad(f)), backend="eager")(1.0) == pytest.approx(8 * np.e + 6)


def test_a_limit_that_stays_put_is_not_evaluated():
    f = lambda k, a: quad(lambda x: k * math.log(x), a, 1)[0]
    assert ut.grad(f, backend="native")(2.0, 0.0) == pytest.approx(-1)


def test_inside_other_solvers():
    median = lambda p: brentq(lambda m: quad(lambda x: np.exp(-p[0] * x), 0, m)[0] - 0.2, 0, 9)
    assert ut.grad(median)([2.0]) == pytest.approx([0.1 / 0.6 + np.log(0.6) / 4])
    volume = lambda k: dblquad(lambda y, x: k * x * y, 0, 1, 0, lambda x: k * x)[0]  # k³ / 8
    assert ut.grad(volume)(2.0) == pytest.approx(1.5)


def test_an_integrand_with_effects_and_with_code_that_has_no_rule():
    def f(p, seen):
        def density(x):
            seen.append(x)
            return p[0] ** 2 * scipy.stats.norm.pdf(x)

        value, _, details = quad(density, 0, p[1], full_output=True)
        return value * details["neval"] / 21

    ours, plain = [], []
    value, gradient = ut.value_and_grad(f)([3.0, 1.0], ours)
    assert value == f([3.0, 1.0], plain) and ours == plain
    assert gradient == pytest.approx([2 * value / 3, 9 * scipy.stats.norm.pdf(1)])
    with pytest.raises(ut.UnsupportedError, match="higher derivatives"):
        ut.hvp(lambda p: f(p, []), ([3.0, 1.0],), ([1.0, 0.0],))


@pytest.mark.parametrize("wrap", [lambda f: f, in_parts, concretely])
def test_what_has_no_derivative_is_an_error(wrap):
    with pytest.raises(ut.UnsupportedError, match="quad did not converge, so"):
        with pytest.warns(IntegrationWarning):
            ut.grad(wrap(lambda k: quad(lambda x: np.sin(k * x), 0, 99, limit=2)[0]))(9.0)
    with pytest.raises(ut.UnsupportedError, match="the integrand's derivative"):
        ut.grad(wrap(lambda k: quad(lambda x: (x + k) ** -0.5, 0, 1)[0]))(0.0)
    with pytest.raises(ut.UnsupportedError, match="`wvar`"):
        ut.grad(wrap(lambda k: quad(np.exp, 0, 1, weight="sin", wvar=k)[0]))(1.0)


@pytest.mark.parametrize("place", [0.3, 0.5])
@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
def test_a_jump_that_moves_must_be_declared(wrap, place):
    for low in (lambda x: 1.0, lambda x: 0.01 + np.sin(9 * x)):
        f = lambda t: quad(lambda x: low(x) if x < t else np.sin(9 * x), 0, 1)[0]
        with pytest.raises(ut.UnsupportedError, match=f"jumps near x = {place}"):
            ut.grad(wrap(f))(place)


@pytest.mark.parametrize("kink", [0.6, pytest.param(0.5, id="on a node", marks=pytest.mark.slow)])
def test_a_kink_or_a_jump_that_stays_put_needs_nothing(kink):
    kinked = lambda p: quad(lambda x: p[0] * (x - p[1] if x > p[1] else 0), 0, 2)[0]
    agrees(kinked, lambda p: p[0] * (2 - p[1]) ** 2 / 2, [1.5, kink], second_order=[])
    fixed = lambda k, place: quad(lambda x: k if x < place else 0.0, 0, k)[0]
    assert ut.grad(fixed, backend="native")(2.0, 0.3) == pytest.approx(0.3)


@pytest.mark.parametrize(
    "name, integral",
    [
        ("cubature", lambda f: scipy.integrate.cubature(f, [0.0], [1.0]).estimate[0]),
        ("quad_vec", lambda f: scipy.integrate.quad_vec(f, 0, 1)[0]),
        ("tanhsinh", lambda f: scipy.integrate.tanhsinh(f, 0, 1).integral),
    ],
)
def test_the_other_adaptive_rules_run_but_have_no_derivative(name, integral):
    with pytest.raises(ut.UnsupportedError, match=f"{name} has no derivative rule"):
        ut.grad(lambda a: integral(lambda x: a * np.sin(200 * x)))(0.0)
    assert ut.grad(lambda a: a * integral(np.square), backend="eager")(1.0) == pytest.approx(1 / 3)


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(concretely, marks=pytest.mark.slow)])
def test_a_jump_on_a_node_on_a_limit_or_on_two_points(wrap):
    def slope(integral, c):
        return ut.grad(wrap(lambda c: integral(c)[0]), backend="eager")(c)

    assert slope(lambda c: quad(lambda x: 1.0 * (x < c), 0, c), 0.3) == pytest.approx(1)
    assert slope(lambda c: quad(lambda x: x * (x > c), 1, c), 0.3) == pytest.approx(0.3)
    assert slope(lambda c: quad(lambda x: x * (x > c), c, 1), 0.3) == pytest.approx(-0.3)
    steep = slope(lambda c: quad(lambda x: np.where(x < c, abs(c - x) ** 0.2, 0), 0, c), 1.0)
    assert steep == pytest.approx(1)
    with pytest.raises(ut.UnsupportedError, match="integrand jumps"):
        slope(lambda c: quad(lambda x: np.sign(x - c), -1, 1), 0.0)
    with pytest.raises(ut.UnsupportedError, match="coincide"):
        slope(lambda c: quad(lambda x: 1.0 * (x > c), 0, 1, points=[c, c]), 0.3)


@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
def test_a_fixed_point_does_not_excuse_a_moving_jump(wrap):
    def slope(f):
        return ut.grad(wrap(lambda c: quad(f, 0, 1, c, points=[0.3])[0]), backend="eager")(0.3)

    for moving in (lambda x, c: 1.0 * (x > c), lambda x, c: np.log(abs(x - c))):
        with pytest.raises(ut.UnsupportedError, match=r"near x = 0\.3"):
            slope(moving)
    assert slope(lambda x, c: max(c * (x > 0.3), 0.1)) == pytest.approx(0.7)


@pytest.mark.parametrize(
    "place, width, options, wanted",
    [
        (0.95, 1e-3, {"b": 20}, 1),
        (1.0, 1e-5, {"b": 2}, 1),  # on the middle node, where the value needs no others
        (0.7, 1e-5, {"b": 2, "points": [0.7]}, 1),
        (2.3, 1e-3, {"b": np.inf}, 1),
        (2.3, 1e-3, {"a": 9, "b": 0, "weight": "cos", "wvar": 1}, -np.cos(2.3)),
        (
            2.3,
            1e-3,
            {"b": 9, "weight": "alg-loga", "wvar": (-0.5, 1)},
            6.7 * np.log(2.3) / 2.3**0.5,
        ),
    ],
)
def test_a_sharp_edge_is_not_passed_over(place, width, options, wanted):
    f = lambda c: quad(lambda x: expit((c - x) / width), **{"a": 0, **options})[0]
    assert ut.grad(f, backend="native")(place) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.slow
def test_a_steep_ramp_under_python():
    f = lambda c: quad(lambda x: np.clip((x - c) * 3e4, -1, 1), -1, 1, epsrel=1e-4)[0]
    assert ut.grad(concretely(f))(0.0) == pytest.approx(-2, rel=1e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
@pytest.mark.parametrize(
    "cause, integral",
    [
        ("jumps", lambda c: quad(lambda x: abs(x - c) / (x - c), 0, 2)),
        ("unbounded", lambda c: quad(lambda x: np.log(abs(x - c)), 0, 2, points=[c])),
        ("unbounded", lambda c: quad(lambda x: np.log(x - c), c, 2)),
    ],
)
def test_a_pole_or_a_singularity_that_moves_is_refused(wrap, cause, integral):
    with pytest.raises(ut.UnsupportedError, match=f"{cause} near x = 0.95"):
        ut.grad(wrap(lambda c: integral(c)[0]), backend="eager")(0.95)


def test_a_singularity_that_stays_put_needs_nothing():
    f = lambda k: quad(lambda x: k / math.sqrt(abs(x - 0.36)), 0, 1, points=[0.36])[0]
    assert ut.grad(f, backend="eager")(2.0) == pytest.approx(2.8)


def test_a_complex_integral_backwards_has_the_sign_of_a_plain_call():
    f = lambda b: quad(lambda x: np.exp(1j * x), 1, b, complex_func=True)[0].real
    wanted = f(0.5), (f(0.501) - f(0.499)) / 0.002
    assert ut.value_and_grad(f, backend="eager")(0.5) == pytest.approx(wanted)
