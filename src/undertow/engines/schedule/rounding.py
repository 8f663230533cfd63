"""Decides which operations have to round as NumPy does, and which may be quicker.

A fused multiply-add turns `R * R - x * x` at x = R into a tiny negative number, whose root is NaN.
So the last bits count wherever they can reach an operation that has an edge or a step. Each search
here runs backwards from such operations, through memory, loops and tapes.

A root asks only for the right sign, with a zero where NumPy has one. Products keep those, as do
sums of terms that are never negative. A sum that can cancel needs every bit of its terms.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from undertow.ir import control
from undertow.ir.analysis.aliasing import Aliasing, reached, written_by
from undertow.ir.nodes import Function, Op, Value
from undertow.ir.subroutines import Subroutine, subroutine_of

Bodies = Mapping[Subroutine, Function]
Need = tuple[Value, bool]  # whether all its bits are needed, or only its sign


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# An operation that is in none of these lists needs every bit of its operands.
_MOVES = _names(
    "view reshape load take store full pack padded rolled copy stop_gradient select cast "
    "new_list append pop get_item set_item"
)
_SUMS = _names("add accumulate sum matmul add_product")
_PRODUCTS = _names("multiply scale divide multiplied_power")
_POSITIVE = _names("exp exp2 cosh erfc")
_SMOOTH = _names("subtract negative expm1 sin cos tanh sinh arctan arcsinh erf")
_BLIND = _names("isnan isinf isfinite dim length")
_TURN_AT_ZERO = _names("sqrt cbrt power absolute sign signbit")
_POLE_AT_ZERO = _names("log log2 log10")
_AGAINST_ZERO = _names("less less_equal equal not_equal maximum minimum")
_EXTREMA = _names("maximum minimum max min")
_ROOTS = _names("sqrt power")
_EDGES_AND_STEPS = _names("arcsin arccos arccosh floor ceil trunc rint floor_divide cast")


class Rounding:
    """With `is_observed`, code that is not in the function goes on to compute with its results."""

    def __init__(
        self, function: Function, bodies: Bodies, aliasing: Aliasing, is_observed: bool
    ) -> None:
        self.node, self.ops = aliasing.node, list(aliasing.function.walk())
        self.flows = [
            (op, self.node(source), self.node(target))
            for op in self.ops
            for source, target in _flows(op, bodies)
            if source.is_inexact and target.is_inexact
        ]
        self.signed = self._signed(function)
        needs = [(x, True) for x in function.results if is_observed]
        needs += [need for op in self.ops for need in _needs(op)]
        # No program counts on a long sum to land exactly on a pole.
        poles = [(x, False) for op in self.ops for x in _poles(op)]
        self._unfused = self._search([*needs, *poles], self.flows)
        self._ordered = self._search(needs, self.flows)
        self._from_c = self._search(
            [need for op in self.ops for need in self._edges(op)],
            [flow for flow in self.flows if _passes_functions_on(flow[0])],
        )
        self._from_c.update(map(_kind, _compared(self.ops, bodies)))

    def may_fuse(self, op: Op) -> bool:
        """Whether an addition may skip the rounding of a product."""
        return _kind(op) not in self._unfused

    def may_rearrange(self, op: Op) -> bool:
        """Whether a sum may change its order, or a power be a product."""
        return _kind(op) not in self._ordered

    def may_approximate(self, op: Op) -> bool:
        """Whether `vector_math` may stand in for the C library."""
        return _kind(op) not in self._from_c

    def _signed(self, function: Function) -> set[Value]:
        """What may be negative."""
        starts, later = [*function.params], defaultdict[Value, list[Value]](list)
        for op, source, target in self.flows:
            if not _is_never_negative(op):
                later[source].append(target)
                if source.constant is not None and source.constant < 0:
                    starts.append(target)
        for op in self.ops:
            name = op.primitive.name
            is_carried = name in _MOVES | _SUMS | _PRODUCTS or _hands_over(op)
            is_converted = name == "cast" and op.operands[0].dtype.kind == "i"
            if is_converted or not (is_carried or _is_never_negative(op)):
                starts += [*op.results, *written_by(op)]
        return reached(map(self.node, starts), later)

    def _is_signed(self, value: Value) -> bool:
        return self.node(value) in self.signed if value.constant is None else value.constant < 0

    def _keeps_signs(self, op: Op) -> bool:
        """Whether its operands' signs decide that of its result, however it is rounded."""
        name = op.primitive.name
        if name in _SUMS:
            return not any(x.is_inexact and self._is_signed(x) for x in op.operands)
        return (
            _hands_over(op)
            or name in ("negative", "absolute", "sqrt")
            or any(name in names for names in (_MOVES, _PRODUCTS, _POSITIVE))
        )

    def _edges(self, op: Op) -> list[Need]:
        """Where two ways to compute one function would part, as in `sqrt(cos(x) - cos(a))`."""
        name, first = op.primitive.name, op.operands[:1]
        if name in _ROOTS:
            return [(x, False) for x in first if self._is_signed(x)]
        return list(_needs(op)) if name in _EDGES_AND_STEPS else []

    def _search(self, needs: Iterable[Need], flows: list[tuple[Op, Value, Value]]) -> set[Hashable]:
        earlier: dict[Need, list[Need]] = defaultdict(list)
        keeping = {op for op in self.ops if self._keeps_signs(op)}
        for op, source, target in flows:
            earlier[target, True].append((source, True))
            if op.primitive.name not in _POSITIVE:
                earlier[target, False].append((source, op not in keeping))
        found = reached([(self.node(x), bits) for x, bits in needs if x.is_inexact], earlier)
        return {
            _kind(op)
            for op, _, target in flows
            if (target, True) in found or ((target, False) in found and _cancels(op, keeping))
        }


