"""Each verb, on a frame with differentiated columns, against pandas and finite differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, numbers
from undertow.tracing.trace import SelfTracing, state

DATA = pd.DataFrame(
    {
        "g": list("babcabca"),
        "n": [3, 1, 4, 1, 5, 9, 2, 6],
        "x": numbers(8),
        "y": [1.0, 0.2, np.nan, 2.0, 1.5, np.nan, 0.0, 0.7],
        "ok": [True, False, True, True, False, True, True, False],
        "day": pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 1, 2, 5, 6, 9, 10, 20], "D"),
        "kind": pd.Categorical(["u", "w", None, "u", "w", "w", "u", "u"], ["w", "v", "u"]),
    },
    index=[10, 11, 12, 14, 13, 15, 17, 16],
)
SITES = pd.DataFrame({"g": list("abd"), "height": [1.0, 2.0, 4.0], "floors": [1, 2, 3]})
LEVELS = pd.Index(list("cab"))
NAMES = DATA.g.unique()
POINT = np.array([0.7, -0.4, 1.3])


def effects(p):
    return pd.Series(p, index=list("abd"), name="u")


# `d` has the differentiated columns `m`, and `r` with gaps.
COMPILED = {
    "rows by a mask": ["d[(d.x > 0.8) & d.ok | (d.g == 'c')]"],
    "rows by an array": [
        "d.m[d.ok.values]",
        "d.loc[d.g.isin(['a']), 'm']",
        "d.loc[d.n > 2, ['r', 'n']]",
    ],
    "no rows": ["d[d.n > 99]", "d.m[d.n > 99].groupby(d.g).sum()", "d.m[:0].rolling(2).mean()"],
    "positions": [
        "d.iloc[2:5]",
        "d.iloc[[3, 0]]",
        "d.m.iloc[::-1]",
        "d.iloc[1:, -2:]",
        "d.head(2)",
        "d.tail(3)",
    ],
    "cells": ["d.loc[14, 'm'] * d.at[11, 'r'] + d.iloc[0, -2] * d.m[13]"],
    "a function as key": ["d.loc[lambda t: t.n > 2]", "d.m[lambda s: s.index > 12]"],
    "sort": [
        "d.sort_values(['g', 'x'], ascending=[True, False])",
        "d.sort_index()",
        "d.nlargest(2, 'n')",
    ],
    "sort anew": ["d.sort_values('y', ignore_index=True)", "d.drop_duplicates('g', keep='last')"],
    "query": ["d.query('n > 2 and g != \"b\"')"],
    "index": ["d.set_index(['g', 'n']).m", "d.set_index('day').reset_index()", "d.m.reset_index()"],
    "rename": ["d.rename(columns={'m': 'mu'}).drop(columns='x')", "d.m.rename('z').to_frame()"],
    "reindex": ["d.reindex([14, 99, 10])[['m', 'n']]", "effects(p).reindex(d.g, fill_value=p[0])"],
    "outside labels": [
        "effects(p).reindex(LEVELS)",
        "d.g.map(dict(zip(NAMES, p)))",
        "p[len(LEVELS) - 1]",
    ],
    "shift": [
        "d.m.shift()",
        "d[['m', 'n']].shift(-2)",
        "d.r.shift(1, fill_value=p[1])",
        "d.m.shift(9)",
    ],
    "diff": ["d.r.diff()", "d[['m', 'x']].diff(2)", "d.m.pct_change()"],
    "merge": ["d.merge(effects(p).rename_axis('g').reset_index(), on='g')"],
    "outer merge": [
        "pd.merge(d[['g', 'm']], SITES, how='outer')",
        "SITES.merge(d[['g', 'm']], 'left')",
    ],
    "join": ["DATA.join(effects(p), on='g')", "d[['m']].join(d.r.iloc[::2], how='inner')"],
    "map": [
        "d.g.map(effects(p))",
        "DATA.g.map({'a': p[0], 'b': 2.0})",
        "d.n.map(dict(enumerate(p)))",
    ],
    "concat": [
        "pd.concat([d.m, d.x])",
        "pd.concat([d, DATA])",
        "pd.concat({'a': d.m, 'b': d.r[1:]}, axis=1)",
    ],
    "concat of many": ["pd.concat(d.r.shift(k) for k in range(6)).dropna()"],
    "reshape": [
        "d.pivot(index='n', columns='g', values='m')",
        "d[['m', 'r']].T",
        "d[['m', 'x']].stack()",
    ],
    "melt": ["d.melt('g', ['m', 'r'])", "d.set_index(['n', 'g']).m.unstack(fill_value=0.0)"],
    "alignment": ["d.m + d.r.iloc[2:]", "d.m[::-1] * d.x", "np.maximum(d.m[1:], d.x[:-1])"],
    "aligned frames": [
        "d[['m', 'x']] - d[['r', 'm']][1:]",
        "d[['m', 'r']] * pd.Series({'m': 2.0})",
    ],
    "named operators": [
        "d.r.add(d.m[2:], fill_value=0)",
        "d[['m', 'r']].div(d.x, axis=0)",
        "d.m.rsub(1)",
    ],
    "product": ["d[['n', 'x']] @ pd.Series({'x': p[0], 'n': p[1]})", "d.m.dot(d.x)"],
    "clip": [
        "d.r.clip(0.3, 1)",
        "d.m.clip(upper=d.y)",
        "d.x.clip(lower=p[0])",
        "np.clip(d.m, 1.4, None)",
    ],
    "where": ["d.m.where(d.r > 0.3)", "d.m.mask(d.ok, d.r[1:])", "d[['m', 'r']].where(d.ok, p[0])"],
    "fillna": [
        "d.r.fillna(p[1])",
        "DATA.y.fillna(d.m)",
        "d.fillna({'r': 0.0, 'y': p[0]})",
        "d.r.ffill()",
    ],
    "dropna": ["d.dropna()", "d.r.diff().dropna()", "d.dropna(subset=['r'])", "d.m[d.r.notna()]"],
    "finite rows": [
        "d[np.isfinite(d.r.shift(1))]",
        "d.r.rolling(2).sum().dropna()",
        "d.r.combine_first(d.m)",
    ],
    "reductions": [
        "d.r.prod() + d.r.median() + d.r.count()",
        "d[['m', 'r']].max(axis=1)",
        "d.r.cummax()",
    ],
    "running": [
        "d.r.cumprod()",
        "np.cumsum(d.r)",
        "d[['m', 'r']].cumsum(axis=1)",
        "d.r.round(1).abs()",
    ],
    "assign": [
        "DATA.assign(a=lambda t: t.x * p[0], b=lambda t: t.a**2, c=p[1], e='text', x=d.m[2:])"
    ],
    "constructors": [
        "pd.DataFrame({'g': ['a', 'b'], 'u': p[:2], 'k': p[2]})",
        "pd.Series(p[0], d.index)",
    ],
    "records": [
        "pd.DataFrame([{'a': p[0], 'b': 1}, {'a': 2.0, 'b': 2}])",
        "pd.DataFrame({'a': d.m, 'b': d.r[1:]})",
    ],
    "group sums": [
        "d.groupby('g').m.sum()",
        "d.r.groupby(d.g).mean()",
        "d.groupby(['g', 'ok']).r.prod()",
    ],
    "group spread": [
        "d.groupby('g').r.var()",
        "d.groupby('n').m.std(ddof=0)",
        "d.groupby('g').r.count()",
    ],
    "group extremes": [
        "d.groupby('g', sort=False)[['r', 'x', 'n']].max()",
        "d.groupby('n').r.min()",
    ],
    "group keys": [
        "d.groupby('g', as_index=False).m.sum()",
        "d.groupby('y', dropna=False).m.sum()",
    ],
    "categories": [
        "d.groupby('kind', observed=False).m.mean()",
        "d.groupby('kind').r.transform('sum')",
    ],
    "levels": [
        "d.set_index(['g', 'n']).m.groupby(level=0).sum()",
        "d.groupby('g').mean(numeric_only=True)",
    ],
    "transform": [
        "d.m - d.groupby('g').m.transform('mean')",
        "d.groupby('g')[['m', 'r']].transform('max')",
    ],
    "group functions": [
        "d.groupby('g').m.transform(lambda s: s / s.sum())",
        "d.groupby('g').r.agg(lambda s: s.sum() ** 2)",
    ],
    "agg": [
        "d.groupby('g').agg(a=('m', 'sum'), k=('m', 'size'), b=('n', 'max'))",
        "d.groupby('g').r.agg(['sum', 'mean'])",
    ],
    "agg by dict": [
        "d.groupby('g').agg({'r': ['min', 'sum'], 'x': 'mean'})",
        "d.groupby('g').size()",
    ],
    "group totals": [
        "d.groupby('g').r.cumsum()",
        "d.groupby('kind').m.cumprod()",
        "d.groupby('g').cumcount()",
    ],
    "group shifts": [
        "d.groupby('g').m.shift()",
        "d.groupby('g').r.diff()",
        "d.groupby('g')[['m', 'r']].last()",
    ],
    "group rows": [
        "d.groupby('g').head(1)",
        "d.groupby('g').get_group('a')",
        "d.groupby('g').r.ffill()",
    ],
    "iteration": ["sum(t.m.sum() ** 2 * len(key) for key, t in d.groupby('g'))"],
    "iteration of data": ["sum((t.x * p[0]).sum() ** 2 for _, t in DATA.groupby('g'))"],
    "apply": [
        "d.groupby('g').apply(lambda t: (t.m * t.x).sum())",
        "d.groupby('g').m.apply(lambda s: s**2)",
    ],
    "apply to data": [
        "DATA.groupby('g').apply(lambda t: pd.Series({'a': t.x.sum() * p[0], 'b': len(t)}))"
    ],
    "apply to cells": [
        "DATA.x.apply(lambda v: v * p[0])",
        "d.m.map(np.exp)",
        "d[['m', 'x']].apply(lambda t: t.m * t.x, axis=1)",
    ],
    "rows one by one": [
        "sum(t.m * t.n for t in d.itertuples())",
        "d.pipe(lambda t, k: t.m * k, p[0])",
    ],
    "rows with text": [
        "sum(t.x * p[0] * len(t.g) for _, t in DATA.iterrows())",
        "DATA.apply(lambda t: t.x * p[1], axis=1)",
    ],
    "odd labels": [
        "d.rename(columns={'x': (1, 2)}).groupby([(1, 2)]).m.sum()",
        "d.groupby(pd.Grouper(key='day', freq='W')).m.sum()",
    ],
    "truth values": [
        "d.assign(up=d.m > 1.5).groupby('g').m.sum()",
        "d.assign(up=d.m > 1.5)[d.n > 2]",
        "d.drop(columns='ok').sum(numeric_only=True)",
    ],
    "single precision": [
        "DATA.astype({'n': 'f4'}).n.shift() * 2",
        "pd.concat([d.x.astype('f4'), d.m])",
    ],
    "statistics": ["d.m.corr(d.r)", "d.r.cov(d.x[1:])", "d.r.quantile(0.3)", "p[d.n % 3].dot(d.m)"],
    "replace": [
        "d.m.mask(d.ok, np.inf).replace([np.inf, -np.inf], np.nan)",
        "d.r.replace(np.nan, p[0])",
    ],
    "unsorted groups": [
        "d.groupby('kind', sort=False).m.ewm(com=2).mean()",
        "d.groupby(['ok', 'g'], sort=False).r.expanding().sum()",
        "d[['m', 'x']].groupby(d.x > 1).sum()",
    ],
    "masks of numbers": [
        "d.r[d.r < 1.2].sum() + np.mean(np.exp(d.y[d.m > 1.5]) * p[0])",
        "d.r[d.m > 99].max()",
        "(lambda t: (t.m * t['r']).abs().std())(d[d.m > 1.3])",
        "d.loc[d.m > 1.5, 'r'].count() * d.m.loc[d.r > 0.5].values.sum()",
    ],
    "rolling": [
        "d.r.rolling(3, min_periods=1).mean()",
        "d.m.rolling(5, center=True).sum()",
        "d.r.rolling(2, 0).sum()",
    ],
    "rolling spread": [
        "d.r.rolling(4, min_periods=2).std()",
        "d[['m', 'x']].rolling(3).max()",
        "d.m.rolling(9).min()",
    ],
    "rolling in time": [
        "d.set_index('day').m.rolling('3D').sum()",
        "d.rolling('2D', on='day', closed='left').m.mean()",
    ],
    "expanding": [
        "d.r.expanding().mean()",
        "d.m.expanding(3).var()",
        "d.groupby('g').r.rolling(2, 1).sum()",
    ],
    "ewm": [
        "d.r.ewm(span=4).mean()",
        "d.r.ewm(alpha=0.3, adjust=False).mean()",
        "d.r.ewm(2, min_periods=3).mean()",
    ],
    "ewm's speed": [
        "DATA.y.ewm(alpha=p[0], ignore_na=True).mean()",
        "d.n.ewm(halflife=p[2], adjust=False).mean()",
    ],
    "ewm in groups": [
        "d.groupby('g').r.ewm(alpha=1).mean()",
        "d.groupby('kind').m.ewm(com=p[2]).mean()",
    ],
    "text and dates": [
        "d.m * d.g.str.len() * d.day.dt.day * (d.g.values != 'a')",
        "p[d.kind.cat.codes]",
    ],
    "coding": [
        "pd.get_dummies(d.g, dtype=float) @ p",
        "p[pd.factorize(d.g)[0]]",
        "p[np.unique(d.g, return_inverse=True)[1]]",
    ],
    "other verbs on data": [
        "d.x.rank() * p[0]",
        "d.x.quantile(0.3) * d.m",
        "d.groupby(pd.cut(d.x, 2)).m.sum()",
    ],
    "loops over labels": [
        "sum(d.m[d.g == g].sum() ** 2 for g in d.g.unique())",
        "sum(d[c].sum() for c in d.columns[-2:])",
    ],
    "loops over numbers": ["sum(d.m[d.n == k].sum() ** 2 for k in d.n.unique())"],
}
TRACED = {
    "masks that differ": ["(d.m[d.m > 1.5] + d.r[d.r > 0.5]).sum()"],
    "a mask and all rows": ["(d.m[d.m > 1.5] * d.x).sum()"],
    "masked arguments": ["d.m.add(d.x[d.m > 1.5], fill_value=1).sum()"],
    "masked columns": ["d.assign(z=d.x[d.m > 1.5]).z.sum() * len(d[d.m > 1.5]) * p[0]"],
    "masked parts": ["pd.concat([d.m[d.m > 1.5], d.r]).sum()"],
    "rows by their values": ["d[d.m > 1.5]", "d.r[d.r < 0.5]"],
    "sorted by their values": [
        "d.sort_values('m')",
        "d.r.sort_values(ascending=False)",
        "d.m.nsmallest(3)",
    ],
}


class _Watch(SelfTracing):
    """Notes whether Python has run the function."""

    has_run = False

    def __call__(self):
        self.has_run |= state.trace is not None and not state.trace.stages


def summary(results):
    """A number that depends on each entry, and the labels and dtypes."""
    total, labels = 0.0, []
    for result in results:
        columns = [result]
        if isinstance(result, pd.Series | pd.DataFrame):
            columns = [result] if result.ndim == 1 else [x for _, x in result.items()]
            labels.append([result.index, *((x.name, str(x.dtype)) for x in columns)])
            labels.append([list(map(str, x)) for x in columns if x.dtype.kind not in "biuf"])
            columns = [x.to_numpy() for x in columns if x.dtype.kind in "biuf"]
        for x in map(np.atleast_1d, columns):
            total = 0.9 * total + np.sum(np.sin(np.where(np.isnan(x), 0.3, x) + np.arange(len(x))))
    return total, labels


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Capture reads source, so the table becomes a file."""
    lines = ["from tests.library.values.test_pandas_verbs import *", "models = {}"]
    for name, expressions in (COMPILED | TRACED).items():
        lines += [
            "def model(p, watch):",
            "    watch()",
            "    d = DATA.assign(m=np.exp(p[0] * DATA.x) + p[1], r=p[2] * DATA.y + p[1] ** 2)",
            f"    return summary([{', '.join(expressions)}])",
            f"models[{name!r}] = model",
        ]
    path = tmp_path_factory.mktemp("verbs") / "models.py"
    path.write_text("\n".join(lines))
    exec(compile(path.read_text(), path, "exec"), namespace := {"__name__": "models"})
    return namespace["models"]


def check_model(f, backend="eager"):
    watch = _Watch()
    (value, labels), gradient = ut.value_and_grad(f, has_aux=True, backend=backend)(POINT, watch)
    wanted, real_labels = f(POINT, watch)
    assert repr(labels) == repr(real_labels)
    assert_allclose(value, wanted, rtol=1e-10)
    steps = 1e-6 * np.eye(3)
    slopes = [(f(POINT + e, watch)[0] - f(POINT - e, watch)[0]) / 2e-6 for e in steps]
    assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)
    return watch


@pytest.mark.parametrize("name", COMPILED)
def test_staged(models, name):
    assert not check_model(models[name]).has_run


@pytest.mark.parametrize("name", COMPILED | TRACED)
def test_traced(models, name):
    assert check_model(concretely(models[name])).has_run


@pytest.mark.parametrize("name", TRACED)
def test_left_to_python(models, name):
    assert check_model(models[name]).has_run


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED)
def test_compiled(models, name):
    assert not check_model(models[name], "native").has_run
