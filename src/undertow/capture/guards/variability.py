"""Decides which integers and lengths are constants of a program, and which are its inputs."""

from __future__ import annotations

import math
from collections.abc import Hashable

LARGE = 1024  # elements, from which constant lengths make for much quicker code
LEAP = 4


class Variability:
    """Remembers integers and lengths from one staging to the next, to see which of them change."""

    def __init__(self) -> None:
        self.seen: dict[Hashable, Hashable] = {}
        self.changing: set[Hashable] = set()
        self.largest: dict[Hashable, int] = {}  # for each array, its elements

    def changes(self, path: Hashable, value: Hashable) -> bool:
        if self.seen.setdefault(path, value) != value:
            self.changing.add(path)
        return path in self.changing

    def lengths_change(self, path: tuple[Hashable, ...], shape: tuple[int, ...]) -> list[bool]:
        """An array far larger than before starts afresh, as after a trial on a small one."""
        size = math.prod(shape)
        if size >= max(LARGE, LEAP * self.largest.get(path, 0)):
            for axis in range(len(shape)):
                self.seen.pop((*path, axis), None)
                self.changing.discard((*path, axis))
        self.largest[path] = max(size, self.largest.get(path, 0))
        return [self.changes((*path, axis), n) for axis, n in enumerate(shape)]


class NothingVaries(Variability):
    def changes(self, path: Hashable, value: Hashable) -> bool:
        return False
