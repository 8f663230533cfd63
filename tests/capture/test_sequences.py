"""Lists and numbers behave as in a plain call, where Python's rules are easy to miss."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient


class Total:
    def __init__(self, value):
        self.value = value

    def __radd__(self, items):
        return [self.value * sum(items)]

    def __iter__(self):
        return iter([self.value])


@pytest.mark.parametrize(
    "operand", [lambda x: x * x, lambda x: x[0], lambda x: Total(x[1]), lambda x: pd.Series(x * x)]
)
def test_adding_to_a_list_asks_the_other_operand_first(way, operand):
    def f(x):
        items = before = [x[1], 2.0]
        items += operand(x)
        return sum(y * y for y in items) + len(before) * x[0]

    x = np.array([0.7, 1.3])
    expected = f(x)
    value, gradient = way(ut.value_and_grad, f)(x)
    assert_allclose(value, expected)
    assert_allclose(gradient, finite_gradient(f, (x,)), rtol=1e-6)


def test_a_list_times_an_array_is_an_array(way):
    def f(x):
        items = [x[1], 2.0]
        items *= x
        return np.sum(items)

    assert_allclose(way(ut.grad, f)(np.array([0.7, 1.3])), [1.3, 2.7])


@pytest.mark.parametrize("change", ["store", "pop", "store and append"])
def test_a_list_that_changes_before_a_loop_reads_it(way, change):
    def f(x, items):
        if change == "pop":
            items.pop()
        else:
            items[1] = x * x
        total = 0.0
        for k in range(19):
            total += items[k] * x
            if change == "store and append":
                items.append(total)
        return total

    expected, given = ([float(k) for k in range(20)] for _ in range(2))
    assert way(ut.value_and_grad, f)(3.0, given)[0] == f(3.0, expected)
    assert given == expected


def test_a_number_refuses_an_item_with_its_own_error(way):
    def f(x):
        y = np.sin(x)
        try:
            y[y > 0] = 0.0
        except TypeError:
            y = y * 2
        return y

    assert way(ut.grad, f)(0.3) == pytest.approx(2 * np.cos(0.3))


class Corner:
    def __init__(self, place):
        self.place = place

    def __hash__(self):
        return hash(self.place)


def test_a_special_point_with_keys_that_the_call_makes():
    def f(x):
        class Unstageable: ...

        heights = {}
        for k in range(3):
            heights[Corner(k)] = k * x
        total = sum(heights.values())
        return abs(total) ** 2 + max(total, 0) + min(total, 0)

    assert ut.grad(f)(0.0) == pytest.approx(3)
