"""The verifier accepts what capture builds, and notices each kind of damage to it."""

import numpy as np
import pytest

from tests.ir.capturing import problem_of
from undertow.ir.nodes import ONE
from undertow.ir.verifier import InvalidIR, verify


def running_product(x):
    total = 1.0
    for i in range(20):
        total *= x[i]
        x[i] = total
    return total + np.sum(x[:3] - x[3:6])


@pytest.fixture
def function():
    function = problem_of(running_product, np.ones(20)).function
    verify(function)
    return function


def first(function, name):
    return next(op for op in function.walk() if op.primitive.name == name)


@pytest.mark.parametrize(
    ("name", "position", "replacement", "complaint"),
    [
        ("add", 0, lambda function: first(function, "load").result, "out of scope"),
        ("multiply", 0, lambda function: first(function, "multiply").result, "out of scope"),
        ("multiply", 0, lambda function: ONE, "mixes dtypes"),
        ("subtract", 0, lambda function: function.params[0], "mixes shapes"),
        ("store", 1, lambda function: ONE, "does not fit its target"),
        ("loop", 1, lambda function: ONE, "needs a limit and a condition"),
        ("loop", 2, lambda function: ONE, "changes the type"),
    ],
)
def test_a_wrong_operand(function, name, position, replacement, complaint):
    op = first(function, name)
    op.operands = (*op.operands[:position], replacement(function), *op.operands[position + 1 :])
    with pytest.raises(InvalidIR, match=complaint):
        verify(function)


def test_a_lost_carried_value(function):
    first(function, "loop").blocks[0].results.pop()
    with pytest.raises(InvalidIR, match="loses a carried value"):
        verify(function)


def test_a_result_from_inside_a_loop(function):
    function.results[0] = first(function, "load").result
    with pytest.raises(InvalidIR, match="yields a value that is out of scope"):
        verify(function)
