"""The continuous adjoints, which integrate λ' = -f_yᵀ λ backwards through the output times.

λ jumps by an output's cotangent at its time. It ends as the gradient by the initial state, and
μ = ∫ f_pᵀ λ dt is the gradient by the parameters. The adjoints differ in where they get y(t), and
in how they find μ.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ode.adjoints import quadrature
from undertow.ode.exploring import Found
from undertow.ode.linear.pencils import Dense
from undertow.ode.problems import Parametrised, Problem
from undertow.ode.results import BACKSOLVE, raise_if_failed
from undertow.ode.steppers.marching import Control
from undertow.ode.steppers.steps import Knots, Step, Trajectory
from undertow.operators.internal.intrinsics import tell, warner
from undertow.operators.matrices import jacobian
from undertow.operators.products import vjp

MOST_DRIFT = 1000  # tolerances. Honest errors add up to some hundreds over a long solve.
_DRIFTS = (
    "The backsolve adjoint drifted from the forward solution by {0:.2g} times the tolerance, at "
    "t = {1:.9g}, so the gradient may be wrong. Pass checkpoint_every, or use adjoint='gauss'."
)


class Sweep:
    """One backward solve. Its state starts with λ."""

    name = "The adjoint's solver"
    blocks = 1  # how many of λ, μ and y its state holds
    stops_at_zeros = False  # whether it has work at an output whose cotangent is zero

    def __init__(self, model: Parametrised, found: Found, t: Any, y: Any) -> None:
        self.model, self.found, self.path = model, found, found.path
        self.n, self.direction = len(y), model.problem.direction
        self.origin = np.float64(0.0)  # from which the solver counts its time
        if found.checkpoints is not None:  # a stand-in with the type of those that `enter` makes
            slopes = np.zeros((1, model.problem.degree, self.n))
            self.path = Trajectory(np.zeros(2), np.zeros((2, self.n)), slopes)
        control, z = model.problem.control, self.initial(y)
        # The cotangents are scaled to 1, so the state's units have no bearing on these.
        rtol = np.min(control.rtol)
        atol = np.clip(np.min(control.atol), 1e-3 * rtol, rtol)
        of_parameters = atol / np.maximum(np.abs(model.parameters), 1.0)
        self.control = Control(rtol, of_parameters, control.max_step, control.max_steps)  # for μ
        blocks = np.full(self.n, atol), of_parameters, np.full(self.n, control.atol)
        control = self.control._replace(
            atol=np.concatenate(blocks[: self.blocks]),
            splits=(self.n, self.n + len(of_parameters))[: self.blocks - 1],
            resolves_transients=True,
        )
        problem = model.problem  # whose adjoint jumps, which suits no method with a history
        method = "Radau" if problem.is_stiff else problem.method
        self.pencil = problem.pencil if problem.pencil is not None and self.blocks == 1 else Dense()
        rest = control, found.next_step, self.pencil.transposed()
        backward = Problem(self.field, self.jacobian, t, t, z, method, *rest)
        self.solver = backward.solver()

    def initial(self, y: Any) -> Any:
        return np.zeros(self.n)

    def state(self, t: Any, z: Any) -> Any:
        return self.path.at(self.origin + t)

    def clock(self, t: Any) -> Any:
        """The problem's time for one of the solver's, which may be rounded to just outside."""
        return np.clip(self.origin + t, *self.model.bounds)

    def products(self, t: Any, y: Any, adjoint: Any) -> tuple[Any, Any, Any]:
        """f, f_yᵀ λ and f_pᵀ λ. Compiled code works out only the ones that are used."""
        model, t = self.model, self.clock(t)
        slope, pullback = vjp(lambda y, p: model.function(p, t, y), y, model.parameters)
        by_state, by_parameters = pullback(adjoint)
        return slope, by_state, by_parameters

    def field(self, t: Any, z: Any) -> Any:
        return -self.products(t, self.state(t, z), z)[1]

    def jacobian(self, t: Any, z: Any) -> Any:
        matrix = self.model.problem.exact_jacobian(self.clock(t), self.state(t, z))
        return -self.pencil.of_transposed(matrix)

    def go_to(self, stop: Any) -> None:
        """A stiff adjoint changes fast after each jump, maybe within the spacing of the times.

        So each half of the way counts its time from the nearer end.
        """
        if not self.model.problem.is_stiff:
            self.advance(stop)
            return
        solver = self.solver
        ends, half = np.array([solver.t, stop]), (stop - solver.t) / 2
        for leg in range(2):
            self.origin, solver.t = ends[leg], -leg * half
            solver.jump(solver.y)
            self.advance((1 - leg) * half)
        self.origin, solver.t = np.float64(0.0), stop

    def advance(self, stop: Any) -> None:
        self.march(stop, lambda step: False)

    def march(self, stop: Any, visit: Callable[[Step], Any]) -> None:
        self.solver.steps = 0
        self.solver.march(stop, visit)
        raise_if_failed(self.solver.status, self.clock(self.solver.t), self.name)

    def enter(self, start: Any, y: Any) -> None:
        """About to go back as far as this checkpoint: solve forwards from it again."""
        solver = self.model.problem._replace(start=start, end=self.solver.t, y0=y).solver()
        knots = Knots(start, y, True, True)
        solver.march(self.solver.t, knots.visit)
        raise_if_failed(solver.status, solver.t, "The solve from a checkpoint")
        self.path = knots.trajectory()

    def meet(self, z: Any, y: Any) -> None:
        """Told the forward solution's state wherever that was saved."""

    def parameters_gradient(self) -> Any:
        raise NotImplementedError

    def run(self, times: Any, states: Any, cotangents: Any) -> tuple[Any, Any]:
        """λ at the start, and μ. The solver is at the last of the sorted `times`."""
        solver, direction, problem, k = self.solver, self.direction, self.model.problem, len(times)
        has_checkpoints = self.found.checkpoints is not None
        starts, saved = self.found.checkpoints or (np.array([problem.start]), problem.y0[None])
        for segment in reversed(range(len(starts))) if has_checkpoints else (0,):
            start = starts[segment]
            if has_checkpoints and direction * (solver.t - start) > 0:
                self.enter(start, saved[segment])
            is_left = direction * (solver.t - start) >= 0
            while is_left:
                z = solver.y.copy()
                while k > 0 and (times[k - 1] == solver.t or self.can_skip(cotangents[k - 1])):
                    k -= 1
                    z[: self.n] += cotangents[k]
                    self.meet(z, states[k])
                is_left = solver.t != start
                if not is_left:
                    self.meet(z, saved[segment])
                solver.jump(z)
                if is_left:
                    has_output = k > 0 and direction * (times[k - 1] - start) > 0
                    self.go_to(times[k - 1] if has_output else start)
        return solver.y[: self.n], self.parameters_gradient()

    def can_skip(self, cotangent: Any) -> Any:
        return not self.stops_at_zeros and not np.any(cotangent != 0)


