"""One integral's smooth pieces, and what happens to its derivatives where they meet."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.integrate import IntegrationWarning, quad

from undertow.capture.python_calls.call import results_of
from undertow.errors import CheckFailed, Location, SolveError
from undertow.solvers.callbacks.running import Settings
from undertow.solvers.integration.integrands import Integrand
from undertow.solvers.integration.jumps import (
    MOVING_JUMP,
    MOVING_KINK,
    MOVING_SINGULARITY,
    NEGLIGIBLE,
    Survey,
    beside_limits,
)
from undertow.solvers.integration.meshes import Mesh, generic, in_own_units
from undertow.solvers.switches.breaks import NO_BREAKS, Breaks, beside, find_breaks

TOLERANCE = 1.49e-8  # quad's own
NUDGE = 1e-6  # relative, to see whether a jump moves
_SCAN = (np.arange(128) + 0.381966) / 128


def range_of(options: Settings) -> tuple[float, float]:
    a, b = float(options["a"]), float(options["b"])
    return min(a, b), max(a, b)


def points_of(options: Settings) -> list[float]:
    return [] if options.get("points") is None else [*map(float, options["points"])]


def ends_of(options: Settings, cuts: Sequence[float], breaks: Breaks) -> Any:
    """The limits, and the places between them at which to divide the integral."""
    (low, high), given = range_of(options), np.array([*points_of(options), *cuts])
    found = breaks.highs
    for x in filter(math.isfinite, (low, high, *points_of(options))):  # these are exact
        found = found[abs(found - x) > 8 * beside(x, high - low)]
    inner = np.concatenate([given, found, [0.0] * (math.isinf(low) and math.isinf(high))])
    return np.concatenate([[low], np.unique(inner[(low < inner) & (inner < high)]), [high]])


def mesh_tolerance(options: Settings) -> float:
    return min(max(float(options.get("epsrel", TOLERANCE)), 1e-11), TOLERANCE)


def _like(x: Any, numbers: Any) -> Any:
    return np.asarray(numbers, x.dtype) if isinstance(x, np.ndarray) else float(numbers)


class Pieces:
    """For a derivative of this `order` by the `varied` operands.

    `moving` says which of the limits and then the points have terms of their own.
    """

    def __init__(
        self,
        integrand: Integrand,
        operands: list[Any],
        options: Settings,
        varied: Sequence[int],
        order: int,
        moving: Sequence[bool],
        location: Location | None,
    ) -> None:
        self.integrand, self.operands, self.options = integrand, operands, options
        self.varied, self.order, self.moving, self.location = varied, order, moving, location
        self.low, self.high = range_of(options)
        with self._unheard():
            self.edges = beside_limits(self._function(0, operands), self.low, self.high)
        self.breaks, self.kinks = NO_BREAKS, np.zeros((0, 3))
        self._survey: Survey | None = None

    def _unheard(self) -> Any:
        """An inner solver may complain of places where the plain call never goes."""
        if not self.integrand.calls_out:
            return contextlib.nullcontext()
        return warnings.catch_warnings(action="ignore", category=IntegrationWarning)

    @property
    def count(self) -> int:
        return sum([getattr(self.operands[k], "size", 1) for k in self.varied])

    @functools.cached_property
    def _active(self) -> tuple[bool, ...]:
        return tuple(k in self.varied for k in range(len(self.operands) + 1))

    @functools.cached_property
    def _direction(self) -> list[Any]:
        chosen = [(k, self.operands[k]) for k in self.varied]
        return [_like(x, generic(np.shape(x), k) * np.where(x == 0, 1, x)) for k, x in chosen]

    def _moved(self, size: float, direction: Sequence[Any]) -> list[Any]:
        moved = list(self.operands)
        for k, tangent in zip(self.varied, direction):
            moved[k] = _like(moved[k], moved[k] + size * tangent)
        return moved

    @functools.cached_property
    def _nudged(self) -> list[list[Any]]:
        """The last are for a number that is small only beside what it is added to."""
        floored = [np.copysign(np.maximum(abs(x), 1e-3), x) for x in self._direction]
        return [self._moved(h, v) for v in (self._direction, floored) for h in (NUDGE, -NUDGE)]

    def _function(self, order: int, operands: Sequence[Any]) -> Callable[[float], Any]:
        """The integrand, or its derivative along a generic direction."""
        callee = self.integrand.along(self._active, order) if order else self.integrand.callee
        seeds = self._direction * order if order else ()
        run = callee.executable.compiled(callee.derivative)

        def f(x: float) -> Any:
            try:
                return callee(*operands, x, *seeds) if order else run(*operands, x)[0]
            except CheckFailed:  # outside its domain, where quad did not go
                return math.nan

        return f

    def _values(self, order: int, direction: list[Any], x: Any) -> Any:
        callee = self.integrand.along(self._active, order)
        return self.integrand.values(callee, self.operands, x, direction * order)

    def _refuse(self, message: tuple[str, str], place: float) -> None:
        raise SolveError(message[0].format(place), message[1], self.location)

    def survey(self) -> Survey:
        """Finds the breaks and the steep edges. Refuses what moves, and has no term."""
        if self._survey is None:
            with self._unheard():
                self._survey = survey = self._sampled(0)
                if self.integrand.switches:
                    self._find_breaks(survey.x)
                self._check(survey, 0)
                # A root of a square, say, has a kink that no switch shows.
                for order in range(1, self.order if self.integrand.has_special_points else 0):
                    self._check(self._sampled(order), order)
        return self._survey

    def _sampled(self, order: int) -> Survey:
        f, samples = self._function(order, self.operands), {} if order else dict(self.edges)
        quad(lambda x: samples.setdefault(x, f(x)), **self.options, full_output=1)
        return Survey(f, samples, self._moving_points)

    @property
    def _moving_points(self) -> list[float]:
        return list(itertools.compress(points_of(self.options), self.moving[2:]))

    def _check(self, survey: Survey, order: int) -> None:
        """For the jumps and singularities that samples show, and no switch accounts for."""
        f, breaks = survey.f, self.breaks
        limits = itertools.compress((self.options["a"], self.options["b"]), self.moving)
        poles = () if order else survey.singularities([*limits, *points_of(self.options)])
        for message, places in (
            (MOVING_SINGULARITY, poles),
            (MOVING_KINK if order else MOVING_JUMP, survey.jumps_apart_from(breaks)),
        ):
            for near, far in places:
                rise = abs(f(far) - f(near))
                for moved in (self._function(order, x) for x in self._nudged[:2]):
                    if any(abs(moved(x) - f(x)) > rise / 2 for x in (near, far)):
                        self._refuse(message, near)

    def _find_breaks(self, nodes: Any) -> None:
        integrand, operands, low, high = self.integrand, self.operands, self.low, self.high
        if math.isclose(low, high, rel_tol=1e-10):
            return
        if math.isinf(high - low):
            origin = low if math.isfinite(low) else high if math.isfinite(high) else 0.0
            scan = origin + np.concatenate([1 / _SCAN - 1, 1 - 1 / _SCAN])
        else:
            scan = low + (high - low) * _SCAN
        inner = [x + side * 16 * beside(x, high - low) for x, side in ((low, 1), (high, -1))]
        places = np.unique(np.concatenate([nodes, scan, inner]))
        places = places[(low < places) & (places < high)]
        if math.isinf(high - low):
            places = self._until_it_fades(places)
        size = max([integrand.table_size, *map(np.size, operands)])
        breaks = find_breaks(
            functools.partial(integrand.signatures, operands),
            functools.partial(integrand.narrow, operands),
            places,
            most=4000 + 16 * size,
        )
        self.breaks = breaks or NO_BREAKS  # without them, samples and refinement do the work
        if len(self.breaks.lows) and not integrand.steering.isdisjoint(self.varied):
            self._check_breaks(places)

    def _until_it_fades(self, places: Any) -> Any:
        """A rounding goes on switching for ever, long after it has ceased to matter."""
        kept = np.zeros(len(places), bool)
        for order in range(self.order + 1):
            sizes = np.nan_to_num(abs(self._values(order, self._direction, places)), posinf=0)
            kept |= sizes > 1e-16 * sizes.max()
        first, last = np.flatnonzero(kept)[[0, -1]] if kept.any() else (0, len(places))
        start = max(first - 1, 0) if math.isinf(self.low) else 0
        return places[start : last + 2 if math.isinf(self.high) else None]

    def _check_breaks(self, places: Any) -> None:
        """A break that moves adds a term to the derivative after the first one that jumps there."""
        (lows, highs), width = self.breaks, self.high - self.low
        gaps, is_open = beside(lows, width), self._which_move()
        for point in self._moving_points:
            is_open &= abs(lows - point) > 8 * gaps
        lows, highs, gaps = lows[is_open], highs[is_open], gaps[is_open]
        sides = np.array([lows - gaps, highs + gaps, lows - 1e3 * gaps, highs + 1e3 * gaps])
        sides = np.clip(sides, places[places > self.low][0], places[places < self.high][-1])
        for order in range(self.order if len(lows) else 0):
            x = np.concatenate([sides.ravel(), self.survey().x])
            y = self._values(order, self._direction, x)
            left, right, before, after = y[: sides.size].reshape(sides.shape)
            least = NEGLIGIBLE * np.max(abs(y[sides.size :]), initial=0)
            rise = abs(left - right)
            if not (jumps := (rise > least) & (rise > 0.9 * abs(before - after))).any():
                continue
            if order == 1 == self.order - 1 and self.options.get("weight") is None:
                self._add_kinks(sides[:2, jumps], (left - right)[jumps])
            else:
                self._refuse(MOVING_KINK if order else MOVING_JUMP, lows[jumps][0])

    def _which_move(self) -> Any:
        """Those that a nudge takes out of their brackets, or that it splits."""
        (lows, highs), gaps = self.breaks, beside(self.breaks.lows, self.high - self.low)
        room = np.diff(np.concatenate([[self.low], lows, [self.high]]))
        reach = np.minimum(np.minimum(room[:-1], room[1:]) / 3, 1e-3 * (1 + abs(lows)))
        gaps = np.minimum(gaps, reach)
        x = np.concatenate([lows - reach, lows - gaps, highs + gaps, highs + reach])
        moves = np.zeros(len(lows), bool)
        for moved in self._nudged:
            with contextlib.suppress(CheckFailed):  # then the nudge in the other direction tells
                before, left, right, after = self.integrand.signatures(moved, x).reshape(4, -1)
                moves |= (before != left) | (left == right) | (right != after)
        return moves

    def _add_kinks(self, sides: Any, rises: Any) -> None:
        """The formula takes each kink to stay where its two sides are equal, which is checked."""
        integrand, operands = self.integrand, self.operands
        by_x = integrand.along((False,) * len(operands) + (True,), 1)
        left, right = integrand.values(by_x, operands, sides.ravel(), [1.0]).reshape(2, -1)
        with np.errstate(all="ignore"):
            slopes = left - right
            shifts = np.nan_to_num(-NUDGE * rises / slopes, posinf=0, neginf=0)
        margins = abs(shifts) / 8 + np.diff(sides, axis=0)[0]
        x = np.clip([sides[0] + shifts - margins, sides[1] + shifts + margins], self.low, self.high)
        now = integrand.signatures(operands, sides.ravel()).reshape(2, -1)
        later = integrand.signatures(self._nudged[0], x.ravel()).reshape(2, -1)
        is_followed = (later == now).all(axis=0) & (slopes != 0)
        if not is_followed.all():
            self._refuse(MOVING_KINK, sides[0, ~is_followed][0])
        self.kinks = np.column_stack([*sides, slopes])

    def ends(self) -> Any:
        cuts = self._survey.divisions() if self._survey else []
        return ends_of(self.options, [*self.edges, *cuts], self.breaks)

    def mesh(self) -> Mesh:
        mesh, operands = Mesh(self.ends()), self.operands
        table = mesh.pilot()
        with np.errstate(all="ignore"):
            adjoint = self.integrand.rule.tangent((*self._active, False)).adjoint
            slopes = results_of(adjoint, *operands, len(table), table, 1.0)
        values = [operands[k] for k in self.varied]
        direction = in_own_units(values, list(slopes))
        direction = [*map(_like, values, direction)]
        most = 500 + 40 * (len(mesh.pieces) + self.count)
        for order in range(1, self.order + 1):
            f = functools.partial(self._values, order, direction)
            mesh.refine(f, mesh_tolerance(self.options), most)
        return mesh
