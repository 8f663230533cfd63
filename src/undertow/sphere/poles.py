"""Dated directions, checked and put in one order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from undertow.sphere.checks import InputError, some
from undertow.sphere.geometry import Array, half_turn, to_vectors

MAX_POLES = 10_000
RANGES = {
    "age": (-1e12, 1e12),
    "age_low": (-1e12, 1e12),
    "age_high": (-1e12, 1e12),
    "age_sigma": (0, 1e12),
    "lat": (-90, 90),
    "lon": (-360, 360),
    "a95": (0.001, 180),
    "kappa": (1e-6, 1e11),
}


@dataclass(frozen=True, eq=False)
class Poles:
    """Directions in order of age. `kappa` and the bounds of age are None if none were given."""

    age: Array
    lat: Array
    lon: Array
    kappa: Array | None
    age_low: Array | None = None
    age_high: Array | None = None
    inverted: Array | None = None  # marks those that were given with the other polarity

    @property
    def vectors(self) -> Array:
        return to_vectors(self.lat, self.lon)

    @property
    def precision(self) -> Array:
        return np.ones(len(self.age)) if self.kappa is None else self.kappa

    @property
    def age_bounds(self) -> Array:
        return np.array([self.age if b is None else b for b in (self.age_low, self.age_high)])

    def in_order(self) -> Poles:
        given = {name: values for name, values in vars(self).items() if values is not None}
        order = np.lexsort([*given.values()][::-1])
        return replace(self, **{name: values[order] for name, values in given.items()})

    def gaps(self, span: tuple[float, float]) -> Array:
        """Rows of two ages, between which no pole lies for unusually long."""
        edges = np.unique([*self.age, *span])
        longest = (span[1] - span[0]) * np.clip(6 / len(edges), 0.05, 0.2)
        gaps: Array = np.column_stack([edges[:-1], edges[1:]])[np.diff(edges) > longest]
        return gaps


def fault(quantity: str, value: float) -> str | None:
    """Why a value is impossible, if it is."""
    low, high = RANGES[quantity]
    if low <= value <= high:
        return None
    if quantity == "a95" and value == 0:
        return "is 0, which would give this pole infinite weight"
    if not np.isfinite(value):
        return f"is {value}, which is not a finite number"
    return f"is {value:.10g}, outside the range {low:g} to {high:g}"


def refuse(faults: Sequence[str], fix: str) -> None:
    if faults:
        raise InputError("Some values cannot be used:\n  " + some(faults, "\n  "), fix)


def require_size(count: int) -> None:
    if count > MAX_POLES:
        raise InputError(
            f"There are more than {MAX_POLES:,} poles, which is the limit.",
            "select fewer, or average the poles of similar age.",
        )


def make_poles(**given: ArrayLike | None) -> Poles:
    """Poles from `age`, `lat`, `lon`, `age_low`, `age_high`, and `a95` or `kappa`, which may be one
    number for all."""
    columns = {name: _floats(name, values) for name, values in given.items() if values is not None}
    if "a95" in columns and "kappa" in columns:
        raise InputError("Both a95 and kappa are given.", "give one; kappa is (140 / a95)².")
    count = columns["age"].size
    require_size(count)
    for name, values in columns.items():
        if name in ("a95", "kappa") and values.ndim == 0:
            columns[name] = np.full(count, values)
        elif values.shape != (count,):
            raise InputError(
                f"{name} has shape {values.shape}, and there are {count} ages.",
                "give flat lists with one value for each pole.",
            )
    faults = [
        f"{name}[{index}] {why}"
        for name, values in columns.items()
        for index, value in enumerate(values)
        if (why := fault(name, value))
    ]
    refuse(faults, "correct these poles or leave them out.")
    age, lat = columns["age"], columns["lat"]
    low, high = _bounds(age, columns.get("age_low"), columns.get("age_high"))
    if (ages := len(np.unique(age))) < 3:
        raise InputError(
            f"A path needs poles of at least 3 different ages, and these have {ages}.",
            "add poles, or select more rows.",
        )
    # Training amplifies the last bit, so the same poles must give the same numbers in any
    # order and with either convention for longitude. Adding 0 turns -0.0 into 0.0.
    lon = np.round(half_turn(columns["lon"]), 9) + 0.0
    kappa = (140 / columns["a95"]) ** 2 if "a95" in columns else columns.get("kappa")
    return Poles(age, lat, lon, kappa, low, high).in_order()


def bounds_fault(age: float, *bounds: float) -> str | None:
    """Why an age does not suit its bounds, if it does not. They may come in either order."""
    if min(bounds) <= age <= max(bounds):
        return None
    return f"is {age:.10g}, outside its bounds {min(bounds):.10g} to {max(bounds):.10g}"


def _bounds(age: Array, low: Array | None, high: Array | None) -> tuple[Array | None, Array | None]:
    if low is None and high is None:
        return None, None
    if low is None or high is None:
        raise InputError("Only one of age_low and age_high is given.", "give both, or neither.")
    faults = enumerate(map(bounds_fault, age, low, high))
    refuse(
        [f"age[{index}] {why}" for index, why in faults if why],
        "give the youngest and the oldest possible age, not their distances from the age.",
    )
    return np.minimum(low, high), np.maximum(low, high)


def _floats(name: str, values: ArrayLike) -> Array:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not numeric: {error}.", "give a list of numbers.") from None
