"""`differentiate_with` inside JAX, PyTorch and autograd, judged by those tools' own checks."""

import dataclasses
import functools
import math
import os

import autograd
import autograd.test_util
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import undertow as ut
from tests.support import numbers
from undertow.backends import SecondOrder
from undertow.operators.bridges.layers import CallLayer

slow = pytest.mark.slow
ON_NUMPY = ["auto", "native", "eager", "finite", "complex", SecondOrder("finite", "auto")]
INNER = [*ON_NUMPY, "jax", "torch", "autograd"]


@pytest.fixture(autouse=True)
def doubles():
    with jax.enable_x64(True):
        yield


def simulate(rate, state, *, steps):
    u = state["u"]
    for _ in range(steps):
        u[1:-1] += rate * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u, np.sum(u**2)


def without_writes(rate, state, *, steps):
    u = state["u"]
    for _ in range(steps):
        u = u + rate * u * u.sum()
    return u, (u**2).sum()


def layer(inner):
    switched = ut.differentiate_with(simulate if inner in ON_NUMPY else without_writes, inner)
    # JAX's and autograd's checks make plain calls too, with NumPy's arrays.
    return lambda rate, u: switched(rate, {"u": u * 1}, steps=2)


def tensors(*arrays):
    return tuple(torch.tensor(np.asarray(x), requires_grad=True) for x in arrays)


def each(*quick):
    marked = [pytest.param(x, marks=[slow] * (x not in quick), id=str(x)) for x in INNER]
    return pytest.mark.parametrize("inner", marked)


@each("auto", "finite", "torch")
@pytest.mark.parametrize("transform", ["eager", "jit", "vmap"])
def test_jax(inner, transform):
    f, rate = layer(inner), jnp.array([0.1, 0.2] if transform == "vmap" else 0.2)
    f = {"eager": f, "jit": jax.jit(f), "vmap": jax.vmap(f, (0, None))}[transform]
    jax.test_util.check_grads(f, (rate, jnp.array(numbers(4))), order=1)


@each("auto", "eager", "finite", "complex", "torch", "autograd")
def test_torch(inner):
    assert torch.autograd.gradcheck(layer(inner), tensors(0.2, numbers(4)), check_forward_ad=True)


@each("auto", "eager", "finite", "complex", "torch", "autograd")
def test_autograd(inner):
    f = lambda both: layer(inner)(both[0], both[1])[0]
    autograd.test_util.check_grads(f, order=1)((0.2, numbers(4)))


@each("eager")
def test_second_derivatives(inner):
    f = layer(inner)
    jax.test_util.check_grads(f, (jnp.array(0.2), jnp.array(numbers(4))), order=2)
    assert torch.autograd.gradgradcheck(f, tensors(0.2, numbers(4)))
    second = autograd.grad(autograd.grad(lambda rate: f(rate, numbers(4))[1]))(0.2)
    assert second == pytest.approx(jax.hessian(lambda rate: f(rate, jnp.array(numbers(4)))[1])(0.2))


def rotate(z, angle):
    z *= np.exp(1j * angle)
    return z * z + np.conj(z)


def test_complex_numbers_follow_each_tool_s_convention():
    f, z = ut.differentiate_with(rotate, "eager"), numbers(2) + 1j * numbers(2, seed=1)
    g = lambda z, angle: f(z * 1, angle)
    jax.test_util.check_grads(g, (jnp.array(z), jnp.array(0.3)), order=1)
    assert torch.autograd.gradcheck(g, tensors(z, 0.3), check_forward_ad=True)
    autograd.test_util.check_grads(lambda z: g(z, 0.3), order=1)(z)


@dataclasses.dataclass
class Settings:
    gain: object
    offset: object = ut.constant_field(default=0.0)


def ranked(x, *, settings, picks):
    y = settings.gain * x[picks] + settings.offset
    return {"y": y, "best": np.argmax(y), "unit": "m"}


