"""An initial value problem with its solver's settings."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.ode.linear.choosing import Entries, Hints, pencil_for
from undertow.ode.linear.pencils import Dense, Pencil, Sparse
from undertow.ode.steppers import tableaus
from undertow.ode.steppers.bdf import BDF
from undertow.ode.steppers.explicit import Explicit
from undertow.ode.steppers.implicit import Jacobian
from undertow.ode.steppers.marching import Control, Field, Solver
from undertow.ode.steppers.radau import Radau
from undertow.ode.steppers.switching import Switching
from undertow.operators.matrices import jacobian
from undertow.operators.stopping import constant_copy
from undertow.tracing.trace import is_staging

_STIFF: dict[str, Any] = {"Radau": Radau, "BDF": BDF, "LSODA": Switching}


class Problem(NamedTuple):
    field: Field
    jacobian: Jacobian | None  # for Newton's iteration, so it need not be exact
    start: Any
    end: Any
    y0: Any
    method: str
    control: Control
    first_step: Any
    pencil: Pencil | None = None  # of a stiff method. `with_pencil` makes it from the next two.
    mass: Entries | None = None
    hints: Hints = Hints()
    is_opaque: bool = False

    @property
    def is_stiff(self) -> bool:
        return self.method in _STIFF

    @property
    def solves_iteratively(self) -> bool:
        return type(self.pencil) is Sparse and is_staging() and not self.is_opaque

    def with_pencil(self) -> Problem:
        if not self.is_stiff or self.pencil is not None:
            return self
        pencil = pencil_for(self.field, self.start, self.y0, self.mass, self.hints)
        return self._replace(
            pencil=pencil, jacobian=self.jacobian if type(pencil) is Dense else None
        )

    def dense_pencil(self) -> Dense:
        if type(self.pencil) is Dense:
            return self.pencil
        return Dense(None if self.mass is None else self.mass.dense(len(self.y0)))

    @property
    def direction(self) -> Any:
        start, end = constant_copy((self.start, self.end))
        return constant_copy(np.float64(-1.0 if end < start else 1.0))

    @property
    def degree(self) -> int:
        """Of the dense output."""
        return len((_STIFF.get(self.method) or tableaus.BY_NAME[self.method]).basis)

    def exact_jacobian(self, t: Any, y: Any) -> Any:
        """In the pencil's form."""
        if type(self.pencil) is Sparse:
            return self.pencil.jacobian(self.field, t, y)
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
        if self.is_stiff:
            solver = _STIFF[self.method]((self.pencil or Dense()).constant(), matrix, *rest)
        else:
            solver = Explicit(tableaus.BY_NAME[self.method], *rest)
        if size is None:
            solver.choose_first_step(end)
        if type(solver) is Switching:
            solver.start_explicitly(end)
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
