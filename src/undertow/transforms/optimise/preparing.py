"""Puts a function into the form that is quickest to differentiate."""

from __future__ import annotations

from undertow.ir.nodes import Function
from undertow.transforms.optimise.collecting import collect_in_arrays
from undertow.transforms.optimise.counting import count_loops
from undertow.transforms.optimise.freeze import freeze
from undertow.transforms.optimise.simplify import simplify
from undertow.transforms.optimise.wavefront import skew_recurrences


def prepare(function: Function) -> Function:
    return freeze(skew_recurrences(simplify(collect_in_arrays(count_loops(function)))))
