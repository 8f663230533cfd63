"""Concrete capture: the function really runs, and its float operations are recorded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from undertow import trees
from undertow.capture.interpreter.calls import Copies
from undertow.capture.program import Program, Request
from undertow.capture.recording.concrete import ConcreteTrace
from undertow.capture.staging.speculation import Outcomes
from undertow.errors import CheckFailed
from undertow.tracing.composites import Composite
from undertow.tracing.subclasses import Subclassed
from undertow.tracing.trace import Tape, run_traced, tracing
from undertow.tracing.tracers import ArrayTracer
from undertow.trees.nodes import own_attributes

_RECURSION_NOTE = (
    "While undertow traces a function, each level of a recursion takes five or more of Python's "
    "frames. If this recursion ends, raise the limit with sys.setrecursionlimit, or use a loop."
)


@dataclass
class Recorded:
    program: Program
    result: Any
    inputs: list[Any]
    snapshots: list[Any]
    plain_seconds: float


def record(
    request: Request,
    outcomes: Outcomes,
    compiler: Callable[..., Any] | None = None,
    new_tape: Callable[[ConcreteTrace], Tape] | None = None,
) -> Recorded:
    """Call the function once, with all its effects."""
    trace = ConcreteTrace(request.goal.modes, compiler)
    trace.outcomes = outcomes
    if new_tape:
        trace.start(new_tape(trace))
    copies: list[tuple[Any, dict[Any, Any], Any]] = []

    def note_copy(real: Any, copy: Any) -> None:
        if isinstance(copy, Composite):
            copy.original = real
            if type(copy) is Subclassed:
                copy.parts = copy.parts[0], own_attributes(real)
                trace.holds_tracers(copy.parts[1])
        elif type(copy) is not ArrayTracer:
            Copies.of(trace).add(real, copy)
            copies.append((copy, trees.children(copy) or {}, real))

    result = None
    try:
        with tracing(trace):
            args, positions = list(request.args), request.positions()
            chosen = trees.map_floats(trace.add_input, tuple(args[i] for i in positions), note_copy)
            for i, stand_in in zip(positions, chosen):
                args[i] = stand_in
            leaves: list[Any] = []
            structure = trees.Structure.of(request.select(args), leaves)
            variables = [leaf.value for leaf in leaves]
            try:
                result = run_traced(request.run, request.function, tuple(args), request.kwargs)
            except CheckFailed as failure:
                trace.refuse(failure.reason, "avoid this case")
            except RecursionError as error:
                error.add_note(_RECURSION_NOTE)
                raise
            trace.finish()
            trace.require_inputs_unchanged()
            trace.handovers.require_no_answers()
            program = Program.of(trace, request, structure, variables, result, [])
    finally:
        trace.holds_tracers(*(real for _, _, real in copies))
        for copy, before, real in copies:
            if trees.has_changed(copy, before):
                trees.refill(real, trees.children(copy) or {})
        result = trace.release(result, {id(copy): real for copy, _, real in copies})
    # A differentiated array that no write came near is apart from the rest of its memory.
    unwritten = trace.input_memory.unwritten
    inputs = [trace.snapshots[k] if k in unwritten else x for k, x in enumerate(trace.inputs)]
    return Recorded(program, result, inputs, trace.snapshots, trace.python.plain_seconds)
