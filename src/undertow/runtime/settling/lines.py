"""A line through a special point, and what the function's values along it say."""

from __future__ import annotations

import abc
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from undertow.ir.nodes import Doubt
from undertow.ir.offsets import Offset
from undertow.transforms.doubts.tallying import OUTSIDE, SLOPE, VALUE, Site

Tallies = Counter[Site]
CENTRE = Offset(0, 0)
# Where a line is sampled, in steps. No two mirror each other, so their rounding errors differ.
BOTH_SIDES = (1, -0.73, 0.41, -1.31, 1.57, -0.47, 1.87, -1.69, 0.67, -1.07, 1.21, -1.93)
ONE_SIDE = (1, 0.41, 1.57, 0.67, 2.2, 0.27, 1.87, 1.23, 0.83, 2.5)
LONGEST_RELATIVE_STEP = 2.0


class Sample(NamedTuple):
    """One run at a neighbour."""

    outputs: Sequence[Any]
    tallies: Tallies
    slope: Callable[[], float]  # of its checksums, by the rules, as both steps grow
    strays: Set[int]  # entries of a sparse derivative that the point's own pattern lacks

    def terms(self) -> Any:
        parts = [np.ravel(x) for site, x in self.tallies.items() if site.kind is Doubt.TERMS]
        return np.concatenate([[], *parts])


class Neighbours(abc.ABC):
    """The runs of one call at nearby points."""

    steps: Steps
    may_cancel: bool  # whether it divides, so that rounding errors can grow near the point

    @abc.abstractmethod
    def sample(self, offset: Offset) -> Sample | None:
        """None where the function raises."""

    @functools.cached_property
    def checksum(self) -> float:
        """That of the values at the point itself."""
        centre = self.sample(CENTRE)
        return centre.tallies[VALUE] if centre else np.nan

    def is_inside(self, sample: Sample | None) -> bool:
        """Whether the function is defined there, as far as it is at the point."""
        if sample is None or not sample.tallies[OUTSIDE]:
            return sample is not None
        centre = self.sample(CENTRE)
        return centre is not None and sample.tallies[OUTSIDE] <= centre.tallies[OUTSIDE]


@dataclass(frozen=True)
class Steps:
    """Lengths and tolerances for one precision. The figures are those of float64."""

    epsilon: float

    @functools.cached_property
    def near(self) -> Offset:
        """Enough to leave a kink: 1e-10 of a number, and 5e-32 from zero."""
        return Offset(self.epsilon**0.63, self.epsilon**2)

    @functools.cached_property
    def reach(self) -> Offset:
        """Enough to end a tie of the second order, such as cos(x) == 1: 2e-7."""
        return Offset(self.epsilon**0.43, self.epsilon**0.43)

    @functools.cached_property
    def first(self) -> float:
        """Where extrapolation starts: 3e-5."""
        return float(self.epsilon**0.29)

    @functools.cached_property
    def goal(self) -> float:
        """The relative error at which it stops: 1.5e-8."""
        return float(self.epsilon**0.5)

    @functools.cached_property
    def acceptable(self) -> float:
        """The largest that it may end with: 1e-5."""
        return float(self.epsilon**0.32)

    def goal_at(self, length: float) -> float:
        """A long step is taken only where digits are lost, and then the last one is dear."""
        return self.goal * (10 if length > 100 * self.first else 1)

    def of(self, length: float) -> Offset:
        return Offset(min(max(length, self.near.relative), LONGEST_RELATIVE_STEP), length)


steps_for = functools.cache(Steps)


@functools.cache
def _weights(places: tuple[float, ...]) -> list[float]:
    return [math.prod(s / (s - t) for s in places if s != t) for t in places]


def at_zero(places: Sequence[float], values: Sequence[Any]) -> Any:
    """The value of the polynomial through them."""
    weights = _weights(tuple(places))
    return values[0] + sum(w * (x - values[0]) for w, x in zip(weights[1:], values[1:]))


