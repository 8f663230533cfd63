"""Keeps undertow's own frames out of the tracebacks that users read."""

from __future__ import annotations

from types import TracebackType

from undertow.capture.syntax.templates import HOOKS
from undertow.errors import is_ours
from undertow.ir.verifier import VERIFY

SHOW_ALL = VERIFY


def hide_own_frames(error: BaseException) -> None:
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept: TracebackType | None = None
    for entry in reversed(entries):
        code = entry.tb_frame.f_code
        # The rewrite makes a frame for each branch and loop. The innermost has the right line.
        inner = kept.tb_frame.f_code.co_qualname if kept else ""
        encloses_a_body = inner.startswith(f"{code.co_qualname}.<locals>.{HOOKS}")
        if SHOW_ALL or not (is_ours(code.co_filename) or encloses_a_body):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
