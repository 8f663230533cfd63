"""Groups a block's array operations into kernels, each of which becomes one loop nest.

Operations share a kernel when they range over the same shape and meet only element by element.
Values that stay within a kernel never reach memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from undertow.engines.schedule.fills import empty, needless_fills
from undertow.engines.schedule.stencils import SHIFTS
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.analysis.trips import INDEXED
from undertow.ir.nodes import FLOAT, Block, Dim, Effect, Function, Op, Type, Value, as_value
from undertow.ir.transformer import Results, Transformer
from undertow.primitives.elementary import tanh_slope
from undertow.primitives.reductions import COMBINERS

LONGEST_RECIPE = 4  # operations repeated to save one store and load
_ANY_SUM = Value(Type(FLOAT))  # stands for the element that a scatter adds to
Question = Callable[[Op], bool]


@dataclass(eq=False)
class _Group:
    """The operations of one kernel."""

    shape: tuple[Dim, ...]
    ops: list[Op] = field(default_factory=list)
    stored: set[Value] = field(default_factory=set)  # the results that are needed elsewhere


def indices_of(op: Op) -> tuple[Value, ...]:
    return op.operands[INDEXED[op.primitive] :] if op.primitive in INDEXED else ()


def domain(op: Op) -> tuple[Dim, ...]:
    """The shape over which an operation can run in a kernel. Empty if it cannot."""
    if op.primitive in COMBINERS:
        return op.operands[0].shape
    if op.primitive in INDEXED:
        return memory.selection_shape(op.operands[0], indices_of(op))
    if op.primitive.elementwise or op.primitive in (memory.full, memory.iota, *SHIFTS):
        return op.result.shape
    return ()


def is_pointwise(op: Op, operand: Value) -> bool:
    """Whether each step of the operation's kernel touches only its own element of the operand."""
    if (indices_of(op) or op.primitive in SHIFTS) and operand is op.operands[0]:
        return False
    view = operand.made_by(memory.view) if operand in written_by(op) else None
    return operand.ndim == len(domain(op)) and (view is None or memory.Window.of(view).is_injective)


def _nested(op: Op) -> Iterator[Op]:
    yield op
    for block in op.blocks:
        yield from block.walk()


def _is_opaque(op: Op) -> bool:
    """Such an effect must follow every earlier check, and every earlier effect."""
    return any(inner.primitive.effect is Effect.OPAQUE for inner in _nested(op))


def uses(op: Op) -> Iterator[Value]:
    for inner in _nested(op):
        yield from inner.operands
        for value in (*inner.results, *(x for block in inner.blocks for x in block.params)):
            yield from (n for n in value.shape if isinstance(n, Value))
        for block in inner.blocks:
            yield from block.results