def test_keywords_objects_and_integers():
    f, x, picks = ut.differentiate_with(ranked, "eager"), np.array([1.0, 5.0]), np.array([1, 0, 1])

    def loss(gain, offset, x, picks):
        found = f(x, settings=Settings(gain, offset), picks=picks)
        assert found["unit"] == "m"
        return found["y"].sum() * (found["best"] + 1)

    assert jax.jit(jax.grad(loss, (0, 1)))(2.0, 1.0, x, picks) == (11, 0)
    assert autograd.grad(loss, (0, 1))(2.0, 1.0, x, picks) == (11, 0)
    gain, offset = tensors(2.0, 1.0)
    loss(gain, offset, x, torch.tensor(picks)).backward()
    assert gain.grad == 11 and offset.grad is None


def double(x):
    x *= 2
    return x * x


def test_torch_func():
    f, x = ut.differentiate_with(double, "eager"), torch.tensor(numbers(2, 3))
    total = lambda x: f(x).sum()
    assert_allclose(torch.func.vmap(torch.func.grad(total))(x), 8 * x)
    assert_allclose(torch.func.grad(lambda x: torch.func.vmap(total)(x).sum())(x), 8 * x)
    assert_allclose(torch.func.jacfwd(f)(x[0]), torch.diag(8 * x[0]))
    assert_allclose(torch.func.hessian(total)(x[0]), 8 * np.eye(3))


@pytest.mark.parametrize("inner", ["eager", "finite"])
@pytest.mark.parametrize("size", [3, 10_000])
def test_the_tool_s_arrays_are_never_written(inner, size):
    f = ut.differentiate_with(double, inner)
    for x in (jnp.ones(size, jnp.float32), torch.ones(size)):
        y = f(x)
        assert type(y) is type(x) and y.dtype == x.dtype
        assert (x == 1).all() and (y == 4).all()


def test_a_large_array_is_lent_to_a_function_that_only_reads_it():
    x = torch.ones(10_000, dtype=torch.float64)
    for f, is_lent in ((lambda x: x * x, True), (double, False)):
        (given,) = CallLayer(f, "eager", (x,), {}, torch.is_tensor).inputs([x.numpy()])
        assert np.shares_memory(given, x.numpy()) == is_lent


def test_a_reused_buffer_is_not_handed_out():
    buffer = np.zeros(2)
    f = ut.differentiate_with(lambda x: np.add(x, 1, out=buffer), "finite")
    first, second = f(torch.zeros(2)), f(torch.ones(2))
    assert first.tolist() == [1, 1] and second.tolist() == [2, 2]


def test_jit_finds_the_shapes_without_a_run():
    def checked(x):
        if x[0] < 10:
            raise ValueError("too cold")
        return np.sqrt(x - 10)[:2]

    compiled = jax.jit(ut.differentiate_with(checked, "eager"))
    assert_allclose(compiled(jnp.array([14.0, 19.0, 11.0])), [2, 3])


def test_shapes_that_depend_on_the_numbers():
    f, x = ut.differentiate_with(lambda x: x[x > 0], "eager"), jnp.array([-1.0, 2.0])
    assert_allclose(jax.grad(lambda x: f(x).sum())(x), [0, 1])
    with pytest.raises(Exception, match="depend on its inputs"):
        jax.block_until_ready(jax.jit(f)(x))


def test_jax_s_precision():
    f, x = ut.differentiate_with(lambda x: x + np.zeros(1), "eager"), jnp.array([1 + 2.0**-40])
    assert jax.jit(f)(x)[0] == x[0]
    with jax.enable_x64(False):
        assert jax.jit(jax.grad(lambda x: f(x).sum()))(jnp.ones(1)).dtype == np.float32
        with pytest.raises(ut.UnsupportedError, match="narrow"):
            f(x)
        with pytest.raises(ut.UnsupportedError, match="narrow"):
            ut.differentiate_with(jnp.add, "jax")(jnp.ones(1), np.ones(1))


def noisy(x, rng):
    return x * rng.normal()


