"""Everything that decides a fit, and the defaults that are read from the data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from undertow.sphere.checks import InputError, require_choice, require_count, require_number
from undertow.sphere.geometry import angle_between
from undertow.sphere.penalties import Penalty
from undertow.sphere.poles import Poles
from undertow.sphere.regressors import Network, Regressor

ADJOINTS = ("auto", "discrete", "forward", "gauss", "interpolating", "quadrature", "backsolve")
METHODS = ("Tsit5", "RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA")  # those with a tolerance
MAX_TURNS = 200
COUNTS = {
    "starts": (1, 1_000),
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

    regressor: Regressor = field(default_factory=Network)
    penalties: tuple[Penalty, ...] = (Penalty(),)
    span: tuple[float, float] | None = None
    max_speed: float | None = None
    start: tuple[float, float] | None = None
    weighting: str = "equal"
    logarithmic: bool = False
    segments: int | None = None
    starts: int = 2
    folds: int = 5
    grid: tuple[float, ...] | None = None
    resamples: int | None = None
    pretrain_steps: int = 0
    adam_steps: int = 2000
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
            require_count(name, getattr(self, name), low, high)
        if self.resamples is not None:
            require_count("resamples", self.resamples, 0, 1_000)
        if self.resamples == 1:
            raise InputError("One resampled fit has no spread.", "ask for 0, or for 20 or more.")
        if self.segments is not None:
            require_count("segments", self.segments, 1, 100)
        if self.max_speed is not None:
            require_number("The maximum speed", self.max_speed, 1e-15, 1e15)
        if self.start is not None:
            require_number("The start's latitude", self.start[0], -90, 90)
            require_number("The start's longitude", self.start[1], -360, 360)
        for end in self.span or ():
            require_number("An end of the span", end, -1e12, 1e12)
        require_number("learning_rate", self.learning_rate, 1e-12, 1)
        require_number("stall", self.stall, 0, 1)
        require_number("tolerance", self.tolerance, 1e-13, 1e-2)
        require_choice("weighting", self.weighting, ("equal", "time"))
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
        if is_analytic and not hasattr(self.regressor, "slope"):
            raise InputError(
                "This regressor has no analytic derivative.",
                "use a spline, or the derivative 'forward'.",
            )


def completed(settings: Settings, poles: Poles) -> Settings:
    """The settings with every open choice made, except for the cross-validated weight."""
    first, last = float(poles.age[0]), float(poles.age[-1])
    low, high = span = settings.span or (first, last)
    if low > first or high < last:
        raise InputError(
            f"The span is {low:g} to {high:g}, but the ages run from {first:g} to {last:g}.",
            "widen the span, or leave out the poles beyond it.",
        )
    for penalty in settings.penalties:
        for node in penalty.nodes if isinstance(penalty.nodes, tuple) else ():
            require_number("A node's age", node, low, high)
    if settings.resamples and poles.kappa is None:
        raise InputError(
            "Resampling needs the precision of each pole.", "give a95, or ask for no resamples."
        )
    if settings.resamples is None:
        settings = replace(settings, resamples=0 if poles.kappa is None else 100)
    travel = _travel(poles)
    speed = settings.max_speed or float(f"{5 * travel / (last - first):.2g}")
    if speed * (high - low) > 360 * MAX_TURNS:
        raise InputError(
            f"At up to {speed:g}° per unit of age, the path could circle the globe more than "
            f"{MAX_TURNS} times, which is the limit.",
            "lower the maximum speed, or shorten the span.",
        )
    segments = settings.segments or (1 if travel < 360 else min(100, round(travel / 90)))
    settings = replace(settings, span=span, max_speed=speed, segments=segments)
    if not settings.is_cross_validated:
        return settings
    if settings.folds > len(poles.age):
        raise InputError(
            f"Cross-validation in {settings.folds} folds needs as many poles, "
            f"and there are {len(poles.age)}.",
            "use fewer folds, or give the penalty's weight.",
        )
    grid = settings.grid or _grid(settings, poles, np.radians(travel), high - low)
    return replace(settings, grid=tuple(sorted(set(grid))))


def _travel(poles: Poles) -> float:
    """Roughly how many degrees the path covers: the distance along means of neighbouring poles."""
    count = len(poles.age)
    groups = np.array_split(poles.vectors, max(3, round(count**0.5)))
    means = np.array([group.mean(axis=0) for group in groups])
    between = float(np.sum(angle_between(means[:-1], means[1:])))
    return max(5.0, between * len(means) / (len(means) - 1))


def _grid(settings: Settings, poles: Poles, travel: float, length: float) -> tuple[float, ...]:
    """Weights that span stiff to loose paths, whatever the units of age and the scatter."""
    penalty = next(penalty for penalty in settings.penalties if penalty.weight is None)
    vectors, kappa = poles.vectors, poles.precision
    gaps = np.sum(np.diff(vectors, axis=0) ** 2, axis=1) / 2
    misfit = max(np.mean(gaps / (1 / kappa[:-1] + 1 / kappa[1:])), 1e-8 * kappa.mean()) / length
    # The weight at which a typical L, or its reversal over the span, costs as much as the scatter.
    typical = travel / length ** (penalty.order + 1)
    balance = misfit / (length * typical**penalty.power)
    stiffest, loosest = (0.5, -3) if penalty.order == 0 else (0, -2 - 1.5 * penalty.power)
    return tuple(float(f"{weight:.2g}") for weight in balance * np.logspace(loosest, stiffest, 8))
