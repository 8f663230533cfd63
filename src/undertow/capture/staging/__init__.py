"""Capture without values, in which loops and branches become those of the IR."""
