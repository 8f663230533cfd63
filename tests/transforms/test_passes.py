"""Each pass, as text before and after.

A function's results end with the objective and then the variable.
"""

import inspect

import numpy as np

from tests.ir.capturing import problem_of
from undertow.ir.printer import show
from undertow.transforms import pipeline
from undertow.transforms.optimise.dead_code import drop_dead_code
from undertow.transforms.optimise.simplify import simplify


def assert_text(function, expected):
    assert show(function) == inspect.cleandoc(expected)


def assert_pass(pass_, f, before, after):
    function = problem_of(f, np.ones(20)).function
    assert_text(function, before)
    assert_text(pass_(function), after)


def test_dead_buffers_go_and_writes_to_arguments_stay():
    def f(x):
        unused = np.zeros(20)
        unused[0] = x[1]
        x[0] = 1.0
        return x[2]

    before = """
        function(%0: f64[20]):
          %1: f64[20] = full 0.0, 20
          %2: f64 = load %0, 1
          store %1, %2, 0
          store %0, 1.0, 0
          %3: f64 = load %0, 2
          return %3, %3, %0"""
    after = """
        function(%0: f64[20]):
          store %0, 1.0, 0
          %1: f64 = load %0, 2
          return %1, %1, %0"""
    assert_pass(drop_dead_code, f, before, after)


def test_a_value_that_only_feeds_itself_is_not_carried():
    def f(x):
        used = unused = x[0]
        for value in x:
            used, unused = used * value, unused + value
        return used

    function = problem_of(f, np.ones(20)).function
    assert "= add" in show(function)
    after = """
        function(%0: f64[20]):
          %1: f64 = load %0, 0
          %2: f64 = for %3 below 20 carrying %4 = %1:
            %5: f64 = load %0, %3
            %6: f64 = multiply %4, %5
            yield %6
          return %2, %2, %0"""
    assert_text(drop_dead_code(function), after)


def test_a_check_outlives_the_read_that_needed_it():
    def f(x):
        _ = x[int(x[0])]
        return x[1]

    function = problem_of(f, np.ones(20)).function
    before, after = show(function), show(drop_dead_code(function))
    assert (before.count("load"), after.count("load")) == (3, 2)
    assert "an index is out of bounds" in after


def test_invariant_work_leaves_a_loop():
    def f(x):
        total = 0.0
        for i in range(20):
            total += np.exp(x[0]) * x[i]
        return total

    before = """
        function(%0: f64[20]):
          %1: f64 = for %2 below 20 carrying %3 = 0.0:
            %4: f64 = load %0, 0
            %5: f64 = exp %4
            %6: f64 = load %0, %2
            %7: f64 = multiply %5, %6
            %8: f64 = add %3, %7
            yield %8
          return %1, %1, %0"""
    after = """
        function(%0: f64[20]):
          %1: f64 = load %0, 0
          %2: f64 = exp %1
          %3: f64 = for %4 below 20 carrying %5 = 0.0:
            %6: f64 = load %0, %4
            %7: f64 = multiply %2, %6
            %8: f64 = add %5, %7
            yield %8
          return %3, %3, %0"""
    assert_pass(simplify, f, before, after)


def test_equal_work_is_shared():
    before = """
        function(%0: f64[20]):
          %1: f64[20] = sin %0
          %2: f64[20] = sin %0
          %3: f64[20] = multiply %1, %2
          %4: f64 = sum %3, axes=(0,)
          return %4, %4, %0"""
    after = """
        function(%0: f64[20]):
          %1: f64[20] = sin %0
          %2: f64[20] = multiply %1, %1
          %3: f64 = sum %2, axes=(0,)
          return %3, %3, %0"""
    assert_pass(simplify, lambda x: np.sum(np.sin(x) * np.sin(x)), before, after)


def test_work_is_not_shared_across_a_write():
    def f(x):
        earlier = np.sin(x)
        x[0] = 1.0
        return np.sum(earlier * np.sin(x))

    unchanged = """
        function(%0: f64[20]):
          %1: f64[20] = sin %0
          store %0, 1.0, 0
          %2: f64[20] = sin %0
          %3: f64[20] = multiply %1, %2
          %4: f64 = sum %3, axes=(0,)
          return %4, %4, %0"""
    assert_pass(simplify, f, unchanged, unchanged)


def test_both_modes_leave_passive_work_alone():
    problem = problem_of(lambda x, passive: np.sin(x) * np.exp(passive), 1.0, 2.0)
    forward = """
        function(%0: f64, %1: f64, %2: f64):
          %3: f64 = sin %0
          %4: f64 = cos %0
          %5: f64 = scale %2, %4
          %6: f64 = exp %1
          %7: f64 = multiply %3, %6
          %8: f64 = scale %5, %6
          return %7, %7, %8, %0"""
    reverse = """
        function(%0: f64, %1: f64):
          %2: f64 = sin %0
          %3: f64 = cos %0
          %4: f64 = exp %1
          %5: f64 = multiply %2, %4
          %6: f64 = scale %4, %3
          return %5, %5, %6, %0"""
    assert_text(simplify(pipeline.pushforward(problem).function), forward)
    assert_text(simplify(pipeline.gradient(problem).function), reverse)


def test_a_loop_that_no_objective_depends_on_is_not_reversed():
    def f(x):
        y = x.copy()
        for _ in range(100):
            y[1:] = np.sin(y[:-1] * x[1:])
        return x[np.argmax(y)]

    text = show(pipeline.gradient(problem_of(f, np.ones(20))).function)
    assert "sin" in text and "cos" not in text and "append" not in text
