"""Users' entries, which lie in layers over the library's, and the guard that watches them."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import weakref
from collections.abc import Hashable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from undertow.capture.guards.guard import Guard, Source
from undertow.tracing.registry import Entry
from undertow.tracing.trace import state

# By the kind of a callable, then by its identity. No entries at all hide those of lower layers.
Table = dict[Hashable, dict[Hashable, tuple[Entry, ...]]]
CARRIED = "_undertow_rules"
_changing = threading.RLock()


def _kind(x: Any) -> Any:
    """Guards tell two objects of one kind apart only if asked to."""
    return x.__code__.co_qualname if type(x) is FunctionType else type(x)


def key_of(target: Any) -> tuple[Hashable, tuple[int, Hashable]]:
    """By identity, as some callables have no hash. A bound method is known by its object."""
    cls = type(target)
    if cls is MethodType:
        return _kind(target.__self__), (id(target.__self__), id(target.__func__))
    if cls is BuiltinMethodType or cls is MethodWrapperType:
        if not isinstance(target.__self__, ModuleType | None):
            return _kind(target.__self__), (id(target.__self__), target.__name__)
    return _kind(target), (id(target), None)


def carried_by(x: Any) -> tuple[Entry, ...]:
    """A function that is made anew by each call carries its own entries, which end with it."""
    owner, entries = x.__dict__.get(CARRIED, (x, ())) if type(x) is FunctionType else (x, ())
    return entries if owner is x else ()  # `functools.wraps` copies attributes


class Registry:
    """A set of rules. Inside `with registry:` they apply, and new rules are added to it.

    They lie over those that applied before, for this thread or task only.
    """

    def __init__(self) -> None:
        self._entries: dict[Any, tuple[Entry, ...]] = {}
        self._scopes: weakref.WeakKeyDictionary[Scope, None] = weakref.WeakKeyDictionary()
        self._is_frozen = False

    @staticmethod
    def current() -> Registry:
        """The registry that new rules go to."""
        return SCOPE.get().registry

    def copy(self) -> Registry:
        """Another registry with the same rules. It is not frozen."""
        other = Registry()
        other._entries = dict(self._entries)
        return other

    __copy__ = copy

    def freeze(self) -> Registry:
        """Refuse new rules from now on. Returns the registry."""
        self._is_frozen = True
        return self

    def __iter__(self) -> Iterator[Any]:
        """Its rules, oldest first. Each has a `target`, `kinds`, `when` and `writes`."""
        return iter([entry.function for entries in self._entries.values() for entry in entries])

    def __len__(self) -> int:
        return sum(map(len, self._entries.values()))

    def __contains__(self, target: Any) -> bool:
        return key_of(target) in self._entries

    def __repr__(self) -> str:
        lines = "".join(f"\n  {rule!r}" for rule in self)
        return f"<{'frozen ' * self._is_frozen}Registry{':' + lines if lines else ', empty'}>"

    def __enter__(self) -> Registry:
        if state.trace is not None:
            state.trace.cannot_stage("it enters a registry of rules")
        SCOPE.set(Scope(SCOPE.get(), self))
        return self

    def __exit__(self, *error: Any) -> None:
        scope = SCOPE.get()
        if scope.registry is not self or scope.outer is None:
            raise RuntimeError("registries must be left in the reverse order of entering them")
        SCOPE.set(scope.outer)


def own_entries(registry: Registry, target: Any) -> tuple[Entry, ...]:
    return registry._entries.get(key_of(target), ())


def set_entries(registry: Registry, changes: list[tuple[Any, tuple[Entry, ...]]]) -> None:
    """Each entry must hold its target, so that no other object takes over its id."""
    if registry._is_frozen:
        raise RuntimeError(
            "this registry is frozen. Add the rule inside `with registry.copy():` or "
            "`with undertow.rules.Registry():`"
        )
    with _changing:
        registry._entries.update((key_of(target), entries) for target, entries in changes)
        for scope in list(registry._scopes):
            scope.rebuild()


class Scope:
    """A registry over an outer scope. Its table is replaced, never changed, so it is a version."""

    table: Table

    def __init__(self, outer: Scope | None, registry: Registry) -> None:
        self.outer, self.registry = outer, registry
        self._inner: weakref.WeakKeyDictionary[Scope, None] = weakref.WeakKeyDictionary()
        with _changing:
            registry._scopes[self] = None
            if outer is not None:
                outer._inner[self] = None
            self.rebuild()

    def rebuild(self) -> None:
        table = dict(self.outer.table) if self.outer else {}
        for (kind, key), entries in self.registry._entries.items():
            known = table.get(kind, {})
            table[kind] = {**known, key: entries and (*entries, *known.get(key, ()))}
        self.table = table
        for scope in list(self._inner):
            scope.rebuild()

    def entries(self, target: Any) -> tuple[Entry, ...]:
        """The one to try first comes first."""
        kind, key = key_of(target)
        found = self.table.get(kind, {}).get(key)
        return carried_by(target) if found is None else found

    def without(self, target: Any) -> Scope:
        """For code that stands in for `target`, and may call the original."""
        hiding = Registry()
        hiding._entries[key_of(target)] = ()
        return Scope(self, hiding)


SHIPPED = Scope(None, Registry())  # what packages bring, undertow included
SCOPE = contextvars.ContextVar("undertow.rules", default=Scope(SHIPPED, Registry()))  # noqa: B039


@contextlib.contextmanager
def using(scope: Scope) -> Iterator[None]:
    token = SCOPE.set(scope)
    try:
        yield
    finally:
        SCOPE.reset(token)


class Consulted:
    """The entries that one staging depends on. Other rules may come and go."""

    def __init__(self, guard: Guard) -> None:
        self.guard, self.scope = guard, SCOPE.get()
        self.seen: dict[Hashable, Any] = {}
        self.table: Table | None = None  # the latest that was found to agree
        me = guard.constant(self)
        guard.require(f"{guard.constant(SCOPE.get)}().table is {me}.table or {me}.still_holds()")

    def still_holds(self) -> bool:
        table = SCOPE.get().table
        holds = all(table.get(kind) == entries for kind, entries in self.seen.items())
        self.table = table if holds else self.table
        return holds

    def note(self, kind: Hashable) -> Any:
        return self.seen.setdefault(kind, self.scope.table.get(kind))

    def is_ruled(self, x: Any, source: Source) -> bool:
        """Also guards that, since two closures of the same code may differ in their rules."""
        ruled = frozenset(owner for owner, _ in self.note(_kind(x)) or ())
        if id(x) in ruled or carried_by(x):
            self.guard.require(f"{source} is {self.guard.constant(x)}")
        elif ruled:
            self.guard.require(f"id({source}) not in {self.guard.constant(ruled)}")
        return id(x) in ruled
