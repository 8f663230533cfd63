"""Finds the staged program whose guard holds for a call, or stages one, or records the call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

import undertow.library  # noqa: F401  (fills the registry)
from undertow.capture.concrete import record
from undertow.capture.outside import Variability
from undertow.capture.program import Program, Request
from undertow.capture.staged import Staged, Unstageable, stage
from undertow.capture.trace import STAGING_FIX, CannotStage, current, state
from undertow.errors import CheckFailed, UnsupportedError
from undertow.operators.executable import Executable
from undertow.transforms import derivatives
from undertow.transforms.derivatives import Derivative

BACKENDS = ("auto", "native", "eager")
MOST_VARIANTS = 32  # kept for one function
MOST_FUNCTIONS = 512
PATIENCE = 8  # stagings in a row that are never reused, after which they become rare


@dataclass(frozen=True)
class Options:
    argnums: int | tuple[int, ...] | None
    has_aux: bool
    needs_scalar: bool
    backend: str

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise ValueError(
                f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {self.backend!r}"
            )


@dataclass
class Outcome:
    """The result of a call, its derivatives, and what is needed to run it again."""

    result: Any
    derivatives: Sequence[Any]
    program: Program
    executable: Executable
    inputs: Sequence[Any]


@dataclass
class _Variant:
    staged: Staged | Unstageable
    executable: Executable | None


class Dispatcher:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.variants: list[_Variant] = []
        self.variability = Variability()
        self.misses = 0

    def call(
        self,
        derivative: Derivative,
        f: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        seeds: Sequence[Any] | Callable[[Program], Sequence[Any]] = (),
        keep_inputs: bool = False,
    ) -> Outcome:
        if state.trace is not None:
            current().refuse(
                "one of undertow's derivatives is called inside a function that undertow is tracing",
                "use hvp for second derivatives, or move the inner call outside",
            )
        variant, found = self._find(f, args, kwargs)
        if variant is None or variant.executable is None:
            if variant and self.options.backend == "native":
                self._refuse(variant.staged, f, args, kwargs)
            return self._record(derivative, f, args, kwargs, seeds)
        staged, (inputs, objects) = variant.staged, found
        assert isinstance(staged, Staged)
        executable = variant.executable
        if executable.written:
            executable, inputs, _ = executable.for_overlap(inputs)
        kept = [np.copy(x) if type(x) is np.ndarray else x for x in inputs] if keep_inputs else ()
        try:
            outputs = executable.run(
                derivative, inputs, seeds(staged.program) if callable(seeds) else seeds
            )
        except CheckFailed as failure:
            stopped = failure
        else:
            return Outcome(
                staged.finish(objects, outputs),
                outputs[staged.outputs :],
                staged.program,
                executable,
                kept,
            )
        outcome = self._record(derivative, f, args, kwargs, seeds)  # raises the user's exception
        if self.options.backend == "native":
            raise UnsupportedError(
                f"compiled code cannot go on here: {stopped.reason}", STAGING_FIX, stopped.location
            )
        return outcome

    def _find(
        self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Variant | None, Any]:
        for variant in self.variants:
            found = variant.staged.fetch(f, args, kwargs)
            if found is not None:
                self.misses = 0
                return variant, found
        self.misses += 1
        if (
            self.misses > PATIENCE
            and self.misses & (self.misses - 1)
            and self.options.backend != "native"
        ):
            return None, None
        request = self._request(f, args, kwargs)
        staged = stage(request, self.variability)
        if isinstance(staged, Unstageable) and self.variability.changing:
            staged = stage(request, Variability())  # some integer or length has to be a constant
        variant = _Variant(staged, None)
        if isinstance(staged, Staged):
            engine = "eager" if self.options.backend == "eager" else "native"
            variant.executable = Executable(staged.program.problem, engine, staged.contiguous)
        self.variants = [variant, *self.variants[: MOST_VARIANTS - 1]]
        found = staged.fetch(f, args, kwargs)
        return (variant, found) if found is not None or variant.executable is None else (None, None)

    def _request(self, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        options = self.options
        return Request(f, args, kwargs, options.argnums, options.has_aux, options.needs_scalar)

    def _refuse(self, staged: Any, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if isinstance(staged.failure, CannotStage):
            raise staged.failure.refusal.with_traceback(None)
        self._record(derivatives.value, f, args, kwargs, ())  # raises the user's exception
        raise UnsupportedError(
            f"this function cannot be compiled: {staged.failure!r}", STAGING_FIX
        ) from staged.failure

    def _record(
        self,
        derivative: Derivative,
        f: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        seeds: Any,
    ) -> Outcome:
        if self.options.argnums == ():
            return Outcome(f(*args, **kwargs), (), None, None, ())  # type: ignore[arg-type]
        try:
            recorded = record(self._request(f, args, kwargs))
        except CannotStage as stop:
            raise stop.refusal.with_traceback(stop.__traceback__) from None
        program, inputs = recorded.program, recorded.snapshots
        executable = Executable(
            program.problem, "eager", [np.asarray(x).flags.c_contiguous for x in recorded.inputs]
        )
        executable, real, groups = executable.for_overlap(recorded.inputs)
        for span, group in zip(real[len(inputs) :], groups):
            inputs.append(flat := span.copy())
            for position, offset, strides in reversed(
                group
            ):  # the earliest snapshot has the last word
                view = np.lib.stride_tricks.as_strided(
                    flat[offset:], inputs[position].shape, [s * flat.itemsize for s in strides]
                )
                view[...] = inputs[position]
        outcome = Outcome(recorded.result, (), program, executable, inputs)
        if derivative is not derivatives.value:
            outcome.derivatives = replay(
                outcome, derivative, seeds(program) if callable(seeds) else seeds
            )
        return outcome


def replay(outcome: Outcome, derivative: Derivative, seeds: Sequence[Any]) -> Sequence[Any]:
    """Run a call again from its kept inputs, with no effect on anything else."""
    executable = outcome.executable
    inputs = [x.copy() if k in executable.written else x for k, x in enumerate(outcome.inputs)]
    try:
        return executable.run(derivative, inputs, seeds)
    except CheckFailed as failure:
        raise UnsupportedError(failure.reason, "avoid this point", failure.location) from None


def _identity(f: Any) -> Hashable:
    """What stays the same when a closure, a bound method or a partial is made again."""
    while isinstance(f, MethodType | functools.partial):
        f = f.__func__ if isinstance(f, MethodType) else f.func
    return getattr(f, "__code__", None) or (type(f), getattr(f, "__name__", None))


@functools.lru_cache(maxsize=MOST_FUNCTIONS)
def _dispatcher(identity: Hashable, options: Options) -> Dispatcher:
    return Dispatcher(options)


def dispatcher(f: Any, options: Options) -> Dispatcher:
    if not callable(f):
        raise TypeError(f"expected a function, not a {type(f).__name__}")
    return _dispatcher(_identity(f), options)
