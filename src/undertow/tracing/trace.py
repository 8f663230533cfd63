"""The state of one capture. Each thread has its own."""

from __future__ import annotations

import abc
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType, ModuleType
from typing import Any, ClassVar, NoReturn, Protocol, Self

from undertow.errors import UnsupportedError
from undertow.ir import doubts, memory
from undertow.ir.builder import Builder
from undertow.ir.nodes import DType, Op, Primitive, Value
from undertow.tracing.hazards import Hazards
from undertow.tracing.journal import Journal
from undertow.tracing.locations import as_outermost, user_location
from undertow.tracing.modes import Modes
from undertow.tracing.patches import ignore_patches
from undertow.tracing.semantics import Semantics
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


class Tape(Protocol):
    """Where a concrete trace keeps its arithmetic on single floats, until the IR needs it."""

    numbers: list[float]  # by slot

    @property
    def is_ahead(self) -> bool:
        """Whether it has taken a step since the trace's last operation."""

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        """The result, or NotImplemented for a call that the trace has to record."""

    def value(self, slot: int) -> Value: ...

    def before(self, op: Op) -> None:
        """Told of each operation of the trace, which may share memory with its steps."""

    def pause(self) -> None:
        """Hands all that it has to the trace, and forgets what it knew of arrays."""

    def finish(self) -> None: ...

    def sources(self, op: Op, since: int) -> tuple[int, list[Value]] | None:
        """For an operation that stands for its steps: what those from this slot on are made of.

        That is the latest slot that was computed earlier, or -1, and values of the trace.
        """


Moment = tuple[int, int]  # how many operations a trace has, and how many slots its tape has


class Extension:
    """What one module keeps for the length of a trace."""

    def __init__(self, trace: Trace) -> None:
        pass

    @classmethod
    def of(cls, trace: Trace) -> Self:
        found: Self | None = trace.extensions.get(cls)
        if found is None:
            found = trace.extensions[cls] = cls(trace)
        return found


UNKNOWN: Any = object()  # what a trace without values finds by calling a function on them
NOT_COMPILED: Any = object()


