"""Recover two rotations, and the age at which one gave way to the other, from noisy poles.

    python examples/fit_sphere_path.py FOLDER

two_rotations.csv, beside this file, holds the same poles for the undertow-sphere command.
"""

import sys

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import vonmises_fisher

from undertow import sphere

START = np.array([0.0, 0.0, -1.0])
YOUNG = np.array([1.0, 0.0, 0.0])  # angular velocities, in degrees per million years
OLD = 0.6 * np.array([0.0, 1.0, 1.0]) / np.sqrt(2)
CHANGE = 65.0
KAPPA = 200.0


def true_path(ages):
    young = Rotation.from_rotvec(np.outer(np.minimum(ages, CHANGE), YOUNG), degrees=True)
    old = Rotation.from_rotvec(np.outer(np.maximum(ages - CHANGE, 0), OLD), degrees=True)
    return (old * young).apply(START)


def noisy_poles(seed=0):
    """Age, latitude, longitude and a95 of 300 poles, rounded as a table would have them."""
    rng = np.random.default_rng(seed)
    ages = np.sort([0, *rng.uniform(0, 160, 298), 160]).round(2)
    x, y, z = np.vstack([vonmises_fisher(mean, KAPPA).rvs(1, rng) for mean in true_path(ages)]).T
    lat, lon = np.degrees([np.arcsin(z), np.arctan2(y, x)]).round(2)
    return ages, lat, lon, np.full(300, round(140 / KAPPA**0.5, 2))


def score(result):
    """The path's mean error in degrees, and the age at which the rotation changes fastest."""
    cosines = np.sum(result.directions() * true_path(result.ages), axis=1)
    change = np.linalg.norm(np.gradient(result.angular_velocity(), axis=0), axis=1)
    return np.degrees(np.arccos(np.minimum(cosines, 1))).mean(), result.ages[np.argmax(change)]


def main(folder):
    # A power of 1 favours a rotation that is constant between sudden changes.
    result = sphere.fit(*noisy_poles(), penalties=[sphere.Penalty(power=1)], progress=True)
    error, change = score(result)
    print(f"The path is {error:.2f}° from the truth on average.")
    print(f"The rotation changes at {change:.1f} Ma, and truly at {CHANGE:g} Ma.")
    rate = np.where(result.ages < CHANGE, np.linalg.norm(YOUNG), np.linalg.norm(OLD))
    result.save(folder, title="Two rotations", true_rate=rate)
    return error, change


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "two_rotations")
