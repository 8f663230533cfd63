"""Compares a function that calls a solver with the same quantity in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, numbers


def slow_except(cases, *quick):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in cases]


def agrees(f, exact, x, rtol=1e-6, second_order=("compiled", "traced"), compiles=True):
    """In both modes, compiled and traced. `exact` takes complex steps, which need no undertow."""
    x, direction = np.asarray(x, float), numbers(*np.shape(x), seed=1)

    def slopes(point):
        return np.array([np.imag(exact(point + 1e-30j * e)) / 1e-30 for e in np.eye(x.size)])

    wanted = slopes(x)
    bent = (slopes(x + 1e-5 * direction) - slopes(x - 1e-5 * direction)) / 2e-5
    close = {"rtol": rtol, "atol": rtol * np.abs(wanted).max()}
    ways = [(f, "native" if compiles else "auto"), (concretely(f), "auto")]
    for function, backend in ways:
        value, gradient = ut.value_and_grad(function, backend=backend)(x)
        assert_allclose(value, f(x), rtol=rtol if function is f else 1e-14)
        assert_allclose(gradient, wanted, **close)
    for function, backend in [(f, "eager"), ways[1]]:
        tangent = ut.jvp(function, (x,), (direction,), backend=backend)[1]
        assert_allclose(tangent, wanted @ direction, **close)
    for function in map({"compiled": f, "traced": concretely(f)}.get, second_order):
        (product,) = ut.hvp(function, (x,), (direction,), backend="eager")
        assert_allclose(product, bent, rtol=10 * rtol, atol=10 * close["atol"])
