"""The traced side of a black box: its arguments going in, and its results coming back."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter import operations, pointers
from undertow.capture.interpreter.callables import is_new_function
from undertow.capture.python_calls.opaque import is_library_function
from undertow.capture.python_calls.signatures import Axis
from undertow.capture.recording.readers import Readers
from undertow.capture.syntax.templates import HOOKS
from undertow.errors import RuleError
from undertow.ir.nodes import Value
from undertow.operators.derived import Operator
from undertow.rules.black_boxes.runs import Alias, Box, Call, is_array
from undertow.tracing.modes import may_be_reversed
from undertow.tracing.signals import CannotStage
from undertow.tracing.stand_ins import holds_tracer, see, untraced
from undertow.tracing.trace import Trace
from undertow.tracing.tracers import ArrayTracer, ScalarTracer, Tracer, is_traced
from undertow.trees.leaves import CONSTANTS, describe
from undertow.trees.reach import Walk
from undertow.trees.structure import Mismatch, Structure, flatten


def is_operand(x: Any) -> bool:
    return type(x) is ScalarTracer or type(x) is ArrayTracer


def _is_constant(x: Any) -> bool:
    """Whether every run of a staged program may be given this very object."""
    if type(x) is FunctionType and set(x.__code__.co_freevars) <= {HOOKS}:
        return not Walk(x, through_globals=True).finds(is_traced)
    if type(x) is slice:
        return not holds_tracer(x)
    kinds = *CONSTANTS, float, np.generic, ModuleType, Operator
    return issubclass(type(x), kinds) or is_library_function(x)


def has_traced_leaf(x: Any) -> bool:
    walk = Walk(x, parts=lambda node: (trees.children(node) or {}).values())
    return bool(walk.finds(lambda part: is_traced(see(part))))


class Arguments:
    """An object is passed whole, as itself, unless it holds traced values or is written."""

    def __init__(self, trace: Any, box: Box, subject: Any, args: Any, kwargs: Any) -> None:
        self.outside: Any = outside_of(trace)
        self.trace, self.leaves = trace, list[Any]()
        self.given = {**dict(enumerate(args)), **kwargs}
        written = box.written(args, kwargs)
        self._written = {id(self.given[slot]) for slot in written}
        try:
            structures = [flatten(x, self.leaves, self._is_whole, see) for x in (args, kwargs)]
            function = flatten(subject, self.leaves, self._is_whole, see)
        except Mismatch as mismatch:
            trace.refuse(f"among the arguments of {box.name}, {mismatch}", "pass its parts")
        varying = frozenset(
            k
            for k, x in enumerate(self.leaves)
            if trace.modes and is_operand(x) and x.ir.is_inexact and trace.may_be_active(x.value)
        )
        is_reversed = may_be_reversed(trace.modes)
        positional, named = structures
        self.call = Call(box, function, positional, named, written, varying, is_reversed)

    def _is_whole(self, x: Any) -> bool:
        if self.outside:
            return bool(self.outside.owns(x))
        return trees.is_object(x) and id(x) not in self._written and not has_traced_leaf(x)

    def objects(self) -> list[Any]:
        """What the box can look into or call, other than copies of numbers."""
        plain = (*CONSTANTS, float, np.generic, np.ndarray)
        found = [x for x in self.leaves if not (is_operand(x) or isinstance(x, plain))]
        return [*found, *self.call.box.bodies]

    def hidden(self) -> bool:
        """Whether a traced value can reach the box by another way than its arguments."""
        walk = Walk(*self.objects(), through_globals=True)
        seen = map(see, walk.of_type(Tracer, np.ndarray))
        if any(is_traced(x) and x.trace_of is self.trace for x in seen):
            return True
        shares = Readers.of(self.trace).shares
        walk = Walk(*self.objects(), through_globals=True, with_values=True)
        return bool(shares(pointers.ANYWHERE)) and any(map(shares, pointers.memory_behind(walk)))

    def plain(self) -> list[Any]:
        """In a concrete trace."""
        return [untraced(x) if is_operand(x) else x for x in self.leaves]

    def axes(self) -> list[Axis]:
        """Those whose lengths are known only at run time."""
        return [
            (k, axis)
            for k, x in enumerate(self.leaves)
            if type(x) is ArrayTracer
            for axis, n in enumerate(x.ir.shape)
            if isinstance(n, Value)
        ]

    def key(self) -> Hashable:
        """Calls with equal keys are expected to return equal types, in any staging."""
        return self.call.box.key, self.trace.modes, self.form()

    def form(self) -> Hashable:
        call = self.call
        return call.subject.key, call.args.key, call.kwargs.key, *map(self._key_of, self.leaves)

    def _key_of(self, x: Any) -> Any:
        if type(x) is ScalarTracer:
            return x.__class__
        if type(x) is ArrayTracer or is_array(x):
            shape = x.ir.shape if is_traced(x) else x.shape
            return x.dtype, *(n if type(n) is int else None for n in shape)
        if self.outside.owns(x):
            return self.outside.source_of(x).path, type(x), getattr(x, "__code__", None)
        if type(x) is FunctionType:
            return x.__code__
        if issubclass(type(x), (*CONSTANTS, np.ufunc, Operator)):
            return type(x), repr(x)
        return type(x), getattr(x, "__name__", None)

    def require_stageable(self) -> None:
        name, outside = self.call.box.name, self.outside
        if any(is_new_function(x) and not _is_constant(x) for x in self.call.box.bodies):
            raise CannotStage(f"the rule for {name} is a closure, and only Python can run it")
        for k, x in enumerate(self.leaves):
            if outside.owns(x) and k in self.call.mutable:
                raise CannotStage(f"{name} changes {describe(x)} that was made before this call")
            if not (is_operand(x) or is_array(x) or outside.owns(x) or _is_constant(x)):
                raise CannotStage(
                    f"{name} is given {describe(x)} that compiled code cannot pass on"
                )

    def finish(
        self,
        structure: Structure,
        outputs: list[Any],
        origins: dict[int, int],
        views: Sequence[tuple[int, int | None]],
    ) -> Any:
        """Make the call's writes, and return its result."""
        for j, k in origins.items():
            if isinstance(self.leaves[k], np.ndarray):
                operations.set_item(self.leaves[k], ..., outputs[j])
            outputs[j] = self.leaves[k]
        for j, base in views:
            what = "another of its results" if base is None else self.call.label(base)
            source = None if base is None else self.leaves[base]
            note_view(self.trace, self.call.box.name, outputs[j], source, what)
        written, (first, *others) = {}, (structure.parts or {}).values()
        for slot, part in zip(self.call.written, others):
            written[id(part)] = self._refilled(self.given[slot], part.build(outputs))
        for j, x in enumerate(outputs):
            if type(x) is Alias:
                same = [written[id(part)] for part in others if part == x.structure]
                outputs[j] = same[0] if same else x.structure.build(outputs)
        result = first.build(outputs)
        self._note_births(result, {id(x) for x in (*self.leaves, *written.values())})
        return result

    def _note_births(self, x: Any, older: set[int]) -> None:
        if id(x) not in older and (parts := trees.children(x)) is not None:
            self.trace.journal.born(x)
            for part in parts.values():
                self._note_births(part, older)

    def _refilled(self, old: Any, new: Any) -> Any:
        """`old`, changed in place to be like `new` where that can be done."""
        before, after = trees.children(old), trees.children(new)
        if before is None or after is None or type(old) is not type(new) or old is new:
            return new
        parts = {key: self._refilled(before.get(key), part) for key, part in after.items()}
        if list(parts) == list(before) and all(parts[key] is before[key] for key in parts):
            return old
        if isinstance(old, tuple):
            return trees.rebuild(old, parts)
        self.trace.journal.touch(old)
        self.trace.holds_tracers(old)
        return trees.refill(old, parts)


def note_view(trace: Trace, name: str, result: Any, base: Any, what: str) -> None:
    """The function returns shared memory, and the program has a copy. No write may show that."""
    if is_traced(result):
        stop = CannotStage(
            f"{name} returns a view of {what}, an alias that its rule knows nothing of, and one "
            "of the two is written to afterwards",
            "return a copy",
            kind=RuleError,
        )
        trace.hazards.false_copy(result.ir, base.ir if is_traced(base) else None, stop)