def test_the_derivative_sees_the_random_numbers_that_the_value_saw():
    f, rng = ut.differentiate_with(noisy, "eager"), np.random.default_rng(0)
    draws = np.random.default_rng(0).normal(size=3)
    assert jax.value_and_grad(f)(1.0, rng) == (draws[0], draws[0])
    assert autograd.value_and_grad(f)(1.0, rng) == (draws[1], draws[1])
    (x,) = tensors(1.0)
    f(x, rng).backward()
    assert x.grad == draws[2]
    with pytest.raises(ut.UnsupportedError, match="generator"):
        jax.jit(lambda x: f(x, rng))(1.0)
    with pytest.raises(ut.UnsupportedError, match="another value"):
        jax.grad(ut.differentiate_with(lambda x: noisy(x, rng), "eager"))(1.0)


def test_a_layer_inside_a_backend():
    f = ut.differentiate_with(double, "eager")
    assert_allclose(ut.hessian(lambda x: f(x).sum(), backend="torch")(numbers(2)), 8 * np.eye(2))


def test_a_traced_value_outside_the_arguments():
    def bound(rate):
        switched = ut.differentiate_with(functools.partial(simulate, rate, steps=1), "eager")
        return switched({"u": jnp.arange(3.0) ** 2})[0].sum()

    assert jax.grad(bound)(0.5) == 2
    with pytest.raises(ut.UnsupportedError, match="as an argument"):
        jax.grad(lambda k: ut.differentiate_with(lambda x: k * x, "eager")(k))(1.0)
    for grad, name in ((jax.grad, "jax"), (autograd.grad, "autograd")):
        with pytest.raises(ut.UnsupportedError, match="lose its derivative"):
            grad(lambda k: k * ut.grad(lambda x: k * x, backend=name)(1.0))(1.0)
        with pytest.raises(ut.UnsupportedError, match="lose its derivative"):
            grad(lambda k: k * ut.differentiate_with(lambda x: k * x, name)(1.0))(1.0)
        with pytest.raises(ut.UnsupportedError, match="lose its derivative"):
            grad(lambda k: ut.jvp(lambda x: k * x, (1.0,), (1.0,), backend="finite")[1])(1.0)


def test_inside_jax_s_scan_and_checkpoint():
    f = jax.checkpoint(ut.differentiate_with(double, "eager"))
    twice = lambda x: jax.lax.scan(lambda x, _: (f(x), None), x, length=2)[0].sum()
    assert_allclose(jax.grad(twice)(jnp.ones(2)), 256)


def test_arrays_of_two_tools_are_refused():
    with pytest.raises(ut.UnsupportedError, match="jax and torch"):
        ut.differentiate_with(np.add, "auto")(jnp.ones(1), torch.ones(1))


@pytest.mark.parametrize("inner", ["eager", "finite"])
def test_a_tensor_in_a_closure_does_not_lose_its_gradient(inner):
    x, w = tensors(1.0, 2.0)
    through_numpy = ut.differentiate_with(lambda x: x * np.asarray(w), inner)
    with pytest.raises(RuntimeError, match="requires grad"):
        through_numpy(x)
    with pytest.raises(ut.UnsupportedError, match="from a closure"):
        ut.differentiate_with(lambda x: (x, 2 * w), inner)(x.detach())
    with torch.no_grad():
        assert through_numpy(x) == 2


def test_an_integer_that_jax_would_wrap_is_refused():
    f = ut.differentiate_with(lambda x, n: (x, n + 1), "eager")
    with jax.enable_x64(False):
        assert f(jnp.ones(1), 2**30)[1] == 2**30 + 1
        with pytest.raises(ut.UnsupportedError, match="does not fit in int32"):
            f(jnp.ones(1), 2**40)


GAIN = 1.0


class Model:
    gain = 1.0

    def __init__(self):
        self.gains, self.work, self.calls, self.epoch = {"a": np.ones(1)}, np.zeros(2), 0, 0

    @property
    def total(self):
        return self.gain * self.gains["a"] * GAIN

    def wave(self, x):
        return self.total * np.sin(x)

    def with_work_array(self, x):
        self.calls += 1
        self.work[:] = x
        return self.work**2

    def drifting(self, x):
        self.calls += 1
        return (1 + 1e-5 * self.calls) * x**2


def twice(f, between):
    def total(x):
        first = f(x).sum()
        between()
        return first + f(2 * x).sum()

    return total


