"""SciPy's root finders and minimisers inside a differentiated function."""

import math

import numpy as np
import pytest
import scipy.optimize as so
import scipy.stats
from numpy.testing import assert_allclose
from scipy.optimize.elementwise import find_minimum, find_root

import undertow as ut
from tests.solvers.checking import agrees, slow_except
from tests.support import concretely, in_parts, numbers


def cubic(x, a, b):
    return a * x**3 - b


def with_slope(x, a, b):
    return a * x**3 - b, 3 * a * x**2


def slope(x, a, b):
    return 3 * a * x**2


CUBE_ROOTS = {  # each solves p[0] x³ = p[1]
    "brentq": lambda p: so.brentq(cubic, 0, 5, args=(p[0], p[1])),
    "closure and moving bracket": lambda p: so.brenth(lambda x: cubic(x, *p), 0.0, 1 + p[1]),
    "bisect": lambda p: so.bisect(cubic, 0, 5, tuple(p), full_output=True)[1].root,
    "ridder": lambda p: so.ridder(lambda x, q: cubic(x, q[0], q[1]), 0, 5, p),
    "toms748": lambda p: so.toms748(cubic, 0, 5, tuple(p)),
    "secant": lambda p: so.newton(cubic, p[0], args=p),
    "newton": lambda p: so.newton(cubic, 1, slope, args=(p[0], p[1])),
    "newton on arrays": lambda p: so.newton(cubic, np.ones(2), args=(p[0], p[1] * np.arange(1, 3)))[
        0
    ],
    "root_scalar": lambda p: so.root_scalar(cubic, tuple(p), bracket=[0, 5]).root,
    "with its slope": lambda p: so.root_scalar(with_slope, tuple(p), x0=1, fprime=True).root,
    "fsolve": lambda p: so.fsolve(cubic, 1.0, tuple(p), xtol=1e-12)[0],
    "fixed_point": lambda p: so.fixed_point(lambda x: (p[1] / p[0] / x) ** 0.5, 1.0),
    "minimize_scalar": lambda p: so.minimize_scalar(lambda x: p[0] * x**4 / 4 - p[1] * x).x,
}


@pytest.mark.parametrize(
    "name", slow_except(CUBE_ROOTS, "brentq", "newton on arrays", "root_scalar")
)
def test_one_unknown(name):
    solver = CUBE_ROOTS[name]
    agrees(lambda p: solver(p) ** 2 * p[0], lambda p: (p[1] / p[0]) ** (2 / 3) * p[0], [1.5, 4])


def circle_and_line(v, p):
    x, y = v
    return [x**2 + y**2 - p[0] ** 2, y - p[1] * x]


def crossing(p):
    return p[0] / np.sqrt(1 + p[1] ** 2) * np.array([1, p[1]])


def turn(v, p):
    return np.array([np.sqrt(p[0] ** 2 - v[1] ** 2), p[1] * v[0]])


def squares(v, p):
    return np.sum(np.array(circle_and_line(v, p)) ** 2)


def with_jacobian(v, p):
    return circle_and_line(v, p), [2 * v, [-p[1], 1]]


CROSSINGS = {
    "fsolve": lambda p: so.fsolve(circle_and_line, [1, 1], p, xtol=1e-12),
    "full output": lambda p: so.fsolve(circle_and_line, p, (p,), full_output=True)[0],
    "hybr": lambda p: so.root(with_jacobian, [1, 1], (p,), jac=True).x,
    "lm": lambda p: so.root(lambda v: circle_and_line(v, p), [1, 1], method="lm")["x"],
    "krylov": lambda p: so.root(circle_and_line, [1.9, 1], p, "krylov", tol=1e-9).x,
    "fixed_point": lambda p: so.fixed_point(turn, [1, 1], (p,), 1e-10, method="iteration"),
    "BFGS": lambda p: so.minimize(squares, [2, 1], p, jac=ut.grad(squares), tol=1e-12).x,
    "Nelder-Mead": lambda p: so.minimize(squares, [2, 1], p, "Nelder-Mead", tol=1e-8).x,
}


@pytest.mark.parametrize("name", slow_except(CROSSINGS, "hybr"))
def test_a_system(name):
    solver = CROSSINGS[name]
    agrees(lambda p: np.sum(solver(p) ** 3), lambda p: np.sum(crossing(p) ** 3), [2, 0.5])


@pytest.mark.slow
def test_more_equations_than_unknowns():
    t = np.arange(4.0)

    def f(p):
        found = so.root(lambda x: x * t * p[0] - p[1], [1], method="lm", tol=1e-12)
        return found.x[0] + found.fun[1]

    agrees(f, lambda p: 3 / 7 * p[1] * (1 / p[0] + 1) - p[1], [2, 3], compiles=False)


