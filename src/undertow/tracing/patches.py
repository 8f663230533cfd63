"""Keeps undertow's own formulas on the real NumPy and `math`, whatever a user has patched."""

from __future__ import annotations

import math
import operator
import sys
from types import ModuleType

import numpy as np

from undertow.errors import is_ours


def _copy(module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy


_REAL = {module: _copy(module) for module in (np, np.linalg, math)}
_FIRST = {module: dict(vars(module)) for module in _REAL}
vars(_REAL[np])["linalg"] = _REAL[np.linalg]


def ignore_patches() -> None:
    """The derivative of `np.sin` is written with `np.cos`, and must not follow a mock of that."""
    if all(
        all(map(operator.is_, first.values(), map(vars(module).get, first)))
        for module, first in _FIRST.items()
    ):
        return
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        if is_ours(names.get("__file__") or ""):
            for name in ("np", "math"):
                if type(names.get(name)) is ModuleType:
                    names[name] = _REAL.get(names[name], names[name])
