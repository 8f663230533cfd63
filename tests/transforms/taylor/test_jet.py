"""`jet` on whole programs: its convention, control flow, structures, nesting and errors."""

import math
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import undertow as ut
from tests.ir.capturing import problem_of
from tests.support import finite_gradient, numbers
from undertow.transforms import pipeline


def line(order):
    return [1.0] + [0.0] * (order - 1)


def exactly(f, x, order):
    return [float(y) for y in mp.diffs(f, mp.mpf(x), order)]


def network(x, w):
    h = np.tanh(w @ x) * np.sin(x) / (1 + np.exp(-x))
    return np.log1p(h * h) + np.sqrt(2 + np.cos(h)) * np.sum(np.maximum(h, 0.3) ** 3) + x**-1.5


@pytest.mark.slow
def test_it_agrees_with_jax(backend):
    import jax
    from jax.experimental.jet import jet

    primals = numbers(3), numbers(3, 3)
    series = list(numbers(8, 3) - 1), list(numbers(8, 3, 3) - 1)
    value, terms = ut.jet(network, primals, series, backend=backend)
    with jax.enable_x64():
        expected = jet(FunctionType(network.__code__, {"np": jax.numpy}), primals, series)
    assert_allclose(value, expected[0], rtol=1e-13)
    assert_allclose(terms, np.array(expected[1]), rtol=1e-9)


def relax(x, xp=np):
    """Loops, branches, swapped buffers, slices written in place and a growing list."""
    u, v = np.zeros(4, type(x)), np.zeros(4, type(x))
    u[:] = x
    u[0] = 2.0
    history = []
    for step in range(20):
        v[1:] = u[1:] + 0.1 * (u[:-1] - u[1:]) * u[1:]
        v[0] = xp.sin(u[3]) if step % 3 else u[0] / (1 + u[1] * u[1])
        u, v = v, u
        if u[0] > 0.5:
            history.append(u[0] * u[2])
    total = 0.0
    for term in history:
        total += term
    while total < 100:
        total = total * (1.5 + xp.exp(-x))
    return total


def test_loops_branches_and_writes(way):
    value, terms = way(ut.jet, relax, (0.7,), (line(6),))
    assert_allclose([value, *terms], exactly(lambda x: relax(x, mp), 0.7, 6), rtol=1e-9)


def test_a_compiled_part_is_called_again():
    def f(x):
        eval("0")
        return relax(x) * relax(x / 2)

    expected = exactly(lambda x: relax(x, mp) * relax(x / 2, mp), 0.7, 3)
    for _ in range(4):
        value, terms = ut.jet(f, (0.7,), (line(3),))
        assert_allclose([value, *terms], expected, rtol=1e-10)


def test_an_argument_is_written_once_and_the_series_is_left_alone(way):
    def cube(x):
        x *= x * x
        return x

    x, series = np.array([2.0, 3.0]), [np.ones(2), np.zeros(2), np.zeros(2)]
    _, terms = way(ut.jet, cube, (x,), (series,))
    assert_allclose(terms, [[12, 27], [12, 18], [6, 6]])
    assert_allclose([x, *series], [[8, 27], [1, 1], [0, 0], [0, 0]])


@pytest.mark.parametrize("x", [0.0, 1e-200])
def test_integer_powers_hold_at_zero(x, backend):
    def powers(x):
        return np.array([x**3, x ** (np.floor(x) + 2), x**20, (x - 1) ** 20])

    _, terms = ut.jet(powers, (x,), (line(4),), backend=backend)
    expected = [[0, 0, 6, 0], [0, 2, 0, 0], [0, 0, 0, 0], [-20, 380, -6840, 116280]]
    assert_allclose(np.transpose(terms), expected, atol=1e-180)


def test_a_discarded_infinity_leaves_no_nan(backend):
    def f(x):
        return np.where(x > 0, np.sqrt(x), 0) + np.maximum(x, 0) ** 1.5

    with np.errstate(all="ignore"):
        _, terms = ut.jet(f, (np.array([-1.0]),), (np.ones((4, 1)),), backend=backend)
    assert_allclose(terms, np.zeros((4, 1)))


@pytest.mark.parametrize("diagonal", [[1.0, 1, 1, 1], [3.0, 2, 1, 0]], ids=["repeated", "singular"])
def test_a_determinant_is_its_polynomial(diagonal):
    a, b = np.diag(diagonal), numbers(4, 4)
    _, terms = ut.jet(lambda t: np.linalg.det(a + t * b), (0.0,), (line(4),), backend="eager")
    expected = exactly(lambda t: mp.det(mp.matrix(a) + t * mp.matrix(b)), 0, 4)
    assert_allclose(terms, expected[1:], rtol=1e-10)


@pytest.mark.parametrize("x", [0.0, 0.09, 0.47, 0.49])
def test_sinc_keeps_its_digits_near_zero(x):
    _, terms = ut.jet(lambda x: np.sinc(x), (x,), (line(8),), backend="eager")
    assert_allclose(terms, exactly(mp.sincpi, x, 8)[1:], rtol=1e-10, atol=1e-14)


