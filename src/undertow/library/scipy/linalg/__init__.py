"""`scipy.linalg`. The `overwrite_` options only permit a change, and none is made."""

from undertow.library.scipy.linalg import (  # noqa: F401
    blas,
    constructors,
    decompositions,
    functions,
    riccati,
    solvers,
)
