"""The operators take JAX's arguments and return JAX's results."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers

jax.config.update("jax_enable_x64", True)


def network(xp):
    def loss(params, inputs):
        hidden = inputs
        for weights, bias in params["layers"]:
            hidden = xp.tanh(hidden @ weights - bias)
        return xp.log(xp.exp(params["scale"] * hidden).sum(axis=1)).mean()

    return loss


def arguments(seed):
    layers = [(numbers(n, 3, seed=seed) - 1, numbers(3, seed=seed + n)) for n in (2, 3)]
    return {"layers": layers, "scale": 1.5 + seed}, numbers(4, 2, seed=seed)


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert_allclose(a, b, rtol=1e-11, atol=1e-14)


def test_value_and_grad(backend):
    ours = ut.value_and_grad(network(np), (1, 0), backend=backend)(*arguments(0))
    assert_same(ours, jax.jit(jax.value_and_grad(network(jnp), (1, 0)))(*arguments(0)))


def test_jvp(backend):
    ours = ut.jvp(network(np), arguments(0), arguments(1), backend=backend)
    assert_same(ours, jax.jvp(jax.jit(network(jnp)), arguments(0), arguments(1)))


def test_vjp(backend):
    ours = ut.vjp(network(np), *arguments(0), backend=backend)[1](0.7)
    assert_same(ours, jax.vjp(jax.jit(network(jnp)), *arguments(0))[1](0.7))


def test_hvp(backend):
    gradient = jax.jit(jax.grad(network(jnp), (0, 1)))
    ours = ut.hvp(network(np), arguments(0), arguments(1), backend=backend)
    assert_same(ours, jax.jvp(gradient, arguments(0), arguments(1))[1])


def test_in_place_loop_against_a_functional_one(backend):
    def in_place(rate, u):
        u = u.copy()
        for _ in range(50):
            u[1:-1] += rate * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u**3)

    def functional(rate, u):
        def step(_, u):
            return u.at[1:-1].add(rate * u[1:-1] * jnp.diff(u, 2))

        return jnp.sum(jax.lax.fori_loop(0, 50, step, u) ** 3)

    ours = ut.grad(in_place, (0, 1), backend=backend)(0.1, numbers(20))
    assert_same(ours, jax.grad(functional, (0, 1))(0.1, numbers(20)))
