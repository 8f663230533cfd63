"""Finds or makes the program for a call, runs it, and tries another if it fails."""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.QUIET
