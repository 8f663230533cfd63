"""Stochastic differential equations."""

import numpy as np
import sdeint

from benchmarks.packages.calls import at

TIMES = np.linspace(0, 2, 201)
NOISE = np.random.default_rng(0).normal(0, 0.1, (200, 2))


def oscillator(p):
    def drift(y, t):
        return np.array([y[1], -p[0] * y[0] - p[1] * y[1]])

    return drift, lambda y, t: np.diag([0.05, p[2]]), np.array([1.0, 0.0]), TIMES


@at([4.0, 0.3, 0.2])
def euler(p):
    return np.mean(sdeint.itoEuler(*oscillator(p), dW=NOISE) ** 2)


@at([4.0, 0.3, 0.2])
def heun(p):
    return np.mean(sdeint.stratHeun(*oscillator(p), dW=NOISE) ** 2)


@at([4.0, 0.3, 0.2])
def runge_kutta(p):
    return np.mean(sdeint.itoSRI2(*oscillator(p), generator=np.random.default_rng(1)) ** 2)
