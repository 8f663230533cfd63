"""Lets Python run a traced call again at a neighbour, from the state in which it began.

Each such run is undone. The first is at the point itself, and has to give what the call gave.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture import outlining
from undertow.capture.interpreter.float_errors import trapped
from undertow.capture.program import Request
from undertow.capture.python_calls.log import Log, logging, running
from undertow.capture.python_calls.rehearsal import Outcomes, Tests
from undertow.errors import CheckFailed, UnsupportedError
from undertow.ir import doubts
from undertow.ir.nodes import Problem
from undertow.ir.offsets import Offset
from undertow.runtime.executable import Doubted, Executable
from undertow.runtime.settling.lines import Sample
from undertow.runtime.settling.nearby import MOST_TRIPS
from undertow.runtime.settling.neighbours import sample_of
from undertow.runtime.settling.runs import settled
from undertow.runtime.traces import Traces
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import call, current, tracing
from undertow.tracing.tracers import is_traced, lift
from undertow.transforms import pipeline
from undertow.transforms.doubts.tallying import VALUE, raised

FAR = 1e-3  # a step beyond which a neighbour is only a help, and need not be supported
MOST_FAR_TRIPS = 200  # more than at the point. An iteration may never meet its tolerance there.
Trace = tuple[Executable, Sequence[Any]]  # with its inputs


def _is_near(offset: Offset) -> bool:
    return max(map(abs, offset[:2])) < FAR


def _traps() -> dict[str, Any]:
    """A warning at a neighbour is nobody's business, unless the function acts on it."""
    return {kind: mode if kind in trapped() else "ignore" for kind, mode in np.geterr().items()}


@dataclass
class Retrace:
    """`record` traces the call under the log that it is given. `log` is that of the real call."""

    record: Callable[[Log], Trace]
    log: Log
    errors: Any = field(default_factory=_traps)  # NumPy's, as they were for that call
    outcomes: Outcomes = field(default_factory=dict)  # of the tests at the point
    checks: Outcomes = field(default_factory=dict)  # those of them that can lead to an exception

    def settled(self, run: Doubted) -> Sequence[Any]:
        return settled(run, functools.partial(self._sample, run))

    def _sample(self, run: Doubted, offset: Offset, skips_checks: bool) -> Sample | None:
        """A check is the last test before an exception. Skipped, it goes as at the point."""
        while True:
            log = self.log.rehearsal(offset)
            most: float = MOST_TRIPS["eager"] if _is_near(offset) else MOST_FAR_TRIPS
            most = (
                most + 10 * sum(map(len, self.outcomes.values())) if any(offset[:2]) else math.inf
            )
            tests = log.tests = Tests(self.checks if skips_checks else {}, most)
            sample = self._rehearsed(run, log)
            if not any(offset[:2]):
                self.outcomes = tests.outcomes
            if sample or not skips_checks or tests.last in self.checks:
                return sample
            self.checks[tests.last] = self.outcomes.get(tests.last, [])

    def _rehearsed(self, run: Doubted, log: Log) -> Sample | None:
        offset, sample = log.offset, None
        with self.log.undo.rewound(), log.undone(), np.errstate(**self.errors):
            try:
                executable, inputs = self.record(log)
                log.tallies.clear()
                program = executable.nearby(run.derivative, moves_variables=False)
                sample = sample_of(
                    program, [*inputs, *run.inputs[len(run.arguments) :]], offset, log
                )
            except (UnsupportedError, MemoryError):
                if _is_near(offset):
                    raise
            except Exception:  # the function's own, which says that this is outside its domain
                pass
        if sample and len(sample.outputs) < len(run.outputs):
            sample = None
        if not any(offset[:2]) and not (sample and _is_repeat(sample, run)):
            raise UnsupportedError(
                "this is a special point, whose derivative needs runs beside it, but the function "
                "does not give the same result when it is run again",
                "start a little away from this point, or pass the function's state as arguments",
                next(iter(run.tallies)).location,
            )
        return sample


def _is_repeat(sample: Sample, run: Doubted) -> bool:
    def agree(a: Any, b: Any) -> bool:
        a, b = np.asarray(a), np.asarray(b)
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        size = np.max(abs(a), initial=0, where=np.isfinite(a))
        return np.allclose(a, b, 0, np.finfo(a.dtype).eps ** 0.5 * size, equal_nan=True)

    return all(map(agree, run.outputs, sample.outputs))


def moved(request: Request) -> Request:
    """The same call, in which the differentiated arguments go to the log's neighbour first."""
    positions = request.positions()

    def function(*args: Any, **kwargs: Any) -> Any:
        trace, given, salts = current(), list(args), itertools.count()  # as a replay moves them
        chosen = trees.map_floats(
            lambda x: outlining.new_variable(x, current().movable(lift(x), next(salts))),
            tuple(args[i] for i in positions),
        )
        for i, x in zip(positions, chosen):
            given[i] = x
        result = call(request.function, *given, **kwargs)
        for x in _leaves(request.goal.differentiated_result(result)):
            trace.emit(doubts.doubt, [lift(x)], **doubts.attributes(VALUE.kind))
        return result

    return replace(request, function=function)


def is_outermost() -> bool:
    """Whether a derivative taken now is in a concrete capture that takes none of it in turn."""
    trace = current()
    return not trace.stages and not trace.modes


def settled_inside(
    derive: Callable[[], Any], again: Callable[[], Any] | None = None, since: Log | None = None
) -> Any:
    """The result of an outermost derivative in a concrete capture.

    `derive` may go on from an earlier section of the log, `since`. Then `again` does both.
    """
    trace: Any = current()
    outer, traces = running.log, Traces()
    assert outer is not None

    def recorded(function: Callable[[], Any]) -> tuple[Any, outlining.Excerpt]:
        trace.forget_literals()
        with outlining.recording() as excerpt:
            return function(), excerpt

    def outlined(result: Any, excerpt: outlining.Excerpt) -> Trace:
        outline = excerpt.outline([*map(lift, _leaves(result))])
        data = (np.array(trace.specialise(x), order="C") for x in outline.operands)
        inputs = [y if x.is_array else y[()] for x, y in zip(outline.operands, data)]
        problem = Problem(outline.function, 0, 0)
        return traces.executable_for(problem, [True] * len(inputs)), inputs

    def record(log: Log) -> Trace:
        with tracing(trace), logging(log):
            try:
                return outlined(*recorded(again or derive))
            except CannotStage as stop:
                raise stop.refusal from None

    with outer.section() as log:
        result, excerpt = recorded(derive)
    corrected: Iterator[Any] = itertools.repeat(None)
    if outer.offset is None and raised(log.tallies):
        executable, inputs = outlined(result, excerpt)
        settle = Retrace(record, since or log).settled
        try:
            with tracing(None):
                corrected = iter(executable.run(pipeline.value, inputs, (), log.fork(), settle))
        except CheckFailed as failure:
            raise UnsupportedError(failure.reason, "avoid this point", failure.location) from None

    for x, numbers in zip(_leaves(result), corrected):
        if is_traced(x):
            trace.reveal(x, numbers)
    return result


def _leaves(result: Any) -> list[Any]:
    leaves: list[Any] = []
    trees.Structure.of(result, leaves)
    return leaves
