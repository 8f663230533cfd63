"""Functions under `numba.vectorize`."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

X = np.array([-0.5, 0.3, 2.0])


@numba.vectorize
def ramp(x, y):
    return x * x * y if x > 0 else 0


@numba.vectorize(["int64(float64)"])
def whole_part(x):
    return 3 * x


def test_the_first_element_does_not_decide_the_type(way):
    value, gradient = way(ut.value_and_grad, lambda x: ramp(x, [[1], [2]]).sum())(X)
    assert_allclose(value, ramp(X, 3).sum())
    assert_allclose(gradient, [0, 1.8, 12])


def test_the_signature_decides_the_type(way):
    assert_allclose(way(ut.grad, lambda x: whole_part(x) @ x)(X), whole_part(X))


def test_scalars_and_out(way):
    def f(x):
        out = np.zeros(3)
        ramp(x, ramp(x[2], 1.0), out=out)
        return out[1]

    assert_allclose(way(ut.grad, f)(X), [0, 2.4, 0.36])


def test_a_function_that_has_lost_its_source_is_refused():
    bare = numba.vectorize(["float64(float64)"])(lambda x: x * x).ufunc
    with pytest.raises(ut.UnsupportedError):
        ut.grad(lambda x: bare(x).sum())(X)
