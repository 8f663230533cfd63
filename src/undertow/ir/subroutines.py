"""Functions in the IR, which machine code calls, and which are transformed once for all calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from undertow.ir import control
from undertow.ir.calls import Callee
from undertow.ir.nodes import Function, Op, Value

MOST_DEPTH = 1000  # of a recursion, as in Python. A deeper one is left to Python.
TOO_DEEP = f"a recursion is more than {MOST_DEPTH:,} calls deep"
Pattern = tuple[tuple[bool, ...], tuple[bool, ...]]  # among the operands, and among the results
_T = TypeVar("_T")


class TangentCounts(NamedTuple):
    """How many of the last parameters and results are tangents, which reach no other result."""

    params: int
    results: int
    primal: Subroutine  # the same without either


class Subroutine(Callee):
    """Its body holds only operations that an engine runs, and is made when it is first needed.

    That ties the knot of a recursion: a pass that meets the call again finds the same subroutine.
    """

    is_python = False

    def __init__(
        self, name: str, make: Callable[[], Function], tangents: TangentCounts | None = None
    ) -> None:
        self.name, self._make, self.tangents = name, make, tangents
        self.origin = self  # what it was derived from, in any number of steps
        self._made: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def __call__(self, *operands: Any) -> Any:
        raise TypeError("an engine runs a subroutine, not NumPy")

    @functools.cached_property
    def body(self) -> Function:
        return self._make()

    @functools.cached_property
    def is_recursive(self) -> bool:
        return self in called_from(self.body)

    def remembered(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]

    def derived(
        self,
        key: Hashable,
        transform: Callable[[Function], Function],
        tangents: TangentCounts | None = None,
    ) -> Subroutine:
        """`key` has to tell this transform from any other."""
        made = self.remembered(
            key, lambda: Subroutine(self.name, lambda: transform(self.body), tangents)
        )
        made.origin = self.origin
        return made


def subroutine_of(op: Op) -> Subroutine | None:
    callee = op.attributes["callee"] if op.primitive is control.call else None
    return callee if isinstance(callee, Subroutine) else None


def called_from(function: Function) -> list[Subroutine]:
    """Directly or not."""
    found: dict[Subroutine, None] = {}
    pending = [function]
    while pending:
        for callee in filter(None, map(subroutine_of, pending.pop().walk())):
            if callee not in found:
                found[callee] = None
                pending.append(callee.body)
    return list(found)


def walk_with_callees(function: Function) -> Iterator[Op]:
    for each in (function, *(callee.body for callee in called_from(function))):
        yield from each.walk()


def calls_out(function: Function) -> bool:
    """Whether it calls Python, or a function that only Python can call."""
    calls = (op for op in function.walk() if op.primitive in (control.call, control.python))
    return not all(map(subroutine_of, calls))


def patterns(function: Function, holds: Callable[[Value], bool]) -> dict[Subroutine, Pattern]:
    """For which operands and results it holds in any call, so that one variant serves them all."""
    calls: dict[Subroutine, list[Op]] = {}
    for op in function.walk():
        if callee := subroutine_of(op):
            calls.setdefault(callee, []).append(op)

    def anywhere(rows: Iterator[Sequence[Value]]) -> tuple[bool, ...]:
        return tuple(any(map(holds, column)) for column in zip(*rows))

    return {
        callee: (anywhere(op.operands for op in ops), anywhere(op.results for op in ops))
        for callee, ops in calls.items()
    }
