"""Sparse matrices: arrays of numbers, with a pattern."""
