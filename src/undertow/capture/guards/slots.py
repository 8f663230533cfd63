"""Stand-ins for the variables outside a staged call: globals, attributes and closures' cells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any, Protocol

from undertow.capture.guards.guard import Guard, Source
from undertow.tracing.journal import UNBOUND, Deferred, Place


class Adopter(Protocol):
    """Makes stand-ins for outside objects."""

    guard: Guard

    def adopt(self, x: Any, source: Source) -> Any: ...

    def owns(self, x: Any) -> bool: ...

    def source_of(self, x: Any) -> Source: ...


class Imported(Deferred):
    """Outside state that is guarded only once it is read."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.resolve = functools.cache(load)  # type: ignore[method-assign]


@dataclass
class Slot:
    """A global, an attribute or a closure variable. Its cell takes the writes."""

    cell: CellType
    entry: Imported
    owner: Any
    source: Source  # of the owner
    write: Callable[[Any, Any], None]  # (owner, value or UNBOUND)

    @property
    def content(self) -> Any:
        return Place(self.cell).get()

    @property
    def is_assigned(self) -> bool:
        return self.content is not self.entry


class Slots:
    def __init__(self, outside: Adopter) -> None:
        self.outside, self.guard = outside, outside.guard
        self.known: dict[tuple[int, Any], Slot] = {}
        self._pinned: set[tuple[int, str | None]] = set()

    def __iter__(self) -> Iterator[Slot]:
        return iter(list(self.known.values()))

    def _slot(
        self, owner: Any, key: Any, source: Source, load: Callable[[], Any], write: Any
    ) -> CellType:
        entry = Imported(load)
        self.known[id(owner), key] = Slot(CellType(entry), entry, owner, source, write)
        return self.known[id(owner), key].cell

    def entry(self, owner: Any, namespace: Mapping[str, Any], name: str) -> CellType:
        """The stand-in for a name in a module, a class or an object, or for a key of a dict."""
        if slot := self.known.get((id(owner), name)):
            return slot.cell
        guard = self.guard
        if self.outside.owns(owner):
            source = self.outside.source_of(owner)
            holder = str(source) if owner is namespace else f"{source}.__dict__"
        else:  # the guard has established which module or class it is
            source = Source(guard.constant(owner), (id(owner),))
            holder = guard.constant(namespace)

        def load() -> Any:
            if name not in namespace:
                guard.require(f"{guard.constant(name)} not in {holder}")
                return UNBOUND
            return self.outside.adopt(
                namespace[name], guard.item(Source(holder, source.path), name)
            )

        return self._slot(owner, name, source, load, functools.partial(_write_entry, name))

    def pin(self, owner: Any, namespace: Mapping[str, Any], name: str) -> None:
        """Specialise on a name that seldom changes, such as `np.pi` or `np.exp`."""
        if (id(owner), name) not in self._pinned:
            self._pinned.add((id(owner), name))
            holder, key = self.guard.constant(namespace), self.guard.constant(name)
            if name in namespace:
                self.guard.require(f"{holder}[{key}] is {self.guard.constant(namespace[name])}")
            else:
                self.guard.require(f"{key} not in {holder}")

    def pin_bases(self, cls: type) -> None:
        if (id(cls), None) not in self._pinned:
            self._pinned.add((id(cls), None))
            order = self.guard.constant(cls.__mro__)
            self.guard.require(f"{self.guard.constant(cls)}.__mro__ is {order}")

    def member(self, owner: Any, descriptor: Any) -> CellType:
        """The stand-in for one of an outside object's `__slots__`."""
        if slot := self.known.get((id(owner), descriptor)):
            return slot.cell
        source, name = self.outside.source_of(owner), descriptor.__name__

        def load() -> Any:
            read = f"getattr({source}, {self.guard.constant(name)}, {self.guard.constant(UNBOUND)})"
            found = self.guard.read(read, (*source.path, name))
            if not hasattr(owner, name):
                self.guard.require(f"{found} is {self.guard.constant(UNBOUND)}")
                return UNBOUND
            return self.outside.adopt(getattr(owner, name), found)

        return self._slot(
            owner, descriptor, source, load, functools.partial(_write_member, descriptor)
        )

    def open_function(self, function: FunctionType) -> tuple[tuple[CellType, ...], Any, Any]:
        """Stand-ins for an outside function's cells and its two kinds of defaults."""
        guard, source = self.guard, self.outside.source_of(function)
        code, names = guard.constant(function.__code__), guard.constant(function.__globals__)
        guard.require(f"{source}.__code__ is {code} and {source}.__globals__ is {names}")
        cells = [
            self._cell(cell, guard.read(f"{source}.__closure__[{i}]", (*source.path, i)))
            for i, cell in enumerate(function.__closure__ or ())
        ]
        defaults = [
            getattr(function, name)
            and self.outside.adopt(getattr(function, name), guard.attribute(source, name))
            for name in ("__defaults__", "__kwdefaults__")
        ]
        return tuple(cells), defaults[0], defaults[1]

    def _cell(self, cell: CellType, source: Source) -> CellType:
        if slot := self.known.get((id(cell), None)):
            self.guard.require(f"{source} is {slot.source}")
            return slot.cell

        def load() -> Any:
            if (content := Place(cell).get()) is UNBOUND:
                place, unbound = self.guard.constant(Place), self.guard.constant(UNBOUND)
                self.guard.require(f"{place}({source}).get() is {unbound}")
                return UNBOUND
            return self.outside.adopt(content, self.guard.attribute(source, "cell_contents"))

        return self._slot(cell, None, source, load, _write_cell)


def _write_entry(name: str, owner: Any, value: Any) -> None:
    if isinstance(owner, type):
        delattr(owner, name) if value is UNBOUND else setattr(owner, name, value)
        return
    namespace = owner if type(owner) is dict else vars(owner)
    if value is UNBOUND:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _write_member(descriptor: Any, owner: Any, value: Any) -> None:
    descriptor.__delete__(owner) if value is UNBOUND else descriptor.__set__(owner, value)


def _write_cell(cell: CellType, value: Any) -> None:
    if value is UNBOUND:
        del cell.cell_contents
    else:
        cell.cell_contents = value
