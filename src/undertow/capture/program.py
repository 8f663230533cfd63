"""What an operator asks of capture, and what it gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from undertow.capture.capturing import Capture
from undertow.ir.analysis.aliasing import Aliasing, written_by
from undertow.ir.nodes import Block, Function, Problem, Value
from undertow.tracing.lists import with_stacked_lists
from undertow.tracing.modes import Modes
from undertow.tracing.signals import CannotStage
from undertow.tracing.trace import call
from undertow.tracing.tracers import is_array, is_scalar, lift
from undertow.trees import Structure

OVERLAP_IN_INNER_CALL = (
    "an inner derivative writes to an array that it also reaches under another name",
    "pass the inner function a copy of the array",
)


class Goal(NamedTuple):
    """What is differentiated, and how. By default nothing is."""

    argnums: int | tuple[int, ...] | None = ()  # None for all the positional arguments
    has_aux: bool = False
    needs_scalar: bool = False
    modes: Modes = ()  # of the derivatives that will be taken
    operator: Any = None  # what is to be applied to the function, inside the capture

    def differentiated_result(self, result: Any) -> Any:
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(
                    "with has_aux=True the function must return a pair (value, aux), "
                    f"not a {result.__class__.__name__}"
                )
            result = result[0]
        if self.needs_scalar and not (is_scalar(result) or (is_array(result) and not result.ndim)):
            found = (
                f"an array of {result.ndim} dimensions"
                if is_array(result)
                else f"a {result.__class__.__name__}"
            )
            raise TypeError(
                f"a gradient needs a function that returns one real number, but it returned "
                f"{found}. Sum the result, pass has_aux=True for a pair (value, aux), or use vjp"
            )
        return result


@dataclass
class Request:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    goal: Goal = Goal()  # noqa: RUF009

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.goal.operator is None:
            return call(function, *args, **kwargs)
        return self.goal.operator.outermost(function, tuple(args), kwargs)

    def positions(self) -> list[int]:
        count, argnums = len(self.args), self.goal.argnums
        if argnums is None:
            return list(range(count))
        numbers = (argnums,) if isinstance(argnums, int) else argnums
        if not all(-count <= i < count for i in numbers):
            raise TypeError(
                f"argnums={argnums} names an argument that was not passed by position: "
                f"the call has {count}"
            )
        if len({i % count for i in numbers}) < len(numbers):
            raise ValueError(f"argnums={argnums} names an argument twice")
        return [i % count for i in numbers]

    def select(self, args: Sequence[Any]) -> Any:
        """The differentiated arguments, arranged as their gradient is."""
        chosen = tuple(args[i] for i in self.positions())
        return chosen[0] if isinstance(self.goal.argnums, int) else chosen

    def require_variables(self, variables: Sequence[Any]) -> None:
        if self.goal.argnums != () and not variables:
            kinds = ", ".join(self.args[i].__class__.__name__ for i in self.positions())
            raise TypeError(
                f"no differentiated argument holds a float (they are: {kinds or 'none'}). "
                "Integers and integer arrays have no derivative: write 3.0 for 3, or use "
                ".astype(float)"
            )


@dataclass
class Program:
    """A captured call, and the structures of its differentiated arguments and result."""

    problem: Problem
    arguments: Structure
    result: Structure
    needs_inputs_apart: bool

    @staticmethod
    def of(
        trace: Capture,
        request: Request,
        arguments: Structure,
        variables: list[Value],
        result: Any,
        outputs: Sequence[Value],
    ) -> Program:
        request.require_variables(variables)
        leaves: list[Any] = []
        structure = Structure()
        if variables:
            value = request.goal.differentiated_result(result)
            structure = Structure.of(
                value if trace.is_concrete else with_stacked_lists(value), leaves
            )
        function = trace.builder.finish([*outputs, *map(lift, leaves), *variables])
        _refuse_ambiguous_views(function, trace.ambiguous_views, trace.spent_views)
        _refuse_false_copies(function, trace)
        _refuse_returned_stand_ins(function, trace.stand_in_arrays, outputs)
        _refuse_overlaps(function, trace.apart)
        problem = Problem(function, len(leaves), len(variables))
        return Program(problem, arguments, structure, bool(trace.apart) or trace.has_read_inputs)


def _refuse_overlaps(function: Function, pairs: list[tuple[Value, Value, CannotStage]]) -> None:
    aliasing = Aliasing(function) if pairs else None
    for a, b, stop in pairs:
        if aliasing and aliasing.may_overlap(a, b):
            raise stop


def _refuse_ambiguous_views(function: Function, copies: list[Value], spent: set[Value]) -> None:
    """Each of `copies` might be a view in NumPy. That matters only if either side changes."""
    aliasing = Aliasing(function) if copies else None
    for copy in copies:
        assert aliasing and copy.op
        if copy.op in aliasing.position and (
            aliasing.is_written(copy)
            or (copy not in spent and aliasing.is_overwritten_after(copy.op.operands[0], copy.op))
        ):
            raise CannotStage(
                "whether this is a view or a copy depends on a memory layout that is not "
                "known here, and the array is written to afterwards",
                "call .copy() on the array first, or index it instead of reshaping it",
                copy.op.location,
            )


def _refuse_returned_stand_ins(
    function: Function, copies: list[Value], outputs: Sequence[Value]
) -> None:
    sites = map(Aliasing(function).sites, outputs) if copies else ()
    if any(not own.isdisjoint(copies) for own in sites):
        raise CannotStage(
            "an inner derivative's function may return its own argument, chosen at run time",
            "return a copy",
        )


def _refuse_false_copies(function: Function, trace: Capture) -> None:
    """Each is a view of its base in a plain call. It shows if it is written, or read too late."""
    aliasing = Aliasing(function) if trace.false_copies else None
    is_piece = not trace.is_concrete and not trace.calls_boxes  # so later writes are unknown
    for copy, base, stop in trace.false_copies:
        assert aliasing and copy.op and copy.block
        if copy.op not in aliasing.position:
            continue
        is_returned = any(copy in aliasing.sites(x) for x in function.results)
        if aliasing.is_written(copy) or (is_returned and is_piece):
            raise stop
        if base is None or not aliasing.is_overwritten_after(base, copy.op):
            continue
        if aliasing.is_joined(copy) or is_returned:
            raise stop
        is_changed = False
        for op in copy.block.ops[copy.block.ops.index(copy.op) + 1 :]:
            inner = list(Block(ops=[op]).walk())
            writes = any(aliasing.may_overlap(x, base) for y in inner for x in written_by(y))
            reads = any(copy in aliasing.sites(x) for y in inner for x in y.operands)
            if reads and (is_changed or (writes and op.blocks)):
                raise stop
            is_changed |= writes
