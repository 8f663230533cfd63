"""The coefficients satisfy the order conditions, and so do the dense outputs."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from undertow.ode.adjoints import quadrature
from undertow.ode.steppers import tableaus


@functools.cache
def forests(size):
    """Each sequence of rooted trees with this many nodes. A tree is the forest below its root."""
    if size == 0:
        return [()]
    splits = ((forests(n - 1), forests(size - n)) for n in range(1, size + 1))
    return [(tree, *rest) for firsts, rests in splits for tree in firsts for rest in rests]


def condition(tree, weights):
    """The tree's elementary weight at each stage, its density and its number of nodes."""
    product, density, size = np.ones(len(weights)), 1, 1
    for inner, inner_density, inner_size in (condition(child, weights) for child in tree):
        product, density = product * (weights @ inner), density * inner_density
        size += inner_size
    return product, density * size, size


def assert_order(combination, tableau, order, theta=1.0):
    for tree in (tree for n in range(order) for tree in forests(n)):
        product, density, size = condition(tree, tableau.weights)
        assert_allclose(combination @ product, theta**size / density, atol=1e-11)


@pytest.mark.parametrize("name", tableaus.BY_NAME)
def test_order_conditions(name):
    tableau = tableaus.BY_NAME[name]
    assert_allclose(tableau.weights.sum(axis=1), tableau.nodes, atol=1e-14)
    assert_order(tableau.weights[tableau.last], tableau, tableau.order)
    if tableau.error is not None:
        assert_order(
            tableau.weights[tableau.last] - tableau.error, tableau, min(tableau.order - 1, 5)
        )
    degree = len(tableau.basis)
    assert_allclose(tableau.basis.sum(axis=0), tableau.weights[tableau.last], atol=1e-11)
    for theta in (0.3, 0.8):
        assert_order(theta ** np.arange(1, degree + 1) @ tableau.basis, tableau, degree, theta)


def test_kronrod_s_rule_integrates_polynomials_of_degree_22():
    degrees = np.arange(23)
    integrals = quadrature.KRONROD_WEIGHTS @ quadrature.KRONROD_NODES[:, None] ** degrees
    assert_allclose(integrals, 1 / (degrees + 1), rtol=1e-14)
