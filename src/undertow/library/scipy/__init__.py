"""SciPy as overlays. Each module is loaded once the program has imported what it covers."""

from undertow.tracing.registry import REGISTRY

for _name in ("interpolate", "linalg", "ndimage", "signal", "spatial.distance", "special"):
    REGISTRY.defer(f"scipy.{_name}", f"{__name__}.{_name.rpartition('.')[2]}")
REGISTRY.defer("scipy.signal", f"{__name__}.systems")
REGISTRY.defer("scipy.sparse", f"{__name__}.sparse.builders")
REGISTRY.defer("scipy.sparse", f"{__name__}.sparse.items")
REGISTRY.defer("scipy.sparse.linalg", f"{__name__}.sparse.solvers")
REGISTRY.defer("scipy.stats", f"{__name__}.stats")
REGISTRY.defer("scipy.sparse.linalg", f"{__name__}.sparse.exponential")
REGISTRY.defer("scipy.spatial", f"{__name__}.neighbours")
REGISTRY.defer("scipy.spatial.transform", f"{__name__}.rotations")
REGISTRY.defer("scipy.ndimage", f"{__name__}.resampling")