LATER = {
    "jit": lambda f: jax.jit(f)(jnp.zeros(2)),
    "jit of grad": lambda f: jax.jit(jax.grad(f))(jnp.zeros(2)),
    "grad": lambda f: jax.grad(f)(jnp.zeros(2)),
    "torch": lambda f: torch.autograd.functional.hessian(f, *tensors(np.zeros(2))),
    "autograd": lambda f: autograd.hessian(f)(np.zeros(2)),
}


@pytest.mark.parametrize("later", LATER)
def test_a_call_is_not_run_with_later_state(later):
    model = Model()
    f = twice(ut.differentiate_with(model.wave, "eager"), lambda: setattr(model, "gain", 1 + 1e-12))
    with pytest.raises(ut.UnsupportedError, match="has changed since: gain"):
        LATER[later](f)


def test_the_ways_to_reach_state(monkeypatch):
    model = Model()
    changes = {
        "GAIN": lambda: monkeypatch.setitem(globals(), "GAIN", 2.0),
        "gain": lambda: monkeypatch.setattr(Model, "gain", 2.0),
        "'a'": lambda: np.add(model.gains["a"], 1, out=model.gains["a"]),
    }
    layer = ut.differentiate_with(lambda x, g: g(x), "finite")
    for name, change in changes.items():
        f = functools.partial(layer, g=ut.jit(lambda x: model.wave(x), backend="eager"))
        with pytest.raises(ut.UnsupportedError, match=f"has changed since: .?{name}"):
            LATER["grad"](twice(f, change))


def test_state_that_may_change():
    model, x = Model(), jnp.array([1.0, 2.0])
    unread = lambda: setattr(model, "epoch", model.epoch + 1)
    f = twice(ut.differentiate_with(model.with_work_array, "finite"), unread)
    assert_allclose(jax.grad(f)(x), 10 * x)
    passed = functools.partial(ut.differentiate_with(Model.wave, "eager"), model)
    assert_allclose(LATER["jit of grad"](twice(passed, lambda: setattr(model, "gain", 2.0))), 5)


def test_state_that_the_function_changes_and_reads():
    f, rng = ut.differentiate_with(Model().drifting, "eager"), np.random.default_rng(0)
    for later in ("grad", "jit of grad", "torch"):
        with pytest.raises(Exception, match="another value"):
            jax.block_until_ready(LATER[later](lambda x: f(x + 1).sum()))
    with pytest.raises(ut.UnsupportedError, match="another value"):
        jax.grad(ut.differentiate_with(lambda x: noisy(x, rng), "eager"))(0.0)


@pytest.mark.parametrize("inner", ["eager", "finite"])
def test_unseen_state_that_the_value_hides(inner, tmp_path):
    file = tmp_path / "gain"
    file.write_text("2")
    f = ut.differentiate_with(lambda x: 1 + float(file.read_text()) * x, inner)
    pullback = jax.vjp(f, 0.0)[1]
    assert pullback(1.0)[0] == pytest.approx(2)
    file.write_text("3")
    with pytest.raises(ut.UnsupportedError, match="another value"):
        pullback(1.0)


@pytest.mark.parametrize("later", ["grad", "jit of grad", "torch", "autograd"])
def test_a_count_or_a_draw_that_the_value_hides(later):
    model = Model()

    def counting(x):
        model.calls += 1
        return model.calls * x**2

    for f in (counting, lambda x: np.random.lognormal() * x**2):
        layer = ut.differentiate_with(f, "eager")
        with pytest.raises(Exception, match="another value"):
            jax.block_until_ready(LATER[later](lambda x: layer(x).sum()))


def test_a_changed_environment_variable_is_refused(monkeypatch):
    f = ut.differentiate_with(lambda x: x * float(os.environ.get("GAIN", 1)), "eager")
    with pytest.raises(ut.UnsupportedError, match="has changed since: GAIN"):
        LATER["jit"](twice(f, lambda: monkeypatch.setenv("GAIN", "2")))


