"""The columns of path.csv: the path, what follows from it, and their 95% bands."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from undertow.sphere.checks import require_choice, require_place
from undertow.sphere.fitted import FittedPath
from undertow.sphere.geometry import (
    Array,
    angle_between,
    bearings,
    half_turn,
    to_lat_lon,
    to_vectors,
)
from undertow.sphere.report import POLES

TAILS = (0.025, 0.975)
AGES_AT_ONCE = 1000  # for each of which every draw is held in memory


class Site(NamedTuple):
    lat: float
    lon: float
    pole: str  # which pole the path follows

    @classmethod
    def of(
        cls, fit: FittedPath, place: tuple[float, float] | None, pole: str | None
    ) -> Site | None:
        if place is None:
            return None
        require_place("The site", place)
        pole = pole or POLES[int(fit.directions(fit.ages[0])[2] < 0)]
        require_choice("pole", pole, POLES)
        return cls(*place, pole)

    def field(self, x: Array) -> tuple[Array, Array]:
        """The palaeolatitude, and the declination in a field of normal polarity."""
        here, north = to_vectors(self.lat, self.lon), x if self.pole == "north" else -x
        return 90 - angle_between(here, north), bearings(here, north) % 360


def tabulate(
    fit: FittedPath, ages: Array, place: tuple[float, float] | None, pole: str | None
) -> dict[str, Array]:
    site, blocks = (
        Site.of(fit, place, pole),
        np.split(ages, range(AGES_AT_ONCE, len(ages), AGES_AT_ONCE)),
    )
    parts = [_columns(fit, block, site) for block in blocks]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _columns(fit: FittedPath, ages: Array, site: Site | None) -> dict[str, Array]:
    x, rotation = fit.directions(ages), fit.angular_velocity(ages)
    columns = {
        "age": ages,
        **dict(zip(("lat", "lon"), to_lat_lon(x))),
        **dict(zip(("Lx", "Ly", "Lz"), rotation.T)),
        "rate": np.linalg.norm(rotation, axis=1),
        **dict(zip(("euler_lat", "euler_lon"), to_lat_lon(rotation))),
        "path_speed": np.linalg.norm(np.cross(rotation, x), axis=1),
    }
    others = _other_paths(fit, ages, np.sum(x * rotation, axis=1))

    def add_band(name: str, low: Array, high: Array) -> None:
        # A band must hold its own curve, which the chosen smoothing may have put outside it.
        columns[f"{name}_low"] = np.minimum(low, columns[name])
        columns[f"{name}_high"] = np.maximum(high, columns[name])

    def add_angles(names: tuple[str, str], latitudes: Array, azimuths: Array) -> None:
        add_band(names[0], *_limits(latitudes))
        turns = half_turn(azimuths - columns[names[1]])
        add_band(names[1], *columns[names[1]] + _limits(turns))

    if others:
        xs, rotations = others
        columns["radius95"] = np.quantile(angle_between(xs, x), 0.95, axis=0)
        rates = np.quantile(np.linalg.norm(rotations, axis=-1), TAILS, axis=0)
        speeds = _speed_band(np.cross(rotations, xs))
        if fit.draws is None:
            columns["rate_low"], columns["rate_high"] = rates
        else:
            add_band("rate", speeds[0], rates[1])  # there may be no spin at all
        add_band("path_speed", *speeds)
        add_angles(("lat", "lon"), *to_lat_lon(xs))
    columns["in_gap"] = np.any((fit.gaps[:, :1] < ages) & (ages < fit.gaps[:, 1:]), axis=0)
    if site:
        columns["palaeolat"], columns["declination"] = site.field(x)
        if others:
            add_angles(("palaeolat", "declination"), *site.field(others[0]))
    return columns


def _other_paths(fit: FittedPath, ages: Array, spin: Array) -> tuple[Array, Array] | None:
    """The directions and angular velocities of the paths that make the bands."""
    if fit.draws is not None:
        return fit.draws.rotations(ages, spin)
    if not (members := [replace(fit, parameters=each) for each in fit.resampled]):
        return None
    xs, rotations = zip(*((each.directions(ages), each.angular_velocity(ages)) for each in members))
    return np.array(xs), np.array(rotations)


def _speed_band(velocities: Array) -> tuple[Array, Array]:
    """No draw stands quite still. So the lower limit counts only motion along the mean's heading,
    and is 0 where even that is in doubt."""
    mean = velocities.mean(axis=0)
    onwards = np.sum(velocities * mean, axis=-1) / (np.linalg.norm(mean, axis=-1) + 1e-300)
    return np.maximum(_limits(onwards)[0], 0), _limits(np.linalg.norm(velocities, axis=-1))[1]


def _limits(values: Array) -> Array:
    """The ends of the central 95%. Each is a mean of nearby quantiles, which is less ragged."""
    levels = np.add.outer(np.linspace(-0.01, 0.01, 11), TAILS)
    limits: Array = np.quantile(np.sort(values, axis=0), levels, axis=0).mean(axis=0)
    return limits
