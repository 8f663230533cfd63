"""Synthetic tables of poles with known paths. None is drawn from the prior of undertow.sphere."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import vonmises_fisher

STEPS = 4000


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _stages(rng, fractions, count):
    """The stage that each fraction of the span is in."""
    lengths = rng.uniform(1, 3, count)
    return np.searchsorted(np.cumsum(lengths)[:-1] / lengths.sum(), fractions)


def cusps(rng, fractions):
    """Small-circle tracks, each about its own Euler pole."""
    count = rng.integers(2, 7)
    rotations = _unit(rng.normal(size=(count, 3))) * rng.uniform(0.6, 1.5, (count, 1))
    return rotations[_stages(rng, fractions, count)]


def surges(rng, fractions):
    """One Euler pole, with sudden changes of speed."""
    speeds = np.resize([0.4, 1.8], 5) * rng.uniform(0.7, 1.3, 5)
    return np.outer(speeds[_stages(rng, fractions, rng.integers(3, 6))], _unit(rng.normal(size=3)))


def standstills(rng, fractions):
    """Tracks with rests between them."""
    rotations = 1.4 * _unit(rng.normal(size=(5, 3))) * np.resize([1, 0], 5)[:, None]
    return rotations[_stages(rng, fractions, rng.integers(3, 6))]


def wander(rng, fractions):
    """A rotation that changes smoothly, as a sum of waves."""
    phases = 2 * np.pi * (np.outer(fractions, rng.uniform(0.3, 2.5, 3)) + rng.random(3))
    return rng.normal(0, 0.4, 3) + np.sin(phases) @ rng.normal(0, 0.4, (3, 3))


PATHS = (cusps, surges, standstills, wander)
FLAWS = ("none", "4 x scatter", "age errors", "long gap", "all three")


class Table(NamedTuple):
    path: str
    flaw: str
    columns: dict  # the arguments of sphere.fit
    ages: np.ndarray
    directions: np.ndarray
    speeds: np.ndarray

    def truth(self, ages):
        """The true directions and speeds."""
        directions = np.column_stack([np.interp(ages, self.ages, x) for x in self.directions.T])
        return _unit(directions), np.interp(ages, self.ages, self.speeds)


def table(index):
    """Any 20 tables in a row pair each kind of path with each flaw."""
    rng, path, flaw = np.random.default_rng(index), PATHS[index % 4], FLAWS[index % 5]
    length, count = rng.uniform(100, 500), rng.integers(40, 200)
    ages = np.linspace(0, length, STEPS)
    rotations = path(rng, ages / length) * rng.uniform(100, 250) / length
    directions = [_unit(rng.normal(size=3))]
    for step in Rotation.from_rotvec(rotations[:-1] * ages[1], degrees=True).as_matrix():
        directions.append(step @ directions[-1])
    directions = np.array(directions)
    speeds = np.linalg.norm(np.cross(rotations, directions), axis=1)
    made = Table(path.__name__, flaw, {}, ages, directions, speeds)

    gap = rng.uniform(0.25, 0.4) if flaw in ("long gap", "all three") else 0
    fractions = rng.uniform(0, 1 - gap, count)
    age = length * (0.05 + 0.9 * (fractions + gap * (fractions > rng.uniform(0.2, 0.4))))
    true_age, a95 = age, rng.uniform(2, 9, count)
    if flaw in ("age errors", "all three"):
        error = length * rng.uniform(0, 0.05, count)
        # Half of the tables give two standard deviations, and the rest strict limits.
        offsets = rng.normal(0, 0.5, count) if index % 2 else rng.uniform(-1, 1, count)
        true_age = age + error * offsets
        made.columns.update(age_low=age - error, age_high=age + error)
    # Four times the scatter is sixteen times the variance.
    kappa = (140 / a95) ** 2 / (16 if flaw in ("4 x scatter", "all three") else 1)
    pairs = zip(made.truth(true_age)[0], kappa)
    x, y, z = np.vstack([vonmises_fisher(mean, k).rvs(1, rng) for mean, k in pairs]).T
    lat, lon = np.degrees([np.arcsin(z), np.arctan2(y, x)])
    made.columns.update(age=age, lat=lat, lon=lon, a95=a95)
    return made
