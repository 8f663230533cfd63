"""What compiles whole, and the effects of what does: generators, log messages and seeds."""

import functools
import inspect
import io
import itertools
import logging
import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tqdm import trange

import undertow as ut
from tests.capture.traps import streams
from tests.support import check, concretely, numbers

X = numbers(6)


@pytest.mark.parametrize(("name", "f"), inspect.getmembers(streams, inspect.isfunction))
def test_they_compile_whole(name, f):
    assert_allclose(ut.jit(f, backend="native")(X.copy(), 4), f(X.copy(), 4), rtol=1e-12)


def test_the_program_does_not_grow_with_the_number_of_pairs(compilations):
    def energy(x):
        return sum(1 / (1 + (a - b) ** 2) for a, b in itertools.combinations(x, 2))

    x = numbers(300)
    gaps = x[:, None] - x
    assert_allclose(ut.grad(energy)(x), (-2 * gaps / (1 + gaps**2) ** 2).sum(1), atol=1e-10)
    assert len(list(compilations[0][0].walk())) < 100


def test_a_generator_that_is_used_again_goes_on_where_it_stopped():
    def f(x):
        squares = (e * e for e in x)
        for first in squares:
            if first > x[1] * x[1] - 1e-3:
                break
        return first * next(squares)

    check(f, X, backend="eager")


def test_a_status_is_returned_as_a_string():
    def f(x):
        return x @ x, {"status": "high" if x[0] > 1 else "low"}

    gradient = ut.grad(f, has_aux=True, backend="native")
    assert [gradient(np.full(2, e))[1]["status"] for e in (2.0, 0.5)] == ["high", "low"]


def test_stand_ins_pass_for_what_they_stand_for():
    def f(x):
        high, rng = "high", np.random.default_rng(0)
        status = high if x[0] > 0 else "low"
        holes = itertools.pairwise(None if k == 0 else x[k] for k in (0, 1, 2))
        answers = type(status) is str, type(rng) is np.random.Generator, len(list(holes)) == 2
        return x[0] * sum(answers), status

    def same_object(x):
        high = "high"
        return x[0] * ((high if x[0] > 0 else "low") is high)

    assert ut.grad(f, has_aux=True, backend="eager")(X)[0][0] == 3
    assert ut.grad(same_object, backend="eager")(X)[0] == 1


def logs(x):
    for i in range(3):
        x = np.sin(x)
        logging.getLogger("model").info("step %d: %.3f", i, x[0])
    return x.sum()


@pytest.mark.parametrize("f", [logs, concretely(logs)], ids=["staged", "concrete"])
def test_log_records_are_those_of_a_plain_call(f, caplog):
    def records(call):
        caplog.clear()
        call(X)
        return [(x.getMessage(), x.lineno, x.funcName, x.levelname) for x in caplog.records]

    gradient = ut.grad(f, backend="eager")
    assert records(gradient) == []
    caplog.set_level(logging.INFO, "model")
    assert records(gradient) == records(logs) != []


def test_a_log_that_is_off_leaves_nothing_to_python():
    check(logs, X, backend="native", modes=["reverse"])


def walk(x):
    rng, position = np.random.default_rng(3), x[0]
    for _ in range(30):
        proposal = position + x[1] * rng.normal()
        if rng.random() < np.exp(position**2 - proposal**2):
            position = proposal
    return position + int(x[2] > 5) * 2**62 * 4 % 7 * rng.random()  # which may outgrow 64 bits


def seeded_globally(x):
    np.random.seed(3)
    for _ in range(5):
        x = x * np.exp(0.1 * x[0] * np.random.randn(len(x)))
    return x.sum()


@pytest.mark.parametrize("f", [walk, seeded_globally])
def test_a_function_that_seeds_its_own_draws_compiles(f):
    assert ut.explain(f, X).is_native
    check(f, X, backend="eager")
    check(f, X + 5 * (np.arange(6) == 2), backend="eager")


def test_the_body_of_a_loop_over_any_iterator_compiles():
    def under_a_progress_bar(x):
        for _ in trange(40, file=io.StringIO()):
            x = np.sin(x) + 0.1 * np.cos(x[::-1]) * np.tanh(x) - 0.2 * x * x
        return x.sum()

    assert "Native: the body of the loop" in str(ut.explain(under_a_progress_bar, X))
    check(under_a_progress_bar, X, backend="eager")


def test_a_cache_made_in_the_call_may_close_over_variables(way):
    def f(x):
        @functools.cache
        def term(n):
            return x[n] if n < 2 else 0.5 * term(n - 1) + x[2] * term(n - 2)

        return term(4)

    assert_allclose(way(ut.grad, f)(X)[0], 0.25 * X[2] + X[2] ** 2)


def test_statistics(way):
    def f(x):
        return statistics.mean(x) + statistics.stdev(list(x))

    wanted = 1 / 6 + (X - X.mean()) / (5 * X.std(ddof=1))
    assert_allclose(way(ut.grad, f)(X), wanted)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.float64(repr(float(x[0]))) * x[1],
        lambda x: np.array([str(x[0])], float)[0] * x[1],
        lambda x: complex(str(x[0])).real * x[1],
        lambda x: eval(f"{x[0]} * 2") * x[1],
    ],
)
def test_a_number_that_goes_through_text_is_refused(f):
    with pytest.raises(ut.UnsupportedError, match="text and back"):
        ut.grad(f)(X)


def test_a_compiled_iterator_that_would_miss_a_derivative_is_refused():
    def f(x):
        data, total = np.ones(6), 0.0
        for e in itertools.islice(data, 4):
            data += x
            total += e
        return total

    with pytest.raises(ut.UnsupportedError, match="an iterator of compiled code"):
        ut.grad(concretely(f))(X)
