"""Derivatives that come from JAX, PyTorch, autograd and finite differences."""

import copy
import dataclasses
import functools
import importlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

import undertow as ut
from tests.rules.boxes import check_both_modes, iterated, opaque, sine
from tests.support import numbers
from undertow.testing import check_rule

TOOLS = {"jax": jnp, "torch": torch, "autograd": importlib.import_module("autograd.numpy")}
# JAX compiles each new operation, which takes most of these tests' time.
WITH_JAX_SLOW = [pytest.param("jax", marks=pytest.mark.slow), "torch", "autograd"]
IMAGES, FILTERS, BIAS = numbers(2, 2, 5, 5), numbers(3, 2, 3, 3) - 1, numbers(3)


def borrow(tool, f, function, **options):
    return getattr(ut.rules, f"from_{tool}")(f, function, **options)


@pytest.mark.parametrize("tool", TOOLS)
def test_an_import_serves_both_modes_in_a_loop(way, tool):
    borrow(tool, sine, TOOLS[tool].sin)
    check_both_modes(way, iterated, numbers(4), sine)


@pytest.mark.parametrize("tool", WITH_JAX_SLOW)
def test_structures_and_keywords(tool):
    def model(weights, x, *, shift=None, power=1, scale=1.0, xp=np):
        hidden = xp.tanh(weights["w"] @ x + weights["b"][0] + shift) ** power
        return {"hidden": hidden, "total": scale * xp.sum(hidden)}, "done"

    borrow(tool, model, functools.partial(model, xp=TOOLS[tool]))
    weights = {"w": numbers(2, 3) - 1, "b": (0.3, 7)}
    check_rule(model, weights, numbers(3), shift=numbers(2), power=2, scale=0.5)
    gradient = ut.grad(lambda s: model(weights, numbers(3), shift=0.0, scale=s)[0]["total"])(2.0)
    assert gradient == pytest.approx(model(weights, numbers(3), shift=0.0)[0]["total"])


def on_numpy(function):
    """A function of torch as a NumPy user would wrap it."""

    def wrapped(*args, **kwargs):
        convert = lambda x: torch.from_numpy(x) if isinstance(x, np.ndarray) else x
        return function(*map(convert, args), **{k: convert(x) for k, x in kwargs.items()}).numpy()

    return wrapped


TORCH_CALLS = [
    (F.conv2d, (IMAGES, FILTERS), {"bias": BIAS, "stride": 2, "padding": (1, 0)}),
    (F.max_pool2d, (IMAGES,), {"kernel_size": 2, "stride": 1}),
    (F.avg_pool2d, (IMAGES, 3), {"padding": 1, "count_include_pad": False}),
    (F.softmax, (IMAGES,), {"dim": 1}),
    (F.layer_norm, (IMAGES, (5,)), {"weight": numbers(5), "bias": numbers(5), "eps": 1e-3}),
]


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [TORCH_CALLS[0], *(pytest.param(*call, marks=pytest.mark.slow) for call in TORCH_CALLS[1:])],
)
def test_layers_from_torch(function, args, kwargs):
    check_rule(ut.rules.from_torch(on_numpy(function), function), *args, **kwargs)


def jax_conv(x, w, *, strides, padding):
    return jax.lax.conv_general_dilated(x, w, strides, padding)


def jax_pool(x, *, size):
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, size, size), (1,) * 4, "VALID")


def jax_layer_norm(x, *, weight, eps):
    return weight * jax.nn.standardize(x, epsilon=eps)


def in_double(function):
    def wrapped(*args, **kwargs):
        with jax.enable_x64(True):
            return np.array(function(*args, **kwargs))

    return wrapped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (jax_conv, (IMAGES, FILTERS), {"strides": (2, 1), "padding": "SAME"}),
        (jax_pool, (IMAGES,), {"size": 2}),
        (jax.nn.softmax, (IMAGES,), {"axis": 1}),
        (jax_layer_norm, (IMAGES,), {"weight": numbers(5), "eps": 1e-3}),
    ],
)
def test_layers_from_jax(function, args, kwargs):
    check_rule(ut.rules.from_jax(in_double(function), function), *args, **kwargs)


