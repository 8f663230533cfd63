"""Draws that are made ahead of their loops give a plain call's numbers, and leave its state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow.runtime import bulk_draws


def paths(p, rng, count):
    total = 0.0
    for _ in range(count):
        s = 1.0
        for _ in range(count + 3):
            s *= 1 + 0.01 * p[0] + rng.normal(0.0, p[1]) * rng.standard_normal()
        total += s + rng.standard_normal((2, 3))[1, 0] * p[0]
    return total * rng.normal()


def until_it_is_large(p, rng, count):
    s = p[0]
    for _ in range(40 * count):
        s += p[1] * rng.uniform()
        if s > 3:
            return len(str(count)) * s * rng.random() * sorted([float(count), 1.0])[0]
    return s


def raises_on_the_way(p, rng, count):
    s = p[0]
    for _ in range(40 * count):
        s += p[1] * rng.random()
        if s > 20:
            raise ValueError
    return s


def mixed(p, rng, count):
    s = p[0]
    for _ in range(10 * count):
        s += p[1] * rng.normal() * rng.random()
    return s


def at_a_kink(p, rng, count):
    s, z = 0.0, p[0] - 0.5
    for _ in range(10 * count):
        s += (max(z, 0.0) + min(z, 0.0) + p[1]) * rng.normal()
    return s


def outcome(f, *args):
    try:
        return f(*args)
    except ValueError:
        return None


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("f", [paths, until_it_is_large, raises_on_the_way, mixed, at_a_kink])
def test_numbers_gradient_and_state(f, make):
    p, derivative = np.array([0.5, 0.2]), ut.value_and_grad(f)
    for count in (3, 3, 9, 0, 5):
        ours, plain = make(count), make(count)
        found, wanted = outcome(derivative, p, ours, count), outcome(f, p, plain, count)
        assert ours.normal() == plain.normal()
        assert (found is None) == (wanted is None)
        if found is not None:
            ends = [[f(p + h, make(count), count) for h in (e, -e)] for e in 1e-6 * np.eye(2)]
            assert_allclose(found[0], wanted, 1e-12)
            assert_allclose(found[1], np.subtract(*np.transpose(ends)) / 2e-6, 1e-6, 1e-8)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_python_is_called_once_for_each_nest(make, monkeypatch):
    calls, results = [], bulk_draws._BulkDraw.results
    monkeypatch.setattr(bulk_draws._BulkDraw, "results", lambda *x: calls.append(1) or results(*x))
    gradient = ut.grad(paths)
    for count in (20, 30):
        gradient(np.array([0.5, 0.2]), make(0), count)
    assert len(calls) == 4


def test_numpy_s_own_generator_and_a_seeded_one():
    def walk(p):
        np.random.seed(3)
        s = np.zeros(3)
        for _ in range(50):
            s = np.sin(s) + p * np.random.randn(3) + np.random.normal()
        return s.sum()

    def seeded(p):
        return paths(np.array([p, p]), np.random.default_rng(1), 30)

    for f in (walk, walk, seeded, seeded):
        value, slope = ut.value_and_grad(f)(0.1)
        after = np.random.rand()
        assert_allclose(value, f(0.1), 1e-12)
        assert f is seeded or after == np.random.rand()
        assert_allclose(slope, (f(0.1 + 1e-7) - f(0.1 - 1e-7)) / 2e-7, 1e-5)
