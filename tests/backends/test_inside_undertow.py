"""An operator with another backend, called by a function that undertow is capturing."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special

import undertow as ut
from tests.support import numbers


def cubes(x, scale):
    return torch.sum(scale * x**3)


def descend(x, scale):
    for _ in range(20):
        x = x - 0.01 * ut.grad(cubes, backend="torch")(x, scale)
    return np.sum(x)


def descend_by_hand(x, scale):
    for _ in range(20):
        x = x - 0.03 * scale * x**2
    return np.sum(x)


def test_a_gradient_in_a_loop(way):
    args = numbers(3), numbers(3, seed=1)
    assert way(ut.jit, descend)(*args) == pytest.approx(descend_by_hand(*args))
    wanted = ut.grad(descend_by_hand, (0, 1), backend="eager")(*args)
    assert_allclose(way(ut.grad, descend, (0, 1))(*args), wanted)


def test_products(way):
    def products(x, v):
        value, pullback = ut.vjp(torch.sin, x, backend="torch")
        return value, pullback(v)[0], ut.jvp(special.erf, (x,), (v,), backend="finite")[1]

    x, v = numbers(3), numbers(3, seed=1)
    wanted = np.sin(x), np.cos(x) * v, 2 / np.sqrt(np.pi) * np.exp(-x * x) * v
    assert_allclose(way(ut.jit, products)(x, v), wanted)


def test_a_pullback_from_outside(way):
    x = numbers(3)
    pullback = ut.vjp(torch.sin, x, backend="torch")[1]
    assert_allclose(way(ut.grad, lambda v: np.sum(pullback(v)[0]))(x), np.cos(x))


@pytest.mark.parametrize("backend", ["torch", "finite"])
def test_a_differentiated_value_in_a_closure_is_never_dropped(backend):
    def f(scale):
        return ut.grad(lambda x: scale * x * x, backend=backend)(3.0)

    try:
        assert ut.grad(f)(2.0) == pytest.approx(6)
    except ut.UnsupportedError as error:
        assert "argument" in error.fix
