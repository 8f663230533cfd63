"""Dense Jacobians and Hessians, against finite differences, closed forms and JAX."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess

import undertow as ut
from tests.operators.test_vmap import FUNCTIONS, stepping
from tests.support import finite_gradient, numbers


def finite_jacobian(f, x):
    rows = [finite_gradient(lambda y: np.ravel(f(y))[k], (x,)) for k in range(np.size(f(x)))]
    return np.reshape(rows, np.shape(f(x)) + x.shape)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("f", FUNCTIONS)
def test_against_finite_differences(backend, f, mode):
    wide = lambda x: np.multiply.outer(f(x[:3]), x[2:] ** 2)
    x = numbers(9)
    value, got = ut.value_and_jacobian(wide, mode=mode, backend=backend)(x)
    assert_allclose(value, wide(x))
    assert_allclose(got, finite_jacobian(wide, x), rtol=1e-6, atol=1e-6 * np.max(abs(value)))


@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
def test_structures_are_laid_out_as_in_jax(way, mode):
    def f(p, s):
        return {"a": p["w"] * s, "b": (p["w"].sum() * p["k"], 2.0 * s)}, 7

    args = {"k": 0.5, "w": numbers(2, 3)}, 1.5
    got, aux = way(ut.jacobian, f, (0, 1), True, mode=mode)(*args)
    with jax.enable_x64():
        wanted, _ = jax.jacobian(f, (0, 1), True)(*args)
    assert aux == 7
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    jax.tree.map(lambda a, b: assert_allclose(a, b, strict=True), got, wanted)


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


def test_hessians_of_changing_size(way):
    hessian = way(ut.hessian, rosenbrock)
    for n in (3, 20, 5):
        assert_allclose(hessian(numbers(n)), rosen_hess(numbers(n)), atol=1e-9)


def test_a_changing_size_stops_causing_compiles(compilations):
    jacobian = ut.jacobian(lambda x, k: np.cumsum(k * x**2), (0, 1), backend="native")
    for n in (3, 20, 5, 300):
        of_x, of_k = jacobian(numbers(n), 2.0)
        assert_allclose(of_x, np.tril(np.ones((n, n))) * 4 * numbers(n))
        assert_allclose(of_k, np.cumsum(numbers(n) ** 2))
    assert len(compilations) == 2


def test_a_hessian_of_a_vector_and_its_gradient(backend):
    x = numbers(3)
    wanted = finite_jacobian(ut.jacobian(stepping), x)
    assert_allclose(ut.hessian(stepping, backend=backend)(x), wanted, atol=1e-8)
    loss = lambda x: np.sum(ut.hessian(stepping)(x) ** 2)
    assert_allclose(ut.grad(loss, backend=backend)(x), finite_gradient(loss, (x,)), rtol=1e-5)


def test_objects():
    @dataclasses.dataclass
    class Line:
        slope: float
        points: np.ndarray
        name: str

    hessian = ut.hessian(lambda line: line.slope**2 * line.points[1])(Line(3.0, np.ones(2), "a"))
    assert hessian.slope.slope == 2 and hessian.name is None
    assert_allclose([hessian.slope.points, hessian.points.slope], [[0, 6]] * 2)


def test_complex_numbers_on_one_side():
    x = numbers(2)
    assert_allclose(ut.jacobian(lambda x: np.exp(1j * x))(x), np.diag(1j * np.exp(1j * x)))
    assert_allclose(ut.jacobian(lambda z: abs(z) ** 2)(x + 2j), np.diag(2 * (x + 2j)))
    assert_allclose(ut.jacobian(lambda z: x * z.imag)(1j), 1j * x)
    with pytest.raises(ut.UnsupportedError, match="holomorphic"):
        ut.jacobian(np.exp)(x + 1j)


def test_a_result_whose_length_depends_on_the_data():
    got = ut.jacobian(lambda x: x[x > 1] ** 2)(np.array([2.0, 0.0, 3.0]))
    assert_allclose(got, [[4, 0, 0], [0, 0, 6]])


def test_the_function_runs_once_for_its_effects(way):
    def f(x, calls):
        calls += 1
        x *= calls[0]
        return x

    x, calls = np.ones(300), np.ones(1)
    assert_allclose(way(ut.jacobian, f)(x, calls), 2 * np.eye(300))
    assert calls[0] == 2 and np.all(x == 2)


def test_prepare_compiles_and_runs_nothing(compilations):
    def f(x):
        x *= 3
        return np.sum(x**2)

    x = np.ones(2)
    derivatives = [operator(f).prepare(x) for operator in (ut.grad, ut.hessian)]
    assert len(compilations) == 2 and np.all(x == 1)
    assert_allclose(derivatives[0](x.copy()), [18, 18])
    assert_allclose(derivatives[1](x.copy()), 18 * np.eye(2))
    assert len(compilations) == 2


def test_into_fills_the_caller_s_arrays():
    f = lambda p: np.sum(p["w"] ** 2) * p["k"]
    params = {"w": np.array([1.0, 2.0]), "k": 3.0}
    buffer = ut.zero_tangent(params)
    array = buffer["w"]
    value, gradient = ut.value_and_grad(f).into(buffer, params)
    assert value == 15 and gradient is buffer and buffer["w"] is array
    assert buffer["k"] == 5 and array.tolist() == [6, 12]
    matrix = np.empty((2, 2), order="F")
    assert ut.jacobian(np.cumsum).into(matrix, array) is matrix
    assert matrix.tolist() == [[1, 0], [1, 1]]


def test_into_writes_nothing_unless_everything_fits():
    first = np.zeros(2)
    with pytest.raises(TypeError, match=r"buffer\[1\] must be an array of float64 and shape \(2,"):
        ut.grad(np.dot, (0, 1)).into((first, np.zeros(3)), np.ones(2), np.ones(2))
    assert not first.any()


@pytest.mark.parametrize("sparse", [False, True])
def test_value_gradient_and_hessian_come_from_one_call(way, sparse):
    calls = []

    def f(x):
        calls.append(1)
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), x[0]

    x = numbers(5)
    (value, aux), gradient, hessian = way(ut.value_grad_and_hessian, f, 0, True, sparse=sparse)(x)
    assert calls == [1]
    assert_allclose([value, aux, *gradient], [rosen(x), x[0], *rosen_der(x)])
    assert_allclose(hessian.toarray() if sparse else hessian, rosen_hess(x))


@pytest.mark.parametrize("name", ["jax", "torch", "finite"])
def test_value_gradient_and_hessian_of_other_backends(name):
    x = numbers(3)
    found = ut.value_grad_and_hessian(lambda x: (x**3).sum(), backend=name)(x)
    for got, wanted in zip(found, (np.sum(x**3), 3 * x**2, np.diag(6 * x)), strict=True):
        assert_allclose(got, wanted, atol=1e-4)


def test_value_gradient_and_hessian_at_a_special_point(way):
    found = way(ut.value_grad_and_hessian, lambda x: 1.0 if x == 0 else np.expm1(x) / x)(0.0)
    assert_allclose(found, [1, 1 / 2, 1 / 3], rtol=1e-6)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_products_with_unit_vectors_over_several_arguments(mode, backend):
    rng = np.random.default_rng(0)
    (a, b), (x, y) = rng.normal(size=(2, 40, 40)), rng.normal(size=(2, 40))

    def f(x, y):
        return a @ np.sin(x), np.cos(y @ b) * x

    found = ut.jacobian(f, (0, 1), mode=mode, backend=backend)(x, y)
    wanted = (a * np.cos(x), 0 * a), (np.diag(np.cos(y @ b)), -(np.sin(y @ b) * x * b).T)
    assert_allclose(found, wanted, atol=1e-13)
    laplacian = ut.laplacian(lambda x, y: np.sum(np.exp(a @ x + y @ b)), (0, 1), backend=backend)
    assert_allclose(laplacian(x, y), np.exp(a @ x + y @ b) @ np.sum(a * a + b.T * b.T, 1))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_products_with_unit_vectors_of_changing_length(mode):
    derivative = ut.jacobian(lambda x, y, a, b: (a @ x + b @ y, y @ b.T), (0, 1), mode=mode)
    for m, n, k in [(5, 3, 4), (20, 30, 2), (18, 0, 17), (0, 19, 3), (21, 22, 0)]:
        a, b = np.cos(np.arange(m * n)).reshape(m, n), np.sin(np.arange(m * k)).reshape(m, k)
        (by_x, by_y), (zero, again) = derivative(np.ones(n), np.ones(k), a, b)
        assert_allclose(np.hstack([by_x, by_y, zero, again]), np.hstack([a, b, 0 * a, b]))
