"""Arguments that are copied for a backend keep their shape."""

import functools

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from undertow.backends.leaves import copy_of


def test_a_cycle_through_a_tuple_is_copied():
    pair = ([np.ones(2)], "text")
    pair[0].append(pair)
    copy = copy_of(pair)
    assert copy[0][1] is copy and copy[0][0] is not pair[0][0]


def test_arrays_that_a_partial_binds_are_converted():
    x = np.array([1.0, 2.0])
    scale = functools.partial(lambda weights, y: weights * y, 3 * x)
    assert_allclose(ut.grad(lambda y, g: g(y).sum(), backend="torch")(x, scale), 3 * x)
