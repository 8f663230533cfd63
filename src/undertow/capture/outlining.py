"""Cuts a stretch of the running capture out as a closed function.

`outline` stages code that is to run later. An `Excerpt` is of code that runs in place, so that its
effects are those of a plain call. Either way what was recorded is copied into a function of its
own, whose first parameters are the values that it took from outside.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from undertow.capture.program import OVERLAP_IN_INNER_CALL
from undertow.capture.python_calls.log import current_log
from undertow.capture.staging.control import PathEnds, PathRaises
from undertow.capture.staging.recursion import Recursions
from undertow.ir import arithmetic, control, memory
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.closing import closed, views_onto
from undertow.ir.nodes import INT, ONE, Block, Function, Op, Type, Value
from undertow.ir.transformer import Results, Transformer
from undertow.tracing.journal import NeedsIRList
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import current
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, c_layout, is_array, kinds_of, lift

_T = TypeVar("_T")
FAILURES = CannotStage, NeedsIRList  # what `outline` raises for code that has to run in place


@dataclass
class Closure:
    """`function` writes to none of its parameters, which are `operands` and then any seeds."""

    function: Function
    operands: list[Value]
    free: list[Value]  # the values that the first operands are, or are copies of
    written: set[Value]  # the outer memory that the code itself changed
    calls_python: Function | None  # the same, with the opaque calls that were left out
    result: Any = None  # what the code returned to `outline`, for its structure and its types
    written_arguments: Sequence[int] = ()  # whose final contents are the function's last results

    @property
    def reads_lists(self) -> bool:
        return any(x.type.is_list for x in self.operands)


def outline(
    what: str,
    function: Callable[..., Any],
    *examples: Any,
    results: Callable[[Any], Iterable[Any]] = lambda result: [result],
    returns_writes: bool = False,
    may_call: bool = False,
) -> Closure:
    """Stages `function` on numbers and arrays like these. It may change no Python object.

    `results` lists the numbers and arrays in what it returns. Any parameters that it declares
    through the builder come after those for the examples. A failure names it as `what`.
    Unless it `may_call` subroutines, the function shows every operation.
    """
    trace = current()
    trace.require_staging(what)
    given = [*map(new_variable, examples)]
    seeds, region = [x.ir for x in given], trace.journal.open(())
    try:
        with trace.builder.nested() as block, Recursions.of(trace).in_place(unless=may_call):
            excerpt = Excerpt(is_detached=True)
            result = function(*given)
            values = [x if type(x) is Value else lift(x) for x in results(result)]
            changed = excerpt.written() if returns_writes else ()
            written = [k for k, x in enumerate(seeds) if x in changed]
            values += [seeds[k] for k in written]
            closure = excerpt.outline(values, [*seeds, *block.params])
        if region.changes():
            trace.refuse(f"{what} changes a variable or an object outside it", "make it pure")
    except PathEnds:  # this code is not where it will run, so nothing can be learned from it
        raise CannotStage(f"{what} calls a black box that has not been called before") from None
    except PathRaises:
        raise CannotStage(f"{what} raises an exception") from None
    finally:
        trace.journal.close()
    return replace(closure, result=result, written_arguments=written)


def new_variable(x: Any, source: Value | None = None) -> Any:
    """A copy that is no other value, so that a derivative by it sees only its own uses."""
    trace, source = current(), source or lift(x)
    block = trace.builder.blocks[-1]
    op = _copying(source, block)
    trace.builder.record(op)
    trace.hide(op.result)
    if not source.is_array:
        return ScalarTracer(op.result, kinds_of(x))
    is_plain = type(x) is np.ndarray
    is_in_c_order = source.ndim < 2 or (x.flags.c_contiguous if is_plain else x.is_contiguous)
    layout = c_layout(source.shape) if is_in_c_order else None
    return ArrayTracer(op.result, layout, x.flags.writeable if is_plain else x.writeable)


def _copying(source: Value, block: Block) -> Op:
    """Made by hand: the builder would fold a copy of a number away."""
    op = Op(arithmetic.copy, (source,), {}, (), current().builder.locate())
    op.results = (Value(source.type, block, op),)
    return op


class Excerpt:
    """What the current block records from now on."""

    def __init__(self, is_detached: bool = False) -> None:
        self.trace = current()
        self.trace.note_excerpt(self)
        self.block = self.trace.builder.blocks[-1]
        self.start = len(self.block.ops)
        self.is_detached = is_detached  # it will not run where it stands
        self.snapshots: dict[Value, Value] = {}
        self.arrays: list[weakref.ref[ArrayTracer]] = []  # all that it makes, if it is recording
        self.on_first_write: Callable[[Value], None] = lambda base: None

    @property
    def ops(self) -> list[Op]:
        return self.block.ops[self.start :]

    def end(self) -> None:
        """Leave out whatever the block records after this. For concrete capture."""
        self.block, self.start = Block(ops=self.ops), 0

    def before_write(self, base: Value) -> None:
        """A concrete trace really writes, so the contents on entry are saved as it goes."""
        if base not in self.snapshots:
            self.snapshots[base] = self.trace.apply(arithmetic.copy, base)
            self.on_first_write(base)

    def live_arrays(self) -> list[ArrayTracer]:
        made = (reference() for reference in self.arrays)
        return [x for x in made if x is not None and x.ir.in_scope]

    def is_only_name(self, x: Any) -> bool:
        """Whether another number, or other memory with the same contents, could take its place."""
        if not is_array(x):
            return True
        if type(x) is not ArrayTracer or not x.is_contiguous or not self.trace.stages:
            return False
        ops = set(self.ops)
        if any(y is not x and memory.root(y.ir).op in ops for y in self.live_arrays()):
            return False
        function, _ = closed(self.ops, [x.ir], ())
        aliasing, (result,) = Aliasing(function), function.results
        return not aliasing.is_listed(result) and aliasing.sites(result).isdisjoint(function.params)

    def sources_of(self, arrays: Sequence[Value]) -> list[tuple[Value, Value]]:
        """Each of these arrays, with each outer one whose memory it may name."""
        function, free = closed(self.ops, arrays, ())
        sites = map(Aliasing(function).sites, function.results)
        outer = dict(zip(function.params, map(memory.root, free)))
        return [(x, outer[site]) for x, own in zip(arrays, sites) for site in own if site in outer]

    def written(self) -> set[Value]:
        """The outer arrays that it may write to."""
        function, free = closed(self.ops, (), ())
        return _written(function, Aliasing(function), free)

    def skip_to_first_use(self, values: Sequence[Value]) -> None:
        """What comes before is computed once, in place, and handed in."""
        wanted = set(values)
        uses = (not wanted.isdisjoint(Block(ops=[op]).uses()) for op in self.ops)
        self.start += next((k for k, is_use in enumerate(uses) if is_use), len(self.ops))

    def outline(self, results: Sequence[Value], seeds: Sequence[Value] = ()) -> Closure:
        ops = self.ops
        function, free = closed(ops, results, seeds)
        aliasing = Aliasing(function)
        if written := _written(function, aliasing, free):
            ops = [*views_onto(written, free), *ops]  # so that all its names see each write
            function, free = closed(ops, results, seeds)
            aliasing = Aliasing(function)
        self._check_lists(function, aliasing)
        opaque = [] if self.is_detached else [op for op in ops if op.primitive is control.python]
        pass_ = _Repeatable(self.is_detached)
        given = [x for op in opaque for x in op.results]
        operands = [self._on_entry(x) if x in written else x for x in free]
        operands += [self._as_returned(x) for x in given]
        inner = (op for outer in ops for block in outer.blocks for op in block.walk())
        counts = not self.is_detached and any("recall" in op.attributes for op in inner)
        operands += [self._first_index()] if counts else []
        calls_python = function if function.has(control.python) else None
        function = pass_.of(function, aliasing, len(free), counts)
        return Closure(function, operands, free, written, calls_python)

    def _check_lists(self, function: Function, aliasing: Aliasing) -> None:
        """An outer list may be read, or be added to and not read."""
        targets = {aliasing.group(x) for op in function.walk() for x in written_by(op)}
        for items in (x for x in function.params if x.type.is_list):
            uses = [op for op in function.walk() if items in op.operands]
            if all(op.primitive is memory.append for op in uses) and not self.is_detached:
                continue
            taken = [x for op in uses for x in op.results if x.is_array]
            if items in targets or any(aliasing.group(x) in targets for x in taken):
                self.trace.refuse(
                    "an inner derivative reads and changes a list from outside it",
                    "give the inner function a list of its own",
                )

    def _on_entry(self, base: Value) -> Value:
        if self.is_detached:
            return base
        if not self.trace.stages:
            return self.snapshots[base]
        self.block.ops.insert(self.start, op := _copying(base, self.block))
        self.start += 1
        return op.result

    def _first_index(self) -> Value:
        """Black boxes log their calls in order, so the outline can find each one by counting."""
        attributes = {"name": "the log", "only_displays": True, "recall": None}
        op = Op(control.python, (), {"function": lambda: current_log().boxes.index, **attributes})
        op.results = (Value(Type(INT), self.block, op),)
        self.block.ops.insert(self.start, op)
        self.start += 1
        return op.result

    def _as_returned(self, value: Value) -> Value:
        assert value.op is not None
        self.block.ops.insert(self.block.ops.index(value.op) + 1, op := _copying(value, self.block))
        return op.result


@contextlib.contextmanager
def recording(on_first_write: Callable[[Value], None] = lambda base: None) -> Iterator[Excerpt]:
    excerpt = Excerpt()
    excerpt.on_first_write = on_first_write
    excerpt.trace.excerpts.append(excerpt)
    try:
        yield excerpt
    finally:
        excerpt.trace.excerpts.pop()


def record(function: Callable[..., _T], *args: Any) -> tuple[_T, Excerpt]:
    """A call in a concrete trace, and what it recorded."""
    with recording() as excerpt:
        result = function(*args)
    excerpt.end()
    return result, excerpt


def require_apart(written: Sequence[Value], others: Sequence[Value]) -> None:
    """An outline has each array to itself, so it would miss a write made under another name."""
    trace = current()
    for k, a in enumerate(written):
        trace.keep_apart(a, [*written[k + 1 :], *others], OVERLAP_IN_INNER_CALL)


def _written(function: Function, aliasing: Aliasing, free: Sequence[Value]) -> set[Value]:
    pairs = zip(free, function.params)
    return {memory.root(x) for x, param in pairs if x.is_array and aliasing.is_written(param)}


class _Repeatable(Transformer):
    """Leaves out the effects, which happen where the code stands, and takes what they gave."""

    def __init__(self, keeps_opaque_calls: bool) -> None:
        super().__init__()
        self.keeps_opaque_calls = keeps_opaque_calls
        self.outer_lists: set[Value] = set()

    def of(self, function: Function, aliasing: Aliasing, free_count: int, counts: bool) -> Function:
        opaque = [op for op in function.ops if op.primitive is control.python]
        given = [] if self.keeps_opaque_calls else [x for op in opaque for x in op.results]
        first = [Value(Type(INT), function)] if counts else []
        params = [*function.params[:free_count], *given, *first, *function.params[free_count:]]
        self.add_params(params)
        self.counter = self.builder.full(self[first[0]], ()) if counts else None
        self.outer_lists = {x for x in params if x.type.is_list}
        for x in params:
            if x.is_array and aliasing.is_written(x):
                self.values[x] = self.builder.duplicate(self[x])
        self.visit_ops(function)
        return self.finish(self.yields(function))

    def on_append(self, op: Op) -> Results:
        return () if op.operands[0] in self.outer_lists else self.default(op)

    def on_python(self, op: Op) -> Results:
        if self.keeps_opaque_calls:
            return self.default(op)
        if self.counter is not None and "recall" in op.attributes:
            return self._recalled(op, self.counter)
        if not all(x in self.values for x in op.results):
            current().refuse(
                f"an inner derivative calls {op.attributes['name']} in a loop or a branch",
                "make the call outside the inner function, and pass its result in",
            )
        return ()

    def _recalled(self, op: Op, counter: Value) -> Results:
        builder, callee = self.builder, op.attributes["recall"]
        index, types = builder.apply(memory.load, counter), [*map(self.type_of, op.results[1:])]
        if callee is not None:
            builder.emit(memory.store, [counter, builder.apply(arithmetic.add, index, ONE)])
        found = (
            builder.emit(control.call, [index], {"callee": callee}, types=types) if types else ()
        )
        return [index, *found]
