"""Attitude from inertial sensors."""

import ahrs
import numpy as np

from benchmarks.packages.calls import at

RNG = np.random.default_rng(0)
GYRO, GRAVITY = RNG.normal(0, 0.3, (100, 3)), RNG.normal([0.3, -0.5, 9.8], 0.2, (100, 3))


@at([0.05])
def madgwick(gain):
    return np.sum(ahrs.filters.Madgwick(gyr=GYRO, acc=GRAVITY, gain=gain[0]).Q[:, 1:] ** 2)


@at([0.01, -0.02, 0.03])
def mahony(bias):
    return np.sum(ahrs.filters.Mahony(gyr=GYRO - bias, acc=GRAVITY).Q[:, 1:] ** 2)


@at([0.7, 0.1, -0.3, 0.5])
def angles(q):
    return np.sum(ahrs.Quaternion(q).to_angles() ** 2)
