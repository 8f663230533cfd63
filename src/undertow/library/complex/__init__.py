"""Complex numbers, as overlays on pairs of real ones. The IR and its rules stay real."""

from undertow.library.complex import creation, fourier, linalg, scalars, structure, ufuncs  # noqa: F401
from undertow.tracing.registry import REGISTRY

REGISTRY.defer("scipy.fft", "undertow.library.complex.scipy_fft")
REGISTRY.defer("scipy.linalg", "undertow.library.complex.scipy_linalg")
