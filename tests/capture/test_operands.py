"""Operators between a differentiated value and an object whose own methods pass it on."""

import collections

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import undertow as ut
from tests.support import concretely


class Plain:
    pass


class Weights:
    def __array__(self, dtype=None, copy=None):
        return np.arange(3.0)


@pytest.mark.parametrize("weights", [Weights(), collections.namedtuple("Row", "a b c")(0, 1, 2.0)])
def test_an_array_like_is_converted(weights):
    f = lambda x: np.sum(x * weights) + np.sum(weights - x)
    assert_array_equal(ut.grad(f, backend="eager")(np.ones(3)), [-1, 0, 1])


def test_an_unrelated_object_is_treated_as_python_treats_it():
    other = Plain()
    assert ut.grad(lambda x: x if x == other else 2 * x, backend="eager")(0.0) == 2
    with pytest.raises(TypeError, match="'float' and 'Plain'"):
        ut.grad(lambda x: x * other)(1.0)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tensor_is_refused(requires_grad):
    w = torch.tensor(2.0, requires_grad=requires_grad)
    for f in (lambda x: x * w, lambda x: w * x, lambda x: np.sum(np.full(2, x) + w)):
        with pytest.raises(ut.UnsupportedError, match="meets a Tensor"):
            ut.grad(f)(1.0)


class Settings(dict):
    __getattr__, __setattr__, __delattr__ = dict.__getitem__, dict.__setitem__, dict.__delitem__


@pytest.mark.parametrize("wrap", [lambda f: f, concretely], ids=["staged", "concrete"])
def test_attribute_methods_that_are_borrowed_from_dict(wrap):
    def f(x):
        settings = Settings(a=1.0, b=x, c=0.0)
        settings.a = 3 * x
        del settings.c
        return settings["a"] * settings.b * len(settings)

    assert ut.grad(wrap(f), backend="eager")(2.0) == 24.0
