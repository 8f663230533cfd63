"""What a solve returns, and what it says when it fails."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate
from scipy.integrate._ivp.ivp import OdeResult as OdeResult

from undertow.errors import Location, SolveError, UnsupportedError
from undertow.ode.problems import as_complex
from undertow.ode.steppers.marching import (
    HIGH_INDEX,
    INCONSISTENT,
    NOT_FINITE,
    SLIDING,
    TOO_MANY,
    TOO_SMALL,
    UNSEEN_SWITCH,
    UNSETTLED,
)
from undertow.operators.internal.intrinsics import raising, tell
from undertow.tracing.locations import user_location
from undertow.tracing.text import OneOf
from undertow.tracing.tracers import is_traced

BACKSOLVE = "The backward solve of the state"
DERIVATIVE = "The solve for the derivative"
_SUCCESSES = (  # by status
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)
_SOLUTION = ("t", "y", "sol", "t_events", "y_events")
_FAILURES = {
    TOO_SMALL: (
        "the step size that it needs is less than the spacing between numbers",
        "look for a blow-up or a singularity at that time, or loosen rtol and atol",
    ),
    TOO_MANY: (
        "it has taken max_steps steps",
        "use method='Radau' if the problem is stiff, or raise max_steps",
    ),
    NOT_FINITE: (
        "the state or the right-hand side is NaN or infinite",
        "look for an overflow, or for a function used outside its domain",
    ),
    INCONSISTENT: (
        "no state near `y0` meets the constraints that the singular `mass` implies",
        "give a better guess for the algebraic components of `y0`",
    ),
    HIGH_INDEX: (
        "the constraints that the singular `mass` implies do not determine the algebraic "
        "components there, so the index of the system is not 1",
        "differentiate the constraints by time until they do, or start from another `y0`",
    ),
    SLIDING: (
        "the solution slides along a switch in `fun`, to which both sides push it back",
        "end the solve there with a terminal event, or smooth the switch, as with np.tanh",
    ),
    UNSETTLED: (
        "the derivative is not finite, or still changes when the steps are made much shorter",
        "use method='Radau' if the problem is stiff, and a shorter time span if it is chaotic. "
        "adjoint='discrete' differentiates the solver's own steps",
    ),
    UNSEEN_SWITCH: (
        "`fun` has a switch or a kink there, and one can only be located if `fun` compiles, with "
        "no black box around it",
        "see undertow.explain, or end the solve there with t_span or a terminal event",
    ),
}


def failure(status: Any, t: Any, where: Location | None, solver: str = "The solver") -> SolveError:
    cause, fix = _FAILURES[int(status)]
    if solver == BACKSOLVE:
        fix = "use another adjoint: what decays forwards in time grows backwards"
    return SolveError(f"{solver} stopped at t = {t:.9g}: {cause}.", fix, where)


def raise_if_failed(status: Any, t: Any, solver: str) -> None:
    """For the solves that a pullback makes."""
    where = user_location()

    def report(status: Any, t: Any) -> None:
        raise failure(status, t, where, solver)

    if status < 0:
        tell(report, status, t)


def unless_failed(found: Any, status: Any, t: Any, solver: str) -> Any:
    """The same for any rule, as a condition on the use of what it `found`."""
    where, zero = user_location(), np.float64(0.0)

    def report(status: Any, t: Any) -> None:
        if status < 0:
            raise failure(status, t, where, solver)

    if status < 0:
        zero = raising(report, status, t)
    return found + zero


@dataclass(eq=False)
class OdeSolution(integrate.OdeSolution):  # type: ignore[misc]
    """The solution as a function of one time, or of a vector of times."""

    path: Any  # has `sample(times)`
    ts: Any
    is_complex: bool

    def __repr__(self) -> str:
        return f"<the solution from t = {self.ts[0]} to {self.ts[-1]}>"

    @property
    def t_min(self) -> Any:
        return np.min(self.ts)

    @property
    def t_max(self) -> Any:
        return np.max(self.ts)

    @property
    def n_segments(self) -> int:
        return len(self.ts) - 1

    @property
    def ascending(self) -> Any:
        return self.ts[-1] >= self.ts[0]

    @property
    def side(self) -> str:
        return "left" if self.ascending else "right"

    @property
    def ts_sorted(self) -> Any:
        return np.sort(self.ts)

    @property
    def interpolants(self) -> Any:
        raise UnsupportedError(
            "this dense output has no object for each step, so no `interpolants`",
            "call the whole solution, as in `result.sol(t)`",
            user_location(),
        )

    def __call__(self, t: Any) -> Any:
        times = np.asarray(t, dtype=float)
        if times.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        states = self.path.sample(np.atleast_1d(times))
        states = as_complex(states) if self.is_complex else states
        return states.T if times.ndim else states[0]


def finished(status: Any, **fields: Any) -> OdeResult:
    is_unknown = is_traced(status) and status.data() is None
    message = OneOf(_SUCCESSES, status) if is_unknown else _SUCCESSES[status]
    return OdeResult(**fields, status=status, message=message, success=True)


class Unfinished(OdeResult):  # type: ignore[misc]
    """The result of a failed solve, with as much of the solution as was found.

    Inside a derivative the solution is withheld, but a caller can still test `success`.
    """

    def __init__(self, error: SolveError, **found: Any) -> None:
        withheld = dict.fromkeys(_SOLUTION, _Withheld(error))
        super().__init__(withheld | found, status=-1, message=error.cause, success=False)

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if type(value) is _Withheld:
            raise value.error
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


class _Withheld:
    def __init__(self, error: SolveError) -> None:
        self.error = error

    def __repr__(self) -> str:
        return "<withheld>"
