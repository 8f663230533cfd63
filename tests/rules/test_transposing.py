"""The mode that a rule lacks, where the rule looks at the numbers in its tangents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.rules.boxes import opaque
from tests.support import numbers
from undertow.errors import RuleError

COUPLING = np.eye(4) - 0.2 * np.eye(4, k=1) - 0.1 * np.eye(4, k=-1)


def skipping_zeros(v):
    return COUPLING @ v if np.any(v) else np.zeros(4)


def skipping_constants(v):
    return COUPLING @ (v - v[0]) if np.any(np.diff(v)) else np.zeros(4)


def normalising(v):
    return COUPLING @ (v / np.linalg.norm(v)) * np.linalg.norm(v)


def iterating(v):
    u = np.zeros(4)
    while np.linalg.norm(v - COUPLING @ u) > 1e-12:
        u = u + v - COUPLING @ u
    return u


@pytest.mark.parametrize("linear", [skipping_zeros, skipping_constants, normalising, iterating])
@pytest.mark.parametrize("hide", [lambda x: x, opaque], ids=["compiled", "black box"])
def test_a_rule_is_not_transposed_at_a_special_point(linear, hide):
    matrix, x, v = np.array([*map(linear, np.eye(4))]).T, numbers(4), numbers(4, seed=1)
    pushed, pulled = (lambda x: matrix @ hide(x)), (lambda x: matrix.T @ hide(x))
    ut.rules.jvp(pushed)(lambda primals, tangents: (matrix @ hide(*primals), linear(*tangents)))
    ut.rules.vjp(pulled)(lambda x: (matrix.T @ hide(x), lambda w: (linear(w),)))
    assert_allclose(ut.vjp(pushed, x, backend="eager")[1](v)[0], matrix.T @ v, rtol=1e-9)
    assert_allclose(ut.jvp(pulled, (x,), (v,), backend="eager")[1], matrix.T @ v, rtol=1e-9)


@pytest.mark.parametrize("hide", [lambda x: x, opaque], ids=["compiled", "black box"])
def test_a_rule_that_ignores_its_tangents_must_give_zeros(hide):
    forgetful, flat, x = (lambda x: hide(x) ** 2), (lambda x: np.floor(hide(x))), numbers(3)
    ut.rules.jvp(forgetful)(lambda p, t: (hide(*p) ** 2, 2 * hide(*p)))
    ut.rules.jvp(flat)(lambda p, t: (np.floor(hide(*p)), 0 * hide(*p)))
    with pytest.raises(RuleError, match="not zero and does not depend"):
        ut.grad(lambda x: forgetful(x).sum(), backend="eager")(x)
    assert_allclose(ut.grad(lambda x: (flat(x) + x).sum(), backend="eager")(x), 1)
