"""Capture with values, and the ways in which a number can leave its sight."""
