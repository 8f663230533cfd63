"""Objects behave in a captured function as they do in a plain call."""

import collections
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, numbers


@pytest.mark.parametrize("a", [0.3, 1.3])
def test_a_dict_keeps_the_order_of_the_path_taken(a):
    def f(a):
        rates = {"up": a, "down": 3 * a} if a > 1 else {"down": 3 * a, "up": a}
        first, second = rates.values()
        return first + 10 * second

    assert ut.grad(f)(a) == (31 if a > 1 else 13)


def test_a_descriptor_that_only_sets_is_not_read(way):
    class Doubling:
        def __set__(self, instance, value):
            instance.__dict__["rate"] = 2 * value

    class Model:
        rate = Doubling()

    model = Model()
    model.rate = 1.5
    assert way(ut.grad, lambda x: model.rate * x)(1.0) == 3


def test_outside_state_is_left_with_plain_numbers():
    counts, local = collections.Counter(), threading.local()

    def f(x):
        counts.update(total=x.sum())
        local.total = x.sum()
        return x @ x

    ut.grad(concretely(f))(numbers(3))
    assert type(counts["total"]) is type(local.total) is np.float64


def test_a_rule_on_an_object_is_not_dropped_when_the_object_is_differentiated():
    class Quantiser:
        def __init__(self, step):
            self.step = step

        def __call__(self, x):
            return self.step * np.round(x / self.step)

    def f(x, quantise):
        return quantise(x).sum()

    quantiser = Quantiser(0.5)
    with ut.rules.Registry():
        ut.rules.jvp(quantiser)(
            lambda primals, tangents: (np.round(2 * primals[0]) / 2, tangents[0])
        )
        assert_allclose(ut.grad(f)(numbers(3), quantiser), 1)
        with pytest.raises(ut.UnsupportedError, match="a rule is attached"):
            ut.grad(f, (0, 1))(numbers(3), quantiser)


def test_a_function_that_each_trip_defines_does_not_outlive_the_trip():
    def f(x):
        total = 0.0
        while total < 5:

            def rate(u):
                return u * x

            total += rate(x)
        return total

    assert_allclose(ut.grad(f, backend="native")(1.5), 9)
