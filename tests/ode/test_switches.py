"""Jumps and kinks in the right-hand side, against closed forms."""

import itertools
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import undertow as ut
from tests.support import concretely, finite_gradient, in_parts
from undertow.ir.nodes import PRIMITIVES, Doubt
from undertow.ode import SolveError, solve_ivp
from undertow.solvers.switches import rules

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error")
CLOSE = {"rtol": 1e-7, "atol": 1e-10}


def test_each_primitive_with_pieces_has_a_rule():
    for primitive in PRIMITIVES.values():
        if any(point.kind in (Doubt.KINK, Doubt.CHOICE) for point in primitive.special):
            assert primitive in rules.RULES


def relay(p, **options):
    def rhs(t, y):
        return [p[0] if y[0] < 1 else p[1], -(0.1 if t < p[2] else 1.0) * y[1]]

    return solve_ivp(rhs, (0, 4), [0, 1], **options).y[:, -1].sum()


def exact_relay(p):
    return 1 + p[1] * (4 - 1 / p[0]) + np.exp(0.9 * p[2] - 4)


def test_jumps_that_move():
    gradient = ut.grad(relay)
    # In the second, both switches are at one time.
    for p in np.array([[0.8, 0.2, 1.7], [0.5, 0.2, 2.0], [0.8, 0.0, 1.7]]):
        assert_allclose(gradient(p)[::2], ut.grad(exact_relay)(p)[::2], rtol=1e-6, atol=1e-12)


@slow
def test_a_sliding_mode_is_refused_with_its_time():
    with pytest.raises(SolveError, match=r"t = 1\.25.*slides"):
        ut.grad(relay)(np.array([0.8, -0.2, 1.7]))


@slow
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_second_derivatives_through_jumps(method):
    hessian = ut.hessian(relay, backend="native")
    for p in np.array([[0.8, 0.2, 1.7], [0.5, 0.2, 2.0]]):
        assert_allclose(hessian(p, method=method), ut.hessian(exact_relay)(p), atol=1e-6)


@slow
def test_a_third_derivative_through_a_jump():
    p, path = np.array([0.8, 0.2, 1.7]), [np.array([1.0, -2.0, 0.5]), np.zeros(3), np.zeros(3)]
    found, exact = (ut.jet(f, (p,), (path,))[1] for f in (relay, exact_relay))
    assert_allclose(found, exact, rtol=1e-5)


@slow
@pytest.mark.parametrize("adjoint", ["gauss", "forward"])
def test_another_adjoint_gives_way_at_a_switch(adjoint):
    p = np.array([0.8, 0.2, 1.7])
    assert_allclose(ut.grad(relay)(p, adjoint=adjoint), ut.grad(exact_relay)(p), rtol=1e-6)


@slow
def test_a_caller_that_does_not_compile():
    p = np.array([0.8, 0.2, 1.7])
    assert_allclose(ut.grad(in_parts(relay))(p), ut.grad(exact_relay)(p), rtol=1e-6)


def test_a_switch_in_a_right_hand_side_that_does_not_compile_is_refused():
    with pytest.raises(SolveError, match="has a switch or a kink"):
        ut.grad(concretely(relay))(np.array([0.8, 0.2, 1.7]))


@slow
@pytest.mark.parametrize("dose", [0.0, 50.0])
def test_brief_pulses_in_a_right_hand_side_that_does_not_compile(dose):
    def level(dose):
        rhs = lambda t, y: (dose if 0.7 < t % 1 < 0.7001 else 0.0) - y
        return solve_ivp(rhs, (0, 2), [1.0]).y[0, -1]

    exact = np.expm1(1e-4) * (np.exp(-1.3) + np.exp(-0.3))
    assert_allclose(ut.grad(concretely(level))(dose), exact, rtol=1e-5)


@slow
def test_a_brief_pulse_that_moves_and_does_not_compile_is_refused():
    def level(time):
        rhs = lambda t, y: (1e3 if (t - time) ** 2 < 1e-9 else 0.0) - y
        return solve_ivp(rhs, (0, 2), [1.0]).y[0, -1]

    with pytest.raises(SolveError, match=r"t = 0\.69996.*has a switch"):
        ut.grad(concretely(level))(0.7)


