"""An array that overlaps a differentiated one is a constant, unless the call writes to either."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, finite_gradient, in_parts, numbers


def clipping(x, floor):
    for _ in range(30):
        for i in range(len(x)):
            if x[i] < floor:
                x[i] = 0.5 * x[i] + 0.6 * floor


def reads_first(x, anchor, floor):
    before = anchor[0] * x[1] + anchor[2] ** 2
    clipping(x, floor)
    return before + x @ anchor


def writes_by_the_other_name(x, anchor, floor):
    before = anchor[0] * x[1]
    clipping(anchor, floor)
    return before + x @ anchor


def writes_to_it_or_to_a_copy(x, anchor, floor):
    target = x if x[0] < floor else x.copy()
    before = anchor @ x
    target[1] *= anchor[2]
    return before + target @ anchor


def start():
    return np.array([1.0, 2.0, 3.0, 4.0])


@pytest.mark.parametrize("f", [reads_first, writes_by_the_other_name])
def test_a_write_joins_them(f, backend):
    wanted = finite_gradient(lambda x: f(y := x.copy(), y, 1.5), (start(),))
    assert_allclose(ut.grad(f, backend=backend)(x := start(), x, 1.5), wanted, rtol=1e-6)


@pytest.mark.parametrize("traced", [concretely, in_parts])
@pytest.mark.parametrize(
    "read",
    [
        lambda x, a: a[0],
        lambda x, a: a[[0, 1]][0],
        lambda x, a: (-a)[0],
        lambda x, a: (2 * a[1:])[0],
        lambda x, a: a @ x,
        lambda x, a: a.sum(),
        lambda x, a: sum(a),
        lambda x, a: scipy.special.struve(0, a)[0],
    ],
)
def test_a_trace_refuses_a_write_after_it_took_a_read_for_a_constant(read, traced):
    def f(x, anchor, writes):
        before = read(x, anchor)
        if writes:
            x *= 2
        return before * x[0]

    gradient, x = ut.grad(traced(f)), start()
    assert_allclose(gradient(x, x, False), gradient(x, start(), False))
    with pytest.raises(ut.UnsupportedError, match="read as a constant"):
        gradient(x, x, True)


@pytest.mark.parametrize("f", [reads_first, writes_by_the_other_name])
@pytest.mark.parametrize("argnums", [(0,), (0, 1)])
def test_a_write_that_is_not_reached_leaves_them_apart(f, argnums, way):
    wanted = [
        finite_gradient(lambda x: f(x, start(), 0.5), (start(),)),
        finite_gradient(lambda anchor: f(start(), anchor, 0.5), (start(),)),
    ]
    found = way(ut.grad, f, argnums)(x := start(), x, 0.5)
    assert_allclose(found, wanted[: len(argnums)], rtol=1e-6)


def test_a_write_through_a_name_that_a_branch_chose():
    f, x = writes_to_it_or_to_a_copy, start()
    wanted = finite_gradient(lambda x: f(x, start(), 0.5), (start(),))
    assert_allclose(ut.grad(f)(x, x, 0.5), wanted, rtol=1e-6)
    with pytest.raises(ut.UnsupportedError, match="read as a constant"):
        ut.grad(f)(x, x, 1.5)


def test_a_model_is_given_its_own_parameters(way):
    model = {"weights": numbers(4)}

    def loss(weights):
        model["weights"][:] = weights
        return np.sum(model["weights"] ** 3)

    assert_allclose(way(ut.grad, loss)(model["weights"]), 3 * numbers(4) ** 2)


def test_a_read_after_a_part_that_may_have_written_is_refused():
    anchor = start()

    def f(x):
        eval("0")
        clipping(x, 0.5)
        return x @ anchor

    with pytest.raises(ut.UnsupportedError, match="overlaps a differentiated"):
        ut.grad(f)(anchor)


@pytest.mark.parametrize("order", "CF")
def test_a_write_to_a_neighbour_leaves_them_apart(order, way):
    def f(x, anchor, work):
        work[:] = x
        return anchor @ x

    table = np.array([start(), start()], order=order)
    assert_allclose(way(ut.grad, f)(table[0], table[0], table[1]), start())


def test_a_write_to_one_pair_leaves_another_apart(backend):
    def f(a, b, c, d, floor):
        clipping(a, floor)
        c *= 2
        return a @ b + c @ d

    x, y = start(), start()
    found = ut.grad(f, (0, 1, 2, 3), backend=backend.replace("native", "auto"))(x, x, y, y, 0.5)
    assert_allclose(found[:2], [start(), start()])
    assert_allclose(found[2] + found[3], 8 * start())


def doubling(x, other):
    x *= 2
    return other @ other


def test_the_real_part_of_a_complex_argument(way):
    z = start() + 1j
    assert_allclose(way(ut.grad, doubling)(z, z.real), 8 * start())


def test_two_arrays_on_one_foreign_buffer(way):
    x, other = map(np.frombuffer, [bytearray(start().tobytes())] * 2)
    assert_allclose(way(ut.grad, doubling)(x, other), 8 * start())


def test_compiled_code_may_write_to_a_copy_of_the_constant():
    def f(x, anchor):
        np.random.default_rng(0).shuffle(shuffled := anchor.copy())
        return shuffled @ x

    assert_allclose(ut.grad(f)(x := start(), x), np.random.default_rng(0).permutation(start()))
