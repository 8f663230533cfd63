"""Series of derivatives in the form that `jet` and jet rules take and give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from undertow import trees
from undertow.trees import Structure, Tangent


def modes_of_jet(order: int) -> tuple[str, ...]:
    """One forward mode for each order. The last tells a jet rule how many terms are wanted."""
    return (*["forward"] * (order - 1), f"jet {order}")


def order_of_jet(modes: Sequence[str]) -> int:
    """0 unless the innermost derivative is a jet."""
    kind, _, order = modes[-1].partition(" ") if modes else ("", "", "")
    return int(order) if kind == "jet" else 0


def gathered(structure: Structure, terms: Sequence[Any]) -> Any:
    """From a list of tangents to one tangent of lists, which is how JAX returns a series."""
    if structure.leaf is not None or structure.packing is not None:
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
