"""Turns code that was recorded many times into one subroutine, where that saves compiling.

Python has run each call, so its effects are those of a plain call. Activations only suggest where
to cut. Two stretches share a subroutine if their operations are the same, apart from constants.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType

from undertow.ir import doubts, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.analysis.cost import code_size, elements_of, guessed_size, work_of
from undertow.ir.builder import ignores_memory
from undertow.ir.call_sites import as_body, emit_call, fits_a_subroutine, has_checks
from undertow.ir.closing import Closing, closed, free_values
from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import Block, Function, Op, Value
from undertow.ir.origins import activations_of
from undertow.ir.subroutines import Subroutine
from undertow.ir.transformer import Results, Transformer
from undertow.transforms.optimise.preparing import prepare

# A call keeps its code from fusing with the caller's, so it has to save enough operations.
MANY_CALLS, LEAST_SAVING = 6, 60
SURE_SAVING = 3000  # for fewer calls, and for a short one in a loop, which could vectorise
SHORT_WORK = 4000  # elements


@dataclass(eq=False)
class _Stretch:
    """Adjacent operations of one block."""

    ops: list[Op]
    around: tuple[Block, ...]
    depth: int  # of its activation
    function: Function = field(init=False)  # it returns all that it makes
    operands: list[Value] = field(init=False)
    wanted: set[Value] = field(init=False)  # by the rest of the caller
    views: list[Op] = field(init=False)  # that the caller takes again

    @property
    def made(self) -> list[Value]:
        return Block(ops=self.ops).values()


def outline_repeats(function: Function, depth: int = 0) -> Function:
    """Of the calls that lie inside `depth` others."""
    if not any(map(activations_of, function.walk())):
        return function
    groups: dict[CodeType, list[_Stretch]] = defaultdict(list)
    for code, stretch in _stretches(function.ops, (function,), depth):
        groups[code].append(stretch)
    sizes = {x: code_size(Block(ops=x.ops)) for group in groups.values() for x in group}
    outliner = None
    for group in sorted(groups.values(), key=lambda group: -max(map(sizes.__getitem__, group))):
        if _saves_enough(len(group), sum(sorted(map(sizes.__getitem__, group))[1:]), False):
            outliner = outliner or _Outliner(function)
            outliner.plan(group)
    return outliner.run(function) if outliner and outliner.calls else function


def _saves_enough(count: int, saving: int, is_short: bool) -> bool:
    return saving >= (LEAST_SAVING if count >= MANY_CALLS and not is_short else SURE_SAVING)


def _works_enough(work: int, crossing: Iterable[Value]) -> bool:
    """A derivative by an operand is as large as all of it, however little the call reads."""
    return work >= sum(guessed_size(x) for x in crossing if x.is_inexact and x.is_array)


def _stretches(
    ops: list[Op], around: tuple[Block, ...], depth: int
) -> Iterator[tuple[CodeType, _Stretch]]:
    for key, group in itertools.groupby(ops, lambda op: activations_of(op)[depth : depth + 1]):
        own = list(group)
        if key:
            yield key[0][0], _Stretch(own, around, depth)
            yield from _stretches(own, around, depth + 1)
        else:
            for block in (block for op in own for block in op.blocks):
                yield from _stretches(block.ops, (*around, block), depth)


def _lengths(block: Block) -> Iterator[Value]:
    for op in block.walk():
        for value in (*op.results, *(x for inner in op.blocks for x in inner.params)):
            yield from (n for n in value.shape if isinstance(n, Value))


def _mentions(block: Block) -> Counter[Value]:
    return Counter(itertools.chain(block.uses(), _lengths(block)))


def _is_whole_view(op: Op) -> bool:
    """The callee takes it again, as a broadcast or a transpose would be copied to be passed."""
    is_view = op.primitive is memory.view
    return is_view and guessed_size(op.operands[0]) <= 2 * guessed_size(op.result)


class _Generalising(Closing):
    """Makes a parameter of each constant that another call could have another number for."""

    def __init__(self) -> None:
        super().__init__()
        self.constants, self.ordinals = list[Value](), dict[Hashable, int]()

    def operands(self, op: Op) -> list[Value]:
        primitive, operands = op.primitive, super().operands(op)
        if primitive in (memory.full, memory.view):
            count = 1 if primitive is memory.full else 1 + op.operands[0].ndim
        else:
            moves = primitive in (memory.load, memory.store, memory.accumulate, memory.pack)
            count = len(operands) if primitive.elementwise or moves else 0
        for k, x in enumerate(op.operands[:count]):
            if x.constant is not None:
                self.constants.append(x)
                with self.builder.inside(self.builder.function):
                    operands[k] = self.builder.param(x.type)
        return operands

    def on_doubt(self, op: Op) -> Results:
        """They were numbered through all the calls."""
        kind, line = op.attributes["kind"], (op.attributes["kind"], op.location)
        own = sum(key[0] == line for key in self.ordinals)  # type: ignore[index]
        ordinal = self.ordinals.setdefault((line, op.attributes["ordinal"]), own)
        return self.builder.emit(op.primitive, self.operands(op), doubts.attributes(kind, ordinal))


@dataclass
class _Call:
    stretch: _Stretch
    callee: Subroutine
    operands: list[Value]
    results: list[Value]
    written: list[Value]  # the callee changes copies, which it returns last
    is_kept: bool


class _Outliner(Transformer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliasing, self.mentions = Aliasing(function), _mentions(function)
        self.returned = {site for x in function.results for site in self.aliasing.sites(x)}
        self.taken: set[Op] = set()
        self.calls: dict[Op, _Call] = {}  # each in place of its stretch's last operation

    def plan(self, group: Sequence[_Stretch]) -> None:
        group = [x for x in group if self.taken.isdisjoint(x.ops)]
        seen = Counter(key for x in group for key in {(op.primitive, op.location) for op in x.ops})
        usual = {key for key, count in seen.items() if 2 * count > len(group)}
        alike: dict[Hashable, list[_Stretch]] = defaultdict(list)
        for stretch in group:
            stretch.ops = self.without_preliminaries(stretch.ops, usual)
            if stretch.ops and self.close(stretch):
                places = tuple(op.location for op in stretch.function.walk())
                alike[fingerprint(stretch.function), places].append(stretch)
        for stretches in alike.values():
            self.share([x for x in stretches if self.taken.isdisjoint(x.ops)])

    def without_preliminaries(self, ops: list[Op], usual: Collection[Hashable]) -> list[Op]:
        """The caller keeps lengths, tables, and what the first call worked out for all."""
        inside, has_lengths = set[Value](), any(_lengths(Block(ops=ops)))
        kept = []
        for op in ops:
            is_whole = not any(x.is_inexact or x.is_array for x in op.results)
            is_needed = (
                op.primitive is memory.dim or _is_whole_view(op) or (has_lengths and is_whole)
            )
            is_early = (is_needed or (op.primitive, op.location) not in usual) and (
                ignores_memory(op.primitive, op.operands) and inside.isdisjoint(op.operands)
            )
            is_table = op.primitive is memory.literal and self.aliasing.is_frozen(op.result)
            if not (is_early or is_table):
                kept.append(op)
                inside.update(op.results)
        return kept

    def close(self, stretch: _Stretch) -> bool:
        """False if a call could not do the same."""
        block, made, pass_ = Block(ops=stretch.ops), stretch.made, _Generalising()
        if not all(map(fits_a_subroutine, block.walk())):
            return False
        own = _mentions(block)
        stretch.wanted, stretch.views = {x for x in made if self.mentions[x] > own[x]}, []
        for op in reversed(stretch.ops):
            if op.primitive in (memory.view, memory.reshape) and op.result in stretch.wanted:
                stretch.views.insert(0, op)
                stretch.wanted ^= {op.result}
                stretch.wanted |= set(op.operands).intersection(made)
        inside = {x for op in block.walk() for x in op.results}
        if not all(self.can_return(x, inside) for x in stretch.wanted):
            return False
        views = [x.op for x in free_values(block) if x.op and _is_whole_view(x.op)]
        ops = [*views, *stretch.ops]
        stretch.function, free = closed(ops, made, (), stretch.around, pass_)
        stretch.operands = free + pass_.constants
        return not any(x.type.is_list for x in free) and self.can_copy(stretch, block)

    def can_return(self, x: Value, inside: set[Value]) -> bool:
        """The caller provides new memory for it."""
        aliasing, sites = self.aliasing, self.aliasing.sites(x)
        if x.type.is_list or not inside.isdisjoint(x.shape):
            return False
        if not x.is_array or sites == {x}:
            return True
        return aliasing.is_frozen(x) and self.returned.isdisjoint(sites)

    def written(self, stretch: _Stretch) -> list[int]:
        """Among its operands."""
        aliasing = Aliasing(stretch.function)
        return [k for k, x in enumerate(stretch.function.params) if aliasing.is_written(x)]

    def can_copy(self, stretch: _Stretch, block: Block) -> bool:
        """Whether writes to an operand may go to a copy, which is stored when the call ends."""
        if not any(map(written_by, block.walk())):
            return True
        arrays = [x for x in stretch.operands if x.is_array]
        for x in (stretch.operands[k] for k in self.written(stretch)):
            view = x.made_by(memory.view)
            if self.aliasing.is_joined(x) or (view and not memory.Window.of(view).is_injective):
                return False
            if any(y is not x and self.aliasing.may_overlap(x, y) for y in arrays):
                return False
        return True

    def share(self, stretches: Sequence[_Stretch]) -> None:
        if not stretches:
            return
        first, columns = stretches[0], list(zip(*(x.operands for x in stretches)))
        is_given = [xs[0].constant is None or len(set(xs)) > 1 for xs in columns]
        is_wanted = [any(x) for x in zip(*([y in x.wanted for y in x.made] for x in stretches))]
        crossing = [*itertools.compress(first.operands, is_given)]
        crossing += itertools.compress(first.made, is_wanted)
        block, count = Block(ops=first.ops), len(stretches)
        work, saving = work_of(block, elements_of), (count - 1) * code_size(block)
        is_short = work < SHORT_WORK and any(self.aliasing.loops[x.ops[0]] for x in stretches)
        if not _works_enough(work, crossing):
            return
        if not _saves_enough(count, saving - count * len(crossing), is_short):
            return
        written = self.written(first)
        body = _specialised(first, is_given, is_wanted, written)
        callee = Subroutine(activations_of(first.ops[0])[-1][0].co_name, lambda: body)
        for x in stretches:
            operands, results = map(itertools.compress, (x.operands, x.made), (is_given, is_wanted))
            targets = [x.operands[k] for k in written]
            call = _Call(x, callee, [*operands], [*results], targets, has_checks(body))
            self.calls[x.ops[-1]] = call
            self.taken.update(Block(ops=x.ops).walk())

    def visit(self, op: Op) -> Results:
        if op not in self.taken:
            return super().visit(op)
        if call := self.calls.get(op):
            builder, count = self.builder, len(call.results)
            types = [self.type_of(x) for x in (*call.results, *call.written)]
            found = emit_call(builder, call.callee, self.each(call.operands), types, call.is_kept)
            self.bind(call.results, found[:count])
            for target, x in zip(self.each(call.written), found[count:]):
                builder.emit(memory.store, [target, x if x.ndim else builder.apply(memory.load, x)])
            for view in call.stretch.views:
                self.bind(view.results, self.default(view))
        return ()


def _specialised(
    stretch: _Stretch, is_given: Sequence[bool], is_wanted: Sequence[bool], written: Sequence[int]
) -> Function:
    """With the constants that all calls share put back."""
    function, pass_ = stretch.function, Transformer()
    for param, operand, is_param in zip(function.params, stretch.operands, is_given):
        pass_.add_params([param]) if is_param else pass_.bind([param], [operand])
    copies = [function.params[k] for k in written]
    pass_.bind(copies, [pass_.builder.duplicate(pass_[x]) for x in copies])
    pass_.visit_ops(function)
    results = pass_.each([*itertools.compress(function.results, is_wanted), *copies])
    return outline_repeats(prepare(as_body(pass_.finish(results))), stretch.depth + 1)
