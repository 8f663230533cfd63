"""The checks in `undertow.testing` fail when they should, and say why."""

import numpy as np
import pytest

import undertow as ut
from tests.support import numbers
from undertow.backends import Backend, FiniteDifferences, SecondOrder
from undertow.testing import Scenario, benchmark, check_backend, check_grads, scenarios

SOUND = FiniteDifferences()


class Faulty(Backend):
    """Right, but for one fault."""

    def __init__(self, push=lambda y: y, pull=lambda x: x):
        self.push, self.pull = push, pull

    def pushforward(self, function, primals, tangents):
        values, slopes = SOUND.pushforward(function, primals, tangents)
        return values, [self.push(y) for y in slopes]

    def pullback(self, function, primals):
        values, pull = SOUND.pullback(function, primals)
        return values, lambda weights: [self.pull(x) for x in pull(weights)]


def only(*names):
    return [s for s in scenarios() if s.name in names]


@pytest.mark.parametrize(
    "faults, name, cause",
    [
        ({"push": lambda y: y * 1.0001}, "array to array", "forward mode's tangent"),
        ({"pull": lambda x: x * 1.0001}, "array to array", "reverse mode"),
        ({"pull": lambda x: x * np.nan}, "scalar", "reverse mode"),
        ({"pull": np.conj}, "complex array", "reverse mode"),
        ({"pull": lambda x: x * (1 + 3e-6)}, "scalar", r"the gradient\[0\]"),
        ({"pull": lambda x: np.flip(x)}, "array to scalar", "reverse mode"),
    ],
)
def test_a_faulty_backend_fails(faults, name, cause):
    assert check_backend(Faulty(), only(name)) == [name]
    with pytest.raises(AssertionError, match=f"{name}: .*{cause}"):
        check_backend(Faulty(**faults), only(name))


def test_a_faulty_second_derivative_fails():
    backend = SecondOrder(Faulty(push=lambda y: 1.01 * y), "eager")
    with pytest.raises(AssertionError, match="hvp"):
        check_backend(backend, only("scalar"))
    check_grads(np.exp, 0.5, backend=backend)
    with pytest.raises(AssertionError, match="forward mode over forward mode"):
        check_grads(np.exp, 0.5, backend=backend, order=2)


def test_a_backend_that_can_do_nothing_does_not_pass():
    with pytest.raises(AssertionError, match="none of the scenarios"):
        check_backend("complex", only("complex scalar"))


def test_a_comparison_of_the_user_s_own():
    rough = Faulty(push=lambda y: 1.001 * y)
    roughly = lambda got, wanted: np.allclose(got, wanted, rtol=0.01)
    assert check_backend(rough, [Scenario("exp", np.exp, (0.5,), compare=roughly)]) == ["exp"]
    with pytest.raises(AssertionError, match="not accepted"):
        check_backend("finite", [Scenario("exp", np.exp, (0.5,), compare=lambda a, b: False)])


def test_the_scenarios_cover_each_kind():
    kinds = {s.name.split()[0] for s in scenarios()}
    assert {"scalar", "array", "structure", "mutation", "complex", "empty"} <= kinds


def half_stopped(x, y):
    return {"product": ut.stop_gradient(x) * x * y}


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_check_grads_finds_a_missing_term(mode):
    with pytest.raises(AssertionError, match=f"{mode} mode"):
        check_grads(half_stopped, numbers(3), 2.0, modes=[mode], backend="eager")
    check_grads(half_stopped, numbers(3), 2.0, modes=[mode], argnums=1, backend="eager")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_check_grads_finds_a_fault_in_a_small_output_beside_a_large_one(mode):
    f = lambda x: (1e9 * x, ut.stop_gradient(x) * x)
    with pytest.raises(AssertionError, match=f"{mode} mode"):
        check_grads(f, numbers(3), modes=[mode], backend="eager")


def test_check_grads_leaves_the_arguments_as_they_are():
    def f(x, rng, *, log):
        x *= rng.normal()
        log.append(1)
        return np.sum(x**3)

    x, rng, log = np.ones(2), np.random.default_rng(0), []
    check_grads(f, x, rng, log=log, order=2, backend="eager")
    assert x.tolist() == [1, 1] and not log and rng.normal() == np.random.default_rng(0).normal()


def test_check_grads_close_to_a_kink():
    x = np.array([1e-4, -1e-4, 1.0, 2.0])
    check_grads(lambda x: np.sum(np.maximum(x, 0) * x[::-1]), x, order=2, backend="eager")


def test_check_grads_at_a_minimum_and_with_bad_options():
    check_grads(lambda x: 100 + np.sum((x - 1) ** 2), np.ones(3), backend="eager")
    for options in ({"modes": "forward"}, {"modes": ["fwd"]}, {"order": 3}):
        with pytest.raises(ValueError, match="must be"):
            check_grads(np.sin, 1.0, **options)
    with pytest.raises(TypeError, match="holds a float"):
        check_grads(np.sin, 1)


def test_benchmark_gives_a_table():
    table = benchmark(["eager", "complex"], only("array to array", "complex scalar"), repeat=1)
    assert [row[:3] for row in table if row.operator != "jvp"] == [
        ("array to array", "eager", "vjp"),
        ("array to array", "complex", "vjp"),
        ("complex scalar", "eager", "grad"),
    ]
    assert all(row.best > 0 for row in table)
    header, *lines = str(table).splitlines()
    assert header.split() == list(table[0]._fields) and len(lines) == 6


@pytest.mark.parametrize("f, x", [(lambda x: 1e-19 * x * x, 1.5), (np.log, 2e11)])
def test_a_tiny_slope_is_checked_too(f, x):
    check_grads(f, x, backend="eager")
    for fault in ("push", "pull"):
        with pytest.raises(AssertionError, match="against finite differences"):
            check_grads(f, x, backend=Faulty(**{fault: lambda slope: 1.01 * slope}))


@pytest.mark.parametrize("f, cause", [(np.argmax, "no float"), (lambda x: x * np.nan, "NaN")])
def test_a_check_that_could_not_fail_is_an_error(f, cause):
    with pytest.raises(ValueError, match=cause):
        check_grads(f, numbers(3))
