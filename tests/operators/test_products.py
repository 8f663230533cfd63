"""`jvp`, `vjp` and `hvp`."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers


def polar(radius, angles):
    return {"x": radius * np.cos(angles), "rest": (radius**2, len(angles))}


def test_jvp_of_a_container(backend):
    angles, turn = numbers(3), numbers(3, seed=1)
    value, tangent = ut.jvp(polar, (2.0, angles), (0.5, turn), backend=backend)
    assert_allclose(value["x"], 2 * np.cos(angles))
    assert_allclose(tangent["x"], 0.5 * np.cos(angles) - 2 * np.sin(angles) * turn)
    assert (value["rest"], tangent["rest"]) == ((4.0, 3), (2.0, None))


def test_vjp_of_a_container(backend):
    angles = numbers(3)
    _, pullback = ut.vjp(polar, 2.0, angles, backend=backend)
    for seed in range(2):
        weights = numbers(3, seed=seed)
        radial, angular = pullback({"x": weights, "rest": (0.5, None)})
        assert radial == pytest.approx(weights @ np.cos(angles) + 2.0)
        assert_allclose(angular, -2 * np.sin(angles) * weights)


def test_has_aux(backend):
    def f(x):
        return x**3, x + 1

    assert ut.jvp(f, (2.0,), (1.0,), has_aux=True, backend=backend) == (8.0, 12.0, 3.0)
    value, pullback, aux = ut.vjp(f, 2.0, has_aux=True, backend=backend)
    assert (value, pullback(1.0), aux) == (8.0, (12.0,), 3.0)


def test_a_result_that_is_the_argument_twice(backend):
    x = numbers(3)
    _, pullback = ut.vjp(lambda x: (x, x, x[::-1]), x, backend=backend)
    assert_allclose(pullback((x, 2 * x, x))[0], 3 * x + x[::-1])


def test_hvp_gives_one_tangent_for_each_primal(backend):
    def f(a, b, power):
        return a**power * b**2

    assert ut.hvp(f, (2.0, 3.0, 3), (1.0, 0.5, None), backend=backend) == (144.0, 80.0, None)


@pytest.mark.parametrize("operator", [ut.jvp, ut.hvp])
def test_wrong_tangents_are_explained(operator):
    x = numbers(3)
    with pytest.raises(TypeError, match=r"write \(x,\)"):
        operator(np.sum, x, x)
    with pytest.raises(TypeError, match=r"tangents\[0\].*shape \(3,\)"):
        operator(np.sum, (x,), (numbers(4),))
    with pytest.raises((TypeError, ValueError), match="tangents"):
        operator(np.sum, (x,), (x, x))


def test_a_wrong_cotangent_is_explained():
    _, pullback = ut.vjp(np.sin, numbers(3))
    with pytest.raises(TypeError, match=r"cotangent.*shape \(3,\)"):
        pullback(1.0)


@pytest.mark.parametrize("tool", ["eager", "finite"])
@pytest.mark.parametrize("product", [ut.jvp, ut.hvp])
def test_an_integer_cannot_move(product, tool):
    def along(n, dn):
        return product(lambda a, n: a * a, (2.0, n), (1.0, dn), backend=tool)

    moving = [
        (3, 1),
        ({"n": np.arange(2)}, {"n": [0.0, 1.0]}),
        (SimpleNamespace(n=3), SimpleNamespace(n=1.0)),
    ]
    for n, dn in moving:
        with pytest.raises(TypeError, match=r"tangents\[1\].* is not zero.*3\.0 for 3"):
            along(n, dn)
    for n, dn in [(3, None), (3, 0.0), (SimpleNamespace(n=3), SimpleNamespace(n=3))]:
        assert along(n, dn)[0] == pytest.approx(4.0 if product is ut.jvp else 2.0)


@pytest.mark.parametrize("tool", ["eager", "finite"])
def test_an_integer_result_takes_any_cotangent(tool):
    assert_allclose(ut.vjp(lambda a: (a, 3), 2.0, backend=tool)[1]((1.0, 1.0)), [1.0])


def test_a_named_tuple_is_read_by_its_names():
    def along(tangent):
        primal = namedtuple("Point", "a b")(1.0, 2.0)
        return ut.jvp(lambda p: p.a + 10 * p.b, (primal,), (tangent,), backend="eager")[1]

    assert along(namedtuple("Turned", "b a")(b=1.0, a=0.0)) == along((0.0, 1.0)) == 10
    with pytest.raises(TypeError, match="with the fields"):
        along(namedtuple("Shifted", "b c")(1.0, 0.0))


def test_an_integer_cannot_move_in_a_warm_call_a_nested_one_or_a_jet():
    f = lambda a, n: a * n
    for along in (
        lambda dn: ut.jvp(f, (2.0, 3), (1.0, dn), backend="eager")[1],
        ut.jit(lambda dn: ut.jvp(f, (2.0, 3), (1.0, dn))[1], backend="eager"),
        lambda dn: ut.jet(f, (2.0, 3), ([1.0], [dn]), backend="eager")[1][0],
    ):
        assert [along(dn) for dn in (None, 0.0, 0.0, 0.0)] == [3.0] * 4
        with pytest.raises(TypeError, match="is not zero"):
            along(1.0)


def test_a_pullback_may_raise_and_catch():
    def two():
        try:
            raise KeyError
        except KeyError:
            return 2.0

    square = lambda a: a * a
    ut.rules.vjp(square)(lambda a: (a * a, lambda c: (two() * a * c,)))
    assert ut.grad(square, backend="eager")(3.0) == 6.0
