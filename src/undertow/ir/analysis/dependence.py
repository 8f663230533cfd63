"""Which values may change with some others in any way: through data, indices or control."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, flows, reached, written_by
from undertow.ir.nodes import Function, Op, Primitive, Value

# In a function that is written for one lane, the sum over all lanes, which depends on none of them.
lane_sum = Primitive("lane_sum", lambda x: x.copy(), lambda x: x.type)


class Dependence:
    """Memory that is written, or held in a list, depends on something as a whole group."""

    def __init__(self, function: Function, sources: Iterable[Value]) -> None:
        self.aliasing = Aliasing(function)
        self._node = self.aliasing.node
        edges: dict[Value, list[Value]] = defaultdict(list)
        for op in function.walk():
            for source, target in influences(op):
                edges[self._node(source)].append(self._node(target))
        self._reached = reached(map(self._node, sources), edges)

    def __contains__(self, value: Value) -> bool:
        return self._node(value) in self._reached

    def steers(self, region: Op) -> bool:
        """Whether the path through a loop or a branch depends on the sources."""
        return any(x in self for x in control.controls(region))


def influences(op: Op) -> Iterator[tuple[Value, Value]]:
    if op.blocks:
        for sources, names in control.handovers(op):
            yield from ((source, name) for source in sources for name in names)
        written = [x for block in op.blocks for inner in block.walk() for x in written_by(inner)]
        yield from ((x, target) for x in control.controls(op) for target in (*op.results, *written))
    elif op.primitive is memory.dim:  # only what decided the length counts
        array, axis = op.operands[0], op.attributes["axis"]
        if array.shape[axis] is op.result and array.op and not array.op.blocks:
            yield array, op.result
    elif op.primitive is not lane_sum:
        yield from ((x, target) for x in op.operands for target in (*op.results, *written_by(op)))
    for source, target in flows(op):
        if source.type.is_list or target.type.is_list:
            yield target, source
