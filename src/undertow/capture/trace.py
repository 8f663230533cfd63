"""The state of one capture. Each thread has its own."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from undertow.capture.modes import Modes
from undertow.capture.patches import ignore_patches
from undertow.errors import Location, UnsupportedError
from undertow.errors import is_installed as is_installed
from undertow.errors import is_ours as is_ours
from undertow.ir import memory
from undertow.ir.builder import Builder
from undertow.ir.nodes import Primitive, Problem, Value
from undertow.trees.reach import Sealed

if TYPE_CHECKING:
    from undertow.capture.handovers import Handovers
    from undertow.capture.journal import Journal
    from undertow.capture.marks import Marks
    from undertow.capture.nested import Excerpt
    from undertow.capture.outside import Outside
    from undertow.capture.readers import Readers

STAGING_FIX = (
    "use backend='auto', which runs such code with NumPy, or move this out of the function"
)


class Signal(BaseException):
    """Unwinds a capture. Not an `Exception`, so that most user code lets it through."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if state.trace is not None:
            state.trace.signals.append(self)

    @property
    def was_swallowed(self) -> bool:
        """Whether the outermost frame that it reached is not undertow's."""
        last = self.__traceback__
        return last is not None and not is_ours(last.tb_frame.f_code.co_filename)


class CannotStage(Signal):
    """This code must see real values."""

    def __init__(
        self,
        cause: str,
        fix: str = STAGING_FIX,
        location: Location | None = None,
        kind: type[UnsupportedError] = UnsupportedError,
    ) -> None:
        super().__init__(cause)
        self.refusal = kind(cause, fix, location or user_location())


def user_location() -> Location | None:
    """The innermost running line of the user's own, or else of a library that they called."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None and frame.f_code is not run_traced.__code__:
        filename = frame.f_code.co_filename
        if not is_ours(filename):
            if not is_installed(filename):
                return Location(frame.f_code, frame.f_lasti)
            library = library or Location(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return library


def _place() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


class LocatingBuilder(Builder):
    def locate(self) -> Location | None:
        return self.location or user_location()


class SelfTracing:
    """A callable object of undertow's own, which knows what to do during a capture."""


