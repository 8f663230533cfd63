"""Decides what the doubts of one run come to: nothing, another derivative, or a refusal."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from undertow.errors import UnsupportedError
from undertow.ir.nodes import Doubt
from undertow.ir.offsets import Offset
from undertow.runtime.settling.limits import Limit, first_length
from undertow.runtime.settling.lines import BOTH_SIDES, CENTRE, Line, Sample, Tallies
from undertow.runtime.settling.neighbours import Compiled, Continuous, Rerun
from undertow.runtime.settling.ties import KINKS, ending
from undertow.transforms.doubts.outputs import Slopes
from undertow.transforms.doubts.tallying import OUTSIDE, SLOPE, VALUE, Site

FORWARDS = Offset(1, 1)
SCATTERED = [Offset(1, 1, 0, k / 7, 0.5) for k in range(1, 7)]
# At the edge of a domain only some directions lead inside.
DIRECTIONS = (FORWARDS, Offset(-1, 1), Offset(-1, 1, flips=-1), Offset(1, 1, flips=-1), *SCATTERED)
_MOVE_AWAY = "start a little away from this point"


class Surrounded(Exception):
    """The function raises at every neighbour that was tried."""


def corrections(neighbours: Compiled, tallies: Tallies, outputs: Sequence[Any]) -> dict[int, Any]:
    """The outputs that are to change, by position."""
    with np.errstate(all="ignore"):
        if search := _site(tallies, Doubt.SEARCH):
            _require_explained(neighbours, search)
        # A replay may pass through a compiled part more often than the call did.
        if neighbours.rerun and neighbours.program.has_calls:
            centre = neighbours.sample(CENTRE)
            counts = centre.tallies if centre else tallies
            tallies = Tallies({site: max(n, counts[site]) for site, n in tallies.items()})
        allowed, zero = ending(neighbours, tallies)
        if allowed:
            return _Verdict(neighbours, allowed, zero, outputs).corrections()
        neighbours.note_lasting()
        if rotation := _site(tallies, Doubt.ROTATION):
            _require_invariant(neighbours, rotation)
        return {}


def _site(sites: Any, *kinds: Doubt) -> Site | None:
    return next((site for site in sites if site.kind in kinds), None)


class _Verdict:
    def __init__(
        self, neighbours: Compiled, allowed: dict[Site, int], zero: float, outputs: Sequence[Any]
    ) -> None:
        self.allowed, self.zero, self.outputs = allowed, zero, outputs
        is_steered = _site(allowed, Doubt.CHOICE, Doubt.TOLERANCE) is not None
        self.path, self.neighbours = neighbours, neighbours.steered if is_steered else neighbours
        self.is_kink = all(site.kind in KINKS for site in allowed)
        # Among ties that last, their number comes and goes with any longer step.
        self.is_crowded = self.is_kink and any(allowed.values())
        self.first_length = functools.cache(self._first_length)
        self.lines: list[Line] = []
        self.jumps: dict[Slopes, Any] = {}  # for each row, if only some do

    def corrections(self) -> dict[int, Any]:
        line = self.first_line()
        if line is None:
            return {}
        self.lines = [line]
        if self.neighbours is not self.path and self.lacks_entries(line):
            _refuse(
                next(iter(self.allowed)),
                "this is a special case, on whose path the sparse derivative lacks entries",
                f"pass the pattern as sparse=, ask for a dense derivative, or {_MOVE_AWAY}",
            )
        if not self.is_kink:
            self.set_jumps_aside(line)
        return {k: x for slopes in self.path.slopes for k, x in self.corrected(slopes)}

    def first_line(self) -> Line | None:
        """A function that checks its arguments may raise at every neighbour. Its path does not."""
        if self.neighbours is not self.path:
            for neighbours in (self.neighbours, Rerun(self.path, skips_checks=True)):
                self.neighbours = neighbours
                with contextlib.suppress(Surrounded):
                    return self.line(DIRECTIONS)
            self.neighbours = self.path
        return self.line(DIRECTIONS)

    def set_jumps_aside(self, line: Line) -> None:
        """A result that jumps has no derivative, but the others may."""
        rows, steps = [x.rows(self.outputs) for x in self.path.slopes], self.path.steps
        if sum(rows) < 2 or self.first_length(0):
            return
        jumps = line.jumping_terms(steps.of(steps.first))
        if jumps is not None and 0 < jumps.sum() < len(jumps):
            if len(jumps) == sum(rows):  # or else each row is judged by its own neighbours
                self.jumps = dict(zip(self.path.slopes, np.split(jumps, np.cumsum(rows))))
            self.neighbours = line.neighbours = Continuous(self.neighbours, jumps)
            self.first_length.cache_clear()

    def lacks_entries(self, line: Line) -> bool:
        """An entry that only one side has belongs to a kink."""
        steps = self.path.steps
        first, second = (line.at(steps.of(steps.first), t) for t in line.places[:2])
        return bool(first and second and first.strays & second.strays and self.first_length(0))

    def line(self, directions: Sequence[Offset]) -> Line | None:
        neighbours, steps, has_returned = self.neighbours, self.neighbours.steps, False
        lengths = [] if self.is_kink else [steps.of(steps.first)]
        if neighbours is self.path or not _site(self.allowed, Doubt.TOLERANCE):
            lengths.append(steps.near)  # which a check of the arguments would let through
        for step in lengths:
            for direction in (x._replace(zero=self.zero) for x in directions):
                samples = [
                    neighbours.sample(direction.along(step).times(t)) for t in BOTH_SIDES[:2]
                ]
                sides = [s for s, x in zip((1, -1), samples) if neighbours.is_inside(x)]
                if sides:
                    return Line(neighbours, direction, tuple(sides), self.allowed)
                has_returned |= any(samples)
                if not (has_returned or _site(self.allowed, Doubt.POLE)):
                    break
        if not has_returned:
            raise Surrounded
        pole, centre = _site(self.allowed, Doubt.POLE), neighbours.sample(CENTRE)
        if not (pole and centre) or centre.tallies[OUTSIDE]:
            return None  # it is finite only here, and has no derivative to find
        _refuse(
            pole,
            "this point is on the edge of the function's domain, and no way inside was found",
            _MOVE_AWAY,
        )

    def _first_length(self, index: int) -> float | None:
        line = self.lines[index]
        length = first_length(line)
        is_loose = length and _site(self.allowed, Doubt.TOLERANCE)
        return (
            None
            if length and is_loose and line.has_ledge(line.neighbours.steps.of(length))
            else length
        )

    def limit(self, index: int, slopes: Slopes) -> Limit:
        def read(sample: Sample) -> Any:
            return slopes.matrix(sample.outputs, self.outputs)

        limit = Limit(self.lines[index], read, slopes.matrix(self.outputs, self.outputs))
        if self.is_kink:
            limit.try_near()
        if self.is_crowded:
            limit.take_nearest(limit.is_open)
        if slopes in self.jumps:
            limit.give_up(self.jumps[slopes])
        if limit.is_open.any() and (length := self.first_length(index)):
            limit.search(length)
            if not self.is_kink:
                self.sharpen(limit)
        else:  # the function jumps
            limit.give_up(limit.is_open)
        return limit

    def sharpen(self, limit: Limit) -> None:
        """More digits help where terms cancel, and so may another direction.

        At a kink of the next derivative, one side by itself allows a higher degree.
        """
        if not (rows := limit.is_blurred(20)).any():
            return
        is_extended = self.path.program.gains_by_extending
        line = replace(limit.line, direction=limit.line.direction._replace(is_extended=is_extended))
        if is_extended:
            limit.sharpen(line, rows)
        others = [line.direction._replace(phase=x.phase, flips=x.flips) for x in SCATTERED[:2]]
        for other in (
            *(replace(line, sides=(side,)) for side in line.sides if len(line.sides) == 2),
            *(replace(line, direction=direction) for direction in others),
        ):
            if (rows := limit.is_blurred(100)).any():
                limit.sharpen(other, rows)

    def corrected(self, slopes: Slopes) -> Iterator[tuple[int, Any]]:
        limit = self.limit(0, slopes)
        if rotation := _site(self.allowed, Doubt.ROTATION):
            if (limit.is_singular & ~limit.is_only_noise).any():
                _refuse_rotation(rotation)
        if self.is_kink:
            limit.take_nearest(limit.is_unclear)
        elif limit.is_unclear.any():
            if rotation:
                _refuse_rotation(rotation)
            _refuse(
                _site(self.allowed, Doubt.CHOICE, Doubt.TOLERANCE) or next(iter(self.allowed)),
                "this is a special case, whose own derivative need not be the function's, and "
                "those beside it lead to no clear limit. They may lose too many digits",
                f"give the special case enough terms of its series, or {_MOVE_AWAY}",
            )
        found = limit.result()
        if slopes.is_elementwise and _site(self.allowed, Doubt.RANK) and _differs(found, limit):
            found = self.confirmed(slopes, limit, found)
        return slopes.parts(found, self.outputs) if _differs(found, limit) else iter(())

    def confirmed(self, slopes: Slopes, limit: Limit, found: Any) -> Any:
        """Where three numbers tie, two neighbours can agree on one slope by chance."""
        if len(self.lines[0].sides) == 1:
            return found
        if len(self.lines) == 1:
            self.lines.append(self.line([*SCATTERED, self.lines[0].direction]) or self.lines[0])
        other = self.limit(1, slopes)
        differs = (
            abs(other.result() - found) > 10 * limit.steps.acceptable * limit.best.size[:, None]
        )
        return np.where(differs & other.is_found[:, None], limit.convention, found)


def _differs(found: Any, limit: Limit) -> bool:
    return not np.array_equal(found, limit.convention, equal_nan=True)


def _refuse(site: Site, cause: str, fix: str) -> NoReturn:
    raise UnsupportedError(cause, fix, site.location)


def _refuse_rotation(site: Site) -> NoReturn:
    _refuse(
        site,
        "the eigenvectors or singular vectors of a repeated value have no derivative, and neither "
        "has what is made of them here",
        "use a function that is the same for any choice of them, or a slightly perturbed matrix",
    )


def _require_invariant(neighbours: Compiled, site: Site) -> None:
    """A value stays repeated, so its vectors are arbitrary. The result must not be."""
    sample, centre = neighbours.sample(neighbours.steps.reach), neighbours.checksum
    if sample is not None and abs(sample.tallies[VALUE] - centre) > 1e-3 * abs(centre):
        further = neighbours.sample(neighbours.steps.reach.times(100))
        changes = [abs(x.tallies[VALUE] - centre) for x in (sample, further) if x is not None]
        if changes[0] > max(changes[-1] / 10, neighbours.steps.acceptable):
            _refuse_rotation(site)


def _require_explained(neighbours: Compiled, site: Site) -> None:
    """Refuses if differences of the value agree with each other, and not with the derivative."""
    steps, steered = neighbours.steps, neighbours.steered

    def sample(length: float) -> Sample | None:
        found: Sample | None = steered.sample(FORWARDS.times(length))
        return found if steered.is_inside(found) else None

    # The point itself may be special in other ways too.
    middle, centre = next(((h, x) for h in (0.023, -0.023, 0) if (x := sample(h))), (0, None))
    slope = centre.slope() if centre else np.nan
    for length in (1e-2, steps.first):
        samples = [sample(middle + length * t) for t in (1, -1, 0.5, -0.5)]
        sums = [x.tallies[VALUE] + x.tallies[SLOPE] for x in samples if x]
        if len(sums) < len(samples):
            continue
        wide, narrow = (sums[0] - sums[1]) / (2 * length), (sums[2] - sums[3]) / length
        rounding = 1e3 * steps.epsilon * abs(sums[0]) / length + steps.acceptable * abs(slope)
        if abs(narrow - slope) > 10 * abs(narrow - wide) + rounding:
            _refuse(
                site,
                "this comparison closes in on a number, as a bisection does. That number moves "
                "with what you are differentiating, but no arithmetic says how",
                "use scipy.optimize.brentq or minimize_scalar, or end with a Newton step",
            )
