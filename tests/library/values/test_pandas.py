import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.library.values.checking import check_scalar, check_value
from tests.support import concretely, numbers

PARAMETERS = pd.Series({"slope": 0.7, "offset": -0.2, "value": 1.3}, name="fit")
DATA = pd.DataFrame(
    {"x": numbers(5), "y": [1.0, np.nan, 0.5, 2.0, 1.5], "n": range(5), "site": list("abcab")}
)
TABLE = pd.DataFrame(numbers(3, 2), index=list("pqr"), columns=["u", "v"])

MODELS = {
    "labels": lambda p, d: p["slope"] * p.offset**2 + p.loc["value"] * p.iloc[-1] * p.at["slope"],
    "arrays": lambda p, d: np.sum(np.sin(p.to_numpy()[0] * d["x"].values + p.values[1])),
    "skips NaN": lambda p, d: ((d.y - p.slope * d.x - p.offset * d["n"]) ** 2).mean(),
    "functions": lambda p, d: np.sum(np.exp(d.y * p.slope)) + np.std(p) + (p**2).max(),
    "matrix": lambda p, d: np.sum((d[["x", "n"]] @ p.values[:2]) ** 2) + np.dot(p, p) / len(d),
    "iteration": lambda p, d: sum(v**2 for v in p) + p[["value", "slope"]].to_dict()["value"] ** 3,
    "rows": lambda p, d: sum(p.slope**i * d.x.iloc[i] for i in range(len(d))),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_series_of_parameters_and_a_frame_of_data(name):
    gradient = check_scalar(MODELS[name], PARAMETERS, DATA)
    assert list(gradient.index) == list(PARAMETERS.index)
    assert gradient.name == "fit"


def test_a_frame_of_parameters():
    def f(t):
        return t.loc["q", "v"] * t.u.sum() + np.sum((t * t).sum(axis=1).values ** 2) + t.mean()["v"]

    gradient = check_scalar(f, TABLE)
    assert gradient.index.equals(TABLE.index)
    assert gradient.columns.equals(TABLE.columns)


def test_a_frame_masked_by_a_frame():
    def f(t):
        return t[t > 2.5].sum().sum()

    table = pd.DataFrame([[1.0, 3.0], [4.0, 2.0]])
    for captured in (f, concretely(f)):
        value, gradient = ut.value_and_grad(captured, backend="eager")(table)
        assert (value, gradient.values.tolist()) == (7, [[0, 1], [1, 0]])
    with pytest.raises(ut.UnsupportedError, match="different labels"):
        ut.grad(lambda t: t[TABLE[["u"]] > 0].sum().sum())(TABLE)


def test_passive_data_may_go_through_any_of_pandas():
    def f(c, data):
        means = data[data["n"] > 0].groupby("site")["x"].mean()
        residual = means - c[0]
        residual *= c[1]
        return (residual**2).sum()

    check_scalar(f, numbers(2), DATA)


def test_changed_data_and_labels_are_noticed(backend):
    gradient = ut.grad(lambda c, s: c * s["b"], backend=backend)
    series = pd.Series({"a": 1.0, "b": 2.0})
    assert gradient(1.0, series) == 2.0
    series["b"] = 5.0
    assert gradient(1.0, series) == 5.0
    assert gradient(1.0, series.set_axis(["b", "a"])) == 1.0


@pytest.mark.parametrize("capture", [lambda f: f, concretely])
def test_a_labelled_result_has_a_labelled_tangent(capture):
    def f(x):
        return pd.Series(x**2, index=["a", "b"], name="squares")

    value, tangent = ut.jvp(capture(f), (np.array([1.0, 2.0]),), (np.ones(2),))
    pd.testing.assert_series_equal(value, f(np.array([1.0, 2.0])))
    pd.testing.assert_series_equal(tangent, pd.Series([2.0, 4.0], ["a", "b"], name="squares"))
    _, pullback = ut.vjp(capture(f), np.array([1.0, 2.0]))
    assert_allclose(pullback(tangent)[0], [4.0, 16.0])
    with pytest.raises(TypeError, match="same labels"):
        pullback(tangent[::-1])


def test_a_frame_with_other_columns_cannot_be_differentiated():
    with pytest.raises(ut.UnsupportedError, match="no tangent for this DataFrame"):
        ut.grad(lambda d: d.x.sum())(DATA)


def test_tables_made_from_traced_numbers():
    def f(x):
        table = pd.DataFrame({"u": x * DATA.x, "v": np.sin(x)})
        named = pd.Series({"a": x[0], "b": x[1] ** 2})
        return table.u.mul(DATA.y).cumsum().iloc[-1] + (table**2).sum().sum() * named["b"]

    check_scalar(f, numbers(5))


def looks_up_labels(x):
    dated = pd.Series(x, pd.date_range("2020-01-01", periods=4))
    nested = pd.Series(x, pd.MultiIndex.from_product([["a", "b"], [1, 2]]))
    return dated.get("2020-01-02", 0.0), x[0] * ("a" in nested), nested["b"], nested.get("c", x)


def keeps_dtypes(x):
    mixed = pd.DataFrame({"n": np.arange(4), "x": x, "single": x.astype("f4")})
    return (mixed * 2).n, (mixed * x[0]).single, pd.Series(x.astype("f4")) * x[0]


def leaves_the_undefined_undefined(x):
    return pd.Series(x[:2]).var(ddof=2), (1 // pd.Series(np.arange(4))).values * x


def adds_to_an_array(x):
    total = x.copy()
    total += pd.Series(x * [1, np.nan, 1, 1])
    return total, total.sum()


def divides_rows(x):
    table = pd.DataFrame(x.reshape(2, 2), list("pq"), list("pq")).copy(deep=True)
    return table.div(table.sum(axis=1), axis=0), table.sub(table.sum(axis="rows"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [looks_up_labels, keeps_dtypes, leaves_the_undefined_undefined, adds_to_an_array, divides_rows],
)
def test_values_are_those_of_pandas(f):
    check_value(f, numbers(4))


@pytest.mark.parametrize(
    "f",
    [
        lambda p: p.rank().sum(),
        lambda p: DATA.query("x > @p.slope").x.sum(),
        lambda p: p.rolling(2).skew().sum(),
        lambda p: p.groupby(p).sum().sum(),
        lambda p: (p + np.flip(p)).iloc[0],
        lambda p: p.to_frame().set_index("fit").index[0],
        lambda p: np.maximum.accumulate(p).sum(),
        lambda p: p.sum(min_count=1),
    ],
)
def test_what_pandas_would_do_otherwise_is_refused(f):
    with pytest.raises(ut.UnsupportedError):
        ut.grad(f)(PARAMETERS)


def test_a_mistake_gets_the_error_of_pandas():
    with pytest.raises(ValueError, match="No axis named 1"):
        ut.grad(lambda p: p.sum(axis=1))(PARAMETERS)


class Measurements(pd.Series):
    pass


@pytest.mark.parametrize(
    "floats", [*(PARAMETERS.astype(t) for t in ("Float64", complex, object)), Measurements([1.0])]
)
def test_floats_with_no_tangent_are_not_taken_for_constants(floats):
    with pytest.raises(ut.UnsupportedError, match="no tangent"):
        ut.grad(lambda p: p[0] * abs(p[1].iloc[0]))((2.0, floats))


def test_equal_labels_of_another_kind_are_noticed():
    doubled = ut.jit(lambda table: 2 * table, backend="eager")
    for index, name in ([1, 2, 3], "a"), ([1.0, 2.0, 3.0], "a"), ([1, 2, 3], "b"):
        table = TABLE.set_axis(index).rename_axis(columns=name)
        pd.testing.assert_frame_equal(doubled(table), 2 * table)


def test_a_change_in_place_after_a_branch_reaches_the_original():
    def f(x):
        series = pd.Series(x)
        chosen = 2 * series if x[0] > 5 else series
        chosen *= x[1]
        return (series,)

    check_value(f, numbers(3))


def test_a_key_that_is_a_column_is_left_out_or_refused():
    assert_allclose(
        ut.grad(lambda c, d: c * d.groupby(d.n).sum().sum().sum())(1.0, DATA[["x", "n"]]),
        DATA.x.sum(),
    )

    def f(c):
        d = DATA[["n"]].assign(m=c * DATA.x)
        return d.groupby(d.n).sum().sum().sum()

    with pytest.raises(ut.UnsupportedError, match=r"write groupby\('n'\)"):
        ut.grad(f)(1.0)
