"""SciPy's stepping classes, such as `RK45`.

SciPy takes each step on plain values. Its steps need not suit a derivative, so that comes from a
solve of our own over the same stretch of time.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy import integrate

from undertow.errors import UnsupportedError
from undertow.library.samples import UnstagedExpression
from undertow.library.sources import by_source
from undertow.ode import ivp
from undertow.ode.callbacks import Observed, Silent, require_repeatable
from undertow.solvers.callbacks.closures import tied
from undertow.solvers.callbacks.effects import kept_from_a_solver
from undertow.solvers.callbacks.running import outside_capture, run_now
from undertow.tracing.locations import user_location
from undertow.tracing.registry import Applies, overlay
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import call, current

CLASSES = {getattr(integrate, name): name for name in ivp.METHODS if hasattr(integrate, name)}
_TRACED = ("t", "y", "t_old", "y_old", "t_bound")
_WITH_HISTORY = integrate.BDF, integrate.LSODA  # which do not read `y` again


class _Stepper:
    """What has no derivative is read from SciPy's own object."""

    _kind: Any

    def __init__(self, settings: dict[str, Any]) -> None:
        self._fun = settings.pop("fun")
        self._options = {x: settings[x] for x in ("rtol", "atol", "vectorized") if x in settings}
        self.t, self.t_bound, self.t_old, self.y_old = (
            settings["t0"],
            settings["t_bound"],
            None,
            None,
        )
        self.y = np.asarray(settings["y0"]) * 1.0
        self._reached: Any = None
        self._last: Any = None
        self._sources = [self.y, self._slope()]
        self._observed = Observed(self._fun, self._sources)
        if callable(settings.get("jac")):
            settings["jac"] = Observed(settings["jac"], self._sources)
        self._solver = run_now(self._kind, self._real_call, settings)

    def _slope(self) -> Any:
        y = self.y[:, None] if self._options.get("vectorized") else self.y
        return np.ravel(Silent(self._fun)(self.t, y.copy()))

    def _real_call(self, t: Any, y: Any) -> Any:
        given = y.copy()
        slope = self._observed(t, y)
        self._last = t, given, np.array(slope)
        return slope

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._solver, name)
        if name == "f":
            return tied(value.copy(), self._slope())
        if name in ("fun", "fun_single") and not self._options.get("vectorized"):
            return lambda t, y: np.asarray(self._fun(t, y))
        if callable(value):
            raise UnsupportedError(
                f"`{name}` of a stepping class has no derivative",
                "call your own function",
                user_location(),
            )
        is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "fc" and name != "atol"
        return kept_from_a_solver(value, self._sources) if is_numbers else value

    def _hand_over(self) -> None:
        """Whatever the program has assigned since the last step."""
        solver = self._solver
        if isinstance(solver, _WITH_HISTORY) and np.any(untraced(self.y) != solver.y):
            raise UnsupportedError(
                f"`y` is changed between steps, which {type(solver).__name__} does not follow",
                "make a new solver that starts from the new state",
                user_location(),
            )
        for name, value in list(vars(self).items()):
            if not name.startswith("_"):
                plain = untraced(value)
                setattr(solver, name, plain.copy() if isinstance(plain, np.ndarray) else plain)
                if name not in _TRACED:
                    delattr(self, name)

    def step(self) -> Any:
        current().cannot_stage("SciPy takes the step")
        self._hand_over()
        solver, start, y = self._solver, self.t, self.y
        message = outside_capture(solver.step)
        if solver.status == "failed":
            return message
        if self._last is not None:
            t, state, slope = self._last
            require_repeatable(np.ravel(Silent(self._fun)(t, state)), np.ravel(slope))
        end = self.t_bound if solver.t == untraced(self.t_bound) else solver.t
        self.t_old, self.t, self.y_old = start, end, y
        self._reached = self._flow(False).y[:, -1]
        self.y = tied(solver.y.copy(), self._reached)
        return message

    def _flow(self, is_dense: bool) -> Any:
        span, method = (self.t_old, self.t), CLASSES[self._kind]
        return ivp.solve_ivp(
            Silent(self._fun), span, self.y_old, method, None, is_dense, **self._options
        )

    def dense_output(self) -> Any:
        plain, flow = outside_capture(self._solver.dense_output), self._flow(True)
        require_repeatable(self._reached, flow.y[:, -1])
        return _Dense(plain, flow.sol, self.t_old, self.t)


class _Dense(integrate.DenseOutput):  # type: ignore[misc]
    def __init__(self, plain: Any, flow: Any, t_old: Any, t: Any) -> None:
        super().__init__(t_old, t)
        self.plain, self.flow = plain, flow

    def _call_impl(self, t: Any) -> Any:
        return tied(outside_capture(self.plain, untraced(t)), self.flow(t))


def _start(stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, kind = current(), stand_in._kind
    trace.cannot_stage(f"it steps SciPy's {kind.__name__} by hand")
    settings = dict(inspect.signature(kind).bind(*args, **kwargs).arguments)
    settings |= settings.pop("extraneous", {})
    return call(stand_in, settings)


@overlay(integrate.OdeSolver.step, applies=Applies.ALWAYS)
def _step_of_a_subclass(self: Any) -> Any:
    if current().modes and isinstance(self, tuple(CLASSES)):
        current().refuse(
            f"{type(self).__name__} chooses its steps for the solution, and not for a derivative",
            "use one of SciPy's own classes, or solve_ivp",
        )
    return by_source(integrate.OdeSolver.step, self)


_STARTED = UnstagedExpression("2 * target(lambda t, y: -k * y, 0, [k], 1).y", k=0.7)
for _kind, _name in CLASSES.items():
    _stand_in = type(_name, (_Stepper, _kind), {"_kind": _kind, "__module__": __name__})
    overlay(_kind, applies=Applies.ALWAYS, cases=[_STARTED])(functools.partial(_start, _stand_in))
