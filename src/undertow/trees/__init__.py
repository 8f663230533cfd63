"""Structured values as trees of real numbers and arrays, and the tangents that mirror them."""

from undertow.trees.floats import TangentReader, floats_of, map_floats
from undertow.trees.leaves import harmless_array, is_float
from undertow.trees.nodes import (
    Cycles,
    attributes,
    children,
    constant_field,
    has_changed,
    is_constant_field,
    is_object,
    is_python_class,
    rebuild,
    refill,
    step,
)
from undertow.trees.packings import Packing, unpack
from undertow.trees.structure import Mismatch, Structure, flatten
from undertow.trees.tangent import Tangent

__all__ = [
    "Cycles",
    "Mismatch",
    "Packing",
    "Structure",
    "Tangent",
    "TangentReader",
    "attributes",
    "children",
    "constant_field",
    "flatten",
    "floats_of",
    "harmless_array",
    "has_changed",
    "is_constant_field",
    "is_float",
    "is_object",
    "is_python_class",
    "map_floats",
    "rebuild",
    "refill",
    "step",
    "unpack",
]
