"""What the printer writes reads back as a function that prints and computes the same."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ir.capturing import problem_of
from undertow.engines.eager import compile_function
from undertow.errors import Retry
from undertow.ir.parser import parse
from undertow.ir.printer import show
from undertow.ir.verifier import InvalidIR
from undertow.transforms import pipeline


def shrinking(x):
    total = 0.0
    while len(x) > 1:
        total += x[0] * x[-1]
        x = x[1:]
    return total


def listed(x):
    rows = [x]
    for k in range(20):
        if rows[k][0] < 5:
            rows.append(np.sin(rows[k]) + x[::-1])
        else:
            rows.append(x)
    return np.sum(np.diag(np.array(rows)))


def with_constants(x):
    scaled = x.astype(np.float32) * np.float32(0.1) + np.array([1, 2, 3, 4], np.uint8)
    return np.sum(np.minimum(scaled, np.inf) @ np.full((4, 2), -1e-30) + np.sort(x)[x.argmin()])


@pytest.mark.parametrize("f", [shrinking, listed, with_constants])
@pytest.mark.parametrize("derivative", [pipeline.value, pipeline.gradient])
def test_round_trip(f, derivative):
    x = np.array([0.3, -1.2, 2.0, 0.7])
    function = derivative(problem_of(f, x)).function
    read = parse(show(function))
    assert show(read) == show(function)
    for got, wanted in zip(*(compile_function(g)(copy.copy(x)) for g in (read, function))):
        assert_array_equal(got, wanted, strict=True)


def test_a_reason_to_retry_keeps_its_type():
    (check,) = parse(
        f"function(%0: bool):\n  check %0, reason='{Retry.MET_A_NAN}', deferred=True"
    ).ops
    assert check.attributes["reason"] is Retry.MET_A_NAN


@pytest.mark.parametrize(
    "line",
    [
        "%1: f64 = sine %0",
        "%1: f64 = sin %7",
        "%0: f64 = sin %0",
        "%1: f128 = sin %0",
        "%1: f64[99] = literal data=<99 numbers>",
        "for %1 up to 3:",
    ],
)
def test_a_bad_line_is_named(line):
    with pytest.raises(ValueError, match="cannot read the IR") as caught:
        parse(f"function(%0: f64):\n  {line}\n  return %0")
    assert line in str(caught.value)


def test_what_is_read_is_verified():
    with pytest.raises(InvalidIR, match="mixes dtypes"):
        parse("function(%0: f64):\n  %1: f64 = add %0, 1\n  return %1")