@slow
def test_a_time_that_goes_to_code_with_no_rule():
    def level(gain):
        rhs = lambda t, y: gain * struct.unpack("d", struct.pack("d", t))[0] - y
        return solve_ivp(rhs, (0, 2), [1.0]).y[0, -1]

    assert_allclose(ut.grad(level)(0.7), 1 + np.exp(-2), rtol=1e-5)


@slow
def test_a_smooth_pulse_that_max_step_catches():
    def level(dose):
        rhs = lambda t, y: dose * np.exp(-(((t - 0.7137) / 1e-4) ** 2)) - y
        return solve_ivp(rhs, (0, 2), [1.0], "RK23", rtol=1e-8, max_step=2e-3).y[0, -1]

    assert_allclose(ut.grad(level)(0.0), np.sqrt(np.pi) * 1e-4 * np.exp(-1.2863), rtol=1e-6)


@slow
def test_a_jump_inside_another_backend_is_refused():
    def level(switch):
        rhs = lambda t, y, switch: 1.0 * (t < switch.real) - y
        return solve_ivp(rhs, (0, 2), [0.0], args=(switch,), vjp="complex").y[0, -1]

    assert ut.grad(level)(3.0) == 0
    with pytest.raises(SolveError, match=r"t = (0\.99999|1).*switch"):
        ut.grad(level)(1.0)


@slow
def test_a_jump_beside_another_solver():
    def level(switch):
        def rhs(t, y):
            root = optimize.brentq(lambda x: x**3 + x - 2 * switch, -5, 5)
            return root * (t < switch) - y

        return solve_ivp(rhs, (0, 2), [0.0]).y[0, -1]

    assert_allclose(ut.grad(level)(1.0), 1.5 / np.e - 0.5 / np.e**2, rtol=1e-5)


def _by_edges(t, p):
    for k in range(3):
        if t < (k + 1) * p:
            return k * t
    return 1.0


def _folded(t, p):
    while t > p:
        t = t - p
    return t


def _root(t, p):
    x = 1.0 + t
    while abs(x * x - p - t) > 1e-14:
        x = (x + (p + t) / x) / 2
    return x


def _three(t, p):
    return np.array([p, t, 2 - t])


def all_kinds(t, p):
    return np.array(
        [
            np.floor(t / p) + 2 * np.ceil(t * p) + 4 * np.rint(t - p) + 8 * np.trunc(p - t),
            t % p + np.fmod(p - t, 0.9) + t // p + int(p * t),
            np.sign(t - p) + abs(t - 2 * p) * t + np.copysign(p * t, 3 * p - t),
            np.heaviside(t - p, 0.5) + np.clip(t, p, 2 * p) ** 2,
            np.interp(t, np.array([p, 2 * p, 2.5]), np.array([1.0, p, 3.0]), left=0.0),
            np.max(_three(t, p)) + np.argmin(_three(t, p)) + np.sort(_three(t, p))[1] * t,
            np.maximum.accumulate(_three(t, p)).sum() + np.argmax(_three(t, p)),
            np.arctan2(p - t, -1.0),
            _by_edges(t, p) + _folded(t, p) + _root(t, p),
            np.sin(9 * t) > 0.999 + 0.001 * (p - 0.7),
        ],
        dtype=float,
    )


def _integrals(p):
    """Each of `all_kinds` is smooth between these times."""
    counts, rise = np.arange(-4, 12), np.arcsin(0.999 + 0.001 * (p - 0.7))
    edges = [counts * p, counts / p, p + counts / 2, p + 0.9 * counts, [1, 2 - p, 2.5]]
    edges += [(rise + 2 * np.pi * counts) / 9, (np.pi - rise + 2 * np.pi * counts) / 9]
    edges = np.unique(np.clip(np.concatenate(edges), 0, 3))
    nodes, weights = np.polynomial.legendre.leggauss(8)
    return sum(
        (b - a) / 2 * weight * all_kinds((a + b + (b - a) * node) / 2, p)
        for a, b in itertools.pairwise(edges)
        for node, weight in zip(nodes, weights)
    )


