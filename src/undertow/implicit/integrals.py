"""The callees through which an integral is differentiated.

Each is a term of value zero, to be added to SciPy's result. Only its derivatives do any work.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.integrate import quad

from undertow.errors import Location, SolveError, UnsupportedError
from undertow.implicit.closures import plain_operands
from undertow.implicit.jumps import MOVING_JUMP, jumps
from undertow.implicit.running import Filler, Settings
from undertow.operators.callee import Callee
from undertow.transforms import derivatives

TOLERANCE = 1.49e-8  # quad's own
NUDGE = 1e-6  # relative, to see whether a jump moves
LEAST_LIMIT = 200  # subintervals: a derivative is rougher than its function


def is_sound(result: Sequence[Any], scale: float) -> bool:
    """Of `quad` with `full_output`. It may complain only that there were no more digits."""
    is_rounding = len(result) > 3 and "roundoff" in result[3].lower()
    return len(result) == 3 or (is_rounding and result[1] <= TOLERANCE * scale)


class Integrator:
    """Integrates each component of a vector to the tolerance. They share their evaluations."""

    def __init__(
        self, integrand: Callable[[float], Any], options: Settings, location: Location | None
    ) -> None:
        self.integrand, self.location = functools.cache(integrand), location
        self.options = {**options, "limit": max(options.get("limit", 0), LEAST_LIMIT)}

    def fill(self, result: Any, key: Any) -> None:
        """With the integral of `integrand(x)[key]`."""
        for index in np.ndindex(result.shape):
            result[index] = self._integral(key, index)

    def _integral(self, key: Any, index: tuple[int, ...]) -> float:
        integrand, largest = self.integrand, 0.0

        def sample(x: float) -> float:
            nonlocal largest
            value = integrand(x)[key][index] if index else integrand(x)[key]
            largest = abs(value) if abs(value) > largest else largest
            return value  # type: ignore[no-any-return]

        # An absolute tolerance that suits the value may hide a small derivative altogether.
        options, epsabs = self.options, self.options.get("epsabs", TOLERANCE)
        result = quad(sample, **options, full_output=1)
        if 0 < largest < 1 and result[1] > epsabs * largest and epsabs > 0:
            closer = quad(sample, **{**options, "epsabs": epsabs * largest}, full_output=1)
            result = closer if len(closer) == 3 else result
        width = abs(options["b"] - options["a"])
        scale = abs(result[0]) + (1e-3 * largest * width if np.isfinite(width) else 0)
        if not is_sound(result, scale):
            message = " ".join(result[3].split())
            raise SolveError(
                f"quad did not converge on the integrand's derivative. {message}",
                "remove the singularity by a change of variable, or raise `limit`",
                self.location,
            )
        return float(result[0])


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

    integrand: Callee | None  # what `inner` is a derivative of, if that may have jumps
    moving_points: tuple[bool, ...]  # a jump at one of these has a term of its own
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
            options, own = self.fill(iter(given)), given[self.option_count :]
            before, after = own[: self.position], own[self.position :]
            if self.integrand is not None:
                self._refuse_moving_jumps(self.integrand, before, options)
            run, derivative, count = self.inner.executable.run, self.inner.derivative, len(results)
            integrator = Integrator(
                lambda x: run(derivative, [*before, x, *after])[-count:], options, self.location
            )
            for k, result in enumerate(results):
                integrator.fill(result, k)
        return self._returned(results)

    def _refuse_moving_jumps(
        self, integrand: Callee, operands: list[Any], options: Settings
    ) -> None:
        run = integrand.executable.compiled(derivatives.value)
        samples: dict[float, float] = {}

        def f(x: float, given: Sequence[Any] = operands) -> Any:
            return run(*given, x)[0]

        quad(lambda x: samples.setdefault(x, f(x)), **options, full_output=1)
        points = [options["points"][k] for k, moves in enumerate(self.moving_points) if moves]
        for low, high in jumps(f, samples, points):
            for size in (NUDGE, -NUDGE):
                moved = [
                    _nudged(x, size, k) if k in self.varied else x for k, x in enumerate(operands)
                ]
                if max(abs(f(x, moved) - f(x)) for x in (low, high)) > abs(f(high) - f(low)) / 2:
                    raise SolveError(MOVING_JUMP[0].format(low), MOVING_JUMP[1], self.location)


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
