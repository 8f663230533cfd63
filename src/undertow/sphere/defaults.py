"""The settings that are read from the data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from undertow.sphere.checks import InputError, require_number
from undertow.sphere.penalties import with_nodes
from undertow.sphere.poles import Poles
from undertow.sphere.posterior import Posterior, spread
from undertow.sphere.regressors import Spline
from undertow.sphere.settings import Settings

MAX_TURNS = 200


def checked_span(settings: Settings, poles: Poles) -> tuple[float, float]:
    """The span, once it is clear that the settings suit the poles."""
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
    if settings.max_speed and settings.max_speed * (high - low) > 360 * MAX_TURNS:
        raise InputError(
            f"At up to {settings.max_speed:g}° per unit of age, the path could circle the globe "
            f"more than {MAX_TURNS} times, which is the limit.",
            "lower the maximum speed, or shorten the span.",
        )
    if settings.is_cross_validated and settings.folds and settings.folds > len(poles.age):
        raise InputError(
            f"Cross-validation in {settings.folds} folds needs as many poles, "
            f"and there are {len(poles.age)}.",
            "use fewer folds, or give the penalty's weight.",
        )
    return span


def completed(settings: Settings, poles: Poles, posterior: Posterior) -> Settings:
    """The settings with every open choice made, except for the cross-validated weight."""
    low, high = span = checked_span(settings, poles)
    speeds = np.linalg.norm(posterior.centre.rotations(np.linspace(*span, 1000))[1][0], axis=1)
    travel = max(5.0, speeds.mean() * (high - low))
    top = max(speeds.max(), travel / (high - low))
    # What it adds to the loss to miss one pole by one standard error.
    one_error = poles.precision.mean() / posterior.corrected.precision.sum() / (high - low) / 2
    regressor = settings.regressor or _spline(poles, span, travel)
    # From a good guess a spline has no local minima to escape, and needs Adam only to draw nodes.
    is_easy = isinstance(regressor, Spline)
    is_random = any(penalty.sampling != "gauss" for penalty in settings.penalties)
    defaults: dict[str, Any] = {
        "span": span,
        "regressor": regressor,
        "max_speed": float(f"{10 * top:.2g}"),
        "spin_weight": float(f"{one_error / np.radians(top) ** 2:.2g}"),
        "segments": 1,
        "starts": 1 if is_easy else 2,
        "folds": min(5, len(poles.age)),
        "resamples": 100,
        "adam_steps": 0 if is_easy and not is_random else 2000,
    }
    settings = replace(
        settings,
        penalties=tuple(with_nodes(penalty, regressor, span) for penalty in settings.penalties),
        **{name: value for name, value in defaults.items() if getattr(settings, name) is None},
    )
    if not settings.is_cross_validated:
        return settings
    grid = settings.grid or _grid(settings, poles, np.radians(travel), high - low)
    return replace(settings, grid=tuple(sorted(set(grid))))


def _spline(poles: Poles, span: tuple[float, float], travel: float) -> Spline:
    """One with more knots than the penalty will let it use."""
    points = int(max(np.clip(len(np.unique(poles.age)) / 2, 30, 60), min(travel / 45, 150)))
    return Spline(points, tuple(np.interp(spread(poles.age, span, points - 2), span, (-1, 1))))


def _grid(settings: Settings, poles: Poles, travel: float, length: float) -> tuple[float, ...]:
    """Weights that span stiff to loose paths, whatever the units of age and the scatter."""
    penalty = next(penalty for penalty in settings.penalties if penalty.weight is None)
    vectors, kappa = poles.vectors, poles.precision
    gaps = np.sum(np.diff(vectors, axis=0) ** 2, axis=1) / 2
    misfit = max(np.mean(gaps / (1 / kappa[:-1] + 1 / kappa[1:])), 1e-8 * kappa.mean()) / length
    # The weight at which a typical L, or its reversal over the span, costs as much as the scatter.
    typical = travel / length ** (penalty.order + 1)
    balance = misfit / (length * typical**penalty.power)
    stiffest, loosest = (0.5, -3) if penalty.order == 0 else (-0.7, -2.7 - 1.5 * penalty.power)
    return tuple(float(f"{weight:.2g}") for weight in balance * np.logspace(loosest, stiffest, 8))
