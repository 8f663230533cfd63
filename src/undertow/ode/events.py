"""Finds the times at which functions of the state pass through zero, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.errors import SolveError
from undertow.ode.problems import as_complex
from undertow.ode.steppers.steps import Step
from undertow.operators.products import jvp
from undertow.operators.stopping import constant_copy
from undertow.tracing.locations import user_location


class Event(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    is_complex: bool
    direction: Any
    limit: int  # the occurrence that ends the solve. Zero for none.

    def value(self, t: Any, y: Any) -> Any:
        y = as_complex(y) if self.is_complex else y
        return np.asarray(self.function(t, y, *self.args), dtype=float).reshape(())[()]


def read_events(events: Any, args: tuple[Any, ...], is_complex: bool) -> tuple[Event, ...]:
    found: tuple[Event, ...] = ()
    for function in (events,) if callable(events) else tuple(events):
        limit = getattr(function, "terminal", None) or 0
        if limit != int(limit) or limit < 0:
            raise ValueError(
                "The `terminal` attribute of each event must be a boolean or positive integer."
            )
        found += (Event(function, args, is_complex, getattr(function, "direction", 0), int(limit)),)
    return found


class Occurrences(NamedTuple):
    times: Any
    states: Any


class Watch:
    """Follows one event along the steps of a solve."""

    def __init__(self, event: Event, t: Any, y: Any) -> None:
        self.event, self.last = event, constant_copy(event.value(t, y))
        self.times, self.states = [t], [y]  # the start gives the lists their types
        self.has_crossed, self.root = False, t

    def look(self, step: Step) -> None:
        event, before = self.event, self.last
        self.last = after = constant_copy(event.value(step.end, step.y_end))
        rises, falls = before <= 0 <= after, before >= 0 >= after
        self.has_crossed = bool(
            (rises and event.direction >= 0) or (falls and event.direction <= 0)
        )
        if self.has_crossed:
            self.root = step.start if before == 0 else self.bisect(step, np.sign(before))

    def bisect(self, step: Step, sign: Any) -> Any:
        """The first time past the change of sign, to the last bit or 2⁻⁶⁰ of the step."""
        low, high = step.start, step.end
        for _ in range(60):
            middle = low + (high - low) / 2
            if middle in (low, high):
                break
            is_before = sign * constant_copy(self.event.value(middle, step.at(middle))) > 0
            low, high = (middle, high) if is_before else (low, middle)
        return high

    def occurrences(self) -> Occurrences:
        return Occurrences(np.array(self.times)[1:], np.array(self.states)[1:])


def watch_step(watches: Sequence[Watch], step: Step) -> tuple[bool, Any]:
    """Whether a terminal event ends the solve within this step, and the time that it reaches."""
    is_over, end = False, step.end
    for watch in watches:
        watch.look(step)
        is_final = watch.has_crossed and len(watch.times) == watch.event.limit
        if is_final and np.abs(watch.root - step.start) <= np.abs(end - step.start):
            is_over, end = True, watch.root
    for watch in watches:
        if watch.has_crossed and np.abs(watch.root - step.start) <= np.abs(end - step.start):
            watch.times.append(watch.root)
            watch.states.append(step.at(watch.root))
    return is_over, end


def with_derivatives(
    event: Event, found: Occurrences, near: Callable[[Any, Any], Any], order: int
) -> Occurrences:
    """`near(k, t)` is the differentiable state at a time close to that of occurrence `k`.

    Each Newton iteration from the root makes one more order of its derivatives right.
    """
    times, states = np.empty(found.times.shape), np.empty(found.states.shape)
    for k in range(len(times)):
        t = found.times[k]
        rate = constant_copy(jvp(lambda s, k=k: event.value(s, near(k, s)), (t,), (1.0,))[1])
        require_slope(rate, t)
        for _ in range(order):
            value = event.value(t, near(k, t))
            t = t - (value - constant_copy(value)) / rate
        times[k], states[k] = t, near(k, t)
    return Occurrences(times, states)


def require_slope(rate: Any, t: Any) -> None:
    if not np.abs(rate) > 0:
        raise SolveError(
            f"The event at t = {t:.9g} has no derivative: its function has no slope there.",
            "write an event function that passes through zero, and does not jump or touch it",
            user_location(),
        )
