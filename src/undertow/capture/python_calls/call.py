"""An operation that Python carries out, and its derivatives if it has any."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from undertow.ir import control
from undertow.ir.calls import Active, Callee
from undertow.ir.nodes import Type, Value
from undertow.tracing.trace import current

Evaluate = Callable[..., Sequence[Any]]  # from plain operands to the results


class PythonCall(Callee):
    @abc.abstractmethod
    def results(self, *operands: Any) -> Sequence[Any]:
        """In memory of their own, as the engines may write to them."""

    def derive(self, derived: DerivedCall) -> Evaluate:
        """How to compute one of its derivatives. It may refuse here, or when that runs."""
        raise TypeError(f"{self!r} has no derivative, so its operands have to be constants")

    def __call__(self, *operands: Any) -> Any:
        results = self.results(*operands)
        return results[0] if len(results) == 1 else results

    def tangent(self, active: Active) -> DerivedCall:
        return DerivedCall(self, active)

    def emit(self, operands: Sequence[Value], types: Sequence[Type]) -> Sequence[Value]:
        """As a pure operation, which the passes may move, repeat and differentiate."""
        return current().builder.emit(control.call, operands, {"callee": self}, types=types)


def emit_effect(
    function: Callable[..., Any],
    name: str,
    operands: Sequence[Value],
    types: Sequence[Type],
    only_displays: bool,
    **others: Any,
) -> Sequence[Value]:
    """A call that is made where it stands. If it `only_displays`, it may get any number."""
    attributes = {"function": function, "name": name, "only_displays": only_displays, **others}
    return current().builder.emit(control.python, operands, attributes, types=types)


@dataclass(frozen=True, repr=False)
class DerivedCall(PythonCall):
    """Takes the operands of `lower`, and then seeds: tangents, or if `is_adjoint` cotangents."""

    lower: PythonCall
    active: Active
    is_adjoint: bool = False
    order: int = 0  # of a jet, which has as many seeds in place of each tangent

    def __post_init__(self) -> None:
        vars(self)["_evaluate"] = self.derive(self)

    def __repr__(self) -> str:
        kind = "jet" if self.order else "pullback" if self.is_adjoint else "pushforward"
        return f"<the {kind} of {repr(self.lower).strip('<>')}>"

    def results(self, *operands: Any) -> Sequence[Any]:
        evaluate: Evaluate = vars(self)["_evaluate"]
        return evaluate(*operands)

    def derive(self, derived: DerivedCall) -> Evaluate:
        return self.lower.derive(derived)

    @property
    def adjoint(self) -> DerivedCall:
        return replace(self, is_adjoint=not self.is_adjoint)

    @property
    def steps(self) -> list[DerivedCall]:
        """The first derivative, the second, and so on up to this one."""
        return [*(self.lower.steps if type(self.lower) is DerivedCall else ()), self]

    @property
    def varied(self) -> list[int]:
        """The operands that it is a derivative by."""
        return [k for k, is_active in enumerate(self.active) if is_active]

    @property
    def resembled(self) -> list[int]:
        """The operands that its results are like. Empty if they are like the call's own."""
        return next((step.varied for step in reversed(self.steps) if step.is_adjoint), [])

    @property
    def types(self) -> Sequence[None]:
        """Of an adjoint. Only their number is known here: each is that of an operand."""
        return [None] * sum(self.active)


def results_of(callee: Callee, *operands: Any) -> Sequence[Any]:
    found = callee(*operands)
    return found if isinstance(found, list | tuple) else [found]
