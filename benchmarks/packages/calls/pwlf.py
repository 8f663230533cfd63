"""Piecewise linear regression."""

import numpy as np
import pwlf

from benchmarks.packages.calls import at

X = np.linspace(0, 10, 200)
Y = np.abs(X - 3) - np.abs(X - 7) + np.random.default_rng(0).normal(0, 0.1, 200)


@at([2.7, 6.6])
def breaks(inner):
    return pwlf.PiecewiseLinFit(X, Y).fit_with_breaks([0, inner[0], inner[1], 10])


@at(Y)
def prediction(y):
    model = pwlf.PiecewiseLinFit(X, y)
    model.fit_with_breaks([0, 3.1, 7.1, 10])
    return model.predict(np.array([5.0]))[0]


@at([2.7, 6.6])
def quadratic(inner):
    model = pwlf.PiecewiseLinFit(X, Y, degree=2)
    model.fit_with_breaks(np.concatenate([[0], inner, [10]]))
    return model.r_squared()
