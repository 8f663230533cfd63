"""Ctrl-C stops compiled loops of every form, and cutting a loop into strips changes no result."""

import functools
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import check, numbers
from undertow.engines.llvm import interrupts


def scalar_recurrence(x, n):
    y = x[0]
    for _ in range(n):
        y = np.sin(y) + 0.5
    return y


def vectorised_sum(x, n):
    total = 0.0
    for i in range(n):
        total += np.exp(-x[0] * i)
    return total


def until_far(x, n):
    y = x[0]
    while y < n:
        y += 1.0
    return y


def short_loops_nested(x, n):
    total, side = 0.0, int(n**0.25)
    for i in range(side):
        for j in range(side):
            for k in range(side):
                for m in range(side):
                    total = 0.5 * total + x[0] * (i + j + k + m)
    return total


def array_steps(x, n):
    u = x.copy()
    for _ in range(n):
        u[1:] = np.tanh(u[:-1]) + x[1:]
    return u.sum()


def work_in_a_branch(x, n):
    u = np.zeros(20_000)
    for i in range(n):
        if i % 2:
            u[: 10_000 + i % 7] += np.sin(u[: 10_000 + i % 7] + x[0])
    return u.sum()


LOOPS = (
    scalar_recurrence,
    vectorised_sum,
    until_far,
    short_loops_nested,
    array_steps,
    work_in_a_branch,
)


@pytest.fixture
def press_ctrl_c():
    """Python's own handler for Ctrl-C runs once the process has used this much processor time."""
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    yield functools.partial(signal.setitimer, signal.ITIMER_PROF)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, before)


def slope(f, x, n):
    return ut.jvp(f, (x, n), (np.ones_like(x), None), backend="native")[1]


@pytest.mark.parametrize("f", LOOPS)
def test_a_loop_that_would_run_for_days_stops(f, press_ctrl_c, compilations):
    x = numbers(50)
    _, before = slope(f, x, 16), slope(f, x, 81)  # now the count is a run-time value
    compiled = len(compilations)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(0.02)
        slope(f, x, 10**15)
    assert len(compilations) == compiled  # so it was the loop that stopped, not the compiler
    assert slope(f, x, 81) == before


def breaks_early(x, n):
    kept = []
    for i in range(n):
        kept.append(x[i % 3] * i)
        if i == 70:
            break
    return np.sum(np.array(kept) ** 2)


@pytest.mark.parametrize("f", [*LOOPS, breaks_early])
def test_tiny_strips_give_the_same_gradient(f, monkeypatch):
    monkeypatch.setattr(interrupts, "STRETCH", 60)
    monkeypatch.setattr(interrupts, "LIGHT", 20)
    x = numbers(3)
    check(f, x, 101, backend="native", modes=["reverse"])
    assert_allclose(ut.jit(f, backend="native")(x, 101), f(x, 101))
