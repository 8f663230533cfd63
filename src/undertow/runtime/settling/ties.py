"""Finds which of a run's ties end beside its point. Those that last hide nothing."""

from __future__ import annotations

from typing import Any

from undertow.ir.nodes import Doubt
from undertow.ir.offsets import Offset
from undertow.runtime.settling.lines import BOTH_SIDES, Tallies
from undertow.runtime.settling.neighbours import Compiled
from undertow.transforms.doubts.tallying import OUTSIDE, Site
from undertow.transforms.doubts.tolerances import TINY

BEYOND_TOLERANCES = Offset(1e-2, 1e-2, TINY)
KINKS = Doubt.KINK, Doubt.RANK
_EXACT = *KINKS, Doubt.POLE, Doubt.CHOICE, Doubt.ROTATION


def ending(neighbours: Compiled, tallies: Tallies) -> tuple[dict[Site, int], float]:
    """The sites whose doubts end beside the point, with what remains, and what counts as zero."""
    steps = neighbours.steps
    exact = [site for site in tallies if site.kind in _EXACT]
    loose = [site for site in tallies if site.kind is Doubt.TOLERANCE]
    if (exact or loose) and not neighbours.expects_lasting:  # two samples that are needed anyway
        is_kink = all(site.kind in KINKS for site in tallies)
        step = steps.near if is_kink else steps.of(steps.first)
        first = neighbours.sample(step)
        margins = [site for site in first.tallies if site.kind is Doubt.MARGIN] if first else []
        if first and not any(first.tallies[site] for site in (*exact, *loose, *margins, OUTSIDE)):
            # Ties may last on one side only, as behind a ReLU.
            other = neighbours.sample(step.times(BOTH_SIDES[1]))
            if not other or other.tallies[OUTSIDE] or not any(other.tallies[x] for x in exact):
                return dict.fromkeys(exact + loose + (margins if loose else []), 0), 0.0
    allowed = _fewer(neighbours, tallies, exact, steps.reach, min)
    if allowed is None:
        allowed = {site: tallies[site] for site in exact}
    # An arm stands for a point only if both ways lead out of it.
    for offset in (BEYOND_TOLERANCES, steps.of(steps.first)):
        if (left := _fewer(neighbours, tallies, loose, offset, max)) is not None:
            relative = left and neighbours.counts(offset._replace(zero=0.0))
            is_needed = left and not (relative and all(relative[x] <= left[x] for x in left))
            allowed |= _beyond(neighbours, allowed, left, offset) if left else {}
            return allowed, offset.zero if is_needed else 0.0
    return allowed, 0.0


def _beyond(
    neighbours: Compiled, exact: dict[Site, int], loose: dict[Site, int], offset: Offset
) -> dict[Site, int]:
    """What is allowed outside the tolerances, where other ties may last than inside."""
    found = [x for side in (1, -1) if (x := neighbours.counts(offset.times(side))) is not None]
    lines = {site.location for site in loose}
    margins = [site for site in found[0] if site.kind is Doubt.MARGIN and site.location in lines]
    return loose | {
        site: max(exact.get(site, 0), *(x[site] for x in found)) for site in (*exact, *margins)
    }


def _fewer(
    neighbours: Compiled, tallies: Tallies, sites: list[Site], offset: Offset, pick: Any
) -> Any:
    """None if the function raises on both sides."""
    found: list[Tallies] = []
    for side in (1, -1) if sites else ():
        if (counts := neighbours.counts(offset.times(side))) is not None:
            if all(counts[site] >= tallies[site] for site in sites) and (pick is max or not found):
                return {}
            found.append(counts)
    if sites and not found:
        return None
    fewer = [site for site in sites if pick(x[site] for x in found) < tallies[site]]
    return {site: max(x[site] for x in found) for site in fewer}
