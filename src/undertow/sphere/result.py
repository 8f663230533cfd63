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
from undertow.sphere import columns
from undertow.sphere.checks import InputError
from undertow.sphere.geometry import Array, normalised, to_lat_lon
from undertow.sphere.model import Equation, Parameters, Times, solve
from undertow.sphere.poles import Poles
from undertow.sphere.posterior import Paths
from undertow.sphere.regressors import capped
from undertow.sphere.report import Report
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
    resampled: tuple[Parameters, ...] = ()  # what a file of version 1 has in place of `draws`
    draws: Paths | None = None  # from the posterior
    inferred_kappa: Array | None = None  # each pole's precision, as its scatter shows it

    def __repr__(self) -> str:
        return f"<Fit of {len(self.poles.age)} poles, loss {self.loss:.6g}>"

    @property
    def ages(self) -> Array:
        """Evenly spaced ages over the span, which are the default for the methods below."""
        assert self.settings.span
        return np.linspace(*self.settings.span, SAMPLES)

    @property
    def gaps(self) -> Array:
        """Rows of two ages, between which there are no poles for unusually long."""
        assert self.settings.span
        return self.poles.gaps(self.settings.span)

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
        """Other paths that the poles allow. They have no losses."""
        if self.draws is None:
            return [Fit(self.poles, self.settings, each, np.nan, ()) for each in self.resampled]
        shared = self.poles, self.settings, self.parameters, np.nan, ()
        count = self.settings.resamples or 0
        return [Draw(*shared, path=self.draws[k : k + 1]) for k in range(count)]

    @cached_property
    def table(self) -> dict[str, Array]:
        """The columns of path.csv."""
        return self.tabulate()

    def tabulate(
        self,
        ages: ArrayLike | None = None,
        *,
        site: tuple[float, float] | None = None,
        pole: str | None = None,
    ) -> dict[str, Array]:
        """The columns of path.csv at these ages, and those of a `site` at (latitude, longitude).

        `pole` says whether the path is that of the "north" or the "south" pole. By default it is
        the one that is nearer to the path's young end.
        """
        at = self._checked(ages).ravel()
        return columns.tabulate(self, at, columns.Site.of(self, site, pole))

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        title: str = "",
        age_unit: str = "Ma",
        plot_format: str = "png",
        true_rate: ArrayLike | None = None,
        step: float | None = None,
        site: tuple[float, float] | None = None,
        pole: str | None = None,
        centre: tuple[float, float] | None = None,
    ) -> list[Path]:
        """Write path.csv, fit.json and the plots.

        `true_rate` is a known |L| at `ages`, to draw. With `step`, path.csv has its multiples as
        ages. `site` and `pole` are as for `tabulate`, and `centre` is the globe's.
        """
        from undertow.sphere.output import save  # which needs this class

        report = Report(title, age_unit, plot_format, true_rate, step, site, pole, centre)
        return save(self, Path(folder), overwrite, report)

    def _checked(self, ages: ArrayLike | None) -> Array:
        at = self.ages if ages is None else np.asarray(ages, dtype=float)
        low, high = self.ages[[0, -1]]
        if (outside := at[~((low <= at) & (at <= high))]).size:
            raise InputError(
                f"The age {outside[0]:g} is outside the fitted span, {low:g} to {high:g}.",
                "ask for ages within it, or fit again with a wider span.",
            )
        return at


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Draw(Fit):
    """One path from the posterior. Its spin is about that of the fit whose parameters it holds."""

    path: Paths

    def directions(self, ages: ArrayLike | None = None) -> Array:
        at = self._checked(ages)
        return self.path.directions(at.ravel()).reshape(*at.shape, 3)

    def angular_velocity(self, ages: ArrayLike | None = None) -> Array:
        at = self._checked(ages)
        fit = Fit(self.poles, self.settings, self.parameters, np.nan, ())
        spin = np.sum(fit.directions(at) * fit.angular_velocity(at), axis=-1)
        return self.path.rotations(at.ravel(), spin.ravel())[1].reshape(*at.shape, 3)
