"""Checks functions of structured values against plain calls, in each way of capturing them."""

import copy

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, numbers


def check_scalar(f, *args, stages=True):
    """The value, the gradient and a directional derivative for the first argument."""
    vector, unravel = ut.ravel(args[0])

    def plain(v):
        return f(unravel(v), *copy.deepcopy(args[1:]))

    steps = 1e-6 * np.eye(len(vector))
    slopes = np.array([(plain(vector + h) - plain(vector - h)) / 2e-6 for h in steps])
    direction = numbers(len(vector))
    tangent = ut.ravel(ut.zero_tangent(args[0]))[1](direction)
    close = {"rtol": 1e-5, "atol": 1e-7 * (1 + abs(plain(vector)))}
    for function, backend in ((concretely(f), "eager"), (f, "native" if stages else "auto")):
        value, gradient = ut.value_and_grad(function, backend=backend)(*copy.deepcopy(args))
        assert_allclose(value, plain(vector), rtol=1e-10, err_msg=backend)
        assert_allclose(ut.ravel(gradient)[0], slopes, **close, err_msg=backend)
    first, *rest = copy.deepcopy(args)
    _, slope = ut.jvp(lambda x: f(x, *rest), (first,), (tangent,), backend="eager")
    assert_allclose(slope, slopes @ direction, **close)
    return gradient
