"""NumPy, `math` and the builtins as overlays: plain Python over the primitives.

Importing this package fills the registry.
"""

from undertow.library import (
    creation,
    indexing,
    iteration,
    joining,
    linalg,
    math_module,
    numbers,
    objects,
    operators,
    ordering,
    reductions,
    shapes,
    ufuncs,
)

__all__ = [
    "creation",
    "indexing",
    "iteration",
    "joining",
    "linalg",
    "math_module",
    "numbers",
    "objects",
    "operators",
    "ordering",
    "reductions",
    "shapes",
    "ufuncs",
]
