"""What a solve returns, and what it says when it fails."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from undertow.capture.trace import user_location
from undertow.errors import Location, SolveError
from undertow.ode.marching import FINISHED, INTERRUPTED, NOT_FINITE, TOO_MANY, TOO_SMALL
from undertow.ode.problems import as_complex
from undertow.operators.routines import tell

BACKSOLVE = "The backward solve of the state"
_SUCCESSES = {
    FINISHED: "The solver successfully reached the end of the integration interval.",
    INTERRUPTED: "A termination event occurred.",
}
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
}


def failure(status: Any, t: Any, where: Location | None, solver: str = "The solver") -> SolveError:
    cause, fix = _FAILURES[int(status)]
    if solver == BACKSOLVE:
        fix = "use another adjoint: what decays forwards in time grows backwards"
    return SolveError(f"{solver} stopped at t = {t:.9g}: {cause}.", fix, where)


def raise_if_failed(status: Any, t: Any, solver: str) -> None:
    """For the solves that the rules make."""
    where = user_location()

    def report(status: Any, t: Any) -> None:
        raise failure(status, t, where, solver)

    if status < 0:
        tell(report, status, t)


@dataclass
class OdeSolution:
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

    def __call__(self, t: Any) -> Any:
        times = np.asarray(t, dtype=float)
        if times.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        states = self.path.sample(np.atleast_1d(times))
        states = as_complex(states) if self.is_complex else states
        return states.T if times.ndim else states[0]


@dataclass
class OdeResult:
    """SciPy's fields, as attributes or by key."""

    t: Any
    y: Any
    sol: OdeSolution | None
    t_events: list[Any] | None
    y_events: list[Any] | None
    nfev: int
    njev: int
    nlu: int
    status: int

    @property
    def success(self) -> bool:
        return self.status >= 0

    @property
    def message(self) -> str:
        return _SUCCESSES[self.status]

    def __repr__(self) -> str:
        shown = [name for name in self.keys() if name in vars(self) or hasattr(type(self), name)]
        return "\n".join(
            f"{name:>9}: {self[name]}".replace("\n", "\n" + " " * 11) for name in shown
        )

    def keys(self) -> list[str]:
        return ["message", "success", *(field.name for field in fields(OdeResult))]

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return getattr(self, name)


class Unfinished(OdeResult):
    """The result of a failed solve, with as much of the solution as was found."""

    def __init__(self, error: SolveError, **found: Any) -> None:
        self.error, self.status = error, -1
        for name, value in found.items():
            setattr(self, name, value)

    @property
    def message(self) -> str:
        return self.error.cause

    def __getattr__(self, name: str) -> Any:
        """Inside a derivative the solution is withheld, but a caller can still test `success`."""
        raise self.error if name in self.keys() else AttributeError(name)
