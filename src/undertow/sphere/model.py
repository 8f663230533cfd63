"""The equation x' = L(t) x x, and the loss.

Time is scaled to s in [-1, 1], and L to u = L / max_speed. With multiple shooting the span is cut
into equal segments, which are solved side by side as one system. One segment is single shooting.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from undertow.ode import solve_ivp
from undertow.sphere.geometry import Array, cell_widths, normalised, to_vectors
from undertow.sphere.penalties import Penalty, integral, penalised, quadrature
from undertow.sphere.poles import Poles
from undertow.sphere.regressors import Regressor, capped
from undertow.sphere.settings import Settings

# These backends differentiate functions that are written with their own arrays.
NAMESPACES = {"jax": "jax.numpy", "torch": "torch", "autograd": "autograd.numpy"}


class Parameters(NamedTuple):
    regressor: Any
    starts: Array  # the direction at the young end of each segment


class Times(NamedTuple):
    """Where to find some times in the solution of the segments."""

    stops: Array  # distinct fractions of a segment, ending in 1
    stop: Array
    segment: Array

    @classmethod
    def of(cls, s: Array, segments: int) -> Times:
        position = np.clip((s + 1) / 2, 0, 1) * segments
        segment = np.minimum(position.astype(int), segments - 1)
        stops, stop = np.unique(np.append(position - segment, 1.0), return_inverse=True)
        return cls(stops, stop[:-1], segment)


@dataclass(frozen=True)
class Equation:
    regressor: Regressor
    span: tuple[float, float]
    max_speed: float  # radians per unit of age
    method: str
    tolerance: float
    adjoint: str
    vjp: Any

    @classmethod
    def of(cls, settings: Settings) -> Equation:
        assert settings.regressor and settings.span and settings.max_speed
        solver = settings.method, settings.tolerance, settings.adjoint, settings.vjp
        return cls(
            settings.regressor, settings.span, float(np.radians(settings.max_speed)), *solver
        )

    @property
    def half(self) -> float:
        return (self.span[1] - self.span[0]) / 2

    def scaled(self, ages: Array) -> Array:
        return (ages - self.span[0]) / self.half - 1


def solve(parameters: Parameters, equation: Equation, times: Times, xp: Any) -> tuple[Array, Array]:
    """The directions at `times`, and at the old end of each segment."""
    regressor, segments = equation.regressor, len(parameters.starts)
    width = 2 / segments

    def velocity(fraction: Any, state: Any, theta: Any, origins: Any, rate: Any) -> Any:
        u = capped(regressor(theta, origins + fraction * width, xp), xp)
        x = state.reshape(segments, 3)
        cross = [u[:, i] * x[:, j] - u[:, j] * x[:, i] for i, j in ((1, 2), (2, 0), (0, 1))]
        return rate * xp.stack(cross, axis=1).reshape(-1)

    origins, rate = np.arange(segments) * width - 1, equation.max_speed * equation.half * width
    solution = solve_ivp(
        velocity,
        (0.0, 1.0),
        normalised(parameters.starts).reshape(-1),
        method=equation.method,
        t_eval=times.stops,
        args=(parameters.regressor, origins, rate),
        rtol=equation.tolerance,
        atol=equation.tolerance,
        adjoint=equation.adjoint,
        vjp=equation.vjp,
    )
    states = solution.y.T.reshape(len(times.stops), segments, 3)
    return states[times.stop, times.segment], states[-1]


class Term(NamedTuple):
    """A penalty, ready to sum. `weights` hold its weight and the change of units."""

    penalty: Penalty
    nodes: Array
    weights: Array
    times: Times | None

    @classmethod
    def of(
        cls, penalty: Penalty, equation: Equation, segments: int, rng: np.random.Generator | None
    ) -> Term:
        assert penalty.weight is not None
        nodes, weights = quadrature(penalty, equation.span, rng)
        unit = equation.half * (equation.max_speed / equation.half**penalty.order) ** penalty.power
        times = Times.of(nodes, segments) if penalty.across_path else None
        return cls(penalty, nodes, penalty.weight * unit * weights, times)


@dataclass
class Problem:
    """All that the loss reads. Folds, weights and resampled data change only its numbers, so one
    compiled program serves them all."""

    equation: Equation
    s: Array  # the targets' times
    times: Times
    targets: Array
    weights: Array
    spin_weight: float  # for each target
    terms: list[Term]
    start: Array | None  # if it is not trained
    logarithmic: bool
    scale: float  # brings the loss near 1, whatever the units
    xp: Any
    stiffness: float = 0.0  # of the joints between segments

    @classmethod
    def of(cls, settings: Settings, poles: Poles, used: Array, segments: int = 1) -> Problem:
        equation, weights = Equation.of(settings), data_weights(settings, poles, used)
        return cls(
            equation,
            equation.scaled(poles.age),
            Times.of(equation.scaled(poles.age), segments),
            poles.vectors,
            weights,
            (settings.spin_weight or 0.0) * equation.max_speed**2 / len(used),
            [Term.of(penalty, equation, segments, None) for penalty in settings.penalties],
            None if settings.start is None else to_vectors(*settings.start),
            settings.logarithmic,
            1.0 if settings.logarithmic else float(100 / weights.sum()),
            importlib.import_module(NAMESPACES.get(str(settings.vjp), "numpy")),
        )


def data_weights(settings: Settings, poles: Poles, used: Array) -> Array:
    """w times kappa for the poles that are `used`, and 0 for the others."""
    assert settings.span
    (low, high), weights = settings.span, np.zeros(len(used))
    by_time = settings.weighting == "time"
    weights[used] = cell_widths(poles.age[used], low, high) if by_time else 1 / used.sum()
    weighted: Array = weights * poles.precision / (high - low)
    return weighted


def misfit(directions: Array, targets: Array, weights: Array) -> Any:
    # For unit vectors this is 1 - x.y, but it has no cancellation and ignores the solver's drift.
    return np.sum(weights * np.sum((directions - targets) ** 2, axis=1)) / 2


def data_term(parameters: Parameters, problem: Problem, directions: Array) -> Any:
    """The misfit, and a slight cost for spin, with which a path could gyrate after the noise."""
    u = capped(problem.equation.regressor(parameters.regressor, problem.s, np))
    spins = np.sum(u * directions, axis=1)
    missed = misfit(directions, problem.targets, problem.weights)
    return missed + problem.spin_weight * np.sum(spins**2)


def anchored(parameters: Parameters, start: Array | None) -> Parameters:
    if start is None:
        return parameters
    return Parameters(parameters.regressor, np.vstack([start, parameters.starts[1:]]))


def penalty_term(parameters: Parameters, equation: Equation, term: Term, xp: Any) -> Any:
    vectors = penalised(term.penalty, equation.regressor, parameters.regressor, term.nodes)
    if term.times is not None:
        vectors = np.cross(vectors, solve(parameters, equation, term.times, xp)[0])
    return integral(vectors, term.penalty.power, term.weights)


def loss(parameters: Parameters, problem: Problem) -> Any:
    parameters = anchored(parameters, problem.start)
    directions, ends = solve(parameters, problem.equation, problem.times, problem.xp)
    terms = [data_term(parameters, problem, directions)]
    for term in problem.terms:
        terms.append(penalty_term(parameters, problem.equation, term, problem.xp))
    total = 0.0
    for value in terms:
        total += np.log(value + 1e-300) if problem.logarithmic else problem.scale * value
    gaps = ends[:-1] - normalised(parameters.starts[1:])
    return total + problem.stiffness * np.sum(gaps**2)
