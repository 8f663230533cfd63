"""Which references may share memory, and where that memory is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from undertow.ir import control, memory
from undertow.ir.nodes import Block, Effect, Function, Op, Value

_Node = TypeVar("_Node")
_READS_A_LIST = (memory.get_item, memory.pop)
_FILLS_A_LIST = (memory.append, memory.set_item)


def written_by(op: Op) -> tuple[Value, ...]:
    """The references that this operation itself writes through."""
    if op.primitive.effect is not Effect.WRITE:
        return ()
    return tuple(op.operands[index] for index in op.attributes.get("writes", (0,)))


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Pairs (source, target) in which the target may come to refer to the source's elements."""
    if op.primitive in (memory.view, memory.reshape):
        yield op.operands[0], op.result
    elif op.primitive in _READS_A_LIST and op.result.is_array:
        yield op.operands[0], op.result
    elif op.primitive in _FILLS_A_LIST and op.operands[1].is_array:
        yield op.operands[1], op.operands[0]
    elif op.blocks:
        for sources, names in control.handovers(op):
            if names[0].is_array:
                yield from ((source, name) for source in sources for name in names)


def reached(starts: Iterable[_Node], edges: Mapping[_Node, list[_Node]]) -> set[_Node]:
    pending, found = list(starts), set()
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found


class Aliasing:
    """A points-to analysis. A *site* is a value that names memory for the first time.

    Distinct parameters are taken not to overlap where either is written. The operators check
    that on every call.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.position: dict[Op | Block, int] = {}  # a block's position is that of its end
        self.loops: dict[Op | Block, tuple[Op, ...]] = {}
        self.writes: dict[Value, list[tuple[Op, Value]]] = defaultdict(list)
        self._sites: dict[Value, set[Value]] = defaultdict(set)
        self._successors: dict[Value, list[Value]] = defaultdict(list)
        self._groups: dict[Value, Value] = {}
        self._joined: list[Value] = []
        self._listed: list[Value] = []
        self._repeating: dict[Value, set[Op]] = {}

        for param in function.params:
            if param.is_array:
                self._sites[param].add(param)
        self._scan(function, ())
        self._propagate()
        for op in function.walk():
            for target in written_by(op):
                for site in self.sites(target):
                    self.writes[site].append((op, target))
        self._written = {self.group(site) for site in self.writes}
        self._listed_groups = {self.group(value) for value in self._listed}
        self._joined_groups = {self.group(value) for value in self._joined} | self._listed_groups

    def _scan(self, block: Block, loops: tuple[Op, ...]) -> None:
        for op in block.ops:
            self.position[op], self.loops[op] = len(self.position), loops
            targets = set()
            for source, target in flows(op):
                self._successors[source].append(target)
                targets.add(target)
                if op.blocks:
                    self._joined.append(target)
                elif op.primitive.effect is not Effect.VIEW:
                    self._listed.append(source if source.is_array else target)
                self._link(source, target)
            for result in op.results:
                if result.is_array and result not in targets:
                    self._sites[result].add(result)
            for nested in op.blocks:
                self._scan(nested, (*loops, op) if op.primitive is control.loop else loops)
        self.position[block], self.loops[block] = len(self.position), loops

    def _propagate(self) -> None:
        pending = list(self._sites)
        while pending:
            source = pending.pop()
            for target in self._successors.get(source, ()):
                if not self._sites[source] <= self._sites[target]:
                    self._sites[target] |= self._sites[source]
                    pending.append(target)

    def _link(self, a: Value, b: Value) -> None:
        # A list links the arrays that it holds but is other memory, so it never represents them.
        a, b = sorted((self._find(a), self._find(b)), key=lambda value: value.type.is_list)
        self._groups[b] = a

    def _find(self, value: Value) -> Value:
        while (parent := self._groups.get(value, value)) is not value:
            self._groups[value] = self._groups.get(parent, parent)
            value = parent
        return value

    def sites(self, value: Value) -> set[Value]:
        """Where the memory behind this reference may have been allocated."""
        return {value} if value.type.is_list else self._sites.get(value, set())

    def held_by(self, items: Value) -> set[Value]:
        """The sites of the arrays that a list may hold."""
        return self._sites.get(items, set())

    def group(self, value: Value) -> Value:
        """A representative of all the references that are linked to this one."""
        return value if value.type.is_list else self._find(value)

    def may_overlap(self, a: Value, b: Value) -> bool:
        return not self.sites(a).isdisjoint(self.sites(b))

    def is_written(self, value: Value) -> bool:
        """Whether anything writes to memory that this reference may name."""
        return any(site in self.writes for site in self.sites(value))

    def is_frozen(self, value: Value) -> bool:
        """Whether its whole group is never written, so that sharing cannot be observed."""
        return self.group(value) not in self._written

    def has_identity(self, value: Value) -> bool:
        """Whether it matters which memory this array is, and not only what it contains."""
        return value.is_array and (not self.is_frozen(value) or self.is_listed(value))

    def node(self, value: Value) -> Value:
        """What a flow analysis follows for this value: its whole group, if it has identity."""
        return self.group(value) if self.has_identity(value) else value

    def is_listed(self, value: Value) -> bool:
        return self.group(value) in self._listed_groups

    def is_joined(self, value: Value) -> bool:
        """Whether some reference in its group is chosen at run time."""
        return self.group(value) in self._joined_groups

    def is_overwritten_after(self, value: Value, point: Op | Block) -> bool:
        """Whether the elements that `value` names at this point may change later."""
        for site in self.sites(value):
            if site in self.writes:
                if self.position[self.writes[site][-1][0]] > self.position[point]:
                    return True
                if not self._loops_that_write(site).isdisjoint(self.loops[point]):
                    return True
        return False

    def _loops_that_write(self, site: Value) -> set[Op]:
        """Those in which a later trip writes to the same memory, not to a newer allocation."""
        if site not in self._repeating:
            born_in = self.loops[site.op] if site.op else ()
            self._repeating[site] = {
                loop
                for write, target in self.writes[site]
                for loop in self.loops[write]
                if not (loop in born_in and memory.root(target) is site)
            }
        return self._repeating[site]
