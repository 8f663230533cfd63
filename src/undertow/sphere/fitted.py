"""A fitted path."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import undertow as ut
from undertow.sphere.checks import InputError
from undertow.sphere.geometry import Array, normalised, to_lat_lon
from undertow.sphere.model import Equation, Parameters, Times, solve
from undertow.sphere.poles import Poles
from undertow.sphere.posterior import Paths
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
class FittedPath:
    """The numbers of a fit, and its path at any ages."""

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

    def _checked(self, ages: ArrayLike | None) -> Array:
        at = self.ages if ages is None else np.asarray(ages, dtype=float)
        low, high = self.ages[[0, -1]]
        if (outside := at[~((low <= at) & (at <= high))]).size:
            raise InputError(
                f"The age {outside[0]:g} is outside the fitted span, {low:g} to {high:g}.",
                "ask for ages within it, or fit again with a wider span.",
            )
        return at
