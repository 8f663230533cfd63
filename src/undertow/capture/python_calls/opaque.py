"""Calls that a staged program hands back to Python: `print`, and unknown code on passive data.

Staging cannot know what such a call returns, so a concrete run notes its *signature* first.
Every call goes through a log, and a run that starts again takes the logged results, so each
effect happens once.
"""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from undertow import trees
from undertow.capture.capturing import Capture
from undertow.capture.interpreter.callables import module_of
from undertow.capture.python_calls import lending
from undertow.capture.python_calls.rehearsal import Tests, Transcript, quietly
from undertow.capture.recording import files
from undertow.capture.recording.undo import UndoLog
from undertow.capture.syntax.templates import HOOKS
from undertow.errors import CheckFailed, is_installed
from undertow.ir import control
from undertow.ir.nodes import Type, Value, array_type
from undertow.tracing.locations import user_location
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import untraced
from undertow.tracing.text import Text
from undertow.tracing.trace import tracing
from undertow.tracing.tracers import (
    DTYPES,
    NUMBER_TYPES,
    ArrayTracer,
    Method,
    ScalarTracer,
    kind_dtype,
    lift,
    wrap,
)

Site = Hashable
Signatures = dict[Site, Any]  # None where a site's results differ, or cannot be described
Filler = Callable[[Iterator[Any]], Any]  # makes an argument from the operation's operands
_CONSTANTS = (
    type(None),
    str,
    bytes,
    int,
    float,
    complex,
    np.generic,
    np.dtype,
    type,
    ModuleType,
    slice,
    range,
)


Call = functools.partial[Any]


class Entry(NamedTuple):
    site: Site
    result: Any
    error: BaseException | None
    writes: lending.Writes


class Handle:
    """Stands for a random generator that an opaque call made, and that only others can use."""

    def __init__(self, cls: type) -> None:
        self._cls = cls

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def __getattr__(self, name: str) -> Any:
        if not callable(member := getattr(self._cls, name)):
            raise CannotStage(f"`{name}` of a random generator is read")
        return Method(member, self)


def is_random_generator(cls: Any) -> bool:
    is_numpy = isinstance(cls, type) and cls.__module__.startswith("numpy.random")
    return is_numpy and cls.__name__ in ("Generator", "RandomState")


class Log:
    """The opaque calls of one use of an operator."""

    def __init__(self, objects: Sequence[Any] = ()) -> None:
        self.objects = objects  # those that the guard kept
        self.entries: list[Entry] = []
        self.cursor = 0
        self.signatures: Signatures = {}
        self.handles: dict[Handle, Any] = {}  # what each stands for at present
        # The same for black boxes, whose derivatives come back to their entries.
        self.runs: list[Any] = []
        self.next_run = 0
        self.result_types: Signatures = {}  # those that this use has learned
        self.copies: dict[Hashable, Any] = {}  # of their large arguments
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

    def rehearsal(self, offset: Any) -> Log:
        """For a run at a neighbour. Of the logged calls, only black boxes are made anew."""
        log = Log(self.objects)
        log.entries, log.handles = list(self.entries), dict(self.handles)
        log.offset, log.undo, log.transcript = offset, UndoLog(True), self.transcript.copy()
        log.patterns = list(self.patterns)
        return log

    @contextmanager
    def section(self) -> Iterator[Log]:
        """A stretch of the run that can be rehearsed by itself, with its own doubts."""
        fresh = vars(Log())
        own = {name: fresh[name] for name in ("tallies", "undo", "transcript", "salts", "patterns")}
        outer, section = {name: vars(self)[name] for name in own}, copy.copy(self)
        vars(section).update(own, entries=self.entries[self.cursor :])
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

    @contextmanager
    def silenced(self) -> Iterator[None]:
        """For code that a plain call would not run. It prints nothing, and is then undone."""
        outer = self.is_silent, self.undo
        self.is_silent, self.undo = True, UndoLog(is_complete=True)
        try:
            with self.undone():
                yield
        finally:
            self.is_silent, self.undo = outer

    def is_next(self, site: Site) -> bool:
        entries, cursor = self.entries, self.cursor
        if self.offset is not None:  # another path may have left calls out
            later = (k for k in range(cursor, len(entries)) if entries[k].site == site)
            if (k := next(later, cursor)) > cursor:
                entries.insert(cursor, entries.pop(k))
        return cursor < len(entries) and entries[cursor].site == site

    def record(self, site: Site, call: Call) -> None:
        """Makes a call for a staged program, which hands over copies of its data."""
        lent, result, error = lending.LentArguments(call, self.objects), None, None
        try:
            with tracing(None):
                is_real = self.offset is None and not self.is_silent
                result = call() if is_real else quietly(call, self.undo)
        except CannotStage as stop:
            raise stop.refusal from None
        except Exception as raised:
            error = raised
        self.entries.insert(self.cursor, Entry(site, result, error, lent.end()))

    def repeat(self, call: Call) -> Any:
        """What the next entry's call returned, raised and wrote, without making it again."""
        site, result, error, writes = self.entries[self.cursor]
        self.cursor += 1
        if writes:
            lending.repeat(writes, call, self.objects)
            self.signatures[site] = None
        if error is not None:
            raise error
        has_arrays = isinstance(result, np.ndarray | tuple) and signature_of(result)
        return copy.deepcopy(result) if has_arrays else result


