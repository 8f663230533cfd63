"""A notebook's kernel and pytest, which both compile source in their own way.

The prompt and edited files are in tests/capture/test_source.py.
"""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.environments.running import ENVIRONMENT

HELPER = """
%precision 6
def step(u, rate):
    return u * (1 + {} * rate)
"""
MODEL = """
import warnings
import undertow as ut
warnings.simplefilter("error", RuntimeWarning)

def grow(rate):
    u = 1.0
    for _ in range({}):
        u = step(u, rate)
    return u

gradient = ut.grad(grow, backend="native")
"""


@pytest.fixture
def run_cell(tmp_path):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env={**ENVIRONMENT, "IPYTHONDIR": str(tmp_path)}, cwd=tmp_path)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(300)

    def run(source):
        shown = []
        reply = client.execute_interactive(source, timeout=300, output_hook=shown.append)
        assert reply["content"]["status"] == "ok", reply["content"]["evalue"]
        return "".join(message["content"].get("text", "") for message in shown)

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_a_notebook_s_cells_are_redefined(run_cell):
    def slope():
        return float(run_cell("print(gradient(0.0))"))

    run_cell(HELPER.format(1)), run_cell(MODEL.format(1000))
    assert slope() == 1000
    run_cell(HELPER.format(2))
    assert slope() == 2000
    run_cell(MODEL.format(50))
    assert slope() == 100


def guarded(x):
    total = 0.0
    for value in x:
        assert value > 0, f"{value} is not positive"
        total += np.log(value)
    return total


def test_a_function_whose_asserts_pytest_has_rewritten_compiles():
    gradient = ut.grad(guarded, backend="native")
    assert_allclose(gradient(np.array([2.0, 4.0])), [0.5, 0.25])
    with pytest.raises(AssertionError, match=r"-4\.0 is not positive"):
        gradient(np.array([2.0, -4.0]))
