"""Eight threads start on one derivative function together, before anything is compiled."""

import itertools
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.environments.running import run_script
from tests.support import in_parts, numbers
from undertow.tracing.journal import Journal

THREADS = 8


def power_by_steps(x, steps):
    u = x.copy()
    for _ in range(steps):
        u[:] = u * x
    return u.sum()


def announced(x, steps):
    print(end="")
    return power_by_steps(x, steps)


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize(
    "f",
    [
        power_by_steps,
        *(pytest.param(f, marks=pytest.mark.slow) for f in (announced, in_parts(power_by_steps))),
    ],
    ids=["compiled", "calls Python", "parts"],
)
def test_the_first_call_is_shared(f):
    gradient, start = ut.grad(f), threading.Barrier(THREADS)

    def work(thread):
        start.wait()
        for call in range(20):
            x, steps = numbers(5000 + call % 2, seed=thread), 10 + thread
            assert_allclose(gradient(x, steps), (steps + 1) * x**steps)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


def test_the_threads_disagree_on_whether_there_is_a_nan():
    gradient = ut.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)))
    start = threading.Barrier(THREADS)

    def work(thread):
        start.wait()
        return gradient(np.array([4.0, -1.0 if thread % 2 else 0.25]))

    with ThreadPoolExecutor(THREADS) as pool:
        assert_allclose(list(pool.map(work, range(THREADS))), [[0.25, 1], [0.25, 0]] * 4)


FIRST_USE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.linalg, scipy.special
import undertow as ut

sys.setswitchinterval(1e-5)
f = lambda x: np.sum(scipy.special.erf(scipy.linalg.solve(2 * np.eye(3), x)))
gradient, start = ut.grad(f, backend="native"), threading.Barrier(8)

def work(thread):
    start.wait()
    x = np.arange(3.0) / (thread + 1)
    np.testing.assert_allclose(gradient(x), np.exp(-x * x / 4) / np.sqrt(np.pi))

with ThreadPoolExecutor(8) as pool:
    print(len(list(pool.map(work, range(8)))))
"""


def test_the_first_call_of_a_process_loads_the_compiler_and_scipy_s_rules(tmp_path):
    assert run_script(FIRST_USE, tmp_path) == "8\n"


def test_another_thread_may_change_the_filters_of_warnings_during_a_staging(monkeypatch):
    close, texts = Journal.close, map(str, itertools.count())

    def close_after_a_change(journal):
        pool.submit(warnings.filterwarnings, "ignore", next(texts)).result()
        return close(journal)

    monkeypatch.setattr(Journal, "close", close_after_a_change)
    with ThreadPoolExecutor(1) as pool:
        f, x = lambda x, steps: power_by_steps(x, steps), numbers(3)
        assert_allclose(ut.grad(f, backend="native")(x, 20), 21 * x**20)
    assert next(texts) != "0"


def test_a_branch_that_changes_the_filters_of_warnings_is_not_compiled():
    def f(x):
        with warnings.catch_warnings(action="ignore"):
            if x[0] > 0:
                warnings.simplefilter("error")
            try:
                warnings.warn("careful", stacklevel=1)
            except UserWarning:
                return 2 * x[0]
        return x[0]

    assert [ut.grad(f)(np.array([x]))[0] for x in (1.0, -1.0, 1.0, -1.0)] == [2, 1, 2, 1]


QUESTIONABLE = """
import warnings
import undertow as ut

def f(x):
    return x * len("\\d") if 1 is 1 else x

warnings.simplefilter("error", DeprecationWarning)
filters = list(warnings.filters)
print(ut.grad(f, backend="native")(1.0), warnings.filters == filters)
"""


def test_reading_source_again_repeats_none_of_its_warnings(tmp_path):
    assert run_script(QUESTIONABLE, tmp_path) == "2.0 True\n"
