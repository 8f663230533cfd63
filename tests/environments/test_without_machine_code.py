"""On a system such as Windows, the eager engine stands in for the native one."""

from tests.environments.running import run_script

AS_WINDOWS = """
import os, platform, time, warnings
import numpy as np, scipy.sparse
import undertow as ut

platform.system = lambda: "Windows"
del os.register_at_fork, os.geteuid, time.CLOCK_MONOTONIC

def powers(x):
    for _ in range(100):
        x = 1.01 * x
    return x

x, total = np.ones(3), lambda x: np.sum(powers(x))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    np.testing.assert_allclose(ut.grad(total)(x), 1.01**100)
    np.testing.assert_allclose(ut.jacobian(powers, sparse=True)(x).diagonal(), 1.01**100)
    report = ut.explain(total, x)
assert not report.is_native and "Linux or macOS" in str(report)
print(*(warning.category.__name__ for warning in caught))
try:
    ut.grad(total, backend="native")(x)
except ut.UnsupportedError as error:
    print(error.cause)
"""


def test_auto_warns_once_and_native_refuses(tmp_path):
    warned, refusal = run_script(AS_WINDOWS, tmp_path).splitlines()
    assert warned == "RuntimeWarning"
    assert "Linux or macOS" in refusal
