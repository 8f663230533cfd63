"""`explain`, `debug=True` and tracebacks."""

import traceback

import numpy as np
import pytest

import undertow as ut
from undertow.runtime import tracebacks


def iterate(x):
    for _ in range(100):
        x = np.sin(x)
    return x.sum()


def test_explain_counts_what_the_reverse_pass_needs():
    report = ut.explain(iterate, np.ones(3), ir=True)
    assert report.is_native and report.compile_seconds > 0
    assert report.saved_bytes == 100 * 3 * 8  # one cosine for each trip and element
    assert "= cos" in report.ir["Gradient IR"] and "= cos" not in report.ir["Captured IR"]


def test_explain_names_the_line_that_stopped_staging_and_escapes_it():
    def f(x):
        eval("0 <b> 1", {"b": 0.5})
        return iterate(x)

    report = ut.explain(f, np.ones(3))
    assert f"test_diagnostics.py:{f.__code__.co_firstlineno + 1}" in str(report)
    assert "Native: the call of iterate" in str(report)
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()


def singular(x):
    total = x[1] * 2
    for i in range(3):
        total += np.sqrt(x[i])
    return total


@pytest.mark.parametrize(
    "derivative",
    [
        lambda x: ut.grad(singular, debug=True)(x),
        lambda x: ut.jvp(singular, (x,), (np.ones(3),), debug=True),
        lambda x: ut.vjp(singular, x, debug=True)[1](1.0),
        lambda x: ut.hvp(singular, (x,), (np.ones(3),), debug=True),
    ],
)
def test_debug_names_the_line_where_an_infinity_enters(derivative):
    derivative(np.ones(3))
    with pytest.raises(FloatingPointError, match=r"(?s)in singular.*total \+= np.sqrt"):
        derivative(np.array([1.0, 1.0, 0.0]))


def test_debug_names_the_line_where_a_zero_beat_an_infinity():
    def f(x):
        return np.cbrt(x) ** 3

    with pytest.warns(RuntimeWarning, match="the zero won") as caught:
        assert ut.grad(f, debug=True)(0.0) == pytest.approx(1)
    assert caught[0].lineno == f.__code__.co_firstlineno + 1


def test_a_traceback_has_one_frame_for_each_of_the_user_s_functions(monkeypatch):
    def inner(x):
        for i in range(5):
            if i > 1:
                x[i] += 1.0
        return x.sum()

    monkeypatch.setattr(tracebacks, "SHOW_ALL", False)
    with pytest.raises(IndexError) as caught:
        ut.grad(lambda x: inner(x))(np.ones(3))
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames[-2:]] == ["<lambda>", "inner"]
    assert frames[-1].line == "x[i] += 1.0"
    assert not any("/capture/" in frame.filename for frame in frames)
