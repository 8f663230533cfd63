"""Recursion and unrolling that do not end meet a stated limit, and the next call works."""

import itertools

import numpy as np
import pytest
from scipy.integrate import quad

import undertow as ut
from undertow.capture.staging import control, staged


def descend(x):
    return x if x < 1 else 2 * descend(x - 1)


def test_runaway_recursion_is_a_recursion_error():
    gradient = ut.grad(descend)
    with pytest.raises(RecursionError) as caught:
        gradient(1e30)
    assert "setrecursionlimit" in caught.value.__notes__[0]
    assert gradient(3.5) == 8


def test_recursion_on_data_states_its_limit_when_it_must_compile():
    def f(x):
        return quad(lambda t: descend(x * t), 0, 1)[0]  # a solver has to see every operation

    with pytest.raises(ut.UnsupportedError, match=f"more than {control.MOST_NESTED} deep"):
        ut.grad(f, backend="native")(3.5)


LEAVES = []


def doubling(x, depth):
    """Its effect keeps it from becoming a subroutine."""
    LEAVES[:] = [depth]
    return x if depth == 0 else doubling(x * 0.25, depth - 1) + doubling(x * 0.75, depth - 1)


def endless(x, depth):
    for _ in itertools.cycle((1, 2)):
        x = x * 0.5
    return x


@pytest.mark.parametrize("f", [doubling, endless])
@pytest.mark.parametrize(
    "limit", [500, pytest.param(staged.MOST_OPERATIONS, marks=pytest.mark.slow)]
)
def test_unrolling_states_its_limit(f, limit, monkeypatch):
    monkeypatch.setattr(staged.StagingTrace, "most_operations", limit)
    ut.runtime.dispatch._dispatcher.cache_clear()
    with pytest.raises(ut.UnsupportedError) as caught:
        ut.grad(f, backend="native")(1.0, 40)
    assert f"over {limit:,} operations" in caught.value.cause


def test_python_runs_what_is_too_long_to_unroll(monkeypatch):
    monkeypatch.setattr(staged.StagingTrace, "most_operations", 100)
    assert ut.grad(doubling)(1.0, 7) == pytest.approx(1)


def test_an_operation_on_arrays_counts_for_more_when_a_loop_unrolls(monkeypatch):
    def f(x):
        terms = {}
        for k in range(30):  # each trip needs its number as a key
            terms[k] = np.sin(k + x)
        return np.sum(terms[7])

    monkeypatch.setattr(control, "MOST_UNROLLED", 300)
    assert ut.grad(f, backend="native")(1.0) == pytest.approx(np.cos(8))
    with pytest.raises(ut.UnsupportedError):
        ut.grad(f, backend="native")(np.ones(3))
    assert ut.grad(f)(np.ones(3)) == pytest.approx(np.cos(8))
