"""An initial value problem with its solver's settings, read from SciPy's arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from undertow.ode import radau, tableaus
from undertow.ode.explicit import Explicit
from undertow.ode.marching import EPSILON, Control, Field, Solver
from undertow.ode.probing import Probe, ProbedExplicit, ProbedRadau
from undertow.operators.closures import may_be_active
from undertow.operators.differentiate import stop_gradient
from undertow.operators.matrices import jacobian


class Problem(NamedTuple):
    field: Field
    jacobian: radau.Jacobian | None  # for Newton's iteration, so it need not be exact
    start: Any
    end: Any
    y0: Any
    method: str
    control: Control
    first_step: Any

    @property
    def direction(self) -> Any:
        return np.float64(-1.0 if self.end < self.start else 1.0)

    @property
    def degree(self) -> int:
        """Of the dense output."""
        return 3 if self.method == "Radau" else len(tableaus.named(self.method).basis)

    def exact_jacobian(self, t: Any, y: Any) -> Any:
        return stop_gradient(jacobian(self.field, 1)(t, y))

    def probe(self) -> Probe:
        moves = may_be_active(self.y0) or may_be_active(self.start)
        return Probe(self.field, self.control, self.y0, moves)

    def solver(self, probe: Probe | None = None) -> Solver:
        """At the start. Nothing that it computes has a derivative."""

        def field(t: Any, y: Any) -> Any:
            return stop_gradient(self.field(t, y))

        def matrix(t: Any, y: Any) -> Any:
            return stop_gradient((self.jacobian or self.exact_jacobian)(t, y))

        start, end, y0 = stop_gradient((self.start, self.end, self.y0))
        size = self.control.max_step if self.method == "RK4" else self.first_step
        rest = field, self.control, start, y0, size
        solver: Solver
        if self.method == "Radau":
            solver = ProbedRadau(probe, matrix, *rest) if probe else radau.Radau(matrix, *rest)
            order = radau.ERROR_ORDER
        else:
            tableau = tableaus.named(self.method)
            solver = ProbedExplicit(probe, tableau, *rest) if probe else Explicit(tableau, *rest)
            order = tableau.order
        if size is None:
            solver.choose_first_step(end, order)
        return solver


class Parametrised:
    """A problem that has been solved, with its parameters as a vector. All of it is constant."""

    def __init__(
        self, function: Any, parameters: Any, problem: Problem, reached: Any, states: Any
    ) -> None:
        self.function, self.parameters = function, parameters  # function(parameters, t, y)
        start, y0 = stop_gradient((problem.start, problem.y0))
        self.problem = problem._replace(
            field=self.field, jacobian=None, start=start, end=reached, y0=y0
        )
        self.bounds = np.minimum(start, reached), np.maximum(start, reached)
        self.magnitudes = np.maximum(np.max(np.abs(states), axis=0, initial=0.0), np.abs(y0))

    def field(self, t: Any, y: Any) -> Any:
        return self.function(self.parameters, t, y)

    def latest(self, times: Any) -> Any:
        return times[-1] if len(times) else self.problem.start


def as_real(z: Any) -> Any:
    """A complex state is solved for as its real parts and then its imaginary parts."""
    return np.concatenate([z.real, z.imag], axis=-1)


def as_complex(x: Any) -> Any:
    half = x.shape[-1] // 2
    return x[..., :half] + 1j * x[..., half:]


@dataclass(eq=False)
class RightHandSide:
    """The user's `fun` as a `Field`."""

    fun: Any
    args: tuple[Any, ...]
    is_vectorized: bool
    is_complex: bool

    def __call__(self, t: Any, y: Any) -> Any:
        size = len(y) // 2 if self.is_complex else len(y)
        y = as_complex(y) if self.is_complex else y
        given = self.fun(t, y[:, None] if self.is_vectorized else y, *self.args)
        slope = np.asarray(given)
        if np.iscomplexobj(slope) and not self.is_complex:
            raise TypeError("`fun` returned complex numbers, so `y0` must be complex too.")
        slope = np.asarray(slope, dtype=y.dtype)
        slope = slope.ravel() if self.is_vectorized else slope
        if slope.ndim > 1 or (slope.size != size and slope.size != 1):
            raise ValueError(
                f"`fun` must return {size} numbers, one for each of `y0`, "
                f"but it returned an array of shape {slope.shape}."
            )
        slope = np.broadcast_to(slope, y.shape)
        return as_real(slope) if self.is_complex else slope.copy()


@dataclass(eq=False)
class GivenJacobian:
    """The user's `jac`: a function or a constant matrix, dense or sparse."""

    jac: Any
    args: tuple[Any, ...]

    def __call__(self, t: Any, y: Any) -> Any:
        matrix = self.jac(t, y, *self.args) if callable(self.jac) else self.jac
        matrix = np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=float)
        if matrix.shape != (len(y), len(y)):
            raise ValueError(f"`jac` must have shape {(len(y), len(y))}, not {matrix.shape}.")
        return matrix


def read_start(y0: Any) -> Any:
    y0 = np.asarray(y0)
    y0 = y0.astype(complex if np.iscomplexobj(y0) else float)
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.all(np.isfinite(y0)):
        raise ValueError("All components of the initial state `y0` must be finite.")
    return y0


def read_span(t_span: Any) -> tuple[Any, Any]:
    start, end = t_span
    start, end = np.float64(start), np.float64(end)
    if not np.isfinite(start) or np.isnan(end):
        raise ValueError("`t_span` must start at a finite time, and may not end at NaN.")
    return start, end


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


def read_stops(tcrit: Any, problem: Problem) -> Any:
    """Those strictly inside the span, in the order that the solver meets them."""
    times, start, end = stop_gradient((np.array(tcrit, dtype=float), problem.start, problem.end))
    sign = problem.direction
    times = np.sort(sign * times.ravel())
    first, last = np.sum(times <= sign * start), np.sum(times < sign * end)
    return sign * times[first:last]


def read_tolerance(name: str, value: Any, y0: Any) -> Any:
    tolerance = stop_gradient(np.array(value, float) if np.ndim(value) else np.float64(value))
    if tolerance.ndim > 1 or (tolerance.ndim == 1 and len(tolerance) != len(y0)):
        raise ValueError(f"`{name}` has wrong shape.")
    if not np.all(tolerance >= 0):
        raise ValueError(f"`{name}` must be positive.")
    return np.tile(tolerance, 2) if tolerance.ndim and np.iscomplexobj(y0) else tolerance


def read_step(name: str, value: Any) -> Any:
    if not value > 0:
        raise ValueError(f"`{name}` must be positive.")
    return stop_gradient(np.float64(value))


def read_control(rtol: Any, atol: Any, max_step: Any, max_steps: Any, y0: Any) -> Control:
    return Control(
        np.maximum(read_tolerance("rtol", rtol, y0), 100 * EPSILON),
        read_tolerance("atol", atol, y0),
        read_step("max_step", max_step),
        read_step("max_steps", max_steps),
        is_complex=np.iscomplexobj(y0),
    )
