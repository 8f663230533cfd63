"""An array of objects holds differentiated numbers and arrays as any container does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient, numbers


def table_of_arrays(x):
    table = np.empty((2, 1), dtype=object)
    table[0, 0], table[1, 0] = x * x, x[:2]
    return sum(np.sum(row[0]) for row in table.T.copy().T * 2)


def filled(x):
    held = np.zeros(4, object)
    held[1:] = x
    held[[0, 1]] += x[2]
    held *= x[0]
    return np.sin(held.astype(float)).sum() + np.dot(held, held)


def in_a_loop(x):
    held = np.array([x[0], x[1]], dtype=object)
    for _ in range(50):
        held[0] = 0.9 * held[0] + 0.1 * np.sin(held[1])
        if held[0] > 1:
            held[1] = held[1] * 0.99
    return held.sum()


def ragged(x):
    held = np.array([x, x[1:] ** 2], dtype=object)
    held[0][1] = 3 * held[1][0]  # which is `x` itself
    return held[0] @ held[0] + len(held) * held[1].sum()


def into_floats(x):
    out = np.zeros(3)
    out[:] = x.astype(object) ** 2
    return out @ np.asarray(np.concatenate([x.astype(object)[:2], [x[0]]]), float)


@pytest.mark.parametrize("f", [table_of_arrays, filled, in_a_loop, ragged, into_floats])
def test_a_use(f, way):
    value, gradient = way(ut.value_and_grad, f)(numbers(3))
    assert_allclose(value, f(numbers(3)))
    assert_allclose(gradient, finite_gradient(f, (numbers(3),)), rtol=1e-6)


def test_as_an_argument_and_a_result(way):
    def f(held, store):
        store[0] = held[1] * store[1]
        return held[0] * held[1].sum(), held * 2

    for factor in (2.0, 3.0):
        held, store = np.array([2.0, np.ones(2)], object), np.array([None, factor], object)
        gradient, doubled = way(ut.grad, f, has_aux=True)(held, store)
        assert gradient.dtype == object and gradient[0] == 2 and gradient[1].tolist() == [2, 2]
        assert type(doubled[0]) is float and type(doubled[1]) is np.ndarray
        assert type(store[0]) is np.ndarray and store[0].tolist() == [factor] * 2


def test_an_array_of_names_is_read_anew(way):
    names = np.array(["a", "b", "a"])
    gradient = way(ut.grad, lambda x: x[names == "a"].sum())
    assert gradient(np.ones(3)).tolist() == [1, 0, 1]
    names[1] = "a"
    assert gradient(np.ones(3)).tolist() == [1, 1, 1]