class _Scheduler:
    """Level `k` is some scalar work and then kernel `k`. Everything goes as early as it can."""

    def __init__(self, aliasing: Aliasing, can_fuse: Question, may_rearrange: Question) -> None:
        self.aliasing, self.can_fuse, self.may_rearrange = aliasing, can_fuse, may_rearrange
        self.kernels: list[_Group] = []
        self.before: dict[int, list[Op]] = defaultdict(list)
        self.levels: dict[Op, int] = {}
        self.fused: set[Op] = set()
        self.floor = 0  # the level of the latest check
        # For each site: (is a write, the pointwise operand or None, is in a kernel) -> level
        self.accesses: dict[Value, dict[tuple[bool, Value | None, bool], int]] = defaultdict(dict)

    def touched(self, op: Op, is_fused: bool) -> Iterator[tuple[Value, bool, Value | None]]:
        for inner in _nested(op):
            if inner.primitive.effect is Effect.VIEW and inner.primitive is not memory.reshape:
                continue
            yielded = (x for block in inner.blocks for x in block.results)
            for operand in (*inner.operands, *yielded):
                if operand.is_reference:
                    element = operand if is_fused and is_pointwise(op, operand) else None
                    if is_fused and self.is_loose_scatter(op) and operand is op.operands[0]:
                        element = _ANY_SUM
                    for site in self.aliasing.sites(operand):
                        if site in self.aliasing.writes:
                            yield site, operand in written_by(inner), element

    def is_loose_scatter(self, op: Op) -> bool:
        """Several of these may share a kernel, where their waits for memory overlap."""
        is_scatter = op.primitive is memory.accumulate and any(x.is_array for x in indices_of(op))
        return is_scatter and op.operands[1] is not op.operands[0] and self.may_rearrange(op)

    def place(self, op: Op) -> None:
        shape = domain(op) if self.can_fuse(op) else ()
        level = len(self.kernels) if (is_opaque := _is_opaque(op)) else self.floor

        def after(other: int, is_in_kernel: bool, may_share: bool) -> int:
            return other + (is_in_kernel and not (may_share and self.kernels[other].shape == shape))

        for value in uses(op):
            if value.op in self.levels and value.op is not None:
                flows_through = (
                    bool(shape) and value.op.primitive not in COMBINERS and is_pointwise(op, value)
                )
                level = max(
                    level, after(self.levels[value.op], value.op in self.fused, flows_through)
                )
        touched = list(self.touched(op, bool(shape)))
        for site, writes, element in touched:
            for (wrote, other_element, is_in_kernel), other in self.accesses[site].items():
                if writes or wrote:
                    level = max(
                        level,
                        after(
                            other, is_in_kernel, element is not None and element is other_element
                        ),
                    )
        if shape:
            level = next(
                (k for k in range(level, len(self.kernels)) if self.kernels[k].shape == shape),
                len(self.kernels),
            )
            if level == len(self.kernels):
                self.kernels.append(_Group(shape))
            self.kernels[level].ops.append(op)
            self.fused.add(op)
        else:
            self.before[level].append(op)
            if is_opaque or (op.primitive is control.check and not op.attributes["deferred"]):
                self.floor = level
        self.levels[op] = level
        for site, writes, element in touched:
            key = writes, element, bool(shape)
            self.accesses[site][key] = max(level, self.accesses[site].get(key, 0))

    def sink(self, users: dict[Value, list[Op | None]]) -> None:
        """Moves work into the one later kernel that needs it, unless more would then be stored."""
        for level in reversed(range(len(self.kernels))):
            kernel = self.kernels[level]
            goals: dict[Op, int] = {}
            for op in reversed(kernel.ops):
                if (
                    op.primitive.effect is Effect.PURE
                    and op.primitive not in COMBINERS
                    and op.primitive is not tanh_slope  # it is nearly free beside its tanh
                    and self._can_wait(op, users[op.result])
                ):
                    wanted = {
                        goals.get(user, self.levels[user]) for user in users[op.result] if user
                    }
                    if (
                        len(wanted) == 1
                        and (goal := wanted.pop()) > level
                        and self.kernels[goal].shape == kernel.shape
                    ):
                        goals[op] = goal
            for goal in set(goals.values()):
                moving = [op for op in kernel.ops if goals.get(op) == goal]
                staying = set(kernel.ops) - set(moving)
                stored = sum(any(user not in goals for user in users[op.result]) for op in moving)
                needed = {x for op in moving for x in op.operands if x.op in staying}
                if (
                    sum(all(user in staying or user in moving for user in users[x]) for x in needed)
                    < stored
                ):
                    kernel.ops = [op for op in kernel.ops if op in staying]
                    self.kernels[goal].ops[:0] = moving
                    self.levels.update(dict.fromkeys(moving, goal))

    def repeat_cheap_work(self, users: dict[Value, list[Op | None]]) -> None:
        """A later kernel recomputes a cheap value from memory that is there anyway."""
        homes = {op: {level} for op, level in self.levels.items()}

        def is_stored(value: Value) -> bool:
            return value.op not in self.fused or any(
                user is None or not homes[user] <= homes[value.op] for user in users[value]
            )

        def recipe(op: Op) -> list[Op] | None:
            if not (
                op.primitive.elementwise
                and op.primitive.cheap
                and self._can_wait(op, users[op.result])
            ):
                return None
            if self.aliasing.is_written(op.result):
                return None
            steps: list[Op] = []
            for x in dict.fromkeys(op.operands):
                if x.is_array and not is_stored(x):
                    if x.op is None or (earlier := recipe(x.op)) is None:
                        return None
                    steps += [step for step in earlier if step not in steps]
            return [*steps, op] if len(steps) < LONGEST_RECIPE else None

        for level, kernel in enumerate(self.kernels):
            for op in [
                op
                for op in kernel.ops
                if self.levels[op] == level and op.results and op.result.is_array
            ]:
                later = {k for user in users[op.result] if user for k in homes[user]} - homes[op]
                if not later or any(
                    self.kernels[k].shape != kernel.shape for k in later if k < len(self.kernels)
                ):
                    continue
                steps = recipe(op) or []
                loaded = {x for step in steps for x in step.operands if x.is_array}
                for k in later if steps and sum(x.op not in steps for x in loaded) <= 1 else ():
                    others = [other for other in self.kernels[k].ops if other not in steps]
                    self.kernels[k].ops = steps + others
                    for step in steps:
                        homes[step].add(k)
        for level, kernel in enumerate(self.kernels):
            needed = {
                x
                for op in kernel.ops
                for x in op.results
                if any(user is None or not homes[user] <= homes[op] for user in users[x])
            }
            kernel.stored = {x for x in needed if self.levels[x.op] == level}  # type: ignore[index]

    def _can_wait(self, op: Op, users: list[Op | None]) -> bool:
        is_settled = not any(
            x.is_array and self.aliasing.is_overwritten_after(x, op) for x in op.operands
        )
        return is_settled and all(
            user is not None and user in self.fused and is_pointwise(user, op.result)
            for user in users
        )


