"""Follows text that was made from differentiated numbers, and refuses numbers that come back.

Such text is *marked*, by identity. So is whatever code without hooks makes of it, be that more
text or an object such as a stream, a match or a parser. No content is compared, so the text may be
cut up, encoded, or answered by another program.
"""

from __future__ import annotations

import collections
import functools
import gc
import io
import itertools
import numbers
import re
import sys
import traceback
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from types import (
    CellType,
    FrameType,
    FunctionType,
    ModuleType,
    NoneType,
)
from typing import Any, NoReturn

import numpy as np

from undertow import trees
from undertow.capture.recording.files import Files, status_of
from undertow.errors import is_installed, is_ours
from undertow.tracing.stand_ins import is_stand_in
from undertow.tracing.trace import Extension, Trace
from undertow.tracing.tracers import Tracer, is_traced
from undertow.trees.overlap import owner_of
from undertow.trees.packings import is_packed_type
from undertow.trees.reach import Walk

TEXT = (str, bytes)
CONTAINERS = (list, tuple, set, frozenset, dict, collections.deque)
HOLD_NOTHING = (NoneType, int, np.integer, np.bool_, type, ModuleType, np.dtype, Tracer)
_NUMBER = re.compile(r"(?<![^\W_eE])(?<!_)\d")
Objects = dict[int, Any]


class Identities(Objects):
    """Objects by id. None is kept alive that need not be, as a file may rely on being dropped."""

    def add(self, x: Any) -> None:
        if type(x).__weakrefoffset__ and type(x) is not np.ndarray:
            self[id(x)] = weakref.ref(x, functools.partial(self.pop, id(x)))
        else:
            self[id(x)] = x

    def include(self, objects: Iterable[Any]) -> None:
        for x in objects:
            if not is_open(type(x)):
                self.add(x)


class Marks(Extension):
    """An older object that was only handed such text is marked *weakly*.

    A progress bar is one. Its own library may go on computing with it, and the user may not take
    new numbers from it.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, self.files = trace, Files()
        self.marked = Identities()
        self.count = 0  # rises with each mark
        self.weak: set[int] = set()
        self.older = Identities()  # what the weakly marked objects held before
        self.stored = Identities()  # what was put inside marked objects along with the text
        self._is_lost = False  # code without hooks has had some, so any text may be made from it

    def __contains__(self, x: Any) -> bool:
        if id(x) in self.marked:
            return True
        return self._is_lost and type(x) in TEXT and _may_be_made_from_a_number(x)

    def add(self, x: Any, is_weak: bool = False) -> None:
        self.count, self.trace.has_marks = self.count + 1, True
        if type(x) is str and len(x) < 2 and not x.isdigit():
            return  # Python has one object for each such string
        if not is_weak:
            self.weak.discard(id(x))
        elif id(x) not in self.marked:
            self.weak.add(id(x))
        self.marked.add(x)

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

    def note_exposed(self, x: Any) -> None:
        """A function without source is given this."""
        if id(x) in self.marked or (type(x) in (list, dict, set) and self.are_in(x)):
            self.lose_track()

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
            self.take(result, _is_text)
        return result

    def read(self, owner: Any, value: Any) -> Any:
        """For an attribute or an item of a marked object."""
        is_weak = id(owner) in self.weak
        if callable(value) or (is_weak and not is_called_by_user()):
            return value
        self.take(
            value, self._reaches_stored if trees.is_object(owner) else lambda _: True, is_weak
        )
        return value

    def _reaches_stored(self, x: Any) -> bool:
        return not self.stored.keys().isdisjoint(held_by([x]))

    def note_item(self, owner: Any, key: Any, item: Any) -> None:
        if isinstance(owner, TEXT):
            self.pass_on(item, owner)
        elif id(owner) in self.marked:
            self.read(owner, item)
        else:
            self._looked_up(key, item)

    def note_stored(self, array: Any, value: Any) -> None:
        """NumPy parses text that is assigned to an array of numbers."""
        if any(x in self for x in contents(value)):
            self.refuse() if is_inexact(array) else self.add(array)

    def _looked_up(self, key: Any, value: Any) -> None:
        """What was remembered under the text of a number is a function of that number."""
        if any(x in self for x in contents(key)):
            found = list(Walk(value, with_values=True, skipped=(FunctionType,)))
            if any(map(is_inexact, found)) and not any(map(is_stand_in, found)):
                self.refuse()

    def compared(self, a: Any, b: Any) -> None:
        """Text that is the same as older text may select a result that was remembered then."""
        if type(a) in TEXT and type(b) is type(a) and a == b:
            older = [x for x in (a, b) if id(x) not in self.marked]
            if len(older) == 1 and _may_be_made_from_a_number(older[0]):
                self.refuse()

    def items(self, source: Any) -> Any:
        """What to iterate over in place of `source`."""
        if not (isinstance(source, TEXT) or hasattr(type(source), "__next__")):
            return source
        if source not in self and not (
            isinstance(source, io.IOBase) and self.files.may_hold(source)
        ):
            return source
        if isinstance(source, bytes):  # its items are small integers, which cannot be marked
            self.lose_track()
        return self._each(source, id(source) in self.weak)

    def _each(self, source: Any, is_weak: bool) -> Iterator[Any]:
        for item in source:
            self.take(item, self.is_new, is_weak)
            yield item

    def is_new(self, x: Any) -> bool:
        if id(owner_of(x) if type(x) is np.ndarray else x) in self.older:
            return False
        others = list(self.older.values()) if isinstance(x, np.floating) else ()
        return not any(type(y) is np.ndarray and y.dtype == x.dtype and x in y for y in others)

    def take(self, result: Any, is_new: Callable[[Any], Any], is_weak: bool = False) -> None:
        """Mark or refuse each new thing in a result."""
        for x in contents(result) if isinstance(result, CONTAINERS) else (result,):
            if issubclass(type(x), (*CONTAINERS, *HOLD_NOTHING)) or not is_new(x):
                continue
            if is_packed_type(type(x)) and self.are_in(x):  # a table that has the text as text
                self.add(x, is_weak=True)
            elif not is_inexact(x):
                is_blank = trees.is_object(x) and not trees.attributes(x)
                self.add(x, (is_weak or is_blank) and not isinstance(x, TEXT))
            elif not is_weak or is_called_by_user():
                self.refuse()

    def builtin(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Make a call that moves references about, or that makes text."""
        name, given = getattr(function, "__name__", ""), args
        if name == "join" and len(args) == 2 and isinstance(args[0], TEXT):
            args = args[0], list(args[1])
            given = *given, *args[1]
        count = self.count
        result = function(*args, **kwargs)
        if self.count != count and type(result) in TEXT:
            self.add(result)
        if not (self.marked and any(x in self for x in given)):
            return result
        if function in (float, complex, int):
            self.refuse()
        elif function is ord:
            self.lose_track()
        elif function is next:
            self.take(result, self.is_new, id(args[0]) in self.weak)
        elif type(args[0]) is dict and name in ("get", "setdefault", "pop"):
            self._looked_up(args[1], None if any(result is x for x in args) else result)
        elif type(args[0]) is bytearray and result is None:
            self.add(args[0])
        elif not isinstance(args[0], CONTAINERS) or name == "reduce":
            older = set(map(id, contents(given)))
            self.take(result, lambda x: id(x) not in older and not is_inexact(x))
        return result


