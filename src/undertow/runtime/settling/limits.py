"""The limit of a derivative along a line, by extrapolation from steps of a suitable length.

A short step loses digits where terms cancel, and a long one meets other features. So lengths are
tried in turn until a polynomial fits. Each row of a derivative, the slopes of one number, is
judged by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undertow.ir.offsets import Offset
from undertow.runtime.settling.lines import Line, Sample, at_zero
from undertow.transforms.doubts.tallying import VALUE

Read = Callable[[Sample], Any]  # a matrix of float64
# In first steps. Twice a step would have the same rounding errors, which then look like a pole.
LONGER = (1, 30, 300, 1500, 6100, 2e4)
SHORTER = (1e-2, 1e-4, 1e-7, 1e-11, 1e-20)
FAR = (1e5, 1e6, 1e8)
BETWEEN = (5, 0.25, 2, 0.6)  # times the best so far
ROUGH = 1e-2  # a relative error that still tells where a limit is
SHARP = 1e-3  # a relative gap between two sides that is surely a kink
FLAT = 1e-7  # a relative change that may be only what rounding has left


def _largest(matrix: Any) -> Any:
    return np.abs(matrix).max(axis=1, initial=0)


@dataclass
class Estimate:
    """`value` and `error` are matrices, and the rest have one entry for each row."""

    value: Any
    error: Any
    size: Any  # against which the error is judged
    gap: Any  # between the two sides of a kink, and else zero
    changes: Any = None  # from the first sample to each of the next three
    count: int = 0  # of samples
    length: float = 0.0  # of the step

    @property
    def spread(self) -> Any:
        return np.abs(self.changes).max(axis=(0, 2), initial=0)

    @property
    def doubt(self) -> Any:
        return np.maximum(_largest(self.error), self.gap)

    def take(self, other: Estimate, rows: Any) -> None:
        for name in ("value", "error", "size", "gap"):
            getattr(self, name)[rows] = getattr(other, name)[rows]


def _estimate(line: Line, step: Offset, read: Read, floor: Any, wanted: Any) -> Estimate | None:
    """From as few samples as settle the wanted rows. None if the step does not leave the point."""
    steps, is_near = line.neighbours.steps, step == line.neighbours.steps.near
    places: list[float] = []
    values: list[Any] = []
    goal = steps.goal_at(step[1])
    gaps: list[Any] = []
    fits, moves, found = [], [], None
    for place, sample in line.samples(step):
        places.append(place)
        values.append(read(sample))
        fits.append(at_zero(places, values))
        floor = np.maximum(floor, _largest(values[-1]))
        moves += [abs(fits[-1] - fits[-2])] if len(fits) > 1 else []
        if len(fits) < (2 if is_near else 4):
            continue
        changes = np.array([x - values[0] for x in values[1:4]])
        error = np.maximum(moves[-1], moves[-min(2, len(moves))])
        estimate = Estimate(
            fits[-1].copy(),
            error.copy(),
            floor.copy(),
            np.zeros(len(floor)),
            changes,
            len(fits),
            step[1],
        )
        is_open = wanted & ~(estimate.doubt <= goal * floor)
        if len(fits) < 4 and is_open.any():
            gap = _largest(changes[0])
            # Without a division, nothing but a kink changes a slope that much in so short a step.
            is_sharp = len(fits) == len(line.sides) and (gap > SHARP * floor)[is_open].all()
            if not is_sharp or line.neighbours.may_cancel:
                continue
            estimate.take(Estimate(sum(values) / 2, 0 * error, floor, gap), is_open)
            return estimate
        is_promising = is_open
        if is_open.any():
            earlier = np.maximum(*map(_largest, moves[-3:-1]))
            is_promising = _largest(moves[-1]) < (0.3 if len(fits) == 4 else 1.5) * earlier
        if is_open.any() and len(line.sides) == 2:
            is_promising |= _by_sides(estimate, places, values, gaps, is_open)
            is_open &= ~(estimate.doubt <= goal * floor)
            # Rounding errors can look like a kink, but seldom five times.
            if len(fits) > 4 or is_near or not line.neighbours.may_cancel:
                is_open &= estimate.gap == 0
        if found:  # from some number of samples on, their rounding errors outweigh their use
            estimate.take(found, (found.doubt < estimate.doubt) & (found.gap + estimate.gap == 0))
        found = estimate
        if not (is_open & (is_promising | (found.doubt < ROUGH * floor) & (step[1] > 1e-3))).any():
            break
    return found


def _by_sides(
    found: Estimate, places: list[float], values: list[Any], gaps: list[Any], rows: Any
) -> Any:
    """Takes the mean of the two sides' own limits, where that is better. Returns where it may be.

    They differ at a kink. At a kink of the next derivative they agree, yet no polynomial fits.
    """
    limits, errors = [], []
    for side in (1, -1):
        own, numbers = zip(*((t, x) for t, x in zip(places, values) if t * side > 0))
        limits.append(at_zero(own, numbers))
        errors.append(abs(limits[-1] - at_zero(own[:-1], numbers[:-1])))
    gaps.append(abs(limits[0] - limits[1]))
    mean, gap, error = (limits[0] + limits[1]) / 2, _largest(gaps[-1]), np.maximum(*errors)
    is_kink, agree = rows & (gap > 30 * _largest(error)), rows & (gap < 0.3 * found.doubt)
    found.take(Estimate(mean, error, found.size, gap), is_kink)
    if len(gaps) > 1:
        agreed = Estimate(mean, np.maximum(*gaps[-2:]), found.size, 0 * gap)
        found.take(agreed, rows & ~is_kink & (agreed.doubt < found.doubt))
    return is_kink | agree


def _is_singular(shorter: Estimate, longer: Estimate) -> Any:
    """Whether the samples run off towards the point in the same way at two lengths of step."""
    shapes = [x.changes / x.spread[:, None] for x in (shorter, longer)]
    is_alike = np.abs(shapes[0] - shapes[1]).max(axis=(0, 2), initial=0) < 3 * ROUGH
    has_moved = (shorter.value != longer.value).any(axis=1)  # a relative step has its limits
    return is_alike & has_moved & (longer.spread < 1.1 * shorter.spread)


def _leads_to_the_value(line: Line, step: Offset, count: int) -> bool:
    """A long step may find a polynomial that is another piece of the function."""
    places, sums = zip(*line.sums(step, VALUE, count))
    centre, slack = line.neighbours.checksum, line.neighbours.steps.goal
    return bool(abs(at_zero(places, sums) - centre) <= ROUGH * np.ptp(sums) + slack * abs(centre))


def first_length(line: Line) -> float | None:
    """A step that leaves the point, and along which the function is continuous. None at a jump."""
    steps = line.neighbours.steps
    lengths = (steps.first * factor for factor in (*LONGER, *SHORTER, *FAR))
    length = next((h for h in lengths if len(line.sums(steps.of(h), VALUE, 4)) == 4), None)
    if length is None:  # other doubts come and go all around, and the search will find that too
        return steps.first
    jump = line.jump(steps.of(length))
    if not (gap := jump or line.miss(steps.of(length))):
        return length

    def checksum(sample: Sample) -> Any:
        return np.full((1, 1), sample.tallies[VALUE], float)

    if line.neighbours.may_cancel and line.is_rough(length, checksum).any():
        return length
    if line.is_only_rounding(gap, steps.of(length), lambda sample: sample.tallies[VALUE]):
        return length
    for shorter in (length * 1e-3, length * 1e-6, length * 1e-9):  # the function may be narrow
        samples = [line.at(steps.of(shorter), t) for t in line.places[:2]]
        if all(x and abs(checksum(x) - line.neighbours.checksum) < gap / 8 for x in samples):
            return shorter
    return line.above_rounding(length, checksum, jump / 8) if jump else length


class Limit:
    """Of one matrix. `convention` is what the path that was taken gives."""

    def __init__(self, line: Line, read: Read, convention: Any) -> None:
        self.line, self.read, self.convention = line, read, convention
        self.steps, rows = line.neighbours.steps, len(convention)
        self.finite_part = np.where(np.isfinite(convention), convention, 0)
        sizes = _largest(self.finite_part)
        self.floor = np.maximum(sizes, 1e-3 * sizes.max(initial=0))
        unknown = np.full(convention.shape, np.inf)
        self.best = Estimate(convention.copy(), unknown, self.floor.copy(), np.zeros(rows))
        self.is_open, self.is_finite = np.ones(rows, bool), np.ones(rows, bool)
        self.is_singular = np.zeros(rows, bool)
        self.best_length, self.is_extended = np.zeros(rows), line.direction.is_extended
        self.discord = np.zeros(rows)  # between two lengths, where their errors cannot explain it
        self.closest = np.full(rows, np.inf)  # that any samples came to `finite_part`

    def try_near(self) -> None:
        """For kinks, which a tiny step leaves with no loss of digits."""
        if found := _estimate(self.line, self.steps.near, self.read, self.floor, self.is_open):
            rows = (found.doubt <= self.steps.goal * found.size) | (found.gap > 0)
            self.best.take(found, rows)
            self.is_open &= ~rows & np.isfinite(found.spread)

    def take_nearest(self, rows: Any) -> None:
        """Among very many kinks no polynomial fits, and these rows count as one kink more."""
        line = replace(self.line, allowed={})
        samples = itertools.islice(line.samples(self.steps.reach), 2 if rows.any() else 0)
        if len(values := [self.read(x) for _, x in samples]) == 2:
            gap = _largest(values[0] - values[1]) + self.steps.goal * self.floor
            self.best.take(Estimate(sum(values) / 2, 0 * values[0], self.floor, gap), rows)
        self.is_open &= ~rows

    def give_up(self, rows: Any) -> None:
        self.is_singular |= rows
        self.is_open &= ~self.is_singular

    def search(self, length: float) -> None:
        first = self._at(length)
        if first and (first.spread <= FLAT * first.size).all():
            if longer := self.line.above_rounding(length, self.read):
                length, first = longer, self._at(longer)
        if first:
            self.is_finite = np.isfinite(first.spread)
            self.is_open &= self.is_finite
            self._accept(first, True)
        is_lost = first and not (self.is_open & self._is_known).any()  # so no small step will do
        self._walk([length * x for x in LONGER[2 if is_lost else 1 :]], first, is_rising=True)
        if first:  # rounding was the trouble, and has been left behind
            self.is_open &= ~(self.is_found & (self.best.doubt < first.doubt))
        self._walk([length * factor for factor in SHORTER], first, is_rising=False)
        self.is_open &= ~self._is_known
        self._walk([length * factor for factor in FAR], None, is_rising=True)
        self._refine(True)

    def sharpen(self, line: Line, rows: Any) -> None:
        """Searches again, on another line or in another precision.

        Only a limit counts: constants keep their rounding errors, which can look like a pole.
        """
        other, best = Limit(line, self.read, self.convention), self.best
        other.is_open = rows.copy()
        if line.direction.is_extended == self.is_extended and self._is_known[rows].all():
            if found := other._at(float(self.best_length[rows][0])):
                other._accept(found, True)
                other._refine(rows)
        elif length := first_length(line):
            other.search(length)
        # Only more digits can say which of two lengths that disagree is right.
        to_beat = best.doubt if line.direction.is_extended == self.is_extended else self._blur
        self.is_extended = line.direction.is_extended
        is_better = other.is_found & (other.best.gap == 0) & (other.best.doubt < to_beat)
        if len(line.sides) < len(self.line.sides):  # it cannot see a kink
            is_better &= self._is_known & (
                _largest(other.best.value - best.value) < 30 * best.doubt
            )
        best.take(other.best, is_better)
        self.discord[is_better] = other.discord[is_better]
        is_better = other.best.doubt <= best.doubt
        self.best_length[is_better] = other.best_length[is_better]

    @property
    def _blur(self) -> Any:
        return np.maximum(self.best.doubt, self.discord)

    def _refine(self, rows: Any) -> None:
        """The lengths that would do can all lie between two that were tried."""
        best = self.best
        for factor in BETWEEN:
            is_rough = (best.gap == 0) & (best.doubt > 100 * self.steps.goal * best.size)
            self.is_open = rows & self._is_known & is_rough & ~self.is_singular
            if not self.is_open.any():
                return
            if found := self._at(float(self.best_length[self.is_open][0]) * factor):
                self._accept(found, _largest(found.value - best.value) <= 30 * best.doubt)

    def _walk(self, lengths: Sequence[float], first: Estimate | None, is_rising: bool) -> None:
        """Until the estimates get worse."""
        previous = first
        for length in lengths:
            if not self.is_open.any():
                return
            if (found := self._at(length)) is None:
                continue
            if previous:
                shorter, longer = (previous, found) if is_rising else (found, previous)
                if (rows := self.is_open & _is_singular(shorter, longer)).any():
                    self.give_up(rows & ~self._may_be_noise(shorter, longer, rows))
            if first and not is_rising:  # a limit of zero is judged by what led to it
                found.size = np.maximum(found.size, first.size * (first.spread > found.spread))
            best, was_known, previous = self.best, self._is_known, found
            is_consistent = _largest(found.value - best.value) <= 300 * best.doubt
            is_telling = (found.spread > FLAT * found.size) | np.isinf(best.doubt)
            is_worse = was_known & (found.doubt > 3 * best.doubt)
            self._accept(found, np.where(was_known, is_consistent, is_telling))
            if not (self.is_open & ~is_worse).any():
                return

    def _may_be_noise(self, shorter: Estimate, longer: Estimate, rows: Any) -> Any:
        """Rounding errors of a few units can be alike at two lengths, but hardly at a third."""
        is_rough = self.line.is_rough(shorter.length, self.read)
        is_tiny = rows & ~is_rough & (shorter.spread <= self._noise)
        if is_tiny.any() and (between := self._at((shorter.length * longer.length) ** 0.5)):
            return is_rough | is_tiny & ~_is_singular(shorter, between)
        return is_rough

    @property
    def _noise(self) -> float:
        return self.steps.goal * max(abs(self.line.neighbours.checksum), 1)

    @property
    def _is_known(self) -> Any:
        """Roughly. Samples that are all rounding error are far larger than what they fit."""
        best = self.best
        size = np.maximum(_largest(best.value), self.floor)
        return (best.doubt <= 0.1 * ROUGH * size) & np.isfinite(size)

    def _at(self, length: float) -> Estimate | None:
        step = self.steps.of(length)
        found = _estimate(self.line, step, self.read, self.floor, self.is_open)
        if found is None:
            return None
        self.closest = np.fmin(
            self.closest, _largest(found.value - self.finite_part) + found.spread
        )
        is_far = length > 1e-2 and not _leads_to_the_value(self.line, step, found.count)
        return None if is_far or self.line.jump(step) else found

    def _accept(self, found: Estimate, rows: Any) -> None:
        best = self.best
        is_kink = self.is_open & rows & (found.gap > 0)
        if is_kink.any() and self.line.neighbours.may_cancel:
            is_noise = is_kink & self.line.is_rough(found.length, self.read)
            found.error[is_noise], found.gap[is_noise] = found.gap[is_noise, None], 0
            is_kink &= ~is_noise
        is_sure = (found.gap > SHARP * found.size) | (abs(found.gap - best.gap) < 0.1 * found.gap)
        is_final = is_kink & (is_sure | self._is_between(found))
        apart = _largest(found.value - best.value)
        is_discord = self.is_open & rows & (apart > 3 * (found.doubt + best.doubt))
        self.discord = np.where(is_discord & (found.gap + best.gap == 0), apart, self.discord)
        rows = self.is_open & rows & (found.doubt < best.doubt) | is_final
        # Where digits are lost, one length can look better than it is. Two that agree do not.
        is_confirmed = apart <= self.steps.acceptable * found.size
        is_confirmed &= np.isfinite(best.doubt)
        goal = np.where(is_confirmed, self.steps.goal_at(found.length), self.steps.goal)
        best.take(found, rows)
        self.best_length[rows] = found.length
        self.is_open &= ~is_final & ~(best.doubt <= goal * best.size)

    def _is_between(self, found: Estimate) -> Any:
        """Whether the convention is as good as any other slope at this kink."""
        return ~(_largest(self.convention - found.value) > 2 * found.gap)

    @property
    def is_found(self) -> Any:
        best = self.best
        is_close = best.doubt <= self.steps.acceptable * best.size
        return (best.gap > 0) | is_close & ~self.is_singular

    @property
    def is_unclear(self) -> Any:
        """Rows that may have a limit, for all that is known, which is not the convention."""
        best = self.best
        is_rough = best.doubt <= 10 * ROUGH * best.size
        allows = is_rough & (_largest(best.value - self.convention) <= 3 * best.doubt)
        is_moot = ~self.is_finite | ~(np.isfinite(self.convention).all(axis=1) | self._is_known)
        is_unclear = ~(self.is_found | self.is_singular | is_moot | allows | self.is_only_noise)
        return is_unclear & ~self._is_borne_out() if is_unclear.any() else is_unclear

    def is_blurred(self, times_the_goal: float) -> Any:
        """Rows for which better samples could make a difference."""
        best = self.best
        size = np.maximum(_largest(best.value), self.floor)  # far samples may be much larger
        is_rough = (best.gap == 0) & (self._blur > times_the_goal * self.steps.goal * size)
        differs = ~(_largest(best.value - self.convention) <= 3 * best.doubt)  # as a NaN does
        return self.is_unclear | self.is_found & is_rough & differs

    def _is_borne_out(self) -> Any:
        """Among very many kinks no polynomial fits. Then the nearest samples have the last word."""
        line = replace(self.line, allowed={}) if any(self.line.allowed.values()) else self.line
        samples = [line.at(self.steps.reach, side) for side in line.sides]
        values = [self.read(x) for x in samples if x]
        gaps = [_largest(x - self.convention) for x in values]
        scatter = _largest(values[0] - values[-1]) if values else 0
        slack = 0.1 * ROUGH * self.floor + np.where(scatter < self.floor / 3, scatter, 0)
        return np.min(gaps, axis=0, initial=np.inf) <= slack

    @property
    def is_only_noise(self) -> Any:
        return self.closest <= self._noise if not self.is_found.all() else ~self.is_found

    def result(self) -> Any:
        """The convention is exact, so it stays wherever the limit does not rule it out."""
        best = self.best
        rows = self.is_found & ~((best.gap > 0) & self._is_between(best))
        rounding = 100 * self.steps.epsilon * best.size[:, None]
        # A fit that met the goal stopped at its first small error, which may be small by luck.
        lucky = np.minimum(10 * best.error, 5 * self.steps.goal * best.size[:, None])
        agrees = abs(best.value - self.convention) <= np.maximum(3 * best.error, lucky) + rounding
        is_noise = self.is_only_noise & ~self.is_found & ~self.is_singular
        kept = np.where(is_noise[:, None], self.finite_part, self.convention)
        return np.where(rows[:, None] & ~agrees, best.value, kept)
