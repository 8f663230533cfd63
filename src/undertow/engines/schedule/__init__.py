"""Decides the loops, the memory and the rounding of a function, before any code is written."""
