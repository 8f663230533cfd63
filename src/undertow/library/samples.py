"""Data for the overlays' cases, and the kinds of case beyond a plain call."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.tracing.registry import Case

# No two elements of an array are equal and none is a round number, so no case sits on a kink.
VECTOR = np.array([0.53, -1.21, 2.07, 0.82, -0.34])
OTHER = np.array([1.42, 0.27, -0.63, 1.91, 0.74])
SHORT = np.array([0.61, -1.13, 1.77])
RISING = np.array([0.13, 0.58, 1.24, 1.69, 2.85])
GAPPY = np.array([[0.53, np.nan, 2.07, -0.41], [1.42, 0.27, np.nan, 0.86]])
MATRIX = np.array([[0.54, -1.23, 2.06], [1.57, 0.32, -0.71]])
SQUARE = np.array([[2.13, -0.42, 0.31], [0.64, 1.72, -0.93], [0.22, 0.85, 1.46]])
CUBE = np.sin(np.arange(1.0, 25.0)).reshape(2, 3, 4)
MASK = np.array([True, False, True, True, False])
INDICES = np.array([3, 0, 3, 1])


class Fixed(float):
    """A float in a case that is a setting, such as a tolerance, and is not differentiated."""


class Unstaged(Case):
    """A call that needs its values, so `backend="native"` refuses it."""


class Expression(Case):
    """For what one call cannot show: source text over `target`, `np` and the named arguments."""

    def __init__(self, source: str, /, **named: Any) -> None:
        super().__init__(**named)
        self.source = source


class UnstagedExpression(Expression, Unstaged):
    """One that Python has to run."""
