"""An outside object's `__dict__`, or a large dict, as variables that are guarded one by one."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from undertow.capture.guards.outside import Outside
from undertow.tracing.journal import UNBOUND, Deferred, Place
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import current
from undertow.trees.reach import Sealed


class Namespace(MutableMapping[str, Any], Sealed):
    def __init__(self, outside: Any, owner: Any) -> None:
        self.outside: Outside = outside
        self.owner, self.entries = owner, owner if type(owner) is dict else vars(owner)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return dict

    def _place(self, name: str) -> Place:
        return Place(self.outside.slots.entry(self.owner, self.entries, name))

    def __getitem__(self, name: str) -> Any:
        content = self._place(name).get()
        if (content.resolve() if isinstance(content, Deferred) else content) is UNBOUND:
            raise KeyError(name)
        return see(content)

    def __setitem__(self, name: str, value: Any) -> None:
        current().journal.touch((place := self._place(name)).owner)
        place.set(value)

    def __delitem__(self, name: str) -> None:
        self[name]
        self[name] = UNBOUND

    def __iter__(self) -> Iterator[str]:
        outside, names = self.outside, list(vars(self.owner))
        source = outside.source_of(self.owner)
        outside.guard.require(f"list({source}.__dict__) == {outside.guard.constant(names)}")
        added = (name for owner, name in outside.slots.known if owner == id(self.owner))
        every = dict.fromkeys([*names, *(name for name in added if type(name) is str)])
        current().journal.born(present := iter([name for name in every if name in self]))
        return present

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        current().journal.born(entries := dict(self))
        return entries
