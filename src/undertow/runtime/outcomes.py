"""A finished call, and the ways to differentiate it afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from undertow.capture.program import Program
from undertow.capture.python_calls.log import Log
from undertow.errors import CheckFailed, UnsupportedError
from undertow.runtime.executable import Doubted, Executable, Settle
from undertow.runtime.settling.runs import settled
from undertow.transforms import pipeline
from undertow.transforms.pipeline import Derivative


@dataclass(slots=True)
class Outcome:
    """The result of a call, its derivatives, and what is needed to run it again."""

    result: Any
    derivatives: Sequence[Any]
    program: Program
    executable: Executable
    inputs: Sequence[Any]
    log: Log | None = None
    settle: Settle | None = settled
    plain_seconds: float = 0.0  # of a traced call: in code that saw nothing traced
    tape: Sequence[Any] | None = None  # what `pipeline.backward_half` takes

    def last(self, outputs: Sequence[Any], count: int) -> Iterator[Any]:
        """The derivatives among a run's outputs."""
        found = outputs[len(outputs) - count :]
        self.executable.report(found)
        return iter(found)


def replay(outcome: Outcome, derivative: Derivative, seeds: Sequence[Any]) -> Sequence[Any]:
    """Run a call again from its kept inputs, with no effect on anything else."""
    executable = outcome.executable
    inputs = [x.copy() if k in executable.written else x for k, x in enumerate(outcome.inputs)]
    log = outcome.log and outcome.log.fork()
    try:
        return executable.run(derivative, inputs, seeds, log, outcome.settle)
    except CheckFailed as failure:
        raise UnsupportedError(failure.reason, "avoid this point", failure.location) from None


def without_tape(run: Doubted) -> Sequence[Any]:
    """Settles a forward half. Its value stands, but a special point needs the whole pullback."""
    return [*run.outputs, None]


def taped(program: Program, executable: Executable, outputs: Sequence[Any]) -> Outcome:
    """From the outputs of `pipeline.forward_half`. The caller fills in the result."""
    problem = executable.problem
    tape = outputs[len(problem.function.results) - problem.variable_count :]
    outcome = Outcome(None, (), program, executable, tape[: len(problem.function.params)])
    outcome.tape = tape if tape[-1] is not None else None
    return outcome


def pulled_back(outcome: Outcome, seeds: Sequence[Any]) -> Sequence[Any]:
    """Outputs that end with the cotangents. A doubt or a NaN is left to the whole pullback."""
    executable = outcome.executable
    if outcome.tape is not None and pipeline.pullback not in executable.careful:
        function, sites = executable.build(pipeline.backward_half)
        try:
            outputs = function(*outcome.tape, *seeds)
        except CheckFailed:
            pass
        else:
            if not sites:
                return outputs
            if not any(outputs[-len(sites) :]):
                return outputs[: -len(sites)]
    return replay(outcome, pipeline.pullback, seeds)
