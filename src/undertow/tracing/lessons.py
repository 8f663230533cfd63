"""What a staging finds out too late. It then starts again, and knows better."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple


class Lesson(enum.Enum):
    ZEROS_ARE_FLOATS = enum.auto()  # as in `[0] * n`
    ROWS_GROW = enum.auto()
    JOINED_OBJECTS_CHANGE = enum.auto()
    TEXT_DECIDES = enum.auto()  # a string that a branch chooses is taken apart, or its truth asked


class StaysInPython(NamedTuple):
    """A list like this one went into the IR for a loop that had to be unrolled after all."""

    length: int
    item_type: type

    @staticmethod
    def of(items: Any) -> StaysInPython:
        return StaysInPython(len(items), type(next(iter(items), None)))


class GetsFloats(NamedTuple):
    """A list that starts with these integers, as from `list(range(n))`, is given floats."""

    integers: tuple[int | None, ...]

    @staticmethod
    def of(items: Any) -> GetsFloats:
        return GetsFloats(tuple(x if type(x) is int else None for x in items))
