"""Passes from IR to IR: differentiation, and the clean-up around it."""

from undertow.dialects import Dialect

__dialect__ = Dialect.FORMULA | Dialect.QUIET
