"""Each type of primal has one type of tangent, however the function ran."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers

Point = namedtuple("Point", "x label")


@dataclass
class Layer:
    weights: np.ndarray
    width: int


@pytest.mark.parametrize(
    "x",
    [1.5, np.float64(1.5), np.float32(1.5), np.array(1.5), np.ones((2, 0)), np.ones(3, np.float32)],
    ids=repr,
)
def test_a_float_or_array_has_a_tangent_like_itself(x, way):
    def f(x):
        return np.sum(x * x * np.float64(2))

    for tangent in way(ut.grad, f)(x), way(ut.hvp, f, (x,), (x,))[0], way(ut.vjp, f, x)[1](1.0)[0]:
        assert type(tangent) is type(x)
        assert_allclose(tangent, 4 * x, strict=True)


def test_containers_keep_their_type_and_other_leaves_are_none(way):
    def f(tree):
        return tree["point"].x * tree["list"][0] * tree["tuple"][0]

    passive = (3, True, "text", None, np.arange(2), np.sin)
    gradient = way(ut.grad, f)({"point": Point(2.0, "p"), "list": [5.0], "tuple": passive})
    assert gradient == {"point": (15.0, None), "list": [6.0], "tuple": (None,) * 6}
    assert type(gradient["point"]) is Point


def test_an_object_has_a_tangent_that_serves_as_an_input(way):
    def f(layer):
        return layer.width * layer.weights.sum()

    layer = Layer(numbers(3), 2)
    gradient = way(ut.grad, f)(layer)
    assert (type(gradient), list(gradient.weights), gradient.width) == (ut.Tangent, [2] * 3, None)
    assert way(ut.jvp, f, (layer,), (gradient,))[1] == 12
