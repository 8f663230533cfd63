"""Functions whose source is missing, out of date or shared with another."""

import functools
import linecache
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import numbers

DEFINITION = """
import math
import numpy as np
import undertow as ut

def f(x):
    buffer = np.zeros(len(x))
    for i in range(len(x)):
        if x[i] > 1:
            buffer[i] = math.sin(x[i])
    return buffer.sum()

"""
SCRIPT = DEFINITION + "for _ in range(2): print(*ut.grad(f)(np.array([0.5, 2.0, 3.0])))\n\n"


def define(source, filename):
    namespace = {}
    exec(compile(source, str(filename), "exec"), namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    ("arguments", "warnings"),
    [(["-c", SCRIPT], [0]), (["-"], [1]), (["-i"], [0, 1])],
    ids=["-c", "piped", "prompt"],
)
def test_scripts_that_are_not_files(arguments, warnings):
    done = subprocess.run(
        [sys.executable, *arguments],
        input=SCRIPT,
        env={**os.environ, "PYTHONPATH": str(Path(ut.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    )
    assert_allclose(list(map(float, done.stdout.split())), [0, np.cos(2), np.cos(3)] * 2)
    assert done.stderr.count("cannot find the source") in warnings


def test_exec_warns_once_and_is_right():
    gradient = ut.grad(define(DEFINITION, "<string>"))
    with pytest.warns(RuntimeWarning, match="define the function in a file") as caught:
        for x in (numbers(5), numbers(7)):
            assert_allclose(gradient(x), np.cos(x) * (x > 1))
    assert len(caught) == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda source: source.replace("2.0", "5.0"),
        lambda source: source.replace("*", "+"),
        lambda source: "def f(x):\n    return -x\n" + source,
        lambda source: source + "(",
        lambda source: "",
    ],
    ids=["constant", "operator", "moved", "broken", "emptied"],
)
def test_the_loaded_code_counts_and_not_the_file(edit, tmp_path):
    path, source = tmp_path / "model.py", "def f(x):\n    return 2.0 * x\n"
    f = define(source, path)
    path.write_text(edit(source))
    assert ut.grad(f)(1.0) == 2.0


def test_a_reloaded_file_is_read_again(tmp_path):
    path = tmp_path / "model.py"
    for factor in (2.0, 30.0):
        path.write_text(f"def f(x):\n    return {factor} * x if x > 0 else x\n")
        assert ut.grad(define(path.read_text(), path), backend="native")(1.0) == factor
        assert str(path) in linecache.cache


def test_lambdas_that_share_a_line():
    pair = (lambda x: x * x if x > 0 else x), (lambda x: x**3 if x > 0 else x)
    nested = (lambda a: lambda x: a * x if x > 0 else x)(5.0)
    assert [ut.grad(f, backend="native")(2.0) for f in (*pair, nested)] == [4.0, 12.0, 5.0]


def test_a_wrapper_is_not_mistaken_for_what_it_wraps():
    def square(x):
        return x * x

    @functools.wraps(square)
    def wrapper(x):
        return 10 * square(x) if x > 0 else x

    assert [ut.grad(f, backend="native")(2.0) for f in (square, wrapper)] == [4.0, 40.0]
