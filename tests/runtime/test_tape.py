"""Code that does not compile is recorded on a tape, with the same results."""

import heapq
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient
from undertow.runtime import dispatch
from undertow.runtime.tape import machine, rows
from undertow.tracing.trace import NOT_COMPILED


@pytest.fixture(params=["machine", "operations"], autouse=True)
def way(request, monkeypatch):
    """However short a tape is, it is run by the machine, or else never."""
    is_machine = request.param == "machine"
    monkeypatch.setattr(rows, "SHORTEST_RUN", 1 if is_machine else math.inf)
    monkeypatch.setattr(rows, "MACHINE_COST", 0)
    monkeypatch.setattr(dispatch.CompiledParts, "run", lambda *_: NOT_COMPILED)
    monkeypatch.setattr(dispatch.Variants, "should_stage", lambda self: False)
    dispatch._dispatcher.cache_clear()
    yield request.param
    dispatch._dispatcher.cache_clear()


def check(f, *points):
    for p in np.array(points or [[0.31, 0.43], [0.27, 0.61]]):
        value, gradient = ut.value_and_grad(f)(p.copy())
        assert type(value) is type(f(p.copy()))
        assert_allclose(value, f(p.copy()), rtol=1e-13)
        assert_allclose(gradient, finite_gradient(f, (p,)), rtol=1e-5, atol=1e-8)
        _, slope = ut.jvp(f, (p.copy(),), (np.array([1.0, -2.0]),))
        assert_allclose(slope, gradient @ [1.0, -2.0], rtol=1e-11)


def every_function(p):
    x, y, total = p[0], float(p[1]), 0.0
    for name in machine.UNARY:
        total += getattr(np, name)(x + (name == "arccosh"))
    total += math.asin(y) * math.fabs(-x) + math.hypot(x, y) + np.arctan2(y, x) + (7 * y) % x
    return total + (-x) ** 3 + (-y) ** 4 + x**y + 2**y + y**2 + max(x, y) - np.minimum(x, 0.3)


def in_python_floats(p):
    a, b = float(p[0]), float(p[1])
    return -a / b + math.exp(a) * 3 - True


def events(p):
    queue, total = [(p[0] * (1.5 + math.sin(k)), k) for k in range(8)], 0.0
    heapq.heapify(queue)
    for k in range(40):
        time, who = heapq.heappop(queue)
        total += time * time
        heapq.heappush(queue, (time + p[1] * (1.1 + math.cos(k)), who))
    return total


def through_views(p):
    grid = np.zeros((4, 5))
    flat, column = grid.reshape(-1), grid[::-1, 2]
    for k in range(30):
        grid[k % 4, -1 - k % 5] += p[0] * flat[(7 * k) % 20] + np.sin(p[1] * k)
        column[k % 4] = column[k % 3] * 0.5 if k % 7 else 1.0
        if k % 10 == 9:
            grid[1:] += 0.1 * grid[:-1] * p[1]
    return np.sum(grid**2)


def into_its_argument(p):
    old = p[0]
    p[0] = p[1] * old
    p[1] = p[0] + p[1]
    return old * p[0] * np.sum(p * p)


def small_arrays(p):
    u, matrix = np.linspace(0.1, 1, 6) * p[0], np.eye(6) * 0.3 + 0.01
    for k in range(6):
        v = u if k % 2 else u * u
        u = matrix @ u + np.sin(u) * p[1] * v - np.sum(u[1:] * u[:-1]) / (k + 5) + u * (k - 1)
        u = u / (1 + u**2) + u[::-1] ** 3 / 9
        matrix[0, k] += 0.1
    return u.sum()


def writes_through_a_repeated_view(p):
    u = np.ones(5) * p[0]
    for k in range(4):
        tail = u[1:]
        tail[k] = tail[k] * p[1]
        u = u * u[::-1]
    return np.mean(u)


def with_an_inner_derivative(p):
    scale = p[0] * p[1] + 1
    slope = ut.grad(lambda x: np.sin(x * scale) * x)(p[0] * 2)
    return slope * scale + p[1] * p[1]


@pytest.mark.parametrize(
    "f",
    [
        every_function,
        in_python_floats,
        events,
        through_views,
        into_its_argument,
        small_arrays,
        writes_through_a_repeated_view,
    ],
)
def test_against_finite_differences(f):
    check(f)


