"""Writes the loops whose trips go to threads, or to vector lanes."""
