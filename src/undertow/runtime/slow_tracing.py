"""Tells the user, once for each function, that tracing is what makes its calls slow."""

from __future__ import annotations

import warnings

from undertow.errors import CheckFailed, SlowTracingWarning
from undertow.tracing.signals import CannotStage

LEAST_SECONDS = 0.01
CALLS_IN_A_ROW = 3  # since the first ones also stage and compile the parts


class SlowTracing:
    def __init__(self) -> None:
        self.slow_calls = 0

    def note(self, tracing: float, whole: float, failure: BaseException | None) -> None:
        """Takes the seconds of one call, and why it was not compiled."""
        if self.slow_calls == CALLS_IN_A_ROW:
            return
        if tracing < max(LEAST_SECONDS, whole / 2):
            self.slow_calls = 0
            return
        self.slow_calls += 1
        if self.slow_calls < CALLS_IN_A_ROW:
            return
        cause, location = "its arguments keep changing their types or structure", None
        if isinstance(failure, CannotStage):
            cause, location = failure.refusal.cause, failure.refusal.location
        elif isinstance(failure, CheckFailed):
            cause, location = failure.reason, failure.location
        elif failure is not None:
            cause = f"staging it raised {failure!r}"
        message = (
            f"tracing takes {tracing * 1e3:.0f} of this call's {whole * 1e3:.0f} ms, as the "
            f"function is not compiled: {cause}. undertow.explain tells more."
        )
        place = (location.code.co_filename, location.line) if location else ("<unknown>", 0)
        warnings.warn_explicit(message, SlowTracingWarning, *place)
