"""Complex numbers, as overlays on pairs of real ones. The IR and its rules stay real."""

from undertow.library.complex import (  # noqa: F401
    creation,
    decompositions,
    fourier,
    linalg,
    routines,
    scalars,
    structure,
    ufuncs,
)
from undertow.tracing.registry import REGISTRY

REGISTRY.defer("scipy.fft", "undertow.library.complex.scipy_fft")
REGISTRY.defer("scipy.special", "undertow.library.complex.scipy_special")
REGISTRY.defer("scipy.linalg", "undertow.library.complex.scipy_linalg")
