"""Derivative functions pickle, and run in other processes."""

import copy
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.environments.running import ENVIRONMENT, ROOT, output_of, run_script
from tests.support import numbers


def cubes(x, weight=1.0):
    total = 0.0
    for value in x:
        total += weight * value**3
    return total


@ut.grad
def decorated(x):
    return np.sum(x**3)


class Model:
    weight = 1.0

    def loss(self, x):
        return cubes(x, self.weight)

    @ut.grad(argnums=1)
    def slope(self, x):
        return self.loss(x)


X = numbers(3)
DERIVED = {
    "grad": (ut.grad(cubes, backend="native"), 3 * X**2),
    "decorated": (decorated, 3 * X**2),
    "of a method": (ut.grad(Model().loss), 3 * X**2),
    "a method": (Model().slope, 3 * X**2),
    "jit": (ut.jit(cubes), np.sum(X**3)),
    "nested": (ut.jit(ut.grad(cubes)), 3 * X**2),
}


@pytest.mark.parametrize("name", DERIVED)
def test_a_used_derivative_pickles_and_copies(name):
    derived, wanted = DERIVED[name]
    derived(X)
    for other in (pickle.loads(pickle.dumps(derived)), copy.deepcopy(derived)):
        assert_allclose(other(X), wanted)


def unsupported(x):
    return float.hex(x)


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool(method, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    gradient, points = ut.grad(cubes), [numbers(n) for n in (3, 3, 4, 5)]
    gradient(X)
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        for x, found in zip(points, pool.map(gradient, points, timeout=300)):
            assert_allclose(found, 3 * x**2)
        with pytest.raises(ut.UnsupportedError, match=r"test_processes\.py"):
            pool.submit(ut.grad(unsupported), 1.0).result(300)


JOBLIB = """
import pickle
import joblib
import numpy as np
import undertow as ut

def steps(x, data):
    for _ in range(1000):
        x = x + np.mean(data) * x / 1000
    return x

@ut.grad(backend="native")
def decorated(x, data):
    return steps(x, data)

assert pickle.loads(pickle.dumps(decorated)).__wrapped__ is decorated.__wrapped__
data = np.ones(200_000)  # large enough to arrive as a read-only memory map
for gradient in (ut.grad(steps, backend="native"), decorated):
    print(*joblib.Parallel(2)(joblib.delayed(gradient)(x, data) for x in (1.0, 2.0)))
"""


@pytest.mark.slow
def test_joblib_compiles_a_function_of_the_main_script(tmp_path):
    pytest.importorskip("joblib")
    assert_allclose(list(map(float, run_script(JOBLIB, tmp_path).split())), [1.001**1000] * 4)


@pytest.mark.slow
def test_the_dask_example_finds_the_weights(tmp_path):
    pytest.importorskip("distributed")
    from examples.sharded_gradient import TRUTH

    printed = output_of(sys.executable, ROOT / "examples/sharded_gradient.py", cwd=tmp_path)
    assert_allclose(list(map(float, printed.split()[1:])), TRUTH, atol=0.05)  # 4 standard errors
