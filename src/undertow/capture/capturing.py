"""What a capture of Python code keeps, besides the operations that any trace records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any, cast

from undertow.capture.guards.outside import Outside
from undertow.capture.recording.handovers import Handovers
from undertow.capture.recording.marks import Marks
from undertow.capture.recording.readers import Readers
from undertow.capture.syntax.templates import HOOKS
from undertow.ir.builder import Builder
from undertow.ir.nodes import Problem, Value
from undertow.tracing import trace as any_trace
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Trace


class Capture(Trace):
    hooks: ModuleType  # which rewritten code calls
    readers: Readers  # these three belong to a concrete trace
    marks: Marks
    handovers: Handovers

    def __init__(self, builder: Builder, checks_indices: bool = True) -> None:
        super().__init__(builder, checks_indices)
        self.outside: Outside | None = None
        self.ambiguous_views: list[Value] = []  # copies that NumPy might have made as views
        self.spent_views: set[Value] = set()  # those of them that nothing will read again
        self.stand_in_arrays: list[Value] = []  # copies that no caller may get for the original
        self.copies: dict[int, tuple[Any, Any]] = {}  # each with its original
        self.pushes: dict[int, tuple[Any, Any]] = {}  # generators, and the second form of each
        self.hooked: dict[int, tuple[Any, FunctionType]] = {}  # each function's rewritten form
        self.result_types: dict[Any, Any] = {}  # of calls that are left to Python, by site
        self.calls_opaque_code = self.calls_boxes = False  # whether the program may make those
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
        self.apart: list[tuple[Value, Value, CannotStage]] = []  # arrays that must not overlap
        self.shown_to_opaque_code: list[Any] = []
        self.follows_pointers = False  # whether one of the opaque calls may

    def is_outside(self, x: Any) -> bool:
        return self.outside is not None and self.outside.owns(x)

    def taken(self, x: Any) -> Any:
        """What the user's code gets for an object that a black box may have stored."""
        return x

    def with_items_taken(self, x: Any) -> Any:
        """The same for code that reads the items of a list without a hook."""
        holds_any = type(x) in (list, tuple) and not self.left_by_boxes.keys().isdisjoint(
            map(id, x)
        )
        return type(x)(map(self.taken, x)) if holds_any and self.is_concrete else x

    def note_copy(self, real: Any, copy: Any) -> None:
        """Told of each object that stands in for a part of a differentiated argument."""
        self.copies[id(copy)] = copy, self.copies.get(id(real), (real, real))[1]

    def keep_apart(self, written: Value, others: Sequence[Value], advice: tuple[str, str]) -> None:
        """Refuse, now or when the program is complete, if any of these overlaps `written`."""
        self.apart += [(written, other, CannotStage(*advice)) for other in others]

    def closure_of(self, function: FunctionType) -> tuple[tuple[CellType, ...], Any, Any]:
        """Its cells and its two kinds of defaults, or what stands in for them."""
        if self.outside and self.outside.owns(function):
            return self.outside.slots.open_function(function)
        return function.__closure__ or (), function.__defaults__, function.__kwdefaults__


class _State:
    trace: Capture | None
    run_piece: Callable[..., Any] | None


# Every trace is a capture, which the packages before this one cannot say.
state = cast(_State, any_trace.state)
current = cast(Callable[[], Capture], any_trace.current)


def is_new_function(x: Any) -> bool:
    """Whether the running capture has made it."""
    trace = current()
    is_inner = type(x) is FunctionType and HOOKS in x.__code__.co_freevars
    return is_inner and not trace.is_outside(x)