@slow
def test_every_kind_of_switch():
    def integrals(p):
        return solve_ivp(lambda t, y: all_kinds(t, p), (0, 3), np.zeros(10), **CLOSE).y[:, -1]

    p, h = 0.713, 1e-5
    exact = (_integrals(p + h) - _integrals(p - h)) / (2 * h)
    assert_allclose(ut.jvp(integrals, (p,), (1.0,), backend="native")[1], exact, rtol=1e-6)


@slow
def test_equal_tanks_that_reach_their_levels_together():
    def total(p):
        def rhs(t, y):
            return np.where(y < p[:3], p[3:6], 0.5 * p[6:]) * np.array([1, 1, 1])

        return solve_ivp(rhs, (0, 3), np.zeros(3)).y[:, -1] @ np.array([1.0, 2.0, 3.0])

    exact = np.outer([0.5, 0.5, 1.0], [1, 2, 3]).ravel()
    assert_allclose(ut.grad(total, backend="native")(np.ones(9)), exact, rtol=1e-6)


@slow
def test_kinks_that_a_state_rests_on():
    def end(push):
        def rhs(t, y):
            damping = np.maximum(y, 0) - np.maximum(-y, 0) + np.sign(y) * abs(y) + y * abs(y)
            return push * np.cos(t) - damping / 2

        return solve_ivp(rhs, (0, 9), [0.0]).y[0, -1]

    exact = (np.cos(9) + np.sin(9) - np.exp(-9)) / 2
    assert_allclose(ut.grad(end, backend="native")(0.0), exact, rtol=1e-4)


@slow
def test_a_tank_that_runs_dry_under_a_root():
    def outflow(k):
        def rhs(t, y):
            return [-k * np.sqrt(max(y[0], 0.0)), y[0]]

        return solve_ivp(rhs, (0, 3), [1, 0], **CLOSE).y[1, -1]

    assert_allclose(ut.grad(outflow)(1.0), -2 / 3, rtol=1e-5)


@slow
def test_a_terminal_event_at_the_switch_itself():
    def stops(t, y):
        return y[0]

    stops.terminal = True

    def time_to_stop(friction):
        rhs = lambda t, y: -friction * np.sign(y) - y
        return solve_ivp(rhs, (0, 9), [1.0], events=stops, **CLOSE).t_events[0][0]

    assert_allclose(ut.grad(time_to_stop)(1.0), -0.5, rtol=1e-6)


@slow
def test_the_dense_output_backwards_in_time_through_a_jump():
    def loss(switch):
        rhs = lambda t, y: -y * (1.0 if t > switch else 2.0)
        return solve_ivp(rhs, (2, 0), [1.0], dense_output=True).sol(np.array([1.5, 0.5])).sum()

    assert_allclose(ut.grad(loss, backend="native")(1.0), np.exp(2), rtol=1e-6)


@slow
def test_a_contact_rate_for_each_week():
    days, options = np.arange(1.0, 29.0), {"rtol": 1e-6, "atol": 1e-9}

    def sir(t, y, rates):
        flow = rates[min(int(t // 7), 3)] * y[0] * y[1]
        return [-flow, flow - 0.2 * y[1]]

    def burden(rates):
        run = integrate.solve_ivp(
            sir, (0, 28), [0.99, 0.01], "RK45", days, args=(rates,), **options
        )
        return np.sum(run.y[1])

    def week_by_week(rates):
        y, total, tight = [0.99, 0.01], 0.0, {"rtol": 1e-12, "atol": 1e-14}
        for rate in rates:
            run = integrate.solve_ivp(
                sir, (0, 7), y, "DOP853", days[:7], args=([rate] * 4,), **tight
            )
            y, total = run.y[:, -1], total + run.y[1].sum()
        return total

    rates = np.full(4, 0.35)
    value, gradient = ut.value_and_grad(burden)(rates)
    assert_allclose(value, burden(rates), rtol=1e-12)
    assert_allclose(gradient, finite_gradient(week_by_week, (rates,)), rtol=1e-6)
