"""Tables that a function changes, and data that changes between calls."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import undertow as ut
from tests.support import concretely, finite_gradient, numbers, without_source
from undertow.tracing.trace import SelfTracing, state

POINT = np.array([0.7, -0.4])


pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


def data():
    columns = {
        "g": list("babab"),
        "x": numbers(5),
        "y": [1.0, 0.2, np.nan, 2.0, 1.5],
        "n": range(5),
    }
    return pd.DataFrame(columns, index=[4, 2, 3, 0, 1])


def agrees(gradient, f, frame, point=POINT):
    """The value, the gradient and the frame afterwards are those of a plain call."""
    theirs, slopes = frame.copy(), finite_gradient(f, (point, frame))
    value, found = gradient(point, frame)
    assert_allclose(value, f(point, theirs), rtol=1e-12)
    assert_allclose(found, slopes, rtol=1e-5, atol=1e-8)
    assert type(frame) is pd.DataFrame
    assert_frame_equal(frame, theirs)


def adds_columns_to_its_argument(p, df):
    df["mu"] = p[0] * df.x
    df["label"], df["one"] = df.g + "!", 1
    df.loc[df.g == "a", "mu"] = p[1] * df.mu
    df["mu"] *= p[0]
    return (df.groupby("label").mu.sum() ** 2).sum()


def overwrites_a_column(p, df):
    df["x"] = df["x"] * p[0] + p[1]
    return (df.x**2).sum()


def fills_a_copy(p, df):
    d = df.copy()
    d["mu"] = 0.0
    before = d.mu
    d.loc[d.g == "a", "mu"] = p[0] * d.x
    d.loc[d.n > 3, "new"] = p[1]
    d.iloc[0, 1] = d.at[2, "mu"] ** 2
    d[["u", "v"]] = np.outer(d.x, p)
    d.loc[d.u < 0.6, "u"] = p[1]
    return (d.mu * d.x + d.u * d.v + before).sum() + d.new.sum() ** 2


def keeps_two_names(p, df):
    d = pd.DataFrame({"rain": [1.0, 2.0]})
    holder = {"tables": [d]}
    add_flow(holder, p)
    return d.flow.sum() * p[1] * (holder["tables"][0] is d) * hasattr(d, "flow")


def add_flow(holder, p):
    holder["tables"][0]["flow"] = holder["tables"][0].rain * p[0]


def edits_in_place(p, df):
    d = df.copy()
    d.insert(1, "mu", p[0] * d.y)
    d.x = d.pop("n") * p[1]
    d.dropna(inplace=True)
    d.sort_values("g", inplace=True, kind="stable")
    del d["g"]
    d.columns = ["a", "b", "c"]
    return (d.a.cumsum() * d.b).sum()


def fills_a_series(p, df):
    s = pd.Series(0.0, index=df.index)
    s[df.g == "a"] = p[0]
    s.loc[4] = p[1] ** 2
    s.loc[9] = p[0] * p[1]
    s += df.x.iloc[1:] * p[0]
    s[s > 1] = 1.0
    return (s**2).sum()


def adds_lags_in_a_loop(p, df):
    d = df.copy()
    for k in range(2):
        d[f"lag{k}"] = p[k] * d.x.shift(k)
    return (d.filter(like="lag").sum(axis=1) ** 2).sum()


def groups_first(p, df):
    d = df.copy()
    groups = d.groupby("g")
    d["mu"] = p[0] * d.x
    d["share"] = d.mu / groups["mu"].transform("sum") + p[1]
    return (groups.share.max() * d.mu.iloc[0]).sum()


def starts_empty(p, df):
    d, e = pd.DataFrame(), pd.DataFrame(index=df.index)
    d["a"], e["b"] = df.x * p[0], p[1]
    d["g"] = df.g
    return (d.a * e.b)[d.g == "a"].sum()


def has_kinks_that_cancel(p, df):
    df["x"] = (
        df.x * 0.9 + abs(p[0] - 0.7) ** 2 + np.maximum(p[1] + 0.4, 0) + np.minimum(p[1] + 0.4, 0)
    )
    return df.x.sum()


def assigns_in_a_loop(p, df):
    total = 0.0
    for k in range(12):
        d = df.copy()
        d["mu"] = np.sin(p[0] * d.x + k * p[1])
        total += (d.groupby("g").mu.sum() ** 2).sum()
    return total


@pytest.mark.parametrize(
    "f",
    [
        adds_columns_to_its_argument,
        overwrites_a_column,
        fills_a_copy,
        keeps_two_names,
        edits_in_place,
        fills_a_series,
        adds_lags_in_a_loop,
        groups_first,
        starts_empty,
        has_kinks_that_cancel,
        assigns_in_a_loop,
    ],
)
def test_changes_are_those_of_a_plain_call(way, f):
    gradient, frame = way(ut.value_and_grad, f), data()
    for scale in (1.0, 1.1):
        agrees(gradient, f, frame, scale * POINT)


def assigns_to_cells_of_its_argument(p, df):
    view = df["x"].values
    df.loc[df.g == "a", "x"] = p[0] * p[1]
    return (df.x**2).sum() + view.sum()


def assigns_in_a_branch(p, df):
    if p[0] > 0.75:
        df["x"] = df.x * p[1]
    return df.x.sum() * p[0]


def changes_its_labels(p, df):
    df["mu"] = p[0] * df.x
    df.sort_index(inplace=True)
    return df.mu.iloc[0] * p[1]


@pytest.mark.parametrize(
    "f", [assigns_to_cells_of_its_argument, assigns_in_a_branch, changes_its_labels]
)
def test_changes_that_are_left_to_python(f):
    gradient, frame = ut.value_and_grad(f), data()
    for scale in (1.0, 1.1):
        agrees(gradient, f, frame, scale * POINT)


def test_a_frame_under_two_names_sees_a_new_column():
    def f(p, a, b):
        a["x"] = a.x * p
        return b.x.sum()

    gradient, total = ut.grad(f, backend="eager"), data().x.sum()
    assert gradient(2.0, data(), data()) == 0
    assert_allclose(gradient(2.0, same := data(), same), total)


def test_a_frame_is_whole_again_after_an_exception():
    def f(p, df):
        df["mu"] = p * df.x
        return df["missing"].sum()

    frame = data()
    frame.attrs["unit"] = "m"
    with pytest.raises(KeyError, match="missing"):
        ut.grad(f)(2.0, frame)
    assert_frame_equal(frame, data().assign(mu=2 * data().x))
    assert frame.attrs == {"unit": "m"}


def total_of_mu(frame):
    return (frame["mu"] * frame.x).sum()


def test_code_without_source_sees_a_new_column():
    unseen = without_source(total_of_mu)

    def f(p, df):
        tables = [df.copy()]
        tables[0]["mu"] = p[0] * p[1] * df.x
        return unseen(*tables)

    agrees(ut.value_and_grad(concretely(f)), f, data())


def test_an_array_that_would_miss_a_write_is_refused():
    def f(p, df):
        d = df.assign(mu=p * df.x)
        tail = d.mu.values[1:]
        d.loc[d.g == "a", "mu"] = 0.0
        return tail.sum()

    with pytest.raises(ut.UnsupportedError, match="still in use"):
        ut.grad(f)(2.0, data())


def likelihood(p, df):
    d = df.sort_values("n", kind="stable")
    d["r"] = (d.y - p[0] * d.x.rank()).diff()
    return (d.dropna().groupby("g").r.sum() * p[1]).cumsum().pow(2).sum()


def test_changed_data_is_noticed(way):
    gradient, frame = way(ut.value_and_grad, likelihood), data()
    agrees(gradient, likelihood, frame)
    for row, column, value in (2, "g", "b"), (4, "n", 7), (3, "y", 0.1), (0, "x", 9.0):
        frame.loc[row, column] = value
        agrees(gradient, likelihood, frame)


def test_changed_labels_from_outside_are_noticed():
    def f(p, names, index):
        return pd.Series(p, index=names)["a"] * len(index) * len(index.name)

    gradient, names = ut.grad(f, backend="eager"), pd.array(["a", "b"], dtype="string")
    assert_allclose(gradient(POINT, names, index := pd.Index([1, 2], name="k")), [2, 0])
    names[:] = ["b", "a"]
    assert_allclose(gradient(POINT, names, index), [0, 2])
    index.name = "key"
    assert_allclose(gradient(POINT, names, index), [0, 6])
    assert_allclose(gradient(POINT, names, index[:1]), [0, 3])


def test_changed_categories_and_objects_are_noticed():
    def coded(p, df):
        return (p[df.kind.cat.codes] * df.x * df.items_.str.len()).sum()

    frame = data().assign(kind=pd.Categorical(list("aabbb")), items_=[[0] for _ in range(5)])
    for f, given in (coded, frame), (coded, frame.assign(items_="ab")):
        gradient = ut.value_and_grad(f, backend="eager")
        agrees(gradient, f, given)
        frame.items_[4].append(1)
        agrees(gradient, f, given)
        agrees(gradient, f, given.assign(kind=pd.Categorical(list("bbaaa"), ["b", "a"])))


class Captures(SelfTracing):
    count = 0

    def __call__(self):
        self.count += state.trace is not None


def test_numbers_that_only_move_need_no_new_program():
    def f(p, df):
        captures()
        d = df[["x", "y", "n"]].sort_values("n", ascending=False)
        return (d.y - p[0] * d.x.shift()).dropna().pow(2).groupby(d.n).sum().max() * p[1]

    gradient, frame, captures = ut.value_and_grad(f, backend="eager"), data(), Captures()
    for k in range(4):
        agrees(gradient, f, frame.assign(x=numbers(5, seed=k), y=frame.y + k, g=str(k)))
    assert captures.count == 1


def test_data_that_keeps_changing_is_not_folded():
    def f(p, df):
        captures()
        return (p[0] * df.groupby("g").x.transform("mean") + p[1]).pow(2).sum()

    gradient, captures = ut.value_and_grad(f, backend="eager"), Captures()
    for k in range(5):
        agrees(gradient, f, data().assign(x=numbers(5, seed=k)))
    assert captures.count == 2


def test_a_gap_that_the_data_does_not_have():
    def f(p, df):
        return np.log(df.x - p[0]).dropna().cumsum().iloc[-1] * p[1]

    gradient = ut.value_and_grad(f)
    with np.errstate(invalid="ignore"):
        for first in (0.1, 1.0, 0.2):
            agrees(gradient, f, data(), np.array([first, 2.0]))


def smoothed(holder):
    return pd.Series(holder["x"]).rolling(2).mean().sum()


def test_a_part_does_not_take_traced_memory_for_data():
    def f(p):
        eval("0")
        holder = {"x": np.ones(4)}
        holder["x"][:2] = p
        return sum(smoothed(holder) for _ in range(3))

    gradient = ut.grad(f)
    for _ in range(12):
        assert_allclose(gradient(POINT), [1.5, 3.0])


def test_random_rows_are_drawn_anew():
    gradient = ut.grad(lambda p, df: p * df.sample(1).x.sum())
    assert len({gradient(1.0, data()) for _ in range(20)}) > 1


def test_second_derivatives_and_ties(way):
    def f(p, df):
        r = (p[0] * df.x).groupby(df.g).transform("mean") + (p[1] * df.y).rolling(2, 1).sum()
        return (r.clip(lower=0) ** 2 + r.clip(upper=0) ** 2).sum()

    frame = data()
    slopes = [ut.grad(f, backend="finite")(e, frame) for e in np.eye(2)]  # it is quadratic
    assert_allclose(way(ut.hessian, f)(np.zeros(2), frame), slopes, rtol=1e-5)
