"""A value whose derivative is not known, and may turn out not to be needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture.python_calls.call import DerivedCall, Evaluate, PythonCall
from undertow.errors import Location, SolveError, UnsupportedError
from undertow.ir import control
from undertow.ir.nodes import Type, Value
from undertow.runtime.nesting import like
from undertow.tracing.locations import user_location
from undertow.tracing.trace import current
from undertow.tracing.tracers import lift
from undertow.trees import map_floats


@dataclass(frozen=True)
class _Refusing(PythonCall):
    """Gives back its first operand, and raises if a derivative passes through."""

    kind: type[UnsupportedError]
    cause: str
    fix: str
    location: Location | None
    types: tuple[Type]

    def results(self, *operands: Any) -> list[Any]:
        return [operands[0].copy()]

    def derive(self, derived: DerivedCall) -> Evaluate:
        def refuse(*operands: Any) -> list[Any]:
            if not derived.is_adjoint or any(map(np.any, operands[len(derived.active) :])):
                raise self.kind(self.cause, self.fix, self.location)
            return [np.zeros_like(operands[k])[()] for k in derived.varied]

        return refuse


def without_derivative(
    x: Any, sources: list[Value], cause: str, fix: str, kind: type[UnsupportedError] = SolveError
) -> Any:
    """`x`. It is an error only if its derivative turns out to be used."""
    trace: Any = current()
    operands = [lift(x), *sources]
    callee = _Refusing(kind, cause, fix, user_location(), (operands[0].type,))
    return like(x, trace.call(callee, operands)[0])


def floats_without_derivative(tree: Any, sources: list[Value], cause: str, fix: str) -> Any:
    """The same for each float in a tree."""
    return map_floats(lambda x: without_derivative(x, sources, cause, fix), tree)


def refuse_afterwards(variable: Value, sources: list[Value], cause: str, fix: str) -> None:
    """The same for a copy in a concrete trace, of values that came before it."""
    op: Any = variable.op
    op.primitive, op.operands = control.call, (op.operands[0], *sources)
    op.attributes = {"callee": _Refusing(SolveError, cause, fix, op.location, (variable.type,))}
