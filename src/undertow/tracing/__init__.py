"""Tracers, and the trace that records what is done to them."""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.TRANSPARENT
