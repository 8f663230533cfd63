"""What a function declares constant stays so for the backends that sample nearby points."""

import collections
import functools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers
from undertow import nn
from undertow.backends import ComplexStep, SecondOrder

samplers = pytest.mark.parametrize("sampler", ["finite", "complex", ComplexStep(check=False)])


def weighed(x):
    return (x * x * ut.stop_gradient(x)).sum()


@samplers
def test_each_operator(sampler):
    x, v = numbers(3), numbers(3, seed=1)
    assert ut.grad(lambda x: x * ut.stop_gradient(x), backend=sampler)(3.0) == pytest.approx(3)
    assert_allclose(ut.grad(weighed, backend=sampler)(x), 2 * x * x)
    assert_allclose(ut.jvp(weighed, (x,), (v,), backend=sampler)[1], 2 * x * x @ v)
    assert_allclose(ut.vjp(weighed, x, backend=sampler)[1](1.0)[0], 2 * x * x)
    assert_allclose(ut.hessian(weighed, backend=sampler)(x), np.diag(2 * x), atol=1e-6)
    assert ut.laplacian(weighed, backend=sampler)(x) == pytest.approx(2 * x.sum(), abs=1e-6)
    assert_allclose(ut.grad(ut.differentiate_with(weighed, sampler), backend="eager")(x), 2 * x * x)


@samplers
def test_loops_structures_and_writes(sampler):
    def f(x):
        total = 0
        for k in range(3):
            parts = ut.stop_gradient({"u": x**k, "pair": (x[0], max(0, x[1].real))})
            parts["u"] *= x
            total = total + parts["u"].sum() + parts["pair"][0] * x[0] + parts["pair"][1]
        return total

    x = np.array([2.0, 0.0])
    assert_allclose(ut.grad(f, backend=sampler)(x), [1 + 2 + 4 + 6, 1])


@pytest.mark.parametrize("pack", [pd.Series, scipy.sparse.diags_array, lambda x: x + 0j])
def test_other_kinds_of_numbers(pack):
    f = lambda x: x[0] * ut.stop_gradient(pack(x)).sum().real
    assert_allclose(ut.grad(f, backend="finite")(np.array([1.0, 2.0])), [3, 0], atol=1e-9)


@pytest.mark.parametrize("inner", ["native", "eager", "torch", "jax", "autograd"])
def test_differences_of_another_s_gradient(inner):
    x = numbers(3)
    assert_allclose(ut.grad(weighed, backend=inner)(x), 2 * x * x)  # a program that holds nothing
    found = ut.hessian(weighed, backend=SecondOrder("finite", inner))(x)
    assert_allclose(found, np.diag(2 * x), atol=1e-8)
    assert_allclose(ut.grad(weighed, backend=inner)(2 * x), 8 * x * x)


def test_compiled_parts(way):
    def f(x):
        total = 0.0
        for k in range(len(x)):
            total += x[k] * ut.stop_gradient(x[k])
        return total + ut.vmap(weighed)(x[:, None]).sum()

    x = numbers(3)
    assert_allclose(ut.grad(way(ut.jit, f), backend="finite")(x), x + 2 * x * x)


def test_a_row_of_padding_has_no_gradient():
    f = lambda table: nn.embedding(np.array([0, 1]), table, padding_idx=0).sum()
    assert_allclose(ut.grad(f, backend="finite")(np.ones((2, 1))), [[0], [1]])


def test_a_constant_that_only_the_first_call_makes():
    @functools.cache
    def scale():
        return ut.stop_gradient(2.0)

    assert ut.grad(lambda x: x * scale(), backend="finite")(1.0) == pytest.approx(2)


def test_what_cannot_be_kept_is_refused():
    def refused(f, cause, operator=ut.grad, backend="finite"):
        with pytest.raises(ut.UnsupportedError, match=cause) as caught:
            operator(f, backend=backend)(np.array([0.0, 1.0]))
        assert caught.value.location.code.co_filename == __file__

    refused(lambda x: sum(y * ut.stop_gradient(y) for y in x if y > 0), "number of times")
    refused(lambda x: ut.stop_gradient(x[x > 0]).sum(), "number of times")
    refused(lambda x: ut.stop_gradient(lambda: x)().sum(), "cannot copy")
    refused(lambda x: ut.stop_gradient(collections.deque([float(x[0])]))[0], "cannot copy")
    compiled = jax.jit(lambda x: weighed(x))
    refused(compiled, "JAX compiles", ut.hessian, SecondOrder("finite", "jax"))


@samplers
def test_a_nondifferentiable_function_is_never_differenced(sampler):
    with ut.rules.Registry():
        scale = ut.rules.nondifferentiable(lambda x: 2 * x)
        assert ut.grad(lambda x: x * scale(3.0), backend=sampler)(1.0) == pytest.approx(6)
        stopped = lambda x: x * scale(ut.stop_gradient(x))
        assert ut.grad(stopped, backend=sampler)(1.0) == pytest.approx(2)
        with pytest.raises(ut.UnsupportedError, match="declared nondifferentiable"):
            ut.grad(lambda x: x * scale(x), backend=sampler)(1.0)
