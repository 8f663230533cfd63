"""Right-hand sides as people write them, and solves that must not give a quiet gradient."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import undertow as ut
from tests.ode import models
from tests.ode.models import RATES, ROBERTSON, TIGHT
from tests.support import concretely, finite_gradient
from undertow.ode import SolveError, solve_ivp

slow = pytest.mark.slow


@slow
def test_a_thermostat_whose_solves_have_other_lengths_beside_the_point():
    def heating_time(level):
        t, y, is_on = 0.0, np.array([level - 0.5, 0.0]), True
        while t < 10:
            edge = level + (0.5 if is_on else -0.5)

            def reached(t, y, edge=edge):
                return y[0] - edge

            reached.terminal = True
            rhs = lambda t, y, is_on=is_on: [6.0 * is_on - 0.3 * (y[0] - 10), 1.0 * is_on]
            run = solve_ivp(rhs, (t, 10), y, events=reached, rtol=1e-8, atol=1e-10)
            t, y, is_on = run.t[-1], run.y[:, -1], not is_on
        return y[1]

    slope = (heating_time(20.301) - heating_time(20.299)) / 0.002
    assert_allclose(ut.grad(heating_time)(20.3), slope, rtol=1e-4)


@dataclass(frozen=True)
class Tank:
    rates: dict
    inflow: float

    def __call__(self, t, y, levels):
        # The slope by `levels` is infinite, which matters only if an adjoint is made for them.
        return self.inflow + np.sqrt(levels[0]) - self.rates["out"] * y


@slow
@pytest.mark.parametrize("adjoint", ["forward", "interpolating"])
def test_a_callable_object_is_differentiated_and_its_data_is_not(adjoint):
    def level(tank, levels):
        return solve_ivp(tank, (0, 1), [0], args=(levels,), adjoint=adjoint, **TIGHT).y[0, -1]

    found = ut.grad(level, backend="native")(Tank({"out": 1.0}, 2.0), np.zeros(2))
    assert_allclose([found.inflow, found.rates["out"]], [1 - 1 / np.e, 4 / np.e - 2], rtol=1e-7)


@pytest.mark.parametrize("adjoint", models.ADJOINTS[1:])
def test_closures_that_do_not_compile_keep_the_values_that_they_had(adjoint):
    def total(rates):
        result = 0.0
        for rate in rates:

            def rhs(t, y):
                eval("0")
                return -rate * y

            result += solve_ivp(rhs, (0, 1), [1], adjoint=adjoint, rtol=1e-5).y[0, -1]
        return result

    rates = np.array([0.5, 1.0])
    assert_allclose(ut.grad(total)(rates), -np.exp(-rates), rtol=1e-4)


RATE = 1.0


def by_global(t, y, *factors):
    return -RATE * np.prod(factors) * y


def test_a_global_that_an_uncompiled_adjoint_would_miss_is_refused(monkeypatch):
    def loss(rate, changes):
        global RATE
        RATE = 1.0 if changes else rate
        found = solve_ivp(by_global, (0, 1), [1], args=(rate,), adjoint="gauss")
        RATE = 2.0
        return found.y[0, -1]

    monkeypatch.setitem(globals(), "RATE", 1.0)
    for changes, words in [(False, "from a global"), (True, "has changed")]:
        with pytest.raises(ut.UnsupportedError, match=words):
            ut.grad(concretely(loss))(1.0, changes)


def test_a_right_hand_side_that_remembers_is_refused():
    calls = []

    def rhs(t, y, rate):
        calls.append(t)
        return -rate * y * (1 + (len(calls) > 5))

    with pytest.raises(SolveError, match="remembers its calls"):
        ut.grad(concretely(lambda k: solve_ivp(rhs, (0, 1), [1], args=(k,)).y[0, -1]))(1.0)


@slow
@pytest.mark.parametrize("adjoint", ["auto", "interpolating"])
def test_solves_in_a_loop(adjoint):
    def exposure(p):
        y = np.zeros(1)
        for k in range(30):
            y = solve_ivp(lambda t, y: -p[1] * y, (k, k + 1), y + p[0], adjoint=adjoint, **TIGHT).y
            y = y[:, -1]
        return y[0]

    def exact(p):
        return p[0] * np.sum(np.exp(-p[1] * np.arange(1, 31)))

    p = np.array([2.0, 0.3])
    assert_allclose(ut.grad(exposure, backend="native")(p), ut.grad(exact)(p), rtol=1e-7)


def test_a_failed_solve_can_be_tested_for_but_has_no_gradient():
    def end(rate, is_careful):
        found = solve_ivp(lambda t, y: rate * y * y, (0, 2), [1], t_eval=[2], **TIGHT)
        return 100 * rate if is_careful and not found.success else found.y[0, 0]

    assert_allclose(ut.grad(end)(0.25, True), 8, rtol=1e-6)
    assert ut.grad(end)(1.0, True) == 100
    with pytest.raises(SolveError, match=r"(?s)test_models.py.*stopped at t = (0\.9999|1)"):
        ut.grad(concretely(lambda k: solve_ivp(lambda t, y: k * y * y, (0, 2), [1]).y.sum()))(1.0)


def relaxation(rate, every=None):
    options = {"adjoint": "backsolve", "rtol": 1e-6, "checkpoint_every": every}
    return solve_ivp(
        lambda t, y: rate * (np.cos(t) - y), (0, 3), [0], t_eval=[3], **options
    ).y.sum()


@pytest.mark.filterwarnings("error")
def test_backsolve_warns_when_it_drifts_and_stops_when_it_overflows():
    gradient = ut.grad(relaxation, backend="native")
    gradient(1.0)
    with pytest.warns(RuntimeWarning, match="drifted") as caught:
        gradient(10.0)
    assert caught[0].filename == __file__
    with pytest.raises(SolveError, match="backward solve of the state stopped at t"):
        gradient(1000.0)


@slow
@pytest.mark.filterwarnings("error")
def test_checkpoints_keep_backsolve_from_drifting():
    assert_allclose(ut.grad(relaxation)(10.0, 3), finite_gradient(relaxation, (10.0,)), rtol=1e-3)


def test_a_continuous_adjoint_refuses_a_second_derivative():
    with pytest.raises(ut.UnsupportedError, match="adjoint='discrete'"):
        ut.hvp(lambda rate: relaxation(rate), (1.0,), (1.0,))


def test_a_rule_that_solves_for_its_tangent_is_not_transposed_into_a_zero():
    def halved(x):
        return x / 2

    def by_decay(primals, tangents):
        found = solve_ivp(models.decay, (0, 1), [tangents[0]], args=(np.log(2),), **TIGHT)
        return primals[0] / 2, found.y[0, -1]

    with ut.rules.Registry():
        ut.rules.jvp(halved)(by_decay)
        with pytest.raises(ut.UnsupportedError, match="cannot be transposed"):
            ut.grad(lambda x: halved(x))(1.0)


@slow
def test_shooting_with_a_root_finder():
    def speed(gravity):
        def height(v):
            return solve_ivp(models.falling, (0, 2), [0, v], args=(gravity,)).y[0, -1]

        return optimize.brentq(height, 0.1, 50)

    assert_allclose(ut.value_and_grad(speed)(9.8), [9.8, 1])


@slow
def test_an_event_that_jumps_has_no_derivative():
    def jump(t, y, gravity):
        return 1.0 if y[0] > 0 else -1.0

    def time(g):
        return solve_ivp(models.falling, (0, 2), [5, 0], events=jump, args=(g,)).t_events[0][0]

    with pytest.raises(SolveError, match="has no slope"):
        ut.grad(time)(9.8)


def by_solve_ivp(p):
    found = integrate.solve_ivp(
        lambda t, y: models.lotka_volterra(t, y, p), [0, 3], [1, 1], **TIGHT
    )
    return found.y[0, -1] * found.success


def by_odeint(p):
    return integrate.odeint(lambda y, t: models.lotka_volterra(t, y, p), [1, 1], [0, 1, 1, 3])[
        -1, 0
    ]


def by_stiff_odeint(p):
    options = {"args": (ROBERTSON * p[:3],), "tfirst": True, "atol": 1e-12, "mxstep": 100_000}
    return integrate.odeint(models.robertson, [1, 0, 0], [0, 1e3], **options)[1, 0]


def by_odeint_with_a_pulse(p):
    def rhs(y, t):
        return p[0] * (50 < t < 50.1) - 0.01 * y

    return integrate.odeint(rhs, 1, [0, 50, 50.05, 60], tcrit=[50, 50.05])[-1, 0]


@pytest.mark.parametrize(
    "loss",
    [
        by_odeint,
        *(
            pytest.param(loss, marks=slow)
            for loss in (by_solve_ivp, by_stiff_odeint, by_odeint_with_a_pulse)
        ),
    ],
)
def test_scipy_s_solvers_as_they_stand(loss):
    value, gradient = ut.value_and_grad(loss)(RATES)
    assert_allclose(value, loss(RATES), rtol=2e-6)
    assert_allclose(gradient, finite_gradient(loss, (RATES,), step=1e-3), rtol=1e-3, atol=1e-6)


@slow
@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
def test_a_boundary_value_that_is_written_to_the_state_stays_there(wrap):
    def heat(t, y, edge):
        y[0] = edge
        return [0, y[0] - y[1]]

    def total(edge):
        return integrate.solve_ivp(heat, (0, 1), [0.0, 0.0], args=(edge,)).y[:, -1].sum()

    found = ut.value_and_grad(wrap(total), backend="eager")(1.0)
    assert_allclose(found, [total(1.0), 2 - 1 / np.e], rtol=1e-9)


def test_a_later_write_to_the_state_is_refused_if_it_matters():
    def drain(t, y):
        y[y < 0] = 0
        return [-1.0]

    level = lambda end: integrate.solve_ivp(drain, (0, end), [1.0]).y[0, -1]
    slope = ut.grad(level, backend="eager")
    assert slope(0.5) == pytest.approx(-1)
    with pytest.raises(SolveError, match="writes to its argument"):
        slope(3.0)


def test_options_that_scipy_ignores_are_ignored():
    def end(rate):
        options = {"args": (rate,), "mxstep": 5, "max_steps": 1, **TIGHT}
        return integrate.solve_ivp(models.decay, (0, 1), [1], **options).y[0, -1]

    with pytest.warns(UserWarning, match="no effect: `mxstep`, `max_steps`"):
        assert_allclose(ut.grad(end, backend="eager")(1.0), -1 / np.e)


@slow
def test_a_torch_network_as_the_vector_field():
    import torch

    class Field(torch.nn.Linear):
        def forward(self, t, y):
            return super().forward(y)

    field = ut.differentiate_with(Field(2, 2, bias=False).double(), "torch")
    field.parameters["weight"][...] = models.MATRIX

    def loss(field):
        found = solve_ivp(field, (0.25, 3), models.START, t_eval=models.TIMES, rtol=1e-6)
        return np.sum(models.WEIGHTS * found.y)

    wanted = models.linear_gradients(models.MATRIX, models.START, 0.25, models.TIMES)[0]
    assert_allclose(ut.grad(loss)(field).parameters["weight"], wanted, atol=1e-4)
