"""The eager engine: NumPy runs each operation."""

from undertow.eager.engine import compile_function

__all__ = ["compile_function"]
