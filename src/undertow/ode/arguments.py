"""SciPy's arguments, each checked and put in the solver's terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.ode.linear.choosing import Entries
from undertow.ode.problems import Problem, as_complex, as_real
from undertow.ode.steppers.marching import EPSILON, Control
from undertow.operators.stopping import constant_copy
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import SelfTracing
from undertow.tracing.tracers import is_traced


@dataclass(eq=False)
class RightHandSide:
    """The user's `fun` as a `Field`."""

    fun: Any
    args: tuple[Any, ...]
    is_vectorized: bool
    is_complex: bool
    inverse: Any = None  # of a mass matrix, for a method that has no place for one

    def __call__(self, t: Any, y: Any) -> Any:
        slope = self.slope(t, self.own_form(y))
        return slope if self.inverse is None else self.inverse @ slope

    def own_form(self, y: Any) -> Any:
        return as_complex(y) if self.is_complex else y

    def after_call(self, t: Any, y: Any) -> Any:
        """A copy of the state, with whatever `fun` writes to it."""
        y = self.own_form(y.copy())
        self.slope(t, y)
        return as_real(y) if self.is_complex else y

    def slope(self, t: Any, y: Any) -> Any:
        size = len(y)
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


class _Triplets(SelfTracing):
    def __call__(self, matrix: Any) -> tuple[Any, Any, Any]:
        """In any order, so that it serves for a traced matrix that SciPy might have sorted."""
        if is_traced(matrix := see(matrix)):
            return matrix.rows_of, matrix.columns_of, matrix.entries
        found = matrix.tocoo()
        return found.row, found.col, found.data


_triplets = _Triplets()


def read_matrix(name: str, matrix: Any, y0: Any) -> Entries:
    n, is_sparse = len(y0), hasattr(matrix, "tocoo")
    matrix = matrix if is_sparse else np.asarray(matrix)
    if matrix.shape != (n, n):
        raise ValueError(f"`{name}` must have shape {(n, n)}, not {matrix.shape}.")
    if matrix.dtype.kind == "c":
        raise TypeError(f"`{name}` must be real.")
    if is_sparse:
        rows, columns, values = _triplets(matrix)
        return Entries(rows, columns, values.astype(float))
    return Entries(None, None, matrix.astype(float))


def read_mass(mass: Any, y0: Any) -> Entries:
    if callable(mass):
        raise TypeError("`mass` must be a constant matrix. Divide by one that varies inside `fun`.")
    rows, columns, values = found = read_matrix("mass", mass, y0)
    if not np.all(np.isfinite(values)):
        raise ValueError("All entries of `mass` must be finite.")
    if not np.iscomplexobj(y0):
        return found
    if rows is None:
        return Entries(None, None, np.kron(np.eye(2), values))
    n = len(y0)
    return Entries(np.append(rows, rows + n), np.append(columns, columns + n), np.tile(values, 2))


def inverse_of(mass: Entries, n: int) -> Any:
    matrix = mass.dense(n)
    fixed = constant_copy(matrix)
    sizes = np.max(np.abs(fixed), axis=1, keepdims=True)
    if not np.linalg.matrix_rank(fixed / np.where(sizes > 0, sizes, 1.0)) == n:
        raise ValueError(
            "`mass` is singular, which needs method='Radau' or 'BDF', with adjoint='auto' or "
            "'discrete' and no `checkpoint_every`."
        )
    return np.linalg.inv(matrix)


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
    times, start, end = constant_copy((np.array(tcrit, dtype=float), problem.start, problem.end))
    sign = problem.direction
    times = np.sort(sign * times.ravel())
    first, last = np.sum(times <= sign * start), np.sum(times < sign * end)
    return sign * times[first:last]


def read_tolerance(name: str, value: Any, y0: Any) -> Any:
    tolerance = constant_copy(np.array(value, float) if np.ndim(value) else np.float64(value))
    if tolerance.ndim > 1 or (tolerance.ndim == 1 and len(tolerance) != len(y0)):
        raise ValueError(f"`{name}` has wrong shape.")
    if not np.all(tolerance >= 0):
        raise ValueError(f"`{name}` must be positive.")
    return np.tile(tolerance, 2) if tolerance.ndim and np.iscomplexobj(y0) else tolerance


def read_step(name: str, value: Any) -> Any:
    if not value > 0:
        raise ValueError(f"`{name}` must be positive.")
    return constant_copy(np.float64(value))


def read_control(rtol: Any, atol: Any, max_step: Any, max_steps: Any, y0: Any) -> Control:
    return Control(
        np.maximum(read_tolerance("rtol", rtol, y0), 100 * EPSILON),
        read_tolerance("atol", atol, y0),
        read_step("max_step", max_step),
        read_step("max_steps", max_steps),
        is_complex=np.iscomplexobj(y0),
    )
