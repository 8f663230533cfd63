"""Rules whose bodies compile with the code around them."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers
from undertow.ir import control


def ruled(function, **rules):
    own = functools.partial(function)
    for kind, rule in rules.items():
        getattr(ut.rules, kind)(own)(rule)
    return own


def hidden_exp(x):
    return np.exp(ut.stop_gradient(x))


def exp_jvp(primals, tangents):
    value = by_jvp(*primals)
    return value, value * tangents[0]


def exp_vjp(x):
    value = by_vjp(x)

    def pullback(cotangent):
        out = np.zeros_like(x)
        for i in range(len(x)):
            out[i] = value[i] * cotangent[i]
        return (out,)

    return value, pullback


by_jvp, by_vjp = ruled(hidden_exp, jvp=exp_jvp), ruled(hidden_exp, vjp=exp_vjp)
by_both = ruled(hidden_exp, jvp=exp_jvp, vjp=exp_vjp)


def iterated(x, exp):
    x = x.copy()
    for _ in range(20):
        x[:] = exp(-x)
    return np.sum(x**2)


@pytest.mark.parametrize("exp", [by_jvp, by_vjp, by_both])
def test_either_rule_serves_every_mode_and_order(backend, exp):
    x, v = numbers(3), numbers(3, seed=1)

    def derivatives(exp):
        f = lambda x: iterated(x, exp)
        penalty = lambda x: np.sum(ut.grad(f)(x) ** 2)
        return [
            ut.grad(f, backend=backend)(x),
            ut.jvp(f, (x,), (v,), backend=backend)[1],
            ut.hvp(f, (x,), (v,), backend=backend)[0],
            ut.grad(penalty, backend=backend)(x),
        ]

    for got, wanted in zip(derivatives(exp), derivatives(np.exp)):
        assert_allclose(got, wanted, rtol=1e-10)


def test_nothing_calls_back(compilations):
    ut.grad(iterated, backend="native")(numbers(3), by_vjp)
    assert not compilations[0][0].has(control.call, control.python)


class Box:
    k = None


def scaled_jvp(primals, tangents):
    return Box.k * primals[0], Box.k * tangents[0]


def test_a_value_that_the_rule_does_not_account_for_is_refused():
    scaled = ruled(lambda y: Box.k * y, jvp=scaled_jvp)

    def f(x, k):
        Box.k = k
        return scaled(x)

    assert ut.grad(f)(1.0, 3.0) == 3
    with pytest.raises(ut.UnsupportedError, match="not one of its positional"):
        ut.grad(f, 1)(1.0, 3.0)
