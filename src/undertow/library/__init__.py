"""NumPy, `math` and the builtins as overlays: plain Python over the primitives.

Importing this package fills the registry.
"""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.FORMULA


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
    itertools_module,
    joining,
    linalg,
    lists,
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

# These are slow to import, so their overlays wait until the program has done so.
REGISTRY.defer("logging", f"{__name__}.logging_module")
REGISTRY.defer("numpy.random", f"{__name__}.random_draws")
REGISTRY.defer("statistics", f"{__name__}.statistics_module")
