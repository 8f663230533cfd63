"""Sums, products, extrema, running totals and order statistics."""

import numpy as np

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (normal(rng, 2, 3, 2),))
def sums_over_axes(t):
    return np.sum(t.sum(axis=(0, 2)) ** 2) + np.sum(t.mean(-1, keepdims=True) * t) + sum(t)[1, 1]


@program(lambda rng: (normal(rng, 5, 3),))
def standardised_skewness(X):
    Z = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    return np.mean(Z**3) + np.var(X)


@program(lambda rng: (normal(rng, 3, 4),))
def extrema(a):
    return a.max(axis=0) @ a.min(axis=0) + np.ptp(a) ** 2 + a.flat[a.argmin()] + max(a[0])


def _with_a_zero(rng):
    x = normal(rng, 5)
    x[rng.integers(5)] = 0.0
    return (x,)


@program(_with_a_zero)
def prod_with_zero(x):
    return np.prod(x) + np.prod(np.outer(x, x[:2] + 1), axis=0).sum()


@program(_with_a_zero)
def cumprod_with_zero(x):
    return np.cumprod(x) @ np.arange(1.0, 6.0)


@program(lambda rng: (0.2 * normal(rng, 8),))
def maximum_drawdown(returns):
    wealth = np.exp(np.cumsum(returns))
    peak = np.maximum.accumulate(wealth)
    return np.max(1 - wealth / peak) + wealth[-1]


@program(lambda rng: (positive(rng, size(rng)),))
def gini_coefficient(income):
    n = income.size
    ranked = np.sort(income)
    return np.sum((2 * np.arange(1, n + 1) - n - 1) * ranked) / (n * ranked.sum())


@program(lambda rng: (normal(rng, size(rng)),))
def robust_statistics(x):
    middle = np.median(x)
    return middle**2 + np.percentile(x, 80) * np.quantile(x, 0.3)


@program(lambda rng: (normal(rng, 2, 5), positive(rng, 5)), (0, 1))
def weighted_moments(data, w):
    return np.average(data[0], weights=w) * np.cov(data)[0, 1] + np.corrcoef(data[0], w)[0, 1]


@program(lambda rng: (normal(rng, 6), np.cumsum(positive(rng, 6))), (0, 1))
def arc_length(y, x):
    slope = np.gradient(y, x)
    return np.trapezoid(np.sqrt(1 + slope**2), x)


@program(lambda rng: (normal(rng, 3, 3),))
def norms(a):
    rows = np.linalg.norm(a, axis=1)
    return np.linalg.norm(a) * np.linalg.norm(a[0], 1) + np.linalg.norm(a[1], np.inf) + rows.prod()
