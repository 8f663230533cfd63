"""Gives a solver's callbacks the effects of one plain call.

A derivative calls them many more times, and at other points. So it gets silent forms of them, and
a solve without a derivative makes the real calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.errors import SolveError
from undertow.operators.stopping import constant_copy
from undertow.solvers import reports
from undertow.solvers.callbacks.effects import (
    Effects,
    Observer,
    effects_of,
    kept_from_a_solver,
    silently,
)
from undertow.tracing.locations import user_location
from undertow.tracing.trace import is_staging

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
    """What it is given has no derivative, so anything that it keeps is refused if it is used."""

    def __init__(self, function: Any, sources: list[Any]) -> None:
        super().__init__(function)
        self.sources, self.observer = sources, Observer(traces_arrays=True)

    def __call__(self, first: Any, second: Any, *args: Any) -> Any:
        function = functools.partial(with_arguments, self.function, args)
        return self.observer(function, self.sources, first, second)


def with_arguments(function: Any, args: Any, first: Any, second: Any) -> Any:
    return function(first, second, *args)


def wrapped(callbacks: Any, wrap: Callable[[Any], Any]) -> Any:
    if isinstance(callbacks, list | tuple):
        return type(callbacks)([wrapped(x, wrap) for x in callbacks])
    return wrap(callbacks) if callable(callbacks) else callbacks


def call_each(
    fun: Any, others: Any, args: Any, is_vectorized: Any, first: Any, second: Any
) -> None:
    np.array(fun(first, second[:, None] if is_vectorized else second, *args))  # as a solver would
    wrapped(others, lambda function: function(first, second, *args))


def effects(
    callbacks: Callbacks, args: Any, first: Any, second: Any, is_vectorized: Any = False
) -> Effects:
    if type(callbacks[0]) is Silent:
        return Effects.NONE
    each = functools.partial(call_each, callbacks[0], callbacks[1:], args, is_vectorized)
    return effects_of(each, first, second)


def is_left_by_a_call_at_the_end(found: Effects, ends_there: bool, events: Any) -> bool:
    """Whether one call at the end of the solve leaves what the solver's own calls would.

    `ends_there` says whether the method's last call is at that time and state.
    """
    is_exact = ends_there and events is None
    return found <= (Effects.OVERWRITES if is_exact else Effects.WORK_ARRAYS)


def call_as_scipy_does(
    solver: Any,
    settings: Any,
    callbacks: Any,
    args: Any,
    example: Any,
    sources: Any,
    only_last: bool,
) -> Any:
    """`solver` is one of `reports`. Returns its counts.

    `only_last` says that each callback's last call leaves all that its earlier ones would.
    """
    if not is_staging():
        observed = wrapped(callbacks, lambda x: Observed(x, sources))
        expected = reports.run(solver, settings, args, wrapped(callbacks, Silent))
        found = reports.run(solver, settings, args, observed)
        if expected["states"] is not None or found["states"] is not None:
            require_repeatable(expected["states"], found["states"])
        return found["counts"]
    # SciPy is given compiled forms with no effects, and the program then makes the same calls.
    calls, counts = reports.calls_made(solver, settings, args, callbacks, example, only_last)
    calls, functions = kept_from_a_solver(calls, sources), _functions_in(callbacks)
    for k in range(len(calls)):
        t, y = calls[k, 3], calls[k, 4:].copy()
        given = (y, t) if np.ndim(example[0]) else (t, y)
        for number, function in enumerate(functions):
            if calls[k, 0] == number:
                total, size = reports.digest(function(*given, *args))
                if np.abs(total - calls[k, 1]) > 1e-6 * (size + calls[k, 2]):
                    raise _not_repeatable()
    return counts


def _functions_in(callbacks: Any) -> tuple[Any, ...]:
    found: tuple[Any, ...] = ()
    for x in tuple(callbacks):
        found += tuple(x) if isinstance(x, list | tuple) else (x,) if callable(x) else ()
    return found


def require_repeatable(expected: Any, found: Any) -> None:
    if not _agree(constant_copy(expected), constant_copy(found)):
        raise _not_repeatable()


def _not_repeatable() -> SolveError:
    return SolveError(
        "the solver's function remembers its calls, or draws random numbers, so the calls "
        "that a derivative makes would be of another function",
        "draw random numbers before the solve, and keep in `y` whatever changes during it",
        user_location(),
    )


def _agree(a: Any, b: Any) -> bool:
    if a is None or b is None or np.shape(a) != np.shape(b):
        return False
    size = np.max(np.abs(np.nan_to_num(a)), axis=-1, initial=0, keepdims=True)
    return bool(np.all((np.abs(a - b) <= 1e-6 * size) | (a == b) | (np.isnan(a) & np.isnan(b))))
