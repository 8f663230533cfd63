"""A plain array that is given differentiated values keeps them, wherever it is read from."""

import collections
import itertools
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, numbers

State = collections.namedtuple("State", "u v")


class Field:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


class Rows:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return len(self.data)

    def __getitem__(self, k):
        return self.data[k]


def in_an_object_array(a):
    holder = np.empty(1, object)
    holder[0] = a
    return holder


def in_another_thread(held):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: held[0].sum()).result()


FOLLOWED = {  # how the buffer is held before it is filled, and how its sum is read afterwards
    "named tuple": (lambda a: State(a, np.zeros(3)), lambda s: np.concatenate(s).sum()),
    "product": (lambda a: State(a, np.zeros(3)), lambda s: (np.ones(3) * s).sum()),
    "deque": (lambda a: collections.deque([a]), np.sum),
    "masked": (np.ma.masked_array, lambda m: m.sum()),
    "__array__": (Field, np.sum),
    "chain": (lambda a: [a], lambda held: sum(itertools.chain.from_iterable(held))),
    "itemgetter": (lambda a: {0: a}, lambda held: operator.itemgetter(0)(held).sum()),
}
REFUSED = {
    "sequence": (Rows, lambda rows: np.linalg.norm(rows, 1)),
    "object array": (in_an_object_array, lambda held: held.sum().sum()),
    "memoryview": (memoryview, lambda m: m[0] + m[1] + m[2]),
    "pickle": (Rows, lambda rows: pickle.loads(pickle.dumps(rows)).data.sum()),
    "eval": (Rows, lambda rows: eval("rows.data.sum()")),
    "thread": (lambda a: [a], in_another_thread),
}


def gradient(hold, read):
    def f(x):
        held = hold(buffer := np.zeros(3))
        buffer[:] = x * x
        return read(held)

    return ut.grad(concretely(f))(numbers(3))


@pytest.mark.parametrize("name", FOLLOWED)
def test_it_is_followed(name):
    assert_allclose(gradient(*FOLLOWED[name]), 2 * numbers(3))


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(name):
    with pytest.raises(ut.UnsupportedError, match="was given differentiated values"):
        gradient(*REFUSED[name])


def test_a_buffer_must_hold_numbers():
    def f(x):
        buffer = np.empty(3, "U20")
        buffer[:] = x
        return buffer.astype(float).sum()

    with pytest.raises(ut.UnsupportedError, match="dtype"):
        ut.grad(f)(numbers(3))
