"""`jet`, by nesting a backend's pushforward."""

from __future__ import annotations

import functools
from typing import Any

from undertow.backends.leaves import Layout
from undertow.backends.selection import levels
from undertow.errors import UnsupportedError
from undertow.operators.derived import Args, Keywords
from undertow.operators.foreign.products import conformed, one_backend
from undertow.operators.products import jvp
from undertow.operators.series import gathered
from undertow.operators.taylor import Jet


def require_order(backend: Any, order: int) -> None:
    outer, inner = levels(backend)
    if order > 2 and not one_backend(outer).nests:
        raise UnsupportedError(
            f"a derivative of order {order} by {inner!r} needs differences of differences, which "
            "would be mostly rounding error",
            'use backend="auto", "jax", "torch" or "autograd"',
        )


def jet(operator: Jet, f: Any, args: Args, kwargs: Keywords) -> Any:
    (primals, series), order = args, operator.order
    require_order(operator.backend, order)
    terms = [tuple(None if x is None else x[k] for x in series) for k in range(order)]
    last, (value, *lower) = _derivatives(operator.backend, f, primals, *terms)
    backend = one_backend(levels(operator.backend)[0] if order > 1 else operator.backend)
    found = [conformed(x, value, backend) for x in (*lower, last)]
    return value, gathered(Layout(value, backend).structure, found)


def _derivatives(backend: Any, f: Any, *path: Any) -> tuple[Any, tuple[Any, ...]]:
    """Given a point and its first K derivatives, the K-th of `f` there, and the lower ones."""
    if len(path) == 1:
        return f(*path[0]), ()
    level = levels(backend)[0] if len(path) > 2 else levels(backend)[1]
    below = functools.partial(_derivatives, backend, f)
    previous, last, lower = jvp(below, path[:-1], path[1:], has_aux=True, backend=level)
    return last, (*lower, previous)
