"""Mass matrices, and the constraints that singular ones imply."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import undertow as ut
from tests.ode import models
from tests.ode.test_stiff import GRID, LINE, START, N, by_complex_step
from undertow.ode import SolveError, solve_ivp

slow = pytest.mark.slow
RATES, TIMES = np.array([0.04, 3e7, 1e4]), [0, 0.4, 40, 4e3]
TIGHT = {"rtol": 1e-7, "atol": 1e-12}


def conserving(t, y, k):
    return np.append(models.robertson(t, y, k)[:2], y.sum() - 1)


def robertson(k, method, is_constrained):
    fun, mass = (conserving, np.diag([1, 1, 0])) if is_constrained else (models.robertson, None)
    y0 = [1, 0, 0.3 * is_constrained]
    return solve_ivp(fun, (0, 4e3), y0, method, TIMES, args=(k,), mass=mass, **TIGHT).y


@pytest.mark.parametrize("method", ["BDF", pytest.param("Radau", marks=slow)])
def test_robertson_s_values(method):
    found = robertson(RATES, method, True)
    assert_allclose(found, robertson(RATES, "BDF", False), 1e-5, 1e-14)


@slow
@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_robertson_has_the_derivatives_of_its_other_form(method):
    found, wanted = (ut.jacobian(robertson)(RATES, method, x) * RATES for x in (True, False))
    assert_allclose(found, wanted, 1e-6, 1e-15)


def mixing(p):
    """Of equations and of unknowns, so that the mass matrix has no zero row, and moves with `p`."""
    return np.array([[1, p[2]], [0.4, -1]]), np.array([[2, 1], [p[2] * p[2], 1]])


def mixed(p, y0, times, start=0.0, **options):
    left, right = mixing(p)

    def fun(t, y):
        u, z = right @ y
        return left @ np.array([-p[0] * u + z, z + z**3 / 5 - drive(t, p) - drive(t, p) ** 3 / 5])

    mass = left @ np.diag([1.0, 0.0]) @ right
    options = {"method": "Radau", "rtol": 1e-7, "atol": 1e-9, **options}
    return solve_ivp(fun, (start, 2.0), y0, t_eval=times, mass=mass, **options)


def drive(t, p):
    return p[1] * np.exp(-3 * t)


def mixed_exactly(p, y0, times, start=0.0):
    right, steady = mixing(p)[1], lambda t: drive(t, p) / (p[0] - 3)
    u = ((right @ y0)[0] - steady(start)) * np.exp(-p[0] * (times - start)) + steady(times)
    return np.linalg.inv(right) @ np.array([u, drive(times, p)])


POINT = np.array([0.7, 1.3, 0.5, 0.4, -0.2, 0.1, 0.6, 1.5])


def parts(x):
    return x[:3], x[3:5], x[5:], x[5]


@slow
@pytest.mark.parametrize(
    "options", [{"method": "BDF"}, {"method": "Radau"}, {"adjoint": "discrete"}], ids=str
)
def test_derivatives_by_everything_from_an_inconsistent_start(options):
    value, found = ut.value_and_jacobian(lambda x: mixed(*parts(x), **options).y)(POINT)
    assert_allclose(value, mixed_exactly(*parts(POINT)), 1e-5, 1e-6)
    wanted = np.moveaxis(by_complex_step(lambda x: mixed_exactly(*parts(x)), POINT), 0, -1)
    tolerance = 1e-3 if "adjoint" in options else 1e-6
    assert_allclose(found, wanted, tolerance, tolerance / 10)


@slow
def test_second_derivatives():
    def total(x):
        return np.sum(mixed(x, POINT[3:5], np.array([0.0, 0.5, 2.0])).y)

    def exact(x):
        return np.sum(mixed_exactly(x, POINT[3:5], np.array([0.0, 0.5, 2.0])))

    p = POINT[:3]
    ends = [[by_complex_step(exact, p + h) for h in (e, -e)] for e in 1e-5 * np.eye(3)]
    assert_allclose(ut.hessian(total)(p), [(a - b) / 2e-5 for a, b in ends], 1e-5, 1e-7)


@slow
def test_events_and_dense_output():
    def found(p):
        def level(t, y):
            return (mixing(p)[1] @ y)[1] - 0.5

        result = mixed(p, POINT[3:5], None, events=level, dense_output=True)
        return np.append(result.sol(0.3), result.t_events[0][0])

    def exact(p):
        return np.append(mixed_exactly(p, POINT[3:5], 0.3), np.log(2 * p[1]) / 3)

    assert_allclose(ut.jacobian(found)(POINT[:3]), by_complex_step(exact, POINT[:3]).T, 1e-6, 1e-7)


@slow
@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_a_constraint_that_jumps(method):
    def end(p):
        def fun(t, y):
            return [y[1] - y[0], y[1] - (p[0] if t < p[1] else 0.0) - (0.5 if y[0] > p[2] else 0.0)]

        return solve_ivp(fun, (0, 2), [0, 0], method, mass=np.diag([1, 0]), **TIGHT).y[0, -1]

    def exact(p):
        crossed = -np.log(1 - p[2] / p[0])
        peak = p[0] + 0.5 + (p[2] - p[0] - 0.5) * np.exp(crossed - p[1])
        return 0.5 + (peak - 0.5) * np.exp(p[1] - 2)

    p = np.array([2.0, 1.2, 0.3])
    value, gradient = ut.value_and_grad(end)(p)
    assert_allclose(value, exact(p), 1e-5)
    assert_allclose(gradient, by_complex_step(exact, p), 1e-6)


def test_the_dense_output_of_a_constraint_has_error_control():
    times = np.linspace(0, 1, 50)
    fun, options = lambda t, y: [0, y[1] - np.sin(40 * t)], {"rtol": 1e-6, "mass": np.diag([1, 0])}
    found = solve_ivp(fun, (0, 1), [1, 0], "Radau", times, **options)
    assert_allclose(found.y[1], np.sin(40 * times), atol=1e-5)


ELEMENTS = sparse.diags_array([1 / 6, 2 / 3, 1 / 6], offsets=[-1, 0, 1], shape=(N, N)).tocsr()


@slow
@pytest.mark.parametrize("options", [{"method": "BDF"}, {"method": "DOP853"}], ids=str)
def test_finite_elements(options):
    def total(p):
        fun = lambda t, y: p[0] * (LINE @ y) + GRID * y
        found = solve_ivp(fun, (0, 0.1), START, mass=p[1] * ELEMENTS, rtol=1e-7, **options)
        return found.y[:, -1].sum()

    def exact(p):
        matrix = np.linalg.solve(p[1] * ELEMENTS.toarray(), p[0] * LINE + np.diag(GRID))
        return np.sum(linalg.expm(0.1 * matrix) @ START)

    p = np.array([0.05, 1.3])
    assert_allclose(ut.grad(total)(p), by_complex_step(exact, p), 1e-6)


@slow
@pytest.mark.parametrize("form", [np.diag, sparse.diags_array])
def test_boundary_conditions_as_constraints(form):
    inner = np.r_[0.0, np.ones(N - 2), 0.0]

    def total(p):
        def fun(t, y):
            slope = p[0] * (LINE @ y)
            slope[0], slope[-1] = y[0] - p[1], y[-1] - y[-2]
            return slope

        return solve_ivp(fun, (0, 0.1), START, "BDF", mass=form(inner), **TIGHT).y[:, -1].sum()

    def exact(p):
        matrix = p[0] * LINE[1:-1, 1:-1]
        matrix[-1, -1] /= 2
        y = p[1] + linalg.expm(0.1 * matrix) @ (START[1:-1] - p[1])
        return p[1] + y.sum() + y[-1]

    p = np.array([0.2, 0.8])
    assert_allclose(ut.grad(total, backend="native")(p), by_complex_step(exact, p), 1e-6)


@slow
def test_a_complex_state():
    mass, y0 = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([1, 1j])
    found = solve_ivp(lambda t, y: -1j * y, (0, 1), y0, "Radau", mass=mass, **TIGHT)
    assert_allclose(found.y[:, -1], linalg.expm(-1j * np.linalg.inv(mass)) @ y0, 1e-6)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mass": np.eye(3)}, ValueError, r"shape \(2, 2\)"),
        ({"mass": lambda t: 1}, TypeError, "constant matrix"),
        ({"mass": np.eye(2) * np.nan}, ValueError, "finite"),
        ({"mass": np.eye(2) * 1j}, TypeError, "real"),
        ({"mass": np.ones((2, 2))}, ValueError, "singular, which needs"),
        ({"mass": np.ones((2, 2)), "method": "BDF", "adjoint": "gauss"}, ValueError, "singular"),
        ({"method": "BDF", "jac_sparsity": np.ones(2)}, ValueError, "`jac_sparsity` must have"),
    ],
)
def test_bad_input(options, error, words):
    with pytest.raises(error, match=words):
        solve_ivp(lambda t, y: -y, (0, 1), [1.0, 2.0], **options)


@slow
@pytest.mark.parametrize(
    ("constraint", "words"),
    [(lambda t, y: y[0] - np.cos(t), "index"), (lambda t, y: np.exp(y[1]) + y[1] ** 2, "guess")],
)
def test_constraints_that_give_no_start(constraint, words):
    def found(a):
        fun = lambda t, y: [a * y[1], constraint(t, y)]
        return solve_ivp(fun, (0, 1), [1.0, 0.5], "BDF", mass=np.diag([1, 0]))

    assert not found(1.0).success
    with pytest.raises(SolveError, match=words):
        ut.grad(lambda a: found(a).y.sum())(1.0)
