"""Gives a solver's callbacks the effects of one plain call.

A derivative calls them many more times, and at other points. So it gets silent forms of them, and
a solve without a derivative makes the real calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.capture.calls import untraced
from undertow.capture.trace import user_location
from undertow.errors import SolveError
from undertow.implicit.effects import Effects, effects_of, observed, silently

Callbacks = tuple[Any, ...]  # each takes a time and a state, in either order, and then `args`


class _Wrapper:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.terminal = getattr(function, "terminal", False)
        self.direction = getattr(function, "direction", 0)


class Silent(_Wrapper):
    def __call__(self, first: Any, second: Any, *args: Any) -> Any:
        return silently(functools.partial(with_arguments, self.function, args), first, second)


class Observed(_Wrapper):
    """The state that it is given has no derivative, so one that is kept and used is refused."""

    def __init__(self, function: Any, sources: list[Any]) -> None:
        super().__init__(function)
        self.sources = sources

    def __call__(self, first: Any, second: Any, *args: Any) -> Any:
        function = functools.partial(with_arguments, self.function, args)
        return observed(function, self.sources, first, second)


def with_arguments(function: Any, args: Any, first: Any, second: Any) -> Any:
    return function(first, second, *args)


def wrapped(callbacks: Any, wrap: Callable[[Any], Any]) -> Any:
    if isinstance(callbacks, list | tuple):
        return type(callbacks)([wrapped(x, wrap) for x in callbacks])
    return wrap(callbacks) if callable(callbacks) else callbacks


def call_each(
    fun: Any, others: Any, args: Any, is_vectorized: Any, first: Any, second: Any
) -> None:
    fun(first, second[:, None] if is_vectorized else second, *args)
    wrapped(others, lambda function: function(first, second, *args))


def effects(
    callbacks: Callbacks, args: Any, first: Any, second: Any, is_vectorized: Any = False
) -> Effects:
    if type(callbacks[0]) is Silent:
        return Effects.NONE
    each = functools.partial(call_each, callbacks[0], callbacks[1:], args, is_vectorized)
    return effects_of(each, first, second)


def call_for_real(plain: Callable[..., Any], callbacks: Callbacks, sources: list[Any]) -> Any:
    """`plain(*callbacks)` returns the states, or None, and a result, which this returns."""
    expected = plain(*wrapped(callbacks, Silent))[0]
    states, result = plain(*wrapped(callbacks, lambda x: Observed(x, sources)))
    if expected is not None or states is not None:
        require_repeatable(expected, states)
    return result


def require_repeatable(expected: Any, found: Any) -> None:
    if not _agree(untraced(expected), untraced(found)):
        raise SolveError(
            "the solver's function remembers its calls, or draws random numbers, so the calls "
            "that a derivative makes would be of another function",
            "draw random numbers before the solve, and keep in `y` whatever changes during it",
            user_location(),
        )


def _agree(a: Any, b: Any) -> bool:
    if a is None or b is None or np.shape(a) != np.shape(b):
        return False
    size = np.max(np.abs(np.nan_to_num(a)), axis=-1, initial=0, keepdims=True)
    return bool(np.all(np.isclose(a, b, 0, 1e-6 * size, equal_nan=True)))
