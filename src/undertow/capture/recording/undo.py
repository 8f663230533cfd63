"""What a traced call changes in older objects, so that it can be run again from where it began."""

from __future__ import annotations

import collections
import contextlib
import functools
import random
import weakref
from collections.abc import Callable, Iterator
from types import CellType, FrameType, GeneratorType, TracebackType
from typing import Any

import numpy as np

from undertow import trees
from undertow.tracing.journal import UNBOUND, Place
from undertow.trees.reach import Sealed, Walk

# Most that are changed later than these were made by the call. A repeat that needed one is refused.
MOST_OBJECTS = 10_000
_NOT_STATE = Sealed, FrameType, TracebackType, GeneratorType
Restore = Callable[[Any], None]


class UndoLog:
    """With `is_complete` it has no limit, and so can be trusted to leave no effect."""

    def __init__(self, is_complete: bool = False) -> None:
        self.is_complete = is_complete
        self._saved: dict[int, tuple[Callable[[], Any], Restore]] = {}

    def __len__(self) -> int:
        return len(self._saved)

    def save(self, x: Any, contents: Any = None) -> None:
        """Call before changing an object. `contents` is a copy of an array, if one is at hand."""
        saved, key = self._saved, id(x)
        if key in saved or (len(saved) > MOST_OBJECTS and not self.is_complete):
            return
        if contents is not None:
            saved[key] = lambda: x, functools.partial(_restore_array, contents)
        elif issubclass(type(x), np.ndarray):
            owner = x.base if type(x.base) is np.ndarray else x
            if id(owner) not in saved:  # a temporary is let go with its copy
                reference = weakref.ref(owner, functools.partial(saved.pop, id(owner)))
                saved[id(owner)] = reference, functools.partial(_restore_array, np.array(owner))
        elif restore := _restorer(x):
            saved[key] = lambda: x, restore

    def save_all(self, *roots: Any, through_globals: bool = False) -> None:
        """For code that has no hooks, and may change whatever it can reach."""
        for x in Walk(*roots, through_globals=through_globals, skipped=_NOT_STATE):
            self.save(x)

    def undo(self) -> None:
        for reference, restore in reversed(list(self._saved.values())):
            if (x := reference()) is not None:
                restore(x)

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """The objects are as they were, until the block ends."""
        present = UndoLog(is_complete=True)
        for reference, _ in list(self._saved.values()):
            x = reference()
            present.save(x, np.array(x) if isinstance(x, np.ndarray) else None)
        try:
            self.undo()
            yield
        finally:
            present.undo()


def _restore_array(before: Any, array: Any) -> None:
    plain = np.asarray(array)
    if (
        plain.flags.writeable
        and plain.shape == before.shape
        and plain.tobytes() != before.tobytes()
    ):
        plain[...] = before


def _restorer(x: Any) -> Restore | None:
    cls = type(x)
    if cls is CellType:
        return functools.partial(lambda old, cell: Place(cell).set(old), Place(x).get())
    if issubclass(cls, type):
        return functools.partial(_restore_class, dict(vars(x)))
    if cls is set:
        return functools.partial(_restore_hashed, x.copy())
    if issubclass(cls, dict):
        return functools.partial(_restore_dict, x.copy() if cls is dict else dict(x.items()))
    if issubclass(cls, set | bytearray | collections.deque):
        return functools.partial(_restore_items, list(x))
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        return functools.partial(lambda old, generator: generator.setstate(old), x.getstate())
    if cls.__module__.startswith("numpy.random") and hasattr(x, "random_raw"):
        return functools.partial(lambda old, bits: setattr(bits, "state", old), x.state)
    if issubclass(cls, tuple | Sealed):
        return None
    if (parts := trees.children(x)) is not None:
        return lambda x: trees.has_changed(x, parts) and trees.refill(x, parts)  # type: ignore[return-value]
    if cls.__dictoffset__ and type(names := getattr(x, "__dict__", None)) is dict:
        return functools.partial(lambda old, _: _restore_dict(old, names), dict(names))
    return None


def _restore_dict(before: dict[Any, Any], items: dict[Any, Any]) -> None:
    """Key by key, as it may be the globals of a module that other threads use."""
    if type(items) is dict and not {str}.issuperset(map(type, (*items, *before))):
        _restore_hashed(before, items)
        return
    for key in [key for key in items if key not in before]:
        del items[key]
    for key, value in before.items():
        if key not in items or items[key] is not value:
            items[key] = value
    if list(items) != list(before):
        trees.refill(items, before)


def _restore_hashed(before: Any, items: Any) -> None:
    """By the hashes that they were stored with, as the keys themselves may be half restored."""
    items.clear()
    items.update(before)


def _restore_class(before: dict[str, Any], cls: type) -> None:
    for name in {*vars(cls), *before}:
        if name not in before:
            delattr(cls, name)
        elif vars(cls).get(name, UNBOUND) is not before[name]:
            setattr(cls, name, before[name])


def _restore_items(before: list[Any], items: Any) -> None:
    items.clear()
    (items.update if isinstance(items, set) else items.extend)(before)
