"""Derivatives from plain calls of a function at nearby points."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.protocol import Arrays, Backend, Flat, Linear, adjoint
from undertow.backends.tools import Shared
from undertow.errors import UnsupportedError

SHRINK = 8.0  # from one step to the next that is tried
MOST_STEPS = 100
STRETCHES = 8  # over which the complex step is checked, each a third of the one before
CONFIRMATIONS = 3  # of a miss, by later stretches
ROUGH = 0.01  # a bend, or a gap between estimates, above which a slope means little


def nearby(x: Any) -> Any:
    """A point with no pattern, where a function's value shows state that it may hide at `x`."""
    shift = np.random.default_rng(0).uniform(0.01, 0.02, np.shape(x))
    return np.asarray(x + shift * np.fmax(np.abs(x), 1), np.result_type(x))


def is_round(x: Any) -> bool:
    """Whether these are all whole numbers, as at zero or the identity, where terms drop out."""
    x = np.asarray(x)
    return x.size > 0 and all(np.array_equal(y, np.rint(y)) for y in (x.flat[0], x))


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
            return line.search(self.order).slopes


class _Estimate(NamedTuple):
    step: float
    slopes: Arrays
    curves: list[float]  # for each value, the second difference that rounding does not explain
    bends: list[float]  # that over the first difference

    @property
    def bend(self) -> float:
        return max(self.bends, default=0.0)


class _Line:
    """A function along one direction."""

    def __init__(self, function: Flat, primals: Arrays, values: Arrays, tangents: Arrays) -> None:
        self.function, self.primals = function, primals
        self.values, self.tangents = values, tangents
        self.moving = [(x, v) for x, v in zip(primals, tangents) if v.any()]
        self.speed = _largest([np.abs(v) / np.fmax(np.abs(x), 1) for x, v in self.moving])
        arrays = [*values, *(x for x, _ in self.moving)]
        narrowest = max(
            [np.finfo(x.dtype) for x in arrays] or [np.finfo(float)], key=lambda x: x.eps
        )
        self.epsilon, self.tiny = float(narrowest.eps), float(narrowest.tiny)

    @functools.cached_property
    def relative_speed(self) -> float:
        """Like `speed`, but for numbers below 1 too it is relative to their size."""
        with np.errstate(all="ignore"):
            ratios = [np.abs(v / x)[np.abs(x) > 0] for x, v in self.moving]
        return max(self.speed, _largest(ratios))

    def at(self, step: complex) -> Arrays:
        return self.function(*(x + step * v for x, v in zip(self.primals, self.tangents)))

    def _at_real(self, step: float) -> Arrays:
        """Python's `x ** 0.5` turns complex where NumPy's is NaN."""
        return [
            np.where(a.imag == 0, a.real, np.nan) if a.dtype.kind == "c" != y.dtype.kind else a
            for a, y in zip(self.at(step), self.values)
        ]

    def difference(self, step: float, order: int = 2) -> _Estimate:
        ahead, behind = self._at_real(step), self._at_real(-step)
        slopes = [(a - b) / (2 * step) for a, b in zip(ahead, behind)]
        if order == 4:
            slopes = [(4 * a - b) / 3 for a, b in zip(slopes, self.difference(2 * step).slopes)]
        curves, bends = [], []
        for a, b, y, slope in zip(ahead, behind, self.values, slopes):
            curves.append(self._excess(a + b - 2 * y, y))
            is_finite = np.isfinite(slope[np.isfinite(y)]).all()
            bends.append(_ratio(curves[-1], a - b, y) if is_finite else math.inf)
        return _Estimate(step, slopes, curves, bends)

    def search(self, order: int = 2) -> _Estimate:
        """The first estimate where the function is nearly straight, else the steadiest one."""
        relative = self.epsilon ** (1 / (order + 1))
        step = 2.0 ** round(math.log2(relative / self.speed))  # so that x + step rounds less
        estimates: list[_Estimate] = []
        close, best, least, failure = 64 * math.sqrt(self.epsilon), 0, math.inf, None
        for attempt in range(MOST_STEPS):
            try:
                now = self.difference(step, order)
            except (ArithmeticError, ValueError) as error:  # outside the function's domain
                failure = error
            else:
                if not attempt and now.bend <= 100 * relative:
                    return now
                estimates.append(now)
                if len(estimates) > 1:
                    is_smooth, is_lost = self._judge(estimates[-2], now)
                    gap = self.gap(estimates[-2].slopes, now.slopes, step)
                    # Two steps that both straddle a kink or a narrow peak agree, and are wrong.
                    gap = gap if is_smooth else ROUGH + max(gap, close)
                    if gap < least:
                        best, least = len(estimates) - 2, gap
                    if is_lost or least <= close or least < min(gap, ROUGH):
                        break
            if (step := step / SHRINK) < relative / self.relative_speed / SHRINK**3:
                break
        if failure is not None and not estimates:
            raise failure
        return estimates[best]

    def _judge(self, before: _Estimate, now: _Estimate) -> tuple[bool, bool]:
        """Whether each sharp bend shrinks as a smooth one does, and whether rounding hides that."""
        is_smooth, is_lost = True, False
        for y, bend, wide, narrow in zip(self.values, before.bends, before.curves, now.curves):
            if bend > ROUGH:
                smooth = 2 * wide / SHRINK**2
                is_lost |= smooth < 8 * self.epsilon * _largest([np.abs(y)[np.isfinite(y)]])
                is_smooth &= narrow <= smooth
        return is_smooth and not is_lost, is_lost

    def gap(self, first: Arrays, second: Arrays, step: float) -> float:
        """The relative difference of two estimates, beyond what rounding at this step explains."""
        trios = zip(first, second, self.values)
        gaps = [_ratio(self._excess((a - b) * step, y), a * step, y) for a, b, y in trios]
        return max(gaps, default=0.0)

    def _excess(self, difference: np.ndarray, values: np.ndarray) -> float:
        rounding = 8 * self.epsilon * np.abs(values)
        return _largest([(np.abs(difference) - rounding)[np.isfinite(values)]])


