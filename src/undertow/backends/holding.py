"""Keeps what a function declares constant at its value, while a backend samples nearby points.

The call at the point itself records each constant, by its line and its turn there. The calls
nearby get those values back.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import inspect
import sys
import threading
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from undertow.backends.leaves import is_inexact
from undertow.capture.guards.scopes import SCOPE
from undertow.errors import Location, UnsupportedError
from undertow.tracing.locations import user_location
from undertow.trees.reach import Walk


class _Current(threading.local):
    constants: Constants | None = None


_current = _Current()


def is_holding() -> bool:
    return _current.constants is not None


class Constants:
    """Those of one call."""

    def __init__(self) -> None:
        self._values: dict[Hashable, list[Any]] = {}
        self._turns: collections.Counter[Hashable] | None = None  # None while it records
        self._outer: Constants | None = None
        self._watched: set[CodeType] = set()
        self._places: dict[Hashable, Location | None] = {}
        self.refusal: UnsupportedError | None = None  # of the last replay

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """An enclosing derivative holds the same constants, so it has its say first."""
        self._values, self._turns, self._outer = {}, None, _current.constants
        self._watched = _nondifferentiable_code()
        with self._in_force():
            yield
        self._outer, self._watched = None, self._watched & self._values.keys()

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """It leaves any refusal for afterwards, where the function cannot catch it."""
        self._turns = turns = collections.Counter[Hashable]()
        self.refusal = None
        with self._in_force():
            yield
        for key, count in turns.items():
            if count != len(self._values.get(key, ())) and self.refusal is None:
                self.refusal = UnsupportedError(
                    "this constant is made another number of times near the point than at it, so "
                    "differences cannot tell which value to keep",
                    'move it out of the branch or the loop, or use backend="auto"',
                    self._places[key],
                )

    @contextlib.contextmanager
    def _in_force(self) -> Iterator[None]:
        outer, _current.constants, profiler = _current.constants, self, sys.getprofile()
        # A profiler written in C could not be put back.
        watches = self._watched and isinstance(profiler, FunctionType | None)
        if watches:
            sys.setprofile(_watch_returns)
        try:
            yield
        finally:
            _current.constants = outer
            if watches:
                sys.setprofile(profiler)

    def exchange(self, key: Hashable, place: Location | None, value: Any) -> Any:
        """What stood in the place of `value` at the point itself. Nobody may change either."""
        if self._turns is None:
            value = self._outer.exchange(key, place, value) if self._outer else value
            self._values.setdefault(key, []).append(value)
            return value
        self._places[key] = place
        self._turns[key] += 1
        values, turn = self._values.get(key, ()), self._turns[key]
        return values[turn - 1] if turn <= len(values) else value

    def require_steady(self, key: Hashable, x: Any, cause: str, fix: str) -> None:
        """For a constant that cannot be replaced."""
        now, place = _numbers_in(x), user_location()
        then = self.exchange(key, place, now) if now else now
        same = functools.partial(np.array_equal, equal_nan=True)
        if len(now) != len(then) or not all(map(same, now, then)):
            replaying: Constants = self
            while replaying._turns is None and replaying._outer:
                replaying = replaying._outer
            replaying.refusal = replaying.refusal or UnsupportedError(cause, fix, place)


def held(x: Any, place: Location | None) -> Any:
    """A copy of the NumPy array or the number that this line gave at the point itself."""
    if (constants := _current.constants) is None:
        return x
    then = constants.exchange(_line(place), place, x)
    if np.shape(then) != np.shape(x):  # an extra turn makes this a refusal
        constants.exchange((_line(place), "shape"), place, x)
        return x
    if type(x) is complex or isinstance(x, np.inexact):  # the complex step widens types
        return type(x)(then)
    return np.array(then, np.result_type(then, x)) if type(x) is np.ndarray else _copy(then)


def require_steady(x: Any, cause: str, fix: str) -> None:
    """Refuse if the floats that `x` holds move with the point."""
    if (constants := _current.constants) is not None:
        constants.require_steady((_line(user_location()), type(x).__name__), x, cause, fix)


def _copy(x: Any) -> Any:
    return x.copy() if isinstance(x, np.ndarray) else x


@functools.lru_cache(maxsize=1024)
def _line(place: Location | None) -> Hashable:
    """The same for a function and for its rewritten form."""
    return place and (place.code.co_filename, place.line)


def _numbers_in(x: Any) -> list[Any]:
    found: list[Any] = []
    for y in Walk([x]):
        is_array = isinstance(y, np.ndarray)
        parts = [y] if is_array else [z for z in gc.get_referents(y) if np.isscalar(z)]
        found += map(np.array, filter(is_inexact, parts))
    return found


def _nondifferentiable_code() -> set[CodeType]:
    kinds = SCOPE.get().table.values()
    rules: list[Any] = [x.function for kind in kinds for each in kind.values() for x in each]
    targets = [inspect.unwrap(x.target) for x in rules if "nondifferentiable" in x.kinds]
    functions = [f for x in targets for f in (x, type(x).__call__)]
    return {f.__code__ for f in functions if hasattr(f, "__code__")}


def _watch_returns(frame: FrameType, event: str, value: Any) -> None:
    """A plain call of a function has no hook through which its result could be replaced."""
    constants = _current.constants
    if event == "return" and constants and frame.f_code in constants._watched:
        constants.require_steady(
            frame.f_code,
            value,
            f"`{frame.f_code.co_name}` is declared nondifferentiable, but its result moves with "
            "the point, and differences would count that",
            'apply undertow.stop_gradient to its arguments, or use backend="auto"',
        )
