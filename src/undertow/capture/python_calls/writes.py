"""Notes what an opaque call does to copies of its arguments, to do the same to the real ones."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow import trees

Writes = dict[int, Any]  # the new contents of each part that changed, by its place among the parts


class _Part(NamedTuple):
    """An item that is itself one of the parts, and so stands for the real one."""

    place: int


def _parts(items: Iterable[Any], real: Sequence[Any]) -> list[Any]:
    """The arrays and containers among some arguments. Those in `real` are never copied."""
    found = []
    for x in items:
        if type(x) in (np.ndarray, tuple, list, dict) and not any(x is y for y in real):
            inside = () if type(x) is np.ndarray else x.values() if type(x) is dict else x
            found += [x, *_parts(inside, real)]
    return found


def _contents(x: Any) -> Any:
    return x.tobytes() if type(x) is np.ndarray else trees.children(x)


def _has_changed(x: Any, before: Any) -> bool:
    return bool(x.tobytes() != before) if type(x) is np.ndarray else trees.has_changed(x, before)


class WriteWatcher:
    def __init__(self, call: functools.partial[Any], real: Sequence[Any]) -> None:
        self.parts = _parts((*call.args, *call.keywords.values()), real)
        self.before = [*map(_contents, self.parts)]

    def end(self) -> Writes:
        places, writes = {id(x): _Part(k) for k, x in enumerate(self.parts)}, Writes()
        for k, x in enumerate(self.parts):
            if type(x) is np.ndarray:
                x.flags.writeable = False  # the callee may keep it, and a later write would be lost
            if _has_changed(x, self.before[k]):
                items = trees.children(x) if type(x) is not np.ndarray else None
                writes[k] = (
                    x if items is None else {key: places.get(id(y), y) for key, y in items.items()}
                )
        return writes


def repeat_writes(writes: Writes, call: functools.partial[Any], real: Sequence[Any]) -> None:
    parts = _parts((*call.args, *call.keywords.values()), real)
    for k, contents in writes.items():
        if type(contents) is np.ndarray:
            parts[k][...] = contents
        else:
            items = {key: parts[x.place] if type(x) is _Part else x for key, x in contents.items()}
            trees.refill(parts[k], items)
