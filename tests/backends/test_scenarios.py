"""Every backend, a user's own included, passes `check_backend`."""

import numpy as np
import pytest

import undertow as ut
from undertow.backends import Backend, ComplexStep, FiniteDifferences, Jax, SecondOrder
from undertow.testing import check_backend, scenarios

FEW = ("scalar", "mutation of a dict", "complex scalar")
slow = pytest.mark.slow


class Secant(Backend):
    """Only a pushforward. It evaluates the function at the point itself last."""

    def pushforward(self, function, primals, tangents):
        h = 1e-2 if any(x.dtype == np.float32 for x in primals) else 1e-5
        ahead = function(*(x + h * v for x, v in zip(primals, tangents)))
        behind = function(*(x - h * v for x, v in zip(primals, tangents)))
        return function(*primals), [(a - b) / (2 * h) for a, b in zip(ahead, behind)]


class Reversed:
    """Only a pullback, and no base class."""

    def pullback(self, function, primals):
        return FiniteDifferences().pullback(function, primals)


@pytest.mark.parametrize(
    "backend, lacks",
    [
        ("finite", ()),
        ("complex", ("complex",)),
        ("eager", ()),
        ("torch", ("sparse",)),
        ("autograd", ("mutation", "sparse")),
        (Secant(), ()),
        pytest.param(SecondOrder("finite", "eager"), (), marks=slow),
        pytest.param(Reversed(), (), marks=slow),
        pytest.param(FiniteDifferences(order=4), (), marks=slow),
        pytest.param(ComplexStep(check=False), ("complex",), marks=slow),
        pytest.param("auto", (), marks=slow),
        pytest.param("native", (), marks=slow),
        pytest.param("jax", ("mutation", "sparse"), marks=slow),
        pytest.param(Jax("forward"), ("mutation", "sparse"), marks=slow),
        pytest.param(Jax("reverse"), ("mutation", "sparse"), marks=slow),
        pytest.param(
            SecondOrder(Jax("reverse"), Jax("forward")), ("mutation", "sparse"), marks=slow
        ),
        pytest.param(SecondOrder("torch", "finite"), ("sparse",), marks=slow),
        pytest.param(SecondOrder("finite", "complex"), ("complex",), marks=slow),
        pytest.param(SecondOrder("auto", "auto"), (), marks=slow),
    ],
    ids=lambda x: type(x).__name__ if isinstance(x, Secant | Reversed) else str(x),
)
def test_all_that_it_declares(backend, lacks):
    declared = [s.name for s in scenarios() if set(s.needs).isdisjoint(lacks)]
    assert check_backend(backend) == declared


@pytest.mark.parametrize(
    "backend", ["jax", "native", Reversed()], ids=["jax", "native", "reversed"]
)
def test_a_few_where_all_take_long(backend):
    assert check_backend(backend, [s for s in scenarios() if s.name in FEW]) == list(FEW)


def test_every_operator_follows_from_a_pushforward():
    x = np.array([0.5, 2.0])
    cube = lambda x: np.sum(x**3)
    close = lambda got, wanted: np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)
    close(ut.hessian(cube, backend=Secant())(x), np.diag(6 * x))
    close(ut.jet(cube, (x,), ([x, 0 * x],), backend=Secant())[1], [3 * cube(x), 6 * cube(x)])
    close(ut.vmap(cube, backend=Secant())(x), x**3)
    close(ut.jit(cube, backend=Secant())(x), cube(x))
