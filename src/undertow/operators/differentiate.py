"""`grad`, `value_and_grad`, `jit` and `checkpoint`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from undertow.backends.flattening import FlatCall, evaluate
from undertow.backends.selection import one_backend
from undertow.capture.program import Goal, Request
from undertow.capture.staging.checkpoints import run_checkpointed
from undertow.operators.derived import Args, Derived, Function, Keywords, Operator
from undertow.runtime.dispatch import Options
from undertow.runtime.nesting import capture
from undertow.tracing.modes import REVERSE, Mode
from undertow.tracing.trace import call, current
from undertow.transforms import pipeline
from undertow.transforms.pipeline import Derivative

Argnums = int | Sequence[int]


def positions_of(argnums: Argnums) -> int | tuple[int, ...]:
    is_several = isinstance(argnums, Sequence)
    positions = tuple(map(operator.index, argnums)) if is_several else operator.index(argnums)  # type: ignore[arg-type]
    if positions == ():
        raise ValueError("argnums names no argument")
    return positions


@dataclass(frozen=True)
class Differentiation(Operator):
    """An operator with the conventions of `grad` and `value_and_grad`."""

    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool

    def goal(self, needs_scalar: bool, *modes: Mode) -> Goal:
        return Goal(self.argnums, self.has_aux, needs_scalar, modes)

    def arranged(self, result: Any, derivative: Any) -> Any:
        if self.with_value:
            return result, derivative
        return (derivative, result[1]) if self.has_aux else derivative

    def place_of_derivative(self) -> int | None:
        return 1 if self.with_value else 0 if self.has_aux else None


@dataclass(frozen=True)
class Gradient(Differentiation):
    debug: bool
    memory_limit: int | None

    present = Differentiation.arranged  # type: ignore[assignment]

    def options(self) -> Options:
        return Options(self.goal(True, REVERSE), self.backend, self.debug, self.memory_limit)

    def derivative(self) -> Derivative:
        return pipeline.gradient

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        captured = capture(Request(f, args, kwargs, self.goal(True, REVERSE)))
        if self.memory_limit is not None and current().stages:
            captured.problem = pipeline.within_memory(captured.problem, self.memory_limit)
        values = captured.apply(pipeline.gradient)
        gradients = values[len(captured.objectives) :]  # a result that is an integer is none
        return self.arranged(captured.result_from(values), captured.of_arguments(gradients))

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        backend = one_backend(self.backend)
        flat = FlatCall(backend, Request(f, args, kwargs, self.goal(True)))
        with flat.scope():
            values, pull = backend.pullback(flat.function, flat.primals)
            ones = [backend.asarray(kind.dtype.type(1)) for kind in flat.outputs.types]
            return self.arranged(flat.result_with(values), flat.export(flat.inputs, pull(ones)))


def derive(operator: Operator, f: Function | None, *leading: Any) -> Any:
    """Without `f`, a decorator."""
    if f is None:
        return lambda f: Derived(operator, f, *leading)
    return Derived(operator, f, *leading)


def grad(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    backend: Any = "auto",
    debug: bool = False,
    memory_limit: int | None = None,
) -> Any:
    """A function that returns the gradient of `f`, which must return one real number.

    `argnums` picks the arguments to differentiate: one position, or a tuple of them for a tuple
    of gradients. With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.
    Keyword arguments are passed on to `f`. Without `f`, returns a decorator. With `debug`, a
    derivative that is not finite raises `FloatingPointError`, which names the line at fault.
    `memory_limit` bounds the bytes saved for the reverse pass, by running long loops again.
    """
    return derive(Gradient(backend, positions_of(argnums), has_aux, False, debug, memory_limit), f)


def value_and_grad(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    backend: Any = "auto",
    debug: bool = False,
    memory_limit: int | None = None,
) -> Any:
    """Like `grad`, but returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return derive(Gradient(backend, positions_of(argnums), has_aux, True, debug, memory_limit), f)


@dataclass(frozen=True)
class Jit(Operator):
    order = 0

    def options(self) -> Options:
        return Options(Goal(), self.backend)

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        return call(f, *args, **kwargs)

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        compiled = functools.partial(one_backend(self.backend).run_compiled, f)
        return evaluate(compiled, args, kwargs, self.backend)


def jit(f: Function | None = None, *, backend: Any = "auto") -> Any:
    """`f`, compiled. With the default backend, code that cannot be compiled runs as it is."""
    return derive(Jit(backend), f)


class Checkpoint(Operator):
    def dispatcher_for(self, f: Function) -> None:
        return None

    def __call__(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        return run_checkpointed(f, args, kwargs)


def checkpoint(f: Function) -> Function:
    """`f`, run again in the reverse pass so that nothing inside it has to be saved."""
    return Derived(Checkpoint("auto"), f)
