"""Each optimisation at sizes where it applies, and on programs where it must not."""

import functools
import math

import numpy as np
import pytest

import undertow as ut
from tests.support import numbers, printed_with_threads
from undertow.engines.cpu.target import Cpu
from undertow.engines.llvm.lowering import write_module


def assert_right(f, *args):
    """The value against a plain call, and one slope against central differences."""
    x, *rest = args
    v = numbers(*x.shape, seed=9) - 1
    plain, given = x.copy(), x.copy()
    value, gradient = ut.value_and_grad(f, backend="native")(given, *rest)
    np.testing.assert_allclose(value, f(plain, *rest), rtol=1e-11)
    np.testing.assert_allclose(given, plain, rtol=1e-11)
    slope = (f(x + 1e-6 * v, *rest) - f(x - 1e-6 * v, *rest)) / 2e-6
    np.testing.assert_allclose(np.sum(gradient * v), slope, rtol=1e-5, atol=1e-8 * abs(value))


def lopsided_stencil(u):
    for _ in range(3):
        u[1:-2, 2:-1] += 0.1 * (u[3:, 2:-1] * u[:-3, 3:] - 2 * u[1:-2, :-3])
    return np.sum(u**2)


def test_stencil_adjoints_at_fixed_and_changing_sizes():
    for shape in [(12, 45), (9, 7), (40, 5), (3, 9), (2, 2)]:
        assert_right(lopsided_stencil, numbers(*shape))


def test_every_element_of_a_long_stencil_s_adjoint():
    x = numbers(5000)
    expected = np.zeros(5000)
    expected[1:] += 2 * (x[1:] - x[:-1] ** 2)
    expected[:-1] -= 4 * x[:-1] * (x[1:] - x[:-1] ** 2)
    gradient = ut.grad(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2), backend="native")
    np.testing.assert_allclose(gradient(x), expected, atol=1e-12)


@pytest.mark.parametrize("up, left", [(1, 1), (1, -1), (2, -1), (0, 2), (-1, 0), (-1, 2)])
def test_tables_with_slow_cells_in_any_pattern(up, left):
    def f(t):
        for i in range(2, 21):
            for j in range(2, 30):
                t[i, j] = math.log(1 + math.exp(0.5 * t[i, j - 1] - 0.3 * t[i - up, j - left]))
        return np.sum(t**2)

    assert_right(f, numbers(23, 32))


def pairs_within_reach(p):
    total = 0.0
    for i in range(len(p)):
        for j in range(i):
            d = p[i] - p[j]
            r2 = d @ d
            if r2 < 0.3:
                total += np.exp(-r2) * p[i, 0]
            elif r2 > 0.9:
                total -= d[1]
    return 3 * total


def counted_by_while(x, start, stop):
    total, i = 0.0, start
    while i <= stop:
        total += math.sin(x[i]) * i
        i += 3
    return total * i + x[0]


def rows_read_while_cells_change(a):
    for i in range(1, len(a)):
        for j in range(len(a)):
            a[i, j] = np.sin(a[i - 1] @ a[i] / len(a))
    return np.sum(a**2)


def test_sums_of_independent_terms_need_no_tape():
    assert_right(pairs_within_reach, numbers(20, 3))
    assert ut.explain(pairs_within_reach, numbers(20, 3)).saved_bytes == 0


def test_counted_while_loops():
    for ends in [(0, 30), (1, 30), (2, 2), (5, 4)]:
        assert_right(lambda x, ends=ends: counted_by_while(x, *ends), numbers(31))


def test_single_stores_are_rewound_instead_of_rows_copied():
    assert_right(rows_read_while_cells_change, numbers(40, 40))
    assert ut.explain(rows_read_while_cells_change, numbers(40, 40)).saved_bytes < 6 * 8 * 40 * 40


def test_a_compensated_sum_is_not_reordered():
    def kahan(x):
        total = lost = 0.0
        for v in x:
            y = v - lost
            following = total + y
            total, lost = following, (following - total) - y
        return total

    x = np.concatenate([[1e16], np.ones(999)])
    assert ut.jit(kahan, backend="native")(x) == kahan(x)


THREADED = """
import os, numpy as np, undertow as ut
def f(x):
    return x.max() + np.log(np.exp(x - x.max()).sum()) + np.sum(np.sin(x).sum(axis=1) ** 2)
x = np.random.default_rng(0).standard_normal((701, 1003))
value, gradient = ut.value_and_grad(f, backend="native")(x)
softmax = np.exp(x) / np.exp(x).sum()
assert np.allclose(gradient, softmax + 2 * np.sin(x).sum(1, keepdims=True) * np.cos(x))
if os.fork() == 0:
    os._exit(int(ut.value_and_grad(f, backend="native")(x)[0] != value))
assert os.wait()[1] == 0
print(value.hex(), hash(gradient.tobytes()))
"""


def test_results_do_not_depend_on_the_number_of_threads_and_survive_a_fork():
    run = functools.partial(printed_with_threads, THREADED)
    assert run("1") == run("3")


@pytest.mark.parametrize("stop", [30, 39, 40])
def test_a_buffer_is_filled_unless_stores_cover_it(stop):
    def f(x):
        out = np.full((2, 40), 7.0)
        out[0], out[1, :10], out[1, 10:stop] = x, x[:10], 2 * x[10:stop]
        out[1, :9] = 3.0
        return out

    x = np.arange(40.0)
    np.testing.assert_array_equal(ut.jit(f, backend="native")(x), f(x))


def chain_of_products(x, w):
    for _ in (None,) * 12:
        x = np.tanh(x @ w)
    return x.sum()


def test_finished_arrays_give_their_memory_to_later_ones(compilations):
    x, w = numbers(200, 40), numbers(40, 40) - 1
    value = ut.jit(chain_of_products, backend="native")(x, w)
    np.testing.assert_allclose(value, chain_of_products(x, w))
    core = write_module(compilations[0][0], [True, True], False, Cpu())
    assert core.allocator.fixed_bytes < 4 * x.nbytes


def named_again_later(x, w):
    view, carried, listed = (x @ w)[::-1], x @ w.T, []
    chosen = x @ (w * w) if x[0, 0] > 0 else x @ -w
    for _ in range(20):
        listed.append(np.sin(carried @ w) @ w)
        carried = np.cos(carried @ w) @ w
    return np.sum((view @ w) * (chosen @ w) * carried * listed[int(x[0, 0] + 3)])


def test_arrays_keep_their_memory_while_a_view_a_variable_or_a_list_names_them():
    for rows in (150, 151):
        assert_right(named_again_later, numbers(rows, 20), 0.3 * (numbers(20, 20) - 1))


@pytest.mark.parametrize("changes", [False, True])
def test_a_transposed_matrix_that_a_loop_multiplies_by(changes):
    def f(w, x):
        turned = w.T
        for _ in range(40):
            x = np.tanh(turned @ x)
            if changes:
                w[0, 1] += x[0, 0]
        return x

    w, x = np.cos(np.arange(130.0 * 130)).reshape(130, 130) / 70, np.eye(130, 20)
    wanted = f(w.copy(), x)
    np.testing.assert_allclose(ut.jit(f, backend="native")(w, x), wanted, rtol=1e-9)
