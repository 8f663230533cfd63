"""Tracers for values that are made of real numbers: complex, sparse and labelled ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from undertow.tracing.registry import compose
from undertow.tracing.trace import current
from undertow.tracing.tracers import ArrayTracer, Tracer, c_layout, is_traced, lift
from undertow.trees import Packing, unpack
from undertow.trees.packings import is_packed_type

_INTERNAL = ("data", "value", "parts", "rows", "packing", "original", "pairs", "kind")


class Composite(Tracer):
    """It has no IR value of its own. Its parts are real tracers, or plain data."""

    __slots__ = ("original", "parts")

    def __init__(self, *parts: Any) -> None:
        self.parts, self.trace_of = parts, current()
        self.original: Any = None  # the plain object that it stands for, in a concrete trace

    @property
    def packing(self) -> Packing:
        raise NotImplementedError

    def example(self) -> Any:
        """A plain object of the same type, dtype and number of dimensions."""
        raise NotImplementedError

    @property
    def rows(self) -> tuple[Any, Callable[[Any], Any]] | None:
        """The length and a getter, if iterating over it can be a compiled loop."""
        return None

    @property
    def has_identity(self) -> bool:
        """Whether it changes in place, so that no other can stand for it where paths join."""
        return False

    def attribute(self, name: str) -> Any:
        """What the user's code reads, which is none of the tracer's own attributes."""
        return self.__getattr__(name) if name in _INTERNAL else getattr(self, name)

    def __unpacked__(self) -> tuple[Packing, tuple[Any, ...]]:
        return self.packing, self.parts

    def __repr__(self) -> str:
        return "<traced value>" if self.trace_of.peek(self) is None else self._as_text(repr)

    @property
    def value(self) -> NoReturn:
        raise TypeError(f"real numbers are needed here, not {self.packing}")

    def data(self) -> Any:
        parts = [part.data() if is_traced(part) else part for part in self.parts]
        return None if any(part is None for part in parts) else self.packing.restore(parts)

    def __copy__(self) -> Any:
        return self.copy()


def plain_if_passive(x: Any) -> Any:
    """A real sparse matrix or pandas object can do more than its tracer, so it is preferred."""
    if not (isinstance(x, Composite) and is_packed_type(x.__class__)):
        return x
    data = x.data()
    return x if data is None else data.copy()


def as_constant(x: Any) -> Any:
    """A tracer for a copy of a plain complex array, sparse matrix or pandas object, else None."""
    found = unpack(x)
    if found is None or any(part is None for part in found[1]):
        return None
    return compose(found[0], [_constant_part(part) for part in found[1]])


def _constant_part(part: Any) -> Any:
    if type(part) is not np.ndarray:
        return part
    if part.dtype.kind not in "biuf":
        return part if (tracer := as_constant(part)) is None else tracer
    return ArrayTracer(lift(part), c_layout(part.shape) if part.flags.c_contiguous else None)
