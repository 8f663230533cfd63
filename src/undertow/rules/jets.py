"""Jet rules as first-order rules, and as black boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from undertow.operators.internal.ruled import read_pair
from undertow.operators.taylor import scattered
from undertow.rules.black_boxes.runs import Numbers, Run
from undertow.rules.tangents import of_inputs, read_outputs, require_places, require_same_value
from undertow.tracing.trace import call
from undertow.trees import Structure


def _terms(name: str, returned: Any, order: int) -> tuple[Any, list[Any]]:
    """The value, and one tangent of it for each order."""
    value, series = read_pair(returned, "jet", name)
    path = f"the series from the rule for {name}"
    return value, scattered(Structure.of(value, []), series, order, path)


def as_jvp(name: str, rule: Any, primals: Any, tangents: Any, /, **kwargs: Any) -> tuple[Any, Any]:
    value, (tangent,) = _terms(name, call(rule, primals, tuple([x] for x in tangents), **kwargs), 1)
    return value, tangent


def push(run: Run, derivatives: Sequence[Numbers]) -> list[Numbers]:
    """The derivatives of each order of a black box's outputs, from those of its inputs."""
    require_places(run, derivatives[0], by_keyword=False)
    series = tuple(map(list, zip(*(of_inputs(run, x) for x in derivatives))))
    (returned,) = run.again(lambda _, args, kwargs: run.call.box.jet(args, series, **kwargs))
    value, terms = _terms(run.name, returned, len(derivatives))
    require_same_value(run, (value,))
    return [read_outputs(run, (x,)) for x in terms]
