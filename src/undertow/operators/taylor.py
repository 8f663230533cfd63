"""`jet`: higher derivatives along one path, by Taylor mode."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow import trees
from undertow.backends.flattening import conformed
from undertow.backends.leaves import Layout
from undertow.backends.selection import levels, one_backend, require_order
from undertow.capture.program import Goal, Request
from undertow.operators.derived import Args, Function, Keywords, Operator
from undertow.operators.products import jvp, require_one_each
from undertow.runtime.nesting import capture, read_tangent, visible
from undertow.tracing.modes import modes_of_jet
from undertow.tracing.trace import state
from undertow.transforms import pipeline
from undertow.trees import Structure, Tangent


def read_series(primal: Any, terms: Any, order: int, name: str) -> list[Any]:
    """The derivatives of each leaf in turn, as IR values."""
    leaves: list[Any] = []
    structure = Structure.of(visible(primal), leaves)
    if not leaves and terms is None:
        return []
    if terms is None:
        raise TypeError(f"{name} is None, but its primal holds floats: give zeros, or bind it in f")
    terms = visible(terms)
    if len(terms) != order:
        raise ValueError(f"{name} must have {order} terms, but it has {len(terms)}")
    by_order = [
        read_tangent(structure, leaves, terms[k], f"{name}[{k}]", True) for k in range(order)
    ]
    return [x for of_leaf in zip(*by_order) for x in of_leaf]


@dataclass(frozen=True)
class Jet(Operator):
    """It takes the primals and their series."""

    length: int  # of each series

    @property
    def order(self) -> int:
        return self.length

    def inside(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        (primals, series), order = args, self.order
        seeds = [
            x
            for k, (primal, terms) in enumerate(zip(primals, series))
            for x in read_series(primal, terms, order, f"series[{k}]")
        ]
        captured = capture(Request(f, primals, {}, Goal(None, False, False, modes_of_jet(order))))
        values = captured.apply(pipeline.jet(order), seeds)
        found = values[len(captured.objectives) :]
        terms = [captured.of_outputs(found[k::order]) for k in range(order)]
        return captured.result_from(values), gathered(captured.outputs, terms)

    def by_backend(self, f: Function, args: Args, kwargs: Keywords) -> Any:
        """By nesting its pushforward."""
        (primals, series), order = args, self.order
        require_order(self.backend, order)
        terms = [tuple(None if x is None else x[k] for x in series) for k in range(order)]
        last, (value, *lower) = _derivatives(self.backend, f, primals, *terms)
        backend = one_backend(levels(self.backend)[0] if order > 1 else self.backend)
        found = [conformed(x, value, backend) for x in (*lower, last)]
        return value, gathered(Layout(value, backend).structure, found)


def _derivatives(backend: Any, f: Function, *path: Any) -> tuple[Any, tuple[Any, ...]]:
    """Given a point and its first K derivatives, the K-th of `f` there, and the lower ones."""
    if len(path) == 1:
        return f(*path[0]), ()
    level = levels(backend)[0] if len(path) > 2 else levels(backend)[1]
    below = functools.partial(_derivatives, backend, f)
    previous, last, lower = jvp(below, path[:-1], path[1:], has_aux=True, backend=level)
    return last, (*lower, previous)


def jet(
    f: Function, primals: Sequence[Any], series: Sequence[Any], *, backend: Any = "auto"
) -> tuple[Any, Any]:
    """`f(*primals)` and its first K derivatives along a path, at O(K²) for each operation.

    `series` holds for each primal the path's derivatives 1 to K, so that the path is
    `x + x1 t + x2 t²/2! + ...`. Returns `(value, [y1, ..., yK])`, where `yk` is the k-th derivative
    in `t` at 0. If the value is a container, each of its floats and arrays has such a list.
    """
    require_one_each(primals=primals, series=series)
    if state.trace is not None:
        primals, series = visible(primals), visible(series)
    if len(series) != len(primals):
        raise ValueError(
            f"series must have one list of derivatives for each of the {len(primals)} primals, "
            f"but it has {len(series)} entries"
        )
    orders = set()
    for terms in series:
        if isinstance(terms, list | tuple) or (isinstance(terms, np.ndarray) and terms.ndim):
            orders.add(len(terms))
        elif terms is not None:
            raise TypeError("each entry of series must be a list of derivatives: write ([x1, x2],)")
    if len(orders) != 1 or 0 in orders:
        raise ValueError(
            f"every series must have the same length, of at least 1, but they have {sorted(orders)}"
        )
    return Jet(backend, orders.pop())(f, tuple(primals), tuple(series))  # type: ignore[no-any-return]


def gathered(structure: Structure, terms: Sequence[Any]) -> Any:
    """From a list of tangents to one tangent of lists, which is how JAX returns a series."""
    if structure.index is not None or structure.packing is not None:
        return list(terms)
    if structure.parts is None:
        return None
    _require_no_cycle(structure)
    columns = [trees.children(x) or {} for x in terms]
    parts = {
        key: gathered(part, [x[key] for x in columns]) for key, part in structure.parts.items()
    }
    return trees.rebuild(structure.template, parts)


def scattered(structure: Structure, series: Any, order: int, path: str) -> list[Any]:
    """The inverse of `gathered`."""
    if not structure.has_leaves:
        return [None] * order
    if structure.parts is None or structure.packing is not None:
        if not isinstance(series, list | tuple) or len(series) != order:
            raise TypeError(f"{path} must be a list of {order} derivatives")
        return list(series)
    _require_no_cycle(structure)
    template = structure.template
    if type(template) is Tangent:
        given = {key: getattr(series, key, None) for key in structure.parts}
    elif (given := trees.children(series) or {}).keys() != structure.parts.keys():
        raise TypeError(f"{path} must be a {type(template).__name__} of lists, like the value")
    columns = {
        key: scattered(part, given[key], order, path + trees.step(template, key))
        for key, part in structure.parts.items()
    }
    return [
        trees.rebuild(template, {key: x[k] for key, x in columns.items()}) for k in range(order)
    ]


def _require_no_cycle(structure: Structure) -> None:
    if structure.is_shared:
        raise TypeError("a series cannot follow a result with cycles: use undertow.ravel")
