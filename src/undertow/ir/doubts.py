"""Operations that note where the derivative of the path taken may not be the function's.

They change no value. `transforms/doubts` puts them in and takes them out again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from undertow.ir.nodes import Doubt, Effect, Primitive, SpecialPoint


def kink(where: Callable[..., Any], compares: bool = False) -> SpecialPoint:
    return SpecialPoint(Doubt.KINK, where, compares)


def pole(where: Callable[..., Any]) -> SpecialPoint:
    return SpecialPoint(Doubt.POLE, where)


def choice(where: Callable[..., Any], compares: bool = False) -> SpecialPoint:
    return SpecialPoint(Doubt.CHOICE, where, compares)


# Adds a mask to the tally of its `kind`, its line and its `ordinal` in that line. For `Doubt.VALUE`
# it adds a checksum of its operand.
doubt = Primitive("doubt", lambda *_, **__: (), lambda *_, **__: (), Effect.CHECK)


HANDED_TO_PYTHON = 1  # the ordinal of one that keeps alive what a trace holds as a constant


def attributes(kind: Doubt | None, ordinal: int = 0) -> dict[str, Any]:
    """Of a `doubt`. One of no kind only keeps its operand alive."""
    return {"kind": kind, "ordinal": ordinal, "deferred": True}


def _marker(name: str) -> Primitive:
    return Primitive(
        name,
        lambda x, *_, **__: x.copy(),
        lambda x, *_, **__: x.type,
        cheap=True,
        jvp=lambda out, operands, tangents, **_: tangents[0],
    )


# For a rule: a doubt, its second operand, that is raised only if the first is needed.
doubtful = _marker("doubtful")

# The variable of an inner operator, which a run at a neighbour moves. `salt` picks its direction.
variable = _marker("variable")

# What an inner operator returns. Its last `axes` axes are the slopes of one number, and with None
# each element is a slope by itself. `of` tells one of the function's results from another.
derivative = _marker("derivative")