def contents(x: Any) -> Iterable[Any]:
    """It, and what is in it if it is a container or an iterator. Not the attributes of objects."""
    if not is_open(type(x)):
        return (x,)
    return Walk(x, with_values=True, parts=lambda y: _parts(y) if is_open(type(y)) else ())


def is_open(cls: type) -> bool:
    is_iterator = hasattr(cls, "__next__") and cls.__module__ in ("builtins", "itertools")
    return is_iterator or cls is CellType or issubclass(cls, CONTAINERS)


def _parts(x: Any) -> list[Any]:
    return [*x, *x.values()] if type(x) is dict else gc.get_referents(x)


def held_by(objects: list[Any], but: Container[int] = ()) -> Objects:
    skipped = FunctionType, ModuleType, NoneType, int
    walk = Walk(*objects, through_globals=True, with_values=True, skipped=skipped)
    return {id(x): x for x in walk if id(x) not in but}


def _is_text(x: Any) -> bool:
    return isinstance(x, (*TEXT, bytearray)) or (type(x) is np.ndarray and x.dtype.kind in "SUT")


def is_inexact(x: Any) -> bool:
    cls = type(x)
    if issubclass(cls, np.ndarray | np.generic):
        fields = x.dtype.fields or {None: (x.dtype,)}
        return any(field[0].base.kind in "fc" for field in fields.values())
    if is_packed_type(cls) and not issubclass(cls, Tracer) and (found := trees.unpack(x)):
        return any(map(is_inexact, found[1]))
    return issubclass(cls, numbers.Number) and not issubclass(cls, numbers.Integral)


def foreign_frames() -> Iterator[FrameType]:
    """Those that are not undertow's, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (frame for frame in frames if not is_ours(frame.f_code.co_filename))


def is_called_by_user() -> bool:
    return not any(
        is_installed(x.f_code.co_filename) for x in itertools.islice(foreign_frames(), 1)
    )


def _may_be_made_from_a_number(text: Any) -> bool:
    if not _NUMBER.search(text if type(text) is str else text.decode("latin-1")):
        return False
    constants = [frame.f_code.co_consts for frame in itertools.islice(foreign_frames(), 1)]
    return status_of(text) is None and not any(x is text for x in contents(constants))
