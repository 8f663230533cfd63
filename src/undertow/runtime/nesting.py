"""Derivatives taken inside a function that is itself being captured."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from undertow import trees
from undertow.capture import outlining
from undertow.capture.guards.outside import outside_of
from undertow.capture.program import Request
from undertow.ir import doubts
from undertow.ir.analysis.activity import lost_in_python
from undertow.ir.analysis.cost import code_size
from undertow.ir.call_sites import as_body, call_with, fits_a_subroutine
from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import Doubt, Function, Problem, Value
from undertow.ir.subroutines import Subroutine
from undertow.ir.transformer import Transformer
from undertow.library.arrays import to_array, to_operand
from undertow.runtime.callee import CompiledCallee
from undertow.runtime.traces import LONGEST_KEPT_TRACE
from undertow.runtime.variables import Variables
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import call, current, differentiating
from undertow.tracing.tracers import is_array, kinds_of, lift, require, wrap
from undertow.transforms.doubts.marking import with_doubts
from undertow.transforms.doubts.tallying import without_checksums
from undertow.transforms.optimise.preparing import prepare
from undertow.transforms.pipeline import Derivative
from undertow.trees import Structure
from undertow.trees.floats import MOVES_AN_INTEGER, floats_of, with_floats
from undertow.trees.structure import Entries

LEAST_CALLED = 600  # operations, from which a call costs little beside them
_T = TypeVar("_T")


def visible(tree: Any) -> Any:
    """While staging, the stand-in through which all of an outside object may be read."""
    outside = outside_of(current())
    return outside.open_tree(tree) if outside else see(tree)


@functools.lru_cache(maxsize=16)
def _box(*key: Hashable) -> list[Any]:
    return []


@functools.lru_cache(maxsize=16)
def _callee(function: Function) -> CompiledCallee:
    return CompiledCallee.of(function, "eager")


@dataclass
class Captured:
    """One call, made in place. `problem` repeats it from `operands`, with no effects."""

    result: Any
    problem: Problem
    operands: list[Value]
    arguments: Structure
    variables: list[Any]  # the leaves of the differentiated arguments
    outputs: Structure
    objectives: list[Any]  # the leaves of the differentiated result
    has_aux: bool
    is_replaceable: bool  # the result is one number, or a new array with no other name

    def apply(self, derivative: Derivative, seeds: Sequence[Value] = ()) -> list[Value]:
        """The transformed problem's other results, then its objectives."""

        def build() -> Function:
            problem = derivative(self.problem)
            others, objectives, _ = problem.split()
            problem.function.results = others + objectives
            return problem.function

        return run_function(self.remembered(derivative, build), [*self.operands, *seeds])

    def remembered(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """Concrete captures mostly repeat, and then what was made from one serves the next."""
        problem = self.problem
        if current().stages or len(problem.function.ops) > LONGEST_KEPT_TRACE:
            return build()
        box = _box(key, fingerprint(problem.function), problem.objective_count)
        if not box:
            box.append(build())
        return box[0]  # type: ignore[no-any-return]

    @property
    def variable_positions(self) -> list[int]:
        """Among the operands."""
        return [self.problem.function.params.index(x) for x in self.problem.split()[2]]

    def keep(self) -> None:
        """Lets `apply` be used after the arrays that the call read have changed."""
        trace = current()
        if any(x.type.is_list for x in self.operands):
            trace.refuse("a pullback needs a list of run-time length", "pass an array instead")
        self.operands = [trace.builder.duplicate(x) for x in self.operands]

    def moved_anew(self) -> Captured:
        """For a derivative that is settled apart from the call."""
        return replace(self, operands=with_moved(self.operands, self.variable_positions))

    def result_from(self, values: Sequence[Value]) -> Any:
        """The call's result, taken from a derivative's values if it can be, to save a run."""
        if not self.is_replaceable:
            return self.result
        if is_array(value := self.objectives[0]):
            value.ir = values[0]
            return self.result
        value = like(value, values[0])
        return (value, self.result[1]) if self.has_aux else value

    def of_arguments(self, values: Sequence[Value]) -> Any:
        marked = (as_derivative(x, x.ndim) for x in values)
        return self.arguments.tangent(map(like, self.variables, marked))

    def of_outputs(self, values: Sequence[Value]) -> Any:
        return self.outputs.tangent(map(like, self.objectives, map(as_derivative, values)))


def with_moved(operands: Sequence[Value], positions: Sequence[int]) -> list[Value]:
    """The operands of a derivative, of which those at `positions` are its variables."""
    moved = {k: current().movable(operands[k]) for k in positions}
    return [moved.get(k, x) for k, x in enumerate(operands)]


def as_derivative(value: Value, axes: int | None = None, of: int = 0) -> Value:
    """Marks what a special point may change."""
    trace = current()
    marked = trace.apply(doubts.derivative, value, axes=axes, of=of)
    trace.note_derivative(marked)
    return marked


def like(leaf: Any, value: Value) -> Any:
    """What user code gets for a value that has the type of this leaf."""
    trace, kinds = current(), None if value.is_array else kinds_of(leaf)
    data = trace.passive(value)
    if data is None:
        return wrap(value, kinds)
    return data.copy() if value.is_array else leaf.__class__(data)


def run_function(function: Function, operands: Sequence[Value]) -> list[Value]:
    """Emit a function that writes to no parameter. Each result has memory of its own."""
    trace: Any = current()
    builder = trace.builder
    if not trace.stages:
        return trace.call(_callee(function), operands)  # type: ignore[no-any-return]
    try:
        results = Transformer(builder).inline(function, operands)
    finally:
        builder.location = None
    results = [builder.duplicate(x) for x in results]
    for x in results:
        trace.hide(x)
    return results


@functools.lru_cache(maxsize=16)
def _subroutine(function: Function) -> Subroutine | None:
    if code_size(function) < LEAST_CALLED or not all(map(fits_a_subroutine, function.walk())):
        return None
    body = prepare(as_body(function))
    lengths = {n for x in body.results for n in x.shape if isinstance(n, Value)}
    is_passable = lengths <= set(body.params) and not any(x.type.is_list for x in body.params)
    # A solver may stage one function several times.
    box = _box(Subroutine, fingerprint(body), *(op.location for op in body.walk()))
    box[:] = box or [Subroutine("a function that is called many times", lambda: body)]
    return box[0] if is_passable else None


def run_shared(function: Function, operands: Sequence[Value]) -> list[Value]:
    """The same for one that a solver runs from many places. A long one is compiled only once."""
    trace = current()
    if not trace.stages or (callee := _subroutine(function)) is None:
        return run_function(function, operands)
    results = call_with(trace.builder, callee, operands)
    for x in results:
        trace.hide(x)
    return results


def read_tangent(
    structure: Structure, leaves: Sequence[Any], tangent: Any, name: str, is_direction: bool = False
) -> list[Value]:
    """A tangent that may hold tracers, checked against its primal's leaves."""
    values = []
    strays: Entries | None = [] if is_direction else None
    given = structure.read(visible(tangent), name, strays)
    for (path, x), leaf in zip(given, leaves, strict=True):
        is_number = x is not None and (is_array(leaf) or trees.children(x) is None)
        array = to_array(x) if is_number else None
        if array is None or array.dtype.kind not in "fiu" or array.ndim != np.ndim(leaf):
            raise TypeError(f"{path} must be real, and have the shape of its primal")
        for own, wanted in zip(array.shape, np.shape(leaf)):
            require(own == wanted, TypeError, f"{path} must have the shape of its primal")
        value = lift(array if is_array(leaf) else to_operand(array), lift(leaf).dtype)
        values.append(current().builder.duplicate(value))
    for path, x in strays or ():
        if (array := call(np.asarray, x)).dtype.kind in "biuf":
            require(~call(np.any, array), TypeError, MOVES_AN_INTEGER.format(path))
    return values


def capture(request: Request) -> Captured:
    """Make the call. `request.goal.modes` are the derivatives that will be taken of it."""
    trace, args, positions = current(), list(request.args), request.positions()
    chosen = tuple(args[i] for i in positions)
    copies = Variables(chosen, visible(chosen))
    for i, stand_in in zip(positions, copies.tree):
        args[i] = stand_in
    variables: list[Any] = []
    arguments = Structure.of(request.select(args), variables)
    request.require_variables(variables)
    objectives: list[Any] = []
    with (
        copies.noting_reads(),
        outlining.recording(copies.before_write) as excerpt,
        differentiating((*trace.modes, *request.goal.modes)),
    ):
        try:
            result = call(request.function, *args, **request.kwargs)
        except Exception:  # writes made before it stay made
            copies.hand_back(excerpt.outline([]), excerpt, None)
            raise
        value = request.goal.differentiated_result(result)
        outputs = Structure.of(trace.python.as_result(value), objectives)
        results = [lift(x) for x in (*objectives, *variables)]
    outline = excerpt.outline(results)
    if function := outline.calls_python:
        refuse_opaque_uses(function, function.results[len(objectives) :])
    function, operands = outline.function, outline.operands
    for k, variable in enumerate(variables, len(objectives)):
        position = outline.free.index(variable.ir)
        function.results[k], operands[position] = (
            function.params[position],
            copies.entries[variable.ir],
        )
    problem = Problem(without_checksums(function), len(objectives), len(variables))
    is_alone = outputs.index is not None and excerpt.is_only_name(objectives[0])
    copies.hand_back(outline, excerpt, result)
    if copies.reads_originals:  # which do not move
        results = run_function(problem.function, operands)
    for x in results[: len(objectives)]:
        trace.emit(doubts.doubt, [x], **doubts.attributes(Doubt.VALUE))
    return Captured(
        result,
        with_doubts(problem, not trace.stages),
        operands,
        arguments,
        variables,
        outputs,
        objectives,
        request.goal.has_aux,
        is_alone,
    )


def refuse_opaque_uses(function: Function, variables: Sequence[Value]) -> None:
    if op := lost_in_python(function, variables):
        current().cannot_stage(f"{op.attributes['name']} may be given a differentiated value")


def convert_closure(
    function: Callable[..., Any], *args: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """`closed, values`, such that `closed(values, *args)` is `function(*args)`.

    The values are the traced numbers and arrays that `function` reads from anywhere but its
    arguments. Only the floats among `args` may differ in later calls. This needs staging, and a
    function that changes nothing outside itself.
    """
    trace = current()
    trace.require_staging("a function that closes over differentiated values")
    args = visible(args)
    given = floats_of(args)

    def on_leaves(*leaves: Any) -> Any:
        return call(function, *with_floats(args, leaves))

    what = "a function that is called many times"
    closure = outlining.outline(what, on_leaves, *given, results=floats_of)
    if closure.written or closure.reads_lists:
        trace.cannot_stage(f"{what} changes an array outside it")
    objectives, params = floats_of(closure.result), closure.function.params[len(closure.operands) :]

    def closed(values: Sequence[Any], *args: Any) -> Any:
        seeds = [lift(x, y.dtype) for x, y in zip(floats_of(args), params, strict=True)]
        outputs = run_shared(closure.function, [*map(lift, values), *seeds])
        return with_floats(closure.result, map(like, objectives, outputs))

    return closed, [wrap(x) for x in closure.operands]
