"""A value that is discarded puts no NaN in a derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_where(x):
    return np.where(x > 0, np.sqrt(x), 0.0).sum()


def by_mask(x):
    return np.sqrt(x)[x > 0].sum()


def by_slice(x):
    return np.sqrt(x)[2:].sum()


def by_overwrite(x):
    roots = np.sqrt(x)
    roots[:2] = 0.0
    return roots.sum()


def by_branch(x):
    total = 0.0
    for value in x:
        root = np.sqrt(value)
        if value > 0:
            total += root
    return total


def after_a_product(x):
    return np.outer(np.sqrt(x), np.ones(2))[2] @ np.full(2, 0.5)


@pytest.mark.parametrize(
    "f", [by_where, by_mask, by_slice, by_overwrite, by_branch, after_a_product]
)
def test_discarded_values_leave_no_trace(f, way):
    x, ones = np.array([-1.0, 0.0, 4.0]), np.ones(3)
    assert_allclose(way(ut.grad, f)(x), [0, 0, 1 / 4])
    assert_allclose(way(ut.jvp, f, (x,), (ones,)), [2, 1 / 4])
    assert_allclose(way(ut.hvp, f, (x,), (ones,))[0], [0, 0, -1 / 32])


def test_a_value_that_is_kept_keeps_its_infinity_or_nan(way):
    gradient = way(ut.grad, lambda x: np.sqrt(x).sum())(np.array([-1.0, 0.0, 4.0]))
    assert_allclose(gradient, [np.nan, np.inf, 0.25])
