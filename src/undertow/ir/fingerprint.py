"""A key that is equal for two straight-line functions exactly when they compute alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from undertow.ir.nodes import Function


def _attribute(x: Any) -> Any:
    return (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else (type(x), x)


def fingerprint(function: Function) -> Hashable:
    """Equal constants are one object, and so stand for themselves."""
    numbers = {value: number for number, value in enumerate(function.values())}
    ops = tuple(
        (
            op.primitive,
            *[numbers.get(x, x) for x in op.operands],
            *[(name, _attribute(x)) for name, x in op.attributes.items()],
        )
        for op in function.ops
    )
    types = tuple(value.type for value in numbers)
    return ops, types, tuple(numbers.get(x, x) for x in function.results)
