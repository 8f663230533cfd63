"""A key that is equal for two functions exactly when they compute alike."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from undertow.ir.nodes import Function, Type, Value


def _attribute(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, x.tobytes()
    return type(x), tuple(sorted(x)) if type(x) is frozenset else x


def fingerprint(function: Function) -> Hashable:
    """Equal constants are one object, and so stand for themselves. So do callees."""
    ops = list(function.walk())
    blocks = [function, *(block for op in ops for block in op.blocks)]
    numbers = {x: k for k, x in enumerate(x for block in blocks for x in block.values())}

    def numbered(type_: Type) -> Type:
        shape = (n if type(n) is not Value else (numbers.get(n),) for n in type_.shape)
        return replace(type_, shape=tuple(shape))

    steps = tuple(
        (
            op.primitive,
            len(op.results),
            *[numbers.get(x, x) for x in op.operands],
            *[(name, _attribute(x)) for name, x in op.attributes.items()],
        )
        for op in ops
    )
    types = [x.type for x in numbers]
    frames = [(len(x.params), len(x.ops), *[numbers.get(y, y) for y in x.results]) for x in blocks]
    return steps, tuple(numbered(x) if Value in map(type, x.shape) else x for x in types), *frames
