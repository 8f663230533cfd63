"""A floating-point error that a program can act on arrives as it does in a plain call."""

import contextlib
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import undertow as ut
from tests.support import concretely, in_parts

X = np.array([0.5, 2.0, 3.0])


@contextlib.contextmanager
def warnings_raise():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def guarded(x, risky):
    try:
        return np.sum(risky(x))
    except (FloatingPointError, RuntimeWarning):
        return 7 * np.sum(x)


def in_place(x):
    y = x * 5e307
    y += y
    return y


RISKS = {
    "overflow": lambda x: np.exp(1000 * x),
    "discarded": lambda x: np.where(x > 1, np.sqrt(x - 1), 0),
    "hidden": lambda x: 1 / (1 + np.exp(1000 * x)),
    "pole": lambda x: x[0] / (x[1] - 2),
    "product": lambda x: (1e200 * x) @ (1e200 * x),
    "cast": lambda x: (1e50 * x).astype(np.float32),
    "integers": lambda x: x * (3 // x.astype(int)),
    "constant": lambda x: x * np.log(0.0),
    "in place": in_place,
    "formula": lambda x: np.var(1e200 * x),
    "complex": lambda x: np.exp(1000 * x + 1j).real,
}


@pytest.mark.parametrize("trap", [lambda: np.errstate(all="raise"), warnings_raise])
@pytest.mark.parametrize("name", RISKS)
def test_a_handler_runs_once_an_error_is_trapped(name, trap):
    g = ut.value_and_grad(guarded, backend="eager" if trap is warnings_raise else "auto")
    with np.errstate(all="ignore"):
        before = g(X, RISKS[name])[0]
        assert_allclose(before, guarded(X, RISKS[name]))
    with trap():
        value, gradient = g(X, RISKS[name])
    assert_allclose([value, *gradient], [7 * X.sum(), 7, 7, 7])


def harmless(x):
    """A NaN or an infinity that is given, or made by `math`, SciPy or Python, is no error."""
    y = np.array([np.nan, -np.inf, 1.0]) * x
    large = float(x[1]) * 1e308 * math.exp(x[0])
    extras = np.exp(np.sum(y[1:])) + 1 / large + np.exp(special.logit(0 * x[0]))
    extras += np.sinc(0 * x[0]) + special.logsumexp(y[1:])
    return np.nansum(np.exp(y)) + np.nan_to_num(extras) + np.sqrt(np.maximum(x[0] - 1, 0))


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_a_function_that_meets_no_error_is_still_compiled(backend):
    with np.errstate(all="raise", under="ignore"):
        assert_allclose(ut.jit(harmless, backend=backend)(X), harmless(X))
        assert_allclose(ut.jit(concretely(harmless))(X), harmless(X))


def test_derivatives_trip_nothing(way):
    def f(x):
        return np.sum(np.sqrt(x - 0.5)) + np.log(1e-200 * x[1]) * 1e-200

    with np.errstate(all="raise"):
        assert_allclose(way(ut.grad, f)(X), [np.inf, 0.5 / 1.5**0.5, 0.5 / 2.5**0.5])


@pytest.mark.parametrize(
    "f", [lambda x: np.sum(np.exp(-1000 * x)), lambda x: (1e-200 * x) @ (1e-200 * x)]
)
def test_an_error_that_is_not_caught_arrives(f):
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        ut.grad(f)(X)


def test_settings_inside_the_function():
    def f(x):
        total = 0.0
        for y in x:
            with np.errstate(invalid="ignore"):
                if y > 100:
                    raise ValueError
                total += np.nan_to_num(np.sqrt(y - 1)) * (np.geterr()["invalid"] == "ignore")
        with np.errstate(over="raise"):
            return total + guarded(x, np.exp)

    with np.errstate(invalid="raise"):
        assert_allclose(ut.jit(f, backend="native")(X), f(X))
        x = np.array([800.0, 1.0]) / [10, 1]
        assert_allclose(ut.jit(f)(x), f(x))
        assert np.geterr()["invalid"] == "raise"


def long_sum(x):
    total = 0.0
    for i in range(20_000):
        total += np.exp(x[i % 3])
    return total


def sets_errors(x):
    old = np.seterr(over="raise")
    try:
        return guarded(x, long_sum)
    finally:
        np.seterr(**old)


def sets_a_filter(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return guarded(x, long_sum)


def collects_warnings(x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = np.exp(x)
    return 7 * np.sum(x) if caught else np.sum(y)


@pytest.mark.parametrize("f", [sets_errors, sets_a_filter, collects_warnings])
def test_a_function_that_sets_its_own_trap(f):
    for x in (X, X, 400 * X):
        assert_allclose(ut.value_and_grad(in_parts(f))(x)[0], f(x))


def test_a_handler_is_called_once_for_each_error():
    calls = []
    g = ut.grad(lambda x: np.sum(np.minimum(np.exp(x), 9)))
    with np.errstate(over="call", call=lambda kind, flag: calls.append(kind)):
        for x in (X, 400 * X, X, 400 * X):
            g(x)
    assert calls == ["overflow"] * 2
