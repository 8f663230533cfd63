"""What a `call` operation runs."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from undertow.ir.nodes import Function

Active = tuple[bool, ...]  # for each operand, whether it has a tangent


class Callee(abc.ABC):
    """It changes no operand, and its results are new memory. It supplies its own derivatives."""

    is_python = True  # else it has a `body`

    @abc.abstractmethod
    def __call__(self, *operands: Any) -> Any:
        """On plain data. Several results come as a sequence."""

    def tangent(self, active: Active) -> Callee:
        """Also takes a tangent for each active operand, and gives one for each float result."""
        raise TypeError(f"{self!r} has no derivative, so its operands have to be constants")

    @property
    def adjoint(self) -> Callee:
        """Of a `tangent`: it takes a cotangent for each result in place of the tangents."""
        raise TypeError(f"{self!r} is not linear")

    def jet(self, active: Active, order: int) -> Callee | None:
        """As `tangent`, with `order` derivatives for each tangent. None leaves it to `tangent`."""
        return None

    @property
    def body(self) -> Function:
        """What may stand in the call's place."""
        raise TypeError(f"only Python knows what {self!r} does")

    @property
    def has_doubts(self) -> bool:
        """Whether it raises doubts of its own, by way of the log."""
        return False


@dataclass(frozen=True)
class Passive(Callee):
    """A Python function of constants."""

    function: Callable[..., Any | Sequence[Any]]

    def __call__(self, *operands: Any) -> Any:
        return self.function(*operands)
