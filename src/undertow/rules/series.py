"""Jet rules as first-order rules, and as black boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from undertow.capture.calls import call
from undertow.operators.series import scattered
from undertow.rules.runs import Numbers, Run
from undertow.rules.tangents import of_inputs, read_outputs, require_places, require_same_value
from undertow.trees import Structure


def _terms(returned: Any, order: int) -> tuple[Any, list[Any]]:
    """The value, and one tangent of it for each order."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError("a jet rule must return a pair (value, series)")
    value, series = returned
    return value, scattered(Structure.of(value, []), series, order, "the series from a jet rule")


def as_jvp(rule: Any, primals: Any, tangents: Any, /, **kwargs: Any) -> tuple[Any, Any]:
    value, (tangent,) = _terms(call(rule, primals, tuple([x] for x in tangents), **kwargs), 1)
    return value, tangent


def push(run: Run, derivatives: Sequence[Numbers]) -> list[Numbers]:
    """The derivatives of each order of a black box's outputs, from those of its inputs."""
    require_places(run, derivatives[0], by_keyword=False)
    series = tuple(map(list, zip(*(of_inputs(run, x) for x in derivatives))))
    (returned,) = run.again(lambda _, args, kwargs: run.call.box.jet(args, series, **kwargs))
    value, terms = _terms(returned, len(derivatives))
    require_same_value(run, (value,))
    return [read_outputs(run, (x,)) for x in terms]
