"""`jvp`, `vjp` and `hvp`: a derivative times a vector."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.backends.flattening import FlatCall, conformed
from undertow.backends.protocol import Backend
from undertow.backends.selection import ENGINES, levels, one_backend
from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter.attributes import attribute
from undertow.capture.program import Goal, Request
from undertow.capture.python_calls.log import running
from undertow.errors import UnsupportedError
from undertow.ir import memory
from undertow.operators.derived import (
    Args,
    Function,
    Keywords,
    Operator,
    applied,
    as_the_users_error,
)
from undertow.operators.differentiate import Gradient
from undertow.runtime.dispatch import Dispatcher, Options, dispatcher
from undertow.runtime.nesting import (
    Captured,
    as_derivative,
    capture,
    read_tangent,
    run_function,
    visible,
    with_moved,
)
from undertow.runtime.outcomes import Outcome, pulled_back
from undertow.runtime.settling.reruns import is_outermost, settled_inside
from undertow.runtime.tracebacks import hide_own_frames
from undertow.tracing.locations import user_location
from undertow.tracing.modes import FORWARD, REVERSE
from undertow.tracing.trace import SelfTracing, current, state
from undertow.tracing.tracers import lift, wrap
from undertow.transforms import pipeline
from undertow.transforms.pipeline import Derivative
from undertow.trees import Structure, TangentReader


@dataclass(frozen=True)
class Product(Operator):
    """Forward mode, of the function or of its gradient. It takes the primals and the tangents."""

    has_aux: bool
    of_gradient: bool
    debug: bool

    @property
    def order(self) -> int:
        return 1 + self.of_gradient

    def options(self) -> Options:
        modes = (FORWARD, REVERSE) if self.of_gradient else (FORWARD,)
        return Options(Goal(None, self.has_aux, self.of_gradient, modes), self.backend, self.debug)

    _options = functools.cached_property(options)

    def derivative(self) -> Derivative:
        return pipeline.hessian_product if self.of_gradient else pipeline.pushforward

    def arranged(self, result: Any, tangent: Any) -> Any:
        if self.of_gradient:
            return tangent
        return (result[0], tangent, result[1]) if self.has_aux else (result, tangent)

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        (primals, tangents), leaves = args, list[Any]()
        structure = Structure.of(visible(primals), leaves)
        seeds = read_tangent(structure, leaves, tangents, "tangents", True)
        captured = capture(Request(f, primals, {}, self.options().goal))
        values = captured.apply(self.derivative(), seeds)
        if self.of_gradient:
            return captured.of_arguments(values[-len(seeds) :])
        tangent = captured.of_outputs(values[len(captured.objectives) :])
        return self.arranged(captured.result_from(values), tangent)

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        primals, tangents = args
        if self.of_gradient:
            outer, inner = levels(self.backend)
            first = Gradient(inner, tuple(range(len(primals))), False, False, False, None)
            found = jvp(functools.partial(applied, first, f), primals, tangents, backend=outer)
            return conformed(found[1], primals, one_backend(outer))
        backend = one_backend(self.backend)
        flat = FlatCall(backend, Request(f, primals, {}, self.options().goal))
        with flat.scope():
            seeds = flat.seeds(flat.inputs, tangents, "tangents")
            values, slopes = backend.pushforward(flat.function, flat.primals, seeds)
            return self.arranged(flat.result_with(values), flat.export(flat.outputs, slopes))

    def __call__(self, f: Function, primals: Any, tangents: Any, /) -> Any:
        if type(primals) is not tuple or type(tangents) is not tuple:
            require_one_each(primals=primals, tangents=tangents)
            primals, tangents = tuple(primals), tuple(tangents)
        if state.trace is not None or self.backend not in ENGINES:
            return super().__call__(f, primals, tangents)
        found = dispatcher(f, self._options)
        if both := found.fast_path(f, primals, {}, tangents):
            return self.arranged(*both)
        try:
            seeds = TangentReader(primals)(tangents, "tangents")
            outcome = found.call(self.derivative(), f, primals, {}, seeds)
        except Exception as error:
            hide_own_frames(error)
            raise
        program, problem = outcome.program, outcome.program.problem
        structure = program.arguments if self.of_gradient else program.result
        count = problem.variable_count if self.of_gradient else problem.objective_count
        return self.arranged(
            outcome.result, structure.tangent(outcome.last(outcome.derivatives, count))
        )


def require_one_each(**given: Any) -> None:
    for name, values in given.items():
        if not isinstance(values, tuple | list):
            raise TypeError(
                f"{name} must be a tuple with one entry for each argument: write (x,) for x"
            )


_on_an_engine = functools.cache(Product)


def _product(backend: Any, *settings: bool) -> Product:
    return (_on_an_engine if type(backend) is str else Product)(backend, *settings)


def jvp(
    f: Function,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
    *,
    backend: Any = "auto",
    debug: bool = False,
) -> tuple[Any, ...]:
    """`f(*primals)` and its derivative along `tangents`, by forward mode.

    Returns `(value, tangent)`, or `(value, tangent, aux)` with `has_aux`.
    """
    return _product(backend, has_aux, False, debug)(f, primals, tangents)  # type: ignore[no-any-return]


def hvp(
    f: Function,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    backend: Any = "auto",
    debug: bool = False,
) -> tuple[Any, ...]:
    """The Hessian of the scalar function `f` times `tangents`: one tangent for each primal."""
    return _product(backend, False, True, debug)(f, primals, tangents)  # type: ignore[no-any-return]


class Pullback(SelfTracing):
    """Of a finished call. It goes back over the tape, or runs the call again from kept inputs."""

    def __init__(self, outcome: Outcome, value: Any) -> None:
        self.outcome, self.executable, self.inputs = outcome, outcome.executable, outcome.inputs
        self.read = TangentReader(value, outcome.program.result)

    def __call__(self, cotangent: Any) -> Any:
        program = self.outcome.program
        if state.trace is None:
            outputs = pulled_back(self.outcome, self.read(cotangent, "cotangent"))
            return program.arguments.tangent(
                self.outcome.last(outputs, program.problem.variable_count)
            )
        trace, executable = current(), attribute(self, "executable")
        if executable.calls_python or len(self.inputs) < len(executable.problem.function.params):
            trace.refuse(
                "the pullback of a call that ran opaque code, or wrote to shared memory, is used "
                "inside another operator",
                "call vjp inside that operator's function too",
            )
        if outside := outside_of(trace):
            outside.pin(executable)
        function = executable.derived(pipeline.pullback)
        operands = [trace.builder.duplicate(lift(x)) for x in attribute(self, "inputs")]
        examples = [
            t.type(0) if shape is None else np.zeros(shape, t) for t, shape in self.read.types
        ]
        operands += read_tangent(program.result, examples, cotangent, "cotangent")
        roots = dict.fromkeys(map(memory.root, executable.problem.split()[2]))
        positions = [executable.problem.function.params.index(x) for x in roots]

        def pulled() -> Any:
            given = with_moved(operands, positions)
            values = run_function(function, given)[-program.problem.variable_count :]
            return program.arguments.tangent(wrap(as_derivative(x, x.ndim)) for x in values)

        return settled_inside(pulled) if is_outermost() else pulled()


class InnerPullback(SelfTracing):
    """Of a `vjp` that was taken during the running capture."""

    def __init__(self, request: Request) -> None:
        self.request, self.trace, self.log = request, current(), None
        with running.log.section() if running.log and is_outermost() else nullcontext() as self.log:
            self.captured = capture(request)
        self.captured.keep()

    def __call__(self, cotangent: Any) -> Any:
        captured = self.captured
        if state.trace is not self.trace:
            raise UnsupportedError(
                "a pullback is used after the end of the differentiated function that made it",
                "call it there, and return its result",
                user_location(),
            )
        if not all(x.in_scope for x in captured.operands):
            self.trace.cannot_stage("a pullback leaves the loop or branch that made it")
        seeds = read_tangent(captured.outputs, captured.objectives, cotangent, "cotangent")

        def pulled(captured: Captured) -> Any:
            return captured.of_arguments(captured.apply(pipeline.pullback, seeds)[len(seeds) :])

        if not is_outermost():
            return pulled(captured)
        return settled_inside(
            lambda: pulled(captured.moved_anew()), lambda: pulled(capture(self.request)), self.log
        )


def _vjp_by_backend(backend: Backend, request: Request) -> tuple[Any, Function]:
    flat = FlatCall(backend, request)
    with flat.scope():
        values, pull = backend.pullback(flat.function, flat.primals)
        result = flat.result_with(values)
        require_same_state = flat.watching_state()

    def pullback(cotangent: Any) -> Any:
        if state.trace is not None:  # it is linear, so differences are exact
            return Operator.black_box(pullback, "finite")(cotangent)
        with flat.scope():
            require_same_state()
            return flat.export(flat.inputs, pull(flat.seeds(flat.outputs, cotangent, "cotangent")))

    return result, pullback


@functools.cache
def _reverse(has_aux: bool, backend: str = "auto", debug: bool = False) -> Options:
    return Options(Goal(None, has_aux, False, (REVERSE,)), backend, debug)


def _first_half(found: Dispatcher, f: Function, primals: Args) -> tuple[Any, Outcome]:
    try:
        outcome = found.call(pipeline.forward_half, f, primals, {})
    except Exception as error:
        hide_own_frames(error)
        raise
    result, outcome.result = outcome.result, None
    return result, outcome


def vjp(
    f: Function, *primals: Any, has_aux: bool = False, backend: Any = "auto", debug: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)` and its pullback, which maps a cotangent of the value to one for each primal.

    Returns `(value, pullback)`, or `(value, pullback, aux)` with `has_aux`. The pullback keeps
    its own copy of what it needs, and may be called any number of times.
    """
    pullback: Function
    if backend not in ENGINES:
        if own := Product(backend, has_aux, False, debug).on_engine(f):
            return vjp(f, *primals, has_aux=has_aux, backend=own.backend, debug=debug)
        if state.trace is not None:
            return vjp(Operator.black_box(f, one_backend(backend)), *primals, has_aux=has_aux)
        with as_the_users_error():
            request = Request(f, primals, {}, _reverse(has_aux).goal)
            result, pullback = _vjp_by_backend(one_backend(backend), request)
    elif state.trace is not None:
        pullback = InnerPullback(Request(f, primals, {}, _reverse(has_aux).goal))
        result = pullback.captured.result
    else:
        found = dispatcher(f, _reverse(has_aux, backend, debug))
        result, outcome = found.fast_path(f, primals, {}) or _first_half(found, f, primals)
        pullback = Pullback(outcome, result[0] if has_aux else result)
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)
