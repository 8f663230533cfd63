"""Where a run that raised doubts hands over, and gets its outputs back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.errors import CheckFailed
from undertow.runtime.executable import Build, Doubted, Executable, Role
from undertow.runtime.settling.neighbours import Compiled, RunInPython
from undertow.runtime.settling.verdict import Surrounded, corrections
from undertow.transforms.pipeline import Derivative


def settled(run: Doubted, rerun: RunInPython | None = None) -> Sequence[Any]:
    """The outputs with their derivatives put right. So are arguments that were given one."""
    executable, count = run.executable, len(run.outputs)
    neighbours = Compiled(executable, run.derivative, run.inputs, run.log, rerun)
    others, _, _ = executable.problem.split()
    if neighbours.program.sums_one_number:  # which saves a run
        value = float(run.outputs[len(others)])
        neighbours.checksum = value if np.isfinite(value) else 0.0
    given = [*run.arguments, *run.inputs[len(run.arguments) :]]
    outputs = [*run.outputs, *(given[k] for k in neighbours.program.written)]
    try:
        changes = corrections(neighbours, run.tallies, outputs)
    except Surrounded:
        if executable.role is Role.WHOLE:  # a trace is rid of the function's checks
            raise CheckFailed("the function raises on all sides of a special point") from None
        changes = {}
    for k, numbers in changes.items():
        if isinstance(outputs[k], np.ndarray):  # which may have other names
            outputs[k][...] = numbers
        else:
            outputs[k] = type(outputs[k])(numbers)
    return outputs[:count]


def settled_outputs(
    executable: Executable,
    derivative: Derivative,
    build: Build,
    inputs: Sequence[Any],
    arguments: Sequence[Any],
    outputs: Sequence[Any],
) -> Sequence[Any]:
    """For a call that has no log. The outputs still end with their counters."""
    outputs, tallies = build.split(outputs)
    return settled(Doubted(executable, derivative, inputs, arguments, outputs, tallies, None))
