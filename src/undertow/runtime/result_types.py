"""Learns what black boxes return, by running the program as far as the first unknown one.

That call is a real one. It stays in the log, so the next, longer program does not repeat it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.capture.program import Request
from undertow.capture.python_calls.log import Log, ResultTypes
from undertow.capture.staging.staged import Staged, Unstageable
from undertow.errors import CheckFailed, Retry, RuleError
from undertow.ir import control
from undertow.ir.nodes import FALSE
from undertow.runtime.executable import Executable
from undertow.transforms import pipeline

MOST_LEARNED = 64  # in one call


def run_prefix(staged: Unstageable, request: Request, engine: str, log: Log) -> CheckFailed:
    """Why the run stopped. Its inputs are left as they were."""
    call = request.function, request.args, request.kwargs
    found = staged.fetch(*call)
    if found is None or staged.prefix is None:
        return CheckFailed("what the function reads changed while it was being compiled")
    (problem, contiguous), (inputs, log.objects) = staged.prefix, found
    loops = (op.blocks[0] for op in problem.function.walk() if op.primitive is control.loop)
    is_long = any(body.results[0] is not FALSE for body in loops)
    executable = Executable(problem, engine if is_long else "eager", contiguous)
    executable, given, _ = executable.for_overlap(inputs)
    try:
        executable.run(pipeline.value, given, (), log)
    except CheckFailed as failure:
        require_same_state(staged, call, inputs, log)
        return failure
    return CheckFailed("a black box is called where its results cannot be learned")


def learn(failure: CheckFailed, log: Log, known: ResultTypes) -> bool:
    """Whether staging again will get further."""
    known.update(log.result_types)
    return failure.reason is Retry.NEW_RESULT_TYPES and len(log.result_types) <= MOST_LEARNED


def require_same_state(
    staged: Staged | Unstageable, call: Any, inputs: Sequence[Any], log: Log | None
) -> None:
    """The program read its inputs before it started, and so would miss a change to them."""
    if log is None or not log.boxes.calls:
        return
    found = staged.fetch(*call)
    if found is None or not all(map(_is_same, inputs, found[0])):
        names = ", ".join(dict.fromkeys(run.name for run in log.boxes.calls if run is not None))
        raise RuleError(
            f"a black box ({names}) changed a global or an attribute that its caller also reads",
            "let it return the new value, or take the object as an argument named in `writes=`",
        )


def _is_same(before: Any, after: Any) -> bool:
    if before is after or not isinstance(before, np.ndarray):
        return before is after or before == after or (before != before and after != after)
    return np.may_share_memory(before, after) or np.array_equal(before, after, equal_nan=True)
