"""`undertow.optimize` against closed forms, SciPy with hand-written derivatives, and PyTorch."""

from dataclasses import dataclass, make_dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from numpy.typing import NDArray
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod

import undertow as ut
from undertow.optimize import curve_fit, least_squares, minimize


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    "method", [None, "CG", "L-BFGS-B", "TNC", "SLSQP", "Newton-CG", "trust-ncg", "Nelder-Mead"]
)
def test_minimize_takes_scipy_s_steps(method):
    exact = {} if method == "Nelder-Mead" else {"jac": scipy.optimize.rosen_der}
    if method in ("Newton-CG", "trust-ncg"):
        exact["hessp"] = scipy.optimize.rosen_hess_prod
    ours, theirs = [], []
    start = [2, 0.5]
    found = minimize(rosenbrock, start, 100.0, method, callback=lambda x: ours.append(x))
    wanted = scipy.optimize.minimize(
        rosenbrock, start, method=method, callback=lambda x: theirs.append(x.copy()), **exact
    )
    count = 2 if method == "TNC" else 5  # it differences gradients, which amplifies rounding
    assert_allclose(ours[:count], theirs[:count], rtol=1e-6)
    assert_allclose(found.x, wanted.x, atol=1e-2)


@dataclass
class Line:
    slope: float
    offsets: np.ndarray
    power: int = 2


class Pair(NamedTuple):
    a: float
    b: float


def distance(line):
    return (line.slope - 3) ** line.power + np.sum((line.offsets - np.arange(2)) ** 2)


@pytest.mark.parametrize("method", ["BFGS", "trust-krylov"])
def test_an_object_comes_back_as_one(method):
    start = Line(1, np.ones(2))
    found = minimize(distance, start, method=method)
    assert_allclose([found.x.slope, *found.x.offsets], [3, 0, 1], atol=1e-4)
    assert type(found.x.power) is int and type(found.jac) is ut.Tangent
    assert start.slope == 1 and start.offsets.tolist() == [1, 1]


def test_integers_in_a_start_value_are_floats():
    found = minimize(
        lambda p: (p["a"] - 0.5) ** 2 + (p["q"].b - 1.5) ** 2, {"a": 1, "q": Pair(0, 0)}
    )
    assert_allclose([found.x["a"], *found.x["q"]], [0.5, 0, 1.5], atol=1e-6)
    assert minimize(lambda x: (x - 0.25) ** 2, 1).x == pytest.approx(0.25)
    matrix = minimize(lambda m: np.sum((m - np.eye(2) / 2) ** 2), [[1, 2], [3, 4]]).x
    assert_allclose(matrix, np.eye(2) / 2, atol=1e-6)


@pytest.mark.parametrize("method", ["L-BFGS-B", "adam"])
@pytest.mark.parametrize(
    "bounds",
    [
        {"slope": (None, 2), "offsets": ([0.5, 0], None)},
        [(None, 2), (0.5, None), (0, None)],
        scipy.optimize.Bounds([-9, 0.5, 0], 2),
    ],
)
def test_bounds(method, bounds):
    options = {"learning_rate": 0.05} if method == "adam" else {}
    found = minimize(
        distance, Line(1.0, np.full(2, 1.5)), (), method, bounds=bounds, options=options
    )
    assert found.success
    assert_allclose(ut.ravel(found.x)[0], [2, 0.5, 1], atol=1e-4)


