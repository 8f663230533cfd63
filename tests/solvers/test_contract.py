"""What SciPy's solvers return, report and do to their callbacks, inside a derivative."""

import warnings

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.integrate import ODEintWarning, OdeSolution, odeint, quad, solve_bvp, solve_ivp

import undertow as ut
from tests.support import concretely
from undertow import ode

slow = pytest.mark.slow


def test_the_result_of_solve_ivp_is_scipys():
    def f(k):
        result = solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], dense_output=True)
        assert isinstance(result.sol, OdeSolution) and "y" in result
        return result.get("y")[0, -1] * len(result), result

    value, theirs = f(0.7)
    (found, ours), slope = ut.value_and_grad(f, has_aux=True, backend="eager")(0.7)
    assert type(ours) is type(theirs) and ours.keys() == theirs.keys()
    assert (ours.message, ours.sol.n_segments) == (theirs.message, theirs.sol.n_segments)
    assert found == pytest.approx(value) and slope == pytest.approx(-11 * np.exp(-0.7), rel=1e-2)


def test_a_staged_root_is_of_scipys_type():
    def f(k):
        found = optimize.root_scalar(lambda x: x**3 - k, bracket=(0, 2))
        details = optimize.fsolve(lambda x: x - k, 1.0, full_output=True)[1]
        assert not isinstance(details, optimize.OptimizeResult)
        return found.root if isinstance(found, optimize.RootResults) else k

    assert ut.grad(f, backend="eager")(1.0) == pytest.approx(1 / 3)


def guarded(k, slope, **options):
    y, details = odeint(lambda y, t: slope(k, y), [1.0], [0, 1, 2], full_output=True, **options)
    return y[-1, 0] if details["message"] == "Integration successful." else 1e6 * k


@slow
@pytest.mark.parametrize(
    "slope, options", [(lambda k, y: k * y**2, {}), (lambda k, y: -k * y, {"mxstep": 5})]
)
def test_odeint_reports_failure(slope, options):
    with pytest.warns(ODEintWarning, match="Excess work") as caught:
        assert ut.grad(guarded)(0.7, slope, **options) == 1e6
    assert len(caught) == 1
    with pytest.warns(ODEintWarning), pytest.raises(ode.SolveError, match="odeint that fails"):
        ut.grad(lambda k: odeint(lambda y, t: slope(k, y), 1, [0, 2], **options)[-1, 0])(0.7)


@slow
def test_odeint_gives_scipys_details():
    def f(k):
        y, details = odeint(lambda y, t: -k * y, [1.0], [0, 1, 2], full_output=True)
        return y[-1, 0], details

    for function, backend in [(f, "native"), (concretely(f), "auto")]:
        slope, details = ut.grad(function, has_aux=True, backend=backend)(0.5)
        assert slope == pytest.approx(-2 / np.e)
        assert details.keys() == f(0.5)[1].keys()
        for name in ("message", "nst", "nfe", "lenrw"):
            assert np.array_equal(details[name], f(0.5)[1][name])


@pytest.mark.parametrize("slope", [lambda y: y[0], lambda y: y[:, None]])
def test_odeint_rejects_a_slope_of_the_wrong_shape(slope):
    f = lambda k: odeint(lambda y, t: -k * slope(y), [1.0, 2.0], [0, 1])[-1, 1]
    for function in (f, ut.grad(f)):
        with pytest.raises(RuntimeError, match="func"):
            function(0.7)