def test_a_work_array_ends_up_with_the_call_s_own_numbers():
    model, x = Model(), jnp.array([0.0, 1.0])
    pullback = jax.vjp(ut.differentiate_with(model.with_work_array, "eager"), x)[1]
    assert_allclose(model.work, x)
    assert_allclose(pullback(jnp.ones(2))[0], 2 * x)
    assert_allclose(model.work, x)


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("read", [float, math.exp, lambda w: w.item(), lambda w: (2 * w).tolist()])
def test_a_number_is_not_read_out_of_a_closure(read):
    f = lambda w: ut.differentiate_with(lambda x: x * read(w), "eager")(w * 1)
    (w,) = tensors(2.0)
    with pytest.raises(ut.UnsupportedError, match="from a closure"):
        f(w)
    with forward_ad.dual_level(), pytest.raises(ut.UnsupportedError, match="from a closure"):
        f(forward_ad.make_dual(w.detach(), torch.ones_like(w)))
    assert f(w.detach()) == 2 * read(w.detach())


def test_jax_s_item_is_not_read_out_of_a_closure():
    with pytest.raises(ut.UnsupportedError, match="from a closure"):
        jax.grad(lambda w: ut.differentiate_with(lambda x: x * w.item(), "eager")(w))(2.0)


def test_tensors_that_are_detached_or_the_function_s_own():
    x, w = tensors(2.0, 3.0)

    @torch.enable_grad()
    def f(x):
        own = torch.tensor(x, requires_grad=True)
        y = own**2 * w.detach()
        y.backward()
        return y.item() + own.grad.item()

    ut.differentiate_with(f, "finite")(x).backward()
    assert x.grad == pytest.approx(12 + 6)


def test_a_mask_is_not_dropped():
    with pytest.raises(ut.UnsupportedError, match="MaskedArray"):
        ut.differentiate_with(lambda x: np.ma.masked_less(x, 0), "finite")(-torch.ones(1))
    with pytest.raises(ut.UnsupportedError, match="MaskedArray"):
        ut.differentiate_with(torch.sum, "torch")(np.ma.masked_less([-1.0, 1.0], 0))


def wave(x):
    return np.sum(np.sin(x) * x)


def wave_in_torch(x):
    return (torch.sin(x) * x).sum()


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_torch_s_graphs_call_the_function():
    x, y = torch.tensor(numbers(2, 3))

    def results(f):
        z = y.clone().requires_grad_()
        make_fx(lambda x: f(x))(x.clone().requires_grad_())(z).backward()
        traced = make_fx(torch.func.grad(lambda x: f(x)))(x)
        return torch.func.linearize(f, x)[1](y).detach(), z.grad, traced(y)

    for got, wanted in zip(results(ut.differentiate_with(wave, "eager")), results(wave_in_torch)):
        assert_allclose(got, wanted)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_tracing_that_cannot_call_the_function_is_refused():
    f, x = ut.differentiate_with(wave, "eager"), torch.ones(2)
    for trace in (
        lambda: torch.jit.trace(lambda x: f(x), x, check_trace=False),
        lambda: make_fx(lambda x: f(x), tracing_mode="fake")(x),
        lambda: make_fx(lambda x: f(x), pre_dispatch=True)(x),
    ):
        with pytest.raises(ut.UnsupportedError, match="cannot record"):
            trace()
    with pytest.raises(ut.UnsupportedError, match="from a closure"):
        make_fx(lambda w: ut.differentiate_with(lambda x: x * w.tolist()[0], "eager")(w))(x)
    with pytest.raises(ut.UnsupportedError, match="generator"):
        make_fx(lambda x: ut.differentiate_with(noisy, "eager")(x, np.random.default_rng(0)))(x)


@slow
def test_torch_compile_and_export():
    class Wave(torch.nn.Module):
        def forward(self, x):
            return 2 * f(x)

    f = ut.differentiate_with(wave, "eager")
    compiled = torch.compile(Wave(), backend="aot_eager")
    for x in tensors(*numbers(2, 3)):
        got, wanted = (torch.autograd.grad(y, x) for y in (compiled(x), 2 * wave_in_torch(x)))
        assert_allclose(got, wanted)
    with pytest.raises(ut.UnsupportedError, match="cannot record"):
        torch.export.export(Wave(), (torch.ones(2),))
