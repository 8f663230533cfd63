"""Where a program may differ from a plain call, in ways that only later operations can show."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.nodes import Block, Function, Problem, Value
from undertow.tracing.signals import CannotStage


class Hazards:
    """They are noted during a capture, and judged when its function is complete."""

    def __init__(self) -> None:
        self._maybe_views: list[Value] = []
        self._spent: set[Value] = set()  # those of them that nothing will read again
        self._stand_ins: list[Value] = []
        self._false_copies: list[tuple[Value, Value | None, CannotStage]] = []
        self._apart: list[tuple[Value, Value, CannotStage]] = []
        self._last_checks: list[Callable[[Problem], None]] = []
        self.needs_inputs_apart = False

    def maybe_view(self, copy: Value) -> None:
        """NumPy might have made this copy as a view."""
        self._maybe_views.append(copy)

    def mark(self) -> int:
        return len(self._maybe_views)

    def spend_since(self, mark: int, is_spent: Callable[[Value], bool]) -> None:
        """Of the possible views since the mark, nothing will read these again."""
        self._spent.update(filter(is_spent, self._maybe_views[mark:]))

    def may_be_views(self, values: Iterable[Value]) -> bool:
        return not set(values).isdisjoint([*self._maybe_views, *self._stand_ins])

    def stand_in(self, copy: Value) -> None:
        """No caller may get this copy in place of its original."""
        self._stand_ins.append(copy)

    def false_copy(self, copy: Value, base: Value | None, stop: CannotStage) -> None:
        """In a plain call this is a view of `base`."""
        self._false_copies.append((copy, base, stop))

    def keep_apart(self, written: Value, others: Iterable[Value], advice: tuple[str, str]) -> None:
        self._apart += [(written, other, CannotStage(*advice)) for other in others]
        self.needs_inputs_apart |= bool(self._apart)

    def check_at_end(self, check: Callable[[Problem], None]) -> None:
        self._last_checks.append(check)

    def check(self, problem: Problem, outputs: Sequence[Value], is_part: bool) -> None:
        """What the caller of a compiled part goes on to write is unknown."""
        if self._maybe_views or self._false_copies or self._stand_ins or self._apart:
            self._check_aliases(problem.function, outputs, is_part)
        for check in self._last_checks:
            check(problem)

    def check_subroutine(self, body: Function) -> None:
        if self._last_checks:
            raise CannotStage("a recursion uses a rule, whose checks need the whole program")
        self._check_aliases(body, body.results, is_part=True)

    def _check_aliases(self, function: Function, outputs: Sequence[Value], is_part: bool) -> None:
        aliasing = Aliasing(function)
        for copy in self._maybe_views:
            self._check_view(aliasing, copy)
        for copy, base, stop in self._false_copies:
            is_returned = any(copy in aliasing.sites(x) for x in function.results)
            if _shows_as_a_copy(aliasing, copy, base, is_returned, is_part):
                raise stop
        if any(not aliasing.sites(x).isdisjoint(self._stand_ins) for x in outputs):
            raise CannotStage(
                "an inner derivative's function may return its own argument, chosen at run time",
                "return a copy",
            )
        for a, b, stop in self._apart:
            if aliasing.may_overlap(a, b):
                raise stop

    def _check_view(self, aliasing: Aliasing, copy: Value) -> None:
        """It matters only if either side changes."""
        op = copy.op
        assert op
        if op in aliasing.position and (
            aliasing.is_written(copy)
            or (copy not in self._spent and aliasing.is_overwritten_after(op.operands[0], op))
        ):
            raise CannotStage(
                "whether this is a view or a copy depends on a memory layout that is not "
                "known here, and the array is written to afterwards",
                "call .copy() on the array first, or index it instead of reshaping it",
                op.location,
            )


def _shows_as_a_copy(
    aliasing: Aliasing, copy: Value, base: Value | None, is_returned: bool, is_part: bool
) -> bool:
    """It does if it is written, or read too late."""
    assert copy.op and copy.block
    if copy.op not in aliasing.position:
        return False
    if aliasing.is_written(copy) or (is_returned and is_part):
        return True
    if base is None or not aliasing.is_overwritten_after(base, copy.op):
        return False
    if aliasing.is_joined(copy) or is_returned:
        return True
    is_changed = False
    for op in copy.block.ops[copy.block.ops.index(copy.op) + 1 :]:
        inner = list(Block(ops=[op]).walk())
        writes = any(aliasing.may_overlap(x, base) for y in inner for x in written_by(y))
        reads = any(copy in aliasing.sites(x) for y in inner for x in y.operands)
        if reads and (is_changed or (writes and op.blocks)):
            return True
        is_changed |= writes
    return False
