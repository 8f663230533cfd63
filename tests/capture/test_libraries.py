"""Other people's pure-Python code is entered like the user's own."""

import copy
import functools

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import metrics
from sklearn.gaussian_process import kernels

from tests.support import check

DATA = np.array([0.3, 1.2, 0.7, 2.1])
POINTS = np.cos(np.arange(8.0)).reshape(4, 2)


@functools.cache
def cached_square(x):
    return x * x


def reshaped_in_place(x):
    y = x * x
    y.shape = (3, 1)
    return np.sum(y * x)


def deep_copy(x):
    clone = copy.deepcopy({"a": x, "b": [x[0]]})
    clone["a"][0] = 3
    return clone["a"] @ x + clone["b"][0]


def inner_import(x):
    from math import cos

    return cos(x[0]) * x[1]


PROGRAMS = {
    "normal": lambda x: stats.norm.logpdf(DATA, x[0], x[1]).sum(),
    "student": lambda x: stats.t.logpdf(DATA, x[0] + 2, x[1], x[2]).sum(),
    "frozen gamma": lambda x: stats.gamma(x[0], scale=x[1]).logpdf(DATA).sum(),
    "beta": lambda x: stats.beta.logpdf(0.3, x[0], x[1]),
    "poisson": lambda x: stats.poisson.logpmf([1, 2, 0], x).sum(),
    "multivariate": lambda x: stats.multivariate_normal.logpdf(POINTS, x[:2], np.diag(x[1:])).sum(),
    "simpson": lambda x: integrate.simpson(np.exp(x[0] * DATA), x=np.cumsum(DATA) * x[1]),
    "rbf_kernel": lambda x: metrics.pairwise.rbf_kernel(POINTS * x[:2], gamma=x[2]).sum(),
    "r2_score": lambda x: metrics.r2_score(DATA[:3], x**2),
    "log_loss": lambda x: metrics.log_loss([0, 1, 1], x / 3),
    "matern": lambda x: (x[1] * kernels.Matern(x[0], nu=1.5))(POINTS).sum(),
    "cache": lambda x: cached_square(x[0]) * cached_square(2.0),
    "shape": reshaped_in_place,
    "deepcopy": deep_copy,
    "import": inner_import,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_library_code(name):
    check(PROGRAMS[name], np.array([0.8, 1.3, 0.6]), modes=["reverse"])
