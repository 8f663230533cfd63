"""Calls of published packages, as their users would write them."""
