import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers


def test_long_lists_of_data_are_compiled_once(compilations):
    def f(c, data, counts):
        return sum(n * (x - c) ** 2 for x, n in zip(data, counts)) + c * np.mean(data) * data[-1]

    gradient = ut.grad(f, backend="native")
    for seed in range(3):
        x, n = numbers(3000, seed=seed), np.arange(3000) % (seed + 2)
        expected = np.sum(2 * n * (0.5 - x)) + x.mean() * x[-1]
        assert_allclose(gradient(0.5, x.tolist(), tuple(n.tolist())), expected)
    assert len(compilations) == 1


def test_a_long_list_of_several_types_is_left_to_python():
    data = [1, 2.5] * 600
    assert ut.grad(lambda c, data: c * data[1])(1.0, data) == 2.5
    with pytest.raises(ut.UnsupportedError, match="numbers of one type"):
        ut.grad(lambda c, data: c * data[1], backend="native")(1.0, data)


@pytest.mark.parametrize("length", [1, 2000])
def test_a_list_that_a_loop_extends_is_written_back(length, backend):
    def f(x, history):
        for _ in range(30):
            x = 0.9 * x
            history.append(x)
        return x

    ours, theirs = [1.0] * length, [1.0] * length
    for _ in range(2):
        assert_allclose(ut.grad(f, backend=backend)(2.0, ours), 0.9**30)
        f(2.0, theirs)
        assert ours == theirs
        assert type(ours[-1]) is float


@pytest.mark.parametrize("start", [0.8, np.array([0.8, 0.3])])
def test_a_list_of_run_time_length_as_a_result(start, backend):
    def decay(x):
        states = []
        while np.sum(x) > 0.01:
            x = x * 0.5
            states.append(x)
        return states

    factors = [0.5 ** (k + 1) for k in range(len(decay(start)))]
    value, tangent = ut.jvp(decay, (start,), (start,), backend=backend)
    assert type(value) is type(tangent) is list
    assert type(value[0]) is type(tangent[0]) is type(start)
    assert_allclose(value, decay(start))
    assert_allclose(tangent, decay(start))
    _, pullback = ut.vjp(decay, start, backend=backend)
    assert_allclose(pullback([start] * len(factors))[0], start * sum(factors))
