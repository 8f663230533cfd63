"""Which files, pipes and programs may hand back text that was made from differentiated numbers."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import logging
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType
from typing import Any

from undertow.capture.interpreter.callables import module_of, package_of
from undertow.trees.reach import Walk

CLOCK_STEP = 20_000_000  # ns by which a file's time may lag behind the clock
LONGEST_PATH = 4096
_STARTS_A_PROGRAM = frozenset(
    "system popen fork fork_exec posix_spawn posix_spawnp spawnv spawnve CreateProcess".split()
)
_OPENS = (io.open, io.open_code, os.open)


def streams_shown(args: Any, kwargs: Any) -> list[Any]:
    """Where a call of `print` or a log message goes."""
    logger = args[0] if args and isinstance(args[0], logging.Logger) else None
    if logger is None:
        return [kwargs.get("file") or sys.stdout]
    handlers = []
    while logger is not None:
        handlers += logger.handlers
        logger = logger.parent if logger.propagate else None
    return [getattr(handler, "stream", handler) for handler in handlers]


def is_console(stream: Any) -> bool:
    """Unless it has been redirected to a file that has a name."""
    is_standard = any(stream is x for x in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))
    return is_standard and status_of(getattr(stream, "name", None)) is None


def streams_in(*objects: Any) -> list[Any]:
    """With those that they wrap."""
    found: dict[int, Any] = {}
    while new := [x for x in _streams(objects) if id(x) not in found]:
        found |= zip(map(id, new), new)
        objects = tuple(gc.get_referents(*(x for x in new if not is_console(x))))
    return list(found.values())


def _streams(objects: Iterable[Any]) -> Iterator[Any]:
    return Walk(*objects, skipped=(FunctionType,)).of_type(io.IOBase)


def is_path(x: Any) -> bool:
    return issubclass(type(x), os.PathLike) or (type(x) in (str, bytes) and len(x) < LONGEST_PATH)


def status_of(x: Any) -> os.stat_result | None:
    """Of the file that this stream or path stands for."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # it may be closed
        if issubclass(type(x), io.IOBase):
            return os.fstat(x.fileno())
        if is_path(x):
            return os.stat(x)
    return None


def reaches_outside(function: Any) -> bool:
    """Whether it hears from another program."""
    package = package_of(function)
    is_of_the_system = package in ("os", "posix", "nt", "_posixsubprocess", "_winapi")
    return module_of(function) in ("subprocess", "_socket", "_ssl") or (
        is_of_the_system and getattr(function, "__name__", "") in (*_STARTS_A_PROGRAM, "read")
    )


class Files:
    """Once such text has gone further than the console, any file that changes may follow it."""

    def __init__(self) -> None:
        self.left_at: int | None = None
        self._written: set[tuple[int, int]] = set()
        self._lag = 0  # known files need no time, so it is allowed for only if there may be others

    def __bool__(self) -> bool:
        return bool(self._written) or self.left_at is not None

    def note_written(self, places: Iterable[Any]) -> None:
        """They are streams, paths or descriptors."""
        for status in filter(
            None, (os.fstat(x) if type(x) is int else status_of(x) for x in places)
        ):
            if stat.S_ISREG(status.st_mode):
                self._written.add((status.st_dev, status.st_ino))

    def note_left(self, is_unseen: bool = False) -> None:
        """`is_unseen` if it may go to files that undertow is not told of."""
        self.left_at = self.left_at or time.time_ns()
        self._lag = CLOCK_STEP if is_unseen else self._lag

    def may_hold(self, x: Any) -> bool:
        return not is_console(x) and self._is_suspect(status_of(x) if self else None)

    def _is_suspect(self, status: os.stat_result | None) -> bool:
        if status is None or stat.S_ISDIR(status.st_mode) or stat.S_ISCHR(status.st_mode):
            return False
        if self.left_at is None or (status.st_dev, status.st_ino) in self._written:
            return (status.st_dev, status.st_ino) in self._written
        changed = status.st_mtime_ns
        lag = self._lag if changed % 10**9 else 2 * 10**9  # some systems count whole seconds
        return not stat.S_ISREG(status.st_mode) or changed >= self.left_at - lag

    def may_answer(self, function: Any) -> bool:
        if self.left_at is None or not reaches_outside(function):
            return False
        self.note_left(is_unseen=True)
        return True

    @contextlib.contextmanager
    def watching(self) -> Iterator[list[Any]]:
        """Lists what Python code without hooks does to get at such text."""
        found: list[Any] = []
        descriptor = 0

        def watch(frame: FrameType, event: str, function: Any) -> None:
            nonlocal descriptor
            if event == "c_call" and function in _OPENS:
                os.close(descriptor := os.open(os.devnull, os.O_RDONLY))  # the next that is free
            elif event == "c_return" and function in _OPENS:
                with contextlib.suppress(OSError):  # it only wrapped one that was open
                    found.extend([function] * self._is_suspect(os.fstat(descriptor)))
            elif event == "c_call" and self.may_answer(function):
                found.append(function)

        previous = sys.getprofile()
        if previous is not None and not isinstance(previous, FunctionType):
            yield found  # a profiler written in C could not be put back
            return
        sys.setprofile(watch)
        try:
            yield found
        finally:
            sys.setprofile(previous)


def may_read_back(streams: Iterable[Any], call: functools.partial[Any]) -> bool:
    """For a staged program, which has shown numbers on these streams and now makes this call."""
    files, streams = Files(), list(streams)
    files.note_written(streams)
    if reaches_outside(call.func) and not all(map(is_console, streams)):
        return True
    objects = Walk(call, with_values=True)
    shown = {id(x) for x in streams if not is_console(x)}
    return bool(objects.finds(lambda x: id(x) in shown or files.may_hold(x)))
