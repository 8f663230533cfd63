"""The steps that a derivative starts from. Each is divided until the derivative converges."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode.problems import Problem
from undertow.ode.steppers.steps import Trajectory

LEAST_STEPS = 8
# How many of a method's steps one step of order 8 can stand for, at tolerances of 1e-3 and 1e-8.
_STRIDES = {"RK23": (3, 30), "RK45": (1.5, 4), "Tsit5": (1.5, 4), "RK4": (2, 2), "BDF": (3, 6)}
_STRIDES["LSODA"] = _STRIDES["BDF"]


class Legs(NamedTuple):
    """What each step needs where the right-hand side has switches."""

    modes: Any  # all of them, one after another
    spans: Any  # for each step, where its mode starts and stops among those
    edges: Any  # which margin reaches zero at its end, or -1 if that time is fixed
    reaches: Any  # how far off that time could be


class Course(NamedTuple):
    times: Any
    guide: Trajectory | None  # from which Radau's iteration starts
    legs: Legs | None = None


def stride_of(problem: Problem) -> Any:
    loose, tight = _STRIDES.get(problem.method, (1, 1))
    tightness = np.clip((-np.log10(np.min(problem.control.rtol)) - 3) / 5, 0, 1)
    return int(loose * (tight / loose) ** tightness + 0.501)


def thinned(knots: Any, end: Any, stops: Any, stride: Any, max_step: Any) -> Any:
    """Every few of a solve's times, with its `stops`, and with more wherever they are far apart.

    Their stages lie about as close as those of `max_step`, which may be set to catch a pulse.
    """
    times, last, skipped, passed = [knots[0]], len(knots) - 1, 0, 0
    span = np.abs(end - knots[0])
    for k in range(1, len(knots)):
        t, start, skipped = end if k == last else knots[k], times[-1], skipped + 1
        is_stop = False
        if stops is not None:
            while passed < len(stops) and stops[passed] == t:
                is_stop, passed = True, passed + 1
        if k == last or is_stop or skipped >= stride or np.abs(t - start) > 3.5 * max_step:
            parts = int(LEAST_STEPS * np.abs(t - start) / span) + 1 if span > 0 else 1
            for j in range(1, parts):
                times.append(start + (t - start) * j / parts)
            times.append(t)
            skipped = 0
    return np.array(times)
