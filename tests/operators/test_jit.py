"""`jit` and `stop_gradient`."""

import collections
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, in_parts, numbers


def running_product(x, start=1):
    for i in range(start, len(x)):
        x[i] *= x[i - 1]
    return x, x[1:], int(np.argmax(x))


def test_jit_returns_and_writes_what_a_plain_call_does(backend):
    x, expected = numbers(5), running_product(numbers(5), start=2)
    whole, tail, position = ut.jit(running_product, backend=backend)(x, start=2)
    assert_allclose(x, expected[0])
    assert whole is x
    assert np.shares_memory(tail, x)
    assert (position, type(position)) == (expected[2], int)


def test_jit_of_integers():
    @ut.jit(backend="native")
    def collatz_steps(n):
        steps = 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return steps

    assert [collatz_steps(n) for n in (1, 6, 27)] == [0, 8, 111]


def test_code_that_cannot_be_compiled_runs_as_it_is_or_is_refused():
    f = in_parts(lambda x: 2 * x)
    assert ut.jit(f)(2.0) == 4.0
    with pytest.raises(ut.UnsupportedError, match="eval"):
        ut.jit(f, backend="native")(2.0)


def test_derivatives_pass_through_jit(backend):
    cube = ut.jit(lambda x: x**3)
    assert ut.grad(cube, backend=backend)(2.0) == 12.0
    assert ut.grad(lambda x: cube(x) * x, backend=backend)(2.0) == 32.0


@pytest.mark.parametrize(
    "wrap", [lambda f: f, concretely, in_parts], ids=["staged", "concrete", "parts"]
)
def test_stop_gradient_in_every_mode(wrap):
    f, x, v = wrap(lambda x: np.sum(x**2 * ut.stop_gradient(x))), numbers(3), numbers(3, seed=1)
    assert_allclose(ut.grad(f)(x), 2 * x * x)
    assert_allclose(ut.jvp(f, (x,), (v,))[1], 2 * x * x @ v)
    assert_allclose(ut.hvp(f, (x,), (v,))[0], 2 * x * v)


def test_stop_gradient_of_a_container(backend):
    def f(x):
        frozen = ut.stop_gradient({"pair": (x, 2 * x)})
        return frozen["pair"][1] * x

    assert ut.grad(f, backend=backend)(3.0) == 6.0


def test_stop_gradient_outside_a_derivative_copies():
    x = numbers(3)
    same = ut.stop_gradient([x])[0]
    assert_allclose(same, x)
    assert not np.shares_memory(same, x)


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: lambda: x,
        lambda x: functools.partial(np.multiply, x),
        lambda x: collections.deque([x]),
        lambda x: {"x": x}.values(),
        lambda x: (k * x for k in (1, 2)),
    ],
)
def test_stop_gradient_refuses_what_it_cannot_copy(hold):
    def f(x, y):
        ut.stop_gradient([hold(y)])
        return x * y

    assert ut.grad(f, backend="eager")(3.0, 2.0) == 2.0
    with pytest.raises(ut.UnsupportedError, match="stop_gradient cannot copy"):
        ut.grad(f, 1, backend="eager")(3.0, 2.0)


def test_a_result_may_be_a_tuple_that_leads_back_to_itself():
    def f(x):
        pair = ([2 * x], x.sum())
        pair[0].append(pair)
        return pair

    found = ut.jit(f, backend="native")(np.ones(2))
    assert found[0][1] is found and found[1] == 2
