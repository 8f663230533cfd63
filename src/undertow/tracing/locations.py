"""Finds the user's line that is being captured."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from undertow.errors import Location, is_installed, is_ours
from undertow.ir.builder import Builder
from undertow.ir.origins import Activation, Within


def as_outermost(function: Any, args: Any, kwargs: Any) -> Any:
    """Marks the outermost frame in which to look for the user's line."""
    return function(*args, **kwargs)


def running_lines() -> tuple[Location | None, Location | None]:
    """The innermost line of the user's own, and that of the library which it has called."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None and frame.f_code is not as_outermost.__code__:
        filename = frame.f_code.co_filename
        if not is_ours(filename):
            if filename.startswith("<"):  # a module may generate code
                filename = frame.f_globals.get("__file__") or filename
            if not (is_installed(filename) or is_ours(filename)):
                return Location(frame.f_code, frame.f_lasti), library
            library = library or Location(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return None, library


def user_location() -> Location | None:
    own, library = running_lines()
    return own or library


class LocatingBuilder(Builder):
    activations: tuple[Activation, ...] = ()
    _numbers = itertools.count()

    def locate(self) -> Location | None:
        if self.location or not (location := user_location()):
            return self.location
        if self.activations:
            location = Within(*location)
            location.activations = self.activations
        return location

    @contextlib.contextmanager
    def activation(self, code: CodeType) -> Iterator[None]:
        outer = self.activations
        self.activations = (*outer, (code, next(self._numbers)))
        try:
            yield
        finally:
            self.activations = outer
