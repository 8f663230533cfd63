"""The one intermediate representation: typed, structured, with NumPy's memory semantics."""

from undertow.dialects import Dialect

__dialect__ = Dialect.DIRECT | Dialect.OPAQUE | Dialect.FORMULA
