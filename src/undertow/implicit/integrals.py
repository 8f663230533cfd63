"""The callees through which an integral is differentiated.

Each is a term of value zero, to be added to SciPy's result. Only its derivatives do any work.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.integrate import quad

from undertow.errors import CheckFailed, Location, SolveError, UnsupportedError
from undertow.implicit.closures import plain_operands
from undertow.implicit.jumps import MOVING_JUMP, MOVING_SINGULARITY, NODES, Survey
from undertow.implicit.running import Filler, Settings
from undertow.operators.callee import Callee
from undertow.transforms import derivatives

TOLERANCE = 1.49e-8  # quad's own
NUDGE = 1e-6  # relative, to see whether a jump moves
LEAST_LIMIT = 200  # subintervals: a derivative is rougher than its function
_ALGEBRAIC = "alg", "alg-loga", "alg-logb", "alg-log"


def is_sound(result: Sequence[Any], scale: float) -> bool:
    """Of `quad` with `full_output`. It may complain only that there were no more digits."""
    is_rounding = len(result) > 3 and "roundoff" in result[3].lower()
    return len(result) == 3 or (is_rounding and result[1] <= TOLERANCE * scale)


class Integrator:
    """Integrates each component of a vector to the tolerance. They share their evaluations.

    `survey()` is of the function that it is a derivative of, and `is_plain` says that quad took
    that in one piece.
    """

    def __init__(
        self,
        integrand: Callable[[float], Any],
        options: Settings,
        survey: Callable[[], Survey],
        is_plain: bool,
        location: Location | None,
    ) -> None:
        self.integrand, self.location = integrand, location
        self.evaluations: dict[float, Any] = {}
        self.options = {**options, "limit": max(options.get("limit", 0), LEAST_LIMIT)}
        self.survey, self.is_plain = survey, is_plain

    def fill(self, result: Any, key: Any) -> None:
        """With the integral of `integrand(x)[key]`."""
        for index in np.ndindex(result.shape):
            result[index] = self._integral(key, index)

    def _integral(self, key: Any, index: tuple[int, ...]) -> float:
        integrand, evaluations = self.integrand, self.evaluations
        seen: dict[float, float] = {}

        def sample(x: float) -> float:
            if (vector := evaluations.get(x)) is None:
                vector = evaluations[x] = integrand(x)
            seen[x] = value = vector[key][index] if index else vector[key]
            return value  # type: ignore[no-any-return]

        options, epsabs = self.options, self.options.get("epsabs", TOLERANCE)
        pieces, results = [(sample, options)], [quad(sample, **options, full_output=1)]
        if (len(seen) > NODES or not self.is_plain) and (cuts := self.survey().cuts(seen)):
            pieces = _divided(sample, options, cuts)
            results = [quad(f, **own, full_output=1) for f, own in pieces]
        # An absolute tolerance that suits the value may hide a small derivative altogether.
        largest = max([0.0, *map(abs, seen.values())])
        for k, (f, own) in enumerate(pieces):
            if 0 < largest < 1 and results[k][1] > epsabs * largest and epsabs > 0:
                closer = quad(f, **{**own, "epsabs": epsabs * largest}, full_output=1)
                results[k] = closer if len(closer) == 3 else results[k]
        total, width = sum(result[0] for result in results), abs(options["b"] - options["a"])
        scale = abs(total) + (1e-3 * largest * width if math.isfinite(width) else 0)
        for result in results:
            if not is_sound(result, scale):
                message = " ".join(result[3].split())
                raise SolveError(
                    f"quad did not converge on the integrand's derivative. {message}",
                    "remove the singularity by a change of variable, or raise `limit`",
                    self.location,
                )
        return float(total)


def _divided(f: Any, options: Settings, cuts: list[float]) -> list[tuple[Any, Settings]]:
    """Integrals that add up to this one. Unlike `points`, they suit any limits and weight."""
    a, b, weight = options["a"], options["b"], options.get("weight") or ""
    low, high = min(a, b), max(a, b)
    ends = [low, *(x for x in cuts if low < x < high), high]

    def piece(start: float, end: float) -> tuple[Any, Settings]:
        own = {**options, "a": start, "b": end} if a < b else {**options, "a": end, "b": start}
        if not weight.startswith("alg"):
            return f, own
        # quad would measure this weight from the piece's ends, which is right only for the outer.
        powers = options["wvar"]
        logs = weight in ("alg-loga", "alg-log"), weight in ("alg-logb", "alg-log")
        kept = start == low, end == high
        own["wvar"] = powers[0] * kept[0], powers[1] * kept[1]
        own["weight"] = _ALGEBRAIC[(logs[0] and kept[0]) + 2 * (logs[1] and kept[1])]

        def factor(side: int, distance: float) -> Any:
            if kept[side]:
                return 1.0
            return distance ** powers[side] * (math.log(distance) if logs[side] else 1.0)

        return lambda x: f(x) * factor(0, x - low) * factor(1, high - x), own

    return list(itertools.starmap(piece, itertools.pairwise(ends)))


@dataclass(frozen=True, kw_only=True, repr=False)
class _Term:
    """A callee whose derivatives are those of `inner`, put through the same treatment."""

    inner: Callee
    resembled: tuple[int, ...] = ()  # the operands that the results are like, if not one number
    seeded: tuple[int, ...] = ()  # those that the latest derivative is taken by

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of quad>"

    @property
    def types(self) -> Sequence[Any]:
        return self.inner.types

    @property
    def adjoint(self) -> Self:
        return replace(self, inner=self.inner.adjoint, resembled=self.seeded)

    def _derived(self, active: tuple[bool, ...], own: tuple[bool, ...]) -> Self:
        seeded = tuple(k for k, is_active in enumerate(active) if is_active)
        return replace(self, inner=self.inner.tangent(own), seeded=seeded)

    def _zeros(self, operands: Sequence[Any]) -> list[Any]:
        return [np.zeros_like(operands[k]) for k in self.resembled] or [np.zeros(())]

    def _returned(self, arrays: list[Any]) -> Any:
        results = [x if type.is_array else x[()] for x, type in zip(arrays, self.types)]
        return results if len(results) > 1 else results[0]


@dataclass(frozen=True, kw_only=True, repr=False)
class UnderTheSign(_Term):
    """The operands are quad's options, then those of the integrand without its variable."""

    integrand: Callee  # what `inner` is a derivative of
    may_jump: bool
    moving: tuple[bool, ...]  # for the limits and then the points, which have terms of their own
    fill: Filler
    option_count: int
    position: int  # of the variable, among the integrand's parameters
    location: Location | None
    varied: frozenset[int] = frozenset()  # the integrand's operands that any derivative is by

    def tangent(self, active: tuple[bool, ...]) -> UnderTheSign:
        if any(active[: self.option_count]):
            raise refusal_of_weight(self.location)
        own = active[self.option_count :]
        derived = self._derived(active, (*own[: self.position], False, *own[self.position :]))
        return replace(derived, varied=self.varied | {k for k in range(self.position) if own[k]})

    def __call__(self, *operands: Any) -> Any:
        results = self._zeros(operands)
        if self.seeded:
            given = plain_operands(operands)
            (options, is_plain), own = self.fill(iter(given)), given[self.option_count :]
            before, after = own[: self.position], own[self.position :]
            survey = _once(lambda: self._survey(before, options))
            if self.may_jump or not is_plain:
                survey()
            executable, derivative = self.inner.executable, self.inner.derivative

            def slopes(x: float) -> Any:
                try:
                    return executable.compiled(derivative)(*before, x, *after)
                except CheckFailed:  # `run` is slower, but knows what to do about a NaN
                    return executable.run(derivative, [*before, x, *after])

            integrator = Integrator(slopes, options, survey, is_plain, self.location)
            for k, result in enumerate(results, -len(results)):
                integrator.fill(result, k)
        return self._returned(results)

    def _survey(self, operands: list[Any], options: Settings) -> Survey:
        """Refuses the jumps and singularities that move."""
        run = self.integrand.executable.compiled(derivatives.value)
        samples: dict[float, float] = {}
        bound = functools.partial(run, *operands)

        def f(x: float, given: Sequence[Any] = operands) -> Any:
            try:
                return run(*given, x)[0]
            except CheckFailed:  # outside its domain, where quad did not go
                return math.nan

        def moves(near: float, far: float) -> bool:
            for size in (NUDGE, -NUDGE):
                moved = [
                    _nudged(x, size, k) if k in self.varied else x for k, x in enumerate(operands)
                ]
                if any(abs(f(x, moved) - f(x)) > abs(f(far) - f(near)) / 2 for x in (near, far)):
                    return True
            return False

        quad(lambda x: samples.setdefault(x, bound(x)[0]), **options, full_output=1)
        points = [] if options.get("points") is None else list(options["points"])
        survey = Survey(f, samples, list(itertools.compress(points, self.moving[2:])))
        limits = itertools.compress((options["a"], options["b"]), self.moving)
        for (cause, fix), places in (
            (MOVING_SINGULARITY, survey.singularities([*limits, *points])),
            (MOVING_JUMP, survey.jumps),
        ):
            for near, far in places:
                if moves(near, far):
                    raise SolveError(cause.format(near), fix, self.location)
        return survey


