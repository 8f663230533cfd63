"""What is particular to JAX and PyTorch as backends."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers
from undertow.backends import Jax
from undertow.testing import check_grads


def test_jax_keeps_float64_with_x64_off():
    x = np.array([1 + 2.0**-40])
    with jax.enable_x64(False):
        value, pullback = ut.vjp(lambda x: x * x + jnp.zeros(1), x, backend="jax")
        assert value == x * x and pullback(np.ones(1))[0] == 2 * x
        assert ut.jit(lambda x: x + x, backend="jax")(x) == 2 * x
        assert not jax.config.jax_enable_x64


def test_a_python_float_does_not_widen_float32():
    x = np.ones(2, np.float32)
    for backend in ("jax", "torch", "autograd", "finite"):
        value, (slope, _) = ut.value_and_grad(lambda a, x: (a * x).sum(), (0, 1), backend=backend)(
            2.0, x
        )
        assert type(slope) is float and slope == pytest.approx(2, rel=1e-3)
        assert backend == "autograd" or value.dtype == np.float32


def test_jax_in_one_mode():
    def doubling(x):
        return jax.lax.while_loop(lambda y: y < 10, lambda y: y * x, x)

    @jax.custom_vjp
    def square(x):
        return x * x

    square.defvjp(lambda x: (x * x, x), lambda x, weight: (2 * x * weight,))
    assert ut.grad(doubling, backend=Jax("forward"))(2.0) == 32
    assert ut.jvp(square, (3.0,), (1.0,), backend=Jax("reverse")) == (9, 6)


def test_jit_with_jax_traces_once_and_takes_keys():
    traces = []

    def noisy(x, key, count):
        traces.append(count)
        return x + jax.random.normal(key, (count,))

    compiled, key = ut.jit(noisy, backend="jax"), jax.random.key(0)
    assert_allclose(compiled(2.0, key, 3) - compiled(1.0, key, 3), np.ones(3))
    assert traces == [3]
    with pytest.raises(ut.UnsupportedError, match="changes one of its arguments"):
        ut.jit(lambda log, x: log.append(x), backend="jax")([], 1.0)


def test_torch_makes_float64_tensors_and_restores_its_default():
    def through_a_buffer(x):
        y = torch.zeros(1)
        y[0] = x
        return y.sum() ** 2

    x = 1 + 2.0**-40
    assert ut.grad(through_a_buffer, backend="torch")(x) == 2 * x
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torch_with_gradients_turned_off(mode):
    with mode():
        assert ut.hessian(lambda x: x**3, backend="torch")(2.0) == 12


def test_a_module_s_parameters():
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()).double()
    params = {name: p.detach().numpy() for name, p in module.named_parameters()}
    apply = lambda params, x: torch.func.functional_call(module, params, (x,))
    check_grads(apply, params, numbers(4, 3), backend="torch", order=2)
    check_grads(module, numbers(4, 3), backend="torch")
    assert all(p.grad is None for p in module.parameters())


def test_torch_s_own_tuples():
    f = lambda x: (torch.max(x, 0), x.shape)
    (best, shape), (slope, _) = ut.jvp(f, (np.arange(2.0),), (np.ones(2),), backend="torch")
    assert (best.values, best.indices, shape) == (1, 1, (2,)) and slope == (1, None)


class InNumPy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.x = x.detach().numpy()
        return torch.from_numpy(np.sin(context.x))

    @staticmethod
    def backward(context, weight):
        return torch.from_numpy(np.cos(context.x) * weight.detach().numpy())


def test_forward_mode_through_backward_passes_that_have_no_derivative():
    check_grads(lambda x: InNumPy.apply(x) + x, numbers(3), backend="torch")
    check_grads(torch.cdist, numbers(2, 3), numbers(3, 3), backend="torch")


def test_jax_s_jit_sees_a_constant_that_has_changed():
    f, names = ut.jit(lambda x, names: x * len(names), backend="jax"), {"a"}
    assert f(1.0, names) == 1
    names.add("b")
    assert f(1.0, names) == 2
    with pytest.raises(ut.UnsupportedError, match="changes one of its arguments"):
        ut.jit(lambda x, rng: x * rng.normal(), backend="jax")(1.0, np.random.default_rng(0))


@pytest.mark.parametrize("tool", ["jax", "torch", "autograd"])
def test_stop_gradient_uses_the_tool(tool):
    assert ut.grad(lambda x: x * ut.stop_gradient([x])[0], backend=tool)(3.0) == 3.0
    with pytest.raises(ut.UnsupportedError, match="stop_gradient cannot copy"):
        ut.grad(lambda x: ut.stop_gradient(lambda: x)(), backend=tool)(3.0)


SCALE = 1.0


class Clock:
    gain = 1.0

    def __init__(self):
        self.time, self.offsets = 0.0, np.zeros(1)

    def read(self, x):
        return SCALE * self.gain * x + self.offsets[0] + float(os.environ.get("CLOCK_SKEW", 0))

    def tick(self, x):
        self.time += 1
        return self.time * x


def test_jax_s_jit_reads_state_anew(monkeypatch):
    clock = Clock()
    method = ut.jit(clock.read, backend="jax")
    passed = ut.jit(lambda g, x: g(x), backend="jax")
    closure = lambda x: clock.read(x)
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
        lambda: monkeypatch.setattr(Clock, "gain", 3.0),
        lambda: clock.offsets.fill(4),
        lambda: monkeypatch.setenv("CLOCK_SKEW", "5"),
    ):
        change()
        assert method(1.0) == passed(closure, 1.0) == clock.read(1.0)


def test_jax_s_jit_repeats_a_change_to_state():
    tick = ut.jit(Clock().tick, backend="jax")
    assert [tick(1.0) for _ in range(3)] == [1, 2, 3]
    noisy = ut.jit(lambda x: x + np.random.random(), backend="jax")
    assert noisy(0.0) != noisy(0.0)
