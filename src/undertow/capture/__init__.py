"""From a Python call to IR. CPython runs the function, lightly rewritten, on tracers."""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.TRANSPARENT
