"""A solver's callback as an IR function, with what it closes over as parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.capture import outlining
from undertow.errors import CheckFailed
from undertow.ir import arithmetic
from undertow.ir.nodes import FLOAT, Value
from undertow.library.arrays import to_array, to_operand
from undertow.library.numpy.creation import without_gradient
from undertow.runtime.callee import CompiledCallee
from undertow.runtime.nesting import run_function
from undertow.tracing.stand_ins import see
from undertow.tracing.trace import SelfTracing, call, current
from undertow.tracing.tracers import is_array, is_scalar, is_traced, lift, wrap
from undertow.transforms import pipeline

Callback = Callable[..., Any]


class Closed:
    """A function of the closed-over `operands`, and then of the callback's own arguments."""

    def __init__(self, closure: outlining.Closure, is_tuple: bool = False) -> None:
        self.function, self.operands, self.is_tuple = closure.function, closure.operands, is_tuple
        self.written = closure.written_arguments
        self.engine = current().engine

    def __call__(self, *args: Any) -> Any:
        """Its first result, on tracers."""
        params = self.function.params[len(self.operands) :]
        given = [lift(x, param.dtype) for x, param in zip(args, params, strict=True)]
        return wrap(run_function(self.function, [*self.operands, *given])[0])

    @functools.cached_property
    def callee(self) -> CompiledCallee:
        return CompiledCallee.of(self.function, self.engine)

    @functools.cached_property
    def _is_on_numbers(self) -> bool:
        own = (*self.function.params[len(self.operands) :], *self.function.results)
        return not (self.is_tuple or any(x.is_array for x in own))

    def bound(self, operands: Sequence[Any]) -> Callback:
        """For SciPy to call, on plain numbers."""
        run = functools.partial(self.callee.executable.compiled(pipeline.value), *operands)
        if self._is_on_numbers:
            return lambda x: run(x if isinstance(x, float) else self._fitted(x, 0, operands))[0]

        def on_arrays(*args: Any) -> Any:
            fitted = [self._fitted(x, k, operands) for k, x in enumerate(args)]
            results = [x.copy() if type(x) is np.ndarray else x for x in run(*fitted)]
            for k in reversed(self.written):
                args[k][...] = results.pop()
            return tuple(results) if self.is_tuple else results[0]

        return on_arrays

    def _fitted(self, x: Any, position: int, operands: Sequence[Any]) -> Any:
        """Machine code trusts its arguments."""
        params = self.function.params
        param = params[len(operands) + position]
        shape = tuple(n if isinstance(n, int) else operands[params.index(n)] for n in param.shape)
        if np.shape(x) != shape or np.iscomplexobj(x):
            raise CheckFailed("the solver calls its function with an unexpected shape or dtype")
        return np.asarray(x, param.dtype, order="C") if param.is_array else float(x)


@dataclass
class WithArguments(SelfTracing):
    """The user's function and `args`. If it `gives_several`, the others are its derivatives."""

    function: Callback
    args: Sequence[Any] = ()
    gives_several: bool = False

    def __call__(self, *given: Any) -> Any:
        return call(self.function, *given, *self.args)

    def value(self, result: Any) -> Any:
        return numbers(result[0] if self.gives_several else result)


class OfTwoVectors(WithArguments):
    """A Hessian product."""


def bind_arguments(settings: dict[str, Any], name: str, is_spread: bool = False) -> WithArguments:
    """Takes the function out of `settings`, and gives `args` to it and to its derivatives."""
    args = see(settings.pop("args", ()))
    args = args if isinstance(args, tuple) else tuple(args) if is_spread else (args,)
    gives_several = False
    for key in ("fprime", "fprime2", "jac", "hess", "hessp"):
        given = settings.get(key)
        if callable(given):
            settings[key] = (OfTwoVectors if key == "hessp" else WithArguments)(given, args)
        elif given is not None and not isinstance(given, str) and key != "hess":
            gives_several |= bool(given)
    return WithArguments(settings.pop(name), args, gives_several)


def example_of(x0: Any, is_flat: bool = False) -> Any:
    """What the solver will pass to the function."""
    array = to_array(x0)
    if array.dtype != FLOAT and array.dtype.kind == "f":
        current().cannot_stage(f"a solver starts from values of {array.dtype}")
    array = array.astype(FLOAT, order="C")
    return array.reshape(-1) if is_flat else array if array.ndim else np.float64(0)


def numbers(result: Any) -> Any:
    """What SciPy makes of a callback's result: a float, or an array of them."""
    result = see(result)
    if np.iscomplexobj(result) if is_traced(result) else isinstance(result, complex):
        current().refuse(
            "a solver's function returns complex numbers",
            "solve for the real and imaginary parts, as a real problem of twice the size",
        )
    result = result if is_scalar(result) else to_operand(result)
    return result if lift(result).is_inexact else wrap(lift(result, FLOAT))


def close(callback: Callback, *examples: Any, writes_back: bool = False) -> Closed:
    """Stage a callback on arguments like these. It may have no effects, except on those."""
    is_tuple = isinstance(callback, WithArguments) and callback.gives_several
    closure = outlining.outline(
        "a solver's function",
        callback,
        *examples,
        results=lambda result: map(numbers, result if is_tuple else [result]),
        returns_writes=writes_back and is_array(examples[0]),
    )
    if closure.written or closure.calls_python:
        current().cannot_stage("a solver's function writes to an array outside it, or calls Python")
    if closure.reads_lists:
        current().cannot_stage("a solver's function reads a list of run-time length")
    return Closed(closure, is_tuple)


def constants(values: Sequence[Value]) -> list[Value]:
    """The same values, with no derivative."""
    stop = functools.partial(current().apply, arithmetic.stop_gradient)
    return [stop(x) if x.is_inexact and x.constant is None else x for x in values]


def plain_operands(operands: Sequence[Any]) -> list[Any]:
    """As compiled code takes them."""
    return [
        float(x)
        if type(x) is np.float64
        else np.asarray(x, order="C")
        if type(x) is np.ndarray
        else x.item()
        for x in operands
    ]


def constant(x: Any) -> Any:
    return without_gradient(x) if is_traced(x) else x


def tied(value: Any, carrier: Any) -> Any:
    """Exactly `value`, with all the derivatives of `carrier`."""
    total = carrier + value  # a product could be fused into the subtraction, and not cancel
    return value + (total - constant(total))


def shaped_like(value: Any, example: Any) -> Any:
    return to_operand(to_array(value).reshape(np.shape(example)))
