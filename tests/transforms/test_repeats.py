"""A helper that is called many times is compiled once, and nothing else changes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient
from undertow.ir.subroutines import called_from, walk_with_callees
from undertow.runtime import dispatch
from undertow.transforms.optimise import repeats

START = np.linspace(0.1, 0.9, 6)


def smooth(u, w, k):
    v = np.sin(u) * w
    v = v + np.tanh(u[::-1]) / (k + 2)
    return v / (1 + v * v)


def in_place(u, w, k):
    u[1:] += 0.1 * np.sin(u[:-1] * w[1:])
    u[k % 3 + 2] *= np.cos(w[0])
    return u


def looping(u, w, k):
    for _ in range(20):
        u = u + 0.05 * np.sin(u * w)
    return u


def branching(u, w, k):
    return np.sin(u) * w if u.sum() > 2.137 + 0.1 * k else np.exp(u * w) / 2


def viewing(u, w, k):
    table = np.tanh(np.outer(u, w) + np.array([0.5, 0, 1, 0, 0, 0])[: len(u)].sum())
    return table[::-1, 1]


def masking(u, w, k):
    large = u[u > 0.3]
    return np.sin(u + w) * np.exp(-large.sum() / 9) + 0.2


HELPERS = smooth, in_place, looping, branching, viewing, masking


def chain(helper, calls=7):
    def unrolled(x):
        u, w = x.copy(), 1 - x * x / 2
        for k in iter(list(range(calls))):
            u = helper(u, w, k)
        return np.sum(u * u)

    return unrolled


@pytest.fixture
def eagerly(monkeypatch):
    monkeypatch.setattr(repeats, "_saves_enough", lambda count, *_: count > 1)


@pytest.mark.parametrize("helper", HELPERS)
def test_the_gradient_of_a_chain(helper, backend, eagerly, compilations):
    f = chain(helper)
    gradient = ut.value_and_grad(f, backend=backend)
    for x in (START, START[:5].copy(), START[2:].copy() + 0.3)[: 2 if helper is in_place else 3]:
        value, found = gradient(x)
        assert_allclose(value, f(x), rtol=1e-12)
        assert_allclose(found, finite_gradient(f, [x]), atol=1e-7)
    assert all(called_from(function) for function, _ in compilations)


@pytest.mark.parametrize("helper", HELPERS)
def test_higher_derivatives_are_those_of_the_code_in_place(helper, monkeypatch):
    def derivatives():
        f, v = chain(helper, 3), np.cos(7 * START)
        jet = ut.jet(f, (START,), ([v, v],), backend="eager")[1]
        return [*ut.hvp(f, (START,), (v,), backend="eager")[0], *jet]

    expected = derivatives()
    monkeypatch.setattr(repeats, "_saves_enough", lambda count, *_: count > 1)
    dispatch._dispatcher.cache_clear()
    assert_allclose(derivatives(), expected, rtol=1e-10, atol=1e-12)


def test_sixteen_calls_have_the_slow_functions_of_one(compilations):
    for calls in (1, 16):
        ut.grad(chain(smooth, calls), backend="native")(np.ones(100 + calls))
    one, sixteen = (
        sum(op.primitive.name in ("sin", "cos", "tanh") for op in walk_with_callees(function))
        for function, _ in compilations
    )
    assert sixteen == one


def test_a_helper_that_reads_little_of_a_large_array_stays_in_place(eagerly, compilations):
    def term(x, k):
        return np.sin(x[k]) * np.exp(x[k + 1])

    ut.grad(lambda x: sum(term(x, k) for k in iter([*range(9)])), backend="native")(np.ones(999))
    assert not called_from(compilations[0][0])


def test_kinks_that_cancel_in_a_helper(backend, eagerly):
    def softplus(z):
        return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))

    gradient = ut.grad(lambda x: np.sum(softplus(x) + softplus(2 * x)), backend=backend)
    assert_allclose(gradient(np.zeros(3)), 1.5)


def test_a_zero_beats_an_infinity_in_a_helper(backend, eagerly):
    def safe_root(x):
        return np.where(x > 1, np.sqrt(x) * np.log(x), x)

    with np.errstate(all="ignore"):
        gradient = ut.grad(lambda x: np.sum(safe_root(x) + safe_root(2 * x)), backend=backend)
        assert_allclose(gradient(np.array([0.0, -1.0])), 3)


def test_a_helper_whose_result_is_unused_still_raises(backend, eagerly):
    def pick(x, places):
        return np.sin(x[places]) * np.cos(x)

    def f(x, a, b):
        pick(x, a), pick(x, b)
        return x.sum()

    with pytest.raises(IndexError):
        ut.grad(f, backend=backend)(np.ones(3), np.arange(3), np.arange(1, 4))


def test_a_root_is_exact_across_a_call(eagerly):
    def gap(radius, x):
        return (radius * radius - x * x) * np.exp(x)

    radii = np.linspace(0.1, 3, 50)
    f = ut.jit(lambda r, x: np.sqrt(gap(r, x)) + np.sqrt(gap(2 * r, 2 * x)), backend="native")
    assert not f(radii, radii.copy()).any()
