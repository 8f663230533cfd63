"""SciPy as overlays. Each module is loaded once the program has imported what it covers."""

from undertow.capture.registry import REGISTRY

for _package, _module in (("special", "special"),):
    REGISTRY.defer(f"scipy.{_package}", f"{__name__}.{_module}")
