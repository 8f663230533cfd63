"""Follows text that was made from differentiated numbers, and refuses numbers that come back.

Such text is *marked*, by identity. So is whatever code without hooks makes of it, be that more
text or an object such as a stream, a match or a parser. No content is compared, so the text may be
cut up, encoded, or answered by another program.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import io
import itertools
import numbers
import os
import re
import sys
import traceback
from collections.abc import Callable, Container, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, NoReturn

import numpy as np

from undertow import trees
from undertow.buffers import owner_of
from undertow.capture import calls, pointers
from undertow.capture.callables import is_pure, package_of
from undertow.capture.files import Files, is_console, is_path, status_of, streams_in, streams_shown
from undertow.capture.trace import Trace
from undertow.capture.tracers import Tracer, is_traced
from undertow.errors import is_installed, is_ours
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk, is_users, mentions

_TEXT = (str, bytes)
_CONTAINERS = (list, tuple, set, frozenset, dict, collections.deque)
_HOLD_NOTHING = (NoneType, int, np.integer, np.bool_, type, ModuleType, np.dtype, Tracer)
_NUMBER = re.compile(r"(?<![^\W_eE])(?<!_)\d")
_RUN_ELSEWHERE = ("threading", "concurrent", "multiprocessing")
_QUEUES = ("queue", "_queue")
_READS = re.compile("open|load|read|from(file|txt)|subprocess|system")
Objects = dict[int, Any]


class Marks:
    """An older object that was only handed such text is marked *weakly*.

    A progress bar is one. Its own library may go on computing with it, and the user may not take
    new numbers from it.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, self.files = trace, Files()
        self.marked: Objects = {}
        self.count = 0  # rises with each mark
        self._weak: set[int] = set()
        self._older: Objects = {}  # what the weakly marked objects held before
        self._stored: Objects = {}  # what was put inside marked objects along with the text
        self._shared: dict[int, tuple[Any, set[bytes]]] = {}  # with other threads, and its numbers
        self._packages: set[str] = set()  # that may have kept such text in their own state
        self._is_lost = False  # code without hooks has had some, so any text may be made from it

    def __contains__(self, x: Any) -> bool:
        if id(x) in self.marked:
            return True
        return self._is_lost and type(x) in _TEXT and _may_be_made_from_a_number(x)

    def add(self, x: Any, is_weak: bool = False) -> None:
        self.count, self.trace.has_marks = self.count + 1, True
        if type(x) is str and len(x) < 2 and not x.isdigit():
            return  # Python has one object for each such string
        if not is_weak:
            self._weak.discard(id(x))
        elif id(x) not in self.marked:
            self._weak.add(id(x))
        self.marked[id(x)] = x

    def note_formatted(self, text: str, caller: FrameType) -> None:
        """A tracer has made this text of itself, for code that has no hooks."""
        self.add(text)
        code = caller.f_code
        if type(caller.f_globals) is not dict:  # a function without source
            if code.co_name != "__repr__":
                self.lose_track()
        elif code.co_name == "<module>" and not {"float", "complex", "eval"}.isdisjoint(
            code.co_names
        ):
            self.refuse()  # in `eval` or `exec`

    def note_mapped(self, array: Any) -> None:
        """A file's own memory is about to hold traced values."""
        self.trace.has_marks = True
        self.files.note_written([array.filename])
        self.files.note_left()

    def lose_track(self) -> None:
        self._is_lost = True
        self.files.note_left(is_unseen=True)

    def refuse(self) -> NoReturn:
        self.trace.refuse(
            "a differentiated number is turned into text and back, perhaps through a file or "
            "another program, which drops its derivative",
            "use the number itself, give the enclosing function a rule (see undertow.rules), or "
            "format undertow.stop_gradient(value) if it should count as a constant",
        )

    def are_in(self, *objects: Any) -> bool:
        walk = Walk(*objects, with_values=True, skipped=(FunctionType,))
        return not self.marked.keys().isdisjoint(map(id, walk))

    def are_shown_by(self, *objects: Any) -> bool:
        """Whether text that is made of these objects tells of differentiated numbers."""
        for x in Walk(*objects, with_values=True, skipped=(FunctionType,)):
            x = self.trace.see_array(x) if type(x) is np.ndarray else x
            if x in self or (is_traced(x) and x.data() is None):
                return True
        return False

    def pass_on(self, result: Any, *operands: Any, is_sure: bool = False) -> Any:
        """For an operator on text."""
        if (is_sure or any(x in self for x in operands)) and all(x is not result for x in operands):
            self._take(result, lambda x: _is_text(x))
        return result

    def read(self, owner: Any, value: Any) -> Any:
        """For an attribute or an item of a marked object."""
        is_weak = id(owner) in self._weak
        if callable(value) or (is_weak and not _is_called_by_user()):
            return value
        is_open = trees.is_object(owner)
        self._take(value, self._reaches_stored if is_open else lambda _: True, is_weak)
        return value

    def _reaches_stored(self, x: Any) -> bool:
        return not self._stored.keys().isdisjoint(_held_by([x]))

    def needs_hooks(self, args: Any, kwargs: Any) -> bool:
        """Whether a library's function may find marked text inside an object that is not marked."""
        given = [*args, *kwargs.values()]
        return self.are_in(given) and not any(x in self for x in _contents(given))

    def note_item(self, owner: Any, key: Any, item: Any) -> None:
        if isinstance(owner, _TEXT):
            self.pass_on(item, owner)
        elif id(owner) in self.marked:
            self.read(owner, item)
        else:
            self._looked_up(key, item)

    def note_stored(self, array: Any, value: Any) -> None:
        """NumPy parses text that is assigned to an array of numbers."""
        self.note_changed([array])
        if any(x in self for x in _contents(value)):
            self.refuse() if _is_inexact(array) else self.add(array)

    def _looked_up(self, key: Any, value: Any) -> None:
        """What was remembered under the text of a number is a function of that number."""
        if any(x in self for x in _contents(key)):
            found = list(Walk(value, with_values=True, skipped=(FunctionType,)))
            if any(map(_is_inexact, found)) and not any(map(calls.is_stand_in, found)):
                self.refuse()

    def compared(self, a: Any, b: Any) -> None:
        """Text that is the same as older text may select a result that was remembered then."""
        if type(a) in _TEXT and type(b) is type(a) and a == b:
            older = [x for x in (a, b) if id(x) not in self.marked]
            if len(older) == 1 and _may_be_made_from_a_number(older[0]):
                self.refuse()

    def items(self, source: Any) -> Any:
        """What to iterate over in place of `source`."""
        if not (isinstance(source, _TEXT) or hasattr(type(source), "__next__")):
            return source
        if source not in self and not (
            isinstance(source, io.IOBase) and self.files.may_hold(source)
        ):
            return source
        if isinstance(source, bytes):  # its items are small integers, which cannot be marked
            self.lose_track()
        return self._each(source, id(source) in self._weak)

    def _each(self, source: Any, is_weak: bool) -> Iterator[Any]:
        for item in source:
            self._take(item, self._is_new, is_weak)
            yield item

    def _is_new(self, x: Any) -> bool:
        if id(owner_of(x) if type(x) is np.ndarray else x) in self._older:
            return False
        arrays = (y for y in self._older.values() if type(y) is np.ndarray)
        return not (
            isinstance(x, np.floating) and any(y.dtype == x.dtype and x in y for y in arrays)
        )

    def _take(self, result: Any, is_new: Callable[[Any], Any], is_weak: bool = False) -> None:
        """Mark or refuse each new thing in a result."""
        for x in _contents(result) if isinstance(result, _CONTAINERS) else (result,):
            if issubclass(type(x), (*_CONTAINERS, *_HOLD_NOTHING)) or not is_new(x):
                continue
            if not _is_inexact(x):
                is_blank = trees.is_object(x) and not trees.attributes(x)
                self.add(x, (is_weak or is_blank) and not isinstance(x, _TEXT))
            elif not is_weak or _is_called_by_user():
                self.refuse()

    def builtin(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Make a call that moves references about, or that makes text."""
        name, given = getattr(function, "__name__", ""), args
        if name == "join" and len(args) == 2 and isinstance(args[0], _TEXT):
            args = args[0], list(args[1])
            given = *given, *args[1]
        count = self.count
        result = function(*args, **kwargs)
        if self.count != count and type(result) in _TEXT:
            self.add(result)
        if not (self.marked and any(x in self for x in given)):
            return result
        if function in (float, complex, int):
            self.refuse()
        elif function is ord:
            self.lose_track()
        elif function is next:
            self._take(result, self._is_new, id(args[0]) in self._weak)
        elif type(args[0]) is dict and name in ("get", "setdefault", "pop"):
            self._looked_up(args[1], None if any(result is x for x in args) else result)
        elif type(args[0]) is bytearray and result is None:
            self.add(args[0])
        elif not isinstance(args[0], _CONTAINERS) or name == "reduce":
            older = set(map(id, _contents(given)))
            self._take(result, lambda x: id(x) not in older and not _is_inexact(x))
        return result

    def call(self, function: Any, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        """Make any other call of code without hooks."""
        given, count = [*args, *kwargs.values()], self.count
        if self.trace.has_marks:
            result = self._watch(function, given + [os.environ] * (function is os.getenv), call)
        else:
            result = call()
        if self.count != count and any(type(x) is GeneratorType for x in given):
            self._leave(function, given)  # what the generator has made was handed over
            self._absorb(function, given, None, result, is_weak=False)
        elif type(result) in _TEXT and (
            self.count != count or (self.marked and self.are_in(given))
        ):
            self.pass_on(result, *given, is_sure=True)
        return result

    def _watch(self, function: Any, given: list[Any], call: Callable[[], Any]) -> Any:
        inputs, is_closed = [function, *_contents(given)], is_pure(function)
        carriers = [x for x in inputs if x in self]
        if carriers and pointers.is_c_function(function):
            self.refuse()  # it may answer through any pointer
        is_strong = any(id(x) not in self._weak for x in carriers) or (
            not is_closed
            and (self.files.may_answer(function) or any(map(self.files.may_hold, inputs)))
        )
        is_carried = is_strong or carriers or package_of(function) in self._packages
        before = _held_by(given) if is_carried and not is_closed else None
        arrays = [(x, x.tobytes()) for x in inputs if is_strong and type(x) is np.ndarray]
        if is_strong and not is_closed:
            self._leave(function, given)
        is_watched = type(function) is FunctionType and self.files.left_at and not is_closed
        watch: Any = self.files.watching() if is_watched else contextlib.nullcontext([])
        with watch as heard:
            result = call()
        if any(_is_inexact(x) and x.tobytes() != old for x, old in arrays):
            self.refuse()
        if (is_strong and not is_closed) or heard:
            self._leave(function, given)  # again, for a file that it has made
        if is_carried or heard:
            self._absorb(function, given, before, result, not (is_strong or heard))
        return result

    def show(self, args: Any, kwargs: Any, call: Callable[[], Any]) -> None:
        """Make a call of `print`, or log a message."""
        if not self.are_shown_by(args):
            call()
            return
        self.trace.has_marks = True
        writers = _with_variables(streams_shown(args, kwargs))
        before = _held_by(writers)
        call()
        streams = streams_shown(args, kwargs)  # a handler may have opened its file only now
        self._leave(print, streams)
        self._absorb(print, streams, before, None, is_weak=False)
        for x in _held_by(writers, but=before).values():
            if type(x) in _TEXT:
                self.add(x)

    def entered(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A library's function has run with hooks, on an object that may hold numbers from text."""
        if package_of(function) in _RUN_ELSEWHERE and _is_called_by_user():
            self._hand_to_workers([*args, *kwargs.values()], result)
        given = [function] if is_users(function) else [function, *args]
        carriers = [x for x in given if id(x) in self.marked and not isinstance(x, _TEXT)]
        if carriers and (any(id(x) not in self._weak for x in carriers) or _is_called_by_user()):
            if any(is_traced(x) or (_is_inexact(x) and self._is_new(x)) for x in _contents(result)):
                self.refuse()

    def _hand_to_workers(self, given: list[Any], result: Any) -> None:
        """The user's functions have no hooks there, so whatever they answer through is suspect."""
        found = list(Walk(*given, through_globals=True, with_values=True))
        functions = [x for x in found if type(x) is FunctionType and is_users(x)]
        names = " ".join(name for x in functions for name in mentions(x.__code__).names)
        may_read = self.files.left_at is not None and _READS.search(names)
        if not (functions and (may_read or any(id(x) in self.marked for x in found))):
            return
        self.files.note_left(is_unseen=True)
        self._take([result, *(x for x in found if package_of(type(x)) in _QUEUES)], lambda _: True)
        mutable = (x for x in found if type(x) in (list, dict, np.ndarray) or trees.is_object(x))
        self._shared |= {id(x): (x, _numbers_in(x)) for x in mutable if _is_data(x)}

    def note_changed(self, holders: Iterable[Any]) -> None:
        """The traced thread is about to change these, so a change no longer tells of a worker."""
        for x in holders:
            if (shared := self._shared.pop(id(x), None)) and not _numbers_in(x) <= shared[1]:
                self.refuse()

    def require_no_answers(self) -> None:
        holders = [x for x, _ in self._shared.values()]
        self.note_changed(x for x in holders if not calls.is_stand_in(x))

    def _leave(self, function: Any, given: list[Any]) -> None:
        streams = streams_in(*given, getattr(function, "__closure__", None))
        places = [*streams, *filter(is_path, _contents(given))]
        self.files.note_written(given[:1] if function is os.write else places)
        if not (streams and all(is_console(x) or status_of(x) is None for x in streams)):
            self.files.note_left(is_unseen=package_of(function) not in pointers.TRUSTED)
            self.files.may_answer(function)

    def _absorb(
        self, function: Any, given: list[Any], before: Objects | None, result: Any, is_weak: bool
    ) -> None:
        """After a call that has had marked text. `before` is what its arguments held, if known."""
        inputs = list(_contents(given))
        older = {id(x): x for x in inputs} if before is None else before
        stored = {} if before is None else _held_by(given, but=before)
        if not is_weak and any(id(x) in stored and _is_inexact(x) for x in inputs):
            self.refuse()
        wrapped = (
            [] if before is None else streams_in(*given, getattr(function, "__closure__", None))
        )
        receivers = [x for x in (*inputs, *wrapped) if not is_pure(function) and _may_keep_text(x)]
        for x in receivers:
            if x not in self and (stored or not is_users(type(x))):
                self._older |= older
                self.add(x, is_weak or trees.is_object(x))
        for x in stored.values():
            if type(x) in _TEXT:
                self.add(x)
        self._stored |= stored | _held_by([result], but=older)
        known = older if is_weak else set(map(id, inputs))
        self._take(
            result,
            lambda x: id(x) not in (known if _is_inexact(x) else older) or id(x) in self._stored,
            is_weak,
        )
        if not (is_weak or receivers or package_of(function) in pointers.TRUSTED):
            if isinstance(result, NoneType | int):
                self._packages.add(package_of(function))


def _contents(x: Any) -> Iterable[Any]:
    """It, and what is in it if it is a container or an iterator. Not the attributes of objects."""
    if not _is_open(type(x)):
        return (x,)
    return Walk(x, with_values=True, parts=lambda y: _parts(y) if _is_open(type(y)) else ())


def _is_open(cls: type) -> bool:
    is_iterator = hasattr(cls, "__next__") and cls.__module__ in ("builtins", "itertools")
    return is_iterator or cls is CellType or issubclass(cls, _CONTAINERS)


def _parts(x: Any) -> list[Any]:
    return [*x, *x.values()] if type(x) is dict else gc.get_referents(x)


def _held_by(objects: list[Any], but: Container[int] = ()) -> Objects:
    skipped = FunctionType, ModuleType, NoneType, int
    walk = Walk(*objects, through_globals=True, with_values=True, skipped=skipped)
    return {id(x): x for x in walk if id(x) not in but}


def _with_variables(streams: list[Any]) -> list[Any]:
    """A stream of the user's own class may keep its text wherever its methods reach."""
    own = [x for x in streams if trees.is_python_class(type(x)) and is_users(type(x))]
    found = Walk(*map(type, own), *map(trees.attributes, own), through_globals=True)
    return [*streams, *found.of_type(*_CONTAINERS, CellType)]


def _is_data(x: Any) -> bool:
    return not trees.is_object(x) or type(x) is SimpleNamespace or is_users(type(x))


def _numbers_in(holder: Any) -> set[bytes]:
    parts = [holder] if type(holder) is np.ndarray else (trees.children(holder) or {}).values()
    return {np.asarray(x).tobytes() for x in parts if _is_inexact(x)}


def _is_text(x: Any) -> bool:
    return isinstance(x, (*_TEXT, bytearray)) or (type(x) is np.ndarray and x.dtype.kind in "SUT")


def _may_keep_text(x: Any) -> bool:
    """A file is known by what it stands for, and a container shows what it holds."""
    cls = type(x)
    if issubclass(cls, io.IOBase):
        return status_of(x) is None
    kinds = *_TEXT, *_HOLD_NOTHING, numbers.Number, np.ndarray, os.PathLike, re.Pattern, CodeType
    return not (issubclass(cls, (*kinds, FunctionType, BuiltinFunctionType)) or _is_open(cls))


def _is_inexact(x: Any) -> bool:
    cls = type(x)
    if issubclass(cls, np.ndarray | np.generic):
        fields = x.dtype.fields or {None: (x.dtype,)}
        return any(field[0].base.kind in "fc" for field in fields.values())
    if is_packed_type(cls) and not issubclass(cls, Tracer) and (found := trees.unpack(x)):
        return any(map(_is_inexact, found[1]))
    return issubclass(cls, numbers.Number) and not issubclass(cls, numbers.Integral)


def _frames() -> Iterator[FrameType]:
    """Those that are not undertow's, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (frame for frame in frames if not is_ours(frame.f_code.co_filename))


def _is_called_by_user() -> bool:
    return not any(is_installed(x.f_code.co_filename) for x in itertools.islice(_frames(), 1))


def _may_be_made_from_a_number(text: Any) -> bool:
    if not _NUMBER.search(text if type(text) is str else text.decode("latin-1")):
        return False
    constants = [frame.f_code.co_consts for frame in itertools.islice(_frames(), 1)]
    return status_of(text) is None and not any(x is text for x in _contents(constants))
