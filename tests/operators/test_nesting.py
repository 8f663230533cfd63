"""Derivatives inside derivatives, against closed forms, finite differences and JAX."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import check, concretely, finite_gradient, numbers


def power_loop(x):
    total = 1.0
    for _ in range(6):
        total = total * x
    return total


def diffuse(u, kappa):
    u = u.copy()
    for _ in range(10):
        u[1:-1] += kappa * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
    return np.sum(u**3)


def slope(f):
    return lambda x: ut.jvp(f, (x,), (1.0,))[1]


def pulled(f):
    return lambda x: ut.vjp(f, x)[1](1.0)[0]


@pytest.mark.parametrize(
    "operators",
    [
        (ut.grad, ut.grad),
        (ut.grad, slope),
        (slope, pulled),
        (ut.grad, ut.grad, ut.grad),
        (pulled, slope, ut.grad, ut.jit),
    ],
)
def test_any_order_and_depth(way, operators):
    f, order = power_loop, 1 + sum(operator is not ut.jit for operator in operators)
    for operator in operators:
        f = operator(f)
    wanted = np.prod(np.arange(6, 6 - order, -1)) * 1.1 ** (6 - order)
    assert_allclose(way(ut.grad, f)(1.1), wanted)


@pytest.mark.parametrize("inner", [ut.grad, slope, pulled])
def test_perturbations_are_not_confused(way, inner):
    assert way(ut.grad, lambda x: x * inner(lambda y: x + y)(x))(3.0) == 1
    assert way(ut.grad, lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert way(ut.grad, lambda x: inner(lambda y: inner(lambda z: x * y * z)(x))(x))(3.0) == 1


def test_a_gradient_penalty_through_in_place_loops(way):
    def loss(u):
        value, (du, dk) = ut.value_and_grad(diffuse, (0, 1))(u, 0.1 * u[0])
        return value + np.sum(du**2) + dk

    u = numbers(6)
    assert_allclose(way(ut.grad, loss)(u), finite_gradient(loss, (u,)), rtol=1e-6)


def test_descent_inside_a_loop_compiles_whole():
    def trained(rate, target):
        w = np.zeros(3)
        for _ in range(12):
            w -= rate * ut.grad(lambda v: np.sum(np.log(np.cosh(v - target))))(w)
        return np.sum(w**2)

    check(trained, 0.1, numbers(3), backend="native", modes=("reverse", "forward", "second"))


def test_the_inner_function_has_the_effects_of_one_call(way):
    def outer(x, log):
        def inner(y):
            log[:2] += y * log[1:]
            y *= y
            return np.sum(y * log[:2])

        y = 2 * x
        first = ut.grad(inner)(y)
        return np.sum(first * ut.grad(inner)(y) * y)

    x, log, expected = numbers(2), numbers(3), numbers(3)
    wanted = finite_gradient(outer, (x, log))
    outer(x, expected)
    assert_allclose(way(ut.grad, outer)(x, log), wanted, rtol=1e-6)
    assert_allclose(log, expected)


def test_a_written_argument_with_a_second_name_is_refused():
    def outer(x):
        y = x.copy()

        def inner(z):
            z *= 2
            return np.sum(z * y)

        return np.sum(ut.grad(inner)(y))

    with pytest.raises(ut.UnsupportedError, match="another name"):
        ut.grad(outer)(numbers(3))


@pytest.mark.parametrize("way", [lambda f: f, concretely], ids=["staged", "concrete"])
@pytest.mark.parametrize("read", [np.copy, lambda m: m * 1.0, lambda m: m.tolist()])
def test_a_constant_argument_read_under_a_second_name_may_not_be_written_later(way, read):
    def outer(x, writes):
        table = np.ones((2, 3))

        def inner(row):
            factor = read(table)[0][1]
            if writes:
                row *= 2
            return row @ row * factor * x

        return np.sum(ut.grad(inner)(table[0]))

    assert ut.grad(way(outer))(0.5, False) == 6
    with pytest.raises(ut.UnsupportedError, match="another name"):
        ut.grad(way(outer))(0.5, True)


def test_a_write_to_overlapping_plain_arrays_is_refused():
    base = numbers(6)

    def f(right, left):
        right += 1
        return left @ right

    with pytest.raises(ut.UnsupportedError, match="another name"):
        ut.jacobian(f, (0, 1))(base[2:], base[:4])


def test_opaque_calls_happen_once(capsys):
    rng = np.random.default_rng(0)

    def inner(y):
        print("called")
        return np.sum(rng.normal(size=2) * y**2)

    second = ut.grad(lambda x: np.sum(ut.grad(inner)(x)))
    got = [second(np.ones(2)) for _ in range(3)]
    assert_allclose(got, 2 * np.random.default_rng(0).normal(size=(3, 2)))
    assert capsys.readouterr().out == "called\n" * 3


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: np.ndarray

    @ut.grad(argnums=1)
    def force(self, x):
        return self.stiffness * np.sum((x - self.rest) ** 4)


def test_objects_methods_and_aux(way):
    def loss(spring, x):
        of_spring, aux = ut.grad(lambda s: (s.stiffness**2 * s.rest[0], s.rest), has_aux=True)(
            spring
        )
        return np.sum(spring.force(x)) + of_spring.stiffness + aux[1]

    spring, x = Spring(2.0, np.array([0.5, 1.0])), np.array([1.5, 3.0])
    got = way(ut.grad, loss)(spring, x)
    assert_allclose(got.stiffness, 4 * 9 + 1)
    assert_allclose(got.rest, [-24 + 4, -96 + 1])


def test_an_inner_derivative_is_never_stale():
    scale = [2.0]
    inner = ut.grad(lambda y: scale[0] * y**3)
    outer = ut.grad(lambda x, g: g(x), backend="native")
    assert outer(1.0, inner) == 12
    scale[0] = 3.0
    assert outer(1.0, inner) == 18
    assert outer(1.0, ut.jit(inner.__wrapped__)) == 9


def test_an_inner_pullback_keeps_its_inputs(way):
    def outer(x):
        w = x.copy()
        _, pullback = ut.vjp(lambda y: w * y**2, x)
        w[:] = 0
        return np.sum(pullback(x)[0] + pullback(np.ones(2))[0])

    x = numbers(2)
    assert_allclose(way(ut.grad, outer)(x), 6 * x**2 + 4 * x)


def test_a_finished_pullback_inside_an_operator(way):
    x = numbers(3)
    for point in (x, 2 * x):
        _, pullback = ut.vjp(lambda y: np.cumsum(y**2), point)
        got = way(ut.grad, lambda c: np.sum(pullback(c)[0]))(np.ones(3))
        assert_allclose(got, 2 * np.cumsum(point))


def test_a_zero_beats_an_infinity_before_a_test_of_the_gradient(backend):
    def outer(x):
        g = ut.grad(lambda y: np.sum(np.where(y > 0, np.sqrt(y), y)))(x)
        return x[1] if g[0] > 0.5 else -x[1]

    assert_allclose(ut.grad(outer, backend=backend)(np.array([0.0, 4.0])), [0, 1])


def test_lengths_that_change(compilations):
    second = ut.grad(lambda x: np.sum(ut.grad(diffuse)(x[1:], 0.1) ** 2), backend="native")
    for n in (5, 6, 7, 8):
        x = numbers(n)
        got = second(x)
    assert len(compilations) == 2
    assert_allclose(got, finite_gradient(second.__wrapped__, (x,)), rtol=1e-6)


def test_library_code_may_call_a_gradient_on_passive_data():
    from scipy.optimize import minimize

    def outer(x):
        found = minimize(ut.value_and_grad(lambda y: np.sum((y - 2) ** 2)), [0.0], jac=True)
        return x * found.x[0]

    assert_allclose(ut.grad(concretely(outer))(1.0), 2)


def test_derivative_functions_pickle():
    spring = Spring(2.0, np.zeros(1))
    assert pickle.loads(pickle.dumps(ut.grad(ut.grad(power_loop))))(1.0) == 30
    assert pickle.loads(pickle.dumps(ut.grad(ut.checkpoint(power_loop))))(1.0) == 6
    assert pickle.loads(pickle.dumps(spring.force))(np.ones(1)) == 8
    assert pickle.loads(pickle.dumps(Spring.force)) is Spring.force


def test_a_view_that_an_inner_call_returns_or_keeps_stays_one(way):
    def outer(x):
        kept, y = [], 2 * x

        def inner(a):
            kept.append(a[:1])
            return a[1:]

        tail, _ = ut.jvp(inner, (y,), (x,))
        tail *= x[0]
        kept[0] *= x[1]
        y *= y
        return np.sum(y) + tail[0]

    assert_allclose(way(ut.grad, outer)(numbers(3)), finite_gradient(plainly, (numbers(3),)))


def plainly(x):
    y = 2 * x * np.array([x[1], x[0], x[0]])
    return np.sum(y * y) + y[1] ** 2


@pytest.mark.parametrize("writes_argument", [True, False])
def test_an_argument_that_overlaps_a_global_is_refused(writes_argument):
    base = np.arange(6.0)

    def f(right):
        (right if writes_argument else base)[:] += 1
        return np.sum(2 * base[:4]) + right[0]

    with pytest.raises(ut.UnsupportedError, match="another name"):
        ut.value_and_jacobian(f)(base[2:])


def test_a_written_argument_that_a_branch_hands_back_stays_itself():
    def inner(a, b):
        a *= 2
        return a if a[0] > 0 else b

    def outer(x):
        y = x.copy()
        chosen, _ = ut.jvp(inner, (y, -x), (x, x))
        chosen *= x
        return np.sum(y)

    assert_allclose(ut.grad(outer)(numbers(2)), 4 * numbers(2))
