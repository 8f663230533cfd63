"""Jets and Laplacians through users' rules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.rules.boxes import opaque
from tests.support import in_parts, numbers

SERIES = ([1.0, -0.5, 0.3, 2.0],)


@pytest.fixture(autouse=True)
def registry():
    with ut.rules.Registry():
        yield


def sine(x):
    """Its own body has no derivative, so a wrong route gives zeros."""
    return np.sin(ut.stop_gradient(x))


def closed_sine(x):
    return np.sin(opaque(x))


def sine_jvp(primals, tangents):
    (x,), (dx,) = primals, tangents
    return sine(x), sine(x + np.pi / 2) * dx


def sine_vjp(x):
    slope = sine(x + np.pi / 2)
    return sine(x), lambda cotangent: (slope * cotangent,)


def sine_jet(primals, series):
    """Leibniz's rule for s' = c x' and c' = -s x'."""
    (x,), (terms,) = primals, series
    s, c, row = [np.sin(x)], [np.cos(x)], [1]
    for k in tuple(range(len(terms))):
        s.append(sum([n * terms[j] * c[k - j] for j, n in enumerate(row)]))
        c.append(-sum([n * terms[j] * s[k - j] for j, n in enumerate(row)]))
        row = [a + b for a, b in zip([0, *row], [*row, 0])]
    return s[0], s[1:]


def closed_jet(primals, series):
    return sine_jet((opaque(primals[0]),), ([opaque(x) for x in series[0]],))


def program(x, function):
    for _ in range(20):
        x = x + 0.1 * function(x * x)
    return x


def field(x, function):
    return np.sum(function(x * x[::-1] + x[0])) ** 2


def expected_jet():
    return ut.jet(lambda x: program(x, np.sin), (0.4,), SERIES, backend="eager")[1]


RULES = {"jvp": sine_jvp, "vjp": sine_vjp, "jet": sine_jet}


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("backend", ["eager", pytest.param("native", marks=pytest.mark.slow)])
def test_a_jet_goes_through_each_kind_of_rule(kind, backend):
    getattr(ut.rules, kind)(sine)(RULES[kind])
    f = lambda x: program(x, sine)
    _, terms = ut.jet(f, (0.4,), SERIES, backend=backend)
    assert_allclose(terms, expected_jet(), rtol=1e-12)
    assert_allclose(ut.jet(in_parts(f), (0.4,), SERIES)[1], terms, rtol=1e-12)


@pytest.mark.parametrize("kind", RULES)
def test_a_laplacian_and_its_gradient(kind):
    getattr(ut.rules, kind)(sine)(RULES[kind])
    ours, theirs = (ut.value_and_grad(ut.laplacian(field))(numbers(3), f) for f in (sine, np.sin))
    assert_allclose([ours[0], *ours[1]], [theirs[0], *theirs[1]], rtol=1e-12)


def test_the_jet_rule_is_preferred_under_a_jet_alone(backend):
    ut.rules.jvp(sine)(sine_jvp)
    ut.rules.jet(sine)(lambda primals, series: (sine(*primals), [7.0] * len(series[0])))
    assert_allclose(ut.jet(sine, (0.0,), SERIES, backend=backend)[1], [7.0] * 4)
    assert ut.grad(ut.grad(ut.grad(sine)), backend=backend)(0.0) == pytest.approx(-1)


def test_a_jet_rule_alone_serves_every_operator(backend):
    ut.rules.jet(sine)(sine_jet)

    def value_of_jet(x):
        return ut.jet(sine, (x,), ([1.0],))[0]

    assert_allclose(ut.grad(ut.grad(sine), backend=backend)(0.4), -np.sin(0.4))
    assert_allclose(ut.grad(value_of_jet, backend=backend)(0.4), np.cos(0.4))
    for f, slope in ((value_of_jet, -np.cos(0.4)), (ut.grad(sine), np.sin(0.4))):
        assert_allclose(ut.jet(f, (0.4,), ([1.0, 0.0, 0.0],), backend=backend)[1][2], slope)


def test_a_black_box_with_a_jet_rule():
    ut.rules.jet(closed_sine)(closed_jet)
    x = numbers(3)
    for _ in range(2):
        _, terms = ut.jet(lambda x: program(x, closed_sine), (0.4,), SERIES)
        assert_allclose(terms, expected_jet(), rtol=1e-12)
        for operator in (ut.laplacian, ut.grad):
            assert_allclose(operator(field)(x, closed_sine), operator(field)(x, np.sin))
    with pytest.raises(ut.UnsupportedError, match="black box"):
        ut.grad(ut.laplacian(field))(x, closed_sine)


def test_a_black_box_without_one_gives_the_first_order_only():
    ut.rules.jvp(closed_sine)(lambda x, dx: (closed_sine(*x), opaque(np.cos(*x) * dx[0])))
    assert_allclose(ut.jet(closed_sine, (0.4,), ([2.0],))[1], [2 * np.cos(0.4)])
    for operator in (lambda f, x: ut.jet(f, (x,), SERIES), lambda f, x: ut.laplacian(f)(x)):
        with pytest.raises(ut.UnsupportedError, match="only a first derivative"):
            operator(closed_sine, 0.4)


@pytest.mark.parametrize("through", [lambda x: x, opaque], ids=["staged", "black box"])
def test_structures_and_keywords(through):
    def pair(x, n, *, shift):
        return {"scaled": n * x["a"] + shift, "count": n}

    @ut.rules.jet(pair)
    def rule(primals, series, shift):
        terms = [primals[1] * through(x["a"]) for x in series[0]]
        return pair(*primals, shift=shift), {"scaled": terms, "count": None}

    _, terms = ut.jet(lambda x: pair({"a": x * x}, 3, shift=1.0)["scaled"], (2.0,), ([1.0, 0.0],))
    assert terms == [12, 6]


def test_a_series_of_the_wrong_length_is_refused():
    ut.rules.jet(sine)(lambda primals, series: (sine(*primals), series[0][:1]))
    with pytest.raises(TypeError, match="a list of 4 derivatives"):
        ut.jet(sine, (0.4,), SERIES)


def test_a_function_that_writes_can_have_no_jet_rule():
    ut.rules.jvp(sine, writes=0)(sine_jvp)
    with pytest.raises(ValueError, match="can have no jet rule"):
        ut.rules.jet(sine)(sine_jet)
