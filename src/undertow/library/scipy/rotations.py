"""`Rotation` and `RigidTransform`. SciPy has their compiled functions a second time, in Python."""

from __future__ import annotations

import functools
import inspect

from scipy.spatial.transform import (
    _rigid_transform_cy,
    _rigid_transform_xp,
    _rotation_cy,
    _rotation_xp,
)

from undertow.tracing.registry import overlay
from undertow.tracing.trace import call

for _fast, _plain in ((_rotation_cy, _rotation_xp), (_rigid_transform_cy, _rigid_transform_xp)):
    for _name, _twin in inspect.getmembers(_plain, inspect.isfunction):
        if _twin.__module__ == _plain.__name__ and hasattr(_fast, _name):
            overlay(getattr(_fast, _name))(functools.partial(call, _twin))
