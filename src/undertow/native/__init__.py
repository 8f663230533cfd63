"""The native engine: fuses array operations into loops and compiles them with LLVM."""

from undertow.native.engine import compile_function
from undertow.native.host import obstacle

__all__ = ["compile_function", "obstacle"]