class Trace(Sealed, abc.ABC):
    """Records what is done to tracers. They have values in a concrete trace, and else none."""

    # Whether a loop, a branch or a call is to become a part of the program, or Python runs it now.
    stages: ClassVar[bool]
    why_unknown: ClassVar[str]  # for messages: what keeps a value from being used directly
    hooks: ModuleType  # which rewritten code calls
    python: Semantics
    has_marks = False
    # Whether it takes data that have never changed for constants, and leaves hard arms to Python.
    speculates = False
    outcomes: set[tuple[Hashable, bool]] | None = None  # of the branches that Python takes
    checks_indices = True
    emitted = 0  # operations, if it stages, with those that it has discarded
    engine = "eager"  # for functions that the program calls and that are compiled separately
    tape: Tape | None = None  # while steps may be put on it
    compiler: Callable[..., Any] | None = None  # of the parts that a concrete trace offers

    def __init__(self, builder: Builder) -> None:
        self.builder, self.journal, self.hazards = builder, Journal(), Hazards()
        self.extensions: dict[type, Any] = {}
        self.modes: Modes = ()
        self.lessons: set[Hashable] = set()  # one that is added makes staging start again
        self.excerpts: list[Recording] = []
        self.is_finished = False
        self.at_release: list[Callable[[], None]] = []  # run when a concrete trace has ended
        self.signals: list[Signal] = []
        self.stopped: CannotStage | None = None
        self._salts = itertools.count(1000)  # for the directions in which inner variables move
        self._written: set[Value] = set()  # the roots that `will_write` has noted
        self._home = _place()

    @abc.abstractmethod
    def interpret(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A call as the user's code makes it."""

    @abc.abstractmethod
    def dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A call that NumPy's protocols or a tracer's operator has intercepted."""

    @abc.abstractmethod
    def enter(self, function: FunctionType, args: Any, kwargs: Any) -> Any:
        """A call that runs the function's own code, whatever overlay it has."""

    @abc.abstractmethod
    def peek(self, tracer: Any) -> Any:
        """Its value in this run, whatever derivative it has. None if there is no run."""

    @abc.abstractmethod
    def on_values(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What the real function makes of this run's values. UNKNOWN if there is no run."""

    @abc.abstractmethod
    def assume(self, condition: Any, reason: str) -> bool:
        """Whether to go on as if it held. A staged program leaves the other calls to Python."""

    @abc.abstractmethod
    def setting(self, read: Callable[..., bool], *args: Any, of_warnings: bool = False) -> bool:
        """A setting of the process. A staged program holds only while that stays the same."""

    @abc.abstractmethod
    def cannot_stage(self, cause: str) -> None:
        """For code that only Python can run."""

    @abc.abstractmethod
    def require_staging(self, what: str) -> None:
        """For code that Python cannot run."""

    @abc.abstractmethod
    def refuse_unknown(self, purpose: str) -> NoReturn:
        """For a use of a value that `known` does not give."""

    @abc.abstractmethod
    def call(self, callee: Any, operands: Sequence[Value]) -> list[Value]:
        """Record a separately compiled function as one operation."""

    def run_compiled(
        self, key: Hashable, what: str, function: Any, args: Any, kwargs: Any, at_once: bool = False
    ) -> Any:
        """Offers a call to be compiled by itself. NOT_COMPILED if it is still to be made."""
        if self.compiler is None:
            return NOT_COMPILED
        return self.compiler(self, key, what, function, args, kwargs, at_once)

    @contextmanager
    def without_compiled_parts(self) -> Iterator[None]:
        """For code of which a concrete trace has to see every operation."""
        outer, self.compiler = self.compiler, None
        try:
            yield
        finally:
            self.compiler = outer

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], **attributes: Any
    ) -> tuple[Value, ...]:
        return self.builder.emit(primitive, operands, attributes)

    def apply(self, primitive: Primitive, *operands: Value, **attributes: Any) -> Value:
        return self.emit(primitive, operands, **attributes)[0]

    def movable(self, value: Value, salt: int | None = None) -> Value:
        """A copy of an operator's variable, which is elsewhere when the run is at a neighbour.

        Each goes its own way, or a function that remembers its last call would still find a tie.
        """
        salt = next(self._salts) if salt is None else salt
        return self.apply(doubts.variable, value, salt=salt, is_outermost=not self.modes)

    def known(self, value: Value) -> Any:
        """The data in `value` if using it directly loses nothing, else None."""
        return value.constant

    def preview(self, value: Value) -> Any:
        """The data that `specialise` would give, if it has no derivative. Only to choose by."""
        return self.known(value)

    def example(self, value: Value) -> Any:
        """What it is in the call that is being staged, if that can be told. Later calls differ."""

    def insist_on(self, value: Value, purpose: str) -> Any:
        """Its `example`. The program then leaves the calls in which it differs to Python."""

    def specialise(self, value: Value) -> Any:
        """Its data in this call. The program then holds only while that stays the same."""
        return self.known(value)

    def plain(self, value: Value) -> Any:
        """The data to hand out in place of a tracer for this new value, or None."""
        return value.constant

    def passive(self, value: Value) -> Any:
        """Its data, if it has no derivative and such data is kept out of the trace. Else None."""

    def writes_directly(self, array: Any) -> bool:
        """Whether this is a plain array that takes the values of tracers, and stays plain."""
        return False

    def watch_buffer(self, array: Any) -> None:
        """Capture all further use of a plain float array's memory."""

    def adopt_buffer(self, array: Any) -> Any:
        """The tracer through which to write to a plain array, if there can be one."""
        self.watch_buffer(array)
        return self.see_array(array)

    def items_inside(self, x: Any) -> Collection[Any]:
        """What NumPy may find in an object that is no list or tuple, and that may be traced."""
        return ()

    def see_array(self, array: Any) -> Any:
        """What stands for a plain array."""
        return array

    def reshape_original(self, array: Any, shape: Any) -> None:
        """Told before `shape` is assigned, which the plain array behind a tracer has to follow."""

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

    def will_join(self, arrays: Iterable[Value]) -> bool:
        """Told of those that a loop carries. True if its body has to be staged again."""
        return False

    def unknowns(self) -> int:
        """How many of its operations have results that only a run can tell."""
        return 0

    def mark(self) -> int:
        return 0

    def discard(self, mark: int) -> None:
        """Told that the regions which were staged since the `mark` are no part of the program."""

    def folded(self, function: Any, args: Any, kwargs: Any) -> Any:
        """The result of a call whose arguments are all known while staging. Else UNKNOWN."""
        return UNKNOWN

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
        self.hazards.keep_apart(written, others, advice)

    def holds_tracers(self, *holders: Any) -> None:
        """Told of objects into which tracers may be stored, before they are changed."""

    def will_change(self, x: Any) -> None:
        """Told of any other plain object or array before it is changed."""

    def is_outside(self, x: Any) -> bool:
        """Whether this is a real object from before the call, which only hooks may look into."""
        return False

    def guarded(self, x: Any) -> Any:
        """What stands for an old object, whose own identity follows from what is guarded."""
        return x

    def note_formatted(self, text: str, frame: FrameType) -> None:
        """Told of text that shows a differentiated number."""

    def note_conversion(self, tracer: Any, dtype: DType) -> None:
        """Told that Python has made an int or a bool of a float, which may be at a tie."""

    def now(self) -> Moment:
        return 0, 0

    def note_ending(self, bounds: Sequence[Moment]) -> None:
        """Told that Python has stopped a loop, with the moments between its trips."""

    def note_excerpt(self, excerpt: Any) -> None:
        """Told of what will look at the operations from now on, for as long as it lives."""

    def value_of(self, slot: int) -> Value:
        """For a number on its tape."""
        raise NotImplementedError

    def note_derivative(self, value: Value) -> None:
        """Told of each result of an inner operator."""

    def note_refusal(self, stop: CannotStage) -> None:
        """Told before it is raised."""

    def refuse(
        self, cause: str, fix: str, kind: type[UnsupportedError] = UnsupportedError
    ) -> NoReturn:
        self.note_refusal(stop := CannotStage(cause, fix, kind=kind))
        raise stop if self._home == _place() else stop.refusal  # a pool reports only an `Exception`

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        """For a caller that deals with a refusal itself."""
        before = self.stopped
        try:
            yield
        except (CannotStage, UnsupportedError):
            self.stopped = before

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


