"""`solve_ivp`: from SciPy's interface to a problem and a plan."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.backends.selection import ENGINES
from undertow.errors import UnsupportedError
from undertow.ode import arguments
from undertow.ode.arguments import GivenJacobian, RightHandSide
from undertow.ode.callbacks import (
    Observed,
    Silent,
    call_each,
    effects,
    is_left_by_a_call_at_the_end,
    require_repeatable,
    wrapped,
)
from undertow.ode.events import read_events
from undertow.ode.exploring import Plan
from undertow.ode.linear.choosing import Hints
from undertow.ode.problems import Problem, as_real
from undertow.ode.results import OdeResult
from undertow.ode.solving import solve
from undertow.ode.steppers import tableaus
from undertow.ode.writes import may_write
from undertow.operators.internal.intrinsics import modes
from undertow.rules.switch import Layer, differentiate_with
from undertow.rules.translation.calls import translating
from undertow.solvers.callbacks.effects import Effects, without_derivatives

ADJOINTS = ("auto", "discrete", "forward", "gauss", "interpolating", "quadrature", "backsolve")
METHODS = (*tableaus.BY_NAME, "Radau", "BDF", "LSODA")
_WITH_MASS = ("auto", "discrete")
_CAN_CHECKPOINT = ("auto", "gauss", "interpolating", "quadrature", "backsolve")


def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: float | None = None,
    max_step: float | None = None,
    jac: Any = None,
    jac_sparsity: Any = None,
    lband: int | None = None,
    uband: int | None = None,
    min_step: float | None = None,
    mass: Any = None,
    tcrit: Any = None,
    max_steps: int = 1_000_000,
    step_times: bool = False,
    adjoint: str = "auto",
    vjp: Any = "auto",
    checkpoint_every: int | None = None,
) -> OdeResult:
    """Solve `dy/dt = fun(t, y, *args)` over `t_span` from `y0`, as SciPy's `solve_ivp` does.

    `method` is one of SciPy's, or "Tsit5", or "RK4" with steps of `max_step`. No step passes over
    a time in `tcrit`. With `step_times`, the result has the steps' constant times as `t_steps`.
    With a constant matrix `mass`, the equation is `mass @ dy/dt = fun(t, y, *args)`. If that is
    singular, the solve starts from the state next to `y0` that meets the constraints.

    Derivatives reach `y0`, `args`, whatever `fun` and the events close over, and the times.
    `adjoint` says how they are found: "auto", "discrete", "forward", "gauss", "interpolating",
    "quadrature" or "backsolve". The last four can work from the state after each
    `checkpoint_every` steps. `vjp` is the backend that differentiates `fun`.

    A failed solve has `success=False`. Inside a derivative, using its solution raises `SolveError`.
    """
    _check_options(method, adjoint, checkpoint_every)
    args = read_args(args)
    y0 = arguments.read_start(y0)
    is_complex = np.iscomplexobj(y0)
    first_step = None if first_step is None else arguments.read_step("first_step", first_step)
    if method == "RK4" and max_step is None and (max_step := first_step) is None:
        raise ValueError("method='RK4' takes steps of a fixed size: pass it as `max_step`.")
    if method == "LSODA":  # whose errors are mostly further below its tolerances than RK45's
        rtol, atol = np.multiply(rtol, 0.1), np.multiply(atol, 0.1)
    inverse, hints = None, Hints()
    if mass is not None:
        mass = arguments.read_mass(mass, y0)
        method = "BDF" if method == "LSODA" else method
        if method in tableaus.BY_NAME or adjoint not in _WITH_MASS or checkpoint_every is not None:
            inverse, mass = arguments.inverse_of(mass, len(y0) * (1 + is_complex)), None
    if method not in tableaus.BY_NAME and not is_complex and inverse is None:
        entries = (
            None
            if jac_sparsity is None
            else arguments.read_matrix("jac_sparsity", jac_sparsity, y0)
        )
        hints = Hints(entries, lband, uband)
    is_packed = lband is not None or uband is not None
    jac = None if is_complex or is_packed or inverse is not None else jac
    stand_ins = {"LSODA": "RK45", "BDF": "Radau" if adjoint == "discrete" else "BDF"}

    def solved(fun: Any, jac: Any, events: Any, t_eval: Any = t_eval) -> OdeResult:
        field = RightHandSide(fun, args, bool(vectorized), is_complex, inverse)
        problem = Problem(
            field,
            None if jac is None else GivenJacobian(jac, args),
            *arguments.read_span(t_span),
            as_real(y0) if is_complex else y0,
            stand_ins.get(method, method),
            arguments.read_control(
                rtol, atol, np.inf if max_step is None else max_step, max_steps, y0
            ),
            first_step,
            mass=mass,
            hints=hints,
        )
        if may_write(problem):
            problem = problem._replace(y0=field.after_call(problem.start, problem.y0))
        plan = Plan(
            None if t_eval is None else arguments.read_times(t_eval, problem),
            () if events is None else read_events(events, args, is_complex),
            None if tcrit is None else arguments.read_stops(tcrit, problem),
            bool(dense_output),
            checkpoint_every,
            method == "LSODA",
            bool(step_times),
        )
        return solve(problem, plan, adjoint)

    if not _is_ours(vjp):
        return translating(solved, differentiate_with(fun, vjp), jac, events)
    if isinstance(fun, Layer) and events is None and jac is None:
        return translating(solved, fun, None, None)
    callbacks = fun, jac, events
    found = effects(callbacks, args, *example(t_span, y0), vectorized) if modes() else Effects.NONE
    if found is Effects.NONE:
        return solved(*callbacks)
    silent = wrapped(callbacks, Silent)
    if not is_left_by_a_call_at_the_end(found, method != "DOP853", events):
        result = solved(*silent)
        sources = [result.y] if result.success else []
        real = without_derivatives(solved, *wrapped(callbacks, lambda x: Observed(x, sources)))
        if result.success or real.success:
            require_repeatable(result.y if result.success else None, real.y)
        return result
    # What each call overwrites is left by one more, at the end of the solve.
    adds_the_end = t_eval is not None and np.ndim(t_eval) == 1 and events is None
    times = np.append(t_eval, t_span[1]) if adds_the_end else t_eval
    result = solved(silent[0], silent[1], silent[2], times)
    if result.success and len(result.t):
        call_each(fun, events, args, vectorized, result.t[-1], result.y[:, -1].copy())
    if result.success and adds_the_end:
        result.t, result.y = result.t[:-1], result.y[:, :-1]
    return result


def read_args(args: Any) -> tuple[Any, ...]:
    if args is not None and not np.iterable(args):
        raise TypeError("`args` must be a tuple: write `args=(x,)` for one argument x.")
    return () if args is None else tuple(args)


def example(t_span: Any, y0: Any) -> tuple[Any, Any]:
    """What the callbacks are given."""
    return arguments.read_span(t_span)[0], arguments.read_start(y0)


def _is_ours(backend: Any) -> bool:
    return backend is None or (isinstance(backend, str) and backend in ENGINES)


def _check_options(method: str, adjoint: str, every: int | None) -> None:
    if method not in METHODS:
        raise ValueError(f"`method` must be one of {METHODS}, not {method!r}.")
    if adjoint not in ADJOINTS:
        raise ValueError(f"`adjoint` must be one of {ADJOINTS}, not {adjoint!r}.")
    if every is not None and adjoint not in _CAN_CHECKPOINT:
        raise ValueError(f"`checkpoint_every` needs one of the adjoints {_CAN_CHECKPOINT}.")
    if every is not None and (every < 1 or every != int(every)):
        raise ValueError("`checkpoint_every` must be a positive number of steps.")
    if len(modes()) > 1 and adjoint not in ("auto", "discrete"):
        raise UnsupportedError(
            f"adjoint={adjoint!r} gives only first derivatives, and a higher one is being taken",
            "use adjoint='auto', or adjoint='discrete'",
        )
