"""Errors and warnings, worded for someone who knows poles but not Python."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


class InputError(ValueError):
    """The data or the settings cannot be used. The message gives the cause and a fix."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)

    def __str__(self) -> str:
        return "{}\nFix: {}".format(*self.args)


def require_number(name: str, value: object, low: float, high: float) -> None:
    if not (isinstance(value, Real) and low <= float(value) <= high):
        raise InputError(f"{name} is {value!r}.", f"give a number from {low:g} to {high:g}.")


def require_count(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise InputError(f"{name} is {value!r}.", f"give a whole number from {low} to {high:,}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}.", f"use one of {', '.join(map(str, choices))}.")


def require_place(name: str, place: Any) -> None:
    if np.shape(place) != (2,):
        raise InputError(f"{name} is {place!r}.", "give a latitude and a longitude.")
    require_number(f"{name}'s latitude", place[0], -90, 90)
    require_number(f"{name}'s longitude", place[1], -360, 360)


def some(items: Sequence[str], separator: str = ", ", most: int = 20) -> str:
    """A list that is short enough to read."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])
