"""Recursions compile, and their derivatives are those of closed forms."""

import math
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import finite_gradient
from undertow.ir.analysis.cost import code_size
from undertow.ir.subroutines import called_from

SQUARE = np.sin(np.arange(49.0) ** 2).reshape(7, 7)


def cofactors(a):
    if len(a) == 1:
        return a[0, 0]
    total = 0.0
    for j in range(len(a)):
        total += (-1) ** j * a[0, j] * cofactors(np.delete(a[1:], j, axis=1))
    return total


def cofactors_of_lists(rows):
    if len(rows) == 2:
        return rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]
    minors = [[row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows))]
    return sum((-1) ** j * rows[0][j] * cofactors_of_lists(x) for j, x in enumerate(minors))


@pytest.mark.parametrize(
    "f", [cofactors, lambda a: cofactors_of_lists([list(row) for row in a])], ids=["array", "lists"]
)
def test_a_determinant_by_cofactors(f, backend):
    gradient = ut.grad(f, backend=backend)
    for a in (SQUARE, SQUARE[:6, :6].copy(), SQUARE[1:6, 1:6].copy()):
        assert_allclose(gradient(a), np.linalg.det(a) * np.linalg.inv(a).T, atol=1e-12)


def test_its_code_does_not_grow_with_its_work(compilations):
    ut.grad(lambda a: cofactors(a), backend="native").prepare(np.ones((11, 11)))
    ((function, _),) = compilations
    assert sum(code_size(x.body) for x in called_from(function)) < 20_000


def simpson(a, b, x, tolerance, depth=0):
    middle = (a + b) / 2
    ends = (b - a) * (math.sin(x * a) + math.sin(x * b)) / 2
    centre = (b - a) * math.sin(x * middle)
    if abs(ends - centre) < tolerance or depth > 40:
        return (ends + 2 * centre) / 3
    halves = (a, middle), (middle, b)
    return sum(simpson(*half, x, tolerance / 2, depth=depth + 1) for half in halves)


def integral(x):
    return simpson(0.0, 3.0, x, 1e-4)


def exact_integral(x):
    return (1 - np.cos(3 * x)) / x


OPERATORS = {
    "value": ut.jit,
    "gradient": ut.grad,
    "forward": lambda f, **how: lambda x: ut.jvp(f, (x,), (1.0,), **how)[1],
    "hessian": ut.hessian,
    "reverse twice": lambda f, **how: ut.grad(ut.grad(f), **how),
    "jet": lambda f, **how: lambda x: ut.jet(f, (x,), ([1.0, 0.5, 0.0],), **how)[1],
    "mapped": lambda f, **how: lambda x: ut.vmap(ut.grad(f), **how)(np.array([x, x / 2])),
    "laplacian": lambda f, **how: lambda x: ut.laplacian(lambda v: f(v[0]), **how)(np.full(2, x)),
}


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_a_depth_that_depends_on_the_data(operator, backend):
    for x in (1.2, 2.1):
        expected = operator(exact_integral, backend="eager")(x)
        assert_allclose(operator(integral, backend=backend)(x), expected, rtol=1e-5, atol=1e-6)


def power(x, n):
    return x * power(x, n - 1) if x * n > 0 else 1.0


def test_a_recursion_that_is_too_deep_raises_as_in_python(backend):
    gradient = ut.grad(power, backend=backend)
    assert_allclose(gradient(1.001, 600), 600 * 1.001**599)
    with pytest.raises(RecursionError):
        gradient(1.001, 10**9)
    assert_allclose(gradient(1.5, 3), 3 * 1.5**2)


@pytest.mark.slow
def test_python_goes_deeper_if_it_is_allowed_to():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(100_000)
    try:
        assert_allclose(ut.grad(power)(1.001, 1200), 1200 * 1.001**1199)
    finally:
        sys.setrecursionlimit(limit)


def shrink(v, steps=0):
    if v @ v < 0.1:
        return np.sin(v), steps
    w, count = shrink(0.8 * np.tanh(v), steps + 1)
    return w * np.cos(v), count


def test_arrays_and_several_results(backend):
    def f(v):
        w, count = shrink(v)
        w[0] += 1
        return np.sum(w**2) * count

    gradient = ut.grad(f, backend=backend)
    for n in (300, 301, 5):
        v = np.linspace(0.5, 2, n)
        assert_allclose(gradient(v), finite_gradient(f, [v]), atol=1e-6)


class Tree:
    def __init__(self):
        self.left, self.right = np.array([1, 3, -1, -1, -1]), np.array([2, 4, -1, -1, -1])

    def likelihood(self, lengths, node):
        if self.left[node] < 0:
            return np.exp(-lengths[node])
        children = self.likelihood(lengths, self.left[node])
        return np.log1p(lengths[node] * children * self.likelihood(lengths, self.right[node]))


