"""Finds the staged program whose guard holds for a call, or stages one, or records the call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from time import perf_counter
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.capture.guards.variability import NothingVaries
from undertow.capture.program import Goal, Request
from undertow.capture.python_calls.log import Log, ResultTypes, logging
from undertow.capture.recording.record import record
from undertow.capture.staging.staged import Staged, StagingTrace, Unstageable
from undertow.errors import STAGING_FIX, CheckFailed, Retry, UnsupportedError
from undertow.ir.analysis.activity import lost_in_python
from undertow.ir.nodes import Problem
from undertow.runtime import result_types
from undertow.runtime.bulk_draws import take_back_draws, with_bulk_draws
from undertow.runtime.collector import collecting_seldom
from undertow.runtime.debug import WatchedExecutable
from undertow.runtime.engines import require_native
from undertow.runtime.executable import Executable, Groups, Role
from undertow.runtime.fast_path import FastPath, make_fast_path, no_fast_path
from undertow.runtime.outcomes import Outcome, replay, taped, without_tape
from undertow.runtime.partial_compilation import CompiledParts
from undertow.runtime.settling.reruns import Retrace, moved
from undertow.runtime.settling.runs import settled
from undertow.runtime.slow_tracing import SlowTracing
from undertow.runtime.tape.rows import Budget
from undertow.runtime.tape.steps import Tape
from undertow.runtime.tracebacks import hide_own_frames
from undertow.runtime.traces import Traces
from undertow.runtime.variants import NOT_FOUND, Found, Variants
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import SelfTracing
from undertow.transforms import pipeline
from undertow.transforms.pipeline import Derivative
from undertow.transforms.sharing import Member

MOST_FUNCTIONS = 512
MOST_REVISIONS = 8  # stagings that are tried because opaque calls returned something new


class Options(NamedTuple):
    goal: Goal
    backend: str = "auto"
    debug: bool = False
    memory_limit: int | None = None


class Dispatcher:
    def __init__(self, options: Options) -> None:
        if options.memory_limit is not None and not options.memory_limit > 0:
            raise ValueError(
                f"memory_limit must be a positive number of bytes, not {options.memory_limit}"
            )
        self.options = options
        self.engine = "eager" if options.backend == "eager" else "native"
        self.new_executable = WatchedExecutable if options.debug else Executable
        self.parts = CompiledParts(self.engine)
        self.variants: Variants[Executable | None] = Variants(self.parts.outcomes)
        if options.memory_limit is not None:  # the plan needs every length
            self.variants.variability = NothingVaries()
        self.result_types: ResultTypes = {}
        self.revisions = 0  # how often a concrete run has changed those
        self.bailed: CheckFailed | None = None  # why a staged run was last abandoned
        self.has_recorded = False
        self.traces, self.slow_tracing = Traces(), SlowTracing()
        self.new_tape = functools.partial(Tape, engine=self.engine, budget=Budget())
        self.fast_path: FastPath = no_fast_path  # for the latest staging that ran

    def call(
        self,
        derivative: Derivative,
        f: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        seeds: Sequence[Any] = (),
        keep_inputs: bool = False,
        log: Log | None = None,
        only_reads_overlap: bool = False,
    ) -> Outcome:
        """The last two are known from an earlier try. `log` holds the calls that Python made."""
        found = self.variants.find(f, args, kwargs)
        if found is None:
            log = log or Log()
            found = self._stage(self.request(f, args, kwargs), log)
        staged, executable, given, objects = found or NOT_FOUND
        bailed = None
        inputs = given
        groups: Groups = ()
        if executable is not None and not only_reads_overlap:
            executable, inputs, groups = executable.for_overlap(given)
        is_taped = derivative is pipeline.forward_half
        if is_taped and (groups or self.options.debug or not (executable and executable.splits)):
            derivative, keep_inputs, is_taped = pipeline.value, True, False
        if executable is not None and not (groups and staged.program.needs_inputs_apart):
            kept = [copy.copy(x) for x in inputs] if keep_inputs else ()
            if executable.calls_python:
                log = log or Log()
                log.objects = objects
            try:
                settle = without_tape if is_taped else settled
                outputs = executable.run(derivative, inputs, seeds, log, settle)
            except CheckFailed as failure:
                if log:
                    take_back_draws(log)
                result_types.require_same_state(staged, (f, args, kwargs), given, log)
                if log and result_types.learn(failure, log, self.result_types):
                    self.variants.forget(staged)
                    return self.call(derivative, f, args, kwargs, seeds, keep_inputs, log)
                if failure.reason is Retry.NEVER_WRITTEN:
                    return self.call(derivative, f, args, kwargs, seeds, keep_inputs, log, True)
                self.bailed = bailed = failure
            else:
                result_types.require_same_state(staged, (f, args, kwargs), given, log)
                if not (keep_inputs or groups or self.options.debug):
                    self._open_fast_path(staged, executable, derivative, bool(seeds))
                result, program = staged.finish(objects, outputs), staged.program
                if is_taped:
                    return replace(taped(program, executable, outputs), result=result)
                return Outcome(result, outputs, program, executable, kept, log)
        derivative = pipeline.value if is_taped else derivative
        return self._fall_back(
            derivative, self.request(f, args, kwargs), seeds, staged, bailed, log or Log()
        )

    def run(
        self, derivative: Derivative, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Any]:
        """What the fast path gives: the result, and the tangent of the differentiated arguments."""
        try:
            outcome = self.call(derivative, f, args, kwargs)
            if self.options.goal.argnums == ():
                return outcome.result, None
            program = outcome.program
            found = outcome.last(outcome.derivatives, program.problem.variable_count)
            return outcome.result, program.arguments.tangent(found)
        except Exception as error:
            hide_own_frames(error)
            raise

    def prepare(
        self, derivative: Derivative, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        staged, executable, inputs, _ = self.find(self.request(f, args, kwargs)) or NOT_FOUND
        failure = getattr(staged, "failure", None)
        if executable is not None:
            executable.for_overlap(inputs)[0].compiled(derivative)
        elif isinstance(failure, Exception):
            raise failure
        elif self.options.backend == "native" and isinstance(failure, CannotStage):
            raise failure.refusal.with_traceback(None)

    def _open_fast_path(
        self, staged: Staged, executable: Executable, derivative: Derivative, is_seeded: bool
    ) -> None:
        if derivative not in executable.fast_paths:
            executable.fast_paths[derivative] = make_fast_path(
                staged, executable, derivative, is_seeded
            )
        self.fast_path = executable.fast_paths[derivative]

    def request(self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        return Request(f, args, kwargs, self.options.goal)

    def find(self, request: Request) -> Found[Executable | None] | None:
        return self.variants.find(request.function, request.args, request.kwargs) or self._stage(
            request
        )

    def _stage(self, request: Request, log: Log | None = None) -> Found[Executable | None] | None:
        """With a log, it may start the call, to learn what its black boxes return."""
        is_strict = self.options.backend == "native"
        if is_strict:
            require_native()
        elif not self.variants.should_stage():
            return None
        new_trace = functools.partial(
            StagingTrace, result_types=self.result_types, is_strict=is_strict, engine=self.engine
        )
        known = None
        may_wait = not (is_strict or self.has_recorded or self.options.memory_limit)
        while known != len(self.result_types):  # until no more rules turn out not to compile
            known = len(self.result_types)
            staged = self.variants.stage(request, new_trace, may_wait=may_wait)
        if isinstance(staged, Unstageable) and staged.prefix:
            if log is None:
                return None
            failure = result_types.run_prefix(staged, request, self.engine, log)
            if result_types.learn(failure, log, self.result_types):
                return self._stage(request, log)
            self.variants.stagings += 1
            return Unstageable(staged.fetch, failure), None, (), ()
        if isinstance(staged, Unstageable):
            return self.variants.add(staged, None, request)
        if refusal := _derivative_lost_in_python(staged.program.problem):
            return self.variants.add(Unstageable(staged.fetch, refusal), None, request)
        problem = staged.program.problem
        if self.options.memory_limit is None:
            problem = with_bulk_draws(problem)
        executable = self.new_executable(problem, self.engine, staged.contiguous, Role.WHOLE)
        return self.variants.add(staged, executable.within(self.options.memory_limit), request)

    def _fall_back(
        self,
        derivative: Derivative,
        request: Request,
        seeds: Sequence[Any],
        staged: Any,
        bailed: CheckFailed | None,
        log: Log,
    ) -> Outcome:
        """Let Python run the function. That also raises the user's own exceptions."""
        failure = getattr(staged, "failure", None)
        is_strict = self.options.backend == "native"
        if is_strict and isinstance(failure, CannotStage):
            raise failure.refusal.with_traceback(None)
        if self.options.memory_limit is not None and isinstance(failure, CannotStage):
            cause = (
                f"memory_limit needs a function that compiles whole, but {failure.refusal.cause}"
            )
            raise UnsupportedError(cause, "move this out of the function", failure.refusal.location)
        start = perf_counter()
        outcome = self._record(request, log)
        tracing = perf_counter() - start - outcome.plain_seconds
        if is_strict and bailed:
            cause = f"compiled code cannot go on here: {bailed.reason}"
            raise UnsupportedError(cause, STAGING_FIX, bailed.location)
        if is_strict:
            cause = f"this function cannot be compiled: {failure!r}"
            raise UnsupportedError(cause, STAGING_FIX) from failure
        if (
            self.revisions < MOST_REVISIONS
            and not log.result_types.items() <= self.result_types.items()
        ):
            self.result_types.update(log.result_types)
            self.revisions += 1
            self.variants.forget(staged)
        if self.variants.speculation.was_wrong(bailed):
            self.variants.forget(staged)
        if derivative is not pipeline.value:
            outcome.derivatives = replay(outcome, derivative, seeds)
            if not self.options.debug:
                self.slow_tracing.note(tracing, perf_counter() - start, bailed or failure)
        return outcome

    def _record(self, request: Request, log: Log) -> Outcome:
        is_plain = request.goal.argnums == () and request.goal.operator is None
        if is_plain and self.has_recorded and not (self.parts.runs or log.has_calls):
            result = request.function(*request.args, **request.kwargs)  # `jit` has nothing to add
            return Outcome(result, (), None, None, ())  # type: ignore[arg-type]
        self.has_recorded = True
        self.parts.outcomes.clear()
        self.parts.may_speculate = not self.variants.speculation.awaits_profile
        outcome = self._traced(request, log)
        if not self.parts.may_speculate:
            self.parts.variants.clear()
        outcome.settle = Retrace(functools.partial(self._retraced, request), log).settled
        return outcome

    def _retraced(self, request: Request, log: Log) -> tuple[Executable, Sequence[Any]]:
        outcome = self._traced(moved(request), log)
        return outcome.executable, outcome.inputs

    def _traced(self, request: Request, log: Log) -> Outcome:
        try:
            with logging(log), collecting_seldom():
                shortcuts = () if self.options.debug else (self.parts.run, self.new_tape)
                recorded = record(request, self.parts.outcomes, *shortcuts)
        except CannotStage as stop:
            raise stop.refusal.with_traceback(stop.__traceback__) from None
        contiguous = [np.asarray(x).flags.c_contiguous for x in recorded.inputs]
        executable = self._executable_for(recorded.program.problem, contiguous)
        executable, real, groups = executable.for_overlap(recorded.inputs)
        inputs = recorded.snapshots
        for span, group in zip(real[len(inputs) :], groups):
            inputs.append(_assembled(span, group, inputs))
        outcome = Outcome(recorded.result, (), recorded.program, executable, inputs, log)
        outcome.plain_seconds = recorded.plain_seconds
        return outcome

    def _executable_for(self, problem: Problem, contiguous: list[bool]) -> Executable:
        if self.options.debug:
            return WatchedExecutable(problem, "eager", contiguous, Role.TRACE)
        return self.traces.executable_for(problem, contiguous)


