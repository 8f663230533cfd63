"""`undertow.optimize` against closed forms, SciPy with hand-written derivatives, and PyTorch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import undertow as ut
from undertow.optimize import minimize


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
