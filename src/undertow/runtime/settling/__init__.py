"""Finds the derivative at a special point, as the limit of those at its neighbours."""
