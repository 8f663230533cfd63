"""SciPy's root finders, minimisers, iterative solvers and `quad`, differentiated at the solution.

SciPy itself finds the solution, on plain values. The derivative comes from the equation that the
solution satisfies, so the iterations are never traced.
"""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.QUIET


from undertow.tracing.registry import REGISTRY

REGISTRY.defer("scipy.optimize", f"{__name__}.roots")
REGISTRY.defer("scipy.optimize", f"{__name__}.minima")
REGISTRY.defer("scipy.integrate", f"{__name__}.integration.quadrature")
REGISTRY.defer("scipy.integrate", f"{__name__}.boundary")
REGISTRY.defer("scipy.sparse.linalg", f"{__name__}.krylov")
REGISTRY.defer("scipy.sparse.linalg", f"{__name__}.eigenpairs")
REGISTRY.defer("scipy.optimize", f"{__name__}.fits")
REGISTRY.defer("scipy.sparse.linalg", f"{__name__}.normal_equations")
