"""The mathematical primitives. Each has its type, its NumPy form, its derivative and its cases."""

from undertow.dialects import Dialect

__dialect__ = Dialect.FORMULA
