"""What becomes of marked text that is handed to code without hooks, or to another thread."""

from __future__ import annotations

import contextlib
import io
import numbers
import os
import re
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.interpreter import pointers
from undertow.capture.interpreter.callables import is_pure, package_of
from undertow.capture.recording.files import (
    is_console,
    is_path,
    status_of,
    streams_in,
    streams_shown,
)
from undertow.capture.recording.marks import (
    CONTAINERS,
    HOLD_NOTHING,
    TEXT,
    Marks,
    Objects,
    contents,
    held_by,
    is_called_by_user,
    is_inexact,
    is_open,
)
from undertow.tracing.stand_ins import is_stand_in
from undertow.tracing.trace import Extension, Trace
from undertow.tracing.tracers import is_traced
from undertow.trees.reach import Walk, is_users, mentions

_RUN_ELSEWHERE = ("threading", "concurrent", "multiprocessing")
_QUEUES = ("queue", "_queue")
_READS = re.compile("open|load|read|from(file|txt)|subprocess|system")


class Handovers(Extension):
    """A call is judged from outside, by what it returns and what it leaves in its arguments."""

    def __init__(self, trace: Trace) -> None:
        self.marks = Marks.of(trace)
        self._shared: dict[int, tuple[Any, set[bytes]]] = {}  # with other threads, and its numbers
        self._packages: set[str] = set()  # that may have kept such text in their own state

    def needs_hooks(self, args: Any, kwargs: Any) -> bool:
        """Whether a library's function may find marked text inside an object that is not marked.

        One of its own objects, such as a figure with a title, only makes the call a weak carrier.
        """
        inputs = list(contents([*args, *kwargs.values()]))
        if any(x in self.marks for x in inputs):
            return False
        return self.marks.are_in(
            [x for x in inputs if is_users(type(x))] if is_called_by_user() else inputs
        )

    def call(self, function: Any, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        """Make any other call of code without hooks."""
        given, count = [*args, *kwargs.values()], self.marks.count
        if self.marks.trace.has_marks:
            result = self._watch(function, given + [os.environ] * (function is os.getenv), call)
        else:
            result = call()
        if self.marks.count != count and any(type(x) is GeneratorType for x in given):
            self._leave(function, given)  # what the generator has made was handed over
            self._absorb(function, given, None, result, is_weak=False)
        elif type(result) in TEXT and (
            self.marks.count != count or (self.marks.marked and self.marks.are_in(given))
        ):
            self.marks.pass_on(result, *given, is_sure=True)
        return result

    def _watch(self, function: Any, given: list[Any], call: Callable[[], Any]) -> Any:
        inputs, is_closed = [function, *contents(given)], is_pure(function)
        carriers = [x for x in inputs if x in self.marks]
        if carriers and pointers.is_c_function(function):
            self.marks.refuse()  # it may answer through any pointer
        is_strong = any(id(x) not in self.marks.weak for x in carriers) or (
            not is_closed
            and (
                self.marks.files.may_answer(function) or any(map(self.marks.files.may_hold, inputs))
            )
        )
        is_inside = not carriers and self.marks.are_in([x for x in inputs if _may_keep_text(x)])
        is_carried = is_strong or carriers or is_inside or package_of(function) in self._packages
        before = held_by(given) if is_carried and not is_closed else None
        arrays = [(x, x.tobytes()) for x in inputs if is_strong and type(x) is np.ndarray]
        if (is_strong or is_inside) and not is_closed:
            self._leave(function, given)
        is_watched = type(function) is FunctionType and self.marks.files.left_at and not is_closed
        watch: Any = self.marks.files.watching() if is_watched else contextlib.nullcontext([])
        with watch as heard:
            result = call()
        if any(is_inexact(x) and x.tobytes() != old for x, old in arrays):
            self.marks.refuse()
        if ((is_strong or is_inside) and not is_closed) or heard:
            self._leave(function, given)  # again, for a file that it has made
        if is_carried or heard:
            self._absorb(function, given, before, result, not (is_strong or heard))
        return result

    def show(self, args: Any, kwargs: Any, call: Callable[[], Any]) -> None:
        """Make a call of `print`, or log a message."""
        if not self.marks.are_shown_by(args):
            call()
            return
        self.marks.trace.has_marks = True
        writers = _with_variables(streams_shown(args, kwargs))
        before = held_by(writers)
        call()
        streams = streams_shown(args, kwargs)  # a handler may have opened its file only now
        self._leave(print, streams)
        self._absorb(print, streams, before, None, is_weak=False)
        for x in held_by(writers, but=before).values():
            if type(x) in TEXT:
                self.marks.add(x)

    def entered(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A library's function has run with hooks, on an object that may hold numbers from text."""
        if package_of(function) in _RUN_ELSEWHERE and is_called_by_user():
            self._hand_to_workers([*args, *kwargs.values()], result)
        given = [function] if is_users(function) else [function, *args]
        carriers = [x for x in given if id(x) in self.marks.marked and not isinstance(x, TEXT)]
        if carriers and (
            any(id(x) not in self.marks.weak for x in carriers) or is_called_by_user()
        ):
            if any(
                is_traced(x) or (is_inexact(x) and self.marks.is_new(x)) for x in contents(result)
            ):
                self.marks.refuse()

    def _hand_to_workers(self, given: list[Any], result: Any) -> None:
        """The user's functions have no hooks there, so whatever they answer through is suspect."""
        found = list(Walk(*given, through_globals=True, with_values=True))
        functions = [x for x in found if type(x) is FunctionType and is_users(x)]
        names = " ".join(name for x in functions for name in mentions(x.__code__).names)
        may_read = self.marks.files.left_at is not None and _READS.search(names)
        if not (functions and (may_read or any(id(x) in self.marks.marked for x in found))):
            return
        self.marks.files.note_left(is_unseen=True)
        self.marks.take(
            [result, *(x for x in found if package_of(type(x)) in _QUEUES)], lambda _: True
        )
        mutable = (x for x in found if type(x) in (list, dict, np.ndarray) or trees.is_object(x))
        self._shared |= {id(x): (x, _numbers_in(x)) for x in mutable if _is_data(x)}

    def note_changed(self, holders: Iterable[Any]) -> None:
        """The traced thread is about to change these, so a change no longer tells of a worker."""
        for x in holders:
            if (shared := self._shared.pop(id(x), None)) and not _numbers_in(x) <= shared[1]:
                self.marks.refuse()

    def require_no_answers(self) -> None:
        holders = [x for x, _ in self._shared.values()]
        self.note_changed(x for x in holders if not is_stand_in(x))

    def _leave(self, function: Any, given: list[Any]) -> None:
        streams = streams_in(*given, getattr(function, "__closure__", None))
        places = [*streams, *filter(is_path, contents(given))]
        self.marks.files.note_written(given[:1] if function is os.write else places)
        if not (streams and all(is_console(x) or status_of(x) is None for x in streams)):
            self.marks.files.note_left(is_unseen=package_of(function) not in pointers.TRUSTED)
            self.marks.files.may_answer(function)

    def _absorb(
        self, function: Any, given: list[Any], before: Objects | None, result: Any, is_weak: bool
    ) -> None:
        """After a call that has had marked text. `before` is what its arguments held, if known."""
        inputs = list(contents(given))
        older = {id(x): x for x in inputs} if before is None else before
        stored = {} if before is None else held_by(given, but=before)
        if not is_weak and any(id(x) in stored and is_inexact(x) for x in inputs):
            self.marks.refuse()
        wrapped = (
            [] if before is None else streams_in(*given, getattr(function, "__closure__", None))
        )
        receivers = [x for x in (*inputs, *wrapped) if not is_pure(function) and _may_keep_text(x)]
        if any(x not in self.marks for x in receivers) or any(type(x) in TEXT for x in inputs):
            self.marks.older.include(x for x in older.values() if id(x) not in self.marks.stored)
        for x in receivers:
            if x not in self.marks and (stored or not is_users(type(x))):
                self.marks.add(x, is_weak or trees.is_object(x))
        for x in stored.values():
            if type(x) in TEXT:
                self.marks.add(x)
        self.marks.stored.include((stored | held_by([result], but=older)).values())
        known = older if is_weak else set(map(id, inputs))
        self.marks.take(
            result,
            lambda x: (
                id(x) not in (known if is_inexact(x) else older) or id(x) in self.marks.stored
            ),
            is_weak,
        )
        if not (is_weak or receivers or package_of(function) in pointers.TRUSTED):
            if isinstance(result, NoneType | int):
                self._packages.add(package_of(function))


def _with_variables(streams: list[Any]) -> list[Any]:
    """A stream of the user's own class may keep its text wherever its methods reach."""
    own = [x for x in streams if trees.is_python_class(type(x)) and is_users(type(x))]
    found = Walk(*map(type, own), *map(trees.attributes, own), through_globals=True)
    return [*streams, *found.of_type(*CONTAINERS, CellType)]


def _is_data(x: Any) -> bool:
    return not trees.is_object(x) or type(x) is SimpleNamespace or is_users(type(x))


def _numbers_in(holder: Any) -> set[bytes]:
    parts = [holder] if type(holder) is np.ndarray else (trees.children(holder) or {}).values()
    return {np.asarray(x).tobytes() for x in parts if is_inexact(x)}


def _may_keep_text(x: Any) -> bool:
    """A file is known by what it stands for, and a container shows what it holds."""
    cls = type(x)
    if issubclass(cls, io.IOBase):
        return status_of(x) is None
    kinds = *TEXT, *HOLD_NOTHING, numbers.Number, np.ndarray, os.PathLike, re.Pattern, CodeType
    return not (issubclass(cls, (*kinds, FunctionType, BuiltinFunctionType)) or is_open(cls))
