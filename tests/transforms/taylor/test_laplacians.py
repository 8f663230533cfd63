"""Laplacians and bi-Laplacians, against closed forms, Hessians and JAX."""

import pickle
from types import FunctionType

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.ir.capturing import problem_of
from tests.support import finite_gradient, numbers
from undertow.primitives.linalg import matmul
from undertow.transforms.batching.jacobians import unit_vectors
from undertow.transforms.taylor.collapsing import Directions, sum_of_derivatives


def wave(x, k):
    """Its Laplacian is itself times k @ k."""
    return np.exp(k @ x)


def network(x, w):
    return np.sum(np.tanh(w @ np.sin(w @ x)) / (1 + x @ x))


def diffusion(x):
    u, peaks = x.copy(), []
    for step in range(12):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) * np.tanh(u[1:-1])
        if u[step % len(u)] > 1:
            u[0] = u[0] * u[-1] / 2
            peaks.append(u[1] ** 2)
    return np.sum(np.linalg.solve(np.outer(u, u) + np.eye(len(u)), x)) * (1 + sum(peaks))


def hessian_by_differences(f, x, step=1e-5):
    gradient, moves = ut.grad(f, backend="eager"), step * np.eye(len(x))
    return np.array([gradient(x + e) - gradient(x - e) for e in moves]) / (2 * step)


def test_loops_branches_and_writes(way):
    x = numbers(5)
    expected = np.trace(hessian_by_differences(diffusion, x))
    assert_allclose(way(ut.laplacian, diffusion)(x), expected, rtol=1e-7)


@pytest.mark.parametrize("size", [1, 3, 403, 5000])
def test_every_direction_counts_once(size):
    """Few directions run at once, more in overlapping batches, and long ones one at a time."""
    x, k = numbers(size) / size, numbers(size, seed=1)
    operator = ut.laplacian(lambda x, k, size: np.exp(np.sum(k * x)))
    assert_allclose(operator(x, k, str(size)), wave(x, k) * (k @ k), rtol=1e-11)


@pytest.mark.parametrize("operator", [ut.laplacian, ut.bilaplacian])
def test_lengths_may_change_between_calls(operator, backend):
    power, function = 1 + (operator is ut.bilaplacian), operator(wave, backend=backend)
    for size in (2, 4, 7, 23) if power == 2 else (2, 3, 300):
        x, k = numbers(size) / size, numbers(size, seed=1)
        assert_allclose(function(x, k), wave(x, k) * (k @ k) ** power, rtol=1e-11)


@pytest.mark.slow
def test_both_agree_with_jax(backend):
    import jax

    def laplacian(f):
        return lambda x: jax.hessian(f)(x).trace()

    x, w = numbers(3), numbers(3, 3) - 1
    with jax.enable_x64():
        once = laplacian(lambda x: FunctionType(network.__code__, {"np": jax.numpy})(x, w))
        expected = jax.jit(lambda x: (once(x), laplacian(once)(x)))(x)
    found = [op(network, backend=backend)(x, w) for op in (ut.laplacian, ut.bilaplacian)]
    assert_allclose(found, np.array(expected), rtol=1e-10)
    assert_allclose(ut.laplacian(ut.laplacian(network), backend=backend)(x, w), found[1])


def test_only_first_derivatives_have_lanes():
    def f(x, w):  # the lanes of the first layer are columns of `w`, and need no product
        return np.sum(np.tanh(w @ np.tanh(w @ np.tanh(x))))

    problem = problem_of(f, numbers(40), numbers(40, 40))
    function = sum_of_derivatives(problem, 2, Directions(unit_vectors), (), 40)
    widths = [op.result.shape[-1] for op in function.walk() if op.primitive is matmul]
    assert sorted(widths) == [1, 1, 1, 1, 40]


def test_several_arguments_and_results(way):
    def f(label, x, y):
        r = x * x + y["a"] @ y["a"]
        return {"cube": x**3, "fields": np.array([r, r * r]), "z": 1j * r, "n": 3}, label

    found, aux = way(ut.laplacian, f, (1, 2), has_aux=True)("aux", 2.0, {"a": np.ones(2), "n": 1})
    assert (found["cube"], found["z"], found["n"], aux) == (12, 6j, None, "aux")
    assert_allclose(found["fields"], [6, 20 * 6])


def test_an_argument_is_written_once(way):
    def f(x):
        x *= x
        return np.sum(x * x)

    x = np.array([1.0, 2.0])
    assert way(ut.laplacian, f)(x) == 12 * 5
    assert_allclose(x, [1, 4])


def test_weights():
    x, s = numbers(5), numbers(5, 2)
    hessian = hessian_by_differences(diffusion, x)
    operator = ut.laplacian(diffusion, weights=s, backend="eager")
    for _ in range(2):
        assert_allclose(operator(x), np.trace(s @ s.T @ hessian), rtol=1e-6)
        s[0] += 1  # is seen by the next call


def test_weights_that_depend_on_the_point_are_not_differentiated_with_it(backend):
    x, k = numbers(4, 3), numbers(3)
    operator = ut.laplacian(wave, weights=lambda x, k: np.diag(x))
    found = ut.vmap(operator, (0, None), backend=backend)(x, k)
    assert_allclose(found, np.exp(x @ k) * (x**2 @ k**2))


@pytest.mark.parametrize("weights", [None, numbers(4, 3)], ids=["plain", "weighted"])
def test_the_randomised_laplacian_averages_signed_directions(weights, way):
    x, k = numbers(4) / 4, numbers(4, seed=1)
    rng, twin = np.random.default_rng(5), np.random.default_rng(5)
    operator = way(ut.laplacian, wave, weights=weights, samples=6, rng=rng)
    projected = k if weights is None else k @ weights
    for _ in range(3):
        signs = np.sign(twin.random((len(projected), 6)) - 0.5)
        assert_allclose(operator(x, k), wave(x, k) * np.mean((projected @ signs) ** 2))
    assert rng.random() == twin.random()


