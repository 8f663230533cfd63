"""Decides where each array lives, so that compiled code needs no reference counts."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Sequence

from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, flows
from undertow.ir.memory import Window
from undertow.ir.nodes import ONE, ZERO, Block, Function, Op, Value, as_value

SMALL = 32  # elements. Up to this size an array that is never written is passed around by value.


class Lifetime(enum.Enum):
    TRIP = enum.auto()  # dead before it is allocated again: one place serves every time
    CARRIED = enum.auto()  # a few variables may still name old ones: rotate through places
    LISTED = enum.auto()  # any number may be alive: keep all until their scope starts again


class Storage:
    def __init__(self, function: Function, contiguous_params: Sequence[bool]) -> None:
        self.aliasing = aliasing = Aliasing(function)
        self.path: dict[Block | None, tuple[Block, ...]] = {function: (function,)}
        self.owner: dict[Block, Op] = {}
        self.successors: dict[Value, list[Value]] = defaultdict(list)
        # Whether a result is one of the arguments, or another result, can be observed.
        results = {x for x in function.results if x.is_array}
        names = Counter(map(aliasing.group, results.union(function.params)))
        self._by_reference = {group for group in map(aliasing.group, results) if names[group] > 1}
        self._list_groups: dict[Value, Value] = {}
        irregular = [
            param for param, is_dense in zip(function.params, contiguous_params) if not is_dense
        ]
        self._map_blocks(function)
        for op in function.walk():
            for source, target in flows(op):
                self.successors[source].append(target)
                if op.primitive not in (memory.view, memory.reshape):
                    array, holder = (source, target) if source.is_array else (target, source)
                    if holder.type.is_list:
                        self._list_groups[holder] = aliasing.group(array)
                    size = holder.type.size
                    if size is None or size > SMALL:
                        self._by_reference.add(aliasing.group(array))
            if op.primitive is memory.view and not _keeps_c_order(op):
                irregular.append(op.result)
        self._irregular: set[Value] = set()
        while irregular:
            value = irregular.pop()
            if value not in self._irregular and not value.made_by(memory.reshape):
                self._irregular.add(value)
                irregular += self.references_to(value)

    def _map_blocks(self, outer: Block) -> None:
        for op in outer.ops:
            for block in op.blocks:
                self.owner[block], self.path[block] = op, (*self.path[outer], block)
                self._map_blocks(block)

    def is_by_value(self, value: Value) -> bool:
        """Whether a carried, yielded or listed array is copied rather than pointed to."""
        group = (
            self._list_groups.get(value, value)
            if value.type.is_list
            else self.aliasing.group(value)
        )
        is_small = value.type.size is not None and value.type.size <= SMALL
        return (
            value.type.is_array
            and is_small
            and self.aliasing.is_frozen(group)
            and group not in self._by_reference
        )

    def references_to(self, value: Value) -> list[Value]:
        targets = self.successors.get(value, ())
        return [x for x in targets if memory.root(x) is not x or not self.is_by_value(x)]

    def is_contiguous(self, value: Value) -> bool:
        return value not in self._irregular

    def aliases(self, site: Value) -> list[Value]:
        """The variables and lists, other than views, that may come to name this memory."""
        seen, pending = {site: None}, [site]
        while pending:
            for target in self.references_to(pending.pop()):
                if target not in seen:
                    seen[target] = None
                    pending.append(target)
        return [x for x in seen if x is not site and memory.root(x) is x]

    def scope(self, site: Value) -> Block:
        """The innermost block outside which nothing names this memory."""
        paths = [self.path[x.block][: None if x.op else -1] for x in (site, *self.aliases(site))]
        shared: list[Block] = [blocks[0] for blocks in zip(*paths) if len(set(blocks)) == 1]
        return shared[-1]

    def lifetime(self, site: Value) -> Lifetime:
        between = self.path[site.block][len(self.path[self.scope(site)]) :]
        if not any(self.owner[block].primitive is control.loop for block in between):
            return Lifetime.TRIP
        return (
            Lifetime.LISTED if any(x.type.is_list for x in self.aliases(site)) else Lifetime.CARRIED
        )


def _keeps_c_order(op: Op) -> bool:
    """Whether this view of a contiguous array is one too: a run of whole trailing blocks."""
    base, window = op.operands[0], Window.of(op)
    moving = [(b, v) for b, v in window.steps if window.shape[v] is not ONE]
    bases = [b for b in range(base.ndim) if base.shape[b] != 1]
    views = [v for v, n in enumerate(window.shape) if n is not ONE]
    if moving != list(zip(bases[len(bases) - len(views) :], views)) or len(views) > len(bases):
        return False
    is_whole = all(
        window.offsets[b] is ZERO and window.shape[v] is as_value(base.shape[b])
        for b, v in moving[1:]
    )
    return is_whole and all(window.steps[link] is ONE for link in moving)
