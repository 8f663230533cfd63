"""Quaternions."""

import numpy as np
from pyquaternion import Quaternion

from benchmarks.packages.calls import at


@at([0.3, -0.5, 0.8, 1.1])
def rotate(p):
    return np.sum(Quaternion(axis=p[:3], angle=p[3]).rotate(np.array([1.0, 2.0, 3.0])))


@at([0.3, -0.5, 0.8])
def spin(rate):
    q = Quaternion()
    for _ in range(50):
        q.integrate(rate, 0.02)
    return q.yaw_pitch_roll[0]


@at([0.7, 0.1, -0.3, 0.5])
def interpolate(q):
    between = Quaternion.slerp(Quaternion(q), Quaternion(axis=[0, 0, 1], angle=1.0), 0.3)
    return between.rotation_matrix[0, 1]
