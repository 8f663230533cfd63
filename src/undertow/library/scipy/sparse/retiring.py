"""A matrix that moves its entries to new memory must not leave others using the old."""

from __future__ import annotations

from undertow.ir import memory
from undertow.ir.analysis.aliasing import Aliasing
from undertow.ir.nodes import Effect, Op, Problem, Value
from undertow.tracing.locations import user_location
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import Extension, Trace

_SHARED = (
    "this changes which entries a sparse matrix has, but its memory is shared with an argument, "
    "or with an array or a matrix that is used later",
    "change a copy, from .copy()",
)


class Retired(Extension):
    """SciPy might have kept that memory, and shown the change to whatever else names it."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.moves = trace, list[tuple[Value, Op, CannotStage]]()

    def add(self, array: Value, copy: Value) -> None:
        """Making the copy is to be its last use."""
        assert copy.op
        if memory.root(array).op is None:
            self.trace.refuse(*_SHARED)
        if not self.moves:
            self.trace.hazards.check_at_end(self._check)
        self.moves.append((array, copy.op, CannotStage(*_SHARED, user_location())))

    def _check(self, problem: Problem) -> None:
        function = problem.function
        aliasing, last_used = Aliasing(function), {}
        for user, position in aliasing.position.items():
            if isinstance(user, Op) and user.primitive.effect is Effect.VIEW:
                continue
            for x in user.operands if isinstance(user, Op) else user.results:
                last_used.update(dict.fromkeys(aliasing.sites(x), position))
        for array, op, stop in self.moves:
            for site in aliasing.sites(array) if op in aliasing.position else ():
                is_new = site.op and aliasing.loops[site.op] == aliasing.loops[op]
                if not is_new or last_used.get(site, 0) > aliasing.position[op]:
                    raise stop
