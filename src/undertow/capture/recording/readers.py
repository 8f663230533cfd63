"""Refuses a plain array that holds differentiated values to any reader that has no hooks.

Such a reader is a second view of its memory, compiled code with its address, or another thread.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Container, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from undertow.capture.interpreter import pointers
from undertow.capture.interpreter.callables import is_pure, name_of, package_of
from undertow.capture.recording.marks import foreign_frames
from undertow.errors import is_installed
from undertow.ir.nodes import Value
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace
from undertow.tracing.tracers import NUMBER_TYPES, Tracer
from undertow.trees.overlap import owner_of
from undertow.trees.reach import Walk

_MEET_THREADS = frozenset("threading _thread queue _queue concurrent".split())
_KEEP_NO_ADDRESS = NUMBER_TYPES | {np.ndarray, tuple, type(None)}


class Readers(Extension):
    """An array is *private* if this call made it, and has shown it to NumPy alone."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.active: Container[Value] = ()  # the buffers that may have a derivative
        self._private = weakref.WeakValueDictionary[int, Any]()
        self._buffers: dict[int, tuple[pointers.Bounds, Value]] = {}  # by the id of the owner
        self._shared: dict[int, tuple[pointers.Bounds, Value]] = {}  # those that are not private
        self._in_package: dict[tuple[str, int], list[Any]] = {}

    def note_buffer(self, owner: Any, buffer: Value) -> None:
        self._buffers[id(owner)] = byte_bounds(owner), buffer
        if id(owner) not in self._private:
            self._shared[id(owner)] = self._buffers[id(owner)]

    def note_made(self, result: Any, operands: Any) -> None:
        if type(result) is np.ndarray and result.flags.owndata:
            if not any(x is result for x in operands):
                self._private[id(result)] = result

    def note_call(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        if package_of(function) == "numpy" and type(result) in _KEEP_NO_ADDRESS:
            if all(map(_is_plain, args)) and is_pure(function):
                self.note_made(result, args)
        else:
            self.expose(*args)

    def expose(self, *objects: Any) -> None:
        for array in Walk(*objects).of_type(np.ndarray) if self._private else ():
            key = id(owner_of(array))
            if self._private.pop(key, None) is not None and key in self._buffers:
                self._shared[key] = self._buffers[key]

    def shares(self, bounds: pointers.Bounds | None) -> bool:
        """Whether this memory may hold differentiated values that others can find."""
        return bounds is not None and any(
            low < bounds[1] and bounds[0] < high and buffer in self.active
            for (low, high), buffer in self._shared.values()
        )

    def before_call(self, function: Any, args: tuple[Any, ...]) -> None:
        """For compiled code, and for a library's Python code whether or not it is entered."""
        if function is getattr(os, "fork", None):
            self._before_fork()
        if self._buffers and (package_of(function) in _MEET_THREADS or function is time.sleep):
            own = threading.current_thread()
            self.hand_to_threads(*(x for x in threading.enumerate() if x is not own))
        if self.shares(pointers.ANYWHERE) and pointers.may_follow_pointers(function, args):
            self.trace.refuse(
                f"{name_of(function)} may hold a pointer to an array that was given "
                "differentiated values, which would drop the derivative",
                "give a rule to a function that takes those values as arguments (see "
                "undertow.rules). If this call does not read them, say so with "
                "undertow.rules.nondifferentiable",
            )

    def hand_to_threads(self, *objects: Any) -> None:
        """A refusal waits for the end of the call. Here it would leave locks held."""
        with contextlib.suppress(CannotStage):
            self.trace.will_read(*objects, is_elsewhere=True)

    def _before_fork(self) -> None:
        held = [x for frame in _forking_frames() for x in frame.f_locals.values()]
        self.trace.will_read(*held, is_elsewhere=True)
        if any(x.data() is None for x in Walk(*held, through_globals=True).of_type(Tracer)):
            self.trace.refuse(
                "a differentiated value is handed to another process",
                "keep this work in one process, or give it a rule (see undertow.rules)",
            )

    def needs_hooks(self, function: FunctionType, *given: Any) -> bool:
        """Whether a library's function may get at such an array other than by its arguments."""
        if not self._buffers:
            return False
        arrays = list(Walk(*given, through_globals=True).of_type(np.ndarray))
        if (package := package_of(function)) not in pointers.TRUSTED and self._shared:
            if any(map(pointers.leads_to_c, (*function.__globals__.values(), *Walk(*given)))):
                return True
            if (key := (package, len(self._shared))) not in self._in_package:
                self._in_package[key] = list(Walk(*_data_of(package)).of_type(np.ndarray))
            arrays += self._in_package[key]
        return any(id(owner_of(x)) in self._buffers for x in arrays)


def _is_plain(x: Any) -> bool:
    """Unlike an object with `__array__`, from which `np.asarray` may get an old array."""
    return type(x) is np.ndarray or not hasattr(type(x), "__array__") or isinstance(x, np.generic)


def _forking_frames() -> Iterator[FrameType]:
    """Those of the library that forks, or else the user's own."""
    for depth, frame in enumerate(foreign_frames()):
        is_library = is_installed(frame.f_code.co_filename)
        if is_library or not depth:
            yield frame
        if not is_library:
            return


def _data_of(package: str) -> Iterator[Any]:
    """The variables of its modules."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package and type(module) is ModuleType:
            for key, x in list(vars(module).items()):
                if not (callable(x) or key.startswith("__")):
                    yield x
