"""Triangle meshes."""

import numpy as np
import trimesh

from benchmarks.packages.calls import at

BALL = trimesh.creation.icosphere(2)
FACES = np.array(BALL.faces)
VERTICES = np.array(BALL.vertices) + np.random.default_rng(0).normal(0, 0.01, (162, 3))


@at(VERTICES)
def area(vertices):
    return np.sum(trimesh.triangles.area(vertices[FACES]))


@at(VERTICES)
def volume(vertices):
    return trimesh.Trimesh(vertices, FACES, process=False).volume


@at([0.3, -0.2, 0.5])
def pose(angles):
    moved = trimesh.transform_points(VERTICES, trimesh.transformations.euler_matrix(*angles))
    return np.sum((moved - VERTICES) ** 2)
