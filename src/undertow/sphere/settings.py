"""Everything that decides a fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undertow.sphere.checks import (
    InputError,
    require_choice,
    require_count,
    require_number,
    require_place,
)
from undertow.sphere.penalties import Penalty
from undertow.sphere.regressors import Regressor

ADJOINTS = ("auto", "discrete", "forward", "gauss", "interpolating", "quadrature", "backsolve")
METHODS = ("Tsit5", "RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA")  # those with a tolerance
POLARITIES = ("auto", "keep")
COUNTS = {
    "segments": (1, 100),
    "starts": (1, 1_000),
    "resamples": (0, 1_000),
    "folds": (2, 100),
    "pretrain_steps": (0, 1_000_000),
    "adam_steps": (0, 1_000_000),
    "lbfgs_steps": (0, 1_000_000),
    "refit_steps": (1, 1_000_000),
    "seed": (0, 2**63),
}


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `fit`. None means that the value is chosen from the data."""

    regressor: Regressor | None = None
    penalties: tuple[Penalty, ...] = (Penalty(),)
    span: tuple[float, float] | None = None
    max_speed: float | None = None
    spin_weight: float | None = None
    start: tuple[float, float] | None = None
    weighting: str = "equal"
    logarithmic: bool = False
    polarity: str = "auto"
    segments: int | None = None
    starts: int | None = None
    folds: int | None = None
    grid: tuple[float, ...] | None = None
    resamples: int | None = None
    pretrain_steps: int = 0
    adam_steps: int | None = None
    lbfgs_steps: int = 2000
    refit_steps: int = 300
    learning_rate: float = 1e-3
    stall: float = 1e-5
    method: str = "Tsit5"
    tolerance: float = 1e-6
    adjoint: str = "discrete"  # a descent wants the gradient of the loss as it is computed
    vjp: Any = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        given: Any = self.penalties
        object.__setattr__(self, "penalties", (given,) if isinstance(given, Penalty) else (*given,))
        for name in "span", "start", "grid":
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(np.ravel(values).astype(float).tolist()))
                if name != "grid" and len(getattr(self, name)) != 2:
                    raise InputError(f"{name} is {values!r}.", "give two numbers.")
        for name, (low, high) in COUNTS.items():
            if (count := getattr(self, name)) is not None or getattr(Settings, name) is not None:
                require_count(name, count, low, high)
        if self.max_speed is not None:
            require_number("The maximum speed", self.max_speed, 1e-15, 1e15)
        if self.spin_weight is not None:
            require_number("spin_weight", self.spin_weight, 0, 1e300)
        if self.start is not None:
            require_place("The start", self.start)
        for end in self.span or ():
            require_number("An end of the span", end, -1e12, 1e12)
        require_number("learning_rate", self.learning_rate, 1e-12, 1)
        require_number("stall", self.stall, 0, 1)
        require_number("tolerance", self.tolerance, 1e-13, 1e-2)
        require_choice("weighting", self.weighting, ("equal", "time"))
        require_choice("polarity", self.polarity, POLARITIES)
        require_choice("method", self.method, METHODS)
        require_choice("adjoint", self.adjoint, ADJOINTS)
        self._check_penalties()

    @property
    def is_cross_validated(self) -> bool:
        return any(penalty.weight is None for penalty in self.penalties)

    def with_weight(self, weight: float) -> Settings:
        """These settings, with the open penalty's weight filled in."""
        filled = [replace(p, weight=weight) if p.weight is None else p for p in self.penalties]
        return replace(self, penalties=tuple(filled), grid=None)

    def _check_penalties(self) -> None:
        if sum(penalty.weight is None for penalty in self.penalties) > 1:
            raise InputError(
                "Cross-validation chooses one weight, and several penalties have none.",
                "give a weight to all penalties but one.",
            )
        if self.grid is not None:
            if not self.is_cross_validated:
                raise InputError(
                    "There is a grid of weights to try, but no penalty without a weight.",
                    "give either the weight or the grid.",
                )
            require_count("The size of the grid", len(self.grid), 1, 100)
            for weight in self.grid:
                require_number("A weight in the grid", weight, 1e-300, 1e300)
        if self.logarithmic and self.is_cross_validated:
            raise InputError(
                "In a sum of logarithms a weight has no effect, so it cannot be cross-validated.",
                "give each penalty the weight 1.",
            )
        is_analytic = any(penalty.derivative == "analytic" for penalty in self.penalties)
        if is_analytic and self.regressor and not hasattr(self.regressor, "slope"):
            raise InputError(
                "This regressor has no analytic derivative.",
                "use a spline, or the derivative 'forward'.",
            )
