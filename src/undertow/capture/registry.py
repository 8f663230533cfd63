"""What to run in place of a callable when its arguments are traced."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


class Applies(enum.Enum):
    TO_TRACERS = enum.auto()  # plain arguments go to the original
    WHEN_STAGING = enum.auto()  # also to plain arguments: it makes arrays, or iterates
    WITHOUT_VALUES = enum.auto()  # has no derivative, so the original serves when values exist
    ALWAYS = enum.auto()


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    applies: Applies
    runs_user_code: bool  # so its exceptions are the user's own


class Registry:
    def __init__(self) -> None:
        self.entries: dict[Any, Entry] = {}

    def get(self, target: Any) -> Entry | None:
        try:
            return self.entries.get(target)
        except TypeError:  # an unhashable callable
            return None

    def register(
        self, *targets: Any, applies: Applies = Applies.TO_TRACERS, runs_user_code: bool = False
    ) -> Callable[[_F], _F]:
        def decorate(function: _F) -> _F:
            self.entries.update(dict.fromkeys(targets, Entry(function, applies, runs_user_code)))
            return function

        return decorate


REGISTRY = Registry()

# An overlay is NumPy code that runs on tracers. It may return NotImplemented, to pass the
# call on to the original if every argument is a constant.
overlay = REGISTRY.register
