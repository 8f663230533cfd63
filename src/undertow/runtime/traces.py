"""The latest traces of one function, with what has been derived from them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import Problem
from undertow.runtime.collector import collecting_seldom
from undertow.runtime.executable import Executable, Role

MOST_TRACES = 4
LONGEST_KEPT_TRACE = 50_000  # operations


class Traces:
    """Calls mostly take the same path, and then need not be differentiated again."""

    def __init__(self) -> None:
        self.known: list[tuple[Hashable, Executable]] = []

    def executable_for(self, problem: Problem, contiguous: Sequence[bool]) -> Executable:
        if len(problem.function.ops) > LONGEST_KEPT_TRACE:
            return Executable(problem, "eager", contiguous, Role.TRACE)
        counts = problem.objective_count, problem.variable_count
        with collecting_seldom():
            key = fingerprint(problem.function), *counts, *contiguous
        known = [pair for pair in self.known if pair[0] == key]
        pair = known[0] if known else (key, Executable(problem, "eager", contiguous, Role.TRACE))
        self.known = [pair, *(other for other in self.known if other is not pair)][:MOST_TRACES]
        return pair[1]
