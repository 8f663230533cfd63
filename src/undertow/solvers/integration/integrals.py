"""The callees through which an integral is differentiated.

Each is a term of value zero, to be added to SciPy's result. Only its derivatives do any work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.integrate import quad

from undertow.capture.python_calls.call import DerivedCall, Evaluate, PythonCall, results_of
from undertow.capture.python_calls.marshalling import Filler
from undertow.errors import CheckFailed, Location, SolveError, UnsupportedError
from undertow.ir.calls import Active
from undertow.runtime.callee import CompiledCallee
from undertow.solvers.callbacks.closures import plain_operands
from undertow.solvers.callbacks.running import Settings
from undertow.solvers.integration.integrands import Integrand
from undertow.solvers.integration.jumps import NODES, Survey
from undertow.solvers.integration.pieces import TOLERANCE, Pieces, range_of

LEAST_LIMIT = 200  # subintervals: a derivative is rougher than its function
FEW = 12  # up to this many numbers, an integral for each is quicker than one mesh for all
Span = tuple[float, float]
_ALGEBRAIC = "alg", "alg-loga", "alg-logb", "alg-log"


def is_sound(result: Sequence[Any], scale: float) -> bool:
    """Of `quad` with `full_output`. It may complain only that there were no more digits."""
    is_rounding = len(result) > 3 and "roundoff" in result[3].lower()
    return len(result) == 3 or (is_rounding and result[1] <= TOLERANCE * scale)


class Integrator:
    """Integrates each component of a vector to the tolerance. They share their evaluations.

    `survey()` is of the function that it is a derivative of, and `is_plain` says that quad took
    that in one piece. If `spans` are given, only they are integrated over.
    """

    def __init__(
        self,
        integrand: Callable[[float], Any],
        options: Settings,
        survey: Callable[[], Survey],
        is_plain: bool,
        location: Location | None,
        spans: Sequence[Span] | None = None,
    ) -> None:
        self.integrand, self.location, self.spans = integrand, location, spans
        self.evaluations: dict[float, Any] = {}
        self.options = {**options, "limit": max(options.get("limit", 0), LEAST_LIMIT)}
        self.survey, self.is_plain = survey, is_plain

    def add_to(self, result: Any, key: Any) -> None:
        """Adds the integral of `integrand(x)[key]`."""
        for index in np.ndindex(result.shape):
            result[index] += self._integral(key, index)

    def _integral(self, key: Any, index: tuple[int, ...]) -> float:
        integrand, evaluations = self.integrand, self.evaluations
        seen: dict[float, float] = {}

        def sample(x: float) -> float:
            if (vector := evaluations.get(x)) is None:
                vector = evaluations[x] = integrand(x)
            seen[x] = value = vector[key][index] if index else vector[key]
            return value  # type: ignore[no-any-return]

        options, epsabs = self.options, self.options.get("epsabs", TOLERANCE)
        spans = self.spans
        if spans is None:
            pieces, results = [(sample, options)], [quad(sample, **options, full_output=1)]
            if (len(seen) > NODES or not self.is_plain) and (cuts := self.survey().cuts(seen)):
                low, high = range_of(options)
                spans = [*itertools.pairwise([low, *(x for x in cuts if low < x < high), high])]
        if spans is not None:
            pieces = _divided(sample, options, spans)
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


def _divided(f: Any, options: Settings, spans: Sequence[Span]) -> list[tuple[Any, Settings]]:
    """The parts of this integral. Unlike `points`, they suit any limits and weight."""
    a, b, weight = options["a"], options["b"], options.get("weight") or ""
    low, high = min(a, b), max(a, b)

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

    return list(itertools.starmap(piece, spans))


@dataclass(frozen=True, repr=False)
class _Term(PythonCall):
    """Its derivatives are those of `inner`, put through some treatment."""

    inner: CompiledCallee

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of quad>"

    def results(self, *operands: Any) -> list[Any]:
        return [np.float64(0)]


def _derived(callee: CompiledCallee, steps: Iterable[tuple[Active, bool]]) -> CompiledCallee:
    for active, is_adjoint in steps:
        callee = callee.tangent(active).adjoint if is_adjoint else callee.tangent(active)
    return callee


def _zeros(resembled: list[int], operands: Sequence[Any]) -> list[Any]:
    return [np.zeros_like(operands[k]) for k in resembled] or [np.zeros(())]


def _returned(arrays: list[Any], inner: CompiledCallee) -> list[Any]:
    return [x if type.is_array else x[()] for x, type in zip(arrays, inner.types)]


@dataclass(frozen=True, repr=False)
class UnderTheSign(_Term):
    """The operands are quad's options, then those of the integrand without its variable."""

    integrand: Integrand
    moving: tuple[bool, ...]  # for the limits and then the points, which have terms of their own
    fill: Filler
    option_count: int
    location: Location | None

    def derive(self, derived: DerivedCall) -> Evaluate:
        if any(derived.active[: self.option_count]):
            raise refusal_of_weight(self.location)
        return _DerivativeIntegral(self, derived).results


