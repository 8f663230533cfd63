"""The mathematical primitives. Each has its type, its NumPy form, its derivative and its cases."""