class Interpolating(Sweep):
    """Carries μ after λ."""

    blocks = 2

    def initial(self, y: Any) -> Any:
        return np.zeros(self.n + len(self.model.parameters))

    def field(self, t: Any, z: Any) -> Any:
        _, by_state, by_parameters = self.products(t, self.state(t, z), z[: self.n])
        return -np.concatenate([by_state, by_parameters])

    def jacobian(self, t: Any, z: Any) -> Any:
        model, n, matrix = self.model, self.n, np.zeros((len(z), len(z)))
        derive = jacobian(model.function, (0, 2))
        by_parameters, by_state = derive(model.parameters, self.clock(t), self.state(t, z))
        matrix[:n, :n] = -by_state.T
        matrix[n : n + len(model.parameters), :n] = -by_parameters.T
        return matrix

    def parameters_gradient(self) -> Any:
        return self.solver.y[self.n : self.n + len(self.model.parameters)]


class Backsolve(Interpolating):
    """Carries y too, last, and so needs no stored solution."""

    name, blocks, stops_at_zeros = BACKSOLVE, 3, True

    def __init__(self, model: Parametrised, found: Found, t: Any, y: Any) -> None:
        Sweep.__init__(self, model, found, t, y)
        self.drift, self.drift_time = np.float64(0.0), t

    def initial(self, y: Any) -> Any:
        return np.concatenate([Interpolating.initial(self, y), y])

    def state(self, t: Any, z: Any) -> Any:
        return z[-self.n :]

    def field(self, t: Any, z: Any) -> Any:
        slope, by_state, by_parameters = self.products(t, z[-self.n :], z[: self.n])
        return np.concatenate([-by_state, -by_parameters, slope])

    def jacobian(self, t: Any, z: Any) -> Any:
        """Without the second derivatives of f, which cost Newton's method one iteration."""
        matrix, n = Interpolating.jacobian(self, t, z), self.n
        matrix[-n:, -n:] = -matrix[:n, :n].T
        return matrix

    def enter(self, start: Any, y: Any) -> None:
        pass

    def meet(self, z: Any, y: Any) -> None:
        control, found = self.model.problem.control, z[-self.n :]
        drift = np.max(np.abs(found - y) / control.scale(y, self.model.magnitudes))
        if drift > self.drift:
            self.drift, self.drift_time = drift, self.solver.t
        z[-self.n :] = y

    def parameters_gradient(self) -> Any:
        if self.drift > np.minimum(MOST_DRIFT, np.maximum(0.05 / self.control.rtol, 5.0)):
            tell(warner(_DRIFTS, RuntimeWarning), self.drift, self.drift_time)
        return Interpolating.parameters_gradient(self)


