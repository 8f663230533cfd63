"""The sphere rolled along a path on a plane, as in Jupp and Kent (1987).

Rolling keeps the lengths and the curvature of that path, and nearly those of the paths beside it.
So a curve can be fitted in the plane, where the problem is linear, and rolled up again.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from undertow.sphere.geometry import Array, angle_between, tangent_axes


class Rolling:
    """`points` are the path's corners. `at` picks those at which the sphere rests on the plane."""

    def __init__(self, points: Array) -> None:
        frames = [np.array(tangent_axes(points[0]))]
        for here, there in pairwise(points):  # parallel transport
            frames.append(
                frames[-1] - np.outer(frames[-1] @ there, here + there) / (1 + here @ there + 1e-12)
            )
        self.points, self.frames = points, np.array(frames)
        steps = self._offsets(points[1:], slice(-1))
        self.trace = np.vstack([np.zeros(2), np.cumsum(steps, axis=0)])

    def flattened(self, vectors: Array, at: Any) -> Array:
        flat: Array = self.trace[at] + self._offsets(vectors, at)
        return flat

    def rolled_up(self, flat: Array, at: Any = slice(None)) -> Array:
        offsets = np.sum((flat - self.trace[at])[..., None] * self.frames[at], axis=-2)
        arc = np.linalg.norm(offsets, axis=-1, keepdims=True)
        vectors: Array = np.cos(arc) * self.points[at] + np.sinc(arc / np.pi) * offsets
        return vectors

    def _offsets(self, vectors: Array, at: Any) -> Array:
        sideways = np.sum(self.frames[at] * vectors[:, None], axis=-1)
        turns = angle_between(self.points[at], vectors)[:, None] / 180
        offsets: Array = sideways / np.sinc(turns)
        return offsets
