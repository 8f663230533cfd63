"""A derivative is never dropped, and the user's own exceptions arrive unchanged."""

import array
import ctypes
import inspect
import json
import math
import pickle
import struct
import traceback
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, eigsh

import undertow as ut
from tests.support import check, finite_gradient, numbers


class Converged(Exception):
    def __init__(self, value):
        self.value = value


def thrown(kind, value):
    try:
        raise kind(value)
    except kind as error:
        return error.value


ESCAPES = {  # ways for a number to leave undertow's sight and come back
    "array": lambda x: array.array("d", [x[0]])[0],
    "bytes": lambda x: np.frombuffer(x.tobytes())[0],
    "ctypes": lambda x: ctypes.c_double(x[0]).value,
    "decimal": lambda x: float(Decimal(x[0])),
    "fraction": lambda x: float(Fraction(x[0])),
    "fromiter": lambda x: np.fromiter(iter(x), float)[0],
    "json": lambda x: json.loads(json.dumps(x.tolist()))[0],
    "all the digits": lambda x: float(mpmath.gamma(x[0])),
    "array as text": lambda x: float(np.array2string(x[0])),
    "list as text": lambda x: json.loads(str(x.tolist()))[0],
    "object array": lambda x: np.array([x[0], None], dtype=object)[0],
    "pickle": lambda x: pickle.loads(pickle.dumps(x))[0],
    "struct": lambda x: struct.unpack("d", struct.pack("d", x[0]))[0],
    "vectorize": lambda x: np.vectorize(math.sin)(x)[0],
    "view as integers": lambda x: x.view(np.int64).view(float)[0],
}


@pytest.mark.parametrize("name", ESCAPES)
def test_an_escape_is_followed_or_refused(name):
    escape = ESCAPES[name]
    try:
        check(lambda x: escape(x) * x[1], numbers(3))
    except ut.UnsupportedError as refusal:
        assert refusal.location.code.co_filename == __file__


@pytest.mark.parametrize("kind", [Converged, StopIteration])
def test_an_exception_carries_a_derivative_to_its_handler(kind):
    x = numbers(3)
    assert_allclose(ut.grad(lambda x: thrown(kind, x * x).sum())(x), 2 * x)


@pytest.mark.parametrize("kind", [Converged, StopIteration])
def test_an_exception_that_leaves_the_call_holds_plain_values(kind):
    def f(x):
        raise kind(x * x)

    with pytest.raises(kind) as caught:
        ut.grad(f)(numbers(3))
    assert type(caught.value.value) is type(caught.value.args[0]) is np.ndarray


def test_compiled_code_keeps_its_state_in_a_dict():
    matrix = np.diag(np.arange(1.0, 7.0)) + 0.1

    def f(a):
        return a * eigsh(LinearOperator((6, 6), lambda v: matrix @ v, dtype=float), 2)[0].sum()

    assert_allclose(ut.grad(f)(2.0), np.linalg.eigvalsh(matrix)[-2:].sum())


def test_library_code_sees_the_signature_of_a_function():
    def f(x):
        return scipy.stats.moment(x, 3) * len(inspect.signature(thrown).parameters)

    assert_allclose(ut.grad(f)(numbers(4)), finite_gradient(f, (numbers(4),)), atol=1e-8)


def packed(x):
    return len(struct.pack("d", x)) * x


def test_a_refusal_has_the_line_the_cause_and_a_fix():
    with pytest.raises(ut.UnsupportedError) as caught:
        ut.grad(packed)(1.0)
    where, source, carets, cause, *rest = str(caught.value).splitlines()
    assert where == f"{__file__}:{packed.__code__.co_firstlineno + 1}, in packed"
    assert source[carets.index("^") : len(carets)] == 'struct.pack("d", x)'
    assert cause.startswith("Cause: ") and "pack" in cause
    assert any(line.startswith("Fix: ") for line in rest)
    assert "packed" in str(pickle.loads(pickle.dumps(caught.value)))


def test_the_function_cannot_swallow_a_refusal():
    def f(x):
        try:
            return struct.unpack("d", struct.pack("d", x))[0]
        except Exception:
            return 0.0

    with pytest.raises(ut.UnsupportedError):
        ut.grad(f)(1.0)


class Diverged(Exception):
    pass


def read(x, n):
    return x[n]


def write(x, n):
    x[-n - 1] = 1.0
    return x[0]


def gather(x, n):
    return x[np.arange(2) * n].sum()


def divide(x, n):
    return float(x[0]) / (n - 4)


def remainder(x, n):
    return x[3 % (n - 4)]


def root(x, n):
    return math.sqrt(x[0] + 2 - n)


def overflow(x, n):
    return math.exp(x[0] * 10.0 ** (2 * n - 4))


def reshape(x, n):
    return x.reshape(n - n // 4, -1)[0, 0]


def singular(x, n):
    return np.linalg.inv(np.eye(2) * x[0] * (n - 4))[0, 0]


def custom(x, n):
    if x[0] * n > 2.5 * x[0]:
        raise Diverged(f"after {n} steps")
    return x[0]


@pytest.mark.parametrize(
    "step", [read, write, gather, divide, remainder, root, overflow, reshape, singular, custom]
)
def test_an_exception_arrives_as_from_a_plain_call(step, way):
    def f(x, n):
        for i in range(1, len(x)):
            x[i] *= x[i - 1]
        value = step(x, n)
        x[0] = 0.0
        return value

    gradient, plain, ours = way(ut.grad, f), numbers(4), numbers(4)
    for n in (1, 2):
        gradient(numbers(4), n)
    with pytest.raises(Exception) as expected:
        f(plain, 4)
    with pytest.raises(expected.type) as caught:
        gradient(ours, 4)
    assert str(caught.value) == str(expected.value)
    assert_allclose(ours, plain)  # the writes before the exception, made once
    lines = [
        [frame.lineno for frame in traceback.extract_tb(error.tb) if frame.filename == __file__][-1]
        for error in (caught, expected)
    ]
    assert lines[0] == lines[1]