class _DerivativeIntegral:
    def __init__(self, term: UnderTheSign, derived: DerivedCall) -> None:
        self.term, self.position, self.resembled = term, term.integrand.position, derived.resembled
        self.steps = [(x.active[term.option_count :], x.is_adjoint) for x in derived.steps]
        by_operands = [active[: self.position] for active, _ in self.steps]
        self.varied = [k for k, column in enumerate(zip(*by_operands)) if any(column)]
        self.order = sum(map(any, by_operands))  # the others are only by seeds
        self.inner = self._of(term.inner, 1)

    def _of(self, callee: CompiledCallee, count: int) -> CompiledCallee:
        """This derivative of a function that has `count` operands in the variable's place."""
        k, fixed = self.position, (False,) * count
        return _derived(callee, [(x[:k] + fixed + x[k:], back) for x, back in self.steps])

    def results(self, *operands: Any) -> list[Any]:
        term, results = self.term, _zeros(self.resembled, operands)
        if not self.order:
            return _returned(results, self.inner)
        given, integrand = plain_operands(operands), term.integrand
        (options, is_plain), own = term.fill(iter(given)), given[term.option_count :]
        before, after = own[: self.position], own[self.position :]

        def add(rule: CompiledCallee, table: Any) -> None:
            """This derivative of a sum over the table's rows."""
            found = results_of(self._of(rule, 2), *before, len(table), table, *after)
            for result, part in zip(results, found):
                result += part

        pieces = Pieces(
            integrand, before, options, self.varied, self.order, term.moving, term.location
        )
        if integrand.switches or integrand.calls_out or pieces.edges or not is_plain:
            pieces.survey()
        is_divided = len(pieces.breaks.lows) or pieces.edges
        spans, sign = None, 1.0 if options["a"] < options["b"] else -1.0
        if options.get("weight") is None and (is_divided or pieces.count > FEW):
            mesh = pieces.mesh()
            spans = mesh.left_over
            add(integrand.rule, mesh.table() * [1, sign])
        elif is_divided:
            spans = [*itertools.pairwise(pieces.ends().tolist())]
        if spans is None or spans:
            slopes = self._slopes(before, after)
            integrator = Integrator(slopes, options, pieces.survey, is_plain, term.location, spans)
            for k, result in enumerate(results, -len(results)):
                integrator.add_to(result, k)
        if len(pieces.kinks):
            add(integrand.kinks, pieces.kinks * [1, 1, sign])
        return _returned(results, self.inner)

    def _slopes(self, before: list[Any], after: list[Any]) -> Callable[[float], Any]:
        executable, derivative = self.inner.executable, self.inner.derivative

        def slopes(x: float) -> Any:
            try:
                return executable.compiled(derivative)(*before, x, *after)
            except CheckFailed:  # `run` is slower, but knows what to do about a NaN
                return executable.run(derivative, [*before, x, *after])

        return slopes


def refusal_of_weight(location: Location | None) -> UnsupportedError:
    return UnsupportedError(
        "quad with `weight` has no derivative by its limits or by `wvar`",
        "multiply the integrand by the weight instead",
        location,
    )


@dataclass(frozen=True, repr=False)
class AtAnEdge(_Term):
    """What a moving limit adds. The integrand is not evaluated there unless the limit moves."""

    position: int  # of the limit, among the operands

    def derive(self, derived: DerivedCall) -> Evaluate:
        inner = _derived(self.inner, [(x.active, x.is_adjoint) for x in derived.steps])
        moves, resembled = any(x.active[self.position] for x in derived.steps), derived.resembled

        def evaluate(*operands: Any) -> Sequence[Any]:
            if moves and np.isfinite(operands[self.position]):
                return results_of(inner, *plain_operands(operands))
            return _returned(_zeros(resembled, operands), inner)

        return evaluate
