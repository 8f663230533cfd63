"""Solves without a derivative, against SciPy's."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from tests.ode.models import (
    RATES,
    ROBERTSON,
    decay,
    falling,
    ground,
    lotka_volterra,
    robertson,
)
from undertow.ode import solve_ivp

slow = pytest.mark.slow


def both(*args, **options):
    return solve_ivp(*args, **options), integrate.solve_ivp(*args, **options)


@pytest.mark.parametrize(
    "method", ["RK45", pytest.param("RK23", marks=slow), pytest.param("DOP853", marks=slow)]
)
def test_explicit_methods_take_scipy_s_steps(method):
    def solved(start, y0, **options):
        return both(
            lotka_volterra, (start, 0), y0, method, args=(RATES,), dense_output=True, **options
        )

    ours, theirs = solved(10, [1, 1])
    assert len(ours.t) == len(theirs.t)
    assert_allclose(ours.t[:2], theirs.t[:2], rtol=1e-14)
    # An error estimate cancels to a millionth of its terms, and each step passes its rounding on:
    # one ulp in y0 moves SciPy's own last DOP853 steps by 1e-7. So each step starts from SciPy's.
    for t, y, size in zip(theirs.t, theirs.y.T, -np.diff(theirs.t)):
        for first_step in (min(3 * size, t), size):  # the first is mostly rejected
            a, b = solved(t, y, first_step=first_step)
            assert_allclose(np.diff(a.t[:3]), np.diff(b.t[:3]), rtol=1e-9)
        assert_allclose(a.y[:, 1], b.y[:, 1], rtol=1e-12)
        for times in (t - size / 3, t - size * np.array([0.9, 0.1, 0.5])):
            assert_allclose(a.sol(times), b.sol(times), rtol=1e-12, strict=True)
    np.testing.assert_array_equal(ours.sol(ours.t[::-1]), ours.y[:, ::-1])
    assert (ours.success, ours["status"], ours.message) == (True, 0, theirs.message)


@pytest.mark.parametrize("method", ["Radau", pytest.param("LSODA", marks=slow)])
def test_a_stiff_problem_takes_few_steps(method):
    options = {"args": (ROBERTSON,), "rtol": 1e-6, "atol": 1e-10, "t_eval": [1, 100, 1e5]}
    ours, theirs = both(robertson, (0, 1e5), [1, 0, 0], method, **options)
    assert_allclose(ours.y, theirs.y, rtol=2e-5)
    assert ours.nfev < 3 * theirs.nfev and ours.njev > 0


def test_rk4_has_order_four():
    errors = []
    for step in (0.1, 0.05):
        found = solve_ivp(decay, (0, 1), [1], "RK4", args=(2.0,), max_step=step)
        assert len(found.t) == round(1 / step) + 1
        errors.append(found.y[0, -1] - np.exp(-2))
    assert 15 < errors[0] / errors[1] < 18


def test_events_are_counted_and_the_third_ends_the_solve():
    def prey(t, y, p):
        return y[0] - 2

    def predators(t, y, p):
        return y[1] - 2

    prey.direction, predators.terminal = 1, 3
    options = {"events": [prey, predators], "args": (RATES,), "t_eval": np.arange(11)}
    ours, theirs = both(lotka_volterra, (0, 10), [1, 1], **options)
    assert (ours.status, ours.message) == (1, theirs.message)
    ours = pickle.loads(pickle.dumps(ours))
    for name in ("t_events", "y_events", "y"):
        for a, b in zip(ours[name], theirs[name], strict=True):
            assert_allclose(a, b, atol=1e-9, strict=True)


@slow
def test_scipy_s_other_forms_of_call():
    for fun, y0, options in [
        (lambda t, y: 2j * y, [1 + 0j, 2j], {}),
        (lambda t, y: -y[0], [1], {"first_step": 0.01, "max_step": 0.3}),
        (lambda t, y: -y * np.array([[1], [2]]), [1, 1], {"vectorized": True, "atol": [1e-3, 0]}),
    ]:
        ours, theirs = both(fun, (0, 3), y0, **options)
        assert_allclose(ours.y, theirs.y, atol=1e-10, strict=True)
    ours, theirs = both(falling, (0, np.inf), [5, 0], events=ground, args=(9.8,))
    assert_allclose(ours.t, theirs.t)
    assert solve_ivp(decay, (1, 1), [3], args=(1.0,)).y.tolist() == [[3, 3]]


def troubled(t, y, power, rate, end):
    return y**power * rate + 0 * np.sqrt(end - t)


@pytest.mark.parametrize(
    "args, words",
    [
        ((2.0, 1.0, 9.0), "t = 0.9999.*spacing"),
        ((1.0, 1.0, 1.25), "t = 1.25: .*NaN"),
        ((1.0, -1e7, 9.0), "t = 0.000.*max_steps"),
    ],
)
def test_a_failure_says_how_far_it_got(args, words):
    found = solve_ivp(troubled, (0, 2), [1], t_eval=[0, 1.5], args=args, max_steps=1000)
    assert (found.success, found.status, found.t.tolist(), found.y.shape) == (
        False,
        -1,
        [0],
        (1, 1),
    )
    assert re.search(words, found.message)


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"method": "Euler"}, ValueError, "`method` must be one of"),
        ({"method": "RK4"}, ValueError, "max_step"),
        ({"adjoint": "reverse"}, ValueError, "`adjoint` must be one of"),
        ({"adjoint": "discrete", "checkpoint_every": 5}, ValueError, "needs one of the adjoints"),
        ({"checkpoint_every": 0}, ValueError, "positive number of steps"),
        ({"t_eval": [0, 2]}, ValueError, "not within"),
        ({"t_eval": [1, 0]}, ValueError, "not properly sorted"),
        ({"y0": [[1.0]]}, ValueError, "1-dimensional"),
        ({"y0": [np.nan]}, ValueError, "must be finite"),
        ({"atol": [1e-6, 1e-6]}, ValueError, "wrong shape"),
        ({"max_step": 0}, ValueError, "must be positive"),
        ({"args": 2.0}, TypeError, "must be a tuple"),
        ({"args": (np.ones(3),)}, ValueError, "must return 1 numbers"),
        ({"args": (1j,)}, TypeError, "must be complex too"),
        ({"tolerance": 1e-3}, TypeError, "unexpected keyword"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        solve_ivp(decay, **{"t_span": (0, 1), "y0": [1.0], "args": (1.0,), **options})
