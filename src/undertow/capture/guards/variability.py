"""Decides which integers and lengths are constants of a program, and which are its inputs."""

from __future__ import annotations

from collections.abc import Hashable


class Variability:
    """Remembers integers and lengths from one staging to the next, to see which of them change."""

    def __init__(self) -> None:
        self.seen: dict[Hashable, Hashable] = {}
        self.changing: set[Hashable] = set()

    def changes(self, path: Hashable, value: Hashable) -> bool:
        if self.seen.setdefault(path, value) != value:
            self.changing.add(path)
        return path in self.changing


class NothingVaries(Variability):
    def changes(self, path: Hashable, value: Hashable) -> bool:
        return False
