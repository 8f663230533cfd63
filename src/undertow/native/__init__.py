"""The native engine: fuses array operations into loops and compiles them with LLVM."""

from undertow.native.engine import compile_function

__all__ = ["compile_function"]
