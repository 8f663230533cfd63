"""Finds the special points that a run meets, where the rules may not give the derivative."""
