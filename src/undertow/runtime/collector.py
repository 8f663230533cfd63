"""Keeps Python's cycle collector from going through the IR again and again while it grows."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

THRESHOLD = 100_000  # allocations. With the usual 700, collecting is a third of a long compilation.


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    usual = gc.get_threshold()
    if not 0 < usual[0] < THRESHOLD:
        yield
        return
    gc.set_threshold(THRESHOLD, *usual[1:])
    try:
        yield
    finally:
        if gc.get_threshold()[0] == THRESHOLD:  # unless the user's function has set its own
            gc.set_threshold(*usual)
