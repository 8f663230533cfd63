"""The loop benchmarks compile whole, are right, and never call back into Python."""

import gc
import sys

import pytest

import undertow as ut
from benchmarks.checking import Case
from benchmarks.workloads import load
from undertow.engines.cpu import engine as native

WORKLOADS = {name: w for name, w in load().items() if w.group in ("loops", "mooncake")}


@pytest.fixture
def runs(monkeypatch):
    """For each run of compiled code, the Python functions that it entered."""
    compile_function, seen = native.compile_function, []

    def compile_watched(*args, **kwargs):
        builtin = compile_function(*args, **kwargs)

        def watched(*inputs):
            seen.append(entered := [])
            gc.disable()  # finalisers are Python calls too
            sys.setprofile(
                lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name)
            )
            try:
                return builtin(*inputs)
            finally:
                sys.setprofile(None)
                gc.enable()

        return watched

    monkeypatch.setattr(native, "compile_function", compile_watched)
    return seen


def test_both_groups_are_found():
    assert {w.group for w in WORKLOADS.values()} == {"loops", "mooncake"}


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_is_right_and_stays_in_machine_code(name, runs):
    workload = WORKLOADS[name]
    gradient = ut.value_and_grad(workload.function, workload.argnums, backend="native")
    args = workload.args(0)
    Case(workload, 0).check("undertow", gradient(*args), args)
    assert runs == [[]]


def test_a_call_back_into_python_is_seen(runs, capsys):
    def talkative(x):
        print("at", x)
        return x * x

    gradient = ut.grad(talkative)
    assert [gradient(2.0), gradient(3.0)] == [4.0, 6.0]
    assert capsys.readouterr().out == "at 2.0\nat 3.0\n"
    assert any(runs)
