"""Locations that also say which call, or which trip of a loop, an operation came from.

Each is equal to the plain location, and so passes through every pass as one.
"""

from __future__ import annotations

from types import CodeType

from undertow.errors import Location
from undertow.ir.nodes import Op

Activation = tuple[CodeType, int]  # the number tells one run of the code from another


class Within(Location):
    activations: tuple[Activation, ...]  # the outermost first


class Ending(Location):
    """Of a test that has ended an iteration which Python ran."""

    is_first: bool


def activations_of(op: Op) -> tuple[Activation, ...]:
    return op.location.activations if type(op.location) is Within else ()