class _State(threading.local, Sealed):
    trace: Trace | None = None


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


def is_staging() -> bool:
    return state.trace is not None and state.trace.stages


class tracing:
    """Makes a trace the running one. Every concrete operation does that, so it is no generator."""

    def __init__(self, trace: Trace | None) -> None:
        self.trace = trace

    def __enter__(self) -> None:
        self.outer = state.trace, raised.signals
        state.trace, raised.signals = self.trace, self.trace.signals if self.trace else None

    def __exit__(self, *error: object) -> None:
        state.trace, raised.signals = self.outer

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            with tracing(self.trace):
                return function(*args, **kwargs)

        return run


@contextmanager
def differentiating(modes: Modes) -> Iterator[None]:
    trace = current()
    outer, trace.modes = trace.modes, modes
    try:
        yield
    finally:
        trace.modes = outer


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


def compiled_at_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `with_hooks`, for a loop of small steps that a concrete capture should not record."""
    hooked = with_hooks(function)

    def run(*args: Any) -> Any:
        done = current().run_compiled(function, "a routine of SciPy", function, args, {}, True)
        return hooked(*args) if done is NOT_COMPILED else done

    return run


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call from undertow's own code as if a user's code had made it."""
    trace = state.trace
    return (
        function(*args, **kwargs) if trace is None else trace.interpret(function, *args, **kwargs)
    )