def test_an_inner_derivative_sees_numbers_from_the_tape():
    p = np.array([0.31, 0.43])
    expected = finite_gradient(with_an_inner_derivative, (p,))
    assert_allclose(ut.grad(with_an_inner_derivative)(p), expected, rtol=1e-6)


def test_a_long_tape_is_a_few_operations(way):
    def f(p):
        total = 0.0
        for k in range(200):
            total = total * 0.9 + math.sin(p[0] * k) if total < 3.5 else total - p[1]
        return total

    lines = ut.explain(f, np.array([0.31, 0.43]), ir=True).ir["Captured IR"].count("\n")
    assert lines < 30 if way == "machine" else lines > 500


def test_chaos_stays_on_its_path():
    def f(x):
        logarithm = 0.0
        for _ in range(300):
            logarithm += math.log(abs(3.9 * math.pi / 4 * np.cos(math.pi * ut.stop_gradient(x))))
            x = 3.9 / 4 * np.sin(math.pi * x)
        return x, logarithm

    slope, logarithm = ut.grad(f, has_aux=True)(0.3)
    assert_allclose(math.log(abs(slope)), logarithm)


@pytest.mark.parametrize(
    "is_small",
    [
        lambda x, p: x == 0,
        lambda x, p: abs(x) < 1e-9,
        lambda x, p: abs(x) <= 1e-9 * p[1],
        lambda x, p: np.less(abs(x), 1e-9 * p[1] * 1),
        lambda x, p: abs((x + 1e6) - p[1] * 2e6) < 5.5,
    ],
)
def test_a_special_arm_has_the_derivative_of_the_function(is_small):
    def f(p):
        x = p[0] * 2 - 1 + 1e-300 * p[0]
        return 1.0 if is_small(x, p) else 1 + x

    assert_allclose(ut.grad(f)(np.array([0.5, 0.5]))[0], 2, rtol=1e-4)


def test_kinks_that_cancel():
    f = lambda x: (max(x, 0.0) - min(-x, 0.0)) / 2 - abs(x) / 2 + math.sqrt(x * x) ** 2
    assert_allclose(ut.grad(f)(0.0), 0.5, atol=1e-7)


def test_a_search_through_data_ends_at_a_special_point():
    def f(p):
        knots, work = [p[1] * k for k in range(6)], 0.0
        for k, knot in enumerate(knots):
            work = work * 0.5 + p[0]
            if abs(knot - p[0]) < 1e-9:
                break
        else:
            return p[0] ** 2
        return knot**2

    assert_allclose(ut.grad(f)(np.array([1.5, 0.5])), [3, 0], atol=1e-6)


def test_an_iteration_ends_without_a_second_call():
    def root(a):
        x = 3.0
        while abs(x * x - a) > 1e-13:
            x -= (x * x - a) / (2 * x)
        return x

    def no_rerun(*_):
        pytest.fail("the call was made again")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch.Dispatcher, "_retraced", no_rerun)
        assert_allclose(ut.grad(root)(2.0), 0.5 / math.sqrt(2))


def test_a_bisection_is_refused():
    def root(a):
        low, high = 0.0, 2.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle - a < 0 else (low, middle)
        return low

    with pytest.raises(ut.UnsupportedError, match="bisection"):
        ut.grad(root)(1.7)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x / (x - x), ZeroDivisionError),
        (lambda x: math.log(-x), ValueError),
        (lambda x: math.exp(1e4 * x), OverflowError),
        (lambda x: (np.ones(2) * x)[2], IndexError),
    ],
)
def test_errors_are_those_of_the_plain_call(f, error):
    with pytest.raises(error):
        ut.grad(f)(0.5)


def test_an_underflow_that_is_trapped():
    def f(x):
        with np.errstate(under="raise"):
            try:
                return np.float64(x) * 1e-200 * 1e-200
            except FloatingPointError:
                return 3 * x

    assert ut.grad(f)(0.5) == 3


def test_a_users_rule_comes_first():
    with ut.rules.Registry():
        ut.rules.overlay(math.sin, override=True)(lambda x: 7.0 * x)
        assert ut.grad(lambda x: math.sin(x * 2))(0.3) == 14
