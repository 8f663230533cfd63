"""Ordinary Python works as it stands, other people's included."""

import colorsys
import functools
import heapq
import math
import operator
import statistics

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import undertow as ut
from tests.support import check, numbers


def misfit(kappa, u0, observed):
    u = u0.copy()
    for _ in range(500):
        u[1:-1] += kappa * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum((u - observed) ** 2)


def test_a_simulation(backend):
    check(misfit, 0.1, numbers(30), numbers(30, seed=1), backend=backend)


LIBRARY_CALLS = {
    "colorsys": lambda x: math.prod(colorsys.rgb_to_hsv(*x)),
    "heapq": lambda x: heapq.nsmallest(2, list(x))[1] ** 2,
    "reduce": lambda x: functools.reduce(operator.mul, map(math.sin, x)),
    "statistics": lambda x: statistics.median(x) * statistics.fmean(x),
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_the_standard_library(name):
    for seed in range(3):
        check(LIBRARY_CALLS[name], numbers(3, seed=seed))


def test_a_function_of_scipy():
    np.testing.assert_allclose(ut.grad(rosen)(numbers(5)), rosen_der(numbers(5)))