def test_a_tool_s_function_may_stand_for_itself():
    ut.rules.from_torch(F.softplus, F.softplus)
    x = numbers(3)
    gradient = ut.grad(lambda x: np.sum(F.softplus(x, beta=2.0)), backend="native")(x)
    assert_allclose(gradient, 1 / (1 + np.exp(-2 * x)))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precision_is_kept_whatever_jax_is_set_to(x64, dtype):
    ut.rules.from_jax(sine, jnp.sin)
    x = numbers(3).astype(dtype)
    with jax.enable_x64(x64):
        gradient = ut.grad(lambda x: np.sum(sine(x)))(x)
    assert gradient.dtype == dtype
    assert_allclose(gradient, np.cos(x), rtol=20 * np.finfo(dtype).eps)


def doubles(x):
    x *= 2
    return np.sin(x)


@pytest.mark.parametrize(
    ("f", "function", "message"),
    [
        (sine, lambda x: jnp.sin(x.astype(jnp.float32)), "narrowed to float32"),
        (sine, lambda x: jnp.sin(x)[:2], r"the result must be a real array of shape \(3,\)"),
        (sine, lambda x: (jnp.sin(x),), "but it is a tuple of 1"),
        (sine, jnp.cos, "another value"),
        (doubles, lambda x: jnp.sin(2 * x), "changes argument x"),
        (lambda x: x[::-1], lambda x: x[::-1], "returns a view of argument x"),
    ],
)
def test_an_import_that_does_not_fit(f, function, message):
    ut.rules.from_jax(f, function)
    total = lambda x: np.sum(f(x))
    for differentiate in (ut.grad(total), lambda x: ut.jvp(total, (x,), (x,))):
        with pytest.raises(ut.UnsupportedError) as caught:
            differentiate(numbers(3))
        assert f"`{f.__name__}`" in caught.value.cause
        caught.match(message.replace(" ", r"\s+"))


@pytest.mark.slow
def test_declared_writes():
    ut.rules.from_jax(doubles, lambda x: (jnp.sin(2 * x), 2 * x), writes="x")
    check_rule(doubles, numbers(3))
    ut.rules.from_torch(doubles, lambda x: torch.sin(x.mul_(2)), writes=0, override=True)
    check_rule(doubles, numbers(3))
    check_rule(ut.differentiate_with(doubles, "finite", writes=0), numbers(3))


@pytest.mark.parametrize(
    ("backend", "function"),
    [
        ("finite", sine),
        ("complex", np.sin),
        ("auto", np.sin),
        *((k, x.sin) for k, x in TOOLS.items()),
    ],
)
def test_a_switch_in_a_compiled_loop(backend, function):
    step = ut.differentiate_with(function, backend)
    x = numbers(4)
    assert type(step(x)) is np.ndarray
    assert_allclose(step(x), np.sin(x), rtol=1e-14)
    way = lambda operator, f, *args: operator(f, *args, backend="native")
    check_both_modes(way, iterated, x, step)
    check_rule(step, x)


def test_a_switch_with_several_arguments_made_anywhere(way):
    def enthalpy(state, pressure, *, unit="J", offset=0.0):
        return opaque(state["t"] * np.log(pressure) + offset), unit

    def f(x):
        switched = ut.differentiate_with(functools.partial(enthalpy, offset=x[1]), "finite")
        return np.sum(switched({"t": x}, x[0] + 2, unit="kJ")[0] ** 2)

    check_both_modes(way, f, numbers(3))


def test_a_switch_refuses_a_differentiated_closure(way):
    def f(x):
        return ut.differentiate_with(lambda y: opaque(x * y), "finite")(x)

    with pytest.raises(ut.UnsupportedError):
        way(ut.grad, f)(2.0)


def network(*middle):
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 4), torch.nn.Tanh(), *middle, torch.nn.Linear(4, 3)
    return torch.nn.Sequential(*layers).double()


@dataclasses.dataclass
class Hybrid:
    layer: object
    rate: float


def rollout(model, u):
    for _ in range(10):
        u = u + model.rate * model.layer(u)
    return (u * u).sum()


