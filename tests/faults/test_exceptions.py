"""Faults in machine code arrive as the plain call's exception, and the next call works."""

import contextlib
import math
import traceback

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient, numbers


def index(x, y, n):
    return sum(x[i] for i in range(n))


def product_mismatch(x, y, n):
    return np.sum(np.outer(x, x)[:, : 7 - n] @ y[: min(7 - n, 4) + n // 5])


def read_only(x, y, n):
    y[0] = x[0] * n
    return y[0] * x[1]


def read_only_onto_itself(x, y, n):
    y[1:] = y[1:]
    return y[0] * x[1]


def broadcast_onto_itself(x, y, n):
    rows = np.broadcast_to(x * y[0], (2, 4))
    np.copyto(rows, rows)  # NumPy allows this one
    if n == 5:
        rows[...] = rows
    return rows.sum()


def singular(x, y, n):
    return np.linalg.solve(np.diag(x * (5 - n)), x**2).sum()


def indefinite(x, y, n):
    return scipy.linalg.cholesky(np.diag(x * (4.5 - n))).sum()


def does_not_fit(x, y, n):
    counts = np.zeros(2, np.int64)
    counts[0] = 1 + 2**62 * (n // 5) * 2
    return x[0] * counts[0]


def to_integer(x, y, n):
    return x[0] * int(1e308 * (n // 5) * 10)


def division(x, y, n):
    return x[0] * (12 // (5 - n))


def asserts(x, y, n):
    for i in range(n):
        assert x[0] * i < 3.5 * x[0], "too far"
    return x[0] ** 2


def raises(x, y, n):
    while n > 0:
        if n == 5:
            raise KeyError(n)
        n -= 1
    return x[0] ** 2


FAULTS = (
    index,
    product_mismatch,
    read_only,
    read_only_onto_itself,
    broadcast_onto_itself,
    singular,
    indefinite,
    does_not_fit,
    to_integer,
    division,
    asserts,
    raises,
)


def last_line(caught):
    return [x.lineno for x in traceback.extract_tb(caught.tb) if x.filename == __file__][-1]


@pytest.mark.parametrize("f", FAULTS)
def test_a_fault_is_the_plain_call_s(f):
    gradient, x, locked = ut.grad(f, backend="native"), numbers(4), numbers(6)
    locked.flags.writeable = False
    for n in (3, 4):  # the second makes `n` a run-time value
        gradient(x, numbers(6), n)
    with pytest.raises(Exception) as expected:
        f(x, locked, 5)
    with pytest.raises(expected.type) as caught:
        gradient(x, locked, 5)
    assert str(caught.value) == str(expected.value).partition("\nassert")[0]  # pytest adds that
    assert last_line(caught) == last_line(expected)
    wanted = finite_gradient(f, (x, numbers(6), 4))
    assert_allclose(gradient(x, numbers(6), 4), wanted, rtol=1e-6, atol=1e-9)


def test_lengths_that_stop_matching():
    gradient = ut.grad(lambda x, n: np.sum(x[:n] * x[-n:][:4]), backend="native")
    gradient(numbers(6), 3), gradient(numbers(6), 4)
    with pytest.raises(ValueError, match=r"broadcast together with shapes \(5,\) \(4,\)"):
        gradient(numbers(6), 5)


def factorial_times(x, n):
    product = 1
    for k in range(1, n + 1):
        product *= k
    return x * float(product)


def test_a_python_integer_outgrows_64_bits_without_wrapping():
    gradient = ut.grad(factorial_times)
    for n in (5, 6, 25, 7):
        assert gradient(1.0, n) == factorial_times(1.0, n)


def printed_logarithms(x, n):
    for _ in range(n):
        print(x)
        x = math.log(x)
    return x


def printed_squares(x, n):
    k = int(x)
    for _ in range(n):
        print(k)
        k *= k
    return x


@pytest.mark.parametrize("f", [printed_logarithms, printed_squares])
def test_nothing_is_printed_from_past_a_fault_of_the_trip_before(f, capsys):
    printed = []
    for version in (f, ut.jit(f)):
        with contextlib.suppress(ValueError):
            version(20.0, 9)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


def test_a_fault_ends_a_loop_that_would_run_for_days():
    def f(x):
        for _ in range(10**15):
            x = math.log(x)
        return x

    with pytest.raises(ValueError, match=r"math domain|positive input"):
        ut.jit(f, backend="native")(20.0)
