"""Series of derivatives in the form that `jet` and jet rules take and give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from undertow import trees
from undertow.trees import Structure, Tangent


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
