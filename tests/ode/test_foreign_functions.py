"""A right-hand side in JAX or PyTorch is traced once, and compiled where that is possible."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import undertow as ut
from undertow.backends.jax import Jax
from undertow.backends.torch import Torch
from undertow.ode import solve_ivp
from undertow.rules.black_boxes.sites import Site
from undertow.rules.translation import from_jax, from_torch
from undertow.rules.translation.calls import _ByTool
from undertow.runtime import dispatch

slow = pytest.mark.slow
X = np.array([[0.3, -1.2, 0.7], [1.5, 0.4, -0.6]])


def assigned(x):
    d = torch.zeros_like(x)
    d[0], d[1, 1:] = x[1] * 2, x[0, :2]
    d[1, 0] += x[0, 0]
    return d


IN_TORCH = [
    lambda x: (torch.sin(x) * x.exp() - x.abs().sqrt() / (2 + x.cos())) ** 2,
    lambda x: functional.linear(x, x, x[:, 0]) @ x + torch.mv(x, x[0]).sum() + x[0].dot(x[1]),
    lambda x: functional.relu(x) + functional.elu(x, 0.5) + functional.leaky_relu(x, 0.2),
    lambda x: functional.gelu(x) + functional.gelu(x, approximate="tanh") + functional.silu(x),
    lambda x: functional.softplus(x) + torch.softmax(x, 1) + torch.sigmoid(x) + x.clamp(0, 1),
    lambda x: torch.cat([x.T, x.flip(0).t()], 1)[1:, ::2] + x.mean(1) + x.amax(),
    lambda x: torch.stack(x.unbind(1)[::-1]).cumsum(0) * x.norm() + x[[1, 0]].T,
    lambda x: torch.roll(x, 1, 1) + torch.linalg.cross(x[0], x[1]) + torch.arange(3),
    lambda x: torch.where(x > 0, x, x.detach() * x).unsqueeze(0).expand(2, -1, -1).squeeze(),
    lambda x: torch.add(*x.split([1, 1]), alpha=3) - torch.ones(3) * torch.maximum(x, -x),
    assigned,
]
IN_JAX = [
    lambda x: (jnp.sin(x) * jnp.exp(x) - jnp.sqrt(abs(x)) / (2 + jnp.cos(x))) ** 2,
    lambda x: x @ x.T @ x + jnp.einsum("ij,ij->j", x, x) + jnp.linalg.norm(x),
    lambda x: jax.nn.relu(x) + jax.nn.softplus(x) + jax.nn.gelu(x) + jax.nn.elu(x),
    lambda x: jax.nn.softmax(x) + jax.nn.sigmoid(x) + jnp.clip(x, 0, 1) + jnp.prod(x, 0),
    lambda x: jnp.concatenate([x.T, x[::-1].T], 1)[1:] + x.mean() + jnp.arange(4),
    lambda x: jnp.array([x[0, 1], x[1, -1], 2.0]) + jnp.roll(x, 1, 1) + jnp.cross(*x),
    lambda x: x.at[0].set(x[1] ** 2).at[1, 1:].add(x[0, :2]).at[1, 7].set(9.0),
    lambda x: jnp.pad(x, ((0, 1), (2, 0)), constant_values=3) * jnp.cumsum(x).reshape(3, 2)[2, 1],
    lambda x: jnp.where(x > 0, x, jax.lax.stop_gradient(x) * x) + jnp.split(x, 3, 1)[1],
]


@pytest.mark.parametrize(
    ("backend", "reader", "f"),
    [
        *(pytest.param(Torch(), from_torch, f, marks=slow) for f in IN_TORCH),
        *(pytest.param(Jax(), from_jax, f, marks=slow) for f in IN_JAX),
    ],
)
def test_a_translation_has_the_tool_s_values_and_derivatives(backend, reader, f):
    with backend.scope(True):
        graph = reader.graph_of(lambda x: [f(x)], [backend.asarray(X * 0 + 0.5)])
    assert graph.steps is not None
    dispatch._dispatcher.cache_clear()  # no guard looks into a graph
    wanted = ut.value_and_jacobian(f, backend=backend)(X)
    found = ut.value_and_jacobian(lambda x: graph(x)[0], backend="native")(X)
    for ours, theirs in zip(found, wanted):
        assert_allclose(ours, theirs, 1e-12, 1e-14)


def remaining(rate, fun, vjp):
    return solve_ivp(fun, (0, 2), [3.0], args=(rate,), vjp=vjp, rtol=1e-7).y[0, -1]


@jax.custom_vjp
def doubled_in_jax(x):
    return x


doubled_in_jax.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))


class DoubledInTorch(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, g: 2 * g)


def frozen(t, y, rate):
    with torch.no_grad():
        half = rate / 2
    return -(half + rate / 2) * y


@pytest.fixture
def callers(monkeypatch):
    """The kinds of call into Python that the test has made."""
    seen = set()
    for cls in (_ByTool, Site):
        monkeypatch.setattr(cls, "results", noting(cls.results, seen))
    return seen


def noting(results, seen):
    def noted(self, *operands):
        seen.add(type(self))
        return results(self, *operands)

    return noted


CASES = {  # the function, its tool, the factor on the derivative, and what runs it
    "jax": (lambda t, y, k: -jnp.abs(k) * y, "jax", 1, None),
    "torch": (lambda t, y, k: [-torch.abs(k) * y[0]], "torch", 1, None),
    "unknown to us": (lambda t, y, k: -jnp.linalg.solve(jnp.eye(1) / k, y), "jax", 1, _ByTool),
    "unknown too": (lambda t, y, k: -torch.linalg.solve(torch.eye(1) / k, y), "torch", 1, _ByTool),
    "custom_vjp": (lambda t, y, k: -doubled_in_jax(k) * y, "jax", 2, _ByTool),
    "backward": (lambda t, y, k: -DoubledInTorch.apply(k) * y, "torch", 2, Site),
    "no_grad": (frozen, "torch", 0.5, Site),
    "a branch": (lambda t, y, k: -k * y if y[0] > 0 else y, "torch", 1, Site),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "jax")) for x in CASES])
def test_the_tool_s_own_derivative_is_kept(name, callers):
    fun, tool, factor, caller = CASES[name]
    assert_allclose(ut.grad(remaining)(0.5, fun, tool), factor * -6 / np.e, 1e-6)
    assert callers == {caller} - {None}


@slow
@pytest.mark.parametrize("name", ["jax", "unknown to us", "unknown too"])
def test_second_derivatives(name):
    assert_allclose(ut.hessian(remaining)(0.5, *CASES[name][:2]), 12 / np.e, 1e-5)


@slow
@pytest.mark.parametrize(("tool", "array"), [("jax", np.array), ("torch", torch.tensor)])
def test_what_the_function_reads_is_never_stale(tool, array):
    gain, gradient = array([1.0]), ut.grad(remaining)

    def fun(t, y, rate):
        return -rate * y * gain

    for factor in (1.0, 1.0, 2.0, 3.0):
        gain[0] = factor
        assert_allclose(gradient(0.5, fun, tool), -6 * factor * np.exp(-factor), 1e-6)


@slow
def test_a_module_that_is_being_trained_is_compiled_once(compilations, callers):
    class Decay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(1, 1, bias=False).double()

        def forward(self, t, y):
            return -self.linear(y)

    layer = ut.differentiate_with(Decay(), "torch")
    gradient = ut.grad(lambda layer: solve_ivp(layer, (0, 2), [3.0], rtol=1e-7).y[0, -1])
    counts = []
    for rate in (0.5, 0.7, 0.9):
        layer.parameters["linear.weight"][:] = rate
        assert_allclose(gradient(layer).parameters["linear.weight"], -6 * np.exp(-2 * rate), 1e-6)
        counts.append(len(compilations))
    assert counts[0] == counts[-1]
    assert not callers
