"""Derivatives taken inside a function that is itself being captured."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from undertow import trees
from undertow.capture import calls, nested
from undertow.capture.lists import with_stacked_lists
from undertow.capture.program import OVERLAP_IN_INNER_CALL, Request
from undertow.capture.trace import current, differentiating
from undertow.capture.tracers import is_array, is_traced, kinds_of, lift, require, wrap
from undertow.ir.fingerprint import fingerprint
from undertow.ir.nodes import Function, Problem, Value
from undertow.ir.transformer import Transformer
from undertow.library.arrays import assign, to_array, to_operand
from undertow.operators.callee import Callee
from undertow.operators.dispatch import LONGEST_KEPT_TRACE
from undertow.transforms.activity import lost_in_python
from undertow.transforms.derivatives import Derivative
from undertow.trees import Structure

_T = TypeVar("_T")


def visible(tree: Any) -> Any:
    """While staging, the stand-in through which all of an outside object may be read."""
    trace = current()
    return trace.outside.open_tree(tree) if trace.outside else calls.see(tree)


@functools.lru_cache(maxsize=16)
def _box(*key: Hashable) -> list[Any]:
    return []


@functools.lru_cache(maxsize=16)
def _callee(function: Function) -> Callee:
    return Callee.of(function, "eager")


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
        if not current().is_concrete or len(problem.function.ops) > LONGEST_KEPT_TRACE:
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

    def result_from(self, values: Sequence[Value]) -> Any:
        """The call's result, taken from a derivative's values if it can be, to save a run."""
        value = self.result[0] if self.has_aux else self.result
        if self.outputs.leaf is not None:
            value = like(self.objectives[0], values[0])
        return (value, self.result[1]) if self.has_aux else value

    def of_arguments(self, values: Sequence[Value]) -> Any:
        return self.arguments.build(map(like, self.variables, values))

    def of_outputs(self, values: Sequence[Value]) -> Any:
        return self.outputs.build(map(like, self.objectives, values))


def like(leaf: Any, value: Value) -> Any:
    """What user code gets for a value that has the type of this leaf."""
    trace, kinds = current(), None if value.is_array else kinds_of(leaf)
    data = trace.known(value) if trace.is_concrete else None
    if data is None:
        return wrap(value, kinds)
    return data.copy() if value.is_array else leaf.__class__(data)


def run_function(function: Function, operands: Sequence[Value]) -> list[Value]:
    """Emit a function that writes to no parameter. Each result has memory of its own."""
    trace: Any = current()
    builder = trace.builder
    if trace.is_concrete:
        return trace.call(_callee(function), operands)  # type: ignore[no-any-return]
    try:
        results = Transformer(builder).inline(function, operands)
    finally:
        builder.location = None
    results = [builder.duplicate(x) for x in results]
    for x in results:
        trace.hide(x)
    return results


def read_tangent(
    structure: Structure, leaves: Sequence[Any], tangent: Any, name: str
) -> list[Value]:
    """A tangent that may hold tracers, checked against its primal's leaves."""
    values = []
    for (path, x), leaf in zip(structure.read(visible(tangent), name), leaves, strict=True):
        is_number = x is not None and (is_array(leaf) or trees.children(x) is None)
        array = to_array(x) if is_number else None
        if array is None or array.dtype.kind not in "fiu" or array.ndim != np.ndim(leaf):
            raise TypeError(f"{path} must be real, and have the shape of its primal")
        for own, wanted in zip(array.shape, np.shape(leaf)):
            require(own == wanted, TypeError, f"{path} must have the shape of its primal")
        value = lift(array if is_array(leaf) else to_operand(array), lift(leaf).dtype)
        values.append(current().builder.duplicate(value))
    return values