class _Current(threading.local):
    log: Log | None = None


running = _Current()


@contextmanager
def logging(log: Log) -> Iterator[None]:
    """From the log's first entry."""
    outer, running.log, log.cursor, log.next_run = running.log, log, 0, 0
    try:
        yield
    finally:
        running.log = outer


def next_ticket() -> int:
    assert running.log is not None
    return running.log.next_run


def site_of(name: str) -> Site:
    return user_location(), name


def signature_of(result: Any) -> Any:
    cls = type(result)
    if result is None or cls in NUMBER_TYPES:
        return cls
    if cls is np.ndarray:
        return array_type(result.dtype, result.shape) if result.dtype in DTYPES else None
    if isinstance(result, tuple) and not hasattr(result, "__dict__"):
        parts = tuple(map(signature_of, result))
        return None if None in parts else (cls, parts)
    return None


def _fits(result: Any, signature: Any) -> bool:
    """Whoever declares a length that is known only at run time vouches for it."""
    if isinstance(signature, Type) and signature.size is None:
        return type(result) is np.ndarray and result.dtype == signature.dtype
    return bool(signature_of(result) == signature)


def _references(function: Callable[[], Any]) -> tuple[Any, list[int]]:
    """The result, and how many references there are to the memory of each array in it."""
    box = [function()]
    parts = box[0] if isinstance(box[0], tuple) else box
    arrays = [k for k in range(len(parts)) if type(parts[k]) is np.ndarray]
    counts = [sys.getrefcount(parts[k]) for k in arrays]
    counts += [sys.getrefcount(parts[k].base) for k in arrays if parts[k].base is not None]
    return box[0], counts


_UNSHARED = _references(lambda: np.empty(1))[1][0]


def is_logged(name: str) -> bool:
    """Whether an abandoned run has already made this call."""
    return running.log is not None and running.log.is_next(site_of(name))


def call_for_real(name: str, function: Call) -> Any:
    """During concrete capture."""
    log = running.log
    if log is None:
        return function()
    if log.is_silent:
        return quietly(function, log.undo)
    site = site_of(name)
    if log.is_next(site):
        make = functools.partial(log.repeat, function)
    else:
        method = log.transcript.perform if log.offset is None else log.transcript.repeat
        make = functools.partial(method, site, function, log.undo)
    result, references = _references(make)
    # A staged program gets a copy, so it would miss writes to an array that others hold too.
    signature = signature_of(result) if all(n <= _UNSHARED for n in references) else None
    log.signatures[site] = signature if log.signatures.get(site, signature) == signature else None
    return result


def is_library_function(x: Any) -> bool:
    """Not a closure made during this capture, nor a wrapper of one."""
    if type(x) is FunctionType:
        return is_installed(x.__code__.co_filename) and HOOKS not in x.__code__.co_freevars
    return (
        callable(x)
        and not trees.is_python_class(type(x))
        and type(x) not in (MethodType, functools.partial)
    )


