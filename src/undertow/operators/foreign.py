"""The operators, for a backend that is not one of undertow's engines.

Only the products with a vector, and the Jacobian, use a backend's methods. The others are made
from those, as a user might make them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from undertow.backends import flattening
from undertow.backends.flattening import FlatCall
from undertow.backends.leaves import Layout
from undertow.backends.protocol import Backend
from undertow.backends.selection import first_order, levels, resolve
from undertow.capture.program import Request
from undertow.capture.trace import current, state
from undertow.operators import products
from undertow.operators.derived import Args, Derived, Keywords, Operator
from undertow.operators.differentiate import Gradient, Jit, grad
from undertow.operators.products import Product
from undertow.operators.tracebacks import hide_own_frames

__all__ = ["apply", "check", "evaluate", "prepare", "resolve", "vjp"]


def check(operator: Operator, f: Any) -> None:
    """Reject settings that could not work, before anything runs."""
    backend, debug = operator.backend, getattr(operator, "debug", False)
    memory_limit = getattr(operator, "memory_limit", None)
    if not callable(f):
        raise TypeError(f"expected a function, not a {type(f).__name__}")
    if not isinstance(first_order(backend), str) and (debug or memory_limit is not None):
        raise ValueError(
            f"{'debug' if debug else 'memory_limit'} works on undertow's own programs, so it "
            f"needs the backend 'auto', 'native' or 'eager', not {backend!r}"
        )


@contextlib.contextmanager
def _own_frames_hidden() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        hide_own_frames(error)
        raise


def apply(operator: Operator, f: Any, args: Args, kwargs: Keywords) -> Any:
    """One call of an operator whose backend is not an engine's name."""
    check(operator, f)
    if engine := _engine(operator):
        return dataclasses.replace(operator, backend=engine)(f, *args, **kwargs)
    if state.trace is not None:
        current().refuse("a foreign backend is used inside a capture", "move it outside")
    with _own_frames_hidden():
        return derive(operator, f, args, kwargs)


def prepare(operator: Operator, f: Any, args: Args, kwargs: Keywords) -> None:
    """Other tools compile, if at all, when they are first called."""
    if engine := _engine(operator):
        Derived(dataclasses.replace(operator, backend=engine), f).prepare(*args, **kwargs)


def _engine(operator: Operator) -> str | None:
    """The engine that does all the work, where a `SecondOrder` leaves it to one."""
    found = levels(operator.backend)[0] if _is_second_order(operator) else None
    found = first_order(operator.backend) if found is None else found
    return found if isinstance(found, str) else None


def _is_second_order(operator: Operator) -> bool:
    return isinstance(operator, Product) and operator.of_gradient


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


@functools.singledispatch
def derive(operator: Operator, f: Any, args: Args, kwargs: Keywords) -> Any:
    raise ValueError(
        f"this operator needs the backend 'auto', 'native' or 'eager', not {operator.backend!r}"
    )


@derive.register
def _gradient(operator: Gradient, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    call = FlatCall(backend, Request(f, args, kwargs, operator.argnums, operator.has_aux, True))
    with call.scope():
        values, pull = backend.pullback(call.function, call.primals)
        ones = [backend.asarray(kind.dtype.type(1)) for kind in call.outputs.types]
        return operator.arranged(call.result_with(values), call.export(call.inputs, pull(ones)))


@derive.register
def _product(operator: Product, f: Any, args: Args, kwargs: Keywords) -> Any:
    primals, tangents = args
    if operator.of_gradient:
        return _hessian_product(operator.backend, f, primals, tangents)
    backend = one_backend(operator.backend)
    call = FlatCall(backend, Request(f, primals, {}, None, operator.has_aux, False))
    with call.scope():
        seeds = call.seeds(call.inputs, tangents, "tangents")
        values, slopes = backend.pushforward(call.function, call.primals, seeds)
        return operator.arranged(call.result_with(values), call.export(call.outputs, slopes))


def _hessian_product(backend: Any, f: Any, primals: Args, tangents: Args) -> Any:
    outer, inner = levels(backend)
    gradient = functools.partial(_gradient_of, inner, len(primals), f)
    product = products.jvp(gradient, primals, tangents, backend=outer)[1]
    return conformed(product, primals, one_backend(outer))


def _gradient_of(backend: Any, count: int, f: Any, *args: Any) -> Any:
    return grad(f, tuple(range(count)), backend=backend)(*args)


def conformed(tangent: Any, primal: Any, backend: Backend) -> Any:
    """A tool has one type for a scalar. This gives each the type of the primal's."""
    if flattening.is_nested(backend):
        return tangent
    layout = Layout(primal, backend)
    return layout.tangent(layout.read(tangent, "the derivative"))


@derive.register
def _jit(operator: Jit, f: Any, args: Args, kwargs: Keywords) -> Any:
    backend = one_backend(operator.backend)
    return flattening.evaluate(backend, functools.partial(backend.run_compiled, f), args, kwargs)


def vjp(f: Any, primals: Args, has_aux: bool, backend: Any, debug: bool) -> tuple[Any, ...]:
    check(Product(backend, has_aux, False, debug), f)
    found = first_order(backend)
    if isinstance(found, str):
        return products.vjp(f, *primals, has_aux=has_aux, backend=found, debug=debug)
    if state.trace is not None:
        current().refuse("a foreign backend is used inside a capture", "move it outside")
    with _own_frames_hidden():
        call = FlatCall(found, Request(f, primals, {}, None, has_aux, False))
        with call.scope():
            values, pull = found.pullback(call.function, call.primals)
            result = call.result_with(values)
    pullback = functools.partial(_pull, call, pull)
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def _pull(call: FlatCall, pull: Callable[..., Any], cotangent: Any) -> Any:
    with _own_frames_hidden(), call.scope():
        return call.export(call.inputs, pull(call.seeds(call.outputs, cotangent, "cotangent")))