class _Variables:
    """Copies of the differentiated arguments, and the way to hand changes back."""

    def __init__(self, tree: Any) -> None:
        self.originals: dict[int, Any] = {}  # by the id of the copy
        self.entries: dict[Value, Value] = {}  # each variable as it was on entry
        self.arrays: list[tuple[Any, Any]] = []
        self.holders: list[tuple[Any, dict[Any, Any], Any]] = []
        opened = visible(tree)
        self.is_second_hand = opened is not tree
        self.tree = trees.map_floats(self._variable, opened, self._note)

    def _variable(self, x: Any) -> Any:
        entry = current().builder.duplicate(lift(x))
        variable = nested.new_variable(x)
        self.entries[variable.ir], self.originals[id(variable)] = entry, x
        if is_array(x):
            self.arrays.append((variable, x))
        return variable

    def _note(self, real: Any, copy: Any) -> None:
        self.originals[id(copy)] = real
        if not is_traced(copy):
            self.holders.append((copy, trees.children(copy) or {}, real))

    def hand_back(self, outline: nested.Outline) -> None:
        trace = current()
        changed = [(copy, real) for copy, real in self.arrays if copy.ir in outline.written]
        written = [x for x in outline.written if x not in self.entries]
        # A concrete trace copies the plain arrays that it lifts, which hides their overlap.
        plain = [(copy, real) for copy, real in self.arrays if type(real) is np.ndarray]
        for (copy, a), (_, b) in itertools.permutations(plain, 2):
            if copy.ir in outline.written and np.may_share_memory(a, b):
                trace.refuse(*OVERLAP_IN_INNER_CALL)
        if outline.written:
            read = [lift(real) for copy, real in self.arrays if copy.ir not in outline.written]
            read += [x for x in outline.operands if x.is_array]
            nested.require_apart([*(lift(real) for _, real in changed), *written], read)
        for copy, real in changed:
            assign(real, copy)
        for copy, before, real in self.holders:
            after = trees.children(copy) or {}
            if list(after) != list(before) or any(after[k] is not before[k] for k in after):
                if self.is_second_hand:
                    trace.cannot_stage("an inner derivative changes an object from outside")
                trace.journal.touch(real)
                trace.holds_tracers(real)
                trees.refill(real, {k: self.originals.get(id(x), x) for k, x in after.items()})


def capture(request: Request) -> Captured:
    """Make the call. `request.modes` are the derivatives that will be taken of it."""
    trace, args, positions = current(), list(request.args), request.positions()
    copies = _Variables(tuple(args[i] for i in positions))
    for i, stand_in in zip(positions, copies.tree):
        args[i] = stand_in
    variables: list[Any] = []
    arguments = Structure.of(request.select(args), variables)
    request.require_variables(variables)
    objectives: list[Any] = []
    with nested.recording() as excerpt, differentiating((*trace.modes, *request.modes)):
        result = calls.call(request.function, *args, **request.kwargs)
        value = request.differentiated_result(result)
        outputs = Structure.of(
            value if trace.is_concrete else with_stacked_lists(value), objectives
        )
        results = [lift(x) for x in (*objectives, *variables)]
    outline = excerpt.outline(results)
    if function := outline.calls_python:
        refuse_opaque_uses(function, function.results[len(objectives) :])
    copies.hand_back(outline)
    function, operands = outline.function, outline.operands
    for k, variable in enumerate(variables, len(objectives)):
        position = outline.free.index(variable.ir)
        function.results[k], operands[position] = (
            function.params[position],
            copies.entries[variable.ir],
        )
    problem = Problem(function, len(objectives), len(variables))
    return Captured(
        result, problem, operands, arguments, variables, outputs, objectives, request.has_aux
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
    given: list[Any] = []
    copies = trees.map_floats(nested.new_variable, visible(args))
    Structure.of(copies, given)
    objectives: list[Any] = []
    with nested.detached("a function that is called many times") as excerpt:
        result = calls.call(function, *copies)
        Structure.of(result, objectives)
        outline = excerpt.outline([*map(lift, objectives)], [x.ir for x in given])
    if outline.written or any(x.type.is_list for x in outline.operands):
        trace.cannot_stage("a function that is called many times changes an array outside it")

    def closed(values: Sequence[Any], *args: Any) -> Any:
        leaves: list[Any] = []
        Structure.of(args, leaves)
        seeds = [lift(x, example.dtype) for x, example in zip(leaves, given, strict=True)]
        outputs = map(
            like, objectives, run_function(outline.function, [*map(lift, values), *seeds])
        )
        return trees.map_floats(lambda _: next(outputs), result)

    return closed, [wrap(x) for x in outline.operands]
