"""Derivatives from plain calls of a function at nearby points."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from undertow.backends.protocol import Arrays, Backend, Flat, Linear, adjoint
from undertow.errors import UnsupportedError

SHRINK = 8.0  # from one step to the next that is tried
MOST_STEPS = 24


class _Sampling(Backend):
    @property
    def modes(self) -> tuple[str, ...]:
        return ("forward",)

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        def pull(cotangents: Arrays) -> Arrays:
            # Starting anew shows whether the function has changed since its values were taken.
            return adjoint(self, self.linearize(function, primals)[1], primals)(cotangents)

        return function(*primals), pull


@dataclass(frozen=True)
class FiniteDifferences(_Sampling):
    """Central differences of `order` 2 or 4.

    The step is `step * max(1, |x|)`. By default it suits the dtype, and shrinks where the
    function bends sharply or is undefined within it.
    """

    step: float | None = None
    order: int = 2

    def __post_init__(self) -> None:
        if self.order not in (2, 4):
            raise ValueError(f"order must be 2 or 4, not {self.order!r}")
        if self.step is not None and not 0 < self.step < math.inf:
            raise ValueError(f"step must be a positive number, not {self.step!r}")

    def linearize(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        values = function(*primals)
        return values, lambda tangents: self.slopes(_Line(function, primals, values, tangents))

    def slopes(self, line: _Line) -> Arrays:
        if not line.speed:
            return [np.zeros_like(y) for y in line.values]
        if not math.isfinite(line.speed):
            return [np.full_like(y, np.nan) for y in line.values]
        with np.errstate(all="ignore"):
            if self.step is not None:
                return line.difference(self.step / line.speed, self.order).slopes
            return self._search(line)

    def _search(self, line: _Line) -> Arrays:
        """The first estimate where the function is nearly straight, else the steadiest one."""
        relative = line.epsilon ** (1 / (self.order + 1))
        step = 2.0 ** round(math.log2(relative / line.speed))  # so that x + step rounds less
        shortest = relative / max(line.speed, line.relative_speed) / SHRINK**3
        estimates: list[Arrays] = []
        best, least, failure = 0, math.inf, None
        for attempt in range(MOST_STEPS):
            try:
                slopes, bend = line.difference(step, self.order)
            except (ArithmeticError, ValueError) as error:  # outside the function's domain
                failure = error
            else:
                if not attempt and bend <= 100 * relative:
                    return slopes
                gap = line.gap(estimates[-1], slopes, step) if estimates else math.inf
                if gap < least:
                    best, least = len(estimates) - 1, gap
                estimates.append(slopes)
                if least <= 64 * math.sqrt(line.epsilon) or least < min(gap, 0.01):
                    break
            if (step := step / SHRINK) < shortest:
                break
        if failure is not None and not estimates:
            raise failure
        return estimates[best]


class _Estimate(NamedTuple):
    slopes: Arrays
    bend: float  # the second difference over the first


class _Line:
    """A function along one direction."""

    def __init__(self, function: Flat, primals: Arrays, values: Arrays, tangents: Arrays) -> None:
        self.function, self.primals = function, primals
        self.values, self.tangents = values, tangents
        self.moving = [(x, v) for x, v in zip(primals, tangents) if v.any()]
        self.speed = _largest([np.abs(v) / np.fmax(np.abs(x), 1) for x, v in self.moving])
        arrays = [*values, *(x for x, _ in self.moving)]
        self.epsilon = max([float(np.finfo(x.dtype).eps) for x in arrays], default=1.0)

    @property
    def relative_speed(self) -> float:
        return _largest([np.abs(v[x != 0] / x[x != 0]) for x, v in self.moving])

    def at(self, step: complex) -> Arrays:
        return self.function(*(x + step * v for x, v in zip(self.primals, self.tangents)))

    def difference(self, step: float, order: int = 2) -> _Estimate:
        ahead, behind = self.at(step), self.at(-step)
        slopes = [(a - b) / (2 * step) for a, b in zip(ahead, behind)]
        bends = [
            self._ratio(a + b - 2 * y, a - b, y) for a, b, y in zip(ahead, behind, self.values)
        ]
        if order == 4:
            slopes = [(4 * a - b) / 3 for a, b in zip(slopes, self.difference(2 * step).slopes)]
        are_finite = all(np.isfinite(s[np.isfinite(y)]).all() for s, y in zip(slopes, self.values))
        return _Estimate(slopes, max(bends, default=0.0) if are_finite else math.inf)

    def gap(self, first: Arrays, second: Arrays, step: float) -> float:
        """The relative difference of two estimates, beyond what rounding at this step explains."""
        trios = zip(first, second, self.values)
        return max([self._ratio((a - b) * step, a * step, y) for a, b, y in trios], default=0.0)

    def _ratio(self, small: np.ndarray, large: np.ndarray, values: np.ndarray) -> float:
        counts = np.isfinite(values)
        excess = _largest([(np.abs(small) - 8 * self.epsilon * np.abs(values))[counts]])
        size = _largest([np.abs(large)[counts]])
        return 0.0 if excess == 0 else excess / size if size > 0 and excess < math.inf else math.inf


def _largest(arrays: Arrays) -> float:
    return float(np.array([x.max(initial=0.0) for x in arrays]).max(initial=0.0))


@dataclass(frozen=True)
class ComplexStep(_Sampling):
    """Im f(x + ihv) / h, which is exact to rounding if `f` is real and analytic.

    Code such as `abs` gives a wrong slope and no error. With `check`, finite differences are
    taken too, and a derivative that they contradict is refused.
    """

    check: bool = True

    @property
    def unsupported(self) -> frozenset[str]:
        return frozenset(["complex"])

    @property
    def tolerance(self) -> float:
        return 1e-12

    def linearize(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        values = function(*primals)
        return values, self._pushing(function, primals, values, self.check)

    def pullback(self, function: Flat, primals: Arrays) -> tuple[Arrays, Linear]:
        def pull(cotangents: Arrays) -> Arrays:
            values = function(*primals)
            if self.check:  # one random direction does for all
                rng = np.random.default_rng(0)
                along = [np.asarray(rng.uniform(0.5, 1.5, x.shape), x.dtype) for x in primals]
                self._pushing(function, primals, values, True)(along)
            push = self._pushing(function, primals, values, False)
            return adjoint(self, push, primals)(cotangents)

        return function(*primals), pull

    def _pushing(self, function: Flat, primals: Arrays, values: Arrays, check: bool) -> Linear:
        def push(tangents: Arrays) -> Arrays:
            line = _Line(function, primals, values, tangents)
            if not 0 < line.speed < math.inf:
                return FiniteDifferences().slopes(line)
            step = line.epsilon**2 / line.speed
            slopes = [y.imag / step for y in _in_complex(functools.partial(line.at, step * 1j))]
            if check and _is_contradicted(line, slopes):
                raise UnsupportedError(
                    "the complex step and finite differences disagree, so this function is not "
                    "analytic as it is written (abs, norm, conj, real, vdot and std are not)",
                    'use backend="finite", or write abs(x) as x * np.sign(x.real)',
                )
            return slopes

        return push


def _in_complex(evaluate: Callable[[], Arrays]) -> Arrays:
    try:
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            return evaluate()
    except (TypeError, np.exceptions.ComplexWarning) as error:
        raise UnsupportedError(
            f"the complex step needs a function that keeps complex numbers whole ({error})",
            'use backend="finite", or give work arrays the dtype of the arguments',
        ) from error


def _is_contradicted(line: _Line, slopes: Arrays) -> bool:
    """Only if two steps agree with each other far better than with the slopes."""
    step = line.epsilon ** (1 / 3) / line.speed
    try:
        with np.errstate(all="ignore"):
            first, bend = line.difference(step)
            miss = line.gap(first, slopes, step)
            if not 64 * math.sqrt(line.epsilon) < miss < math.inf or not bend < 0.1 * miss:
                return False
            second = line.difference(step / 3).slopes
            pairs = list(zip(first, second, slopes))
            spread = _largest([np.abs(a - b) for a, b, _ in pairs])
            return spread < 0.01 * _largest([np.abs(a - c) for a, _, c in pairs])
    except (ArithmeticError, ValueError):  # outside the function's domain
        return False
