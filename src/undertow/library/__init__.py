"""NumPy, `math` and the builtins as overlays: plain Python over the primitives.

Importing this package fills the registry.
"""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.FORMULA


from undertow.library import complex, scipy  # noqa: F401
from undertow.library.numpy import (  # noqa: F401
    creation,
    decompositions,
    diagonals,
    gathering,
    indexing,
    joining,
    linalg,
    object_arrays,
    ordering,
    ranges,
    records,
    reductions,
    routines,
    shapes,
    subclasses,
    ufuncs,
)
from undertow.library.python import (  # noqa: F401
    iteration,
    itertools,
    lists,
    math,
    numbers,
    objects,
    operators,
    settings,
)
from undertow.tracing.registry import REGISTRY

# These are slow to import, so their overlays wait until the program has done so.
REGISTRY.defer("logging", "undertow.library.python.logging")
REGISTRY.defer("numpy.random", "undertow.library.numpy.random")
REGISTRY.defer("numba", "undertow.library.numba")
REGISTRY.defer("pandas", "undertow.library.pandas.functions")
REGISTRY.defer("statistics", "undertow.library.python.statistics")
