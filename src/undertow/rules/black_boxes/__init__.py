"""Ruled functions that Python runs on plain values."""
