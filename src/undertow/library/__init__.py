"""NumPy, `math` and the builtins as overlays: plain Python over the primitives.

Importing this package fills the registry.
"""

from undertow.library import (  # noqa: F401
    complex,
    containers,
    creation,
    decompositions,
    diagonals,
    gathering,
    indexing,
    iteration,
    joining,
    linalg,
    math_module,
    numbers,
    objects,
    operators,
    ordering,
    random,
    ranges,
    reductions,
    routines,
    scipy,
    shapes,
    ufuncs,
)
