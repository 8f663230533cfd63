"""What an operator asks of capture, and what it gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from undertow.capture.python_calls.callouts import Callouts
from undertow.ir.nodes import Problem, Value
from undertow.tracing.modes import Modes
from undertow.tracing.trace import Trace, call
from undertow.tracing.tracers import is_array, is_scalar, lift
from undertow.trees import Structure
from undertow.trees.subclasses import plain_array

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
        if self.needs_scalar:
            result = plain_array(result)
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
        trace: Trace,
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
            structure = Structure.of(trace.python.as_result(value), leaves)
        function = trace.builder.finish([*outputs, *map(lift, leaves), *variables])
        problem = Problem(function, len(leaves), len(variables))
        is_part = trace.stages and not Callouts.of(trace).calls_boxes
        trace.hazards.check(problem, outputs, is_part)
        return Program(problem, arguments, structure, trace.hazards.needs_inputs_apart)
