"""The paths that the poles allow, whatever the smoothing: the source of every band."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline
from scipy.ndimage import gaussian_filter1d

import undertow as ut
from undertow.sphere.geometry import Array, angle_between, normalised, to_lat_lon, to_vectors
from undertow.sphere.poles import Poles
from undertow.sphere.rolling import Rolling
from undertow.sphere.sampler import Points, Sampler, control_times

DRAWS = 1000
ROLLINGS = 4  # each along the mean of the paths that were drawn after the last
SETTLING = 60  # sweeps


@dataclass(frozen=True, eq=False)
class Paths:
    """Paths that are cubic splines in space, projected on the sphere."""

    knots: Array  # ages
    control: Array  # paths x control points x 3
    spins: Array  # about the pole itself, in degrees per unit of age

    def __len__(self) -> int:
        return len(self.control)

    def __getitem__(self, which: slice) -> Paths:
        return Paths(self.knots, self.control[which], self.spins[which])

    def directions(self, ages: Array) -> Array:
        """An array of paths x ages x 3."""
        return normalised(self._spline(ages))

    def rotations(self, ages: Array, spin: ArrayLike = 0) -> tuple[Array, Array]:
        """The directions, and L in degrees per unit of age, with `spin` added to each path's."""
        point, slope = self._spline(ages), self._spline(ages, 1)
        x, velocity = ut.jvp(normalised, (point,), (slope,), backend="eager")
        return x, np.degrees(np.cross(x, velocity)) + (self.spins[:, None] + spin)[..., None] * x

    def _spline(self, ages: Array, derivative: int = 0) -> Array:
        values: Array = BSpline(self.knots, self.control, 3, axis=1)(ages, derivative)
        return values


class Posterior(NamedTuple):
    draws: Paths
    centre: Paths  # their mean, as one path
    # The poles, each moved along the path by the likely error of its age. Their kappa is their
    # inferred precision, which allows for excess scatter and outliers.
    corrected: Poles


def infer(
    poles: Poles,
    span: tuple[float, float],
    start: tuple[float, float] | None,
    rng: np.random.Generator,
) -> Posterior:
    count, length = len(poles.age), span[1] - span[0]
    # A pole may be older than the span's end, though not by enough to spread the knots thin.
    bounds = np.clip(poles.age_bounds, span[0] - length / 4, span[1] + length / 4)
    ends = min(span[0], bounds.min()), max(span[1], bounds.max())
    ages, vectors = poles.age, poles.vectors
    variances = np.zeros(count) if poles.kappa is None else 1 / poles.kappa
    if start is not None:
        ages, vectors = np.append(ages, span[0]), np.vstack([vectors, to_vectors(*start)])
        bounds, variances = np.column_stack([bounds, [span[0]] * 2]), np.append(variances, 0)

    def scaled(ages: Array) -> Array:
        return np.interp(ages, ends, (-1, 1))

    middles, means = _group_means(poles)
    travel = max(float(angle_between(means[:-1], means[1:]).sum()), 1e-3)
    size = int(max(np.clip(len(np.unique(ages)), 40, 100), min(travel / 15, 300)))
    knots = np.pad(spread(poles.age, ends, size - 2), 3, mode="edge")
    nodes = control_times(knots)
    nearest = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, ages)
    points = Points(scaled(ages), scaled(bounds), variances, np.arange(len(ages)) >= count)
    sampler = Sampler(scaled(knots), points, np.radians(travel) / 4, rng)

    centre = normalised(np.column_stack([np.interp(nodes, middles, part) for part in means.T]))
    for _ in range(ROLLINGS):
        rolling = Rolling(centre)
        flat = rolling.flattened(vectors, nearest)
        run = sampler.run(flat, SETTLING)
        centre = rolling.rolled_up(np.mean([sweep.control for sweep in run], axis=0))
    # The chain seldom passes between smooth bends and corners, so half of it starts from each.
    run = sampler.run(flat, DRAWS // 2)
    sampler.run(flat, SETTLING, steady=True)
    run += sampler.run(flat, SETTLING + DRAWS // 2)[SETTLING:]
    controls, sizes, residuals, weights = map(np.array, zip(*run))
    centre = rolling.rolled_up(controls.mean(axis=0))

    on_path = BSpline(knots, controls.mean(axis=0), 3)(ages)
    misses = np.sum(weights[..., None] * residuals, axis=0) / weights.sum(axis=0)[:, None]
    lat, lon = to_lat_lon(rolling.rolled_up(on_path + misses, nearest)[:count])
    # Poles say nothing about spin, so it keeps the prior of the other components.
    spins = np.degrees(rng.normal(0, sizes)) * 2 / (ends[1] - ends[0])
    order = rng.permutation(DRAWS)  # so that the first few are a fair sample
    return Posterior(
        Paths(knots, np.round(rolling.rolled_up(controls[order]), 7), spins[order]),
        Paths(knots, centre[None], np.zeros(1)),
        Poles(poles.age, lat, lon, kappa=weights.mean(axis=0)[:count]),
    )


def spread(ages: Array, span: tuple[float, float], count: int) -> Array:
    """Ages from end to end of the span, which lie closer together where `ages` do."""
    counts, edges = np.histogram(np.unique(ages), 200, span)
    density = 1 + np.minimum(gaussian_filter1d(counts / counts.mean(), 4), 8)
    share = np.append(0, np.cumsum(density))
    return np.asarray(np.interp(np.linspace(0, share[-1], count), share, edges))


def _group_means(poles: Poles) -> tuple[Array, Array]:
    """A rough path: the mean ages and directions of a few poles at a time."""
    count = len(poles.age)
    groups = np.array_split(np.arange(count), min(count, round(2.5 * count**0.5)))
    means = np.array([poles.vectors[group].mean(axis=0) for group in groups])
    return np.array([poles.age[group].mean() for group in groups]), normalised(means)
