"""A value whose derivative is not known, and may turn out not to be needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undertow.errors import Location, SolveError, UnsupportedError
from undertow.ir import control
from undertow.ir.calls import Callee
from undertow.ir.nodes import Value
from undertow.runtime.nesting import like
from undertow.tracing.locations import user_location
from undertow.tracing.trace import current
from undertow.tracing.tracers import lift


@dataclass(frozen=True)
class _Refusing(Callee):
    """A callee that gives back its first operand, and raises if a derivative passes through."""

    kind: type[UnsupportedError]
    cause: str
    fix: str
    location: Location | None
    types: tuple[Any, ...]
    given: int  # the number of operands, without any seeds
    linear: tuple[int, ...] = ()  # for a derivative: the operands that it is taken by
    is_adjoint: bool = False

    def __call__(self, *operands: Any) -> Any:
        if not self.linear:
            return operands[0].copy()
        if not self.is_adjoint or np.any(operands[self.given]):
            raise self.kind(self.cause, self.fix, self.location)
        zeros = [np.zeros_like(operands[k])[()] for k in self.linear]
        return zeros if len(zeros) > 1 else zeros[0]

    def tangent(self, active: tuple[bool, ...]) -> _Refusing:
        linear = tuple(k for k, is_active in enumerate(active) if is_active)
        return replace(self, linear=linear, given=len(active), is_adjoint=False)

    @property
    def adjoint(self) -> _Refusing:
        return replace(self, types=self.linear, is_adjoint=True)


def without_derivative(
    x: Any, sources: list[Value], cause: str, fix: str, kind: type[UnsupportedError] = SolveError
) -> Any:
    """`x`. It is an error only if its derivative turns out to be used."""
    trace: Any = current()
    operands = [lift(x), *sources]
    callee = _Refusing(kind, cause, fix, user_location(), (operands[0].type,), len(operands))
    if trace.is_concrete:
        return like(x, trace.call(callee, operands)[0])
    return like(
        x, *trace.builder.emit(control.call, operands, {"callee": callee}, types=callee.types)
    )


def refuse_afterwards(variable: Value, sources: list[Value], cause: str, fix: str) -> None:
    """The same for a copy that a concrete trace has recorded, of values that came before it."""
    op: Any = variable.op
    op.primitive, op.operands = control.call, (op.operands[0], *sources)
    callee = _Refusing(SolveError, cause, fix, op.location, (variable.type,), len(op.operands))
    op.attributes = {"callee": callee}
