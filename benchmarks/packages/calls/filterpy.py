"""Tracking filters."""

import numpy as np
from filterpy import common, gh, kalman

from benchmarks.packages.calls import at

TRACK = 0.5 * np.arange(60) + np.random.default_rng(0).normal(size=60)


@at([0.05, 1.3])
def kalman_likelihood(noise):
    tracker = kalman.KalmanFilter(dim_x=2, dim_z=1)
    tracker.F, tracker.H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    tracker.Q = common.Q_discrete_white_noise(2, 1.0, noise[0])
    tracker.R = tracker.R * noise[1]
    total = 0.0
    for z in TRACK:
        tracker.predict()
        tracker.update(z)
        total += tracker.log_likelihood
    return total


@at([0.3, 0.8])
def unscented(p):
    points = kalman.MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    tracker = kalman.UnscentedKalmanFilter(
        dim_x=2,
        dim_z=1,
        dt=1.0,
        hx=lambda x: x[:1],
        fx=lambda x, dt: np.array([x[0] + dt * x[1], p[1] * x[1]]),
        points=points,
    )
    tracker.Q = p[0] * np.eye(2)
    error = 0.0
    for z in TRACK:
        tracker.predict()
        error += (z - tracker.x[0]) ** 2
        tracker.update(z)
    return error


@at([0.5, 0.1])
def gains(p):
    estimates = gh.GHFilter(0.0, 0.4, 1.0, p[0], p[1]).batch_filter(TRACK)
    return np.sum((estimates[1:, 0] - 0.5 * np.arange(60)) ** 2)
