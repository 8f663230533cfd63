"""What a capture of Python code keeps, besides the operations that any trace records."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

from undertow.capture.guards.outside import Outside
from undertow.capture.recording.handovers import Handovers
from undertow.capture.recording.readers import Readers
from undertow.capture.syntax.templates import HOOKS
from undertow.ir.builder import Builder
from undertow.ir.nodes import Problem, Value
from undertow.tracing import trace as any_trace
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Trace


class Capture(Trace):
    readers: Readers  # these belong to a concrete trace
    handovers: Handovers

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.is_concrete = not self.stages
        self.outside: Outside | None = None
        self.result_types: dict[Any, Any] = {}  # of calls that are left to Python, by site
        self.calls_opaque_code = self.calls_boxes = False  # whether the program may make those
        self.call_unknown: Callable[..., Any] | None = None  # in a rule: compiled code's way in
        self.last_checks: list[Callable[[Problem], None]] = []  # of the whole staged program
        self.seen_by_rules: list[Value] = []  # their copies of their arguments
        self.shown_to_boxes: list[Any] = []
        self.false_copies: list[tuple[Value, Value | None, CannotStage]] = []  # each with its base
        self.shown_to_opaque_code: list[Any] = []
        self.follows_pointers = False  # whether one of the opaque calls may

    @property
    def left_by_boxes(self) -> dict[int, tuple[Any, Any]]:
        return self.python.left_by_boxes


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
