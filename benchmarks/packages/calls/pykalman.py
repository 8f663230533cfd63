"""State-space models."""

import numpy as np
from pykalman import KalmanFilter, UnscentedKalmanFilter

from benchmarks.packages.calls import at

SERIES = np.cumsum(np.random.default_rng(0).normal(size=(50, 2)), axis=0)


def model(p):
    return KalmanFilter(
        transition_matrices=np.array([[p[0], 0.1], [0.0, p[1]]]),
        observation_matrices=np.eye(2),
        transition_covariance=np.diag([p[2], 1.0]),
        observation_covariance=np.diag([0.5, p[3]]),
    )


@at([0.9, 0.8, 0.7, 0.4])
def likelihood(p):
    return model(p).loglikelihood(SERIES)


@at([0.9, 0.8, 0.7, 0.4])
def smoothing(p):
    return np.sum(np.diff(model(p).smooth(SERIES)[0], axis=0) ** 2)


@at([0.9, 0.2])
def unscented(p):
    tracker = UnscentedKalmanFilter(
        lambda x, noise: p[0] * x + p[1] * np.sin(x) + noise, lambda x, noise: x + noise
    )
    return np.sum((tracker.filter(SERIES[:, :1])[0] - SERIES[:, :1]) ** 2)
