"""An initial value problem with its solver's settings."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode.steppers import radau, tableaus
from undertow.ode.steppers.explicit import Explicit
from undertow.ode.steppers.marching import Control, Field, Solver
from undertow.operators.matrices import jacobian
from undertow.operators.stopping import constant_copy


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
        start, end = constant_copy((self.start, self.end))
        return constant_copy(np.float64(-1.0 if end < start else 1.0))

    @property
    def degree(self) -> int:
        """Of the dense output."""
        return 3 if self.method == "Radau" else len(tableaus.BY_NAME[self.method].basis)

    def exact_jacobian(self, t: Any, y: Any) -> Any:
        return constant_copy(jacobian(self.field, 1)(t, y))

    def solver(self) -> Solver:
        """At the start. Nothing that it computes has a derivative."""

        def field(t: Any, y: Any) -> Any:
            return constant_copy(self.field(t, y))

        def matrix(t: Any, y: Any) -> Any:
            return constant_copy((self.jacobian or self.exact_jacobian)(t, y))

        start, end, y0 = constant_copy((self.start, self.end, self.y0))
        size = self.control.max_step if self.method == "RK4" else self.first_step
        rest = field, self.control, start, y0, size
        solver: Solver
        if self.method == "Radau":
            solver = radau.Radau(matrix, *rest)
            order = radau.ERROR_ORDER
        else:
            tableau = tableaus.BY_NAME[self.method]
            solver = Explicit(tableau, *rest)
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
        start, y0 = constant_copy((problem.start, problem.y0))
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
