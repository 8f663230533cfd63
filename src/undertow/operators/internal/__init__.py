"""Operators for undertow's own numerical code. None is public."""