def test_a_torch_module_with_its_parameters(way):
    module, u = network(), numbers(3)
    layer = ut.differentiate_with(module, "torch")
    for _ in range(2):
        module.zero_grad()
        rate = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
        rollout(Hybrid(layer, rate), torch.from_numpy(u)).backward()
        gradient = way(ut.grad, rollout)(Hybrid(layer, 0.1), u)
        assert gradient.rate == pytest.approx(rate.grad.item())
        for name, parameter in module.named_parameters():
            assert_allclose(gradient.layer.parameters[name], parameter.grad, rtol=1e-9)
            layer.parameters[name] -= 0.1 * gradient.layer.parameters[name]


def test_a_module_s_parameters_as_an_argument():
    module = network()
    layer = ut.differentiate_with(module, "torch")
    check_rule(layer, numbers(2, 3))
    zeros = ut.zero_tangent(layer.parameters)
    gradient = ut.grad(lambda p: np.sum(layer(numbers(3), parameters=p)))(zeros)
    assert_allclose(gradient["2.bias"], 1)
    assert not gradient["0.weight"].any()
    module.float()
    with pytest.raises(RuntimeError, match="parameters replaced"):
        layer(numbers(3))


def test_a_module_in_training_runs_once():
    module = network(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.5))
    twin = network(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.5))
    x = numbers(6, 3)
    torch.manual_seed(1)
    gradient = ut.grad(rollout)(Hybrid(ut.differentiate_with(module, "torch"), 0.1), x)
    torch.manual_seed(1)
    rollout(Hybrid(twin, 0.1), torch.from_numpy(x)).backward()
    assert_allclose(gradient.layer.parameters["0.weight"], twin[0].weight.grad, rtol=1e-8)
    assert_allclose(module[2].running_mean, twin[2].running_mean, rtol=1e-10)


@pytest.mark.parametrize("tool", WITH_JAX_SLOW)
def test_a_tool_gives_higher_derivatives_too(tool):
    def layer(weights, x, *, power, xp=np):
        return {"y": xp.sin(weights[0] * opaque(x) if xp is np else weights[0] * x) ** power}

    def f(x, layer):
        u = x
        for _ in range(2):
            u = layer([x[0], "unused"], u, power=2)["y"] + x
        return np.sum(u**2)

    def twin(weights, x, power):
        return {"y": np.sin(weights[0] * x) ** power}

    def derivatives(layer):
        g = functools.partial(f, layer=layer)
        penalty = lambda x: np.sum(ut.grad(g)(x) ** 2)
        return ut.hvp(g, (x,), (x,), backend="native")[0], ut.grad(penalty)(x)

    borrow(tool, layer, functools.partial(layer, xp=TOOLS[tool]))
    x = numbers(2)
    assert_allclose(derivatives(layer), derivatives(twin), rtol=1e-10)


def test_finite_differences_give_no_second_derivative():
    step = ut.differentiate_with(sine, "finite")
    with pytest.raises(ut.UnsupportedError, match="only a first derivative"):
        ut.hvp(lambda x: np.sum(step(x)), (numbers(2),), (numbers(2),))


@dataclasses.dataclass
class Damper:
    rate: float

    def __call__(self, x):
        return opaque(self.rate * x**2)


def test_a_switch_differentiates_the_object_that_it_is_bound_to(way):
    def f(x):
        damper = Damper(x[0])
        both = (ut.differentiate_with(g, "finite")(x) for g in (damper, damper.__call__))
        return np.sum(sum(both))

    check_both_modes(way, f, numbers(2))


def test_a_layer_always_uses_its_own_parameters():
    module, x, weight = torch.nn.Linear(3, 1).double(), numbers(3), numbers(1, 3, seed=1)
    layer = ut.differentiate_with(module, "torch")
    layer(torch.tensor(x)).backward()
    assert module.bias.grad == 1
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        other.parameters["bias"] += 10
        assert_allclose(other(torch.tensor(x)).detach(), layer(x) + 10)
        assert_allclose(
            other(x, parameters={"weight": weight}), weight @ x + other.parameters["bias"]
        )
    f = ut.value_and_grad(lambda layer: layer(x, parameters={"weight": weight})[0], backend="eager")
    for each in (layer, other):
        value, gradient = f(each)
        assert_allclose(value, weight @ x + each.parameters["bias"])
        assert gradient.parameters["bias"] == 1 and not gradient.parameters["weight"].any()


def test_an_import_needs_a_function():
    with pytest.raises(TypeError, match="not a NoneType"):
        ut.rules.from_jax(sine, None)
