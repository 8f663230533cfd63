"""NumPy's functions on real arrays."""
