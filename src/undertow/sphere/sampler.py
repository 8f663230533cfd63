"""A Gibbs sampler for a spline in the plane, its smoothness, and the errors of its points.

The velocity is a Gaussian process, whose kind, memory and size are unknown, plus a few jumps at
unknown times. A point's error has Student's distribution, with the variance that it claims times a
factor, plus a term that all points share. Its time is uniform between its bounds. Lengths are in
radians, and time runs from -1 to 1.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import solve_triangular
from scipy.special import erf

from undertow.sphere.geometry import Array

# The mean square displacement in r memories, where the velocity's correlation is exp(-r),
# (1 + r) exp(-r) or exp(-r²). The first is rough, and the last is smooth throughout.
KINDS: tuple[Callable[[Array], Array], ...] = (
    lambda r: 2 * (r + np.expm1(-r)),
    lambda r: 2 * (2 * r + 3 * np.expm1(-r) + r * np.exp(-r)),
    lambda r: np.sqrt(np.pi) * r * erf(r) + np.expm1(-(r**2)),
)
MEMORIES = np.geomspace(1 / 32, 8, 12)
LOG_SIZES = np.linspace(-4, 4, 41)  # of the velocity, relative to the first guess
JUMP_SIZES = (0.7, 2.0)  # likewise
MOST_JUMPS = 12
FREEDOMS = np.array([3, 4, 6, 10, 20, 100])
USUAL_ERROR = 0.05  # the prior's scale where no errors are claimed
TIGHTEST = 1e-5  # the standard error of a pinned point, and the least shared error
SWEEPS_PER_PRIOR = 10  # weighing every prior costs as much as this many sweeps


class Points(NamedTuple):
    times: Array
    bounds: Array  # the earliest and the latest time of each, in two rows
    variances: Array  # as claimed, in each direction
    is_pinned: Array


class Sweep(NamedTuple):
    control: Array  # the spline's control points
    size: float  # the velocity's standard deviation in each direction
    residuals: Array
    weights: Array  # the precision of each point


class Evidence(NamedTuple):
    """The log likelihood of control points c, as pull.c - c.precision.c / 2 in each direction.

    A `factor` stands for the prior in which c is that matrix times white noise.
    """

    precision: Array
    pull: Array

    def on(self, factor: Array) -> Evidence:
        """The same, for the noise."""
        return Evidence(factor.T @ self.precision @ factor, factor.T @ self.pull)

    def less(self, factor: Array) -> Evidence:
        """What is left for another term of c, with this one integrated out."""
        whitened = self._whitened(factor)
        shared = whitened @ self.precision
        return Evidence(
            self.precision - shared.T @ shared, self.pull - shared.T @ whitened @ self.pull
        )

    def draw(self, factor: Array, rng: np.random.Generator) -> Array:
        whitened = self._whitened(factor)
        control: Array = whitened.T @ (whitened @ self.pull + rng.normal(size=(len(whitened), 2)))
        return control

    def _whitened(self, factor: Array) -> Array:
        """W such that W.T @ W is the covariance of c, given the data."""
        matrix = self.on(factor).precision
        root = np.linalg.cholesky(matrix + (1 + 1e-14 * np.trace(matrix)) * np.eye(len(matrix)))
        whitened: Array = solve_triangular(root, factor.T, lower=True)
        return whitened


@dataclass
class Sampler:
    knots: Array
    points: Points
    speed: float  # the first guess
    rng: np.random.Generator

    def __post_init__(self) -> None:
        lags = np.abs(np.subtract.outer(*[control_times(self.knots)] * 2))
        self.factors = [_factor(m**2 * kind(lags / m)) for kind in KINDS for m in MEMORIES]
        # A column for each possible jump, which puts a corner in the spline. The first is no jump.
        corners = [self.speed * size * lags[:, 1:-1] / 2 for size in JUMP_SIZES]
        self.corners = np.column_stack([np.zeros(len(lags)), *corners])
        widths = np.tile(np.diag(lags, 2), len(JUMP_SIZES))
        self.chances = widths / widths.sum()
        self.jumps = np.zeros(MOST_JUMPS, dtype=int)
        self.times = self.points.times.copy()
        self.has_loose_times = np.ptp(self.points.bounds, axis=0).any()
        self.typical = float(np.median(self.points.variances)) ** 0.5 or USUAL_ERROR
        self.scatter = np.array([0.3, np.log(self.typical)])  # logarithms: factor, shared
        self.freedom = FREEDOMS[2]
        self.weights = 1 / self._variances(self.scatter)

    def run(self, flat: Array, sweeps: int, steady: bool = False) -> list[Sweep]:
        """Continue the chain, for points at `flat`. If `steady`, jumps must explain the bends."""
        factors = self.factors[-1:] if steady else self.factors
        done, basis = [], self._basis(self.times)
        for sweep in range(sweeps):
            # The spline's level has a flat prior, which centring integrates out.
            total = self.weights.sum()
            mean_basis, mean = self.weights @ basis / total, self.weights @ flat / total
            weighted = (basis - mean_basis).T * self.weights
            data = Evidence(weighted @ (basis - mean_basis), weighted @ (flat - mean))
            if sweep % SWEEPS_PER_PRIOR == 0:
                factor, size = self._draw_prior(factors, data.less(self.corners[:, self.jumps]))
            self._draw_jumps(data.less(size * factor).on(self.corners))
            control = data.draw(np.hstack([size * factor, self.corners[:, self.jumps]]), self.rng)
            control += mean - mean_basis @ control + self.rng.normal(0, total**-0.5, 2)
            if self.has_loose_times:
                self._draw_times(BSpline(self.knots, control, 3), flat)
                basis = self._basis(self.times)
            residuals = flat - basis @ control
            self._draw_errors(np.sum(residuals**2, axis=1))
            done.append(Sweep(control, size, residuals, self.weights))
        return done

    def _basis(self, times: Array) -> Array:
        basis: Array = BSpline(self.knots, np.eye(len(self.knots) - 4), 3)(times)
        return basis

    def _draw_prior(self, factors: list[Array], data: Evidence) -> tuple[Array, float]:
        """A kind, memory and size, by their evidence with the spline integrated out."""
        sizes, evidence = self.speed * np.exp(LOG_SIZES), []
        for factor in factors:
            precision, pull = data.on(factor)
            values, vectors = np.linalg.eigh(precision)
            gains = 1 + np.outer(sizes**2, np.maximum(values, 1e-14 * values[-1]))
            squares = np.sum((vectors.T @ pull) ** 2, axis=1)
            evidence.append(sizes**2 * (squares / gains).sum(1) / 2 - np.log(gains).sum(1))
        which, size = divmod(self._choose(np.array(evidence) - LOG_SIZES**2 / 2), len(sizes))
        return factors[which], float(sizes[size])

    def _draw_jumps(self, data: Evidence) -> None:
        """Move, add or remove some jumps. `data` is on the columns of `corners`."""
        for slot in self.rng.integers(MOST_JUMPS, size=3):
            self.jumps[slot] = 0
            others = self.jumps[self.jumps > 0]
            inverse = np.linalg.inv(data.precision[np.ix_(others, others)] + np.eye(len(others)))
            shared = data.precision[:, others]
            left = np.diag(data.precision) - np.sum(shared @ inverse * shared, axis=1)
            gains = 1 + np.maximum(left, 0)
            pull = data.pull - shared @ inverse @ data.pull[others]
            # Any number of jumps is as likely as any other, before the data are seen.
            prior = np.append(MOST_JUMPS - len(others), (1 + len(others)) * self.chances)
            self.jumps[slot] = self._choose(np.sum(pull**2, 1) / gains / 2 + np.log(prior / gains))

    def _draw_times(self, spline: BSpline, flat: Array) -> None:
        variances = self._variances(self.scatter)

        def fitness(times: Array) -> Array:
            return _student(np.sum((flat - spline(times)) ** 2, axis=1), variances, self.freedom)

        for _ in range(2):
            proposed = self.rng.uniform(self.points.bounds[0], self.points.bounds[1], len(flat))
            gain = fitness(proposed) - fitness(self.times)
            is_accepted = gain > -self.rng.exponential(size=len(gain))
            self.times = np.where(is_accepted, proposed, self.times)

    def _draw_errors(self, squares: Array) -> None:
        """The scatter and its tails, and then each point's weight."""
        free = ~self.points.is_pinned

        def fitness(scatter: Array) -> float:
            factor, shared = scatter
            if factor < 0 or not np.log(TIGHTEST) < shared < 0:
                return -np.inf
            prior = -factor - np.log(np.cosh(shared - np.log(self.typical)))  # Pareto, half-Cauchy
            likelihood = _student(squares, self._variances(scatter), self.freedom)[free].sum()
            return float(likelihood + prior)

        current = fitness(self.scatter)
        for step in np.array([2, 2, 6]) / np.sqrt(len(squares)):
            proposed = self.scatter + step * self.rng.normal(size=2)
            if (value := fitness(proposed)) - current > -self.rng.exponential():
                self.scatter, current = proposed, value
        variances = self._variances(self.scatter)
        tails = _student(squares[free], variances[free], FREEDOMS[:, None]).sum(axis=1)
        self.freedom = freedom = FREEDOMS[self._choose(tails)]
        trust = self.rng.gamma(freedom / 2 + 1, 2 / (freedom + squares / variances))
        self.weights = np.where(free, trust, 1) / variances

    def _variances(self, scatter: Array) -> Array:
        variances = np.exp(scatter[0]) * self.points.variances + np.exp(2 * scatter[1])
        return np.where(self.points.is_pinned, TIGHTEST**2, variances)

    def _choose(self, log_odds: Array) -> int:
        return int(np.argmax(log_odds + self.rng.gumbel(size=log_odds.shape)))


def control_times(knots: Array) -> Array:
    """Greville's abscissae: the time to which each control point of a cubic spline belongs."""
    times: Array = (knots[1:-3] + knots[2:-2] + knots[3:-1]) / 3
    return times


def _factor(displacements: Array) -> Array:
    """F such that F times white noise has these mean square displacements."""
    centring = np.eye(len(displacements)) - 1 / len(displacements)
    values, vectors = np.linalg.eigh(-centring @ displacements @ centring / 2)
    kept = values > 1e-12 * values[-1]
    factor: Array = vectors[:, kept] * np.sqrt(values[kept])
    return factor


def _student(squares: Array, variances: Array, freedom: Array) -> Array:
    """The log density of Student's distribution in the plane, less a constant."""
    tails = (freedom / 2 + 1) * np.log1p(squares / (freedom * variances))
    density: Array = -np.log(variances) - tails
    return density
