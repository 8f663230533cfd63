"""What was compiled is found again, from any thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import in_parts, numbers


def test_a_lambda_in_a_training_loop_compiles_once(compilations):
    def loss(p, data):
        return np.sum((p - data) ** 2)

    for seed in range(5):
        p, data = numbers(4), numbers(4, seed=seed)
        assert_allclose(ut.grad(lambda p: loss(p, data))(p), 2 * (p - data))
    assert len(compilations) == 1


def test_jvp_compiles_once(compilations):
    for x in (1.0, 2.0, 3.0):
        assert ut.jvp(lambda x: x * x, (x,), (x,)) == (x * x, 2 * x * x)
    assert len(compilations) == 1


def test_pullbacks_share_their_code(compilations):
    for x in (1.0, 2.0, 3.0):
        assert ut.vjp(lambda x: x * x, x)[1](1.0) == (2 * x,)
    assert len(compilations) == 2  # the value, and the pullback


def test_lengths_and_integers_that_change_cost_one_more_compilation(compilations):
    gradient = ut.grad(lambda x, n: sum(x @ x for _ in range(n)))
    for n in range(10, 20):
        assert_allclose(gradient(numbers(n), n), 2 * n * numbers(n))
    assert len(compilations) == 2


def test_the_eager_backend_compiles_nothing(compilations):
    assert ut.grad(lambda x: x * x, backend="eager")(3.0) == 6.0
    assert not compilations


def decay(x, steps):
    u = np.zeros(len(x))
    u[:] = x
    for _ in range(steps):
        u[:] = u * x
    return u.sum()


@pytest.mark.parametrize("f", [decay, in_parts(decay)], ids=["staged", "parts"])
def test_threads_share_a_gradient(f, backend):
    gradient = ut.grad(f, backend="auto" if backend == "native" else backend)

    def work(seed):
        x, steps = numbers(500 + seed % 3, seed=seed), 10 + seed % 5
        assert_allclose(gradient(x, steps), (steps + 1) * x**steps)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))


def test_another_thread_sees_plain_numpy_during_capture():
    seen = []

    def look():
        seen.append((type(np.zeros(2)), ut.grad(lambda y: y * y)(3.0)))

    def f(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(look).result()
        return x**3

    assert ut.grad(f)(2.0) == 12.0
    assert seen == [(np.ndarray, 6.0)]