def find_users(block: Block) -> dict[Value, list[Op | None]]:
    """None stands for the block's own results."""
    users: dict[Value, list[Op | None]] = defaultdict(list)
    for op in block.ops:
        for value in uses(op):
            users[value].append(op)
    for value in block.results:
        users[value].append(None)
    return users


def _schedule(block: Block, scheduler: _Scheduler) -> list[Op | _Group]:
    for op in block.ops:
        scheduler.place(op)
    users = find_users(block)
    scheduler.sink(users)
    scheduler.repeat_cheap_work(users)
    steps: list[Op | _Group] = []
    for level, kernel in enumerate(scheduler.kernels):
        steps += [*scheduler.before[level], *([kernel] if kernel.ops else [])]
    return steps + scheduler.before[len(scheduler.kernels)]


class _FormKernels(Transformer):
    def __init__(
        self, aliasing: Aliasing, has_instructions: Question, may_rearrange: Question
    ) -> None:
        super().__init__()
        self.may_rearrange = may_rearrange
        self.aliasing, self.has_instructions, self.unfilled = aliasing, has_instructions, set[Op]()

    def can_fuse(self, op: Op) -> bool:
        is_computed = not op.primitive.elementwise or self.has_instructions(op)
        return is_computed and op not in self.unfilled

    def visit_ops(self, block: Block) -> None:
        self.unfilled.update(needless_fills(block))
        for step in _schedule(block, _Scheduler(self.aliasing, self.can_fuse, self.may_rearrange)):
            if isinstance(step, _Group):
                self.kernel(step)
            else:
                super().visit_ops(Block(ops=[step]))

    def on_loop(self, op: Op) -> Results:
        if not op.attributes.get("lanewise"):
            return super().on_loop(op)
        plain = Transformer(self.builder)
        plain.values = self.values
        return plain.on_loop(op)

    def on_full(self, op: Op) -> Results:
        return self.default(replace(op, primitive=empty) if op in self.unfilled else op)

    def kernel(self, group: _Group) -> None:
        made = [x for op in group.ops for x in op.results]
        outer = {x: self.values[x] for x in made if x in self.values}  # which it computes again
        kept = [x for x in made if x in group.stored or (x.op and x.op.primitive in COMBINERS)]
        with self.builder.nested() as body:
            super().visit_ops(Block(ops=group.ops))
            body.results = self.each(kept)
        lengths, types = self.each([*map(as_value, group.shape)]), [x.type for x in body.results]
        self.bind(kept, self.builder.emit(control.kernel, lengths, blocks=[body], types=types))
        self.values.update(outer)


def with_kernels(
    function: Function, aliasing: Aliasing, has_instructions: Question, may_rearrange: Question
) -> Function:
    """`has_instructions` says which elementwise operations the target can compute."""
    return _FormKernels(aliasing, has_instructions, may_rearrange).run(function)


def last_uses(block: Block) -> list[list[Value]]:
    """For each operation, the block's own arrays that no later one names, even through a view."""
    seen, found = set(map(memory.root, block.results)), []
    for op in reversed(block.ops):
        arrays = dict.fromkeys(memory.root(x) for x in uses(op) if x.is_array)
        found.append([x for x in arrays if x.block is block and x not in seen])
        seen.update(arrays)
    return found[::-1]
