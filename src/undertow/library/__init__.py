"""NumPy, `math` and the builtins as overlays: plain Python over the primitives.

Importing this package fills the registry.
"""

from undertow.capture.registry import REGISTRY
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
    ranges,
    reductions,
    routines,
    scipy,
    shapes,
    ufuncs,
)

# It is slow to import, so its overlays wait until the program has done so.
REGISTRY.defer("numpy.random", f"{__name__}.random_draws")
