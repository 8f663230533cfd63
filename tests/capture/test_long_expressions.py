"""Expressions that are far deeper than the recursion limit allows a visitor to go."""

import importlib.util
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import check, concretely

K = np.arange(1, 1501)
SUM = " + ".join(f"np.sin({k} * x)" for k in K)


@pytest.fixture
def define(tmp_path):
    def load(body, before=""):
        (path := tmp_path / "long.py").write_text(
            f"import numpy as np\n{before}\ndef f(x):\n {body}"
        )
        spec = importlib.util.spec_from_file_location("long", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.f

    return load


def test_a_long_sum_is_compiled_whole(define):
    f, limit = define(f"return {SUM}"), sys.getrecursionlimit()
    assert_allclose(ut.grad(f, backend="native")(0.3), K @ np.cos(0.3 * K))
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    "body",
    [
        "return np.array([x])" + ".copy()[::-1]" * 300 + ".sum() ** 2",
        "return " + "1 + x * (" * 190 + "x" + ")" * 190,
        "return " + "np.sin(" * 190 + "x" + ")" * 190,
        "return sum([" + " + ".join(["i * x"] * 400) + " for i in range(2)]) ** 2",
        "return (lambda y: " + " - ".join(["x * y"] * 400) + ")(x)",
        "return (y := x) + " + " + ".join(["(y := 0.9 * y)"] * 300) + " + y",
        "return x * x if " + " and ".join(f"x < {k}" for k in K[:500]) + " else x",
        "def g():\n  yield " + " + ".join(["x * x"] * 400) + "\n return sum(g())",
    ],
    ids="methods horner calls comprehension lambda walrus and generator".split(),
)
def test_other_shapes(define, body):
    check(define(body), 0.3, backend="eager", modes=["reverse"])


def test_a_long_expression_elsewhere_in_the_file(define):
    f = define("return float(x) ** 2", before="x = 0.5\nTOTAL = " + " + ".join(["x"] * 2000))
    assert ut.grad(f, backend="native")(3.0) == 6.0


def test_the_order_of_evaluation_is_pythons(define):
    terms = (f"note({2 * k}, x) * (note({2 * k + 1}, x)" for k in range(100))
    tail = "".join(f" + note({k}, x)" for k in range(200, 600))
    before = "seen = []\ndef note(k, x):\n seen.append(k)\n return x"
    f = define("return " + " - ".join(terms) + ")" * 100 + tail, before)
    for captured in (f, concretely(f)):
        (seen := f.__globals__["seen"]).clear()
        ut.grad(captured, backend="eager")(0.3)
        assert seen == list(range(600))


def test_a_deep_caller_gets_the_source_too(define):
    f = define("return float(x) * (" + " + ".join(["1"] * 2500) + ")")

    def from_depth(n):
        return from_depth(n - 1) if n else ut.grad(f, backend="native")(0.3)

    assert from_depth(400) == 2500