class Gauss(Sweep):
    """Adds to μ after each step, by Gauss-Kronrod quadrature on that step's dense output."""

    def __init__(self, model: Parametrised, found: Found, t: Any, y: Any) -> None:
        Sweep.__init__(self, model, found, t, y)
        self.total = np.zeros(len(model.parameters))

    def integrand(self, t: Any, adjoint: Any) -> Any:
        return -self.products(t, self.state(t, adjoint), adjoint)[2]

    def advance(self, stop: Any) -> None:
        self.march(stop, self.add_step)

    def add_step(self, step: Step) -> None:
        self.integrate(step.at, step.start, step.end, lambda t: np.float64(np.inf))

    def integrate(self, adjoint: Any, start: Any, stop: Any, reach: Callable[[Any], Any]) -> None:
        """λ may be smoother than f, and a panel of many steps could miss a narrow peak."""
        status, reached = quadrature.add_adaptively(
            self.total,
            lambda t: self.integrand(t, adjoint(t)),
            start,
            stop,
            lambda t: np.minimum(_distance(self.path, self.origin + t, -8), reach(t)),
            self.control,
        )
        raise_if_failed(status, self.clock(reached), "The adjoint's quadrature")

    def parameters_gradient(self) -> Any:
        return self.total


class Quadrature(Gauss):
    """Stores λ from one jump to the next, and then integrates over all of that."""

    def advance(self, stop: Any) -> None:
        start = self.solver.t
        knots = Knots(start, self.solver.y, True, True)
        self.march(stop, knots.visit)
        adjoint = knots.trajectory()
        self.integrate(adjoint.at, start, stop, lambda t: _distance(adjoint, t, 4))


def _distance(path: Trajectory, t: Any, steps: int) -> Any:
    k = path.locate(t) + steps
    return np.abs(path.times[k] - t) if 0 < k < len(path.times) - 1 else np.float64(np.inf)


SWEEPS = {
    "gauss": Gauss,
    "interpolating": Interpolating,
    "quadrature": Quadrature,
    "backsolve": Backsolve,
}
