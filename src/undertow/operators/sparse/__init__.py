"""Sparse Jacobians: find the pattern, colour it, and run one pass for each colour."""
