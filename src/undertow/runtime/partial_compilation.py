"""Compiles the loops and calls inside a function that will not stage as a whole."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.guards.guard import Source
from undertow.capture.guards.outside import Outside
from undertow.capture.guards.variability import Variability
from undertow.capture.program import Goal, Request
from undertow.capture.recording.concrete import ConcreteTrace
from undertow.capture.recording.marks import Marks
from undertow.capture.staging.export import Exporter, Maker
from undertow.capture.staging.speculation import Outcomes
from undertow.capture.staging.staged import Staged, StagingTrace, Unstageable
from undertow.errors import CheckFailed, Location
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.analysis.cost import work_of
from undertow.ir.nodes import Effect, Function, Op, Value
from undertow.ir.transformer import Transformer
from undertow.library.arrays import assign, with_unknown_layout
from undertow.runtime.callee import CompiledCallee
from undertow.runtime.executable import Executable
from undertow.runtime.tape.machine import OPERATIONS
from undertow.runtime.variants import NOT_FOUND, Variants
from undertow.tracing.lists import StackedList
from undertow.tracing.locations import user_location
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import is_stand_in, see, untraced
from undertow.tracing.trace import NOT_COMPILED, current, tracing
from undertow.tracing.tracers import NUMBER_TYPES, ArrayTracer, ScalarTracer, kind_dtype, lift, wrap
from undertow.transforms.doubts.marking import function_with_doubts
from undertow.trees import Structure

COMPILE_COST = 15  # of one operation, in times that it could be traced instead
LEAST_WORK = 120  # steps on a tape, below which tracing a part is quicker than calling it
ARRAY_STEPS = 15  # that one operation on arrays counts for


def _peek(tracer: Any) -> Any:
    return tracer.trace_of.peek(tracer)


def _is_marked(x: Any) -> bool:
    return x in Marks.of(current())


class _TracedOutside(Outside):
    """Outside state in which some numbers are tracers of the enclosing, concrete capture."""

    def __init__(self, variability: Variability, trace: StagingTrace) -> None:
        super().__init__(variability)
        self.trace, self.enclosing, self.marks = trace, current(), Marks.of(current())

    def is_plain(self, array: Any) -> bool:
        with tracing(self.enclosing):
            return not is_stand_in(array)

    def require_plain(self, source: Source) -> None:
        self.guard.require(f"not {self.guard.constant(is_stand_in)}({source})")

    def adopt(self, x: Any, source: Source, is_differentiated: bool = False) -> Any:
        if type(x) not in (ScalarTracer, ArrayTracer) or x.trace_of.stages:
            if type(x) not in NUMBER_TYPES:  # compiled code would not follow such text
                is_marked = x in self.marks
                self.guard.require(f"{self.guard.constant(_is_marked)}({source}) is {is_marked}")
                if is_marked:
                    raise CannotStage("it uses text that was made from differentiated numbers")
            return super().adopt(x, source, is_differentiated)
        self.guard.require_type(source, type(x))
        plain = self.guard.read(f"{self.guard.constant(_peek)}({source})", source.path)
        stand_in = super().adopt(_peek(x), plain, is_differentiated=True)
        self.guard.inputs[-1] = self.guard.inputs[-1].replace(plain.variable, source.variable)
        if type(x) is ArrayTracer:  # its data may be in an order that a plain call's is not
            self.guard.require(f"({source}.layout is None) is {x.layout is None}")
            stand_in.layout = x.layout and stand_in.layout
        self.sources[id(stand_in)] = stand_in, source
        self.trace.differentiated.add(memory.root(stand_in.ir))
        return stand_in


def _forbid_writes(function: Any, arrays: tuple[list[Any], list[Any]]) -> None:
    trace: Any = current()
    for array in (*arrays[0][-1:], *arrays[1]):  # a list's items are views of one array
        trace.forbid_writes(array)


class _TracedExporter(Exporter):
    """Outputs are tracers too, and must stay so."""

    def _write_backs(self) -> Any:
        """A list's arrays come out as copies, which is right until one of a pair is written."""
        yield from super()._write_backs()
        exported = [x for x, _ in self.known.values()]
        stacked = [x for x in exported if type(x) is StackedList and x.originals]
        if not stacked:
            return
        aliasing = Aliasing(current().builder.function)
        named = [*exported, *(x for x, _ in self.outside.sources.values())]
        for items in stacked:
            sites = {site for x in items.originals for site in aliasing.sites(x)}
            others = [x for x in named if type(x) is ArrayTracer and sites & aliasing.sites(x.ir)]
            if others or not all(site.op and aliasing.loops[site.op] for site in sites):
                position = self.outside.guard.keep(Source("f", ("f",)))
                yield position, _forbid_writes, self.take((items, others))

    def _maker(self, x: Any) -> Maker | None:
        if (make := super()._maker(x)) and type(x) is ArrayTracer and not x.is_contiguous:
            # It arrives in C order, where NumPy would have another.
            return lambda *given: with_unknown_layout(make(*given))
        return make

    def _visit(self, x: Any) -> Structure:
        if type(x) is not ScalarTracer or x.in_python:
            return super()._visit(x)
        if len({kind_dtype(kind).kind for kind in x.kinds}) > 1:
            raise CannotStage("a number is an integer or a float, depending on the path taken")
        index, kinds = len(self.outputs), frozenset([x.__class__])
        self.outputs.append(x.value)
        return self.leaf(lambda objects, outputs, made: wrap(lift(outputs[index]), kinds))