@pytest.mark.parametrize("operator", [ut.laplacian, ut.bilaplacian])
def test_estimates_tend_to_the_exact_value(operator):
    x, k = numbers(3) / 3, numbers(3, seed=1)
    estimate = operator(wave, samples=200_000, rng=0)(x, k)
    assert_allclose(estimate, operator(wave)(x, k), rtol=0.03)
    assert estimate == operator(wave, samples=200_000, rng=0)(x, k)


OPERATORS = {
    "exact": lambda w: ut.laplacian(network),
    "weighted": lambda w: ut.laplacian(network, weights=w[:, :2]),
    "randomised": lambda w: ut.laplacian(network, samples=3, rng=1),
    "twice": lambda w: ut.bilaplacian(network),
    "twice randomised": lambda w: ut.bilaplacian(network, samples=3, rng=1),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_gradients_in_the_parameters(name):
    def loss(w, x, name):
        return OPERATORS[name](w)(x, w) ** 2

    args = numbers(3, 3) - 1, numbers(3), name
    assert_allclose(ut.grad(loss)(*args), finite_gradient(loss, args), rtol=1e-5, atol=1e-8)


def test_the_gradient_of_a_mapped_laplacian(backend):
    def loss(k, points):
        return np.sum(ut.vmap(ut.laplacian(wave), (0, None))(points, k))

    k, points = numbers(2), numbers(30, 2)
    values = np.exp(points @ k)
    expected = 2 * k * values.sum() + (k @ k) * (values @ points)
    assert_allclose(ut.grad(loss, backend=backend)(k, points), expected)


def test_draws_are_made_once_in_code_that_does_not_stage():
    def loss(k, points):
        return np.sum(ut.vmap(ut.laplacian(wave, samples=4, rng=0), (0, None))(points, k))

    args = numbers(3), numbers(20, 3) / 3
    assert_allclose(ut.grad(loss)(*args), finite_gradient(loss, args), rtol=1e-6)


def writes_a_sum_after_sharing_zeros(x, n):
    moved, latest, squares = x.copy(), np.zeros(len(x)), x * x
    moved[0] *= x[1]
    for _ in range(n):
        squares -= moved[1]
        latest = moved
    return latest @ latest + squares @ squares


def branches_after_sharing_zeros(x, n):
    moved, latest, extra = x.copy(), np.zeros(len(x)), x[0]
    moved[0] *= x[1]
    for _ in range(n):
        latest = moved
    if moved[1] > 0.1:
        extra = np.sin(moved[0] * moved[2])
    return latest @ latest + extra


@pytest.mark.parametrize("f", [writes_a_sum_after_sharing_zeros, branches_after_sharing_zeros])
def test_coefficients_that_start_from_one_array_of_zeros(backend, f):
    """Then the value and its top coefficient both seem to depend on the direction."""
    x, n = np.array([0.3, 0.7, 1.1]), 30
    a, b, c = x
    shared = 2 * (a * a + b * b) + 4
    written = 12 * x @ x - 20 * n * b + 6 * n * n
    chosen = -np.sin(a * b * c) * ((a * b) ** 2 + (a * c) ** 2 + (b * c) ** 2)
    expected = shared + (chosen if f is branches_after_sharing_zeros else written)
    assert_allclose(ut.laplacian(f, backend=backend)(x, n), expected)


def adds_to_a_selection(x, index):
    chosen = x[index]  # a copy that is linear in x, until it is written
    chosen += x**4
    return chosen.sum()


@pytest.mark.parametrize("index", [np.array([2, 0, 1]), np.ones(3, bool)], ids=["places", "mask"])
def test_a_write_to_a_selection_keeps_its_higher_coefficients(backend, index):
    x = numbers(3)
    assert_allclose(ut.laplacian(adds_to_a_selection, backend=backend)(x, index), 12 * x @ x)
    assert_allclose(ut.bilaplacian(adds_to_a_selection, backend=backend)(x, index), 72)


def test_an_operator_pickles_with_its_generator():
    operator = ut.laplacian(wave, samples=2, rng=0)
    args = numbers(9), numbers(9, seed=1)
    assert pickle.loads(pickle.dumps(operator))(*args) == operator(*args)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"samples": 0}, ValueError, "at least 1"),
        ({"samples": 2.5}, TypeError, "integer"),
        ({"rng": 0}, ValueError, "without samples"),
        ({"weights": np.ones(3)}, ValueError, "a row for each"),
        ({"weights": np.ones((2, 3))}, ValueError, "a row for each"),
        ({"weights": 1j * np.ones((3, 3))}, ValueError, "a real matrix"),
        ({"argnums": 2}, TypeError, "argnums"),
    ],
)
def test_bad_input_is_explained(settings, error, message):
    with pytest.raises(error, match=message):
        ut.laplacian(wave, **settings)(np.ones(3), np.ones(3))


@pytest.mark.parametrize("operator", [ut.laplacian, ut.bilaplacian])
def test_an_integer_coordinate_is_not_left_out(operator):
    with pytest.raises(TypeError, match=r"args\[1\] is an integer.*3\.0"):
        operator(lambda x, y: x * y**4, (0, 1), backend="eager")(0.5, 0)
    with pytest.raises(TypeError, match=r"args\[0\]\[1\] is an integer"):
        operator(lambda p: p[0] * p[1] ** 4, backend="eager")((0.5, 0))
