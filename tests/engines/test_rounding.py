"""Where the last bits decide a root, a comparison or an index, they are NumPy's."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from tests.support import in_parts, numbers
from undertow.engines.cpu import engine

RADII = np.linspace(0.5, 2, 60).tolist()


def half_disc(r):
    x = np.linspace(-r, r, 11)
    return np.trapezoid(np.sqrt(r**2 - x**2), x)


def through_memory(r):
    x, rest = np.linspace(0, r, 9), np.zeros(9)
    for i in range(9):
        rest[i] = r * r
        rest[i] -= x[i] * x[i]
    return np.sum(rest**0.25)


def through_a_list(r):
    rests = []
    for x in np.linspace(0, r, 9):
        rests.append(r * r - x * x)
    return np.sum(np.sqrt(np.array(rests)))


def distances(r):
    p = r * np.array([0.1, 0.7, 1.3, 0.3])
    s = p * p
    return np.sum(np.sqrt(s[:, None] + s - 2 * p[:, None] * p))


def pendulum(r):
    return np.sum(np.sqrt(np.cos(np.linspace(0, r, 16)) - np.cos(r)))


def cone(r):
    return np.sum(np.cos(np.linspace(0, r, 16)) >= np.cos(r))


def cell(r):
    x = 0.1 * r * np.arange(20.0) + 0.3 * r
    return np.sum(np.arange(40.0)[(x / (0.1 * r)).astype(int)])


def inside(r):
    p = r * np.array([[0.6, 0.8, 0], [0.28, 0, 0.96], [0.36, 0.48, 0.8], [0.8, 0.48, 0.36]])
    return np.sum(np.arange(1.0, 5) * (np.sum(p * p, axis=1) <= r * r))


def steps(r):
    total = 0.0
    for h in np.full(100, r / 100):
        total += h
    return math.floor(total / r)


def pole(r):
    return np.sum(np.arctan(-1 / (r * r - np.linspace(0, r, 5) ** 2)))


def cubes(r):
    return np.sign(r**3 - math.pow(r, 3 + 0 * r)) + np.sign(r**-2 - math.pow(r, -2 + 0 * r))


@pytest.mark.parametrize(
    "f",
    [
        half_disc,
        through_memory,
        through_a_list,
        distances,
        pendulum,
        cone,
        cell,
        inside,
        steps,
        pole,
        cubes,
    ],
)
def test_an_edge_is_met_as_in_a_plain_call(f):
    compiled = ut.jit(f, backend="native")
    with np.errstate(divide="ignore"):
        assert_allclose([compiled(r) for r in RADII], [f(r) for r in RADII], rtol=1e-13)


def test_a_reverse_sweep_takes_the_forward_sweep_s_branches():
    def f(w, r, x):
        total = 0.0
        for i in range(len(x)):
            gap = r * r - x[i] * x[i]
            total += w[i] * gap + w[i] * (gap == 0)
        return total

    for r in RADII:
        gradient = ut.grad(f, backend="native")(np.ones(2), r, np.array([r, -r]))
        assert_array_equal(gradient, [1, 1])


def rests(r, x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = r * r - x[i] * x[i]
    return out


def test_python_gets_every_bit_from_a_compiled_part():
    def f(c, r, x):
        eval("0")
        return c * np.sum(np.sqrt(rests(r, x)))

    for r in RADII[:8]:
        x = np.linspace(0, r, 20_000)
        assert_allclose(ut.grad(in_parts(f))(1.0, r, x), np.sum(np.sqrt(r * r - x * x)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_whole_powers_are_rounded_once_where_it_shows(dtype):
    def f(x, bounds):
        return np.stack([x**3, x**6, x**13, x**-2, x**-7]) == bounds

    x = (numbers(200) * np.resize([1, -7], 200)).astype(dtype)
    exact = [[float(Fraction(float(y)) ** n) for y in x] for n in (3, 6, 13, -2, -7)]
    x[:3] = 0, np.inf, 1e-30
    bounds = np.array(exact, dtype)
    bounds[:, 0], bounds[:, 1] = [0, 0, 0, np.inf, np.inf], [np.inf, np.inf, np.inf, 0, 0]
    assert np.delete(ut.jit(f, backend="native")(x, bounds), 2, axis=1).all()


def test_what_reaches_no_edge_is_still_fused_and_reordered(compilations):
    def length(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i]
        return np.sqrt(total) + np.sum(x * x - 2 * x)

    ut.grad(length, backend="native")(numbers(100))
    text, *_ = engine.lower(compilations[0][0], [True])
    assert "fadd contract reassoc" in text
    assert "fadd double" not in text
    assert "fsub double" not in text
