"""`scipy.linalg`. The `overwrite_` options only permit a change, and none is made."""

from undertow.library.scipy.linalg import constructors, decompositions, functions, solvers  # noqa: F401
