"""Staged capture: one program that serves every call whose guard holds."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.guards.guard import Fetch, Guard, Source
from undertow.capture.guards.outside import Outside
from undertow.capture.guards.variability import Variability
from undertow.capture.interpreter import compiled, float_errors
from undertow.capture.interpreter.callables import is_foldable
from undertow.capture.program import Program, Request
from undertow.capture.python_calls.callouts import Callouts
from undertow.capture.python_calls.log import ResultTypes
from undertow.capture.staging.control import PathEnds
from undertow.capture.staging.examples import ExampleRun
from undertow.capture.staging.export import Exporter, Finish
from undertow.capture.staging.exposure import require_unread, require_unseen_by_boxes
from undertow.capture.staging.folding import FoldingBuilder
from undertow.capture.staging.recursion import Choices, Recursions, Restage
from undertow.capture.staging.speculation import Speculation
from undertow.capture.staging.symbolic import SymbolicTrace
from undertow.errors import SideExit
from undertow.ir import memory
from undertow.ir.arithmetic import add, equal, stop_gradient
from undertow.ir.nodes import Effect, Function, Primitive, Problem, Value, constant
from undertow.ir.subroutines import subroutine_of
from undertow.tracing.composites import Composite
from undertow.tracing.journal import UNBOUND, NeedsIRList, SealedObject
from undertow.tracing.lessons import Lesson
from undertow.tracing.locations import LocatingBuilder, user_location
from undertow.tracing.signals import CannotStage, TooLong
from undertow.tracing.stand_ins import items_of
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.trace import UNKNOWN, run_traced, tracing
from undertow.tracing.tracers import ScalarTracer, is_traced
from undertow.trees import Structure
from undertow.trees.packings import has_as_indices
from undertow.trees.reach import Walk

MOST_OPERATIONS = 40_000  # in one staging, with those of the attempts that it discards
_TOO_LONG = "a recursion, or a loop over an iterator, unrolls to over {:,} operations"
_TOO_MANY_GUESSES = "too many of its branches have arms that cannot be compiled together"
_ABOUT_MEMORY = (
    "setflags empty_like shares_memory may_share_memory isfortran getitem __getitem__".split()
)


@dataclass
class Staged:
    program: Program
    fetch: Fetch
    finish: Finish
    contiguous: list[bool]  # for each input
    guard: Guard
    number_type: type | None  # set if all that `finish` does is to convert the first output


class StagingTrace(SymbolicTrace):
    """Works out a value when Python insists on one, and guards the inputs that it came from."""

    outside: Outside
    most_operations = MOST_OPERATIONS
    new_exporter: type[Exporter] = Exporter

    def __init__(
        self,
        variability: Variability,
        result_types: ResultTypes | None = None,
        is_strict: bool = False,
        engine: str = "eager",
    ) -> None:
        super().__init__(LocatingBuilder())
        self.engine = engine
        self.callouts = Callouts.of(self)
        if result_types is not None:
            self.callouts.allow(result_types, opaque_code=not is_strict)
        self.outside = self.extensions[Outside] = self.new_outside(variability)
        self._traps = float_errors.Traps.of(self)
        self.differentiated: set[Value] = set()
        self._read_early: dict[Value, int] = {}  # arrays whose contents were used, and when
        self._fixed: set[Value] = set()
        self._folder: FoldingBuilder | None = None
        self._example_run: ExampleRun | None = None

    def new_outside(self, variability: Variability) -> Outside:
        return Outside(variability)

    def speculate(self, speculation: Speculation, interpreter: Callable[[Function], Any]) -> None:
        """Before anything is recorded."""
        self.speculates, self.outside.constants = True, speculation.constants
        self.extensions[Speculation] = speculation
        self.builder = self._folder = FoldingBuilder(self.journal, self._steady, self._fix)
        self._example_run = ExampleRun(self.builder.function, self.outside.examples, interpreter)
        self._folder.is_paused = lambda: self.excerpts  # what is cut out must stand by itself

    def _steady(self, param: Value) -> Any:
        """The contents of an input array, if they have been the same in every staging."""
        example, source = self.outside.examples.get(param, (None, None))
        if (
            source is None
            or example is None
            or param in self.differentiated
            or param.type.size is None
        ):
            return None
        is_steady = (
            param.is_array
            and self.outside.is_plain(example)
            and self.outside.is_steady(source, hash(example.tobytes()))
        )
        return example if is_steady else None

    def example(self, value: Value) -> Any:
        if not self._example_run or self.excerpts or value.block is not self.builder.function:
            return None
        return self._example_run(value)

    def insist_on(self, value: Value, purpose: str) -> Any:
        if (data := self.example(value)) is not None:
            exit = f"{purpose} needs a value that is not the same in every call", user_location()
            self.extensions[Speculation].note_guess(exit)
            self.builder.check(
                self.apply(equal, value, constant(data, value.dtype)), SideExit(exit[0])
            )
        return data

    def will_join(self, arrays: Iterable[Value]) -> bool:
        return bool(self._folder and self._folder.forget(arrays))

    def unknowns(self) -> int:
        return self._folder.unknowns if self._folder else 0

    def mark(self) -> int:
        return len(self._folder.forgotten) if self._folder else 0

    def discard(self, mark: int) -> None:
        if self._folder:
            self._folder.recall(mark)

    def folded(self, function: Any, args: Any, kwargs: Any) -> Any:
        """One that writes to an argument, or returns a view of one, is left to its overlay."""
        assert self._folder
        tracers = [x for x in Walk(args, (*kwargs.values(),), parts=_parts) if is_traced(x)]
        values = [x.ir for x in tracers if not isinstance(x, Composite)]
        if not (values and all(map(self._folder.knows, values)) and is_foldable(function, args)):
            return UNKNOWN
        if any(getattr(x, "layout", ()) is None or type(x) is Subclassed for x in tracers):
            return UNKNOWN
        if getattr(function, "__name__", "") in _ABOUT_MEMORY or not callable(function):
            return UNKNOWN
        with contextlib.suppress(Exception, CannotStage):
            return compiled.call_on_constants(self, function, args, kwargs)
        return UNKNOWN

    def is_outside(self, x: Any) -> bool:
        return self.outside.owns(x)

    def guarded(self, x: Any) -> Any:
        return self.outside.adopt_constant(x)

    def reshape_original(self, array: Any, shape: Any) -> None:
        if id(array) in self.outside.sources:
            self.cannot_stage("it assigns to the `shape` of an array from outside")

    def setting(self, read: Callable[..., bool], *args: Any, of_warnings: bool = False) -> bool:
        answer, guard = read(*args), self.outside.guard
        if self._traps.filter_edits and of_warnings:  # the guard has fixed where those began
            return answer
        guard.require(f"{guard.constant(functools.partial(read, *args))}() is {answer}")
        return answer

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], **attributes: Any
    ) -> tuple[Value, ...]:
        self.emitted += 1
        if self.emitted > self.most_operations:
            most = self.most_operations
            raise TooLong(_TOO_LONG.format(most) if most else _TOO_MANY_GUESSES)
        if self._traps.kinds and primitive is memory.accumulate and len(operands) == 2:
            self.emit(add, operands)  # for its check
        results = self.builder.emit(primitive, operands, attributes)
        if self._traps.kinds:
            float_errors.check(self.builder, self._traps.kinds, primitive, operands, results)
        return results

    def preview(self, value: Value) -> Any:
        found: dict[Value, Any] = {}
        return found[value] if self._evaluate(value, found, with_arrays=True) else None

    def specialise(self, value: Value) -> Any:
        return self.known(value, with_arrays=True)

    def plain(self, value: Value) -> Any:
        return self._folder.data(value) if self._folder and not value.is_array else value.constant

    def known(self, value: Value, with_arrays: bool = False) -> Any:
        if self._folder and (data := self._folder.data(value)) is not None:
            return _read_only(data)
        found: dict[Value, Any] = {}
        if not self._evaluate(value, found, with_arrays):
            return None
        for used in found:
            if used.is_array:
                self._read_early[used] = self.journal.now()
            if used.op is None and used.block is not None:
                self._fix(used)
        return _read_only(found[value])

    def _fix(self, param: Value) -> None:
        if param in self._fixed:
            return
        guard, (example, source) = self.outside.guard, self.outside.examples[param]
        if param.is_array:  # comparing bytes is quickest, and lets NaN equal itself
            guard.require(f"{source}.tobytes() == {guard.constant(example.tobytes())}")
            self.outside.require_plain(source)
            self.hazards.needs_inputs_apart = True
        else:
            guard.require(f"{source} == {guard.constant(example)}")
        self._fixed.add(param)

    def _evaluate(self, goal: Value, found: dict[Value, Any], with_arrays: bool) -> bool:
        pending = [goal]
        while pending:
            value, op = pending[-1], pending[-1].op
            if value.constant is not None:
                found[value] = value.constant
            elif value in self._written or value in self.differentiated or value.type.is_list:
                return False
            elif op is None:
                if (value.is_array and not with_arrays) or value not in self.outside.examples:
                    return False
                example = self.outside.examples[value][0]
                found[value] = example if value.is_array else value.dtype.type(example)
            elif op.primitive is memory.dim and op.operands[0].op is None:
                return False
            elif op.primitive.effect not in (Effect.PURE, Effect.VIEW) or subroutine_of(op):
                return False
            elif missing := [operand for operand in op.operands if operand not in found]:
                pending += missing
                continue
            elif value not in found:
                with tracing(None), np.errstate(all="ignore"):
                    data = op.primitive.evaluate(*map(found.get, op.operands), **op.attributes)
                found.update(zip(op.results, data if len(op.results) > 1 else [data]))
            pending.pop()
        return True

    def may_be_active(self, value: Value) -> bool:
        pending, seen = [value], set[Value]()
        while pending:
            value, op = pending[-1], pending.pop().op
            if value in seen or not value.is_inexact or value.constant is not None:
                continue
            seen.add(value)
            if value in self._written or value in self.differentiated or value.type.is_list:
                return True
            if value.is_array:  # a later write in the same loop has it staged again
                self._read_early[value] = self.journal.now()
            if op.blocks if op else value.block is not self.builder.function:
                return True
            if op and op.primitive is not stop_gradient:
                pending += op.operands
        return False

    def may_change(self, array: Value) -> bool:
        self._read_early[memory.root(array)] = self.journal.now()
        return self.has_written(array)

    def hide(self, value: Value) -> None:
        self.differentiated.add(value)
        self.will_join([value])

    def will_write(self, target: Value) -> None:
        base = memory.root(target)
        if base not in self._written:
            self._written.add(base)
            used = self._read_early.get(base, -1)
            if any(x.start < used and base.block in x.outer for x in self.journal.regions):
                self.journal.revision += 1  # the next trip would see other contents


def _read_only(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False
    return data


def _parts(x: Any) -> Any:
    return x.parts if isinstance(x, Composite) else items_of(x)


@dataclass
class Unstageable:
    """Why staging failed, and a guard for the calls on which it would fail again."""

    fetch: Fetch
    failure: BaseException
    prefix: tuple[Problem, list[bool]] | None = None  # to run, to learn what a black box returns


def stage(request: Request, new_trace: Callable[[], StagingTrace]) -> Staged | Unstageable:
    """Starts again for each recursion. If subroutines then fail, all calls run in place."""
    choices, lessons = Choices(), set[Hashable]()

    def attempt(choices: Choices | None) -> Staged | Unstageable:
        while True:
            trace, known = new_trace(), len(lessons)
            trace.lessons = lessons
            if choices is not None:
                Recursions.of(trace).choices = choices
            staged = _stage(request, trace)
            if known == len(lessons) and not isinstance(getattr(staged, "failure", None), Restage):
                return staged

    staged = attempt(choices)
    if isinstance(staged, Staged) or staged.prefix or None not in choices.values():
        return staged
    in_place = attempt(None)
    return in_place if isinstance(in_place, Staged) or in_place.prefix else staged


def _stage(request: Request, trace: StagingTrace) -> Staged | Unstageable:
    outside, trace.modes = trace.outside, request.goal.modes
    float_errors.guard_traps(outside.guard)
    try:
        with tracing(trace), float_errors.StagedSettings(), float_errors.settings_kept(trace, "it"):
            function, args, kwargs = _adopt_call(request, outside)
            leaves: list[Any] = []
            structure = Structure.of(request.select(args), leaves)
            variables = [leaf.value for leaf in leaves]
            trace.differentiated.update(map(memory.root, variables))
            result = run_traced(request.run, function, args, kwargs)
            _require_unshared(trace)
            require_unread(outside, trace.python.left_by_boxes)
            _require_fixed_patterns(trace)
            require_unseen_by_boxes(outside, trace.callouts.shown_to_boxes, trace._written)
            exporter = trace.new_exporter(outside)
            finish = exporter.finisher(result)
            program = Program.of(trace, request, structure, variables, result, exporter.outputs)
    except PathEnds:
        try:
            require_unseen_by_boxes(outside, trace.callouts.shown_to_boxes, trace._written)
        except CannotStage as failure:
            return Unstageable(outside.guard.compile(), failure)
        prefix = Problem(trace.builder.finish([]), 0, 0), outside.contiguous
        unknown = CannotStage("what a black box returns is not known until it has been called")
        return Unstageable(outside.guard.compile(), unknown, prefix)
    except (Exception, CannotStage, NeedsIRList, Restage) as failure:
        if type(failure) is SealedObject and trace.speculates:
            trace.lessons.add(Lesson.JOINED_OBJECTS_CHANGE)
        return Unstageable(outside.guard.compile(), failure)
    is_plain = type(result) is ScalarTracer and not (result.in_python or outside.guard.objects)
    number_type = result.__class__ if is_plain else None
    guard = outside.guard
    return Staged(program, guard.compile(), finish, outside.contiguous, guard, number_type)


def _require_unshared(trace: StagingTrace) -> None:
    """Opaque code sees the real objects, so the program may not rely on copies of their state."""
    outside = trace.outside
    shown = set(map(id, Walk(*trace.callouts.shown_to_opaque_code)))
    copied = [real for _, _, real, _ in outside.copies]
    copied += [x for x, _ in outside.examples.values() if type(x) is np.ndarray]
    for slot in outside.slots:
        if id(slot.owner) in shown and (slot.is_assigned or _is_data(slot.entry.resolve())):
            copied.append(slot.owner)
    if any(id(x) in shown for x in copied):
        raise CannotStage("an object is used both here and by code that cannot be compiled")
    arrays = (value for value in outside.examples if value.is_array and value.is_inexact)
    if trace.callouts.follows_pointers and any(map(trace.has_written, arrays)):
        raise CannotStage("compiled code may hold a pointer to an array that is written here")


def _require_fixed_patterns(trace: StagingTrace) -> None:
    """A sparse matrix's pattern is compiled in, so no input that is written may be its indices."""
    outside, guard = trace.outside, trace.outside.guard
    matrices = outside.sparse_matrices
    for param, (array, source) in outside.examples.items() if matrices else ():
        if param.is_array and not param.is_inexact and trace.has_written(param):
            for matrix, name in matrices:
                test = f"{guard.constant(has_as_indices)}({name}, {source})"
                is_shared = has_as_indices(matrix, array)
                guard.require(f"{test} is {is_shared}")
                if is_shared:
                    raise CannotStage("it writes to the indices of a sparse matrix")


def _is_data(x: Any) -> bool:
    return x is not UNBOUND and not callable(x)


def _adopt_call(
    request: Request, outside: Outside
) -> tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]:
    guard = outside.guard
    guard.require(f"len(args) == {len(request.args)}")
    positions = request.positions()
    args = [
        outside.adopt(x, guard.read(f"args[{i}]", ("args", i)), i in positions)
        for i, x in enumerate(request.args)
    ]
    guard.require(
        f"list(kwargs) == {guard.constant(list(request.kwargs))}"
        if request.kwargs
        else "not kwargs"
    )
    source = Source("kwargs", ("kwargs",))
    kwargs = {
        name: outside.adopt(x, guard.item(source, name)) for name, x in request.kwargs.items()
    }
    return outside.adopt(request.function, Source("f", ("f",))), args, kwargs