class _InnerTrace(StagingTrace):
    new_exporter = _TracedExporter

    def new_outside(self, variability: Variability) -> Outside:
        return _TracedOutside(variability, self)


class _SharingCallee(CompiledCallee):
    """A trace copies each result that is not in C order, and a copy would miss later writes."""

    def __call__(self, *inputs: Any) -> Any:
        found = super().__call__(*inputs)
        arrays = [x for x in (found if type(found) is list else [found]) if type(x) is np.ndarray]
        for k, array in enumerate(arrays):
            others = () if array.flags.c_contiguous else (*inputs, *arrays[:k], *arrays[k + 1 :])
            if any(np.may_share_memory(array, other) for other in others):
                raise CheckFailed("a result is a strided view of another array")
        return found


def _effect_in(function: Function) -> Op | None:
    """A call, such as a random draw, that each derivative of a part would make again."""
    opaque = (op for op in function.walk() if op.primitive is control.python)
    return next((op for op in opaque if not op.attributes["only_displays"]), None)


def _steps(op: Op) -> int:
    is_on_tape = (
        op.primitive.cheap or op.primitive in OPERATIONS or op.primitive.effect is not Effect.PURE
    )
    has_array = any(x.is_array for x in (*op.results, *op.operands[1:]))
    return 1 if is_on_tape and not has_array else ARRAY_STEPS


class _Part:
    def __init__(self, staged: Staged, engine: str, traced: Collection[Value]) -> None:
        self.traced = traced  # the parameters that may be differentiated
        self.function = function = staged.program.problem.function
        self.executable = Executable(staged.program.problem, engine, staged.contiguous)
        aliasing = Aliasing(function)
        returned = {site for x in function.results for site in aliasing.sites(x)}
        self.returned_inputs = [k for k, param in enumerate(function.params) if param in returned]
        self.work = work_of(function)
        self.is_too_small = work_of(function, _steps) < LEAST_WORK
        # Tracing it costs `work` each time. It is compiled once that has added up to as much.
        self.debt = COMPILE_COST * sum(1 for _ in function.walk())

    def is_due(self) -> bool:
        self.debt -= self.work
        return self.debt <= 0

    @functools.cached_property
    def callee(self) -> CompiledCallee:
        """It writes to copies of its arguments, which it returns last."""
        function, pass_ = self.function, Transformer()
        results = [*function.results, *(function.params[k] for k in self.executable.written)]
        variables = [x for x in function.params if x in self.traced and x.is_inexact]
        function = function_with_doubts(function, results, variables)
        written = [function.params[k] for k in self.executable.written]
        pass_.add_params(function.params)
        pass_.bind(written, [pass_.builder.duplicate(pass_[param]) for param in written])
        pass_.visit_ops(function)
        pure = pass_.finish(pass_.each([*function.results, *written]))
        return _SharingCallee.of(pure, self.executable.engine)


@dataclass
class Attempt:
    """What became of one loop or call, for `explain`."""

    location: Location | None
    what: str
    failure: BaseException | None


