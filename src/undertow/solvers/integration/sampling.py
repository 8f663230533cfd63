"""The gradient at each node of an integrand that Python has to run."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np

from undertow.capture import outlining
from undertow.capture.python_calls.call import results_of
from undertow.errors import UnsupportedError
from undertow.ir import arithmetic
from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import FLOAT, Block, Value
from undertow.ir.transformer import Transformer
from undertow.runtime.callee import CompiledCallee
from undertow.solvers.callbacks.closures import WithArguments, constant, shaped_like, tied
from undertow.solvers.callbacks.effects import may_keep, probing
from undertow.solvers.callbacks.running import Settings, active_inputs, any_is_active
from undertow.solvers.integration.integrals import Integrator
from undertow.solvers.integration.jumps import (
    MOVING_JUMP,
    MOVING_SINGULARITY,
    NODES,
    Survey,
    beside_limits,
)
from undertow.solvers.integration.meshes import Mesh, in_own_units
from undertow.solvers.integration.pieces import ends_of, points_of, range_of
from undertow.solvers.switches.breaks import NO_BREAKS, Breaks, beside, find_breaks
from undertow.solvers.switches.rules import may_switch
from undertow.tracing.stand_ins import untraced
from undertow.tracing.trace import current, tracing
from undertow.tracing.tracers import lift, wrap

FAILED = (
    "quad did not converge, so its result has no derivative",
    "raise `limit`, pass the difficult places as `points`, or loosen the tolerance",
)
_REMEMBERS = (
    "quad's integrand gives another result when it is called again at the same place, and its "
    "derivative needs more calls than the value did",
    "draw random numbers before the call of quad, and keep no state between the integrand's calls",
)
# Each call takes milliseconds, so a table's knots and slopes are found to fewer digits.
BISECTIONS, TOLERANCE = 20, 1e-6


class Samples:
    """During concrete capture, calls the integrand and keeps a record of what it did.

    Its variable stays a plain number, so it may pass through code that has no rule. Only if the
    integrand may keep it does it move with the `ends`, which are the limits and the points.
    """

    def __init__(self, function: WithArguments, ends: list[Any]) -> None:
        self.function, self.trace = function, current()
        finite = [x for x in ends if np.isfinite(untraced(x))]
        self.ends = sorted(finite, key=untraced) if any_is_active(finite) else []
        self.nodes: set[Value] = set()  # those that are traced
        self.records: dict[float, tuple[outlining.Excerpt, Value] | None] = {}
        self.values: dict[float, float] = {}
        self.inputs: dict[Value, None] = {}  # all that have derivatives, and that any call read
        self.sources: list[Value] = []  # those that some gradient is not zero for
        self._adjoints: dict[Hashable, CompiledCallee] = {}
        self._real: list[Value] = []  # a few of the values that SciPy asked for
        self._gradients: dict[float, dict[Value, Any]] = {}

    def __call__(self, x: float) -> Any:
        if self.ends and not self.records and not may_keep(self.function, x):
            self.ends = []
        if not self.ends:
            return self._sample(x, x)
        places = [*map(untraced, self.ends)]
        shares = [np.interp(x, places, row) for row in np.eye(len(places))]
        moved = sum(float(share) * end for share, end in zip(shares, self.ends))
        node = outlining.new_variable(tied(x, moved))
        self.nodes.add(node.ir)
        return self._sample(x, node)

    def _sample(self, x: float, node: Any) -> Any:
        def evaluate() -> tuple[Any, Value | None]:
            result = self.function(node)
            return result, lift(shaped_like(result, 0.0), FLOAT) if any_is_active(result) else None

        with self.trace.builder.unshared():
            (result, value), excerpt = outlining.record(evaluate)
        # quad closes in on a kink, and at one line that would look like the program's own search.
        for op in excerpt.ops if self.records else ():
            if may_switch(op) and not op.result.is_inexact:
                op.location = None
        self.inputs.update(dict.fromkeys(active_inputs(excerpt)))
        if value is not None and value not in Block(ops=excerpt.ops).values():
            self.inputs[value] = None
        if node is not x:
            self.inputs.pop(node.ir, None)
        self.records[x] = None if value is None else (excerpt, value)
        self.values[x] = np.asarray(untraced(result)).item()
        return result

    def again(self, x: float) -> float:
        """A call that SciPy did not make."""
        with tracing(self.trace), probing():
            self._sample(x, x)
        return self.values[x]

    def _require_repeatable(self, nodes: dict[float, float]) -> None:
        """Further calls are of use only if they are of the function that SciPy saw."""
        size = max(map(abs, nodes.values()), default=0)
        for x in [*nodes][:: max(len(nodes) // 2, 1)]:
            if abs(self.again(x) - nodes[x]) > 1e-6 * size:
                raise UnsupportedError(*_REMEMBERS)

    def probe(self, x: float) -> float:
        """The same, where the integrand may not be defined."""
        try:
            return self.again(x)
        except (ArithmeticError, ValueError):
            return np.nan

    def slopes(self, options: Settings, moving: list[float], has_converged: bool) -> Any:
        """The integral's gradient by each source. `moving` are the limits and points that do."""
        nodes, (low, high) = dict(self.values), range_of(options)
        self._real = [record[1] for record in self.records.values() if record][2:NODES:7]
        self._require_repeatable(nodes)
        edges = beside_limits(self.probe, low, high)
        survey = Survey(self.probe, nodes | edges, points_of(options))
        for near, _ in survey.singularities(moving if len(nodes) > NODES else ()):
            raise UnsupportedError(MOVING_SINGULARITY[0].format(near), MOVING_SINGULARITY[1])
        for near, _ in survey.jumps:
            raise UnsupportedError(MOVING_JUMP[0].format(near), MOVING_JUMP[1])
        for point in points_of(options):
            if low < point < high and point not in moving:
                self._require_fixed(point, survey)
        for x in (*nodes, *edges, *(x for x in survey.ladders if low < x < high)):
            self.gradient(x)
        breaks, spans = self._breaks(low, high), None
        if not has_converged and not len(breaks.lows):
            raise UnsupportedError(*FAILED)
        slopes: dict[Value, Any] = collections.defaultdict(float)
        if len(breaks.lows) or edges:
            ends = ends_of(options, [*edges, *survey.divisions()], breaks)
            spans = [*itertools.pairwise(ends.tolist())]
            if options.get("weight") is None:
                mesh, sign = self._mesh(ends), 1 if options["a"] < options["b"] else -1
                slopes, spans = self._summed(mesh.table() * [1, sign]), mesh.left_over
        is_plain = len(nodes) <= NODES
        integrator = Integrator(self.gradient, options, lambda: survey, is_plain, None, spans)
        for source in self.sources if spans is None or spans else ():  # further nodes may add some
            slopes[source] = np.full(source.type.shape, slopes[source], float)
            with tracing(None):
                integrator.add_to(slopes[source], source)
        return slopes

    def _require_fixed(self, point: float, survey: Survey) -> None:
        """A constant among the `points` may be where a differentiated value puts a jump."""
        for near, far in survey.singularities([point]):
            sizes = [_largest(self.gradient(x)) / (abs(self.values[x]) or 1) for x in (near, far)]
            if sizes[0] > 5 * sizes[1]:
                raise UnsupportedError(MOVING_SINGULARITY[0].format(near), MOVING_SINGULARITY[1])
        gap = 100 * beside(point, 1.0)
        (below, left), (above, right) = self._decisions(point - gap), self._decisions(point + gap)
        if abs(above - below) > 1e-6 * np.median(np.abs(survey.y)):
            for key in left.keys() & right.keys():
                *given, is_same = map(_are_close, left[key], right[key])
                if all(given) and not is_same:
                    raise UnsupportedError(MOVING_JUMP[0].format(point), MOVING_JUMP[1])

    def _decisions(self, x: float) -> tuple[float, dict[Any, list[Any]]]:
        """The value, and the numbers in and out of each operation on variables that can jump."""
        trace = self.trace
        with current().without_compiled_parts(), probing():
            result, excerpt = outlining.record(self.function, x)
            value = np.asarray(untraced(result)).item()
        counts, found = collections.Counter[Any](), {}
        for op in excerpt.ops:
            deciding = op.operands[1:] if op.primitive.name == "divide" else op.operands
            if op.primitive.special and any(
                y.is_inexact and trace.known(y) is None for y in deciding
            ):
                counts[key := (op.location, op.primitive)] += 1
                found[key, counts[key]] = [untraced(wrap(y)) for y in (*op.operands, op.result)]
        return value, found

    def witness(self) -> Any:
        """Zero, made from three samples, so that the trace doubts a tie that they share."""
        zero = constant(outlining.new_variable(0.0))
        return sum((arithmetic.scale(zero, wrap(x)) for x in self._real), 0.0)

    def _patterns(self, places: Any) -> Any:
        """Python's decisions leave no record, but a table shows in the entries that are read."""
        gradients = map(self.gradient, places.tolist())
        return np.array(
            [
                hash(frozenset((k, np.flatnonzero(x).tobytes()) for k, x in g.items()))
                for g in gradients
            ]
        )

    def _narrow(self, lows: Any, highs: Any) -> tuple[Any, Any]:
        starts = self._patterns(lows)
        for _ in range(BISECTIONS):
            middles = (lows + highs) / 2
            is_same = self._patterns(middles) == starts
            lows, highs = np.where(is_same, middles, lows), np.where(is_same, highs, middles)
        return lows, highs

    def _breaks(self, low: float, high: float) -> Breaks:
        places = np.sort([x for x in self.values if low < x < high and x != 0])
        places = places[np.isfinite([self.values[x] for x in places.tolist()])]
        if len(places) < 2 or not self.sources:
            return NO_BREAKS
        most = 100 + 4 * sum(source.type.size or 0 for source in self.inputs)
        if (breaks := find_breaks(self._patterns, self._narrow, places, most)) is None:
            raise UnsupportedError(
                "quad's integrand reads other numbers at hundreds of places, and does not compile",
                "integrate over shorter ranges. undertow.explain says what stopped it",
            )
        return breaks

    def _summed(self, table: Any) -> dict[Value, Any]:
        totals: dict[Value, Any] = collections.defaultdict(float)
        for x, weight in table.tolist():
            for source, slope in self.gradient(x).items():
                totals[source] = totals[source] + weight * slope
        return totals

    def _mesh(self, ends: Any) -> Mesh:
        mesh = Mesh(ends)
        if rough := self._summed(mesh.pilot()):
            values = [*map(self.trace.specialise, rough)]
            tangents = in_own_units(values, [*map(np.asarray, rough.values())])
            direction = dict(zip(rough, tangents))

            def along(places: Any) -> Any:
                gradients = map(self.gradient, places.tolist())
                return np.array(
                    [
                        sum(np.sum(g[k] * v) for k, v in direction.items() if k in g)
                        for g in gradients
                    ],
                    float,
                )

            mesh.refine(along, TOLERANCE, most=200 + 4 * len(ends))
        return mesh

    def gradient(self, x: float) -> dict[Value, Any]:
        if x not in self._gradients:
            self._gradients[x] = self._gradient(x)
        return self._gradients[x]

    def _gradient(self, x: float) -> dict[Value, Any]:
        trace = self.trace
        found: dict[Value, Any] = _Gradient()
        with tracing(trace):
            if x not in self.records:
                self.again(x)
            if (record := self.records[x]) is None:
                return found
            outline = record[0].outline([record[1]])
        general = _WithoutConstants()
        function = general.run(outline.function)
        sources = [y for y in outline.operands if trace.known(y) is None and y not in self.nodes]
        active = tuple(operand in sources for operand in (*outline.operands, *general.constants))
        if not sources:
            return found
        if (key := (fingerprint(function), active)) not in self._adjoints:
            self._adjoints[key] = CompiledCallee.of(function, "eager").tangent(active).adjoint
        data = [*map(trace.specialise, outline.operands)]
        data += [x.constant for x in general.constants]
        with tracing(None):
            slopes = results_of(self._adjoints[key], *data, 1.0)
        for source, slope in zip(sources, slopes):
            if np.any(slope):
                found[source] = slope
                self.sources += [] if source in self.sources else [source]
        return found


def _largest(gradient: dict[Value, Any]) -> Any:
    return max([0.0, *(np.max(np.abs(x)) for x in gradient.values())])


def _are_close(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(1.0 * a, 1.0 * b, 1e-6, 1e-6)


class _WithoutConstants(Transformer):
    """Makes each float a parameter, so that the records at different nodes are one function."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: list[Value] = []

    def __getitem__(self, value: Value) -> Value:
        if value.constant is None or not value.is_inexact:
            return super().__getitem__(value)
        self.constants.append(value)
        return self.builder.param(value.type)


class _Gradient(dict[Value, Any]):
    def __missing__(self, source: Value) -> float:
        return _Zero()


class _Zero(float):
    """Zero, as a number or as an array of any shape."""

    def __getitem__(self, index: Any) -> float:
        return 0.0
