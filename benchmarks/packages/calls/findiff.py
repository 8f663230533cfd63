"""Finite differences on grids."""

import numpy as np
from findiff import Diff, Laplacian

from benchmarks.packages.calls import at

X = np.linspace(0, 1, 200)
FIELD = np.random.default_rng(0).normal(size=(50, 50))


@at(np.sin(3 * X))
def curvature(y):
    return np.sum((Diff(0, X[1], acc=4) ** 2)(y) ** 2)


@at(FIELD)
def laplacian(u):
    return np.sum(Laplacian(h=[0.1, 0.1])(u) ** 2)


@at([0.01, 0.4])
def transport(p):
    d = Diff(0, X[1])
    operator, u = p[0] * d**2 - p[1] * d, np.exp(-100 * (X - 0.4) ** 2)
    for _ in range(20):
        u = u + 1e-4 * operator(u)
    return u[90]
