"""An array moved round its axes. A kernel reads it from its source, so it is never copied."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir.nodes import Primitive, Trait

_MATRIX = np.sin(np.arange(1.0, 13.0) ** 2).reshape(3, 4)


def _roll(array: Any, before: tuple[int, ...]) -> Any:
    return np.ascontiguousarray(np.roll(array, before, range(array.ndim)))


# `np.roll`, with a shift for each axis that is less than its length either way.
rolled: Primitive = Primitive(
    "rolled",
    _roll,
    lambda array, before: array.type,
    cheap=True,
    jvp=lambda out, operands, tangents, before: rolled(tangents[0], before=before),
    transpose=lambda cotangent, index, operands, before: rolled(
        cotangent, before=tuple(-k for k in before)
    ),
    traits=Trait.EXACT | Trait.ONLY_ADDS,
    cases=[(_MATRIX, {"before": (1, -2)}), (_MATRIX[0], {"before": (-1,)})],
)
