"""What undertow's own numerical code, which is staged like the user's, may ask of the compiler."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture import outlining
from undertow.capture.program import Goal
from undertow.capture.python_calls.call import DerivedCall, Evaluate, PythonCall, emit_effect
from undertow.errors import UnsupportedError
from undertow.ir import control
from undertow.ir.calls import Passive
from undertow.ir.nodes import FLOAT, Op, Type, as_value
from undertow.operators.internal.ruled import attached, stage_ruled
from undertow.operators.stopping import constant_copy
from undertow.runtime.dispatch import MOST_FUNCTIONS, Dispatcher, Options, identity
from undertow.runtime.nesting import convert_closure, like
from undertow.tracing.locations import user_location
from undertow.tracing.modes import Modes
from undertow.tracing.trace import NOT_COMPILED, call, current, is_staging, state, tracing
from undertow.tracing.tracers import is_traced, lift, wrap
from undertow.transforms import pipeline
from undertow.transforms.autodiff.staged_rules import StagedRule
from undertow.transforms.pipeline import transposed
from undertow.trees.floats import floats_of

LinearMap = Callable[..., Any]


def modes() -> Modes:
    """The derivatives that will be taken of the running code."""
    return state.trace.modes if state.trace else ()


@functools.lru_cache(maxsize=MOST_FUNCTIONS)
def _dispatcher(solver: Callable[..., Any], key: Hashable) -> Dispatcher:
    return Dispatcher(Options(Goal()))


def compiled(solver: Callable[..., Any], function: Any, *args: Any) -> Any:
    """`solver(*args)` as one compiled function, where the caller is not being compiled itself.

    Each `function` that users hand to the solver has its own allowance of stagings.
    """
    trace = state.trace
    if trace is None:
        found = _dispatcher(solver, identity(function))
        return (found.fast_path(solver, args, {}) or found.run(pipeline.value, solver, args, {}))[0]
    if trace.compiler:
        key, what = (solver, identity(function)), "the solver"
        result = trace.run_compiled(key, what, solver, args, {}, at_once=True)
        if result is not NOT_COMPILED:
            return result
    return call(solver, *args)


def length_up_to(vector: Any, most: int) -> int | None:
    """None if it is longer, or its length depends on the data."""
    trace, length = current(), as_value(lift(vector).shape[0])
    found = trace.preview(length)
    return None if found is None or found > most else int(trace.specialise(length))


def with_derivative(
    name: str, value: Any, inputs: Sequence[Any], pushforward: LinearMap, pullback: LinearMap
) -> Any:
    """The constant array `value`, given a first derivative by these numbers and arrays.

    `pushforward` takes a tangent for each input. `pullback` returns a cotangent for each.
    """
    trace: Any = current()
    if trace.stages:
        jvp, vjp = lambda _, seeds: (value, call(pushforward, *seeds)), lambda *_: (value, pullback)
        return stage_ruled(name, inputs, {}, jvp, vjp)
    callee = _CustomDerivative([lift(value).type], value, pushforward, pullback)
    return like(value, *trace.call(callee, [*map(lift, inputs)]))


@dataclass(eq=False)
class _CustomDerivative(PythonCall):
    types: list[Type]
    value: Any
    pushforward: LinearMap
    pullback: LinearMap

    def results(self, *operands: Any) -> list[Any]:
        return [self.value.copy()]

    def derive(self, derived: DerivedCall) -> Evaluate:
        active = derived.active

        @tracing(None)
        def evaluate(*operands: Any) -> list[Any]:
            if derived.is_adjoint:
                return [*itertools.compress(self.pullback(operands[-1]), active)]
            given = iter(operands[len(active) :])
            seeds = [next(given) if a else np.zeros_like(x)[()] for a, x in zip(active, operands)]
            return [self.pushforward(*seeds)]

        return evaluate if derived.lower is self else super().derive(derived)


@dataclass(eq=False)
class _NoRule(StagedRule):
    def refusal(self, op: Op) -> UnsupportedError:
        return UnsupportedError(
            f"{self.name} is given a tangent in a rule, and its solver cannot be transposed",
            "write a vjp rule as well as the jvp rule, or the reverse",
            op.location,
        )


def without_derivative(name: str, tree: Any, sources: Any, function: Any, *args: Any) -> Any:
    """`tree`, which was found from `sources` and calls of `function` as if they were constants.

    No derivative was to come. If one does, as when a rule is transposed, it is refused.
    """
    if not is_staging():
        return tree
    inputs = floats_of(sources)
    with contextlib.suppress(*outlining.FAILURES):
        inputs += convert_closure(function, *args)[1]
    rule = _NoRule(name, None, None, len(floats_of(tree)), 0, 0, transposed)
    return attached(rule, tree, [lift(x) for x in inputs if is_traced(x)])


def tell(report: Callable[..., None], *numbers: Any) -> None:
    """Have Python run `report(*numbers)`. A rule, unlike other code, cannot fall back to raise."""
    if not is_staging():
        report(*numbers)
        return
    emit_effect(report, "a report", [lift(constant_copy(x)) for x in numbers], [], True)


def raising(report: Callable[..., None], *numbers: Any) -> Any:
    """A zero, for which Python runs `report(*numbers)` if it is used.

    A tangent's rule needs this, as its linear part is copied without the calls of `tell`.
    """

    def callee(*numbers: Any) -> Any:
        report(*numbers)
        return np.float64(0.0)

    trace = state.trace
    if trace is None or not trace.stages:
        return callee(*numbers)
    operands = [lift(constant_copy(x)) for x in numbers]
    (zero,) = trace.builder.emit(
        control.call, operands, {"callee": Passive(callee)}, types=[Type(FLOAT)]
    )
    return wrap(zero)


def warner(message: str, category: type[Warning]) -> Callable[..., None]:
    """Formats numbers into `message` and warns, from the user's line that is running now."""
    where = user_location()
    filename, line = (where.code.co_filename, where.line) if where else ("<unknown>", 0)
    shown: dict[Any, Any] = {}

    def warn(*numbers: Any) -> None:
        warnings.warn_explicit(message.format(*numbers), category, filename, line, registry=shown)

    return warn
