"""Solves a problem that has switches, one mode at a time, to find where each mode ends.

Nothing here has a derivative.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from undertow.ode.adjoints.courses import Course, Legs
from undertow.ode.adjoints.models import STILL, Model, generic
from undertow.ode.events import Event
from undertow.ode.linear.pencils import Dense
from undertow.ode.problems import Problem
from undertow.ode.steppers.marching import EPSILON, FINISHED, INTERRUPTED, SLIDING, TOO_MANY, Solver
from undertow.ode.steppers.steps import Step, Trajectory, powers, width
from undertow.operators.stopping import constant_copy

HOP = 1e-9  # of a step: how far past a switch the next mode is chosen
BRIEF, MOST_BRIEF = 1e-4, 40  # so many modes in a row that last this share of a step are chatter


class Watcher:
    """Follows `of_mode(t, y)`, the margins of a mode, along the steps."""

    def __init__(self, of_mode: Any, atol: Any, t: Any, y: Any) -> None:
        self.of_mode, self.atol, self.t = of_mode, atol, t
        self.last = np.maximum(of_mode(t, y), 0)
        self.gap = np.float64(np.inf)  # to the next look
        self.scales = self.last.copy()  # the margins where the mode was first seen to be over

    def margins(self, step: Step, t: Any) -> Any:
        """None is negative by rounding alone, as one may be all along for a state at rest."""
        y, found = step.at(t), np.full(len(self.last), -np.inf)
        blur = generic(y, 0) * (1e-14 * np.abs(y) + self.atol)
        for k in range(3):
            state = y + (k - 3 * (k == 2)) * blur
            here = self.of_mode(t, state)
            found = np.maximum(found, np.where(np.isnan(here), np.inf, here))
            if not np.any(found < 0):
                break
        return found

    def look(self, step: Step) -> bool:
        """Whether the mode ends in this step. Then `t` is just past that time.

        The looks close in on a margin that falls, so that even a brief dip is found.
        """
        h = step.end - step.start
        size, least = np.abs(h), 1e-7 * np.abs(h) + 4 * EPSILON * np.abs(step.end)
        self.gap = self.gap if self.gap < np.inf else 1e-3 * size
        low, t, found, is_over = self.t, self.t, self.last, False
        while t != step.end and not is_over:
            low, self.last = t, found
            gap = np.maximum(np.minimum(self.gap, size / 8), least)
            t = step.end if np.abs(step.end - t) <= gap else t + np.copysign(gap, h)
            found, least = self.margins(step, t), np.minimum(1.2 * least, size / 8 + least / 2)
            is_over = bool(np.any(found < 0))
            fall = self.last - found
            ahead = np.min(np.where(fall > 0, found / fall, np.inf), initial=np.inf)
            self.gap = np.fmin(1.4 * gap, 1.3 * ahead * np.abs(t - low))
        if is_over:
            self.scales, self.t = found, self.close_in(step, low, t, found)
        else:
            self.last, self.t = found, t
        return is_over

    def close_in(self, step: Step, low: Any, high: Any, after: Any) -> Any:
        """By false position, in which an end that stays put loses half its weight."""
        before, side = self.last, 0
        near = 4 * EPSILON * (np.abs(high) + 0.01 * np.abs(step.end - step.start))
        for _ in range(100):
            shares = np.where(after < 0, before / (before - after), 1.0)
            share = np.min(np.where(np.isnan(shares), 0.5, shares))
            t = low + (high - low) * np.clip(share, 1e-3, 1 - 1e-3)
            t = low + (high - low) / 2 if t in (low, high) else t
            if np.abs(high - low) <= near:
                break
            found = self.margins(step, t)
            if np.any(found < 0):
                high, after, before, side = t, found, before / (1 + (side > 0)), 1
            else:
                low, before, after, side = t, found, after / (1 + (side < 0)), -1
        return high


def mode_at(model: Model, atol: Any, t: Any, y: Any, hop: Any) -> Any:
    """Ties are broken as they are just ahead and a little aside, if that changes no slope.

    So all the kinks that a state rests on take the same side.
    """
    switches: Any = model.switches
    slope = constant_copy(model.field(t, y))
    ahead = y + hop * slope + generic(y, 0) * (4 * EPSILON * np.abs(y) + 1e-100 * atol)
    mode = y
    for k in range(2):
        mode = switches.nearby_mode((1e-15 * (1 - k), 1e-100 * (1 - k)), t + hop * (1 - k), ahead)
        gap = np.abs(constant_copy(switches.slope(t, y, mode)) - slope)
        if np.all(gap <= 1e-12 * np.abs(slope)):
            break
        ahead = y
    return mode


class Logbook:
    """Collects a course."""

    def __init__(self, t: Any, y: Any, keeps_guide: bool) -> None:
        self.times, self.edges, self.reaches = [t], [0], [t]
        self.modes, self.starts, self.stops, self.first = [t], [0], [0], 0
        self.states = [y] if keeps_guide else None
        self.slopes: list[Any] | None = [] if keeps_guide else None

    def enter(self, mode: Any) -> None:
        self.first = len(self.modes)
        for k in range(len(mode)):
            self.modes.append(mode[k])

    def add(self, step: Step, end: Any, edge: Any) -> None:
        """The step as far as `end`. It has no length if another switch has ended there."""
        share = (end - self.times[-1]) / width(step.start, step.end)
        self.times.append(end)
        self.starts.append(self.first)
        self.stops.append(len(self.modes))
        self.edges.append(edge)
        self.reaches.append(np.abs(step.end - step.start))
        if self.states is not None and self.slopes is not None:
            self.states.append(step.at(end))
            self.slopes.append(powers(share, len(step.basis))[:, None] * (step.basis @ step.stages))

    def course(self) -> Course:
        times, guide = np.array(self.times), None
        if self.states is not None:
            guide = Trajectory(times, np.array(self.states), np.array(self.slopes))
        spans = np.stack([np.array(self.starts)[1:], np.array(self.stops)[1:]], axis=1)
        edges, reaches = np.array(self.edges)[1:], np.array(self.reaches)[1:]
        return Course(times, guide, Legs(np.array(self.modes), spans, edges, reaches))


class Crossing:
    """A short path through the time at which a mode ends, from -1 before it to 1 after it.

    Where several edges meet, the path is moved aside so that it passes them one at a time. Each
    then gets a knot of its own, with the modes that a neighbouring problem would pass through.
    """

    def __init__(self, model: Model, mode: Any, step: Step, t: Any) -> None:
        self.switches: Any = model.switches
        self.step, self.t, self.h = step, t, step.end - step.start
        rates, margins = self.rates(mode)
        lateness = np.max(np.where((margins < 0) & (rates != 0), np.abs(margins / rates), 0.0))
        hop = HOP * np.abs(self.h) + 1e3 * EPSILON * np.abs(self.t)
        self.hop = np.copysign(
            np.fmax(hop, np.minimum(10 * lateness, 1e-6 * np.abs(self.h))), self.h
        )
        self.y = step.at(self.t + self.hop)
        self.move = self.y - step.at(self.t)
        self.aside = np.float64(0.0)

    def rates(self, mode: Any) -> tuple[Any, Any]:
        """Of the margins, and their values."""
        found, gap = np.zeros((3, len(mode))), 1e-4 * self.h
        for k in range(3):
            t = self.t + (k - 1) * gap
            found[k] = self.switches.nearby_margins(STILL, t, self.step.at(t), mode)
        return (found[2] - found[0]) / (2 * gap), found[1]

    def point(self, place: Any) -> tuple[Any, Any, Any]:
        y = self.y + (place - 1 + self.aside * generic(self.y, 0)) * self.move
        number = self.aside * np.abs(self.hop)
        return (number / (np.abs(self.t) + np.abs(self.h)), number), self.t + place * self.hop, y

    def broken(self, mode: Any, place: Any) -> Any:
        return self.switches.nearby_margins(*self.point(place), mode) < 0

    def step_aside(self, before: Any, after: Any) -> None:
        """As far as leaves the path's two ends in these modes, if an edge may need it."""
        broken, aside = self.broken(before, 1.0), np.float64(0.0)
        if np.sum(broken) > 1 and np.any(broken & (before == 1)):
            for k in range(16):
                self.aside = np.float64(0.4 / 20 ** (k // 2))
                if np.any(self.broken(after if k % 2 else before, 2.0 * (k % 2) - 1)):
                    aside = np.float64(0.0)
                elif k % 2 == 0:
                    aside = self.aside
                elif aside > 0:
                    break
        self.aside = aside

    def log(self, book: Logbook, mode: Any, last: Any, scales: Any) -> None:
        self.step_aside(mode, last)
        place, is_left = np.float64(-1.0), True
        while is_left:
            low, place = place, np.float64(1.0)
            for _ in range(12 if self.aside > 0 else 0):
                middle = (low + place) / 2
                low, place = (low, middle) if np.any(self.broken(mode, middle)) else (middle, place)
            broken, rates = self.broken(mode, place), self.rates(mode)[0]
            # An edge that the solution only touches has no time that moves smoothly.
            is_crossed = np.abs(rates * self.h) > 1e-6 * np.max(-scales)
            moves = broken & (mode == 1) & is_crossed & np.isfinite(rates)
            edge = int(np.argmax(moves))
            book.add(self.step, self.t, edge if moves[edge] else -1)
            is_left, scales = False, np.zeros(1)
            if place < 1:
                mode = self.switches.nearby_mode(*self.point(place))
                is_left = bool(np.any(self.broken(mode, 1.0)))
            if is_left:
                book.enter(mode)


class Scouted(NamedTuple):
    course: Course
    status: Any
    reached: Any
    switch_count: Any


def scout(problem: Problem, model: Model, marks: Any, finals: tuple[Event, ...]) -> Scouted:
    """No step passes over one of `marks`. The `finals` are events that may end it at a switch."""
    own, is_stiff = problem.control, problem.is_stiff
    rtol = np.maximum(0.1 * np.minimum(own.rtol, 1e-5), 100 * EPSILON)
    control = own._replace(rtol=rtol, atol=own.atol * np.min(rtol / own.rtol), max_step=np.inf)
    blur, direction, end = 1e-6 * own.atol, problem.direction, marks[-1]
    t, y, size = marks[0], constant_copy(problem.y0), np.abs(marks[1] - marks[0])
    mode = mode_at(model, blur, t, y, HOP * direction * size)
    book, status, k, count, brief = Logbook(t, y, is_stiff), INTERRUPTED, 1, 0, 0
    pencil = problem.pencil or Dense()
    while status == INTERRUPTED:
        book.enter(mode)
        method = "Radau" if is_stiff else "DOP853"
        field = model.in_mode(mode)
        jacobian = functools.partial(pencil.jacobian, field)
        solver = Problem(field, jacobian, t, end, y, method, control, size, pencil).solver()
        watcher = Watcher(model.margins_of(mode), blur, t, solver.y)
        last, k = _follow(solver, watcher, book, marks, k)
        status, reached = solver.status, solver.t
        if status == INTERRUPTED:
            crossing = Crossing(model, mode, last, watcher.t)
            reached, size = crossing.t + crossing.hop, np.abs(crossing.h)
            if direction * (reached - end) >= 0 or ends_at(
                finals, last, crossing.t, crossing.hop, end
            ):
                book.add(last, last.end, -1)
                status = FINISHED
            else:
                following = mode_at(model, blur, reached, crossing.y, np.float64(0.0))
                crossing.log(book, mode, following, watcher.scales)
                brief, count = brief + 1 if np.abs(reached - t) < BRIEF * size else 0, count + 1
                status = SLIDING if brief > MOST_BRIEF + len(mode) else status
                status = TOO_MANY if count >= own.max_steps else status
                mode, y = following, crossing.y
        t = reached
    return Scouted(book.course(), status, t, count)


def _follow(
    solver: Solver, watcher: Watcher, book: Logbook, marks: Any, k: Any
) -> tuple[Step, Any]:
    """Until the mode or the solve ends: the last step, and the number of the mark ahead of it."""
    t, y, direction = solver.t, solver.y, np.sign(marks[-1] - marks[0])
    last = Step(t, t, y, y, solver.basis, np.zeros((solver.basis.shape[1], len(y))))

    def visit(step: Step) -> bool:
        nonlocal last
        last, is_over = step, watcher.look(step)
        if not is_over:
            book.add(step, step.end, -1)
        return is_over

    is_running = True
    while is_running:
        while k < len(marks) - 1 and direction * (marks[k] - solver.t) <= 0:
            k += 1
        solver.march(marks[k], visit)
        is_running = bool(solver.status == FINISHED and solver.t != marks[-1])
    return last, k


def ends_at(finals: tuple[Event, ...], step: Step, t: Any, hop: Any, end: Any) -> bool:
    """Whether the switch at `t` is the event that ended the solve, which found it a bit later."""
    is_near, is_final = np.abs(end - t) < np.abs(step.end - step.start), False
    for event in finals:
        before = event.value(t - hop, step.at(t - hop))
        after = event.value(t + hop, step.at(t + hop))
        is_final = is_final or bool(is_near and constant_copy(before * after) <= 0)
    return is_final
