"""Signs that something other than the data decided a fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from undertow.sphere.checks import some
from undertow.sphere.fitted import CrossValidation
from undertow.sphere.geometry import Array, angle_between
from undertow.sphere.poles import Poles
from undertow.sphere.regressors import Network
from undertow.sphere.result import Fit
from undertow.sphere.settings import Settings


def doubts(fit: Fit, has_hidden_corners: bool) -> Iterator[str]:
    settings, validation, poles = fit.settings, fit.cross_validation, fit.poles
    assert settings.max_speed
    rate = np.linalg.norm(fit.angular_velocity(), axis=1)
    if np.mean((rate > 0.9 * settings.max_speed) | _is_saturated(fit)) > 0.02:
        yield (
            f"The rotation is held back by the maximum speed, {settings.max_speed:g}° per unit of "
            f"age, near age {fit.ages[np.argmax(rate)]:.4g}. Raise it if that is plausible."
        )
    if validation and wants_looser(validation, poles, settings):
        yield (
            f"Cross-validation chose the smallest weight that it tried, {validation.best:g}, so "
            "the path may be too smooth. Give a grid with smaller weights."
        )
    if has_hidden_corners:
        yield "The rotation changes between the penalty's nodes, unseen by it. Use more nodes."
    opposite = poles.age[angle_between(fit.directions(poles.age), poles.vectors) > 90]
    if opposite.size:
        yield (
            f"The poles aged {some([f'{age:g}' for age in opposite], most=8)} lie more than 90° "
            "from the path. Check their polarity and their ages. If the path has missed them, use "
            "more segments."
        )


def wants_looser(validation: CrossValidation, poles: Poles, settings: Settings) -> bool:
    """Whether the smallest weight won, and still misses poles by enough to matter."""
    assert settings.span
    claimed = 0 if poles.kappa is None else 1 / np.ptp(settings.span)  # the loss that a95 implies
    scores = validation.scores.mean(axis=0)
    return bool(len(scores) > 1 and claimed / 2 < scores[0] == scores.min())


def _is_saturated(fit: Fit) -> Array | bool:
    """A network's last tanh limits each component, so along an axis it stops at 76% of the cap."""
    if not isinstance(network := fit.settings.regressor, Network):
        return False
    z = network(fit.parameters.regressor, np.linspace(-1, 1, len(fit.ages)))
    return np.asarray(np.abs(z).max(axis=1) > 0.98)
