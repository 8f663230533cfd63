"""Calls of a solver's callback that a plain call would not make, and that may leave no trace."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture import outlining
from undertow.capture.interpreter.operations import set_item
from undertow.capture.python_calls.log import current_log, silent
from undertow.capture.staging.control import PathRaises, promote_or_pass_on
from undertow.ir import control, memory
from undertow.ir.analysis.aliasing import written_by
from undertow.ir.closing import free_values
from undertow.ir.nodes import BOOL, Block, Effect, Op, Value
from undertow.operators.internal.refusing import without_derivative
from undertow.operators.products import jvp
from undertow.runtime.dispatch import identity
from undertow.runtime.nesting import run_function
from undertow.solvers.callbacks.closures import Callback
from undertow.solvers.results import KEPT
from undertow.tracing.ir_lists import promote
from undertow.tracing.journal import NeedsIRList, Region
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import see, untraced
from undertow.tracing.trace import (
    NOT_COMPILED,
    SelfTracing,
    call,
    current,
    differentiating,
    state,
    with_hooks,
)
from undertow.tracing.tracers import NUMBER_TYPES, ScalarTracer, is_traced, lift, wrap

_HAS_EFFECTS = "a solver's function has effects, which have to be those of SciPy's own calls"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """During concrete capture. Whatever the block writes to older objects is taken back."""
    trace = current()
    with silent(), outlining.recording() as excerpt:
        try:
            yield
        finally:
            made = set(Block(ops=excerpt.ops).values())
            for base, before in list(excerpt.snapshots.items()):
                if base not in made:
                    trace.builder.emit(memory.store, [base, before])


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """The same, where only plain numbers are kept. Probes look for ties, so none may be doubted."""
    excerpt = outlining.Excerpt()
    try:
        with current().builder.unshared(), silenced(), np.errstate(all="ignore"):
            yield
    finally:
        kept, needed = list[Op](), set[Value]()
        for op in reversed(excerpt.ops):
            is_test = op.primitive.elementwise and op.result.dtype == BOOL
            is_number = not any(x.is_reference for x in op.results)
            is_pure = op.primitive.effect is Effect.PURE and (is_test or is_number)
            if not is_pure or not needed.isdisjoint(op.results):
                kept.append(op)
                needed.update(op.operands)
        excerpt.block.ops[excerpt.start :] = kept[::-1]


def unless_refused(function: Callback, *args: Any) -> Any:
    """During concrete capture. None if it hands a traced number to code that cannot take one."""
    with current().forgiving():
        return call(function, *args)
    return None


def silently(function: Callback, *args: Any) -> Any:
    """The numbers that it returns. Its only effect is what it writes to these arguments."""
    if state.trace is None:  # only a capture can hold effects back
        captured = functools.partial(_captured, function, args)
        return jvp(captured, (0.0,), (0.0,), backend="eager")[0]
    return (_staged if state.trace.stages else _traced)(function, [*map(see, args)])


@with_hooks
def _captured(function: Callback, args: Any, _: Any) -> Any:
    return silently(function, *args) * 1.0


def _numbers(result: Any) -> Any:
    """In memory of their own, as the function may return a work array."""
    result = see(result)
    if type(result) in NUMBER_TYPES or type(result) is ScalarTracer:
        return result
    return call(np.array, call(result.toarray) if hasattr(result, "toarray") else result)


def _traced(function: Callback, args: list[Any]) -> Any:
    with silenced():
        result = _numbers(call(function, *args))
        after = [see(x).copy() if isinstance(x, np.ndarray) else None for x in args]
    for x, contents in zip(args, after):
        if contents is not None and not np.array_equal(untraced(see(x)), untraced(contents), True):
            set_item(x, ..., contents)
    return result


def kept_from_a_solver(x: Any, sources: Sequence[Any]) -> Any:
    """A number that a solver tried on its way. It is an error to use its derivative."""
    if np.iscomplexobj(x):
        return kept_from_a_solver(x.real, sources) + 1j * kept_from_a_solver(x.imag, sources)
    parts = chain(*map(_parts, sources))
    return without_derivative(x, [lift(y) for y in parts if is_traced(y)], *KEPT)


def may_keep(function: Callback, *args: Any) -> bool:
    """During concrete capture: whether it takes traced arguments, and changes something."""
    with probing(), outlining.recording() as excerpt:
        given = trees.map_floats(outlining.new_variable, args)
        is_taken = unless_refused(lambda: [call(function, *given)]) is not None
        return is_taken and bool(excerpt.snapshots or len(current_log().undo))


class Observer(SelfTracing):
    """Makes real calls, on numbers whose derivatives are not known.

    They stay plain where they can, so that they may pass through code that has no rule. Only
    with `traces_arrays` are the arrays always traced.
    """

    def __init__(self, traces_arrays: bool = False) -> None:
        self.traces_arrays, self.may_keep = traces_arrays, list[bool]()

    def __call__(self, function: Callback, sources: Sequence[Any], *args: Any) -> Any:
        is_staged = current().stages
        if not (is_staged or self.may_keep):
            self.may_keep.append(may_keep(function, *args))

        def handed(x: Any) -> Any:
            is_array = isinstance(x, np.ndarray)
            is_wanted = is_staged or self.may_keep[0] or (is_array and self.traces_arrays)
            if is_wanted and is_traced(x):  # a stiff solver's own Jacobian has to pass
                return x + kept_from_a_solver(call(np.zeros, np.shape(x))[()], sources)
            return kept_from_a_solver(x, sources) if is_wanted else x

        given = [*map(handed, args)]
        result = call(function, *given)
        for x, after in () if is_staged else zip(args, given):
            write_back(x, after)
        return result


def write_back(x: Any, given: Any) -> None:
    """The solver sees what its function wrote to the stand-in for `x`, as in a plain call."""
    if type(x) is np.ndarray and not np.array_equal(x, after := untraced(given), equal_nan=True):
        x[...] = after


def without_derivatives(function: Callback, *args: Any) -> Any:
    with differentiating(()):
        return call(function, *args)


def _apart(run: Callable[[Region, list[NeedsIRList]], Any]) -> Any:
    """Stages code in a block that is thrown away, and undoes its changes to Python objects.

    `run` is told of the lists to which a branch or a loop in it has been found to append.
    """
    trace, growing = current(), list[NeedsIRList]()
    while True:
        region = trace.journal.open(())
        try:
            with trace.builder.nested():
                return run(region, growing)
        except NeedsIRList as error:
            request = error
        finally:
            trace.journal.close()
        if not request.additions:
            promote_or_pass_on(request)  # a list that it indexes at run time
        elif any(request.items is x.items for x in growing):
            raise CannotStage(_HAS_EFFECTS)
        else:
            growing.append(request)


def _parts(x: Any) -> list[Any]:
    return [x.real, x.imag] if np.iscomplexobj(x) else [x]


def _whole(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]


def _staged(function: Callback, args: list[Any]) -> Any:
    def run(region: Region, growing: list[NeedsIRList]) -> Any:
        seeds = [[*map(outlining.new_variable, _parts(x))] for x in args]
        excerpt = outlining.Excerpt(is_detached=True)
        for request in growing:  # to a copy, which is thrown away
            promote(NeedsIRList(request.items, request.additions))
        given = [*map(_whole, seeds)]
        result, changed = _numbers(call(function, *given)), excerpt.written()
        written = [k for k, x in enumerate(given) if np.iscomplexobj(x) or x.ir in changed]
        outputs = [[*map(lift, _parts(x))] for x in (result, *(given[k] for k in written))]
        outline = excerpt.outline([*chain(*outputs)], [x.ir for x in chain(*seeds)])
        return outline, written, [*map(len, outputs)]

    outline, written, counts = _apart(run)
    function_ = outline.function
    for block in (function_, *(x for op in function_.walk() for x in op.blocks)):
        block.ops[:] = [op for op in block.ops if not _is_display(op)]
    if any(map(_is_opaque, function_.walk())):
        raise CannotStage(_HAS_EFFECTS)
    operands = [*outline.operands, *(lift(part) for x in args for part in _parts(x))]
    found = map(wrap, run_function(function_, operands))
    result, *contents = (_whole([*islice(found, count)]) for count in counts)
    for k, after in zip(written, contents):
        set_item(args[k], ..., after)
    return result


def _is_opaque(op: Op) -> bool:
    """A black box is a function of its arguments, and is left to its rule."""
    return op.primitive is control.python and "recall" not in op.attributes


def _is_display(op: Op) -> bool:
    return _is_opaque(op) and op.attributes["only_displays"] and op.attributes["name"] != "a report"


def _survey(function: Callback, *args: Any) -> int:
    """The value of its `Effects`, found by staging it."""

    def once() -> outlining.Excerpt:
        with current().builder.unshared():
            given = [x.copy() if isinstance(x, np.ndarray) else x for x in examples]
            excerpt = outlining.Excerpt()
            call(function, *given)
            excerpt.end()
            arrays = (part for x in given if isinstance(x, np.ndarray) for part in _parts(x))
            arguments.update(memory.root(lift(x)) for x in arrays)
        return excerpt

    def run(region: Region, growing: list[NeedsIRList]) -> Effects:
        if growing:
            return Effects.LASTING
        first, before = once(), region.changes()
        block = Block(ops=first.ops)
        memories = _changed(block, first) - arguments
        is_heard = any(
            _is_opaque(op) and op.attributes["name"] != "a report" for op in block.walk()
        )
        if is_heard or not all(_is_work_array(block, x) for x in memories):
            return Effects.LASTING
        if before and _builds_on(block, before, once(), region.changes()):
            return Effects.LASTING
        if before:
            return Effects.OVERWRITES
        return Effects.WORK_ARRAYS if memories else Effects.NONE

    examples = [_whole([*map(outlining.new_variable, _parts(see(x)))]) for x in args]
    arguments: set[Value] = set()
    with contextlib.suppress(PathRaises):  # the solver will meet the same
        return int(_apart(run))
    return int(Effects.NONE)


def _builds_on(first: Block, before: Any, second: outlining.Excerpt, after: Any) -> bool:
    """Whether a second call changes Python objects in a way that depends on the first."""
    pairs = [(before.get(key, (None, None))[1], x) for key, (_, x) in after.items()]
    if any(type(b) in (*NUMBER_TYPES, str) and (is_traced(a) or a != b) for a, b in pairs):
        return True
    results = [lift(part) for a, b in pairs if b is not a and is_traced(b) for part in _parts(b)]
    is_read = not set(first.values()).isdisjoint(Block([], second.ops, results).uses())
    return is_read and any(a is not b for a, b in pairs)


def _changed(block: Block, excerpt: outlining.Excerpt) -> set[Value]:
    """The outer arrays and lists that it writes to."""
    targets = {x for op in block.walk() for x in written_by(op) if x.type.is_list}
    return excerpt.written() | targets.intersection(free_values(block))


def _is_work_array(block: Block, target: Value) -> bool:
    """Whether every call fills the same entries of it, and only then reads it."""
    decided, is_read = _decided_by_floats(block), False
    for outer in block.ops:
        reads, stores = False, False
        for op in Block(ops=[outer]).walk():
            uses = [x.is_reference and memory.root(x) is target for x in op.operands]
            if any(uses) and op.primitive not in (memory.view, memory.dim, memory.reshape):
                is_store = op.primitive is memory.store and not any(uses[1:])
                if is_store and op in decided:
                    return False
                reads, stores = reads or not is_store, stores or is_store
        is_read = is_read or reads
        if stores and is_read:
            return False
    return is_read


def _decided_by_floats(block: Block) -> set[Op]:
    """The operations that a comparison or a rounding may skip, or give another index or view."""
    values, ops, count = set[Value](), set[Op](), -1
    while count < (count := len(values) + len(ops)):
        for op in block.walk():
            given = [*op.operands, *(x for inner in op.blocks for x in inner.results)]
            if op in ops or not values.isdisjoint(given):
                ops.update(
                    Block(ops=[op]).walk() if op.blocks and _is_steered(op, values) else [op]
                )
                made = [*op.results, *written_by(op), *(x for b in op.blocks for x in b.params[1:])]
                values.update(x for x in made if not x.is_inexact or op.primitive is memory.view)
            elif (
                not op.blocks
                and any(x.is_inexact for x in op.operands)
                and op.primitive is not memory.dim
            ):
                values.update(x for x in op.results if not x.is_inexact)
    return ops


def _is_steered(op: Op, values: set[Value]) -> bool:
    is_loop = op.primitive is control.loop
    return not values.isdisjoint(
        [*op.operands[:2], op.blocks[0].results[0]] if is_loop else op.operands
    )


class Effects(enum.IntEnum):
    NONE = 0
    WORK_ARRAYS = 1  # each call fills them, and then reads them
    OVERWRITES = 2  # attributes and the like, so that the last call alone decides what is left
    LASTING = 3  # as a counter's or a log's are. Or unknown, as it cannot be staged.


def effects_of(function: Callback, *args: Any) -> Effects:
    trace = current()
    if trace.stages:
        found = _survey(function, *args)
    else:
        key, given = (_survey, identity(function)), (function, *args)
        found = trace.run_compiled(key, "the solver's function", _survey, given, {}, at_once=True)
    return Effects.LASTING if found is NOT_COMPILED else Effects(found)
