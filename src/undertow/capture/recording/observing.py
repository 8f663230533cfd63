"""Python's operations in a concrete trace: they really run, and are watched for lost numbers."""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.interpreter import compiled, float_errors, operations, pointers
from undertow.capture.interpreter.attributes import PLAIN_TYPES
from undertow.capture.interpreter.callables import name_of, package_of
from undertow.capture.python_calls import opaque
from undertow.capture.recording.handovers import Handovers
from undertow.capture.recording.marks import Marks
from undertow.capture.recording.readers import Readers
from undertow.ir.nodes import Value
from undertow.tracing.semantics import Args, Keywords, Semantics
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import Trace, tracing
from undertow.tracing.tracers import DTYPES, ArrayTracer, is_traced
from undertow.trees.overlap import owner_of
from undertow.trees.reach import Walk

_GIVE_AN_ADDRESS = ("ctypes", "data", "__array_interface__", "__array_struct__")
_READ_BUFFERS = frozenset("pickle _pickle marshal math _struct array mmap _io".split())
_HOLD_WITHOUT_READING = sys.stdlib_module_names - _READ_BUFFERS


class Observing(Semantics):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace, self.readers = trace, Readers.of(trace)
        self.marks, self.handovers = Marks.of(trace), Handovers.of(trace)
        self.plain_seconds = 0.0  # of work that compiling would not save
        self.arrays_of_boxes: dict[Value, Any] = {}  # by the copy that a reader was given
        self._iterators: dict[int, dict[int, list[Any]]] = {}  # by the plain array that they read

    def item(self, x: Any, key: Any) -> Any:
        result, cls = x[key], type(x)
        if self.trace.has_marks:
            self.marks.note_item(x, key, result)
        is_view = type(result) is cls is np.ndarray and np.may_share_memory(result, x)
        if pointers.is_view_type(cls) and not is_view:
            self.trace.will_read_array(x)
        return see(result)

    def will_store(self, x: Any, key: Any, value: Any) -> None:
        if self.trace.has_marks and isinstance(x, np.ndarray | bytearray):
            self.handovers.note_changed([x])
            self.marks.note_stored(x, value)

    def operate(self, function: Any, *operands: Any) -> Any:
        if function is not operator.setitem and any(map(_is_view, operands)):
            self.trace.will_read(*operands)
        result = self._timed(function, *operands)
        if self.trace.has_marks:
            self.marks.pass_on(result, *operands)
        if all(type(x) is np.ndarray or type(x) in PLAIN_TYPES for x in operands):
            self.readers.note_made(result, operands)
        return result

    def _timed(self, function: Any, *args: Any) -> Any:
        start = perf_counter()
        result = function(*args)
        self.plain_seconds += perf_counter() - start
        return result

    def identical(self, a: Any, b: Any) -> bool:
        a, b = untraced((a, b)) if is_traced(a) or is_traced(b) else (a, b)
        return a is b

    def identity(self, x: Any) -> int:
        """A plain array gets a new tracer each time that it is read."""
        return id(untraced(x) if type(x) is ArrayTracer else x)

    def iterable(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.ndim == 1 and x.dtype.kind in "fc":
            # It may be given traced values meanwhile.
            return (operations.item(see(x), k) for k in range(len(x)))
        if pointers.is_second_view(x):
            self.trace.will_read_array(x)
        x = self.with_items_taken(x) if self.left_by_boxes else x
        return self.marks.items(x) if self.trace.has_marks else x

    def format(self, make: Callable[..., str], parts: Args) -> str:
        count, is_telling = self.marks.count, self.marks.are_shown_by(parts)
        text = make(*untraced(parts))
        if is_telling or self.marks.count != count:
            self.marks.add(text)
        return text

    def display(self, name: str, function: Any, args: Args, kwargs: Keywords) -> None:
        call = functools.partial(function, *untraced(args), **kwargs)
        self.handovers.show(args, kwargs, functools.partial(opaque.call_for_real, name, call))

    def made_text(self, make: Callable[[], Any]) -> Any:
        count, text = self.marks.count, make()
        if self.marks.count != count:  # the method may have no source
            self.marks.add(text)
        return text

    def will_evaluate(self, source: Any, frame: FrameType) -> None:
        is_text = type(source) is str
        names = re.findall(r"\w+", source) if is_text else getattr(source, "co_names", ())
        named = [*map((frame.f_globals | frame.f_locals).get, names)]
        self.trace.will_read(*named)
        if source in self.marks or self.marks.are_in([x for x in named if not trees.is_object(x)]):
            self.marks.refuse()

    def will_read_attribute(self, x: Any, name: str) -> None:
        if type(x) is np.ndarray and name in _GIVE_AN_ADDRESS:
            self.readers.expose(x)
        elif pointers.is_view_type(type(x)) and pointers.leads_to_c(x):  # its `value`, or a field
            self.trace.will_read_array(x)

    def needs_no_entering(self, function: FunctionType, args: Args, kwargs: Keywords) -> bool:
        self.readers.before_call(function, args)
        if self.readers.needs_hooks(function, args, kwargs):
            return False
        if self.trace.has_marks and self.handovers.needs_hooks(args, kwargs):
            return False
        return compiled.needs_no_hooks(Walk(function, args, kwargs))

    def call_on_constants(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        name = name_of(function)
        if name.startswith(("thread.start_", "queue.SimpleQueue.put")):
            self.readers.hand_to_threads(args, kwargs)
        elif package_of(function) not in _HOLD_WITHOUT_READING:
            self.trace.will_read(args, kwargs)
        if type(function) is not FunctionType:
            self.readers.before_call(function, args)
        invocation = functools.partial(function, *args, **kwargs)
        invocation = functools.partial(opaque.call_for_real, name, invocation)
        result = self._timed(self.handovers.call, function, args, kwargs, invocation)
        self.readers.note_call(function, (*args, *kwargs.values()), result)
        return result

    def call_cached(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        invocation = functools.partial(function, *args, **kwargs)
        with tracing(None):
            return self.handovers.call(function.__wrapped__, args, kwargs, invocation)

    def call_structural(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        may_change = compiled.note_if_changed(self.trace, function, args)
        only_counts = getattr(function, "__name__", "") == "len"
        if not (may_change or only_counts or hasattr(function, "__objclass__")):
            args = tuple(map(self._with_items_seen, args))
        for x in () if only_counts else args:
            if pointers.is_second_view(x):
                self.trace.will_read_array(x)
        if function is memoryview:
            self.readers.expose(*args)
        try:
            return see(self.marks.builtin(function, args, kwargs))
        except TypeError as error:
            if not any(type(x).__name__ in str(error) for x in args if is_traced(x)):
                raise
        result = function(*untraced(args), **kwargs)  # may raise what a plain call does
        for x in filter(is_traced, args):
            x.require_data(name_of(function))
        return result

    def _with_items_seen(self, x: Any) -> Any:
        """Compiled code takes the items of a sequence without a hook."""
        if type(x) not in (list, tuple) or np.ndarray not in map(type, x):
            return x
        items = [see(item) if type(item) is np.ndarray else item for item in x]
        if type(x) is tuple:
            return tuple(items)
        self.trace.holds_tracers(x)
        x[:] = items
        return x

    def call_with_traps(
        self, function: Any, args: Args, kwargs: Keywords, overlay: Callable[[], Any]
    ) -> Any:
        return float_errors.concrete_call(function, untraced(args), untraced(kwargs), overlay)

    def note_result(self, result: Any, args: Sequence[Any]) -> None:
        """An iterator may not carry a number where its derivative cannot follow."""
        if hasattr(type(result), "__next__"):
            box = [result]
            for x in (y for arg in args for y in (arg if type(arg) in (list, tuple) else [arg])):
                if type(x) is np.ndarray:
                    self._iterators.setdefault(id(owner_of(x)), {})[id(result)] = box

    def require_no_iterator(self, owner: Any) -> None:
        """For plain memory that is about to hold traced values."""
        if any(map(_is_held, self._iterators.pop(id(owner), {}).values())):
            self.trace.refuse(
                "an iterator of compiled code reads an array that is given a traced value here",
                "loop over the array itself or over its indices, or give the iterator a copy",
            )

    def taken(self, x: Any) -> Any:
        """Such a number is no constant, and has no known derivative."""
        found = self.left_by_boxes.get(id(owner_of(x) if type(x) is np.ndarray else x))
        if found is None or (type(x) is np.ndarray and x.dtype not in DTYPES):
            return x
        tracer = found[1](x)
        if type(x) is np.ndarray:
            self.arrays_of_boxes[tracer.ir] = x
        return tracer

    def with_items_taken(self, x: Any) -> Any:
        if type(x) not in (list, tuple) or self.left_by_boxes.keys().isdisjoint(map(id, x)):
            return x
        return type(x)(map(self.taken, x))

    def untaken(self, x: Any) -> Any:
        return self.arrays_of_boxes.get(x.ir, x) if type(x) is ArrayTracer else x


def _is_view(x: Any) -> bool:
    return pointers.is_view_type(type(x)) or isinstance(x, np.ndarray)


def _is_held(box: list[Any]) -> bool:
    """Whether anything but the box refers to what is in it."""
    alone = [object()]
    return sys.getrefcount(box[0]) > sys.getrefcount(alone[0])