def test_the_value_of_a_minimum():
    def f(p):
        found = so.minimize(
            lambda x: np.exp(x[0]) * p[0] - p[1] * x[0], [0], jac="3-point", tol=1e-9
        )
        if not found.success:
            raise RuntimeError(f"no minimum after {found.nit} steps: {found.message}")
        return found.fun

    agrees(f, lambda p: p[1] * (1 - np.log(p[1] / p[0])), [2, 3])


@pytest.mark.slow
def test_an_unknown_at_a_bound_follows_it():
    def f(p):
        def bowl(x):
            return (x[0] - 5 * p[0]) ** 2 + (x[1] - x[0] * p[0]) ** 2

        return so.minimize(bowl, [0, 0], bounds=[(None, p[1]), (-9, 9)], tol=1e-12).x[1]

    agrees(f, lambda p: p[0] * p[1], [2, 1], rtol=1e-5)
    lowest = lambda p: so.minimize_scalar(lambda x: (x - p[0]) ** 2, bounds=(p[1], 9)).x ** 2
    agrees(lowest, lambda p: p[1] ** 2, [1, 2], rtol=1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
def test_whether_a_bound_holds_does_not_depend_on_the_units(wrap):
    def lowest(c, unit):
        return so.minimize_scalar(lambda x: unit * (np.exp(x - c) - x), bounds=(0, 1)).x

    gradient = ut.grad(wrap(lowest), backend="eager")
    for unit in (1e-9, 1.0, 1e6):
        for c, wanted in [(-0.005, 0), (0.005, 1), (0.995, 1), (1.005, 0)]:
            assert gradient(c, unit) == pytest.approx(wanted)


def test_an_unknown_with_no_curvature_or_with_no_room_follows_its_bound():
    def f(p):
        bounds = [(p[1], None), (None, None), (2, 2)]
        found = so.minimize(lambda x: x[0] + np.sum((x[1:] - p[0]) ** 2), [9, 9, 2], bounds=bounds)
        return found.x[0] * found.x[1] + found.x[2]

    assert_allclose(ut.grad(f, backend="eager")(np.array([2.0, 3.0])), [3, 2], rtol=1e-5)


def kepler(eccentricity, steps):
    total = 0.0
    for k in range(steps):
        anomaly = so.brentq(lambda E: E - eccentricity * math.sin(E) - 0.01 * k, -1, 20)
        total += math.cos(anomaly)
    return total


def test_a_loop_of_solves_compiles_once(compilations):
    value, slope = ut.value_and_grad(kepler, backend="native")(0.3, 1000)
    assert len(compilations) == 2  # the loop, and the equation
    assert value == pytest.approx(kepler(0.3, 1000), rel=1e-12)
    assert slope == pytest.approx((kepler(0.3 + 1e-5, 1000) - kepler(0.3 - 1e-5, 1000)) / 2e-5)


def square_root(c):
    return so.brentq(lambda x: x * x - c, 0, 9)


def test_any_order_and_nested_solvers():
    assert ut.grad(ut.grad(ut.grad(square_root)))(4.0) == pytest.approx(3 / 8 * 4**-2.5)
    fourth_power = lambda p: so.newton(lambda y: square_root(square_root(y)) - p[0], 4.0)
    agrees(fourth_power, lambda p: p[0] ** 4, [1.5])


def test_vmap_and_jacobian():
    c = numbers(3)
    assert_allclose(ut.vmap(ut.grad(square_root))(c), 0.5 / np.sqrt(c))
    found = ut.jacobian(lambda c: so.fsolve(lambda x: x * x - c, np.ones(3), xtol=1e-13))(c)
    assert_allclose(found, np.diag(0.5 / np.sqrt(c)), atol=1e-12)


@pytest.mark.parametrize("solver", [so.newton, so.fsolve, so.fixed_point])
def test_a_callback_s_effects_are_those_of_a_plain_call(solver):
    def f(c, seen):
        def equation(x):
            seen.append(float(np.sum(x)))
            return x * x - c if x > 0 else -c

        return np.sum(solver(equation, 2.2))

    ours, plain = [], []
    value, slope = ut.value_and_grad(f)(3.0, ours)
    assert value == f(3.0, plain) and ours == plain
    assert slope == pytest.approx((f(3.001, []) - f(2.999, [])) / 0.002, rel=1e-5)


def test_the_result_object_is_scipy_s():
    def f(p):
        found = so.minimize(squares, [2, 1], (p,), callback=lambda intermediate_result: None)
        return found.x[0], found

    p = np.array([2, 0.5])
    ours, plain = ut.grad(concretely(f), has_aux=True)(p)[1], f(p)[1]
    assert type(ours) is so.OptimizeResult and ours.keys() == plain.keys()
    for name in plain:
        assert type(ours[name]) is type(plain[name]) and np.all(ours[name] == plain[name])


def test_a_problem_with_no_derivative_needs_no_rules():
    def f(x):
        return x * so.brentq(lambda z: scipy.stats.norm.cdf(z) - 0.975, 0, 5)

    assert ut.grad(f)(1.0) == pytest.approx(1.959964)
    fitted = lambda x: x * so.curve_fit(lambda t, k: k * t, [1, 2], [3, 6], [1])[0][0]
    assert ut.grad(fitted)(1.0) == pytest.approx(3)


@pytest.mark.parametrize("wrap", [lambda f: f, in_parts, concretely])
def test_scipy_s_own_exceptions(wrap):
    gradient = ut.grad(wrap(square_root))
    with pytest.raises(ValueError, match="must have different signs"):
        gradient(100.0)
    with pytest.raises(RuntimeError, match="Failed to converge after 2 iterations"):
        ut.grad(wrap(lambda c: so.newton(lambda x: x * x - c, 90, maxiter=2)))(2.0)
    assert gradient(4.0) == pytest.approx(0.25)


REFUSED = [
    ("fmin has no", lambda c: so.fmin(lambda x: (x[0] - c) ** 2, [1.0], disp=False)[0]),
    ("find_minimum has no", lambda c: find_minimum(lambda x: (x - c) ** 2, (0.0, 2.1, 5.0)).x),
    ("find_root has no", lambda c: find_root(np.subtract, (0.0, 5.0), args=(c,)).x),
    ("singular", lambda c: so.bisect(lambda x: 1.0 if x > c else -1.0, 0, 9)),
    ("singular", lambda c: so.brentq(lambda x: np.tan(x * c), 0.5, 1)),
    ("did not converge", lambda c: so.fsolve(lambda x: x * x + c, 1.0)[0]),
    ("did not converge", lambda c: so.root(lambda x: x * x + c, 1.0).x[0]),
    ("did not converge", lambda c: so.brentq(lambda x: x**5 - c, 0, 9, maxiter=3, disp=False)),
    (
        "did not converge",
        lambda c: so.minimize(squares, [9, 9], [c, c], options={"maxiter": 2}).fun,
    ),
    ("not a solution", lambda c: so.brentq(lambda x: x + np.sign(x - c) - c, -9, 9.5)),
    ("not a solution", lambda c: so.minimize_scalar(lambda x: 9 * abs(x - c) + x * x).x),
    ("singular", lambda c: so.newton(lambda x: x * x - (c - 2), 1.0)),
    (
        "singular",
        lambda c: so.fsolve(lambda v: np.array([0.1, 0.3]) * (v[0] + 3 * v[1] - c), [0, 0])[0],
    ),
    ("singular", lambda c: so.minimize(lambda v: (v[0] - c) ** 2, [0, 0]).x[0]),
    (
        "each other",
        lambda c: so.newton(lambda v: v + 0.01 * v[::-1] - c, np.ones(2), lambda v: 1.0)[0],
    ),
    ("`hess_inv`", lambda c: so.minimize(lambda x: c * x[0] ** 2, [1]).hess_inv[0, 0]),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("cause", "f"), REFUSED)
def test_what_has_no_derivative_is_an_error(cause, f):
    for derivative in (ut.grad(f), lambda c: ut.jvp(f, (c,), (1.0,))):
        with pytest.raises(ut.UnsupportedError) as caught:
            derivative(2.0)
        assert cause in caught.value.cause
        assert caught.value.location.code.co_filename == __file__


def melting(c):
    return so.brentq(lambda T: 4 * (T - 273) + (0.5 if T > 273 + c else 0) - 4.05, 200, 400)


def lasso_beside_a_large_unknown(c):
    cost = lambda v: (v[0] - 1000) ** 2 + (v[1] - c) ** 2 + 2 * abs(v[1])
    return so.minimize(cost, [1000, 0.01], method="Nelder-Mead", tol=1e-7).x[1]


@pytest.mark.parametrize("f", [melting, concretely(melting), lasso_beside_a_large_unknown])
def test_a_jump_is_refused_whatever_the_offsets_and_the_other_unknowns(f):
    with pytest.raises(ut.UnsupportedError, match="a jump or a kink"):
        ut.grad(f, backend="eager")(0.95)


def test_rounding_noise_is_not_a_jump():
    slope = ut.grad(lambda c: so.brentq(lambda x: (x + 1e11) - 1e11 - c, 0, 9), backend="native")
    assert all(slope(c) == 1 for c in np.linspace(0.1, 8, 200))


@pytest.mark.parametrize("wrap", [lambda f: f, concretely])
def test_the_solver_sees_what_the_function_writes_to_its_argument(wrap):
    def f(c):
        def equation(x):
            x[1] = 2.0
            return [x[0] - x[1], x[0] * x[1] - 4 + 0 * c]

        return c * ut.stop_gradient(so.root(equation, [1.0, 5.0], method="df-sane").x[1])

    assert ut.grad(wrap(f), backend="eager")(1.0) == f(1.0) == 2


def test_a_failure_that_the_program_handles_is_no_error():
    def f(c):
        first = so.root_scalar(lambda x: x * x - c, x0=50, maxiter=2)
        return first.root if first.converged else so.newton(lambda x: x * x - c, first.root)

    assert ut.grad(f)(4.0) == pytest.approx(0.25)