def _ratio(excess: float, whole: np.ndarray, values: np.ndarray) -> float:
    if excess == 0:
        return 0.0
    size = _largest([np.abs(whole)[np.isfinite(values)]])
    return excess / size if size > 0 and excess < math.inf else math.inf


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
            # Far below the smallest number that moves, yet far above underflow.
            step = min(line.epsilon**2 / line.speed, line.epsilon / line.relative_speed)
            step = max(step, line.tiny**0.5 / line.speed)
            slopes = [y.imag / step for y in _in_complex(functools.partial(line.at, step * 1j))]
            if check and values and _is_wrong(line, slopes, step):
                raise UnsupportedError(
                    "the complex step and finite differences disagree, so this function is not "
                    "analytic as it is written (abs, norm, conj, real, vdot and std are not)",
                    'use backend="finite", or write abs(x) as x * np.sign(x.real)',
                )
            return slopes

        return push


_losing_parts_raises = Shared(
    functools.partial(
        warnings.catch_warnings, action="error", category=np.exceptions.ComplexWarning
    )
)


def _in_complex(evaluate: Callable[[], Arrays]) -> Arrays:
    try:
        with _losing_parts_raises:
            return evaluate()
    except (TypeError, np.exceptions.ComplexWarning) as error:
        raise UnsupportedError(
            f"the complex step needs a function that keeps complex numbers whole ({error})",
            'use backend="finite", or give work arrays the dtype of the arguments',
        ) from error


@np.errstate(all="ignore")
def _is_wrong(line: _Line, slopes: Arrays, imaginary: float) -> bool:
    """Right slopes add up to the change in the values, over a stretch far wider than a step.

    So this sees a wrong term that differences at the point would take for their own error.
    """
    sizes = _joined([np.abs(y) / line.speed for y in slopes]) + np.abs(_joined(line.values))
    rounding, width = 64 * line.epsilon * sizes, line.epsilon ** (1 / 6) / line.speed

    def sample(t: float) -> Arrays:
        """The values and the slopes there. NaN outside the function's domain."""
        try:
            y = _joined(_in_complex(functools.partial(line.at, t + imaginary * 1j)))
        except (ArithmeticError, ValueError, LookupError, UnsupportedError):
            return [sizes * np.nan] * 2
        is_real = np.abs(y.imag) <= line.epsilon**0.5 * np.abs(y.real)
        return [np.where(is_real, y.real, np.nan), y.imag / imaginary]

    def miss(start: Arrays, middle: Arrays, end: Arrays, length: float) -> Any:
        """The mean slope by Simpson's rule, less the true one."""
        return (start[1] + 4 * middle[1] + end[1]) / 6 - (end[0] - start[0]) / length

    here = [_joined(line.values), _joined(slopes)]
    first = miss(here, sample(width / 2), sample(width), width)
    if np.all((np.abs(first) <= rounding / width) | ~np.isfinite(sizes)):
        return False
    if _is_contradicted(line, slopes):
        return True
    # These stretches leave out the point, which may be a kink. As they shrink, the rule's own
    # error falls and rounding grows, but a wrong term stays.
    suspect, stays = np.zeros_like(sizes), np.zeros(sizes.shape, int)
    is_open = np.isfinite(sizes)  # until rounding has taken over
    for turn in range(STRETCHES):
        length = width / 3**turn / 2
        start, middle, end = (sample(length * k) for k in (1, 1.5, 2))
        now = np.where(start[0] == end[0], np.nan, miss(start, middle, end, length))
        is_visible = np.abs(suspect) > rounding / length
        is_proven = (stays >= CONFIRMATIONS) & ~(is_visible & (np.abs(now) < np.abs(suspect) / 2))
        is_same = np.abs(now - suspect) < 0.02 * np.abs(suspect)
        is_open &= (suspect == 0) | ~(np.abs(now) > 1.5 * np.abs(suspect))
        is_new = is_open & (np.abs(now) > rounding / length)
        suspect = np.where(is_proven | is_same, suspect, np.where(is_new, now, 0))
        stays = np.where(is_proven | is_same, stays + 1, 0)
        if not (suspect.any() or np.isnan(start[0] + end[0])[is_open].any()):
            break
    return bool((stays >= CONFIRMATIONS).any())


def _joined(arrays: Arrays) -> Any:
    return np.concatenate([np.ravel(x) for x in arrays])


def _is_contradicted(line: _Line, slopes: Arrays) -> bool:
    """Only if two steps agree with each other far better than with the slopes."""
    try:
        with np.errstate(all="ignore"):
            first = line.search()
            miss = line.gap(first.slopes, slopes, first.step)
            if not 64 * math.sqrt(line.epsilon) < miss < math.inf or not first.bend < 0.1 * miss:
                return False
            second = line.difference(first.step / 3)
            pairs = list(zip(first.slopes, second.slopes, slopes))
            spread = _largest([np.abs(a - b) for a, b, _ in pairs])
            return spread < 0.01 * _largest([np.abs(a - c) for a, _, c in pairs])
    except (ArithmeticError, ValueError):  # outside the function's domain
        return False
