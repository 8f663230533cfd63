"""`grad` and `value_and_grad`: their options, and what they say to a wrong call."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers


def monomial(a, b, c=2.0, *, scale=1.0):
    return scale * a * b**2 * c**3


@pytest.mark.parametrize(
    ("argnums", "expected"),
    [
        (0, 72.0),
        (1, 240.0),
        (-1, 540.0),
        ((1,), (240.0,)),
        ((2, 0), (540.0, 72.0)),
        ([0, 1], (72.0, 240.0)),
    ],
)
def test_argnums(argnums, expected, backend):
    assert ut.grad(monomial, argnums, backend=backend)(5.0, 3.0, 2.0) == expected


def test_keyword_arguments_are_passed_on(backend):
    gradient = ut.grad(monomial, backend=backend)
    assert gradient(5.0, 3.0) == 72.0
    assert gradient(5.0, b=1.0, scale=2.0) == 16.0
    assert gradient(5.0, scale=1.0, b=2.0) == 32.0
    assert gradient(5.0, 1.0, c=1.0) == 1.0


def with_report(x):
    return np.sum(x**2), {"doubled": 2 * x, "count": len(x), "label": "fit", "none": None}


def test_has_aux(backend):
    x = numbers(3)
    gradient, aux = ut.grad(with_report, has_aux=True, backend=backend)(x)
    (value, same_aux), _ = ut.value_and_grad(with_report, has_aux=True, backend=backend)(x)
    assert_allclose(gradient, 2 * x)
    assert value == pytest.approx(x @ x)
    np.testing.assert_equal([aux, same_aux], [with_report(x)[1]] * 2)
    assert (type(aux["doubled"]), type(aux["count"])) == (np.ndarray, int)


def test_decorators_keep_the_name_and_docstring():
    @ut.grad
    def square(x):
        """Twice x."""
        return x * x

    @ut.value_and_grad(argnums=1, backend="eager")
    def product(x, y):
        return x * y

    assert (square(3.0), square.__name__, square.__doc__) == (6.0, "square", "Twice x.")
    assert product(2.0, 5.0) == (10.0, 2.0)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    def __call__(self, x):
        return 0.5 * self.stiffness * x**2

    def energy(self, x):
        return self(x)

    @ut.grad(argnums=1)
    def force(self, x):
        return -self(x)


@pytest.mark.parametrize("stiffness", [2.0, 3.0])
def test_methods_and_other_callables(stiffness, backend):
    spring = Spring(stiffness)
    for f in (spring, spring.energy, functools.partial(Spring.energy, spring)):
        assert ut.grad(f, backend=backend)(2.0) == 2 * stiffness
    assert spring.force(2.0) == -2 * stiffness
    assert ut.grad(Spring.energy, backend=backend)(spring, 2.0).stiffness == 2.0


def test_numpy_functions_are_differentiated_directly(backend):
    assert ut.grad(np.sin, backend=backend)(0.5) == pytest.approx(np.cos(0.5))
    assert ut.grad(np.exp, backend=backend)(0.5) == pytest.approx(np.exp(0.5))
    assert_allclose(ut.grad(np.mean, backend=backend)(numbers(4)), [0.25] * 4)


def test_an_unused_argument_has_a_zero_gradient(backend):
    gradient = ut.grad(lambda x: 1.5, backend=backend)(numbers(2, 3))
    assert_allclose(gradient, np.zeros((2, 3)), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ut.grad(3.0), TypeError, "expected a function"),
        (lambda: ut.grad(monomial, backend="gpu"), ValueError, "'native'.*not 'gpu'"),
        (lambda: ut.grad(monomial, ()), ValueError, "no argument"),
        (lambda: ut.grad(monomial, (0, -2))(1.0, 2.0), ValueError, "twice"),
        (lambda: ut.grad(monomial, 1)(1.0, b=2.0), TypeError, "not passed by position"),
        (lambda: ut.grad(monomial)(1, 2.0), TypeError, "write 3.0 for 3"),
        (lambda: ut.grad(np.sum)(np.arange(3)), TypeError, "astype"),
        (lambda: ut.grad(monomial)(1.0), TypeError, "missing 1 required positional argument"),
        (lambda: ut.grad(monomial)(numbers(3), 2.0), TypeError, "one real number.*array"),
        (lambda: ut.grad(lambda x: None)(1.0), TypeError, "one real number.*NoneType"),
        (lambda: ut.grad(with_report)(numbers(3)), TypeError, "has_aux=True"),
        (lambda: ut.grad(monomial, has_aux=True)(1.0, 2.0), TypeError, "must return a pair"),
    ],
)
def test_a_wrong_call_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