def _assembled(span: Any, group: Sequence[Member], snapshots: Sequence[Any]) -> Any:
    """Shared memory as it was on entry. The earliest snapshot has the last word."""
    flat = span.copy()
    for position, offset, strides in reversed(group):
        snapshot, steps = snapshots[position], [stride * flat.itemsize for stride in strides]
        as_strided(flat[offset:], snapshot.shape, steps)[...] = snapshot
    return flat


def _derivative_lost_in_python(problem: Problem) -> CannotStage | None:
    op = lost_in_python(problem.function, problem.split()[2])
    cause = f"{op.attributes['name']} may be given a differentiated value" if op else ""
    return CannotStage(cause, location=op.location) if op else None


def identity(f: Any) -> Any:
    """What stays the same when a closure, a bound method or a partial is made again."""
    if type(f) is FunctionType and not f.__dict__:
        return f.__code__
    if isinstance(f, functools.partial) and any(map(callable, f.args)):  # one wrapper for many
        return identity(f.func), *map(identity, filter(callable, f.args))
    while isinstance(f, MethodType | functools.partial):
        f = f.__func__ if isinstance(f, MethodType) else f.func
    if isinstance(f, SelfTracing) and hasattr(f, "__wrapped__"):
        return type(getattr(f, "operator", f)), identity(f.__wrapped__)
    if type(f) is FunctionType and hasattr(f, "__wrapped__"):  # a decorator serves many functions
        return f.__code__, identity(f.__wrapped__)
    return getattr(f, "__code__", None) or (type(f), getattr(f, "__name__", None))


@functools.lru_cache(maxsize=MOST_FUNCTIONS)
def _dispatcher(key: Hashable, options: Options) -> Dispatcher:
    return Dispatcher(options)


def dispatcher(f: Any, options: Options) -> Dispatcher:
    if not callable(f):
        raise TypeError(f"expected a function, not a {type(f).__name__}")
    return _dispatcher(identity(f), options)
