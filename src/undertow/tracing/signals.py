"""The exceptions with which capture unwinds."""

from __future__ import annotations

import threading
from typing import Any

from undertow.errors import STAGING_FIX, Location, UnsupportedError, is_ours
from undertow.tracing.locations import running_lines


class _Raised(threading.local):
    signals: list[Signal] | None = None  # those of the running trace


raised = _Raised()


class Signal(BaseException):
    """Unwinds a capture. Not an `Exception`, so that most user code lets it through."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if raised.signals is not None:
            raised.signals.append(self)

    @property
    def was_swallowed(self) -> bool:
        """Whether the outermost frame that it reached is not undertow's."""
        last = self.__traceback__
        return last is not None and not is_ours(last.tb_frame.f_code.co_filename)


class CannotStage(Signal):
    """This code must see real values."""

    def __init__(
        self,
        cause: str,
        fix: str = STAGING_FIX,
        location: Location | None = None,
        kind: type[UnsupportedError] = UnsupportedError,
    ) -> None:
        super().__init__(cause)
        own, library = (location, None) if location else running_lines()
        self.refusal = kind(cause, fix, own or library, own and library)


class TooLong(CannotStage):
    """Not this line is at fault, but the size of all that came before it."""
