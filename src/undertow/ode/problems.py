"""An initial value problem with its solver's settings, read from SciPy's arguments."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode import tableaus
from undertow.ode.explicit import Explicit
from undertow.ode.marching import EPSILON, Control, Field, Solver
from undertow.operators.differentiate import stop_gradient

METHODS = {
    "RK45": tableaus.RK45,
    "Tsit5": tableaus.TSIT5,
    "RK23": tableaus.RK23,
    "RK4": tableaus.RK4,
}


class Problem(NamedTuple):
    field: Field
    start: Any
    end: Any
    y0: Any
    method: str
    control: Control
    first_step: Any

    @property
    def direction(self) -> Any:
        return np.copysign(1.0, self.end - self.start)

    def solver(self) -> Solver:
        """At the start. Nothing that it computes has a derivative."""

        def field(t: Any, y: Any) -> Any:
            return stop_gradient(self.field(t, y))

        start, end, y0 = stop_gradient((self.start, self.end, self.y0))
        tableau, control = METHODS[self.method], self.control
        size = control.max_step if tableau.error is None else self.first_step
        solver = Explicit(tableau, field, control, start, y0, size)
        if size is None:
            solver.choose_first_step(end, tableau.order)
        return solver


def real_field(fun: Any, args: tuple[Any, ...], vectorized: bool) -> Field:
    """`fun` as a function of a time and a vector that returns a vector, as SciPy reads it."""

    def field(t: Any, y: Any) -> Any:
        slope = np.asarray(fun(t, y[:, None] if vectorized else y, *args), dtype=float)
        slope = slope.ravel() if vectorized else slope
        if slope.ndim > 1 or (slope.size != len(y) and slope.size != 1):
            raise ValueError(
                f"`fun` must return {len(y)} numbers, one for each of `y0`, "
                f"but it returned an array of shape {slope.shape}."
            )
        return slope if slope.shape == y.shape else np.zeros(len(y)) + slope

    return field


def read_start(y0: Any) -> Any:
    y0 = np.asarray(y0)
    y0 = y0.astype(complex if np.iscomplexobj(y0) else float)
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.all(np.isfinite(y0)):
        raise ValueError("All components of the initial state `y0` must be finite.")
    return y0


def read_times(t_eval: Any, problem: Problem) -> Any:
    times = np.array(t_eval, dtype=float)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    first, last = np.minimum(problem.start, problem.end), np.maximum(problem.start, problem.end)
    if not np.all((first <= times) & (times <= last)):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if np.any(problem.direction * (times[1:] - times[:-1]) < 0):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return times


def read_control(rtol: Any, atol: Any, max_step: Any, max_steps: Any, size: Any) -> Control:
    rtol, atol = (stop_gradient(np.asarray(x, dtype=float)) for x in (rtol, atol))
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance.ndim > 1 or (tolerance.ndim == 1 and len(tolerance) != size):
            raise ValueError(f"`{name}` has wrong shape.")
        if not np.all(tolerance >= 0):
            raise ValueError(f"`{name}` must be positive.")
    if not (max_step > 0 and max_steps > 0):
        raise ValueError("`max_step` and `max_steps` must be positive.")
    rtol = np.maximum(rtol, 100 * EPSILON)
    return Control(rtol, atol + 0.0, stop_gradient(np.float64(max_step)), max_steps)