@pytest.mark.slow
def test_adam_takes_pytorch_s_steps():
    torch = pytest.importorskip("torch")
    x = torch.tensor([2.0, 0.5], dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.Adam([x], lr=0.01)
    for _ in range(50):
        optimiser.zero_grad()
        (100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2).backward()
        optimiser.step()
    options = {"maxiter": 50, "learning_rate": lambda step: 0.01}
    found = minimize(rosenbrock, [2, 0.5], method="adam", options=options)
    assert_allclose(found.x, x.detach().numpy(), rtol=1e-12)
    assert (found.nit, found.success) == (50, False)
    assert found.fun == pytest.approx(rosenbrock(found.x))


def test_adam_stops_at_a_value_that_is_not_finite():
    found = minimize(lambda x: np.log(x[0]), [0.5], method="adam", options={"learning_rate": 1})
    assert (found.nit, found.success) == (1, False) and "not finite" in found.message


@pytest.mark.parametrize("method", ["adam", "BFGS"])
def test_a_callback_sees_the_structure_and_may_stop(method, capsys):
    seen = []

    def watch(intermediate_result):
        seen.append(intermediate_result.fun - distance(intermediate_result.x))
        raise StopIteration

    found = minimize(distance, Line(1.0, np.ones(2)), method=method, callback=watch, progress=True)
    assert seen == [pytest.approx(0)] and found.status == 99
    assert "loss=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"bounds": {"slop": (0, 1)}}, ValueError, "names 'slop'"),
        ({"bounds": {"power": (0, 1)}}, ValueError, "not optimised"),
        ({"bounds": {"slope": 1}}, TypeError, "must be a pair"),
        ({"method": "adam", "bounds": [(0, 1)] * 2}, ValueError, "3 parameters"),
        ({"method": "adam", "bounds": [(1, 0)]}, ValueError, "upper bound"),
        ({"method": "adam", "options": {"rate": 1}}, TypeError, "'rate'"),
        ({"method": "adam", "constraints": {"type": "eq"}}, ValueError, "no constraints"),
    ],
)
def test_bad_settings(settings, error, message):
    with pytest.raises(error, match=message):
        minimize(distance, Line(1.0, np.ones(2)), **settings)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_constraints_see_the_structure(method):
    constraints = [
        {"type": "eq", "fun": lambda p, r: p["x"] ** 2 + p["y"] ** 2 - r**2, "args": (2.0,)},
        scipy.optimize.NonlinearConstraint(lambda p: p["x"] ** 3, -1, np.inf),
    ]
    start = {"x": 0.5, "y": -1}
    found = minimize(lambda p: p["x"] + p["y"], start, (), method, constraints=constraints)
    assert_allclose(list(found.x.values()), [-1, -np.sqrt(3)], atol=2e-3)


def test_a_method_that_needs_the_whole_hessian():
    found = minimize(distance, Line(1, np.ones(2)), method="trust-exact")
    assert_allclose(ut.ravel(found.x)[0], [3, 0, 1], atol=1e-8)


TIMES = np.linspace(0, 3, 30)
DATA = 2 * np.exp(-1.3 * TIMES) + 0.01 * np.sin(40 * TIMES)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_slopes(t, height, rate):
    return np.stack([np.exp(-rate * t), -t * decay(t, height, rate)], axis=1)


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares_hands_over_the_exact_jacobian(method, capsys):
    def residuals(p, data, weight):
        return weight * (decay(TIMES, p.a, p.b) - data)

    settings = {"args": (DATA,), "kwargs": {"weight": 3.0}, "method": method, "progress": True}
    found = least_squares(residuals, Pair(1, 1), **settings)
    assert_allclose(found.x, scipy.optimize.curve_fit(decay, TIMES, DATA)[0], rtol=1e-6)
    assert_allclose(found.jac, 3 * decay_slopes(TIMES, *found.x), rtol=1e-12)
    assert type(found.grad) is Pair and "loss=" in capsys.readouterr().err


def test_least_squares_with_structured_residuals_and_bounds():
    def residuals(p):
        return {"pull": p["u"] - 2, "tie": [p["k"] - p["u"][0]]}

    found = least_squares(residuals, {"u": np.zeros(2), "k": 0}, bounds={"u": (None, [1, 9])})
    assert_allclose(ut.ravel(found.x)[0], [1, 2, 1], atol=1e-6)


def test_least_squares_with_a_sparse_jacobian():
    def residuals(u):
        padded = np.concatenate([[0.0], u, [0.0]])
        return (3 - u) * u + 1 - padded[:-2] - 2 * padded[2:]

    found = least_squares(residuals, -np.ones(300), sparse=True)
    assert found.jac.nnz == 898 and np.abs(residuals(found.x)).max() < 1e-7


@pytest.mark.parametrize(
    "settings", [{}, {"p0": [1, 0.5], "sigma": 1 + TIMES}, {"bounds": ([0, 1.5], 9)}]
)
def test_curve_fit_is_scipy_s_with_the_exact_jacobian(settings):
    wanted = scipy.optimize.curve_fit(decay, TIMES, DATA, jac=decay_slopes, **settings)
    for ours, theirs in zip(curve_fit(decay, TIMES, DATA, **settings), wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)


