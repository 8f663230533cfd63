"""A fitted path."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import undertow as ut
from undertow.sphere.checks import InputError
from undertow.sphere.geometry import Array, angle_between, normalised, to_lat_lon
from undertow.sphere.model import Equation, Parameters, Times, solve
from undertow.sphere.poles import Poles
from undertow.sphere.regressors import capped
from undertow.sphere.settings import Settings
from undertow.sphere.training import Stage

SAMPLES = 1000


class CrossValidation(NamedTuple):
    weights: Array
    scores: Array  # the held-out data loss, with a row for each fold and a column for each weight

    @property
    def best(self) -> float:
        return float(self.weights[np.argmin(self.scores.mean(axis=0))])


def directions_at(parameters: Parameters, settings: Settings, ages: Array) -> Array:
    equation = replace(Equation.of(settings), adjoint="discrete", vjp="auto")
    return normalised(
        ut.jit(solve)(parameters, equation, Times.of(equation.scaled(ages), 1), np)[0]
    )


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit` and `load` return. Angles are in degrees, and speeds are per unit of age."""

    poles: Poles
    settings: Settings
    parameters: Parameters
    loss: float
    terms: tuple[float, ...]  # the data loss, then each penalty
    history: tuple[Stage, ...] = ()
    cross_validation: CrossValidation | None = None
    resampled: tuple[Parameters, ...] = ()

    def __repr__(self) -> str:
        return f"<Fit of {len(self.poles.age)} poles, loss {self.loss:.6g}>"

    @property
    def ages(self) -> Array:
        """Evenly spaced ages over the span, which are the default for the methods below."""
        assert self.settings.span
        return np.linspace(*self.settings.span, SAMPLES)

    def directions(self, ages: ArrayLike | None = None) -> Array:
        """The path as unit vectors, along a last axis."""
        at = self._checked(ages)
        return directions_at(self.parameters, self.settings, at.ravel()).reshape(*at.shape, 3)

    def lat_lon(self, ages: ArrayLike | None = None) -> tuple[Array, Array]:
        return to_lat_lon(self.directions(ages))

    def angular_velocity(self, ages: ArrayLike | None = None) -> Array:
        """L, along a last axis. It turns the path towards greater age, by the right-hand rule."""
        at, equation = self._checked(ages), Equation.of(self.settings)
        u = capped(equation.regressor(self.parameters.regressor, equation.scaled(at.ravel()), np))
        velocity: Array = np.degrees(equation.max_speed) * u.reshape(*at.shape, 3)
        return velocity

    @property
    def ensemble(self) -> list[Fit]:
        """The fits to resampled poles, as paths. Their losses are not kept."""
        return [Fit(self.poles, self.settings, each, np.nan, ()) for each in self.resampled]

    @cached_property
    def table(self) -> dict[str, Array]:
        """The columns of path.csv."""
        x, velocity = self.directions(), self.angular_velocity()
        lat, lon = to_lat_lon(x)
        euler_lat, euler_lon = to_lat_lon(velocity)
        columns = {
            "age": self.ages,
            "lat": lat,
            "lon": lon,
            **dict(zip(("Lx", "Ly", "Lz"), velocity.T)),
            "rate": np.linalg.norm(velocity, axis=1),
            "euler_lat": euler_lat,
            "euler_lon": euler_lon,
            "path_speed": np.linalg.norm(np.cross(velocity, x), axis=1),
        }
        if ensemble := self.ensemble:
            distances = [angle_between(member.directions(), x) for member in ensemble]
            rates = [np.linalg.norm(member.angular_velocity(), axis=1) for member in ensemble]
            columns["radius95"] = np.quantile(distances, 0.95, axis=0)
            columns["rate_low"], columns["rate_high"] = np.quantile(rates, [0.025, 0.975], axis=0)
        return columns

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        title: str = "",
        age_unit: str = "Ma",
        plot_format: str = "png",
        true_rate: ArrayLike | None = None,
    ) -> list[Path]:
        """Write path.csv, fit.json and the plots. `true_rate` is a known |L| at `ages`, to draw."""
        from undertow.sphere.output import save  # which needs this class

        return save(self, Path(folder), overwrite, title, age_unit, plot_format, true_rate)

    def _checked(self, ages: ArrayLike | None) -> Array:
        at = self.ages if ages is None else np.asarray(ages, dtype=float)
        low, high = self.ages[[0, -1]]
        if (outside := at[~((low <= at) & (at <= high))]).size:
            raise InputError(
                f"The age {outside[0]:g} is outside the fitted span, {low:g} to {high:g}.",
                "ask for ages within it, or fit again with a wider span.",
            )
        return at
