"""`Rotation` and `RigidTransform`. SciPy has their compiled functions a second time, in Python."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy.spatial.transform import (
    _rigid_transform_cy,
    _rigid_transform_xp,
    _rotation_cy,
    _rotation_xp,
)

from undertow.library.numpy.creation import with_value, without_gradient
from undertow.tracing.registry import overlay
from undertow.tracing.trace import call, current


def _reduce(twin: Any, quat: Any, left: Any = None, right: Any = None) -> Any:
    """The twin takes a missing side for four ones, and breaks ties in another way."""
    if left is None and right is None:
        return quat, None, None
    current().cannot_stage("it searches a group of rotations")
    _, *best = current().on_values(_rotation_cy.reduce, quat, left=left, right=right)
    if left is not None:
        quat = call(_rotation_xp.compose_quat, np.atleast_2d(left)[best[0]], quat)
    if right is not None:
        quat = call(_rotation_xp.compose_quat, quat, np.atleast_2d(right)[best[1]])
    return quat, *best


def _angles(twin: Any, *args: Any, **options: Any) -> Any:
    """The twin makes half a turn negative, where the compiled function keeps its sign."""
    angles = call(twin, *args, **options)
    in_degrees = inspect.signature(twin).bind(*args, **options).arguments.get("degrees")
    is_less = np.abs(without_gradient(angles)) < (180 if in_degrees else np.pi) * (1 - 1e-12)
    if current().assume(np.all(is_less), "an angle is half a turn"):
        return angles
    real = getattr(_rotation_cy, twin.__name__)
    return with_value(angles, np.asarray(current().on_values(real, *args, **options)))


_MENDED = {"reduce": _reduce, "as_euler": _angles, "as_davenport": _angles}

for _fast, _plain in ((_rotation_cy, _rotation_xp), (_rigid_transform_cy, _rigid_transform_xp)):
    for _name, _twin in inspect.getmembers(_plain, inspect.isfunction):
        if _twin.__module__ == _plain.__name__ and hasattr(_fast, _name):
            overlay(getattr(_fast, _name))(functools.partial(_MENDED.get(_name, call), _twin))