def test_distribution_functions_at_the_ends_of_their_range():
    def f(t):
        return special.gammainc(3, t), special.betainc(2, 2, t), special.betainc(2, 2, 1 - t)

    _, terms = ut.jet(f, (0.0,), (line(4),), backend="eager")
    assert_allclose(terms, [[0, 0, 1, -3], [0, 6, -12, 0], [0, -6, 12, 0]], atol=1e-13)


GROWTH = {
    "tanh": lambda a: np.tanh(a),
    "sin": lambda a: np.sin(a),
    "power": lambda a: a**2.5,
    "solve": lambda a: np.linalg.solve(a, a.T),
    "cholesky": lambda a: np.linalg.cholesky(a),
}


def size_of_jet(f, order):
    problem = problem_of(lambda a: np.sum(f(a)), numbers(3, 3))
    return sum(1 for _ in pipeline.jet(order)(problem).function.walk())


@pytest.mark.parametrize("name", GROWTH)
@pytest.mark.slow
def test_the_work_grows_as_the_square_of_the_order(name):
    assert size_of_jet(GROWTH[name], 16) < 4.6 * size_of_jet(GROWTH[name], 8)


def test_the_orders_of_a_bessel_function_do_not_fan_out():
    f = lambda a: special.jv(np.floor(a), a)
    assert size_of_jet(f, 12) < 16 * size_of_jet(f, 6)


@dataclass
class Pair:
    scale: float
    count: int


def test_structures_come_out_as_in_jax(way):
    def f(params, n):
        x = params["x"] * params["pair"].scale
        return {"y": (x**n, "label"), "z": 1j * x * x, "pair": Pair(x, n)}

    def tangent(x):
        return {"x": x, "pair": SimpleNamespace(scale=0.0)}

    primals = {"x": 2.0, "pair": Pair(1.0, 5)}, 3
    value, terms = way(ut.jet, f, primals, ([tangent(1.0), tangent(0.0)], None))
    assert value == f(*primals)
    assert (terms["y"], terms["z"]) == (([12.0, 12.0], None), [4j, 2j])
    assert (terms["pair"].scale, terms["pair"].count) == ([1.0, 0.0], None)


def test_an_object_with_a_scratch_buffer_compiles():
    def f(state):
        state.scratch[:] = state.rate**2
        return state.scratch @ state.scratch

    state, tangent = (SimpleNamespace(rate=x, scratch=np.zeros(2)) for x in (3.0, 1.0))
    assert ut.jet(f, (state,), ([tangent],), backend="native") == (162, [216])
    assert_allclose(state.scratch, 9)


def test_single_precision_stays_single(backend):
    x = np.ones(2, np.float32)
    _, terms = ut.jet(lambda x: np.exp(2 * x), (x,), ([x, 0 * x, 0 * x],), backend=backend)
    assert terms[2].dtype == np.float32
    assert_allclose(terms[2], 8 * math.exp(2), rtol=1e-6)


def test_lengths_may_change_between_calls(backend):
    f = lambda x: np.sum(np.exp(x)) * np.ones(len(x))
    for n in (2, 3, 5):
        _, terms = ut.jet(f, (np.zeros(n),), ([np.ones(n), np.zeros(n)],), backend=backend)
        assert_allclose(terms, np.full((2, n), n))


@pytest.mark.parametrize("backend", ["eager", pytest.param("native", marks=pytest.mark.slow)])
def test_it_can_be_differentiated(backend):
    def loss(w):
        return ut.jet(lambda t: relax(t) * np.tanh(w * t), (w * 0.5,), ([1.0, w, 0.0],))[1][2]

    assert_allclose(ut.grad(loss, backend=backend)(1.4), finite_gradient(loss, (1.4,)), rtol=1e-6)


@pytest.mark.slow
def test_it_passes_through_other_derivatives():
    second = lambda x: ut.jet(ut.grad(relax), (x,), ([1.0, 0.0],))[1][1]
    _, terms = ut.jet(second, (0.7,), ([1.0, 0.0],), backend="eager")
    assert_allclose(terms, exactly(lambda x: relax(x, mp), 0.7, 5)[4:], rtol=1e-9)


@pytest.mark.parametrize(
    ("primals", "series", "error", "message"),
    [
        (1.0, ([1.0],), TypeError, "primals must be a tuple"),
        ((1.0,), [1.0, 0.0], ValueError, "one list of derivatives for each of the 1 primals"),
        ((1.0,), [1.0], TypeError, "must be a list of derivatives"),
        ((1.0,), ([],), ValueError, "at least 1"),
        ((1.0, 2.0), ([1.0], [1.0, 0.0]), ValueError, r"same length.*\[1, 2\]"),
        ((1.0, 2.0), ([1.0], None), TypeError, r"series\[1\] is None"),
        ((np.ones(2),), ([np.ones(2), np.ones(3)],), TypeError, r"series\[0\]\[1\] must have"),
        ((1,), ([1],), TypeError, "write 3.0 for 3"),
        ((np.float32(1),), (line(40),), ut.UnsupportedError, "overflows float32"),
    ],
)
def test_bad_input_is_explained(primals, series, error, message):
    with pytest.raises(error, match=message):
        ut.jet(lambda *x: x[0] * x[0], primals, series)
