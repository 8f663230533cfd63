"""Kinematics and dynamics of arms."""

import modern_robotics as mr
import numpy as np

from benchmarks.packages.calls import at

SCREWS = np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, -0.3, 0, 0], [0, 1, 0, -0.3, 0, 0.5]]).T
LINKS = np.array([mr.RpToTrans(np.eye(3), [x, 0, 0.1]) for x in (0.0, 0.25, 0.4, 0.2)])
INERTIAS = np.array([np.diag([0.02, 0.03, 0.01, m, m, m]) for m in (3.0, 5.0, 2.0)])
HOME = mr.RpToTrans(np.eye(3), [0.9, 0, 0.3])


@at([0.3, -0.6, 0.9])
def reach(angles):
    return np.sum((mr.FKinSpace(HOME, SCREWS, angles)[:3, 3] - [0.5, 0.2, 0.4]) ** 2)


@at([0.3, -0.6, 0.9])
def manipulability(angles):
    jacobian = mr.JacobianSpace(SCREWS, angles)
    return np.sqrt(np.linalg.det(jacobian.T @ jacobian))


@at([[0.3, -0.6, 0.9], [0.1, 0.2, 0.3], [2.0, 1.5, 1.0]])
def torques(motion):
    gravity = np.array([0, 0, -9.8])
    return np.sum(mr.InverseDynamics(*motion, gravity, np.zeros(6), LINKS, INERTIAS, SCREWS) ** 2)