def test_curve_fit_with_one_sigma_for_all():
    settings = {"sigma": 0.1, "absolute_sigma": True}
    wanted = scipy.optimize.curve_fit(decay, TIMES, DATA, **settings)
    for ours, theirs in zip(curve_fit(decay, TIMES, DATA, **settings), wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


def test_curve_fit_with_structured_parameters():
    best, covariance = curve_fit(lambda t, p: decay(t, **p), TIMES, DATA, {"height": 1, "rate": 1})
    wanted = scipy.optimize.curve_fit(decay, TIMES, DATA, jac=decay_slopes)
    assert_allclose([best["height"], best["rate"]], wanted[0])
    assert_allclose(covariance, wanted[1], rtol=1e-6)
    assert curve_fit(lambda t, level: level, TIMES, DATA)[0] == pytest.approx([DATA.mean()])


def test_results_in_the_other_forms_that_scipy_accepts():
    assert minimize(lambda x: (x - 1) ** 2, [0], backend="eager").x == pytest.approx([1])
    fit = least_squares(lambda x: [x[0] - 1, max(0, x[0] - 3), 5], [4], backend="eager")
    assert fit.fun == pytest.approx([0, 0, 5], abs=1e-6)


def fitted_field(declared, start, *field):
    kind = make_dataclass("Start", [("a", float), ("b", declared, *field)])
    loss = lambda p: (p.a - 1) ** 2 + np.sum((np.asarray(p.b) - 2.5) ** 2)
    return minimize(loss, kind(0, start), backend="eager").x.b


def test_a_field_s_type_decides_whether_its_integers_are_optimised():
    ones = np.ones(2, int)
    floats = {float | None: 0, np.float64: 0, "float | None": 0, list[float]: [1, 0.5]}
    for declared, start in (floats | {NDArray[np.float64]: ones}).items():
        assert_allclose(fitted_field(declared, start), 2.5, atol=1e-4)
    for settings in ((int | None, 1), (NDArray[np.intp], ones), (Any, 1, ut.constant_field())):
        assert_allclose(fitted_field(*settings), 1)
    for unclear in ((np.ndarray, ones), (Any, 1), (tuple[int, float], (1, 1))):
        with pytest.raises(TypeError, match="integers in the field 'b'"):
            fitted_field(*unclear)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (lambda t, a: [a * s for s in t], {}),
        (lambda t, a: np.array([a]), {}),
        (lambda t, a: a * t, {"col_deriv": True}),
    ],
)
def test_curve_fit_takes_the_models_and_options_that_scipy_does(model, settings):
    found = curve_fit(model, TIMES, DATA, backend="eager", **settings)
    for ours, theirs in zip(found, scipy.optimize.curve_fit(model, TIMES, DATA), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


def test_complex_residuals():
    wave = np.exp(1j * TIMES)
    fit = least_squares(lambda p: (p[0] - 2 - 1j) * wave, [1], backend="eager")
    assert_allclose([*fit.x, fit.cost], [2, len(TIMES) / 2])
    with pytest.raises(TypeError, match="model returns complex"):
        curve_fit(lambda t, a: a * wave, TIMES, DATA, backend="eager")


def test_minimize_uses_the_derivatives_that_it_is_given():
    both = lambda x: (rosen(x), rosen_der(x))
    for given in [
        (rosen, [2, 0.5], (), "BFGS", rosen_der),
        (both, [2, 0.5], (), "L-BFGS-B", True),
        (rosen, [2, 0.5], (), "Newton-CG", rosen_der),
        (rosen, [2, 0.5], (), "trust-exact", rosen_der, rosen_hess),
        (both, [2, 0.5], (), "trust-ncg", True, None, rosen_hess_prod),
    ]:
        found, wanted = minimize(*given), scipy.optimize.minimize(*given)
        assert found.nit == wanted.nit and np.array_equal(found.x, wanted.x)
    assert_allclose(minimize(rosenbrock, [2, 0.5], jac="2-point", tol=1e-12).x, 1, rtol=1e-10)
    bowl = lambda p: (p["a"] - 1) ** 2 + (p["b"] - 3) ** 2
    slope = lambda p: {"b": 2 * (p["b"] - 3), "a": 2 * (p["a"] - 1)}
    assert minimize(bowl, {"a": 0, "b": 0}, jac=slope).x == pytest.approx({"a": 1, "b": 3})


@pytest.mark.parametrize("scheme", [None, "3-point"])
def test_fits_take_a_jacobian_or_the_name_of_a_scheme(scheme):
    t, calls = np.arange(4.0), []

    def columns(t, *p):
        calls.append(p)
        return np.column_stack([t, t**0])

    jac = scheme or (lambda p: columns(t))
    assert_allclose(least_squares(lambda p: p[0] * t + p[1] - 2 * t - 1, [0, 0], jac).x, [2, 1])
    assert bool(calls) == (scheme is None)
    calls.clear()
    best, _ = curve_fit(lambda t, a, b: a * t + b, t, 2 * t + t**2, jac=scheme or columns)
    assert_allclose(best, np.polyfit(t, 2 * t + t**2, 1))
    assert bool(calls) == (scheme is None)
