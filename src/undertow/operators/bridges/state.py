"""Refuses a change to what a function can read besides its inputs, before it runs again."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from undertow.backends.surroundings import KEYS, Places, Surroundings, differences
from undertow.errors import UnsupportedError

_live: weakref.WeakValueDictionary[int, State] = weakref.WeakValueDictionary()


class State(Surroundings):
    def __init__(self, f: Any, arguments: Any) -> None:
        super().__init__(f, arguments)
        _live[id(self)] = self

    def holds(self, is_wanted: Callable[[Any], bool]) -> bool:
        return any(x[0] == "object" and is_wanted(x[2]) for x in self.places.values())

    def require_unchanged(self) -> Places:
        now = self.read()
        if changed := differences(self.places, now):
            name = next((key for _, key in changed if key is not KEYS), None)
            if name is None:  # one was added
                old, new = (x.get(changed[0]) or ("keys", ()) for x in (self.places, now))
                name = next((key for key in new[1] if key not in old[1]), KEYS)
            raise UnsupportedError(
                "a function from differentiate_with runs after its call, under jax.jit or for a "
                f"derivative, and state that it reads has changed since: {name}",
                "pass that state as an argument. For a method, wrap the class's function and "
                "pass the object",
            )
        return now

    @contextlib.contextmanager
    def running(self, may_draw: bool = True) -> Iterator[None]:
        """What the function itself writes, such as a work array, is no change for any call."""
        before = self.require_unchanged()
        try:
            yield
        finally:
            self.places = after = self.read()
            written = differences(before, after)
            for reference in _live.valuerefs() if written else ():
                places = getattr(reference(), "places", {})
                for place in (x for x in written if places.get(x) == before[x]):
                    places[place] = after.get(place)
        if not may_draw and any(before[place][0] == "generator" for place in written):
            raise another_value()


def another_value() -> UnsupportedError:
    return UnsupportedError(
        "the function runs again for its derivative, and gave another value. It depends on state "
        "that has changed, or on random numbers",
        "pass that state, or the random numbers, as an argument",
    )
