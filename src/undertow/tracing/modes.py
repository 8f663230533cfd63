"""The derivatives that will be taken of the code that is being captured, outermost first."""

from __future__ import annotations

from typing import NamedTuple


class Mode(NamedTuple):
    """Of one derivative."""

    may_be_forward: bool
    may_be_reverse: bool
    jet_order: int = 0  # if it is the last of a jet's


Modes = tuple[Mode, ...]
FORWARD, REVERSE, EITHER = Mode(True, False), Mode(False, True), Mode(True, True)


def modes_of_jet(order: int) -> Modes:
    """One forward mode for each order. The last tells a jet rule how many terms are wanted."""
    return (*[FORWARD] * (order - 1), FORWARD._replace(jet_order=order))


def order_of_jet(modes: Modes) -> int:
    """0 unless the innermost derivative is a jet."""
    return modes[-1].jet_order if modes else 0


def may_be_reversed(modes: Modes) -> bool:
    return any(mode.may_be_reverse for mode in modes)
