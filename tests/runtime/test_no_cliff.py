"""Code that will not stage whole keeps its speed, and its effects happen once."""

import math
import warnings

import numpy as np
import pytest
import scipy.special

import undertow as ut
from tests.support import check, finite_gradient, in_parts, numbers


def smooth(x):
    u = x.copy()
    for _ in range(50):
        u[1:] += 0.01 * np.sin(u[:-1])
    return u @ u


def test_a_print_is_staged_and_shows_each_call_s_values(capsys):
    def f(x):
        loss = smooth(x)
        for k in range(3):
            if k != 1:
                print(f"{k}: {loss:.4f}", "%.1f" % x[0], str(k) + "!")  # noqa: UP031
        return loss

    gradient = ut.grad(f)
    for x in (numbers(4), numbers(4, seed=1)):
        f(x)
        expected = capsys.readouterr().out
        np.testing.assert_allclose(gradient(x), finite_gradient(smooth, (x,)), rtol=1e-6)
        assert capsys.readouterr().out == expected
    assert ut.explain(f, numbers(4)).is_native


def test_a_print_before_an_error_appears_once(capsys):
    def f(x, i):
        print("before")
        return x[int(x[0]) + i] ** 2

    with pytest.raises(IndexError):
        ut.grad(f)(np.array([7.0, 1.0]), 1)
    assert capsys.readouterr().out == "before\n"


def test_a_print_appears_once_when_the_derivative_is_run_again(capsys):
    def f(x):
        print("once")
        return np.sum(np.where(x > 0, np.sqrt(x), 0.0))

    np.testing.assert_allclose(ut.grad(f)(np.array([4.0, -1.0])), [0.25, 0.0])
    _, pullback = ut.vjp(f, np.array([4.0, -1.0]))
    pullback(1.0), pullback(2.0)
    assert capsys.readouterr().out == "once\nonce\n"


def test_an_unknown_function_of_passive_data_is_called_anew_each_time():
    def f(x, data):
        return smooth(x * scipy.special.struve(0.5, data))

    for seed in range(3):
        check(f, numbers(4), numbers(4, seed=seed), modes=["reverse"])
    assert ut.explain(f, numbers(4), numbers(4)).is_native


def test_draws_in_a_loop_follow_the_generator_s_stream():
    def f(sigma, generator):
        x = 0.0
        for _ in range(40):
            x = 0.9 * x + generator.normal(math.sin(x), sigma) + generator.random(2).sum()
        return x

    gradient, ours, theirs = ut.value_and_grad(f), *(np.random.default_rng(1) for _ in range(2))
    for _ in range(3):
        (slope,) = np.ravel(finite_gradient(f, (0.3, theirs)))
        np.testing.assert_allclose(gradient(0.3, ours), (f(0.3, theirs), slope), rtol=1e-4)
    assert ours.random() == theirs.random()


@pytest.mark.parametrize("name", "normal laplace logistic gumbel uniform lognormal gamma".split())
def test_draws_with_differentiated_parameters(name):
    def f(x):
        draw = getattr(np.random.default_rng(3), name)
        return np.sum(draw(2.0 if name == "gamma" else x[0], x[1:] + 2, size=(2, 3)) ** 2)

    check(f, numbers(4), modes=["reverse"])


def test_a_differentiated_value_cannot_reach_compiled_code():
    with pytest.raises(
        ut.UnsupportedError, match=r"(?s)test_no_cliff.py:\d+.*itstruve0.*stop_grad"
    ):
        ut.grad(lambda x: scipy.special.itstruve0(x).sum())(numbers(3))


def test_native_refuses_what_python_would_have_to_run():
    with pytest.raises(ut.UnsupportedError, match="it calls print"):
        ut.grad(lambda x: print(x) or x, backend="native")(1.0)


def test_a_path_that_warns_runs_in_python_only_when_taken():
    def f(x):
        if x[0] > 2:
            warnings.warn("large", UserWarning, stacklevel=1)
        return smooth(x)

    check(f, numbers(3), backend="native", modes=["reverse"])
    with pytest.warns(UserWarning, match="large") as caught:
        ut.grad(f)(3 + numbers(3))
    assert [warning.filename for warning in caught] == [__file__]


def test_inner_loops_are_compiled_and_keep_swapped_buffers_apart():
    def f(x):
        class Unstageable: ...

        first = a = np.sin(x)
        b = np.zeros(4)
        for k, weight in enumerate(np.linspace(0, 1, 41)):
            b[:] = a + weight * np.cos(a) / (k + 1)
            a, b = b, a
        first *= 2
        return a @ b + smooth(x)

    check(f, numbers(4))
    report = ut.explain(f, numbers(4))
    assert not report.is_native
    assert {part.what for part in report.parts if not part.reason} == {
        "the loop",
        "the call of smooth",
    }


def test_results_of_a_part_that_share_memory_still_do():
    def both(x):
        y = x.copy()
        for _ in range(40):
            y += 0.1 * np.sin(y)
        return y, y[1:]

    def f(x):
        eval("0")
        whole, tail = both(x)
        tail *= x[0]
        return whole @ whole

    check(f, numbers(4))


def test_second_derivatives_through_a_part():
    x, v = numbers(4), numbers(4, seed=1)
    np.testing.assert_allclose(ut.hvp(in_parts(smooth), (x,), (v,)), ut.hvp(smooth, (x,), (v,)))


def test_a_write_reaches_an_array_that_unknown_code_handed_out():
    pandas = pytest.importorskip("pandas")
    table = pandas.Series(np.zeros(3)).array

    def f(x):
        counts = table.to_numpy()
        counts += 1
        return x * counts.sum()

    assert [ut.grad(f)(1.0) for _ in range(3)] == [3.0, 6.0, 9.0]


def test_a_number_cannot_lose_its_derivative_by_way_of_text():
    with pytest.raises(ut.UnsupportedError, match="text and back"):
        ut.grad(lambda x: float(f"{x:.17g}") * x)(0.5)
