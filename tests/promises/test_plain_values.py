"""The value is the plain call's: with overlapping writes, mixed types, ties and shared indices."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import undertow as ut
from tests.support import check, concretely, numbers
from undertow.transforms.assignments import reads_first

SQUARE = numbers(4, 4)
MASK = np.arange(16) % 3 > 0


def row_to_column(a):
    a[:, 2] = a[1]


def spread_out(a):
    a.reshape(-1)[::2] = a.reshape(-1)[:8]


def list_of_rows(a):
    a[:3] = [a[1], [a[0, 0], 1, 2, 3], a[0]]


def rows_in_a_loop(a):
    a[:] = [a[k] for k in np.argsort(a[:, 0])]


def complex_rows(a):
    z = a * (1 + 2j)
    z[:2] = [z[1], z[0]]
    z[:, 2] = z[1]
    a[:] = z.imag


def written(a, write):
    a = 2 * a
    write(a)
    return np.sum(a * a * SQUARE)


@pytest.mark.parametrize(
    "write", [row_to_column, spread_out, list_of_rows, rows_in_a_loop, complex_rows]
)
def test_an_assignment_that_overwrites_its_source(write):
    check(written, SQUARE, write)
    check(concretely(written), SQUARE, write, modes=["reverse"])


def test_arguments_that_are_a_row_and_a_column():
    def f(column, row):
        column[:] = row

    plain, given = SQUARE.copy(), SQUARE.copy()
    f(plain[:, 2], plain[1])
    ut.jit(f)(given[:, 2], given[1])
    assert_array_equal(given, plain)


def test_overlaps_that_do_not_show_stay_compiled(backend):
    def write(a):
        for i in range(4):
            a[i + 1 :, i] = a[i, i + 1 :]
            a[:, i] = a[i]
        a.reshape(-1)[:8] = a.reshape(-1)[::2]

    check(written, SQUARE, write, backend=backend, modes=["reverse"])


def test_which_overlaps_show_is_as_in_numpy():
    steps = [-3, -2, -1, 1, 2, 3, 5]
    for start, writing, reading in itertools.product(range(20, 41), steps, steps):
        v = np.arange(70.0)
        target, value = v[start::writing][:5], v[30::reading][:5]
        before, foreseen = value.copy(), reads_first(target, value)
        target[:] = value
        assert foreseen == np.array_equal(target, before)


def by_mask(a):
    a.reshape(-1)[MASK] = a.reshape(-1)[:10]


def by_flat(a):
    a.flat[1:] = a.reshape(-1)[:-1]


@pytest.mark.parametrize(
    "write",
    [
        by_mask,
        by_flat,
        lambda a: np.place(a, MASK.reshape(4, 4), a),
        lambda a: np.fill_diagonal(a, a[::-1, 0]),
        lambda a: np.stack([a[1], a[0]], out=a[:2]),
        lambda a: np.copyto(a[:, 2], a[1], where=MASK[1:5] | True),
    ],
)
def test_other_writes_whose_order_shows_are_refused(write):
    with pytest.raises(ut.UnsupportedError, match="yet to read"):
        ut.grad(written)(np.zeros((4, 4)), write)


def test_and_are_right_if_it_does_not():
    check(written, SQUARE, lambda a: np.concatenate([a[1:], a[:1] + 1], out=a), modes=["reverse"])


def last_digit(x, n):
    k = x if x > 5 else n
    return x * (k % 10), x * (k * k % 10), int(k * k) % 7


def small_integers(x, n):
    k = np.uint8(3) if x > 5 else n
    return k + k


def truth_or_integer(x, n):
    k = x > 5 if x > 2 else n
    return k + k


@pytest.mark.parametrize("f", [last_digit, small_integers, truth_or_integer])
def test_an_integer_on_one_path_keeps_its_value(f):
    for x, n in itertools.product([1.0, np.float64(7)], [3, 200, 300, 2**30 + 1, 2**53 + 1]):
        assert ut.jit(f)(x, n) == f(x, n)


def test_a_python_float_on_one_path_keeps_its_precision(backend):
    def f(x):
        total = 0.0
        for y in x:
            if y > 0:
                total += y
        small = (total + 1e-10 + 1) - 1
        return small, float(total + 0.1), total + 1e-60 > 0, max(0, x[0]) + 0.1

    for x in (np.float32([-1, -2, -3]), np.float32([1, -2, 0.3])):
        got, wanted = ut.jit(f, backend=backend)(x), f(x)
        assert got == wanted
        assert [type(y) for y in got[:2]] == [type(y) for y in wanted[:2]]


def test_ties_and_partitions_are_in_numpy_s_order(backend):
    def f(x):
        return np.argsort(x), np.argsort(x, stable=True), np.argpartition(x, 9), np.partition(x, 9)

    for x in (np.round(3 * numbers(300)), numbers(300)):
        assert_array_equal(ut.jit(f, backend=backend)(x), f(x))


def moved(x, make, copy=False):
    i = np.array([0, 1])
    a = make((x[:2], (i, i.copy())), shape=(3, 3), copy=copy)
    before = a @ x
    i += 1
    return np.sum(before + a.T @ x * [1, 2, 3])


def test_a_write_to_the_indices_that_a_matrix_shares_is_refused():
    with pytest.raises(ut.UnsupportedError, match="index array"):
        ut.grad(moved)(numbers(3), sparse.coo_array)


@pytest.mark.parametrize(
    "options", [(sparse.coo_array, True), (sparse.coo_matrix,), (sparse.csr_array,)]
)
def test_indices_that_scipy_copies_may_change(options):
    check(moved, numbers(3), *options, backend="eager", modes=["reverse"])


def test_a_matrix_from_outside_follows_its_indices():
    def f(x, a, i):
        i += 1
        return (a @ x)[2]

    def arguments():
        i = np.array([0, 1])
        return numbers(3), sparse.coo_array(([2.0, 3.0], (i, i.copy())), shape=(3, 3)), i

    assert_allclose(ut.grad(f)(*arguments()), [0, 3, 0])
    with pytest.raises(ut.UnsupportedError, match="index array"):
        ut.grad(f, 1)(*arguments())


def test_a_small_entry_outside_a_given_pattern_is_noticed():
    with pytest.raises(ValueError, match="outside the pattern"):
        ut.jacobian(lambda x: x + 1e-11 * x[::-1], sparse=np.eye(4), backend="eager")(numbers(4))
