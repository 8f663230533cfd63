"""Rules that installed packages ship. They are looked for at the first capture, not on import."""

from __future__ import annotations

import functools
import importlib.util
import warnings
from typing import Any

from undertow.capture.guards.scopes import SHIPPED, using
from undertow.tracing.registry import REGISTRY

GROUP = "undertow.rules"


@functools.cache
def _find() -> None:
    """An entry point that is named after a package waits for that package to be imported."""
    from importlib.metadata import entry_points

    for point in entry_points(group=GROUP):
        is_package = point.name.isidentifier() and importlib.util.find_spec(point.name)
        REGISTRY.defer(point.name if is_package else "sys", functools.partial(_load, point))


def _load(point: Any) -> None:
    try:
        with using(SHIPPED):
            loaded = point.load()
            if point.attr:
                loaded()
    except Exception as error:  # one broken package must not stop all differentiation
        message = f"the rules in {point.value} failed to load: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


REGISTRY.defer("undertow", _find)
