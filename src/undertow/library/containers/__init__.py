"""Sparse matrices and pandas objects, as their numbers beside a fixed structure."""
