"""The public operators, and the machinery that finds, compiles and runs a program for a call."""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.QUIET