def _cancels(op: Op, keeping: set[Op]) -> bool:
    return op not in keeping and (op.primitive.name in _SUMS or op.primitive.name == "subtract")


def _kind(op: Op) -> Hashable:
    """The same for an operation and for its copy in a reverse sweep, which must round alike."""
    return op.location, op.primitive


def _hands_over(op: Op) -> bool:
    return bool(op.blocks or subroutine_of(op))


def _flows(op: Op, bodies: Bodies) -> Iterator[tuple[Value, Value]]:
    if callee := subroutine_of(op):
        yield from zip(op.operands, bodies[callee].params)
        yield from zip(bodies[callee].results, op.results)
    elif op.blocks:
        for sources, names in control.handovers(op):
            yield from ((source, name) for source in sources for name in names)
    else:
        targets = *op.results, *written_by(op)
        yield from ((source, target) for source in op.operands for target in targets)


def _is_never_negative(op: Op) -> bool:
    name, operands = op.primitive.name, op.operands
    if name == "maximum":
        return any(x.constant is not None and x.constant >= 0 for x in operands)
    is_square = name == "multiply" and operands[0] is operands[1]
    return is_square or name in _POSITIVE or name in ("absolute", "sqrt", "hypot")


def _needs(op: Op) -> Iterator[Need]:
    primitive, name, operands = op.primitive, op.primitive.name, op.operands
    if name in _TURN_AT_ZERO:
        yield operands[0], False
        yield from ((x, True) for x in operands[1:])
    elif name in _AGAINST_ZERO:
        if operands[0] is not operands[1]:  # which only looks for NaN
            yield from ((x, not any(y.constant == 0 for y in operands)) for x in operands)
    elif name == "cast":
        yield from [] if op.result.is_inexact else [(operands[0], True)]
    elif not (_hands_over(op) or primitive.transpose):
        harmless = _MOVES, _SUMS, _PRODUCTS, _POSITIVE, _SMOOTH, _BLIND, _POLE_AT_ZERO
        if not any(name in names for names in harmless):
            yield from ((x, True) for x in operands)


def _poles(op: Op) -> tuple[Value, ...]:
    """The operands at whose zero the result jumps."""
    name = op.primitive.name
    if name in _POLE_AT_ZERO or name == "scale":
        return op.operands
    return op.operands[1:] if name == "divide" else ()


def _compared(ops: list[Op], bodies: Bodies) -> Iterator[Op]:
    """As in `cos(x) >= cos(a)`. The comparisons in an extremum's derivative change no value."""
    extrema = {op.location for op in ops if op.primitive.name in _EXTREMA}
    tests = [op for op in ops if op.primitive.name in _AGAINST_ZERO and op.location not in extrema]
    sources: dict[Value, list[Value]] = defaultdict(list)
    for source, target in (pair for op in ops if subroutine_of(op) for pair in _flows(op, bodies)):
        sources[target].append(source)
    compared = reached([x for op in tests for x, bits in _needs(op) if bits], sources)
    return (x.op for x in compared if x.op)


def _passes_functions_on(op: Op) -> bool:
    """Not a sum in another order, nor `1 - cos(x)`: our own functions keep within such bounds."""
    name = op.primitive.name
    if name in ("add", "subtract"):
        return not any(x.constant == 1 for x in op.operands)
    return op.primitive.elementwise or _hands_over(op) or name in _MOVES or name == "accumulate"
