"""Where the neighbours of a point are. The way to them is the same in every call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Offset(NamedTuple):
    """The way to a neighbour. Each number moves by its step times a factor from 0.5 to 1.5."""

    relative: float  # the step of most numbers, over their size
    absolute: float  # the step of those that are zero
    zero: float = 0.0  # the largest size that counts as zero
    phase: float = 0.0  # picks the factors
    flips: float = 0.0  # the share of the numbers that move the other way. -1 is the negative ones.
    is_extended: bool = False  # whether to compute there in extended precision

    def along(self, step: Offset) -> Offset:
        """For a direction, whose own steps are 1 or -1."""
        return Offset(self[0] * step[0], self[1] * step[1], *self[2:])

    def times(self, factor: float) -> Offset:
        return Offset(self[0] * factor, self[1] * factor, *self[2:])


def scattered(shape: Sequence[Any], phase: Any, arange: Any) -> Any:
    """Numbers from 0 to 1 that keep well apart, with no pattern that a program could share."""
    turns = (arange(math.prod(shape)).reshape(shape) if shape else 0) * 0.6180339887498949 + phase
    jitter = 1009.7 * (turns - np.floor(turns) + 0.3) ** 2
    turns = turns + 0.1 * (jitter - np.floor(jitter))
    return turns - np.floor(turns)


def displaced(x: Any, offset: Sequence[Any], salt: Any, arange: Any = np.arange) -> Any:
    """A number or an array at a neighbour. With an `arange` that is traced, it may be too."""
    relative, absolute, zero, phase, flips, _ = offset
    chance = scattered(x.shape, phase + salt * 0.7548776662466927, arange)
    is_flipped = (64 * chance - np.floor(64 * chance) < flips) | (x * flips > 0) & (flips < 0)
    factor = np.where(is_flipped, -1, 1) * (0.5 + chance)
    step = np.where(abs(x) <= zero, absolute, relative * abs(x)) * factor
    moved = np.where(np.isfinite(x), x + step, x).astype(x.dtype)
    return moved if isinstance(x, np.ndarray) else moved[()]