SOLVERS = {  # each of a function of (t, y), and the derivative by k where that is -k y
    "solve_ivp": (lambda f: solve_ivp(f, (0, 1), [1.0], rtol=1e-5).y[0, -1], -np.exp(-0.7)),
    "BDF": (lambda f: solve_ivp(f, (0, 1), [1.0], "BDF", rtol=1e-5).y[0, -1], -np.exp(-0.7)),
    "ours": (lambda f: ode.solve_ivp(f, (0, 1), [1.0], rtol=1e-5).y[0, -1], -np.exp(-0.7)),
    "odeint": (lambda f: odeint(f, [1.0], [0, 1], tfirst=True)[-1, 0], -np.exp(-0.7)),
    "quad": (lambda f: quad(lambda t: f(t, 1.0), 0, f(0, -1.0))[0], -1.4),
    "brentq": (lambda f: optimize.brentq(lambda x: f(0, x) + 1, 0, 9), -1 / 0.49),
    "at once": (lambda f: optimize.newton(lambda x: f(0, x) + 0.7, 1.0), -1 / 0.7),
    "minimize": (lambda f: optimize.minimize_scalar(lambda x: x * x + f(0, x)).x, 0.5),
}
COUNTED = 0


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * (x not in ("solve_ivp", "quad"))) for x in SOLVERS]
)
def test_a_callback_has_the_effects_of_one_plain_call(name, capsys):
    solver, wanted = SOLVERS[name]

    def f(k):
        global COUNTED
        COUNTED, times, counts = 0, [], np.zeros(1)

        def slope(t, y):
            global COUNTED
            COUNTED += 1
            counts[0] += 1
            times.append(t)
            print("called")
            return -k * y

        return solver(slope), (len(times), counts[0], COUNTED)

    (value, effects), printed = f(0.7), capsys.readouterr().out
    for _ in range(2):
        found = ut.value_and_grad(f, has_aux=True)(0.7)
        assert found == ((pytest.approx(value, rel=1e-4), effects), pytest.approx(wanted, rel=1e-4))
        assert capsys.readouterr().out == printed and effects[2] == COUNTED


@slow
def test_an_event_that_counts_and_a_work_array():
    def f(k, counts):
        work = np.zeros(1)

        def slope(t, y):
            work[0] = -k * y[0]
            return work.copy()

        def half(t, y):
            if counts is not None:
                counts[0] += 1
            return y[0] - 0.5

        half.terminal = True
        return solve_ivp(slope, (0, 9), [1.0], events=half, rtol=1e-6).t[-1]

    ours, plain = [0], [0]
    f(1.0, plain)
    assert ut.grad(f)(1.0, ours) == pytest.approx(-np.log(2), rel=1e-4) and ours == plain
    assert ut.grad(f, backend="native")(1.0, None) == pytest.approx(-np.log(2), rel=1e-4)


@pytest.mark.parametrize("name", [pytest.param("solve_ivp", marks=slow), "quad"])
def test_a_callback_that_draws_random_numbers_is_refused(name):
    def f(k):
        generator = np.random.default_rng(0)
        return SOLVERS[name][0](lambda t, y: -k * y + 1e-4 * generator.normal())

    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(ut.UnsupportedError, match="random"),
    ):
        ut.grad(f)(0.7)


@pytest.mark.parametrize("name", [pytest.param("solve_ivp", marks=slow), "brentq", "minimize"])
def test_what_a_callback_keeps_has_no_derivative(name):
    def f(k, is_used):
        kept = []
        found = SOLVERS[name][0](lambda t, y: kept.append(2 * y) or -k * y)
        return found + np.sum(kept[-1]) if is_used else found

    assert ut.grad(f)(0.7, False) == pytest.approx(SOLVERS[name][1], rel=1e-4)
    with pytest.raises(ut.UnsupportedError, match="a callback kept"):
        ut.grad(f)(0.7, True)


@slow
@pytest.mark.parametrize("times, start", [(None, 1.0), ([0.2, 0.5], 1.0), (None, 1 + 0j)])
def test_what_a_right_hand_side_overwrites_is_left_by_its_last_call(times, start):
    def f(k):
        kept = {"flux": 0 * start}

        def slope(t, y):
            kept["flux"] = k * y[0]
            return [-kept["flux"]]

        found = solve_ivp(slope, (0, 1), [start], t_eval=times, rtol=1e-8)
        return kept["flux"].real, found.y

    (value, states), slope = ut.value_and_grad(f, has_aux=True, backend="native")(0.7)
    assert value == pytest.approx(f(0.7)[0], rel=1e-12) and states == pytest.approx(f(0.7)[1])
    assert slope == pytest.approx(0.3 * np.exp(-0.7), rel=1e-4)


class Tally:
    def __init__(self, rate):
        self.rate, self.calls, self.times, self.flux = rate, 0, [], 0.0

    def logging(self, t, y):
        self.calls += 1
        self.times.append(t)
        return -self.rate * y

    def overwriting(self, t, y):
        self.flux = self.rate * y[0]
        return [-self.flux]


