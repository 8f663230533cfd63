"""What the engine assumes of the process, and its code for processors that we do not run on."""

import platform
import re

import numpy as np
import pytest
import scipy
from llvmlite import binding

import undertow as ut
from tests.support import numbers
from undertow.engines.cpu import engine, host, jit, symbols


def refuse():
    raise RuntimeError("Permission denied")


ILP64 = {"Build Dependencies": {"blas": {"cython blas ilp64": True}}}
OBSTACLES = {
    "system": (platform, "system", lambda: "Windows", "Linux or macOS"),
    "processor": (platform, "machine", lambda: "s390x", "x86 or Arm"),
    "NumPy's functions": (symbols, "numpy_abi", lambda: 3 << 24, "NumPy"),
    "data": (symbols, "ARRAY_DATA", symbols.ARRAY_DATA + 8, "NumPy"),
    "shape": (symbols, "ARRAY_SHAPE", symbols.ARRAY_SHAPE - 8, "NumPy"),
    "tuples": (symbols, "TUPLE_ITEMS", symbols.TUPLE_ITEMS - 8, "this Python"),
    "BLAS": (scipy, "show_config", lambda mode: ILP64, "64-bit integers"),
    "linking": (jit, "load_runtime", refuse, "Permission denied"),
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_a_false_assumption_is_found(name, monkeypatch):
    *change, words = OBSTACLES[name]
    assert host.obstacle.__wrapped__() is None
    monkeypatch.setattr(*change)
    assert words in host.obstacle.__wrapped__()


def varied(x):
    for _ in range(10):
        x = np.sin(x) + np.rint(x) + x.max()
    return x.sum()


# What we link by address, and what the C libraries of both Linux and macOS have.
PORTABLE = r"(ut_|Py)\w+|sin|cos|memcpy|memset|bzero|pthread_(create|join)"


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_code_for_arm_calls_only_portable_functions(triple, monkeypatch):
    texts = []

    def stop(text):
        texts.append(text)
        raise KeyboardInterrupt

    monkeypatch.setattr(engine.jit, "compile_text", stop)
    with pytest.raises(KeyboardInterrupt):
        ut.grad(varied, backend="native")(numbers(100))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine("", "", 2, "pic", "small")
    monkeypatch.setattr(jit, "target_machine", lambda: machine)
    assembly = machine.emit_assembly(jit.optimised(texts[0]))
    called = set(re.findall(r"\bbl\s+_?(\w[\w.]*)", assembly))
    assert "ut_release" in called
    assert not {name for name in called if not re.fullmatch(rf"core|or\..*|{PORTABLE}", name)}
