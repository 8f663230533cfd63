"""The operators, for a backend that is not one of undertow's engines.

Only the products with a vector, the Jacobian and `vmap` use a backend's methods. The others are
made from those, as a user might make them.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from undertow.backends.selection import first_order, levels, resolve
from undertow.errors import UnsupportedError
from undertow.operators import products as engine_products
from undertow.operators.derived import Args, Derived, Keywords, Operator
from undertow.operators.differentiate import Gradient, Jit
from undertow.operators.foreign import laplacians, mapping, matrices, products, taylor
from undertow.operators.foreign.products import evaluate, inner_operator
from undertow.operators.laplacians import Bilaplacian, Laplacian
from undertow.operators.mapping import Map
from undertow.operators.matrices import Hessian, Jacobian
from undertow.operators.products import Product
from undertow.operators.taylor import Jet
from undertow.runtime.tracebacks import hide_own_frames
from undertow.tracing.locations import user_location
from undertow.tracing.trace import current, state

__all__ = ["apply", "check", "evaluate", "prepare", "resolve", "vjp"]

_DERIVATIONS: dict[type[Operator], Callable[[Any, Any, Args, Keywords], Any]] = {
    Gradient: products.gradient,
    Product: products.product,
    Jit: products.jit,
    Jacobian: matrices.jacobian,
    Hessian: matrices.hessian,
    Map: mapping.vmap,
    Jet: taylor.jet,
    Laplacian: laplacians.laplacian,
    Bilaplacian: laplacians.bilaplacian,
}


_ORDERS = {Jit: 0, Map: 0, Hessian: 2, Laplacian: 2, Bilaplacian: 4}


def _order(operator: Operator) -> int:
    if isinstance(operator, Product):
        return 1 + operator.of_gradient
    return operator.order if isinstance(operator, Jet) else _ORDERS.get(type(operator), 1)


def _engine(operator: Operator) -> str | None:
    """The engine that does all the work, where a `SecondOrder` leaves it to one."""
    found = levels(operator.backend)[_order(operator) < 2]
    return found if isinstance(found, str) else None


def check(operator: Operator, f: Any) -> None:
    """Reject settings that could not work, before anything runs."""
    if not callable(f):
        raise TypeError(f"expected a function, not a {type(f).__name__}")
    resolve(operator.backend)
    needs = [name for name in ("debug", "memory_limit") if getattr(operator, name, None)]
    if needs and not _engine(operator):
        raise ValueError(
            f"{needs[0]} works on undertow's own programs, so it needs the backend 'auto', "
            f"'native' or 'eager', not {operator.backend!r}"
        )


@contextlib.contextmanager
def _own_frames_hidden() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UnsupportedError) and error.location is None:
            error.location = user_location()
        hide_own_frames(error)
        raise


def apply(operator: Operator, f: Any, args: Args, kwargs: Keywords) -> Any:
    """One call of an operator whose backend is not an engine's name."""
    check(operator, f)
    if engine := _engine(operator):
        own = dataclasses.replace(operator, backend=engine)
        return own.of(f, *args) if isinstance(own, Product) else own(f, *args, **kwargs)
    if state.trace is not None:
        return _as_black_box(operator, f, args, kwargs)
    with _own_frames_hidden():
        return _DERIVATIONS[type(operator)](operator, f, args, kwargs)


def _as_black_box(operator: Operator, f: Any, args: Args, kwargs: Keywords) -> Any:
    """Inside a capture the whole call is one operation, which the backend can differentiate."""
    order, backend = _order(operator), "finite"  # which leaves NumPy's arrays as they are
    if current().modes:
        taylor.require_order(operator.backend, order + 1)
        backend = levels(operator.backend)[order == 0]  # type: ignore[assignment]
    return products.switched(inner_operator, backend)(operator, f, *args, **kwargs)


def prepare(operator: Operator, f: Any, args: Args, kwargs: Keywords) -> None:
    """Other tools compile, if at all, when they are first called."""
    if engine := _engine(operator):
        Derived(dataclasses.replace(operator, backend=engine), f).prepare(*args, **kwargs)


def vjp(f: Any, primals: Args, has_aux: bool, backend: Any, debug: bool) -> tuple[Any, ...]:
    check(Product(backend, has_aux, False, debug), f)
    found = first_order(backend)
    if isinstance(found, str):
        return engine_products.vjp(f, *primals, has_aux=has_aux, backend=found, debug=debug)
    if state.trace is not None:
        return engine_products.vjp(products.switched(f, found), *primals, has_aux=has_aux)
    with _own_frames_hidden():
        return products.vjp(found, f, primals, has_aux)
