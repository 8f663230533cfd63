"""The state of one capture. Each thread has its own."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any, NoReturn, Protocol

from undertow.errors import UnsupportedError
from undertow.ir import memory
from undertow.ir.builder import Builder
from undertow.ir.nodes import Primitive, Value
from undertow.tracing.journal import Journal
from undertow.tracing.locations import as_outermost, user_location
from undertow.tracing.modes import Modes
from undertow.tracing.patches import ignore_patches
from undertow.tracing.signals import CannotStage, Signal, raised
from undertow.trees.reach import Sealed


def _place() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


class SelfTracing:
    """A callable object of undertow's own, which knows what to do during a capture."""


class Recording(Protocol):
    """Of a stretch of a trace that is being cut out."""

    arrays: list[weakref.ref[Any]]  # all the tracers of arrays that it makes

    def before_write(self, base: Value) -> None: ...


class Trace(Sealed):
    """Records what is done to tracers. Unless a subclass says otherwise, they have no values."""

    is_concrete = False
    has_marks = False
    trapped: frozenset[str] = frozenset()  # the floating-point errors to check operations for
    engine = "eager"  # for functions that the program calls and that are compiled separately

    def __init__(self, builder: Builder, checks_indices: bool = True) -> None:
        self.builder, self.checks_indices = builder, checks_indices
        self.journal = Journal()
        self._written: set[Value] = set()  # the roots that `will_write` has noted
        self.promoted: dict[int, tuple[Any, Any]] = {}  # tuples that have a copy in an IR list
        self.modes: Modes = ()
        self.excerpts: list[Recording] = []
        self.salts = itertools.count(1000)  # for the directions in which inner variables move
        self.is_finished = False
        self._home = _place()
        self.stopped: CannotStage | None = None
        self.signals: list[Signal] = []

    def interpret(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A call as the user's code makes it."""
        raise NotImplementedError

    def dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A call that NumPy's protocols or a tracer's operator has intercepted."""
        raise NotImplementedError

    def enter(self, function: FunctionType, args: Any, kwargs: Any) -> Any:
        """A call that runs the function's own code, whatever overlay it has."""
        raise NotImplementedError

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

    def lift_array(self, array: Any) -> Value:
        return self.apply(memory.literal, data=array.copy())

    def will_read(self, *objects: Any, is_elsewhere: bool = False) -> None:
        """Told of plain objects whose numbers code without hooks is about to read.

        `is_elsewhere` means another thread, where the user's functions have no hooks either.
        """

    def will_read_array(self, array: Any) -> None:
        """The same for the memory of one array, or of another kind of view."""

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

    def require_staging(self, what: str) -> None:
        if self.is_concrete:
            raise CannotStage(f"{what} is in code that cannot be compiled", "see undertow.explain")

    def holds_tracers(self, *holders: Any) -> None:
        """Told of objects into which tracers may be stored, before they are changed."""

    def will_change(self, x: Any) -> None:
        """Told of any other plain object or array before it is changed."""

    def is_outside(self, x: Any) -> bool:
        """Whether this is a real object from before the call, which only hooks may look into."""
        return False

    def note_formatted(self, text: str, frame: FrameType) -> None:
        """Told of text that shows a differentiated number."""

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
    outer = state.trace, raised.signals
    state.trace, raised.signals = trace, None if trace is None else trace.signals
    try:
        yield
    finally:
        state.trace, raised.signals = outer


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
    """Runs the function of a capture."""
    trace = current()
    ignore_patches()
    try:
        result = as_outermost(function, args, kwargs)
    except Exception:
        trace.raise_if_stopped()  # NumPy replaces a refusal with an error of its own
        raise
    trace.raise_if_stopped()
    return result


def with_hooks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a helper of the library whose loops and branches must be staged."""
    function.is_hooked = True  # type: ignore[attr-defined]
    return functools.partial(call, function)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call from undertow's own code as if a user's code had made it."""
    trace = state.trace
    return (
        function(*args, **kwargs) if trace is None else trace.interpret(function, *args, **kwargs)
    )
