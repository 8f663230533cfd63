"""What a black box can see other than its arguments: closures, objects and globals."""

from __future__ import annotations

import dis
import functools
from collections.abc import Collection, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from undertow import trees
from undertow.buffers import owner_of
from undertow.capture.foreign import reachable
from undertow.capture.outside import Outside
from undertow.capture.syntax.source import nested_code
from undertow.capture.trace import CannotStage, is_installed, is_ours
from undertow.ir import memory
from undertow.ir.nodes import Value


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    instructions = (i for inner in nested_code(code) for i in dis.get_instructions(inner))
    return frozenset(i.argval for i in instructions if i.opname == "LOAD_GLOBAL")


def _globals_of(x: Any) -> Iterator[tuple[dict[str, Any], str]]:
    if type(x) is FunctionType:
        filename = x.__code__.co_filename
        if not (is_installed(filename) or is_ours(filename)):
            yield from ((x.__globals__, name) for name in _global_names(x.__code__))


def exposed(*roots: Any, limit: int = 20_000) -> list[Any]:
    """Like `reachable`, but also through the globals that the user's functions name."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending and len(found) < limit:
        new = [x for x in reachable(*pending, limit=limit) if id(x) not in found]
        found.update((id(x), x) for x in new)
        pending = [names[name] for x in new for names, name in _globals_of(x) if name in names]
        for cls in {type(x) for x in new if trees.is_object(x)}:
            methods = (x for base in cls.__mro__ for x in vars(base).values())
            pending += (x for x in methods if any(_globals_of(x)))
    return list(found.values())


def require_unseen_by_boxes(
    outside: Outside, roots: Sequence[Any], written: Collection[Value]
) -> None:
    """A staged program changes stand-ins, and a black box would go on reading the originals."""
    if not (seen := exposed(*roots)):
        return
    ids = {id(x) for x in seen}
    ids |= {id(owner_of(x)) for x in seen if type(x) is np.ndarray}
    names = {(id(namespace), name) for x in seen for namespace, name in _globals_of(x)}
    changed = [real for copy, before, real, _ in outside.copies if trees.has_changed(copy, before)]
    for value, (x, _) in outside.examples.items():
        if value.is_array and memory.root(value) in written:
            changed.append(owner_of(x))
    for key, slot in outside.slots.known.items():
        if slot.is_assigned:
            changed.append(slot.owner)
            if key in names or isinstance(slot.owner, type):
                ids.add(id(slot.owner))
    if any(id(x) in ids for x in changed):
        raise CannotStage("something is changed here that a black box may read")
