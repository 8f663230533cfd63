"""`explain`, `debug=True` and tracebacks."""

import itertools
import traceback
import warnings

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import undertow as ut
from undertow.runtime import dispatch, slow_tracing, tracebacks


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


def test_a_refusal_inside_a_library_names_the_user_s_call():
    def f(x):
        return np.sum(scipy.stats.kstwo.cdf(x, 5))

    with pytest.raises(ut.UnsupportedError) as caught:
        ut.grad(f)(np.array([0.3, 0.4]))
    message = " ".join(str(caught.value).split())
    assert message.startswith(f"{__file__}:")
    assert "Cause: inside scipy.stats.kstwo.cdf, " in message
    assert 'differentiate_with(scipy.stats.kstwo.cdf, "finite")' in message
    assert "stop_gradient" not in message


def test_a_refusal_does_not_name_an_overlay():
    with pytest.raises(ut.UnsupportedError, match=r"`sum` \(undertow's version got"):
        ut.grad(lambda x: scipy.sparse.kron(np.diag(x), np.eye(2), "csr").sum(dtype=float))(
            np.ones(2)
        )


def innermost(x):
    class Local: ...

    return np.sin(x)


def test_explain_gives_each_cause_once():
    def middle(x):
        for _ in range(3):
            x = innermost(x)
        return x

    report = ut.explain(lambda x: middle(middle(x)), 0.3)
    assert str(report).count("it defines a class") == 1


def test_explain_reports_on_a_gaussian_process():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    points = np.linspace(0, 5, 12)[:, None]
    model = GaussianProcessRegressor(kernels.RBF() + kernels.WhiteKernel(), optimizer=None)
    model.fit(points, np.sin(points[:, 0]))
    theta = np.array([0.3, -2.0])
    assert "The gradient of" in str(ut.explain(model.log_marginal_likelihood, theta))
    expected = model.log_marginal_likelihood(theta, eval_gradient=True)[1]
    np.testing.assert_allclose(ut.grad(model.log_marginal_likelihood)(theta), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("seconds", "count"),
    [([(0.2, 0.3)] * 9, 1), ([(0.2, 0.5)] * 9, 0), ([(0.2, 0.3), (0.001, 0.0011)] * 5, 0)],
)
def test_slow_tracing_is_told_once_if_it_lasts(monkeypatch, seconds, count):
    monkeypatch.setattr(slow_tracing, "LEAST_SECONDS", 0.01)
    watch = slow_tracing.SlowTracing()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for tracing, whole in seconds:
            watch.note(tracing, whole, None)
    assert len(caught) == count


def test_slow_tracing_is_told_with_the_line_at_fault(monkeypatch):
    monkeypatch.setattr(slow_tracing, "LEAST_SECONDS", 0.01)
    readings = itertools.accumulate(itertools.cycle([0, 1, 0]))  # a second to trace, and no more
    monkeypatch.setattr(dispatch, "perf_counter", lambda: next(readings))
    gradient = ut.grad(lambda x: innermost(x) * 2)
    with pytest.warns(ut.SlowTracingWarning, match="it defines a class") as caught:
        for _ in range(8):
            gradient(0.3)
    assert [(x.filename, x.lineno) for x in caught] == [
        (__file__, innermost.__code__.co_firstlineno + 1)
    ]
