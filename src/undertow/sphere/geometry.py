"""Directions as unit vectors along the last axis. Angles are in degrees."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def to_vectors(lat: ArrayLike, lon: ArrayLike) -> Array:
    lat, lon = np.radians(lat), np.radians(lon)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def to_lat_lon(vectors: Array) -> tuple[Array, Array]:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def half_turn(angle: Any) -> Any:
    """The same angle, above -180 and up to 180."""
    return 180 - (180 - angle) % 360


def normalised(vectors: Array) -> Array:
    unit: Array = vectors / np.sqrt(np.sum(vectors * vectors, axis=-1, keepdims=True))
    return unit


def angle_between(a: Array, b: Array) -> Array:
    sine = np.linalg.norm(np.cross(a, b), axis=-1)
    angle: Array = np.degrees(np.arctan2(sine, np.sum(a * b, axis=-1)))
    return angle


def tangent_axes(vectors: Array) -> tuple[Array, Array]:
    """East and north at each direction."""
    _, lon = to_lat_lon(vectors)
    east = to_vectors(np.zeros_like(lon), lon + 90)
    return east, np.cross(vectors, east)


def displaced(vectors: Array, distance: ArrayLike, bearing: ArrayLike) -> Array:
    """The directions that lie `distance` away along great circles."""
    east, north = tangent_axes(vectors)
    distance, bearing = np.radians(distance)[..., None], np.radians(bearing)[..., None]
    heading = np.sin(bearing) * east + np.cos(bearing) * north
    moved: Array = np.cos(distance) * vectors + np.sin(distance) * heading
    return moved


def bearings(origin: Array, vectors: Array) -> Array:
    """The direction of each vector as seen from `origin`, clockwise from north."""
    east, north = tangent_axes(origin)
    bearing: Array = np.degrees(np.arctan2(vectors @ east, vectors @ north))
    return bearing


def cell_widths(points: Array, low: float, high: float) -> Array:
    """The share of [low, high] nearest to each point. Equal points split theirs evenly."""
    distinct, index, counts = np.unique(points, return_inverse=True, return_counts=True)
    edges = np.concatenate([[low], (distinct[1:] + distinct[:-1]) / 2, [high]])
    widths: Array = (np.diff(edges) / counts)[index]
    return widths
