"""Which values may depend differentiably on the variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, flows, reached
from undertow.ir.nodes import Effect, Function, Op, Value
from undertow.ir.subroutines import subroutine_of

_MOVE_DATA = (memory.view, memory.reshape, memory.load, memory.take, memory.pop, memory.get_item)


class Activity:
    """Memory that is written, or held in a list, is active or passive as a whole group.

    Given `objectives`, a value is active only if one of them may depend on it in turn.
    """

    def __init__(
        self,
        function: Function,
        variables: Collection[Value],
        objectives: Iterable[Value] | None = None,
        edges: Callable[[Op], Iterable[tuple[Value, Value]]] | None = None,
    ) -> None:
        self.aliasing = Aliasing(function)
        self._node = self.aliasing.node
        later: dict[Value, list[Value]] = defaultdict(list)
        earlier: dict[Value, list[Value]] = defaultdict(list)
        for op in function.walk():
            for source, target in (edges or dependences)(op):
                if source.is_inexact and target.is_inexact:
                    later[self._node(source)].append(self._node(target))
                    earlier[self._node(target)].append(self._node(source))
            for _, names in control.handovers(op):  # a loop carries a tangent in and out, or not
                for name in names:
                    earlier[self._node(name)] += map(self._node, names)
        self._active = self._reached(variables, later)
        if objectives is not None:
            self._active &= self._reached(objectives, earlier)
            # Later views are taken of a variable's base, which gets its tangent from the variable.
            self._active.update([self._node(x) for x in variables if memory.root(x) in self])

    def _reached(self, starts: Iterable[Value], edges: dict[Value, list[Value]]) -> set[Value]:
        return reached([self._node(x) for y in starts for x in (y, memory.root(y))], edges)

    def has_shadow(self, value: Value) -> bool:
        """Whether this array's tangent is memory that mirrors its own, not just a value."""
        return self.aliasing.has_identity(value)

    def __contains__(self, value: Value) -> bool:
        return self._node(value) in self._active


def lost_in_python(function: Function, variables: Collection[Value]) -> Op | None:
    """An opaque call that may be given a differentiated value."""
    opaque = [op for op in function.walk() if op.primitive is control.python]
    activity = Activity(function, variables) if opaque else ()
    risky = (op for op in opaque if not op.attributes["only_displays"])
    return next((op for op in risky if any(x in activity for x in op.operands)), None)


def dependences(op: Op) -> Iterable[tuple[Value, Value]]:
    primitive = op.primitive
    for sources, names in control.handovers(op):
        yield from ((source, name) for source in sources for name in names)
    if primitive.partials or primitive.jvp or primitive in _MOVE_DATA:
        yield from ((operand, op.result) for operand in op.operands)
    elif (callee := subroutine_of(op)) and (linear := callee.tangents):
        primals, tangents = op.operands[: -linear.params], op.results[-linear.results :]
        yield from ((operand, result) for operand in primals for result in op.results)
        yield from ((x, result) for x in op.operands[len(primals) :] for result in tangents)
    elif primitive in (control.call, control.attach):
        yield from ((operand, result) for operand in op.operands for result in op.results)
    elif primitive.effect is Effect.WRITE:
        yield op.operands[1], op.operands[0]
    for source, target in flows(op):  # a list of arrays is active with them
        if source.type.is_list or target.type.is_list:
            yield target, source
