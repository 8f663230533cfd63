"""The tangent of an object."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from undertow.trees.nodes import Cycles, children, rebuild, refill, step
from undertow.trees.packings import is_packed_type, unpack

_WIDEST_LINE = 88


class Tangent(SimpleNamespace):
    """The tangent of an object. It has the object's attribute names.

    Tangents add and subtract, and a number scales one. Entries that are None stay None.
    """

    __array_ufunc__ = None  # so that a NumPy scalar leaves the product to this class

    def __add__(self, other: Any) -> Any:
        return _combine(operator.add, self, other) if type(other) is Tangent else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return _combine(operator.sub, self, other) if type(other) is Tangent else NotImplemented

    def __radd__(self, other: Any) -> Any:  # `sum` starts from 0
        return self * 1 if type(other) is int and other == 0 else NotImplemented

    def __neg__(self) -> Any:
        return _combine(operator.neg, self)

    def __mul__(self, factor: Any) -> Any:
        return _combine(lambda x: x * factor, self) if _is_number(factor) else NotImplemented

    def __truediv__(self, divisor: Any) -> Any:
        return _combine(lambda x: x / divisor, self) if _is_number(divisor) else NotImplemented

    __rmul__ = __mul__

    @reprlib.recursive_repr("Tangent(...)")
    def __repr__(self) -> str:
        entries = [_entry(name, value) for name, value in vars(self).items()]
        line = f"Tangent({', '.join(entries)})"
        if len(line) <= _WIDEST_LINE and "\n" not in line:
            return line
        body = "".join(f"\n{entry}," for entry in entries).replace("\n", "\n    ")
        return f"Tangent({body}\n)"


def _entry(name: str, value: Any) -> str:
    # The later rows of an array line up under its first.
    indent = " " * (len(name) + 1) if isinstance(value, np.ndarray) else ""
    return f"{name}={value!r}".replace("\n", f"\n{indent}")


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.number | np.ndarray) and not np.ndim(x)


def _outline(x: Any) -> Any:
    parts = children(x)
    return None if x is None else np.shape(x) if parts is None else set(parts)


def _are_alike(first: Any, other: Any) -> bool:
    if is_packed_type(first.__class__) and (found := unpack(first)):
        return found[0].tangent_parts(other) is not None
    return bool(_outline(first) == _outline(other))


def _combine(function: Callable[..., Any], *tangents: Tangent) -> Any:
    cycles = Cycles()

    def visit(path: str, first: Any, *others: Any) -> Any:
        if not all(_are_alike(first, other) for other in others):
            raise TypeError(f"these tangents belong to different primals: they differ at {path}")
        if is_packed_type(first.__class__) and (found := unpack(first)):
            packing, numbers = found  # its own operators would change the pattern
            theirs: Any = map(packing.tangent_parts, others)
            return packing.build(list(map(function, numbers, *theirs)))
        parts = children(first)
        if parts is None:
            return None if first is None else function(first, *others)
        if (image := cycles.image(first)) is not None:
            return image
        image, their_parts = rebuild(first, {}), [children(other) or {} for other in others]
        with cycles.visiting(first, image):
            for key, part in parts.items():
                parts[key] = visit(path + step(first, key), part, *(p[key] for p in their_parts))
        return rebuild(first, parts) if isinstance(first, tuple) else refill(image, parts)

    return visit("tangent", *tangents)