def half(t, y):
    return y[0] - 0.6


half.terminal = True
STEPPERS = {
    "odeint": lambda f: odeint(f, [1.0], [0, 1], tfirst=True)[-1, 0],
    "DOP853": lambda f: solve_ivp(f, (0, 1), [1.0], "DOP853", [1.0], rtol=1e-6).y[0, -1],
    "event": lambda f: solve_ivp(f, (0, 1), [1.0], "RK45", [0.5], events=half, rtol=1e-6).y[0, 0],
    "ours": lambda f: ode.solve_ivp(f, (0, 1), [1.0], "DOP853", rtol=1e-6).y[0, -1],
}


@pytest.mark.parametrize("kind", ["logging", "overwriting"])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * (x != "DOP853")) for x in STEPPERS]
)
def test_a_right_hand_side_with_effects_stays_compiled(name, kind):
    def f(k):
        tally = Tally(k)
        found = STEPPERS[name](getattr(tally, kind))
        return found, (tally.calls, len(tally.times), tally.flux)

    gradient, t = ut.grad(f, has_aux=True, backend="native"), 0.5 if name == "event" else 1
    for k in (0.7, 0.9):
        slope, effects = gradient(k)
        assert slope == pytest.approx(-t * np.exp(-k * t), rel=1e-5)
        assert effects == pytest.approx(f(k)[1], rel=1e-9)


@slow
@pytest.mark.parametrize("capture", [lambda f: f, concretely])
def test_a_time_or_an_overshoot_that_is_kept_has_no_derivative(capture):
    def last_time(k):
        STEPPERS["odeint"]((tally := Tally(k)).logging)
        return tally.times[-1]

    def last_flux(k):
        STEPPERS["odeint"]((tally := Tally(k)).overwriting)
        return tally.flux

    for f in (last_time, last_flux):
        with pytest.raises(ut.UnsupportedError, match="a callback kept"):
            ut.grad(capture(f))(0.7)


@slow
@pytest.mark.parametrize("capture", [lambda f: f, concretely])
def test_a_stiff_solver_of_ours_differentiates_a_function_with_effects(capture):
    def f(k):
        return ode.solve_ivp(Tally(k).logging, (0, 1), [1.0], "Radau").y[0, -1]

    assert ut.grad(capture(f))(0.7) == pytest.approx(-np.exp(-0.7), rel=1e-3)


@slow
def test_an_array_that_is_a_latch_or_a_record_is_no_work_array():
    def latched(k):
        rate = np.ones(1)

        def slope(t, y):
            if 0.3 < t < 0.6:
                rate[0] = 2.0
            return -k * rate * y

        return solve_ivp(slope, (0, 1), [1.0], max_step=0.1).y[0, -1]

    def recorded(k):
        seen = np.zeros(4)

        def slope(t, y):
            seen[int(3 * t)] = 1.0
            return -k * y

        return solve_ivp(slope, (0, 1), [1.0], max_step=0.1).y[0, -1] * seen.sum()

    assert ut.grad(recorded)(0.7) == pytest.approx(-4 * np.exp(-0.7))
    with pytest.raises(ut.UnsupportedError, match="remembers its calls"):
        ut.grad(latched)(0.7)


@slow
def test_a_right_hand_side_that_reads_its_own_counter_is_refused():
    def f(k):
        calls = [0]

        def slope(t, y):
            calls[0] += 1
            return -k * y * (1 if calls[0] < 10 else 2)

        return solve_ivp(slope, (0, 1), [1.0]).y[0, -1]

    with pytest.raises(ut.UnsupportedError, match="remembers its calls"):
        ut.grad(f)(0.7)


def test_what_a_jacobian_or_a_first_call_keeps_has_no_derivative():
    def f(k, name, is_used):
        kept = {"jac": [], "first": []}
        function = lambda x: kept["first"].append(x) or x * x - k
        root = optimize.newton(function, k, lambda x: kept["jac"].append(x) or 2 * x)
        return root + kept[name][0 if name == "first" else -1] if is_used else root

    for name in ("jac", "first"):
        assert ut.grad(f)(4.0, name, False) == pytest.approx(0.25)
        with pytest.raises(ut.UnsupportedError, match="a callback kept"):
            ut.grad(f)(4.0, name, True)


