"""`grad`, `jvp`, `vjp`, `hvp` and `jit`, by a backend."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any

from undertow.backends import flattening
from undertow.backends.flattening import FlatCall
from undertow.backends.leaves import Layout
from undertow.backends.protocol import Backend
from undertow.backends.selection import first_order, levels
from undertow.capture.program import Goal, Request
from undertow.operators.derived import Args, Keywords, Operator
from undertow.operators.differentiate import Gradient, Jit
from undertow.operators.products import Product, jvp
from undertow.tracing.trace import state


def one_backend(backend: Any) -> Backend:
    found = first_order(backend)
    assert not isinstance(found, str)
    return found


def evaluate(f: Any, args: Sequence[Any], kwargs: Keywords, backend: Any) -> Any:
    """A plain call, NumPy in and out, of a function that is written for this backend."""
    found = first_order(backend)
    if isinstance(found, str):
        return f(*args, **kwargs)
    return flattening.evaluate(found, f, args, kwargs)


def inner_operator(operator: Operator, f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With `f` as an argument, which is copied and guarded like the others."""
    return operator(f, *args, **kwargs)


def switched(f: Any, backend: Any) -> Any:
    return importlib.import_module("undertow.rules.switch").differentiate_with(f, backend)


def gradient(operator: Gradient, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    call = FlatCall(
        backend, Request(f, args, kwargs, Goal(operator.argnums, operator.has_aux, True))
    )
    with call.scope():
        values, pull = backend.pullback(call.function, call.primals)
        ones = [backend.asarray(kind.dtype.type(1)) for kind in call.outputs.types]
        return operator.arranged(call.result_with(values), call.export(call.inputs, pull(ones)))


def product(operator: Product, f: Any, args: Args, kwargs: Keywords) -> Any:
    primals, tangents = args
    if operator.of_gradient:
        return _hessian_product(operator.backend, f, primals, tangents)
    backend = one_backend(operator.backend)
    call = FlatCall(backend, Request(f, primals, {}, Goal(None, operator.has_aux, False)))
    with call.scope():
        seeds = call.seeds(call.inputs, tangents, "tangents")
        values, slopes = backend.pushforward(call.function, call.primals, seeds)
        return operator.arranged(call.result_with(values), call.export(call.outputs, slopes))


def _hessian_product(backend: Any, f: Any, primals: Args, tangents: Args) -> Any:
    outer, inner = levels(backend)
    first = Gradient(inner, tuple(range(len(primals))), False, False, False, None)
    product = jvp(functools.partial(inner_operator, first, f), primals, tangents, backend=outer)[1]
    return conformed(product, primals, one_backend(outer))


def conformed(tangent: Any, primal: Any, backend: Backend) -> Any:
    """A tool has one type for a scalar. This gives each the type of the primal's."""
    if flattening.is_nested(backend):
        return tangent
    layout = Layout(primal, backend)
    return layout.tangent(layout.read(tangent, "the derivative"))


def jit(operator: Jit, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    return flattening.evaluate(backend, functools.partial(backend.run_compiled, f), args, kwargs)


def vjp(backend: Backend, f: Any, primals: Args, has_aux: bool) -> tuple[Any, ...]:
    call = FlatCall(backend, Request(f, primals, {}, Goal(None, has_aux, False)))
    with call.scope():
        values, pull = backend.pullback(call.function, call.primals)
        result = call.result_with(values)
        require_same_state = call.watching_state()

    def pullback(cotangent: Any) -> Any:
        if state.trace is not None:  # it is linear, so differences are exact
            return switched(pullback, "finite")(cotangent)
        with call.scope():
            require_same_state()
            return call.export(call.inputs, pull(call.seeds(call.outputs, cotangent, "cotangent")))

    return (result[0], pullback, result[1]) if has_aux else (result, pullback)
