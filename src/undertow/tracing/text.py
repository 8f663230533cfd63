"""Strings that depend on run-time values."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from undertow.tracing.lessons import Lesson
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current
from undertow.tracing.tracers import ArrayTracer


class Text:
    """A string made from traced numbers. It exists only once it is printed."""

    def __init__(self, make: Callable[..., str], *parts: Any) -> None:
        self.make = make
        self.parts = [
            x.copy() if type(x) is ArrayTracer else copy.copy(x) if type(x) in (list, dict) else x
            for x in parts
        ]

    def __add__(self, other: Any) -> Text:
        return Text(str.__add__, self, other)

    def __radd__(self, other: Any) -> Text:
        return Text(str.__add__, other, self)

    def _unknown(self, *args: Any) -> Any:
        if type(self) is OneOf and current().speculates:
            current().lessons.add(Lesson.TEXT_DECIDES)
        raise CannotStage("a string made from run-time values is used, other than to print it")

    __getattr__ = __eq__ = __ne__ = __hash__ = __bool__ = __str__ = __repr__ = _unknown
    __len__ = __iter__ = __getitem__ = __contains__ = __format__ = __mul__ = __mod__ = _unknown

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str


class OneOf(Text):
    """One of several constant strings, such as a solver's status. It can also be compared."""

    def __init__(self, options: tuple[str, ...], number: Any) -> None:
        super().__init__(options.__getitem__, number)
        self.options, self.number = options, number

    def __eq__(self, other: object) -> Any:
        if type(other) is not str:
            return self._unknown() if isinstance(other, str) else False
        return other in self.options and self.number == self.options.index(other)

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    __hash__ = Text._unknown
