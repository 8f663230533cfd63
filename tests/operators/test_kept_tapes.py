"""A pullback goes back over what its call kept, as often as it is asked to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers
from undertow.ir import arithmetic
from undertow.runtime import outcomes
from undertow.transforms import pipeline
from undertow.transforms.autodiff import halves

SLOW = {arithmetic.UFUNCS[f] for f in (np.sin, np.cos, np.exp, np.tanh)}


def straight(x):
    return np.exp(-(x[1:] ** 2)) * x[:-1] + np.sin(x[1:])


def network(x):
    a = np.cos(np.outer(np.arange(len(x)), np.arange(len(x))))
    return np.tanh(a @ np.tanh(a @ x))


def in_place(x):
    for _ in range(30):
        x[1:-1] += 0.1 * np.sin(x[2:] - x[:-2]) * np.exp(-(x[1:-1] ** 2))
    return x * x


def until_small(x):
    u = x + 2.0
    while np.max(np.abs(u)) > 0.3:
        u = 0.8 * np.sin(u) * np.exp(-u * u)
    return u


def scalars(x):
    s = x[0]
    for i in range(1, len(x)):
        s = np.sin(s * x[i]) if x[i] > 0 else np.tanh(s + x[i])
    return s * x


def masked(x):
    y = np.exp(x[x > 0])
    for _ in range(20):
        y = np.sin(y) + np.tanh(y)
    return y


def swapping(x):
    a, b = x.copy(), np.zeros_like(x)
    for _ in range(20):
        b[:] = np.sin(a)
        a, b = b, a
    return a


def summed(x):
    y, total = np.exp(np.sin(x)), 0.0
    for i in range(len(x)):
        total += y[i] * x[i]
    return total


SPARED = [straight, network, in_place, until_small, scalars, masked, summed]


@pytest.fixture(autouse=True)
def any_gain(monkeypatch):
    monkeypatch.setattr(halves, "KEPT_OBJECT", 0)
    monkeypatch.setattr(halves, "KEPT_ELEMENT", 0)


@pytest.mark.parametrize("f", [*SPARED, swapping])
def test_it_is_the_adjoint_on_each_call_whatever_happens_to_the_inputs(f, backend, monkeypatch):
    monkeypatch.setattr(outcomes, "replay", None)
    points = [numbers(n, seed=n + k) - 0.5 for k, n in enumerate([24, 24, 17, 31])]
    given = [x.copy() for x in points]
    kept = [ut.vjp(f, x, backend=backend) for x in given]
    for x, argument, (value, pullback) in zip(points, given, kept):
        assert_allclose(value, f(changed := x.copy()), atol=1e-12)
        assert_allclose(argument, changed)
        argument[:] = np.nan
        v, h = numbers(len(x), seed=1), 1e-6
        slope = (f(x + h * v) - f(x - h * v)) / (2 * h)
        for seed in range(2):
            weights = numbers(np.size(value), seed=seed).reshape(np.shape(value))
            assert_allclose(pullback(weights)[0] @ v, np.sum(weights * slope), 1e-6, 1e-9)


@pytest.mark.parametrize("f", SPARED)
def test_no_costly_step_is_repeated(f):
    pullback = ut.vjp(f, numbers(24) - 0.5)[1]
    assert not pullback.executable.derived(pipeline.backward_half).has(*SLOW)


def test_a_tape_that_costs_more_than_its_steps_is_not_kept(monkeypatch):
    def cheap(x):
        for _ in range(500):
            x = x - 0.01 * x * x
        return x

    monkeypatch.undo()
    pullback = ut.vjp(cheap, x := numbers(100))[1]
    assert sum(map(np.size, pullback.outcome.tape)) < 2 * x.size


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.sin(np.maximum(x, 0) + np.minimum(x, 0)), [1, np.cos(1)]),
        (lambda x: np.cos(np.sqrt(x)), [-0.5, -np.sin(1) / 2]),
    ],
    ids=["kinks that cancel", "zero times infinity"],
)
def test_a_special_point_is_settled(f, expected, backend):
    for _ in range(3):
        ut.vjp(f, np.array([0.5, 1.0]), backend=backend)[1](np.ones(2))
        pullback = ut.vjp(f, np.array([0.0, 1.0]), backend=backend)[1]
        assert_allclose(pullback(np.ones(2))[0], expected, atol=1e-7)


def test_the_tape_of_another_forward_half_is_not_used():
    x = numbers(8)
    pullback = ut.vjp(lambda x: np.sin(x), x)[1]
    *kept, signature = pullback.outcome.tape
    pullback.outcome.tape = [kept[0], *(0 * y for y in kept[1:]), signature + 1]
    assert_allclose(pullback(np.ones(8))[0], np.cos(x))