class CompiledParts:
    """The compiled parts of one function, found again by their code."""

    def __init__(self, engine: str) -> None:
        self.engine = engine
        self.variants: dict[Hashable, Variants[_Part | None]] = {}
        self.attempts: dict[Hashable, Attempt] = {}
        self.outcomes: Outcomes = set()
        self.runs, self.may_speculate = 0, True

    def _stage(
        self, key: Hashable, what: str, request: Request, variants: Variants[Any]
    ) -> tuple[Any, Any]:
        traces = []

        def new_trace(variability: Variability) -> StagingTrace:
            traces.append(_InnerTrace(variability, engine=self.engine))
            return traces[-1]

        staged = variants.stage(request, new_trace, self.may_speculate)
        if isinstance(staged, Staged) and (op := _effect_in(staged.program.problem.function)):
            failure = CannotStage(f"it calls {op.attributes['name']}", location=op.location)
            staged = Unstageable(staged.fetch, failure)
        traced = traces[-1].differentiated if request.goal.modes else ()
        part = _Part(staged, self.engine, traced) if isinstance(staged, Staged) else None
        if isinstance(staged, Unstageable):
            self.attempts[key] = Attempt(user_location(), what, staged.failure)
        return staged, part

    def run(
        self,
        trace: ConcreteTrace,
        key: Hashable,
        what: str,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        at_once: bool = False,
    ) -> Any:
        """The function's result, or NOT_COMPILED if it has had no effect and is to be traced.

        Unless `at_once`, it is traced until compiling would have been cheaper.
        """
        variants = self.variants.get((key, trace.modes))
        variants = variants or self.variants.setdefault((key, trace.modes), Variants(self.outcomes))
        if variants.is_hopeless:
            return NOT_COMPILED
        found = variants.find(function, args, kwargs)
        if found is None and variants.should_stage():
            request = Request(function, args, kwargs, Goal(modes=trace.modes))
            found = variants.add(*self._stage(key, what, request, variants), request)
        staged, part, inputs, objects = found or NOT_FOUND
        if part is None or (part.is_too_small and not at_once):
            variants.note_useless()
            return NOT_COMPILED
        is_due = part.is_due() or at_once
        try:
            outputs = _call(trace, part, [see(x) for x in inputs]) if is_due else None
        except CheckFailed as failure:
            outputs = None
            if variants.speculation.was_wrong(failure):
                variants.forget(staged)
        if outputs is None:
            if is_due:
                variants.note_useless()
            return NOT_COMPILED
        self.runs += 1
        self.attempts[key] = Attempt(user_location(), what, None)
        variants.useless = 0
        trace.holds_tracers(*objects)
        return staged.finish(objects, outputs)


def _call(trace: ConcreteTrace, part: _Part, inputs: list[Any]) -> list[Any] | None:
    data = [untraced(x) if type(x) in (ScalarTracer, ArrayTracer) else x for x in inputs]
    written = part.executable.written
    if not all(part.executable.contiguous[k] for k in part.returned_inputs):
        return None  # the callee would be given a copy, and return that
    if part.executable.for_overlap(data)[2]:
        return None
    unwritten = {k: trace.input_memory.not_surely_written(data[k]) for k in written}
    if any(
        keys and (len(keys) > 1 or trace.input_memory.has_second_name)
        for keys in unwritten.values()
    ):
        return None  # the derivative depends on whether a write is reached
    if not all(data[k].flags.writeable for k in written):
        return None
    for k in written:  # first, so that the part's reads under other names count as later ones
        if type(inputs[k]) is ArrayTracer:
            trace.will_write(inputs[k].ir)
    operands = [lift(x) for x in inputs]
    results = trace.call(part.callee, operands)
    found = trace.builder.data
    outputs, finals = results[: len(results) - len(written)], results[len(results) - len(written) :]
    # A result may be one of the arguments under another name, as after swapping buffers.
    owners = [(found[x], inputs[k]) for k, x in zip(written, finals)]
    owners += [(found[x], given) for x, given in zip(operands, inputs) if x.is_array]
    values = []
    for output in outputs:
        shared = [
            (a, x) for a, x in owners if output.is_array and np.may_share_memory(a, found[output])
        ]
        if shared and shared[0][0] is not found[output]:
            return None
        values.append(shared[0][1] if shared else wrap(output))
        if output.is_array and not shared:
            owners.append((found[output], values[-1]))
    unchanged = [
        k
        for k, final in zip(written, finals)
        if unwritten[k] and np.array_equal(data[k], found[final], equal_nan=True)
    ]
    for k, final in zip(written, finals):
        is_passive = type(inputs[k]) is np.ndarray and trace.known(final) is not None
        if is_passive and not trace.input_memory.holds(inputs[k]):
            trace.will_change(inputs[k])
            inputs[k][...] = found[final]
        else:
            assign(inputs[k], wrap(final))
    for k in unchanged:
        trace.input_memory.perhaps_written |= unwritten[k]
    return values
