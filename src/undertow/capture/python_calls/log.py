"""What Python has done for one use of an operator. A run that starts again takes it from here."""

from __future__ import annotations

import collections
import copy
import itertools
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from undertow.capture.python_calls.rehearsal import Tests, Transcript
from undertow.capture.recording.undo import UndoLog

# For each site, a `Signature` or why it has none. None if its results vary or cannot be described.
ResultTypes = dict[Hashable, Any]


class History:
    """Calls in the order of a run. Those from `index` on were made by a run that was abandoned."""

    def __init__(self, calls: list[Any]) -> None:
        self.calls, self.index = calls, 0  # None is a call that was too large to keep

    def upcoming(self) -> Any:
        return self.calls[self.index] if self.index < len(self.calls) else None

    def insert(self, call: Any) -> None:
        """As the upcoming one. The run may yet come to those after it."""
        self.calls[self.index : self.index + (self.upcoming() is None)] = [call]

    def take(self) -> Any:
        self.index += 1
        return self.calls[self.index - 1]


class Log:
    def __init__(self, objects: Sequence[Any] = ()) -> None:
        self.objects = objects  # those that the guard kept
        # Derivatives find a black box's call by its index, so no other kind of call may shift it.
        self.opaque, self.boxes = History([]), History([])
        self.result_types: ResultTypes = {}  # those that this use has learned
        self.handles: dict[Any, Any] = {}  # the generator that each stands for at present
        self.copies: dict[Hashable, Any] = {}  # of large arguments
        self.kept_bytes = 0
        self.streams: dict[int, Any] = {}  # on which a staged program has shown floats

        self.tallies: collections.Counter[Any] = collections.Counter()  # of doubts, by site
        self.offset: Any = None  # from the point at which the calls were made, in a rehearsal
        self.is_silent = False
        self.undo, self.transcript = UndoLog(), Transcript()
        self.salts = itertools.count(500)  # as a trace's, but alike in a run and its rehearsals
        self.patterns: list[Any] = []  # of sparse derivatives, as the path at the point has them
        self.strays: set[int] = set()  # the entries outside those, in a rehearsal
        self.tests = Tests()

    @property
    def has_calls(self) -> bool:
        return bool(self.opaque.calls or self.boxes.calls)

    def fork(self) -> Log:
        """For a run whose further calls, such as a pullback's, belong to it alone."""
        log = copy.copy(self)
        log.opaque, log.boxes = History(list(self.opaque.calls)), History(list(self.boxes.calls))
        return log

    def rehearsal(self, offset: Any) -> Log:
        """For a run at a neighbour. Of the logged calls, only black boxes are made anew."""
        log = Log(self.objects)
        log.opaque, log.handles = History(list(self.opaque.calls)), dict(self.handles)
        log.offset, log.undo, log.transcript = offset, UndoLog(True), self.transcript.copy()
        log.patterns = list(self.patterns)
        return log

    @contextmanager
    def section(self) -> Iterator[Log]:
        """A stretch of the run that can be rehearsed by itself, with its own doubts."""
        fresh = vars(Log())
        own = {name: fresh[name] for name in ("tallies", "undo", "transcript", "salts", "patterns")}
        outer, section = {name: vars(self)[name] for name in own}, copy.copy(self)
        vars(section).update(own, opaque=History(self.opaque.calls[self.opaque.index :]))
        vars(self).update(own)
        try:
            yield section
        finally:
            vars(self).update(outer)

    @contextmanager
    def undone(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.undo.undo()
            self.undo = UndoLog(is_complete=True)  # a later block starts from the state of its time


class _Current(threading.local):
    log: Log | None = None


running = _Current()


def current_log() -> Log:
    """In a program that calls Python, or in a concrete capture."""
    assert running.log is not None
    return running.log


@contextmanager
def logging(log: Log) -> Iterator[None]:
    """From the log's first call."""
    outer, running.log, log.opaque.index, log.boxes.index = running.log, log, 0, 0
    try:
        yield
    finally:
        running.log = outer


@contextmanager
def silent() -> Iterator[None]:
    """For code that a plain call would not run. It prints nothing, and is then undone."""
    outer = running.log
    log = running.log = outer or Log()
    saved = log.is_silent, log.undo
    log.is_silent, log.undo = True, UndoLog(is_complete=True)
    try:
        with log.undone():
            yield
    finally:
        running.log, (log.is_silent, log.undo) = outer, saved
