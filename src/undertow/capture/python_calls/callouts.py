"""The calls that a staged program may leave to Python, and what those are shown."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from undertow.capture.interpreter import pointers
from undertow.capture.python_calls.log import ResultTypes
from undertow.tracing.trace import Extension, Trace


class Callouts(Extension):
    """There may be none, unless a staging allows them."""

    def __init__(self, trace: Trace) -> None:
        self.result_types: ResultTypes = {}  # by site
        self.calls_opaque_code = self.calls_boxes = False
        self.call_unknown: Callable[..., Any] | None = None  # in a rule: compiled code's way in
        self.shown_to_boxes: list[Any] = []
        self.shown_to_opaque_code: list[Any] = []
        self.follows_pointers = False  # whether one of the opaque calls may

    def allow(self, result_types: ResultTypes, opaque_code: bool) -> None:
        self.result_types = result_types
        self.calls_boxes, self.calls_opaque_code = True, opaque_code

    @contextmanager
    def restricted(self, boxes: bool, call_unknown: Callable[..., Any] | None) -> Iterator[None]:
        saved = self.calls_boxes, self.call_unknown
        self.calls_boxes &= boxes
        self.call_unknown = call_unknown if self.calls_boxes else None
        try:
            yield
        finally:
            self.calls_boxes, self.call_unknown = saved

    def learn(self, site: Hashable, result_type: Any) -> None:
        self.result_types[site] = result_type

    def show_to_box(self, objects: Iterable[Any]) -> None:
        self.shown_to_boxes += objects

    def show_to_opaque_code(self, x: Any) -> None:
        self.shown_to_opaque_code.append(x)

    def note_opaque_call(self, function: Any, args: Any) -> None:
        self.follows_pointers |= pointers.may_follow_pointers(function, args)
