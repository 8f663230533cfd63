"""Solves a problem again on a course whose steps are divided evenly, in differentiable code.

The steps' times are constants, but for those of the switches that move. Each of these is found by
Newton's method, in which an iteration makes one more order of its derivatives right. So the terms
for a jump come from ordinary differentiation.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode.adjoints.collocation import Direct, collocation, guessed_stages
from undertow.ode.adjoints.courses import Course, Legs
from undertow.ode.adjoints.models import TABLEAU, Model
from undertow.ode.consistency import consistent
from undertow.ode.events import Event, Occurrences
from undertow.ode.problems import Problem
from undertow.ode.steppers.explicit import unjudged_step
from undertow.ode.steppers.steps import Step, locate, powers, width
from undertow.operators.internal.linear import tangent
from undertow.operators.stopping import constant_copy

LOOSEST = 1e-4  # of the tolerances for a linear solve
SHORTEST = 0.03  # of the longest step nearby, on the same side of a switch
NEARBY = 8  # steps, since those right at a switch may be far shorter than the solution needs


class Path(NamedTuple):
    """A dense output whose steps may start at times that have derivatives."""

    times: Any  # constants, by which to find a step
    ends: Any  # the two of each step
    states: Any
    slopes: Any

    def at(self, t: Any) -> Any:
        k = locate(self.times, constant_copy(t))
        start, slopes = self.ends[k, 0], self.slopes[k]
        theta = (t - start) / width(start, self.ends[k, 1])
        return self.states[k] + (t - start) * (powers(theta, len(slopes)) @ slopes)

    def sample(self, times: Any) -> Any:
        states = np.zeros((len(times), self.states.shape[1]))
        for k in range(len(times)):
            states[k] = self.at(times[k])
        return states


class Task(NamedTuple):
    problem: Problem
    model: Model
    course: Course
    order: int  # of the derivatives that will be taken

    def step(
        self, implicit: Direct, mode: Any, start: Any, end: Any, y: Any, is_dense: Any
    ) -> Step:
        model, guide = self.model, self.course.guide
        if guide is None:
            slope = model.at_stages(start + TABLEAU.nodes * (end - start), mode)
            return unjudged_step(TABLEAU, slope, start, end, y, is_dense)
        return implicit.solved(
            model.in_mode(mode), start, end, y, guessed_stages(guide, start, end)
        )

    def march(self, parts: Any, jitter: Any, is_wanted: Any, visit: Any) -> None:
        """Divides each step into `parts`. A `jitter` shifts the times, to round differently.

        `visit(step, end)` sees each step for whose constant `end` `is_wanted` holds.
        """
        times, legs = self.course.times, self.course.legs
        t, y, count, edge = self.problem.start, self.problem.y0.copy(), int(parts), -1
        implicit: Any = None
        problem, rate = self.problem, np.zeros(len(y))
        if self.course.guide is not None:
            tolerance = np.minimum(np.min(problem.control.rtol), LOOSEST) / parts**4
            implicit = collocation(problem, self.order, self.course.guide, tolerance)
        for k in range(len(times) - 1):
            # After a switch, a step of no length in the new mode leads back to the planned time.
            mode, first, own = None, -1 if edge >= 0 else 0, count
            if legs is not None:
                mode, edge = legs.modes[legs.spans[k, 0] : legs.spans[k, 1]], legs.edges[k]
                if times[k + 1] == times[k] and k > 0:
                    first, own = 0, int(edge < 0)
            if problem.mass is not None and (k == 0 or _enters_a_mode(legs, k)):
                field = self.model.in_mode(mode)
                y = consistent(implicit.pencil, field, None, problem.control, t, y, self.order).y
            for j in range(first, own + (self.order + 1) * (edge >= 0)):
                share = (j + 1 + jitter * (j >= 0)) / max(own, 1)
                planned = times[k] + (times[k + 1] - times[k]) * share
                end = planned = planned if j < own - 1 else times[k + 1]
                if legs is not None and j >= own:
                    end = self.nearer_to_edge(mode, edge, t, y, rate, legs.reaches[k])
                is_seen = 0 <= j < own and is_wanted(planned)
                if problem.mass is None or legs is None:
                    step = self.step(implicit, mode, t, end, y, is_seen)
                    if is_seen:
                        visit(step, planned)
                    t, y = end, step.y_end
                    continue
                # Under constraints a very short step is singular, so it goes too far and returns.
                low, high = (max(k - NEARBY, 0), k) if j >= own else (k, k + NEARBY)
                least = SHORTEST * np.max(legs.reaches[low : high + 1]) / parts
                is_short = np.abs(constant_copy(end - t)) < least
                goal = t + 2 * problem.direction * least if is_short else end
                for turn in range(1 + int(is_short)):
                    step = self.step(implicit, mode, t, goal, y, is_seen)
                    if is_seen and turn == 0:
                        visit(step, planned)
                    t, y, rate, goal = goal, step.y_end, constant_copy(step.rate(goal)), end

    def nearer_to_edge(self, mode: Any, edge: Any, t: Any, y: Any, slope: Any, reach: Any) -> Any:
        """The time after one of Newton's iterations, unless the margin does not lead there.

        `slope` is dy/dt, if there is a mass matrix.
        """
        margins: Any = self.model.switches and self.model.switches.margins
        now, state = constant_copy((t, y))
        if self.problem.mass is None:
            slope = constant_copy(self.model.slope(now, state, mode))

        def ahead(time: Any) -> Any:
            return margins(now + time, state + time * slope, mode)[edge]

        rate = constant_copy(tangent(ahead, np.float64(0.0), np.float64(1.0)))
        margin = margins(t, y, mode)[edge]
        return t - margin / rate if np.abs(constant_copy(margin)) < reach * np.abs(rate) else t

    def states(self, times: Any, parts: Any, jitter: Any) -> Any:
        """At sorted times. No step is kept."""
        direction, last = self.problem.direction, self.course.times[-1]
        states, done = np.zeros((len(times), len(self.problem.y0))), 0
        constants = constant_copy(times)

        def is_wanted(end: Any) -> bool:
            is_left = done < len(times)
            return bool(is_left and (end == last or direction * (constants[done] - end) <= 0))

        def visit(step: Step, end: Any) -> None:
            nonlocal done
            while is_wanted(end):
                states[done] = step.at(times[done])
                done += 1

        self.march(parts, jitter, is_wanted, visit)
        return states

    def path(self, parts: Any, jitter: Any) -> Path:
        times, ends, states, slopes = [self.course.times[0]], [], [], []

        def visit(step: Step, end: Any) -> None:
            times.append(end)
            ends.append(np.array([step.start, step.end]))
            states.append(step.y)
            slopes.append(step.basis @ step.stages)

        self.march(parts, jitter, lambda end: True, visit)
        return Path(np.array(times), np.array(ends), np.array(states), np.array(slopes))


def _enters_a_mode(legs: Legs | None, k: Any) -> Any:
    return legs is not None and legs.spans[k, 0] != legs.spans[k - 1, 0]


def occurrences_on(path: Path, event: Event, found: Occurrences, order: int) -> Any:
    """The state and then the time of each, by Newton's method from those that the solve found."""
    table = np.zeros((len(found.times), path.states.shape[1] + 1))

    def value(t: Any) -> Any:
        return event.value(t, path.at(t))

    for k in range(len(table)):
        t = found.times[k]
        for _ in range(order + 3):
            t = t - value(t) / constant_copy(tangent(value, constant_copy(t), np.float64(1.0)))
        table[k, :-1], table[k, -1] = path.at(t), t
    return table
