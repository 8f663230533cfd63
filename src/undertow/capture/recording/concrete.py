"""A trace whose tracers have values. It follows the plain memory that comes to hold them."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Collection, Sequence
from types import FrameType, FunctionType, TracebackType
from typing import Any, NoReturn

import numpy as np

from undertow import trees
from undertow.capture.guards.outside import array_input
from undertow.capture.interpreter import pointers
from undertow.capture.interpreter.compiled import Hooked
from undertow.capture.interpreter.interpreting import Interpreter
from undertow.capture.python_calls.log import running
from undertow.capture.recording.handovers import Handovers
from undertow.capture.recording.input_memory import InputMemory
from undertow.capture.recording.iterations import mark_ending
from undertow.capture.recording.marks import Marks
from undertow.capture.recording.observing import Observing
from undertow.capture.recording.readers import Readers
from undertow.capture.recording.untracing import Untracer
from undertow.errors import MissingRuleError
from undertow.ir import control, doubts, memory
from undertow.ir.nodes import DType, Effect, Op, Primitive, Type, Value, array_type, constant
from undertow.ir.offsets import displaced
from undertow.tracing.composites import Composite
from undertow.tracing.journal import Place
from undertow.tracing.locations import LocatingBuilder
from undertow.tracing.modes import Modes
from undertow.tracing.registry import compose
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import untraced
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.trace import Moment, Tape, state, tracing
from undertow.tracing.tracers import (
    ArrayTracer,
    ScalarTracer,
    Tracer,
    is_traced,
    kind_dtype,
    lift,
    require_dtype,
)
from undertow.trees.overlap import as_pairs, flat_span, overlap, owner_of, placement
from undertow.trees.packings import ComplexArray, Fields, Packing, has_fields
from undertow.trees.reach import Walk
from undertow.trees.subclasses import Subclass, is_subclass_type


class _RunningBuilder(LocatingBuilder):
    """Evaluates each operation as it is emitted."""

    def __init__(self) -> None:
        super().__init__()
        self.data: dict[Value, Any] = {}
        self.active: set[Value] = set()  # numbers and whole buffers that may have a derivative
        self.tape: Tape | None = None

    def record(self, op: Op) -> None:
        if self.tape:
            self.tape.before(op)
        primitive, known, active = op.primitive, self.data, self.active
        operands = [known.get(x, x.constant) for x in op.operands]
        with tracing(None):
            results = primitive.evaluate(*operands, **op.attributes)
        for result, data in zip(op.results, results if len(op.results) > 1 else [results]):
            if result.type.is_array and not result.type.is_list:
                if result.type.shape != data.shape:
                    result.type = array_type(result.dtype, data.shape)
                data = data if primitive.effect is Effect.VIEW else np.asarray(data, order="C")
            known[result] = data
        if not active.isdisjoint(map(memory.root, op.operands)):
            if primitive.effect is Effect.WRITE:
                active.add(memory.root(op.operands[0]))
            elif primitive.effect is Effect.PURE and _has_rule(primitive):
                active.update([result for result in op.results if result.is_inexact])
        if primitive is not control.check:
            self.blocks[-1].ops.append(op)

    def repeat(self, op: Op) -> None:
        """For a pure operation or a view, with one result, that has run on these types."""
        if self.tape:
            self.tape.before(op)
        primitive, known, (result,) = op.primitive, self.data, op.results
        operands = [known.get(x, x.constant) for x in op.operands]
        state.trace, trace = None, state.trace
        try:
            data = primitive.evaluate(*operands, **op.attributes)
        finally:
            state.trace = trace
        if primitive.effect is Effect.PURE:
            data = np.asarray(data, order="C") if result.type.is_array else data
            if _has_rule(primitive) and not self.active.isdisjoint(map(memory.root, op.operands)):
                self.active.add(result)
        known[result] = data
        self.blocks[-1].ops.append(op)


def _has_rule(primitive: Primitive) -> bool:
    return (
        bool(primitive.partials or primitive.jvp or primitive.transpose) or primitive is memory.load
    )


def _float_fields(records: Any) -> list[Any]:
    fields = (np.asarray(records)[name] for name in records.dtype.names)
    return [field for field in fields if field.dtype.kind in "fc"]


def _form(array: Any) -> Any:
    return array.shape, array.strides, array.dtype


def _resume(reference: weakref.ref[ConcreteTrace]) -> None:
    if trace := reference():
        trace._live_excerpts -= 1
        trace.tape = None if trace._live_excerpts else trace._tape


class ConcreteTrace(Interpreter):
    """Passive data stays in plain arrays. One that is given a traced value gets an IR buffer."""

    stages = False
    why_unknown = "depends on what you are differentiating"
    builder: _RunningBuilder
    python: Observing

    def __init__(self, modes: Modes, compiler: Callable[..., Any] | None) -> None:
        super().__init__(_RunningBuilder())
        self.modes, self.compiler, self.python = modes, compiler, Observing(self)
        self.inputs: list[Any] = []  # the real memory behind each parameter
        self.snapshots: list[Any] = []  # and its contents when it became one
        self.originals: dict[Value, Any] = {}
        self.input_memory, self.readers = InputMemory.of(self), Readers.of(self)
        self.readers.active = self.builder.active
        self.marks, self.handovers = Marks.of(self), Handovers.of(self)
        self._buffers: dict[int, tuple[Any, Any, Value]] = {}  # each with its owner and its span
        self._seen: dict[int, tuple[Any, Value, Any]] = {}  # a form, with its view and layout
        self._has_borrowed_buffer = False
        self._apart_from_a_list: set[Value] = set()
        self._literals: dict[Any, Value] = {}
        self._lifted: dict[Value, Any] = {}  # the plain array of which each literal is a copy
        self._holders: dict[int, Any] = {}
        self._tape: Any = None
        self._live_excerpts = 0

    def start(self, tape: Tape) -> None:
        self.tape = self._tape = self.builder.tape = tape

    def finish(self) -> None:
        if self._tape:
            self._tape.finish()

    def value_of(self, slot: int) -> Value:
        return self._tape.value(slot)  # type: ignore[no-any-return]

    def note_excerpt(self, excerpt: Any) -> None:
        """The tape is off meanwhile, as its steps reach the trace too late to be cut out."""
        if self._tape:
            self._tape.pause()
            self.tape, self._live_excerpts = None, self._live_excerpts + 1
            weakref.finalize(excerpt, _resume, weakref.ref(self)).atexit = False

    def add_constant(self, array: Any) -> Value:
        """As a parameter, so that traces which differ only in its numbers are the same."""
        return self._array_input(array).ir

    def add_input(self, x: Any) -> Any:
        if type(x) is np.ndarray:
            require_dtype(x.dtype)
            is_transposed = x.flags.f_contiguous and not x.flags.c_contiguous
            tracer: Any = self._array_input(x.T if is_transposed else x)
            tracer = tracer.T if is_transposed else tracer
            tracer.writeable = x.flags.writeable
            self.originals[tracer.ir] = x
            self.input_memory.add(len(self.inputs) - 1, self.inputs[-1])
        else:
            kind = type(x) if isinstance(x, np.floating) else float
            tracer = ScalarTracer(
                self.builder.param(Type(require_dtype(kind_dtype(kind)))), frozenset([kind])
            )
            self._bind(tracer.ir, tracer.dtype.type(x))
        self.builder.active.add(memory.root(tracer.ir))
        return tracer

    def _array_input(self, array: Any) -> ArrayTracer:
        tracer, param, _ = array_input(array, array.shape)
        self._bind(param, array)
        return tracer

    def _bind(self, param: Value, data: Any) -> None:
        self.builder.data[param] = data
        self.inputs.append(data)
        self.snapshots.append(data.copy())
        if param.is_array:
            self.will_change(data, self.snapshots[-1])

    def peek(self, tracer: Tracer) -> Any:
        if type(tracer) is ScalarTracer and tracer.slot >= 0:
            return tracer.__class__(self._tape.numbers[tracer.slot])
        if isinstance(tracer, Composite):
            if tracer.original is not None:
                return tracer.original
            plain = tracer.packing.restore(
                [self.peek(x) if is_traced(x) else x for x in tracer.parts]
            )
            tracer.original = plain if type(tracer) is Subclassed else None
            return plain
        data = self.originals.get(tracer.ir, self.builder.data.get(tracer.ir, tracer.ir.constant))
        return data if type(tracer) is ArrayTracer else tracer.__class__(data)

    def on_values(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with tracing(None):
            return function(*untraced(args), **untraced(kwargs))

    def assume(self, condition: Any, reason: str) -> bool:
        return bool(condition)

    def setting(self, read: Callable[..., bool], *args: Any, of_warnings: bool = False) -> bool:
        return read(*args)

    def known(self, value: Value) -> Any:
        if memory.root(value) in self.builder.active and not self.is_finished:
            return None
        data = self.builder.data.get(value, value.constant)
        if value.is_array and not self.is_finished:  # a write to it would not be recorded
            data = data.view()
            data.flags.writeable = False
        return data

    def specialise(self, value: Value) -> Any:
        return self.builder.data.get(value, value.constant)

    def plain(self, value: Value) -> Any:
        if value.is_inexact or value not in self.builder.data:
            return value.constant
        data, log = self.builder.data[value], running.log
        if log and log.offset and value.op and value.dtype == bool:
            return log.tests.outcome(value.op.location, data)
        return data

    def now(self) -> Moment:
        return len(self.builder.blocks[-1].ops), len(self._tape.numbers) if self._tape else 0

    def note_ending(self, bounds: Sequence[Moment]) -> None:
        if not (self._tape and self._tape.is_ahead):
            mark_ending(self.builder.blocks[-1].ops, bounds, self.builder.data, self._tape)

    def passive(self, value: Value) -> Any:
        return self.known(value)

    def writes_directly(self, array: Any) -> bool:
        return type(array) is np.ndarray and array.dtype.kind in "biu"

    def items_inside(self, x: Any) -> Collection[Any]:
        if issubclass(type(x), tuple | list | collections.deque):
            return [*x]
        is_array_like = hasattr(type(x), "__array__") and trees.is_object(x)
        return trees.attributes(x).values() if is_array_like else ()

    def lift_array(self, array: Any) -> Value:
        self.will_read(array)
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        known = self._literals.get(key)
        if (
            known is None
            or known in self._written
            or not np.array_equal(self.builder.data[known], array)
        ):
            known = self._literals[key] = super().lift_array(array)
        self._lifted[known] = array
        return known

    def see_array(self, array: Any) -> Any:
        if type(array) is not np.ndarray or array.dtype.names:
            return self._see_parts(array)
        seen = self._seen.get(id(array))
        if seen and seen[0] == _form(array) and not self.input_memory.perhaps_written:
            self.originals[seen[1]] = array
            return ArrayTracer(seen[1], seen[2], array.flags.writeable)
        owner = owner_of(array)
        if id(owner) in self.input_memory.arrays or not owner.flags.owndata:
            self._see_second_name(array, owner)
        if id(owner) not in self._buffers and (
            self._has_borrowed_buffer or not owner.flags.owndata
        ):
            self._see_second_owner(owner)
        buffer = self._buffers.get(id(owner))
        if buffer is None or not array.size or (owner.dtype.names and array.dtype.kind not in "fc"):
            return array
        if array.dtype.kind == "c":
            composite = compose(ComplexArray(), [self.see_array(as_pairs(array))])
            composite.original = array
            return composite
        _, span, value = buffer
        place = placement(array, span)
        if place is None:
            self.refuse(
                "memory that holds traced floats is viewed with another dtype", "copy it first"
            )
        tracer = ArrayTracer(
            memory.Window.strided(*place, array.shape).apply(self.builder, value),
            None,
            array.flags.writeable,
        )
        if array.flags.c_contiguous or array.flags.f_contiguous:
            tracer.layout = place[1]
        self.originals[tracer.ir] = array
        if array is owner:  # which its buffer keeps alive
            self._seen[id(array)] = _form(array), tracer.ir, tracer.layout
        return tracer

    def _see_parts(self, x: Any) -> Any:
        """Of an array of a subclass, or of records."""
        if has_fields(x):
            packing: Packing = Fields(type(x), x.dtype)
            parts = [np.asarray(x)[name] for name in x.dtype.names]
        elif is_subclass_type(type(x)):
            parts = list((packing := Subclass(type(x))).parts(x))
        else:
            return x
        seen = [self.see_array(part) if type(part) is np.ndarray else part for part in parts]
        if not any(map(is_traced, seen)):
            return x
        tracer = compose(packing, seen)
        tracer.original = x
        return tracer

    def reshape_original(self, array: Any, shape: Any) -> None:
        original = self.peek(array)
        if isinstance(array, Composite) and array.original is None:
            return
        if type(array) is ArrayTracer:
            view = original.view()  # what was recorded keeps its shape
            self.inputs = [view if x is original else x for x in self.inputs]
            self.builder.data.update(
                (k, view) for k, x in self.builder.data.items() if x is original
            )
            self.originals.pop(array.ir, None)
        vars(np.ndarray)["shape"].__set__(original, shape)
        if type(array) is ArrayTracer:
            self.originals[array.reshape(shape, copy=False).ir] = original

    def _see_second_name(self, array: Any, owner: Any) -> None:
        inputs = self.input_memory
        if id(owner) not in self._buffers and not inputs.has_second_name:
            inputs.has_second_name = bool(inputs.overlapping(array))
        if inputs.perhaps_written and inputs.perhaps_written & inputs.overlapping(array):
            self.refuse(
                "this array overlaps a differentiated one, to which a compiled loop or call "
                "may have written",
                "pass a copy of the array",
            )

    def will_read(self, *objects: Any, is_elsewhere: bool = False) -> None:
        if not (self._buffers or self.input_memory.has_second_name):
            return
        skipped = (TracebackType,) if is_elsewhere else (TracebackType, FunctionType, Hooked)
        walk = Walk(*objects, through_globals=is_elsewhere, skipped=skipped)
        for x in walk.of_kind(pointers.is_view_type):
            self.will_read_array(x)

    def will_read_array(self, array: Any) -> None:
        if not (self._buffers or self.input_memory.has_second_name):
            return
        array = array.obj if type(array) is memoryview else array
        owner = owner_of(array) if issubclass(type(array), np.ndarray) else None
        buffer = self._buffers.get(id(owner))
        if buffer is not None and owner is not None:
            is_active = buffer[2] in self.builder.active and array.size
            if owner.dtype.names:  # whose other fields are no concern
                is_active = is_active and any(overlap(array, x) for x in _float_fields(owner))
        else:
            is_apart = owner is not None and owner.flags.owndata
            is_active = not is_apart and self.readers.shares(pointers.bounds_of(array))
            if owner is not None:
                self.input_memory.read_plainly |= self.input_memory.overlapping(array)
        if is_active:
            self.refuse(
                "an array that was given differentiated values is read from inside another "
                "object, as another type or in another thread, which would drop the derivative",
                "pass the arrays themselves or a list of them, and keep the work in one thread",
            )

    def _see_second_owner(self, owner: Any) -> None:
        """Arrays on one foreign buffer, as `np.frombuffer` makes them, have no common base."""
        if any(np.may_share_memory(owner, span) for _, span, _ in self._buffers.values()):
            self.builder.active.add(self._add_buffer(owner))

    def watch_buffer(self, array: Any) -> None:
        owner = owner_of(array)
        require_dtype(array.real.dtype)
        if id(owner) not in self._buffers and array.size:
            self.python.require_no_iterator(owner)
            buffer = self._add_buffer(owner)
            if self.input_memory.holds(owner):
                self.builder.active.add(buffer)

    def _add_buffer(self, owner: Any) -> Value:
        span = flat_span([self._as_floats(owner)])
        self._has_borrowed_buffer |= not owner.flags.owndata
        self._buffers[id(owner)] = owner, span, (buffer := self._array_input(span).ir)
        self.readers.note_buffer(owner, buffer)
        if isinstance(owner, np.memmap):
            self.marks.note_mapped(owner)
        return buffer

    def _as_floats(self, owner: Any) -> Any:
        if not owner.dtype.names:
            return as_pairs(owner) if owner.dtype.kind == "c" else owner
        floats = [field.real for field in _float_fields(owner)]
        is_regular = all(x.flags.aligned and x.dtype == floats[0].dtype for x in floats)
        if (
            not is_regular
            or owner.dtype.itemsize % floats[0].itemsize
            or not owner.flags.c_contiguous
        ):
            self.refuse(
                "differentiated values are written to records whose floats are not aligned, or "
                "are of two sizes",
                "make the dtype with np.dtype(fields, align=True), and one type of float",
            )
        return np.asarray(owner).reshape(-1).view(floats[0].dtype)

    def note_formatted(self, text: str, frame: FrameType) -> None:
        self.marks.note_formatted(text, frame)

    def note_conversion(self, tracer: Tracer, dtype: DType) -> None:
        with np.errstate(invalid="ignore"):
            lift(tracer, dtype)

    def note_derivative(self, value: Value) -> None:
        if not self.modes:  # `settled_inside` needs to know how it was made
            self.hide(value)
        elif self.known(value) is not None:
            self.emit(doubts.doubt, [value], **doubts.attributes(None, doubts.HANDED_TO_PYTHON))

    def note_refusal(self, stop: CannotStage) -> None:
        self.stopped = self.stopped or stop

    def forbid_writes(self, array: Any) -> None:
        """For an array, or a list's copy of it, where a plain call would have one memory."""
        if type(array) is np.ndarray and array.dtype.kind == "f":
            array = self.adopt_buffer(array)
        if type(array) is ArrayTracer:
            self._apart_from_a_list.add(memory.root(array.ir))

    def will_write(self, target: Value) -> None:
        base = memory.root(target)
        if base in self.python.arrays_of_boxes:
            self.refuse(
                "this writes to an array in which a black box has stored differentiated values",
                "assign plain numbers to it by index, or write to a copy",
            )
        if base in self._apart_from_a_list:
            self.refuse(
                "this writes to an array that a compiled loop may have put in a list",
                "append a copy of the array to the list, or write to a copy here",
            )
        for excerpt in self.excerpts:
            excerpt.before_write(base)
        if self.excerpts:
            self.will_change(self.builder.data[base])
        if base.op is None and self.input_memory.note_write(self.builder.data[target]):
            self.refuse(
                "this writes to a differentiated array that was also read as a constant, under "
                "another name",
                "pass a copy of the array",
            )
        if base not in self._written:
            self._written.add(base)
            if base.op is None:  # plain views of an argument must now see its derivative
                self.adopt_buffer(self.builder.data[base])

    def hide(self, value: Value) -> None:
        self.builder.active.add(value)

    def movable(self, value: Value, salt: int | None = None) -> Value:
        if (log := running.log) is None:
            return super().movable(value, salt)
        salt = next(log.salts) if salt is None else salt
        moved, data = super().movable(value, salt), self.builder.data
        if log.offset:
            data[moved] = displaced(data[moved], log.offset, salt)
        return moved

    def forget_literals(self) -> None:
        """So that what is recorded next takes no copy of a plain array from what came before."""
        self._literals.clear()

    def reveal(self, x: Tracer, numbers: Any = None) -> None:
        """Makes a result a constant again, once no derivative is being taken. It may be changed."""
        self.builder.active.discard(memory.root(x.ir))
        if self._tape:
            self._tape.pause()
        if type(x) is ScalarTracer:
            x.slot = -1
        if numbers is not None and not x.ir.is_array:
            x.ir = constant(numbers, x.dtype)
        elif numbers is not None and not np.array_equal(self.builder.data[x.ir], numbers, True):
            self.builder.data[x.ir][...] = numbers

    def keep_apart(self, written: Value, others: Sequence[Value], advice: tuple[str, str]) -> None:
        own, *rest = (self._lifted.get(x, self.builder.data[x]) for x in (written, *others))
        if any(np.may_share_memory(own, other) for other in rest):
            self.refuse(*advice)

    def call(self, callee: Any, operands: Sequence[Value]) -> list[Value]:
        types = [type.portable for type in callee.types]
        results = self.builder.emit(control.call, operands, {"callee": callee}, types=types)
        if any(None in type.shape for type in types):
            results[0].op.attributes["shapes"] = tuple(x.shape for x in results)  # type: ignore[union-attr]
        if any(memory.root(x) in self.builder.active for x in operands):
            self.builder.active.update(x for x in results if x.is_inexact)
        return list(results)

    def holds_tracers(self, *holders: Any) -> None:
        if self.has_marks and not self.stopped:
            self.handovers.note_changed(holders)
        self._holders.update((id(holder), holder) for holder in holders)
        for holder in holders:
            self.will_change(holder.owner if type(holder) is Place else holder)

    def will_change(self, x: Any, contents: Any = None) -> None:
        if running.log is not None and not is_traced(x):
            running.log.undo.save(x, contents)

    def cannot_stage(self, cause: str) -> None:
        pass

    def require_staging(self, what: str) -> None:
        raise CannotStage(f"{what} is in code that cannot be compiled", "see undertow.explain")

    def refuse_unknown(self, purpose: str) -> NoReturn:
        self.refuse(
            f"{purpose} would drop the derivative of a differentiated value. This happens in "
            "compiled code, and in Python code whose source cannot be found",
            "give the enclosing function a rule (see undertow.rules) or wrap it in "
            "undertow.differentiate_with, compute this with NumPy or math functions in a source "
            "file, or pass undertow.stop_gradient(value) if it should count as a constant",
            MissingRuleError,
        )

    def release(self, result: Any, originals: dict[int, Any]) -> Any:
        """Put plain values wherever tracers were stored, and return the plain result."""
        self.is_finished = True
        for restore in self.at_release:
            restore()
        untrace = Untracer(self, originals)
        for holder in self._holders.values():
            untrace(holder)
        return untrace(result)

    def require_inputs_unchanged(self) -> None:
        for param, real, before in zip(self.builder.function.params, self.inputs, self.snapshots):
            unwritten = param.is_array and id(owner_of(real)) not in self._buffers
            if unwritten and not np.array_equal(real, before, equal_nan=True):
                self.refuse(
                    "a differentiated array was changed through another name, by code that is "
                    "not traced",
                    "pass a copy of the array",
                )
