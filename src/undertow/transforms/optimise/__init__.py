"""Passes that keep the results and save work."""