def test_a_method_that_follows_a_table(backend):
    tree, lengths = Tree(), np.linspace(0.2, 1, 5)
    gradient = ut.grad(lambda x: tree.likelihood(x, 0), backend=backend)
    for _ in range(2):
        expected = finite_gradient(lambda x: tree.likelihood(x, 0), [lengths])
        assert_allclose(gradient(lengths), expected, atol=1e-8)
        tree.left[1] = -1


def is_even(x):
    return x * x if x < 1 else 2 * is_odd(x - 1)


def is_odd(x):
    return -x if x < 1 else 3 * is_even(x - 1)


def test_two_functions_that_call_each_other(backend):
    assert_allclose([ut.grad(is_even, backend=backend)(x) for x in (4.25, 5.5)], [18, -72])


def test_each_effect_happens():
    calls = []

    def fibonacci(x, n):
        calls.append(n)
        return x if n < 2 else fibonacci(x, n - 1) + fibonacci(x, n - 2)

    assert ut.grad(fibonacci, backend="native")(1.0, 10) == 89
    assert len(calls) == 177


def test_state_that_changes_between_equal_calls():
    scale = {"by": 1.0}

    def tree(x, n):
        if n == 0:
            return scale["by"] * x
        first = tree(x, n - 1)
        scale["by"] += n == 7
        return first + tree(x, n - 1)

    assert ut.grad(tree)(1.0, 7) == 64 + 2 * 64


def test_a_result_that_is_the_argument_stays_the_same_memory():
    def same(v, n):
        return v if n == 0 else (same(v, n - 1), same(v, n - 1))[0]

    def deep(v, x):
        return v if x < 1 else deep(v, x - 1)

    def f(v):
        v = 2 * v
        same(v, 7)[0] *= 3
        deep(v, v[1])[1] *= 5
        return v.sum()

    assert_allclose(ut.grad(f)(np.array([1.0, 4.25])), [6, 10])


def test_the_reason_is_given_for_one_that_cannot_compile():
    seen = [0]

    def counting(x):
        seen[0] += 1
        return x if x < 1 else 2 * counting(x - 1)

    assert ut.grad(counting)(3.5) == 8 and seen == [4]
    assert ut.grad(counting, backend="native")(3.5) == 8 and seen == [8]
    with pytest.raises(ut.UnsupportedError, match="recursion of counting changes something"):
        ut.grad(counting, backend="native")(60.5)


def test_an_index_out_of_range_in_a_call_whose_result_is_unused(backend):
    def walk(x, k):
        return x[k] if x[k] > 5 else walk(x, k + 1)

    def f(x):
        walk(x, 0)
        return x.sum()

    with pytest.raises(IndexError):
        ut.grad(f, backend=backend)(np.ones(9))


def test_kinks_that_cancel_deep_inside(backend):
    def down(x, level):
        if level < 1:
            return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))
        return down(x, level - 1.0)

    assert_allclose(ut.grad(down, backend=backend)(0.0, 9.5), 0.5)


def test_a_recursive_bisection_is_refused(backend):
    def bisect(a, low, high):
        middle = (low + high) / 2
        if high - low < 1e-12:
            return middle
        if middle**3 > a:
            return bisect(a, low, middle)
        return bisect(a, middle, high)

    with pytest.raises(ut.UnsupportedError, match="bisection"):
        ut.grad(lambda a: bisect(a, 0.0, 3.0), backend=backend)(2.0)


def test_a_recursive_iteration_that_starts_at_its_answer(backend):
    def newton(a, root):
        if abs(root * root - a) < 1e-12:
            return root
        return newton(a, (root + a / root) / 2)

    gradient = ut.grad(newton, backend=backend)
    assert_allclose([gradient(4.0, 2.0), gradient(4.0, 7.0)], 0.25, rtol=1e-6)


def test_a_sparse_jacobian_passes_through_one(backend):
    def f(x):
        return np.array([power(x[0], 3), x[1] * power(x[2], 2), x[3]])

    found = ut.jacobian(f, sparse=True, backend=backend)(np.array([1.0, 2, 3, 4]))
    assert_allclose(found.toarray(), [[3, 0, 0, 0], [0, 9, 12, 0], [0, 0, 0, 1]])


def test_ctrl_c_stops_one():
    def tree(x):
        return x if x < 1 else tree(x - 1) + tree(x - 1.5)

    compiled = ut.jit(tree, backend="native")
    assert compiled(2.25) == tree(2.25)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(200.0)
    finally:
        signal.signal(signal.SIGALRM, previous)
