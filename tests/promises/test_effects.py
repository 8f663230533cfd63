"""An operator leaves everything as one plain call would, and its results are the caller's."""

import ctypes
import io
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers

CALLS = 0
TOTALS = np.zeros(3)

OPERATORS = {
    "grad": lambda f, x, **options: ut.grad(f, **options)(x),
    "jit": lambda f, x, **options: ut.jit(f, **options)(x),
    "jvp": lambda f, x, **options: ut.jvp(f, (x,), (np.ones(3),), **options),
    "hvp": lambda f, x, **options: ut.hvp(f, (x,), (np.ones(3),), **options),
    "vjp": lambda f, x, **options: list(map(ut.vjp(f, x, **options)[1], (1.0, 2.0))),
}
every_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


@every_operator
def test_writes_happen_once(operator, way):
    global CALLS
    CALLS, TOTALS[:], record = 0, 0.0, SimpleNamespace(last=0.0)

    def f(x):
        global CALLS
        CALLS += 1
        x *= 2
        TOTALS[:] += x
        record.last = x[0]
        return x @ x

    x = numbers(3)
    for _ in range(2):
        way(operator, f, x)
    assert (CALLS, type(CALLS)) == (2, int)
    assert_allclose(x, 4 * numbers(3))
    assert_allclose(TOTALS, 6 * numbers(3))
    assert (record.last, type(record.last)) == (x[0], np.float64)


@every_operator
def test_output_logs_and_generators_advance_once(operator, capsys):
    log, generator, tickets = [], np.random.default_rng(0), iter(range(9))

    def f(x):
        for i in range(2):
            print("step", i)
            log.append(x * i)
        return x @ x * generator.random() * next(tickets)

    for _ in range(2):
        operator(f, numbers(3))
    assert capsys.readouterr().out == "step 0\nstep 1\n" * 2
    assert [type(entry) for entry in log] == [np.ndarray] * 4
    assert generator.random() == np.random.default_rng(0).random(3)[2]
    assert next(tickets) == 2


def square_in_place(x):
    x *= x
    return x.sum()


def test_derivatives_are_taken_at_the_values_on_entry(way):
    assert_allclose(way(ut.grad, square_in_place)(numbers(3)), 2 * numbers(3))


def test_results_share_no_memory(way):
    gradient, x = way(ut.grad, lambda a, b: np.sum((a + b) ** 2), (0, 1)), numbers(3)
    results = [x, *gradient(x, x), *gradient(x, 2 * x)]
    for k, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in results[:k])
    assert_allclose(results[1], 4 * x)


def test_tangents_are_left_alone(way):
    tangent = np.ones(3)
    way(ut.jvp, square_in_place, (numbers(3),), (tangent,))
    _, passed_through = way(ut.jvp, lambda x: x, (numbers(3),), (tangent,))
    passed_through += 1
    assert_allclose(tangent, 1.0)


def test_a_pullback_outlives_changes_to_everything_it_read(way):
    x, weights = numbers(3), numbers(3, seed=1)
    expected = weights * np.exp(weights * x)
    value, pullback = way(ut.vjp, lambda x: np.exp(weights * x), x)
    x[:] = weights[:] = value[:] = 0.0
    for _ in range(2):
        (gradient,) = pullback(np.ones(3))
        assert_allclose(gradient, expected)
        gradient[:] = 0.0


def test_standard_draws_compile_and_happen_once_even_if_the_run_is_abandoned():
    def noisy(x, rng, k):
        noise = rng.standard_normal(x.shape, dtype=np.float32) + rng.random()
        return np.sum(x * noise) + x[k]

    rng, plain = np.random.default_rng(0), np.random.default_rng(0)
    value_and_grad = ut.value_and_grad(noisy, backend="native")
    for x in np.ones(3), np.ones(4), np.ones(5):
        assert value_and_grad(x, rng, 0)[0] == pytest.approx(noisy(x, plain, 0))
    for f, generator in (value_and_grad, rng), (noisy, plain):
        with pytest.raises(IndexError):
            f(x, generator, 5)
    assert rng.random() == plain.random()


@pytest.mark.parametrize("backend", ["auto", "eager"])
def test_opaque_code_that_writes_to_an_array_does_so_once(backend):
    stream, memmove = io.BytesIO(np.arange(12.0).tobytes()), ctypes.CDLL(None).memmove
    memmove.argtypes, memmove.restype = [*[np.ctypeslib.ndpointer()] * 2, ctypes.c_size_t], None

    def reads(x):
        weights = np.zeros(2)
        stream.readinto(weights)
        return x @ weights

    def moves(x):  # C takes no notice of a read-only flag
        weights = np.zeros(2)
        memmove(weights, np.ones(2), 16)
        return x @ weights

    for k in range(4):
        assert ut.grad(reads, backend=backend)(np.ones(2)).tolist() == [2 * k, 2 * k + 1]
        assert ut.grad(moves, backend=backend)(np.ones(2)).tolist() == [1, 1]


def test_a_list_that_grows_keeps_the_arrays_that_it_had(backend):
    def f(x, history):
        for k in range(30):
            history.append(x * k)
        return x.sum()

    history = [first := np.zeros(2)]
    ut.grad(f, backend=backend)(np.ones(2), history)
    assert history[0] is first
    assert np.array_equal(history, [[0, 0], *([k, k] for k in range(30))])


def test_shuffling_a_list_draws_as_often_as_in_a_plain_call():
    def f(x, rng):
        first = np.ones(2)
        rows = [first, np.zeros(2), np.full(2, 2.0)]
        rng.shuffle(rows)
        first[0] = 5.0
        return x @ rows[0]

    plain, given, x = np.random.default_rng(0), np.random.default_rng(0), np.ones(2)
    for _ in range(8):
        assert ut.value_and_grad(f, backend="eager")(x, given)[0] == f(x, plain)
    assert given.random() == plain.random()