class Trace(Sealed):
    """Staging: tracers have types and no values. Derivative rules run on one of these too."""

    is_concrete = False
    readers: Readers  # these three belong to a concrete trace
    marks: Marks
    handovers: Handovers
    has_marks = False
    trapped: frozenset[str] = frozenset()  # the floating-point errors to check operations for
    engine = "eager"  # for functions that the program calls and that are compiled separately

    def __init__(self, builder: Builder, checks_indices: bool = True) -> None:
        from undertow.capture.journal import Journal

        self.builder, self.checks_indices = builder, checks_indices
        self.journal: Journal = Journal()
        self.outside: Outside | None = None
        self._written: set[Value] = set()  # the roots that `will_write` has noted
        self.promoted: dict[int, tuple[Any, Any]] = {}  # tuples that have a copy in an IR list
        self.ambiguous_views: list[Value] = []  # copies that NumPy might have made as views
        self.spent_views: set[Value] = set()  # those of them that nothing will read again
        self.stand_in_arrays: list[Value] = []  # copies that no caller may get for the original
        self.copies: dict[int, tuple[Any, Any]] = {}  # each with its original
        self.pushes: dict[int, tuple[Any, Any]] = {}  # generators, and the second form of each
        self.hooked: dict[int, tuple[Any, FunctionType]] = {}  # each function's rewritten form
        # What opaque calls return. None if such calls may not be part of the program.
        self.signatures: dict[Any, Any] | None = None
        self.result_types: dict[Any, Any] | None = None  # the same for black boxes
        self.call_unknown: Callable[..., Any] | None = None  # in a rule: compiled code's way in
        self.last_checks: list[Callable[[Problem], None]] = []  # of the whole staged program
        self.seen_by_rules: list[Value] = []  # their copies of their arguments
        self.shown_to_boxes: list[Any] = []
        # What black boxes have stored for themselves, by id, and what a reader of each gets.
        self.left_by_boxes: dict[int, tuple[Any, Any]] = {}
        self.false_copies: list[tuple[Value, Value | None, CannotStage]] = []  # each with its base
        self.stand_ins: dict[int, Any] = {}  # for objects that code without source uses
        self.exposed_lists: list[list[Any]] = []  # lists that hold those for the moment
        self.has_warned = False
        self.has_read_inputs = False  # the contents of an array, to specialise on
        self.modes: Modes = ()
        self.excerpts: list[Excerpt] = []  # those that are being recorded
        self.apart: list[tuple[Value, Value, CannotStage]] = []  # arrays that must not overlap
        self.shown_to_opaque_code: list[Any] = []
        self.follows_pointers = False  # whether one of the opaque calls may
        self.salts = itertools.count(1000)  # for the directions in which inner variables move
        self.is_finished = False
        self._home = _place()
        self.stopped: CannotStage | None = None
        self.signals: list[Signal] = []

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], **attributes: Any
    ) -> tuple[Value, ...]:
        return self.builder.emit(primitive, operands, attributes)

    def apply(self, primitive: Primitive, *operands: Value, **attributes: Any) -> Value:
        return self.emit(primitive, operands, **attributes)[0]

    def known(self, value: Value) -> Any:
        """The data in `value` if using it directly loses nothing, else None."""
        return value.constant

    def preview(self, value: Value) -> Any:
        """The data that `specialise` would give, if it has no derivative. Only to choose by."""
        return self.known(value)

    def specialise(self, value: Value) -> Any:
        """Its data in this call. The program then holds only while that stays the same."""
        return self.known(value)

    def plain(self, value: Value) -> Any:
        """The data to hand out in place of a tracer for this new value, or None."""
        return value.constant

    def see_array(self, array: Any) -> Any:
        """What stands for a plain array."""
        return array

    def taken(self, x: Any) -> Any:
        """What the user's code gets for an object that a black box may have stored."""
        return x

    def with_items_taken(self, x: Any) -> Any:
        """The same for code that reads the items of a list without a hook."""
        holds_any = type(x) in (list, tuple) and not self.left_by_boxes.keys().isdisjoint(
            map(id, x)
        )
        return type(x)(map(self.taken, x)) if holds_any and self.is_concrete else x

    def lift_array(self, array: Any) -> Value:
        from undertow.ir.memory import literal

        return self.apply(literal, data=array.copy())

    def will_read(self, *objects: Any, is_elsewhere: bool = False) -> None:
        """Told of plain objects whose numbers code without hooks is about to read.

        `is_elsewhere` means another thread, where the user's functions have no hooks either.
        """

    def will_read_array(self, array: Any) -> None:
        """The same for the memory of one array, or of another kind of view."""

    def note_copy(self, real: Any, copy: Any) -> None:
        """Told of each object that stands in for a part of a differentiated argument."""
        self.copies[id(copy)] = copy, self.copies.get(id(real), (real, real))[1]

    def will_write(self, target: Value) -> None:
        """Told of each array before it is written, or may be written under another name."""

    def has_written(self, target: Value) -> bool:
        return memory.root(target) in self._written

    def may_change(self, array: Value) -> bool:
        """Whether anything has written to the array, or will before this point is next reached."""
        return self.has_written(array)

    def may_be_active(self, value: Value) -> bool:
        """False only if this value surely depends on nothing that is being differentiated."""
        return value.is_inexact and self.known(value) is None

    def hide(self, value: Value) -> None:
        """Told of a value whose data may not be used directly, whatever it was made from."""

    def keep_apart(self, written: Value, others: Sequence[Value], advice: tuple[str, str]) -> None:
        """Refuse, now or when the program is complete, if any of these overlaps `written`."""
        self.apart += [(written, other, CannotStage(*advice)) for other in others]

    def require_staging(self, what: str) -> None:
        if self.is_concrete:
            raise CannotStage(f"{what} is in code that cannot be compiled", "see undertow.explain")

    def holds_tracers(self, *holders: Any) -> None:
        """Told of objects into which tracers may be stored, before they are changed."""

    def will_change(self, x: Any) -> None:
        """Told of any other plain object or array before it is changed."""

    def note_result(self, result: Any, args: Sequence[Any]) -> None:
        """Told what compiled code returned for these arguments."""

    def refuse(
        self, cause: str, fix: str, kind: type[UnsupportedError] = UnsupportedError
    ) -> NoReturn:
        stop = CannotStage(cause, fix, kind=kind)
        if self.is_concrete:
            self.stopped = self.stopped or stop
        raise stop if self._home == _place() else stop.refusal  # a pool reports only an `Exception`

    def raise_if_stopped(self) -> None:
        """For a refusal that a handler, compiled code or another thread kept from its way up."""
        lost = next((signal for signal in self.signals if signal.was_swallowed), None)
        self.signals.clear()
        if stop := self.stopped or lost:
            cause = "an exception is suppressed by `finally`, or by code without source"
            raise stop if isinstance(stop, CannotStage) else CannotStage(cause)

    def require_own_thread(self) -> None:
        """For a use of one of its tracers where it is not the running trace."""
        if not self.is_finished and self._home != _place():
            self.refuse(
                "a differentiated value is used in another thread or process",
                "keep this work in the thread that called undertow",
            )

    def cannot_stage(self, cause: str) -> None:
        raise CannotStage(f"this cannot be compiled: {cause}")


class _State(threading.local, Sealed):
    trace: Trace | None = None
    run_piece: Callable[..., Any] | None = None


state = _State()


def current() -> Trace:
    trace = state.trace
    if trace is None:
        raise UnsupportedError(
            "a traced value was used after its call of undertow ended, or in another thread",
            "return the value from the function, and keep its work in one thread",
            user_location(),
        )
    return trace


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    outer, state.trace = state.trace, trace
    try:
        yield
    finally:
        state.trace = outer


@contextmanager
def differentiating(modes: Modes) -> Iterator[None]:
    trace = current()
    outer, trace.modes = trace.modes, modes
    try:
        yield
    finally:
        trace.modes = outer


NOT_COMPILED: Any = object()


@contextmanager
def compiling_pieces(run_piece: Callable[..., Any] | None) -> Iterator[None]:
    """Concrete capture offers each loop and call to `run_piece` before it traces it."""
    outer, state.run_piece = state.run_piece, run_piece
    try:
        yield
    finally:
        state.run_piece = outer


def run_traced(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Marks the outermost frame in which to look for the user's line."""
    trace = current()
    ignore_patches()
    try:
        result = function(*args, **kwargs)
    except Exception:
        trace.raise_if_stopped()  # NumPy replaces a refusal with an error of its own
        raise
    trace.raise_if_stopped()
    return result
