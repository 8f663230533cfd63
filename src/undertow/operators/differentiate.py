"""`grad`, `value_and_grad`, `jvp`, `vjp`, `hvp`, `jit` and `stop_gradient`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow import trees
from undertow.capture.calls import call, see
from undertow.capture.checkpoints import run_checkpointed
from undertow.capture.program import Program
from undertow.capture.sequences import IRList
from undertow.capture.trace import state
from undertow.capture.tracers import is_traced
from undertow.library.creation import without_gradient
from undertow.operators.dispatch import Options, Outcome, dispatcher, replay
from undertow.operators.tracebacks import hide_own_frames
from undertow.transforms import derivatives
from undertow.trees import TangentReader

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _last(outcome: Outcome, outputs: Sequence[Any], count: int) -> Any:
    """The derivatives among a run's outputs."""
    found = outputs[len(outputs) - count :]
    outcome.executable.report(found)
    return iter(found)


def _gradient(
    f: Function | None, argnums: Argnums, has_aux: bool, with_value: bool, **settings: Any
) -> Function:
    if f is None:
        return functools.partial(
            _gradient, argnums=argnums, has_aux=has_aux, with_value=with_value, **settings
        )
    is_several = isinstance(argnums, Sequence)
    positions = tuple(map(operator.index, argnums)) if is_several else operator.index(argnums)  # type: ignore[arg-type]
    if positions == ():
        raise ValueError("argnums names no argument")
    found = dispatcher(f, Options(positions, has_aux, True, **settings))

    def in_full(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        try:
            outcome = found.call(derivatives.gradient, f, args, kwargs)
            count = outcome.program.problem.variable_count
            return outcome.result, outcome.program.arguments.build(
                _last(outcome, outcome.derivatives, count)
            )
        except Exception as error:
            hide_own_frames(error)
            raise

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        both = (state.trace is None and found.shortcut(f, args, kwargs)) or in_full(args, kwargs)
        return both if with_value else (both[1], both[0][1]) if has_aux else both[1]

    return gradient


def grad(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    backend: str = "auto",
    debug: bool = False,
    memory_limit: int | None = None,
) -> Function:
    """A function that returns the gradient of `f`, which must return one real number.

    `argnums` picks the arguments to differentiate: one position, or a tuple of them for a tuple
    of gradients. With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.
    Keyword arguments are passed on to `f`. Without `f`, returns a decorator. With `debug`, a
    derivative that is not finite raises `FloatingPointError`, which names the line at fault.
    `memory_limit` bounds the bytes saved for the reverse pass, by running long loops again.
    """
    return _gradient(
        f, argnums, has_aux, False, backend=backend, debug=debug, memory_limit=memory_limit
    )


def value_and_grad(
    f: Function | None = None,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    backend: str = "auto",
    debug: bool = False,
    memory_limit: int | None = None,
) -> Function:
    """Like `grad`, but returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _gradient(
        f, argnums, has_aux, True, backend=backend, debug=debug, memory_limit=memory_limit
    )


def _along(
    derivative: Any, f: Function, primals: Sequence[Any], tangents: Sequence[Any], options: Options
) -> Any:
    for name, values in (("primals", primals), ("tangents", tangents)):
        if not isinstance(values, tuple | list):
            raise TypeError(
                f"{name} must be a tuple with one entry for each argument: write (x,) for x"
            )
    try:
        seeds = () if state.trace else TangentReader(tuple(primals))(tuple(tangents), "tangents")
        return dispatcher(f, options).call(derivative, f, tuple(primals), {}, seeds)
    except Exception as error:
        hide_own_frames(error)
        raise


def jvp(
    f: Function,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
    *,
    backend: str = "auto",
    debug: bool = False,
) -> tuple[Any, ...]:
    """`f(*primals)` and its derivative along `tangents`, by forward mode.

    Returns `(value, tangent)`, or `(value, tangent, aux)` with `has_aux`.
    """
    outcome = _along(
        derivatives.pushforward, f, primals, tangents, Options(None, has_aux, False, backend, debug)
    )
    program: Program = outcome.program
    tangent = program.result.build(
        _last(outcome, outcome.derivatives, program.problem.objective_count)
    )
    return (outcome.result[0], tangent, outcome.result[1]) if has_aux else (outcome.result, tangent)


def hvp(
    f: Function,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    backend: str = "auto",
    debug: bool = False,
) -> tuple[Any, ...]:
    """The Hessian of the scalar function `f` times `tangents`: one tangent for each primal."""
    outcome = _along(
        derivatives.hessian_product,
        f,
        primals,
        tangents,
        Options(None, False, True, backend, debug),
    )
    program: Program = outcome.program
    products = _last(outcome, outcome.derivatives, program.problem.variable_count)
    return tuple(program.arguments.build(products))


def vjp(
    f: Function, *primals: Any, has_aux: bool = False, backend: str = "auto", debug: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)` and its pullback, which maps a cotangent of the value to one for each primal.

    Returns `(value, pullback)`, or `(value, pullback, aux)` with `has_aux`. The pullback keeps
    its own copy of the inputs and may be called any number of times.
    """
    try:
        outcome = dispatcher(f, Options(None, has_aux, False, backend, debug)).call(
            derivatives.value, f, primals, {}, keep_inputs=True
        )
    except Exception as error:
        hide_own_frames(error)
        raise
    value, program = outcome.result[0] if has_aux else outcome.result, outcome.program
    read = TangentReader(value, program.result)
    result, outcome.result = outcome.result, None

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        outputs = replay(outcome, derivatives.pullback, read(cotangent, "cotangent"))
        return program.arguments.build(_last(outcome, outputs, program.problem.variable_count))  # type: ignore[no-any-return]

    return (value, pullback, result[1]) if has_aux else (value, pullback)


def jit(f: Function | None = None, *, backend: str = "auto") -> Function:
    """`f`, compiled. With the default backend, code that cannot be compiled runs as it is."""
    if f is None:
        return functools.partial(jit, backend=backend)
    found = dispatcher(f, Options((), False, False, backend))

    @functools.wraps(f, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if state.trace is not None:  # reached from code without hooks
            state.trace.cannot_stage("a compiled function is called where undertow cannot follow")
            return call(f, *args, **kwargs)
        if both := found.shortcut(f, args, kwargs):
            return both[0]
        try:
            return found.call(derivatives.value, f, args, kwargs).result
        except Exception as error:
            hide_own_frames(error)
            raise

    compiled.py_func = f  # type: ignore[attr-defined]  # capture goes straight to this
    return compiled


def checkpoint(f: Function) -> Function:
    """`f`, run again in the reverse pass so that nothing inside it has to be saved."""

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return run_checkpointed(f, args, kwargs)

    checkpointed.is_hooked = True  # type: ignore[attr-defined]  # so that `f` is guarded
    return checkpointed


def stop_gradient(x: Any) -> Any:
    """`x` as a constant. Arrays are copied; containers and objects are rebuilt around them."""
    x = see(x) if state.trace else x
    if is_traced(x):
        packing, parts = trees.unpack(x) or (None, ())
        return packing.build([*map(stop_gradient, parts)]) if packing else without_gradient(x)
    if isinstance(x, np.ndarray):
        return x.copy()
    if state.trace and (type(x) is IRList or (state.trace.outside and state.trace.outside.owns(x))):
        state.trace.cannot_stage(f"stop_gradient is applied to a whole {x.__class__.__name__}")
    entries = trees.children(x)
    if entries is None:
        return x
    return trees.rebuild(x, {key: stop_gradient(entry) for key, entry in entries.items()})
