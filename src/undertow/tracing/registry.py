"""What to run in place of a callable when its arguments are traced."""

from __future__ import annotations

import enum
import functools
import importlib
import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from undertow.tracing.trace import tracing
from undertow.trees import Packing
from undertow.trees.reach import Walk

_F = TypeVar("_F", bound=Callable[..., Any])
_SEQUENCES = frozenset([list, tuple])


class Applies(enum.Enum):
    TO_TRACERS = enum.auto()  # plain arguments go to the original
    WHEN_STAGING = enum.auto()  # also to plain arguments: it makes arrays, or iterates
    WITHOUT_VALUES = enum.auto()  # has no derivative, so the original serves when values exist
    ALWAYS = enum.auto()


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    applies: Applies
    runs_user_code: bool  # so its exceptions are the user's own
    cases: Sequence[Any]  # calls on which the test suite checks it against the original
    when: Callable[..., Any] | None = None  # of a user's entry: which arguments it is for


class Family:
    """Values that have overlays of their own, such as complex numbers or sparse matrices.

    A call with one of them among its arguments never reaches the overlay for real arrays.
    """

    def __init__(
        self,
        recognises: Callable[[Any], bool],
        fallback: Callable[..., Any],
        runs_user_code: bool = False,
    ) -> None:
        self.recognises, self.runs_user_code = recognises, runs_user_code
        self.fallback = fallback  # (target, *args, **kwargs), for a target with no overlay here
        self.entries: dict[Any, Entry] = {}

    def overlay(self, *targets: Any, cases: Sequence[Any] = ()) -> Callable[[_F], _F]:
        def decorate(function: _F) -> _F:
            entry = Entry(function, Applies.TO_TRACERS, False, cases)
            self.entries.update(dict.fromkeys(targets, entry))
            return function

        return decorate

    def occurs_in(self, values: Sequence[Any]) -> bool:
        return any(map(self.recognises, _with_items(values)))


def _with_items(values: Sequence[Any]) -> Sequence[Any]:
    """These, and the items of the lists and tuples among them, however deep."""
    if _SEQUENCES.isdisjoint(map(type, values)):
        return values
    sequences = Walk(values, parts=lambda x: [y for y in x if type(y) in _SEQUENCES])
    return list(itertools.chain.from_iterable(sequences))


class _Loader(threading.local):
    is_busy = False


_loader = _Loader()


class Library:
    """The entries that come with undertow. Those of `scopes` lie over them."""

    def __init__(self) -> None:
        self.entries: dict[Any, Entry] = {}
        self.families: list[Family] = []  # the first that occurs in a call takes it
        self._waiting: dict[str, list[str | Callable[[], None]]] = {}
        self._modules_seen = 0

    def get(self, target: Any) -> Entry | None:
        self.refresh()
        if isinstance(target, tuple) or hasattr(type(target), "__dataclass_fields__"):
            return None  # its hash would read its fields, which may be traced
        try:
            return self.entries.get(target)
        except TypeError:  # an unhashable callable
            return None

    def choose(self, target: Any, entry: Entry, values: Sequence[Any]) -> Entry:
        """The entry for a call of `target` with these arguments."""
        takes_anything = entry.applies is Applies.ALWAYS or entry.runs_user_code
        values = values if takes_anything else _with_items(values)
        for family in self.families:
            if any(map(family.recognises, values)):
                if target in family.entries:
                    function = family.entries[target].function
                elif takes_anything:
                    continue
                else:
                    function = functools.partial(family.fallback, target)
                if family.runs_user_code:
                    return Entry(function, Applies.TO_TRACERS, True, ())
                return Entry(function, entry.applies, entry.runs_user_code, ())
        return entry

    def defer(self, package: str, overlays: str | Callable[[], None]) -> None:
        """Import the module `overlays`, or call it, once the user has imported `package`."""
        self._waiting.setdefault(package, []).append(overlays)
        self._modules_seen = 0

    def refresh(self) -> None:
        if len(sys.modules) != self._modules_seen:
            self._load_waiting()

    def _load_waiting(self) -> None:
        """Nothing is marked as done until it is, so other threads come here and wait for it."""
        if _loader.is_busy:
            return
        count, _loader.is_busy = len(sys.modules), True
        try:
            while ready := [name for name in list(self._waiting) if name in sys.modules]:
                with tracing(None):
                    for load in self._waiting.get(ready[0], ()):
                        importlib.import_module(load) if isinstance(load, str) else load()
                self._waiting.pop(ready[0], None)
        finally:
            _loader.is_busy = False
        self._modules_seen = count

    def register(
        self,
        *targets: Any,
        applies: Applies = Applies.TO_TRACERS,
        runs_user_code: bool = False,
        cases: Sequence[Any] = (),
    ) -> Callable[[_F], _F]:
        def decorate(function: _F) -> _F:
            self.entries.update(
                dict.fromkeys(targets, Entry(function, applies, runs_user_code, cases))
            )
            return function

        return decorate


class Case:
    """The arguments of one call. Its floats and float arrays are differentiated."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs


REGISTRY = Library()

# An overlay is NumPy code that runs on tracers. It may return NotImplemented, to pass the
# call on to the original if every argument is a constant.
overlay = REGISTRY.register
# Filled by the library: how to make the tracer for each kind of packing from its parts.
MAKERS: dict[type[Packing], Callable[[Any, Sequence[Any]], Any]] = {}


def compose(packing: Packing, parts: Sequence[Any]) -> Any:
    """The tracer for a value with these parts."""
    REGISTRY.refresh()
    return MAKERS[type(packing)](packing, parts)
