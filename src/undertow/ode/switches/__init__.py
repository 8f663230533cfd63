"""Finds where a right-hand side changes from one formula to another."""
