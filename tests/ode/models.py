"""Equations whose solutions, or their derivatives, are known some other way."""

import numpy as np
from scipy.linalg import expm, expm_frechet

ADJOINTS = ["auto", "discrete", "forward", "gauss", "interpolating", "quadrature", "backsolve"]
TIGHT = {"rtol": 1e-9, "atol": 1e-9}

MATRIX, START = np.array([[-0.3, 1.1], [-0.9, -0.2]]), np.array([1.0, -0.5])
TIMES = np.array([0.25, 0.9, 0.9, 1.7, 3.0])  # both ends, and one time twice
WEIGHTS = np.random.default_rng(0).normal(size=(2, 5))


def linear(t, y, matrix):
    return matrix @ y


def linear_gradients(matrix, y0, start, times):
    """Of `sum(WEIGHTS * y)`, by each argument."""
    flows = [expm(matrix * (t - start)) for t in times]
    by_times = np.array([w @ matrix @ flow @ y0 for w, flow in zip(WEIGHTS.T, flows)])
    by_matrix = sum(
        (t - start) * expm_frechet(matrix.T * (t - start), np.outer(w, y0))[1]
        for w, t in zip(WEIGHTS.T, times)
    )
    return by_matrix, sum(w @ flow for w, flow in zip(WEIGHTS.T, flows)), -by_times.sum(), by_times


RATES = np.array([1.5, 1.0, 3.0, 1.0])


def lotka_volterra(t, y, p):
    return [y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])]


ROBERTSON = np.array([0.04, 3e7, 1e4])


def robertson(t, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.array([back - slow, slow - fast - back, fast])


def decay(t, y, rate):
    return -rate * y


def falling(t, y, gravity):
    return [y[1], -gravity]


def ground(t, y, gravity):
    return y[0]


ground.terminal, ground.direction = True, -1
