"""One step of a solver, and the things that are made from a run of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.operators.stopping import constant_copy


def width(start: Any, end: Any) -> Any:
    """The length of a step, as a divisor. An empty time span is one step of length zero."""
    return end - start + (constant_copy(end - start) == 0)


def powers(theta: Any, count: int) -> Any:
    return np.array([1.0, *[theta**j for j in tuple(range(1, count))]])  # a tuple is unrolled


class Step(NamedTuple):
    """With θ from 0 to 1, the state is `y + (t - start) * Σ θ^j (basis @ stages)[j]`."""

    start: Any
    end: Any
    y: Any
    y_end: Any
    basis: Any
    stages: Any

    def at(self, t: Any) -> Any:
        theta = (t - self.start) / width(self.start, self.end)
        mix = powers(theta, len(self.basis)) @ self.basis
        return self.y + (t - self.start) * (mix @ self.stages)

    def rate(self, t: Any) -> Any:
        theta, count = (t - self.start) / width(self.start, self.end), len(self.basis)
        return (powers(theta, count) * np.arange(1, count + 1)) @ self.basis @ self.stages


def locate(times: Any, t: Any) -> Any:
    """The number of the first step that reaches `t`."""
    direction, low, high = times[-1] - times[0], 0, len(times) - 2
    while low < high:
        middle = (low + high) // 2
        is_short = np.sign(direction) * (t - times[middle + 1]) > 0
        low, high = (middle + 1, high) if is_short else (low, middle)
    return low


class Trajectory(NamedTuple):
    """The dense output of a whole solve. Beyond its ends it extrapolates."""

    times: Any
    states: Any
    slopes: Any  # `basis @ stages` of each step

    def locate(self, t: Any) -> Any:
        return locate(self.times, t)

    def at(self, t: Any) -> Any:
        k = self.locate(t)
        start, slopes = self.times[k], self.slopes[k]
        theta = (t - start) / width(start, self.times[k + 1])
        return self.states[k] + (t - start) * (powers(theta, len(slopes)) @ slopes)

    def sample(self, times: Any) -> Any:
        states = np.empty((len(times), self.states.shape[1]))
        for k in range(len(times)):
            states[k], knot = self.at(times[k]), self.locate(times[k]) + 1
            if times[k] == self.times[knot]:  # the polynomial reaches it only up to rounding
                states[k] += constant_copy(self.states[knot] - states[k])
        return states


class Knots:
    """Keeps the time at which each step ends, and if asked the state and the dense output."""

    def __init__(self, t: Any, y: Any, with_states: bool, with_slopes: bool) -> None:
        self.times = [t]
        self.states = [y] if with_states or with_slopes else None
        self.slopes: list[Any] | None = [] if with_slopes else None

    def visit(self, step: Step) -> None:
        self.times.append(step.end)
        if self.states is not None:
            self.states.append(step.y_end)
        if self.slopes is not None:
            self.slopes.append(step.basis @ step.stages)

    def trajectory(self) -> Trajectory:
        kept = self.times, self.states, self.slopes
        return Trajectory(*[None if items is None else np.array(items) for items in kept])


class Samples:
    """Fills in the states at sorted times as the steps pass them, and keeps no step."""

    def __init__(self, times: Any, size: Any, direction: Any) -> None:
        self.times, self.direction = times, direction
        self.states, self.count = np.zeros((len(times), size)), 0

    def visit(self, step: Step, end: Any) -> None:
        for k in range(max(self.count, 0), len(self.times)):
            if self.direction * (self.times[k] - end) > 0:
                break
            self.states[k], self.count = step.at(self.times[k]), k + 1


class Checkpoints:
    """Keeps the first state, and the one after each `every` steps."""

    def __init__(self, every: int, t: Any, y: Any) -> None:
        self.every, self.count = every, 0
        self.times, self.states = [t], [y]

    def visit(self, step: Step) -> None:
        if self.count == self.every:
            self.times.append(step.start)
            self.states.append(step.y)
            self.count = 0
        self.count += 1

    def arrays(self) -> tuple[Any, Any]:
        return np.array(self.times), np.array(self.states)