def test_a_node_that_an_integrand_keeps_moves_with_the_limits():
    def f(b):
        nodes = []
        return quad(lambda x: nodes.append(x) or b * x, 1, b)[0] + 10 * nodes[0]  # the middle

    assert ut.grad(f)(2.0) == pytest.approx(5.5 + 5)
    assert ut.jvp(f, (2.0,), (1.0,))[1] == pytest.approx(5.5 + 5)


@slow
def test_odeint_runs_out_of_steps_in_one_long_interval():
    times = np.append(np.linspace(0, 1, 50), 80.0)
    f = lambda k: odeint(lambda y, t: [y[1], -k * y[0]], [1.0, 0.0], times)[-1, 0]
    with pytest.warns(ODEintWarning, match="Excess work"):
        f(1.0)
    with pytest.warns(ODEintWarning), pytest.raises(ode.SolveError, match="odeint that fails"):
        ut.grad(f)(1.0)


def beam(load, length=1.0):
    """y'' = load(x), held at both ends."""
    equation = lambda x, y: np.vstack([y[1], load(x)])
    ends = lambda left, right: np.array([left[0], right[0]])
    return solve_bvp(equation, ends, np.linspace(0, length, 5), np.zeros((2, 5)), tol=1e-6)


def test_solve_bvp_at_rest():
    f = lambda a: beam(lambda x: a * np.sin(20 * x)).y[1, 0]
    assert ut.value_and_grad(f)(0.0) == (0, pytest.approx(np.sin(20) / 400 - 0.05, rel=1e-5))


@slow
def test_solve_bvp_to_second_order_and_by_its_length():
    f = lambda a: beam(lambda x: a * a * np.sin(300 * x)).sol(0.3)[0]
    assert ut.hessian(f)(0.0) == pytest.approx((0.3 * np.sin(300) - np.sin(90)) / 45e3, rel=1e-4)
    sag = lambda length: beam(lambda x: x, length).y[1, 0]  # -length² / 6
    assert ut.jvp(sag, (1.5,), (1.0,)) == pytest.approx((sag(1.5), -0.5))
    with pytest.raises(ut.UnsupportedError, match="solve_bvp"):
        ut.grad(lambda c: beam(lambda x: 1e-6 * (x < c)).y[1, 0])(0.4)


@slow
def test_solve_bvp_with_an_eigenvalue_and_a_singular_term():
    def frequency(c):  # of a sphere: y'' + 2 y' / x = -(k / c)² y
        x, singular = np.linspace(0, 1, 9), np.array([[0.0, 0.0], [0.0, -2.0]])
        equation = lambda x, y, p: np.vstack([y[1], -((p[0] / c) ** 2) * y[0]])
        ends = lambda left, right, p: np.array([left[1], right[0], left[0] - 1])
        return solve_bvp(equation, ends, x, [1 - x, -x], [4.0], singular, tol=1e-6).p[0]

    assert ut.value_and_grad(frequency)(1.5) == pytest.approx((frequency(1.5), np.pi))


@slow
@pytest.mark.parametrize("kind", [integrate.RK45, integrate.BDF])
def test_a_stepping_class_at_rest(kind):
    def f(a):
        slope = lambda t, y: np.array([-0.1 * y[0], -y[1] + a * np.sin(5 * t)])
        solver = kind(slope, 0, [1.0, 0.0], 4, rtol=1e-6, atol=1e-9)
        while solver.status == "running":
            solver.step()
        assert isinstance(solver, kind)
        return np.array([solver.y[1], solver.dense_output()(solver.t)[1], solver.y[0], solver.nfev])

    wanted = (np.sin(20) - 5 * np.cos(20) + 5 * np.exp(-4)) / 26
    value, slopes = ut.jvp(f, (0.0,), (1.0,))
    assert np.array_equal(value, f(0.0))
    assert slopes == pytest.approx([wanted, wanted, 0, 0], rel=1e-4)
