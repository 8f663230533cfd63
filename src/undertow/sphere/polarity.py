"""Poles of mixed polarity, brought to one."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from undertow.sphere.checks import some
from undertow.sphere.geometry import Array, angle_between, half_turn, to_vectors
from undertow.sphere.poles import Poles

FARTHEST_LEAP = 135  # degrees that a path is believed to cover in a gap, if the table says so


def of_one_polarity(poles: Poles, start: tuple[float, float] | None) -> Poles:
    """The poles, with antipodes in place of those that oppose their neighbours in age.

    The result has the polarity of a pinned `start`, or else that of most of the poles.
    """
    signs = _signs(poles)
    if np.all(signs > 0):
        return poles
    vote = signs.sum() if start is None else poles.vectors[0] @ to_vectors(*start)
    inverted = signs < 0 if vote >= 0 else signs > 0
    warnings.warn(
        f"The poles have mixed polarity. {inverted.sum()} of {len(signs)} were replaced by their "
        f"antipodes: those aged {some([f'{age:g}' for age in poles.age[inverted]], most=8)}. "
        'If that is wrong, use --polarity keep (polarity="keep" in Python).',
        stacklevel=3,
    )
    lat = np.where(inverted, -poles.lat, poles.lat)
    lon = np.where(inverted, half_turn(poles.lon + 180), poles.lon)
    return replace(poles, lat=lat, lon=np.round(lon, 9), inverted=inverted).in_order()


def _signs(poles: Poles) -> Array:
    """1 or -1 for each pole, so that each lies within 90° of those just before it."""
    vectors, signs = poles.vectors, np.ones(len(poles.age))
    ends_gap = np.isin(poles.age, poles.gaps((poles.age[0], poles.age[-1]))[:, 1])
    ends_gap[1:] &= np.diff(poles.age) > 0
    recent = vectors[0]
    for k in range(1, len(signs)):
        # The last pole decides if it is within 60°, since a mean lags behind a fast path.
        likeness = vectors[k] @ vectors[k - 1] * signs[k - 1]
        signs[k] = np.copysign(1, likeness if abs(likeness) > 0.5 else vectors[k] @ recent)
        recent = signs[k] * vectors[k] + (0 if ends_gap[k] else 0.7 * recent)
    # A lasting change of sign needs more than one stray pole, or a gap in which the path went far.
    for k in range(1, len(signs)):
        before, after = slice(max(k - 4, 0), k), slice(k, k + 4)
        if np.any(signs[before] == signs[k]) or np.any(signs[after] != signs[k]):
            continue
        if angle_between(vectors[k - 1], vectors[k]) > (FARTHEST_LEAP if ends_gap[k] else 120):
            continue
        if vectors[before].sum(axis=0) @ vectors[after].sum(axis=0) > 0:
            signs[k:] *= -1
        elif ends_gap[k]:
            signs[k:] *= -1
            warnings.warn(
                f"The poles on the two sides of the gap from {poles.age[k - 1]:g} to "
                f"{poles.age[k]:g} are over 90° apart, and were taken to have the same polarity. "
                "If they do not, replace those of one side by their antipodes.",
                stacklevel=4,
            )
    return signs
