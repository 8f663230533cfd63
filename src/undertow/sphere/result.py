"""What `fit` and `load` return: a fitted path, with its table and its files."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from undertow.sphere import columns, storage
from undertow.sphere.fitted import FittedPath
from undertow.sphere.geometry import Array
from undertow.sphere.posterior import Paths
from undertow.sphere.regressors import Regressor
from undertow.sphere.report import Report


class Fit(FittedPath):
    """What `fit` and `load` return. Angles are in degrees, and speeds are per unit of age."""

    def __repr__(self) -> str:
        return f"<Fit of {len(self.poles.age)} poles, loss {self.loss:.6g}>"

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
        return columns.tabulate(self, self._checked(ages).ravel(), site, pole)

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
        from undertow.sphere import output  # here, since it needs the extra

        report = Report(title, age_unit, plot_format, true_rate, step, site, pole, centre)
        return output.save(self, Path(folder), overwrite, report)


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


def load(path: str | os.PathLike[str], *, regressor: Regressor | None = None) -> Fit:
    """A saved fit, from its folder or its fit.json. Pass a `regressor` of your own again."""
    return Fit(**vars(storage.read(path, regressor)))