def _filler(trace: Capture, x: Any, operands: list[Value]) -> Filler:
    outside, cls = trace.outside, type(x)
    assert outside is not None
    if cls is ScalarTracer or cls is ArrayTracer or cls is np.ndarray:
        operands.append(lift(x))
        convert: Any = x.__class__ if cls is ScalarTracer else np.array
        return lambda given: convert(next(given))
    if issubclass(cls, Text):
        parts = _filler(trace, x.parts, operands)
        return lambda given: x.make(*parts(given))
    if outside.owns(x):
        trace.shown_to_opaque_code.append(x)
        position = outside.guard.keep(outside.source_of(x))
        return lambda given: running.log and running.log.objects[position]
    if cls is Handle:
        return lambda given: running.log and running.log.handles[x]
    # A generator that is no outside object is the one behind the functions of `numpy.random`.
    if isinstance(x, _CONSTANTS) or is_library_function(x) or is_random_generator(cls):
        return lambda given: x
    if cls not in (tuple, list, dict):
        raise CannotStage(f"a {x.__class__.__name__} is passed to code that cannot be compiled")
    if cls is dict:
        named = {key: _filler(trace, part, operands) for key, part in x.items()}
        return lambda given: {key: fill(given) for key, fill in named.items()}
    fillers = [_filler(trace, part, operands) for part in x]
    return lambda given: cls([fill(given) for fill in fillers])


def _types(signature: Any) -> list[Type]:
    if isinstance(signature, tuple):
        return [type for part in signature[1] for type in _types(part)]
    if isinstance(signature, Type):
        return [signature]
    return [] if signature is type(None) else [Type(kind_dtype(signature))]


def _leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in _leaves(part)]
    if result is None:
        return []
    return [
        np.array(result, order="C")
        if type(result) is np.ndarray
        else kind_dtype(type(result)).type(result)
    ]


def _build(signature: Any, values: Iterator[Value]) -> Any:
    if isinstance(signature, tuple):
        return tuple.__new__(signature[0], [_build(part, values) for part in signature[1]])
    if isinstance(signature, Type):
        return wrap(next(values))
    return None if signature is type(None) else wrap(next(values), frozenset([signature]))


def stage_call(
    trace: Capture,
    name: str,
    function: Any,
    args: Any,
    kwargs: Any,
    signature: Any,
    only_displays: bool = False,
) -> Any:
    """Emit the call. With `only_displays` it may be given differentiated values."""
    operands: list[Value] = []
    handle = Handle(signature) if is_random_generator(signature) else None
    signature = type(None) if handle is not None else signature
    fill, site = _filler(trace, (function, args, kwargs), operands), site_of(name)
    shows_floats = only_displays and any(x.is_inexact for x in operands)
    may_read = not (only_displays or module_of(function).startswith("numpy.random"))

    def run(*given: Any) -> Any:
        log, (callee, positional, named) = running.log, fill(iter(given))
        assert log is not None
        call = functools.partial(callee, *positional, **named)
        if shows_floats:
            log.streams.update((id(x), x) for x in files.streams_shown(positional, named))
        elif may_read and log.streams and files.may_read_back(log.streams.values(), call):
            raise CheckFailed(f"{name} may read numbers that this call has printed")
        if not log.is_next(site):
            log.record(site, call)
        if log.entries[log.cursor].writes:  # to copies. Python will repeat them on the real ones.
            raise CheckFailed(f"{name} changed one of its arguments")
        try:
            result = log.repeat(call)
        except Exception as error:
            raise CheckFailed(f"{name} raised {error!r}") from None
        if handle is not None:
            log.handles[handle], result = result, None
        if not _fits(result, signature):
            raise CheckFailed(f"{name} returned another type or shape than before")
        leaves = _leaves(result)
        return leaves[0] if len(leaves) == 1 else leaves

    attributes = {"function": run, "name": name, "only_displays": only_displays}
    results = trace.builder.emit(control.python, operands, attributes, types=_types(signature))
    return _build(signature, iter(results)) if handle is None else handle


def display(trace: Capture, name: str, function: Any, args: Any, kwargs: Any) -> None:
    """A call that only shows its arguments, and so may be given differentiated values."""
    if trace.is_concrete:
        call = functools.partial(function, *untraced(args), **kwargs)
        trace.handovers.show(args, kwargs, functools.partial(call_for_real, name, call))
    elif trace.signatures is None:
        trace.cannot_stage(f"it calls {name}")
    else:
        stage_call(trace, name, function, args, kwargs, type(None), only_displays=True)
