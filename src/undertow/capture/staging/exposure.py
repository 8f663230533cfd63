"""What a black box can see other than its arguments: closures, objects and globals."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from undertow import trees
from undertow.capture.guards.outside import Outside
from undertow.capture.interpreter import pointers
from undertow.ir import memory
from undertow.ir.nodes import Value
from undertow.tracing.signals import CannotStage
from undertow.trees.overlap import owner_of
from undertow.trees.reach import Walk


def require_unread(outside: Outside, left_by_boxes: Collection[int]) -> None:
    """A staged program would take what a black box has stored for a constant."""
    inputs = [*(x for x, _ in outside.examples.values()), *outside.fixed_floats]
    if any(id(owner_of(x)) in left_by_boxes for x in inputs):
        raise CannotStage("a number is read here that a black box has stored")


def require_unseen_by_boxes(
    outside: Outside, roots: Sequence[Any], written: Collection[Value]
) -> None:
    """A staged program changes stand-ins, and a black box would go on reading the originals."""
    walk = Walk(*roots, through_globals=True)
    if not (seen := list(walk)):
        return
    ids = {id(x) for x in seen}
    ids |= {id(owner_of(x)) for x in seen if type(x) is np.ndarray}
    changed = [real for copy, before, real, _ in outside.copies if trees.has_changed(copy, before)]
    spans = []
    for value, (x, _) in outside.examples.items():
        if value.is_array and memory.root(value) in written:
            changed.append(owner_of(x))
            spans.append(byte_bounds(x))
    for key, slot in outside.slots.known.items():
        if slot.is_assigned:
            changed.append(slot.owner)
            if key in walk.variables or isinstance(slot.owner, type):
                ids.add(id(slot.owner))
    behind = pointers.memory_behind(
        Walk(*roots, through_globals=True, with_values=True) if spans else ()
    )
    is_shared = any(a < high and low < b for a, b in behind for low, high in spans)
    if is_shared or any(id(x) in ids for x in changed):
        raise CannotStage("something is changed here that a black box may read")