@dataclass
class Line:
    """`allowed` is how many doubts each site still raises once the point has been left."""

    neighbours: Neighbours
    direction: Offset
    sides: tuple[int, ...]
    allowed: dict[Site, int]

    @property
    def places(self) -> Sequence[float]:
        return BOTH_SIDES if len(self.sides) == 2 else [self.sides[0] * t for t in ONE_SIDE]

    def at(self, step: Offset, place: float) -> Sample | None:
        """None unless it is in the domain, and clear of the special point."""
        sample = self.neighbours.sample(self.direction.along(step).times(place))
        if sample is None or not self.neighbours.is_inside(sample):
            return None
        is_clear = all(sample.tallies[site] <= count for site, count in self.allowed.items())
        return sample if is_clear else None

    def samples(self, step: Offset) -> Iterator[tuple[float, Sample]]:
        for place in self.places:
            # A tie can also come about by chance, as where an iteration ends on the exact answer.
            tries = ((t, self.at(step, t)) for t in (place, 1.09 * place))
            if (found := next(((t, x) for t, x in tries if x is not None), None)) is None:
                return
            yield found

    def sums(self, step: Offset, site: Site, count: int) -> list[tuple[float, float]]:
        return [(t, x.tallies[site]) for _, (t, x) in zip(range(count), self.samples(step))]

    def _rounding(self, *sums: float) -> float:
        return 1e3 * self.neighbours.steps.epsilon * max(map(abs, sums))

    def jump(self, step: Offset) -> float:
        """How far the values are from that at the point, if their slope cannot explain it."""
        return float(self._jumps(self.neighbours.checksum, self.sums(step, VALUE, 4)))

    def _jumps(self, centre: Any, samples: Sequence[tuple[float, Any]]) -> Any:
        gaps: Any = 0.0
        for side in self.sides:
            own = np.array([x for t, x in samples if t * side > 0])
            gap, rounding = abs(own - centre).min(axis=0), self._rounding(1) * abs(centre)
            gaps = np.maximum(gaps, np.where(gap > 8 * np.ptp(own, axis=0) + rounding, gap, 0))
        return gaps

    def jumping_terms(self, step: Offset) -> Any:
        """For each number in the result, whether it jumps. None if they cannot be told apart."""
        samples = [(t, x.terms()) for t, x in itertools.islice(self.samples(step), 4)]
        centre = self.neighbours.sample(CENTRE)
        if not centre or [x.shape for _, x in samples] != [centre.terms().shape] * 4:
            return None
        gaps = self._jumps(centre.terms(), samples)
        return (gaps > 0) & ~self.is_only_rounding(gaps, step, Sample.terms)

    def is_only_rounding(self, gaps: Any, step: Offset, read: Callable[[Sample], Any]) -> Any:
        """A true jump is as high from further off, where each side's samples are more exact."""
        if not self.neighbours.may_cancel:
            return np.False_
        centre, longer = self.neighbours.sample(CENTRE), self.neighbours.steps.of(30 * step[1])
        samples = [(t, read(x)) for t, x in itertools.islice(self.samples(longer), 6)]
        if not centre or [np.shape(x) for _, x in samples] != [np.shape(gaps)] * 6:
            return np.False_
        own = (zip(*((t, x) for t, x in samples if t * side > 0)) for side in self.sides)
        return np.max([abs(at_zero(*x) - read(centre)) for x in own], axis=0) < gaps / 4

    def miss(self, step: Offset) -> float:
        """How far the values, if they follow a polynomial, lead from that at the point."""
        centre, (places, sums) = self.neighbours.checksum, zip(*self.sums(step, VALUE, 4))
        fits = [at_zero(places[:n], sums[:n]) for n in (2, 3, 4)]
        slack = 100 * np.ptp(fits) + self.neighbours.steps.acceptable * abs(centre)
        return gap if (gap := abs(fits[-1] - centre)) > slack + self._rounding(*sums) else 0.0

    def has_ledge(self, step: Offset) -> bool:
        """Whether the two sides are offset, as they are where a narrow arm is meant as written."""
        return len(self.sides) == 2 and any(self._is_offset(step, x) for x in (VALUE, SLOPE))

    def _is_offset(self, step: Offset, site: Site) -> bool:
        """Polynomials of rising degree plus a step function must all find the same step."""
        heights = []
        for count, slack in ((3, np.inf), (4, 0.3), (5, 0.05), (6, 0.05)):
            heights.append(self._ledge(step, site, count))
            change = abs(heights[-1] - heights[max(count - 4, 0)])
            if not abs(heights[-1]) > 0 or change > slack * abs(heights[-1]):
                return False
        if not self.neighbours.may_cancel:
            return True
        # Rounding errors can mimic one by chance, but they shrink further off.
        further = self._ledge(self.neighbours.steps.of(30 * step.absolute), site, 6)
        return not abs(further) < abs(heights[-1]) / 4

    def _ledge(self, step: Offset, site: Site, count: int) -> float:
        """The height of that step. Zero if it is lost in rounding, and NaN without the samples."""
        if len(sums := self.sums(step, site, count)) < count:
            return np.nan
        places, values = np.transpose(sums)
        terms = np.column_stack([np.vander(places, count - 1), np.sign(places)])
        height = float(np.linalg.solve(terms, values - values[0])[-1])
        return height if abs(height) > self._rounding(*values) else 0.0

    def is_rough(self, length: float, read: Callable[[Sample], Any]) -> Any:
        """For each row of what is read there, whether much of it is rounding error."""
        step, steps = self.neighbours.steps.of(length), self.neighbours.steps
        samples = [self.at(step, self.places[0] * (1 + k * 1e-3)) for k in range(4)]
        numbers = np.array([read(x) for x in samples if x is not None])
        if len(numbers) < len(samples):
            return np.False_
        noise = np.abs(np.diff(numbers, 3, axis=0)).max(axis=(0, 2), initial=0)
        return noise > 100 * steps.goal * np.abs(numbers).max(axis=(0, 2), initial=0)

    def above_rounding(
        self, length: float, read: Callable[[Sample], Any], least: float = 0.0
    ) -> float | None:
        """A longer step, if what is read at this one stays the same only because digits are lost.

        That shows as a stretch of noise on the way up, at the first change of more than `least`.
        """
        steps, start = self.neighbours.steps, None
        for k in range(5 if self.neighbours.may_cancel else 0):
            step = steps.of(length * 100**k)
            step = step._replace(relative=min(step.relative, 0.1))  # only zero has no known scale
            if (sample := self.at(step, self.places[0])) is None:
                return None
            start = read(sample) if start is None else start
            if np.abs(read(sample) - start).max() > least + 100 * steps.goal * np.abs(start).max():
                around = (k, k - 1, k + 0.5)
                is_noise = any(self.is_rough(length * 100**j, read).any() for j in around)
                return length * 100**k if is_noise else None
        return None
