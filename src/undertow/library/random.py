"""`numpy.random` is slow to import, so its overlays wait until the program has done so."""

from undertow.capture.registry import REGISTRY

REGISTRY.defer("numpy.random", "undertow.library.random_draws")
