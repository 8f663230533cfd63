"""Rotations and rigid transformations."""

import numpy as np
from pytransform3d import rotations, trajectories, transformations

from benchmarks.packages.calls import at

POINTS = np.column_stack([np.random.default_rng(0).normal(size=(100, 3)), np.ones(100)])


@at([0.2, -0.4, 0.7, 1.0, 0.5, -0.3])
def registration(pose):
    moved = transformations.transform(
        transformations.transform_from_exponential_coordinates(pose), POINTS
    )
    return np.sum((moved - POINTS) ** 2)


@at([0.3, 0.5, -0.8])
def interpolation(angles):
    end = rotations.quaternion_from_matrix(rotations.matrix_from_euler(angles, 0, 1, 2, True))
    between = rotations.quaternion_slerp(rotations.q_id, end, 0.3)
    return np.sum(rotations.q_prod_vector(between, np.array([1.0, 2.0, 3.0])))


@at(np.random.default_rng(0).normal(size=(200, 6)) / 2)
def trajectory(twists):
    poses = trajectories.transforms_from_exponential_coordinates(twists)
    return np.sum(np.diff(poses, axis=0) ** 2)
