"""How a fit is to be shown: the options of `Fit.save`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from undertow.sphere.checks import InputError, require_choice, require_number, require_place
from undertow.sphere.geometry import Array

PLOT_FORMATS = ("png", "pdf", "svg")
POLES = ("north", "south")
MAX_STEPS = 10_000


@dataclass(frozen=True, eq=False)
class Report:
    title: str = ""
    age_unit: str = "Ma"
    plot_format: str = "png"
    true_rate: ArrayLike | None = None
    step: float | None = None
    site: tuple[float, float] | None = None
    pole: str | None = None
    centre: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        require_choice("The plot format", self.plot_format, PLOT_FORMATS)
        if self.step is not None:
            require_number("The step", self.step, 1e-12, 1e12)
        for name, place in ("The site", self.site), ("The centre", self.centre):
            if place is not None:
                require_place(name, place)

    def ages(self, ages: Array) -> Array:
        """The multiples of the step within the range of `ages`, or those if there is no step."""
        if self.step is None:
            return ages
        low, high = ages.min(), ages.max()
        first, last = np.ceil(low / self.step - 1e-9), np.floor(high / self.step + 1e-9)
        if not 0 <= last - first <= MAX_STEPS:
            raise InputError(
                f"A step of {self.step:g} gives {last - first + 1:,.0f} ages "
                f"from {low:g} to {high:g}.",
                f"choose one that gives from 1 to {MAX_STEPS:,}.",
            )
        multiples: Array = np.clip(np.arange(first, last + 1) * self.step, low, high) + 0.0
        return multiples
