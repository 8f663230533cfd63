"""Keeps undertow's own frames out of the tracebacks that users read."""

from __future__ import annotations

import os
from types import TracebackType

from undertow.capture.trace import is_ours

SHOW_ALL = bool(os.environ.get("UNDERTOW_VERIFY"))


def hide_own_frames(error: BaseException) -> None:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept: TracebackType | None = None
    for entry in reversed(entries):
        if SHOW_ALL or not is_ours(entry.tb_frame.f_code.co_filename):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
