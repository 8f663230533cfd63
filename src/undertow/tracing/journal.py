"""Records what a branch or a loop body does to older Python objects, so it can be undone."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from types import CellType
from typing import Any, NamedTuple

from undertow import trees
from undertow.tracing.signals import CannotStage, Signal
from undertow.trees.nodes import UNBOUND as UNBOUND
from undertow.trees.nodes import own_attributes


class Deferred:
    """The content of a variable that is worked out, or found at fault, only when it is read."""

    def resolve(self) -> Any:
        raise NotImplementedError


class NeedsIRList(Signal):
    """A Python list is appended to, or indexed, in a way that is decided at run time."""

    def __init__(self, items: Any, additions: Iterable[Any] = ()) -> None:
        super().__init__()
        self.items, self.additions = items, list(additions)


class SealedObject(CannotStage):
    """An object is changed whose identity was lost where paths joined."""


class Forwarding:
    """The sole item of a Python list that became an IR list. Every hook looks through it."""

    __slots__ = ("promoted",)

    def __init__(self, promoted: Any) -> None:
        self.promoted = promoted


def forwarded(x: Any) -> Any:
    """The IR list that took the place of a Python list, or else the argument."""
    if issubclass(type(x), list) and list.__len__(x) == 1:
        first = list.__getitem__(x, 0)
        return first.promoted if type(first) is Forwarding else x
    return x


class Place(NamedTuple):
    """A variable's cell, or one item or attribute of an object."""

    owner: Any
    key: Any = None

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.owner), self.key

    def get(self) -> Any:
        return _contents(self.owner).get(self.key, UNBOUND)

    def set(self, value: Any) -> None:
        changed = {**_contents(self.owner), self.key: value}
        _restore(self.owner, {key: x for key, x in changed.items() if x is not UNBOUND})


def _contents(owner: Any) -> dict[Any, Any]:
    if type(owner) is CellType:
        try:
            return {None: owner.cell_contents}
        except ValueError:
            return {}
    parts = trees.children(owner)
    if parts is None:
        raise CannotStage(f"a {type(owner).__name__} is changed in a compiled branch or loop")
    return parts


def _restore(owner: Any, contents: dict[Any, Any]) -> None:
    if type(owner) is not CellType:
        trees.refill(owner, contents)
    elif contents:
        owner.cell_contents = contents[None]
    else:
        del owner.cell_contents


class Region:
    """One run of a branch arm or a loop body."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.saved: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.outer: Collection[Any] = ()  # the blocks around a loop's body

    def save(self, owner: Any) -> None:
        if id(owner) not in self.saved:
            self.saved[id(owner)] = owner, _contents(owner)

    def changes(self) -> dict[tuple[int, Any], tuple[Place, Any]]:
        """Each place that now differs, with its new content."""
        changed = {}
        for owner, before in self.saved.values():
            after = _contents(owner)
            if isinstance(owner, list) and len(after) != len(before):
                raise NeedsIRList(owner, owner[len(before) :])
            if isinstance(owner, dict) and list(after) != list(before):
                raise CannotStage("a dict gains or loses keys in a compiled branch or loop")
            for key in {**before, **after}:
                if before.get(key, UNBOUND) is not after.get(key, UNBOUND):
                    changed[id(owner), key] = Place(owner, key), after.get(key, UNBOUND)
        return changed

    def undo(self) -> None:
        for owner, contents in self.saved.values():
            _restore(owner, contents)


class Journal:
    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.revision = 0  # rises when an assumption that earlier code relied on is widened
        self.fixed_lists = 0  # how many lists have been moved into arrays
        self._clock = itertools.count(1)
        self._births: dict[int, tuple[Any, int]] = {}  # holds each object, so its id stays its own
        self._sealed: dict[int, Any] = {}
        self._lent = Region(0)  # what sealed objects held when code without hooks got them
        self._spent: dict[int, Any] = {}

    def now(self) -> int:
        return next(self._clock)

    def born(self, *objects: Any) -> None:
        """An object that is never reported counts as older than every region."""
        if self.regions:
            for x in objects:
                self._births.setdefault(id(x), (x, self.now()))
                if type(x).__dictoffset__ and trees.is_python_class(type(x)):
                    self._births.setdefault(id(own := own_attributes(x)), (own, self.now()))

    def is_older(self, x: Any, region: Region) -> bool:
        return self._births.get(id(x), (x, 0))[1] < region.start

    def is_old(self, x: Any) -> bool:
        """Whether it was made outside every branch and loop."""
        return id(x) not in self._births and id(x) not in self._sealed

    def is_shared_with_earlier_code(self, x: Any) -> bool:
        return bool(self.regions) and self.is_older(x, self.regions[-1])

    def seal(self, x: Any) -> None:
        """Forbid changes to an object whose identity was lost where paths joined."""
        self._sealed[id(x)] = x

    def is_sealed(self, x: Any) -> bool:
        return id(x) in self._sealed

    def spend(self, iterator: Any) -> None:
        """A compiled loop takes its items, and the iterator itself does not move."""
        self._spent[id(iterator)] = iterator

    def is_spent(self, iterator: Any) -> bool:
        return id(iterator) in self._spent

    def touch(self, owner: Any) -> None:
        """Call before changing a cell, a container or an object."""
        if id(owner) in self._sealed:
            raise SealedObject(
                f"which {type(owner).__name__} is changed here is decided at run time"
            )
        for region in reversed(self.regions):
            if not self.is_older(owner, region):
                break
            region.save(owner)

    def lend(self, owner: Any) -> None:
        """Call before code without hooks gets it, and `take_back` when that has run."""
        if id(owner) in self._sealed:
            self._lent.save(owner)
        else:
            self.touch(owner)

    def take_back(self) -> None:
        for owner, before in self._lent.saved.values():
            if trees.has_changed(owner, before):
                self.touch(owner)

    def open(self, cells: Iterable[CellType]) -> Region:
        region = Region(self.now())
        for cell in cells:
            region.save(cell)
        self.regions.append(region)
        return region

    def close(self) -> None:
        self.regions.pop().undo()

    @contextlib.contextmanager
    def reopened(self, region: Region) -> Iterator[None]:
        """To hand on what a region has left. Nothing older may be changed meanwhile."""
        self.regions.append(region)
        try:
            yield
        finally:
            self.regions.pop()
