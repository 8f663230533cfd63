"""Arranges for a loop's independent trips to run on threads, and side by side in vector lanes."""
