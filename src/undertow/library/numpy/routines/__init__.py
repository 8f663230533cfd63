"""The NumPy routines that are written over the core overlays of the package above."""

from undertow.library.numpy.routines import (  # noqa: F401
    assembling,
    calculus,
    einsum,
    floats,
    histograms,
    mapping,
    masks,
    memory,
    padding,
    polynomials,
    predicates,
    products,
    quantiles,
    sets,
    statistics,
    ufunc_methods,
)
from undertow.tracing.registry import REGISTRY

REGISTRY.defer("numpy.polynomial", f"{__name__}.series")