def _once(make: Callable[[], Survey]) -> Callable[[], Survey]:
    """`functools.cache` takes as long to set up as a small integral does."""
    made: list[Survey] = []

    def get() -> Survey:
        made[:] = made or [make()]
        return made[0]

    return get


def _nudged(x: Any, size: float, seed: int) -> Any:
    factors = np.random.default_rng(seed).uniform(1, 2, np.shape(x))
    moved = x + size * factors * np.where(x == 0, 1, x)
    return np.asarray(moved, x.dtype) if isinstance(x, np.ndarray) else float(moved)


def refusal_of_weight(location: Location | None) -> UnsupportedError:
    return UnsupportedError(
        "quad with `weight` has no derivative by its limits or by `wvar`",
        "multiply the integrand by the weight instead",
        location,
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class AtAnEdge(_Term):
    """What a moving limit adds. The integrand is not evaluated there unless the limit moves."""

    position: int  # of the limit, among the operands
    moves: bool = False

    def tangent(self, active: tuple[bool, ...]) -> AtAnEdge:
        return replace(self._derived(active, active), moves=self.moves or active[self.position])

    def __call__(self, *operands: Any) -> Any:
        if self.moves and np.isfinite(operands[self.position]):
            return self.inner(*plain_operands(operands))
        return self._returned(self._zeros(operands))
